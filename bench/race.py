"""Whole runs on the CPU beside MediaPipe's fastest setting, on a machine that should be idle: python -m bench.race"""

import argparse
import compileall
import shlex
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

from bench import processes
from bench.clips import frame_count, write_720p, write_trips
from gpuface.core.devices import usable_cores
from gpuface.core.release import ASSETS, DEMO_CLIP
from gpuface.sheets.terminal import text_table

CONFIGS = ("default", "fast")
LARGE_CLIP_S = 120


def held_to_avx2(scratch: Path) -> dict[str, str]:
    """An environment in which every library of either side sees a processor without AVX-512. Linux and a C compiler."""
    library = scratch / "hide_avx512.so"
    subprocess.run(
        ["cc", "-O2", "-shared", "-fPIC", Path(__file__).with_name("hide_avx512.c"), "-o", library], check=True
    )
    return {"LD_PRELOAD": str(library), "NUMBA_CPU_NAME": "znver3"}


def mediapipe(command: str, clips: Path, environment: dict[str, str]) -> processes.Cost:
    with tempfile.TemporaryDirectory() as output:
        words = [word.format(clips=clips, out=output) for word in shlex.split(command)]
        return processes.timed(*words, environment=environment)


def race(title: str, clips: Path, peer: str, rounds: int, environment: dict[str, str]) -> None:
    """The three take turns, so that a slow spell of the machine falls on all."""
    for config in CONFIGS:  # compiles the kernels
        processes.run(DEMO_CLIP, "--device", "cpu", "--config", config, environment=environment)
    costs: dict[str, list[processes.Cost]] = {name: [] for name in ("MediaPipe", *CONFIGS)}
    for _ in range(rounds):
        costs["MediaPipe"].append(mediapipe(peer, clips, environment))
        for config in CONFIGS:
            costs[config].append(processes.run(clips, "--device", "cpu", "--config", config, environment=environment))

    frames = frame_count(clips)
    medians = {name: statistics.median(cost.seconds for cost in runs) for name, runs in costs.items()}
    rows = [
        [
            name,
            f"{medians[name]:.1f}",
            " ".join(f"{cost.seconds:.1f}" for cost in runs),
            f"{frames / medians[name]:,.0f}",
            f"{medians['MediaPipe'] / medians[name]:.2f}",
            f"{max(cost.megabytes for cost in runs):,.0f}",
        ]
        for name, runs in costs.items()
    ]
    print(f"\n{title}: {frames:,} frames")
    print(text_table(["", "Median s", "Rounds", "Frames/s", "Times MediaPipe", "Peak MB"], rows), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.race", description=__doc__)
    parser.add_argument("--mediapipe", default=sys.executable, metavar="PYTHON", help="one with mediapipe 0.10.21")
    parser.add_argument("--peer", metavar="COMMAND", help="another rival, with {clips} and {out} among its words")
    parser.add_argument("--clips", type=Path, help="a folder of clips of 15 frames/s, in place of the bundled one")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=["plain", "avx2", "720p"], default=["plain", "avx2", "720p"])
    arguments = parser.parse_args()
    own_peer = [arguments.mediapipe, str(Path(__file__).with_name("mediapipe_peer.py")), "{clips}"]
    peer, rounds = arguments.peer or shlex.join(own_peer), arguments.rounds
    compileall.compile_dir(ASSETS.parent, quiet=1)  # as an install does
    instructions = torch.backends.cpu.get_cpu_capability()
    print(f"{processes.processor()}, {usable_cores()} cores, {instructions}")

    with tempfile.TemporaryDirectory() as scratch:
        clips = arguments.clips or write_trips(Path(scratch, "trips"), 2 * usable_cores(), 480)
        if "plain" in arguments.only:
            race("The clips as they are", clips, peer, rounds, {})
        if "avx2" in arguments.only and instructions == "AVX512":
            race("Both held to AVX2", clips, peer, rounds, held_to_avx2(Path(scratch)))
        if "720p" in arguments.only:
            race("At 720p and 30 frames/s", write_720p(clips, Path(scratch, "720p"), LARGE_CLIP_S), peer, rounds, {})


if __name__ == "__main__":
    main()
