"""Whole runs on the CPU beside MediaPipe's fastest setting, on a machine that should be idle: python -m bench.race"""

import argparse
import compileall
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from random import Random

import torch

from bench import processes
from bench.clips import frame_count, write_1080p, write_photos, write_trips
from gpuface.core.devices import usable_cores
from gpuface.core.release import ASSETS, DEMO_CLIP
from gpuface.study.outputs import text_table

WRITERS = {
    "trips": partial(write_trips, count=2 * usable_cores(), seconds=480),
    "short": partial(write_trips, count=150, seconds=10),
    "1080p": partial(write_1080p, count=2 * usable_cores(), seconds=60),
    "photos": partial(write_photos, count=3000),
}

Racer = Callable[[Path], processes.Cost]


def held_to_avx2(scratch: Path) -> dict[str, str]:
    """Returns an environment in which no library sees AVX-512. It needs Linux and a C compiler."""
    library = scratch / "hide_avx512.so"
    subprocess.run(
        ["cc", "-O2", "-shared", "-fPIC", Path(__file__).with_name("hide_avx512.c"), "-o", library], check=True
    )
    return {"LD_PRELOAD": str(library), "NUMBA_CPU_NAME": "znver3"}


def on_clips(config: str, environment: dict[str, str]) -> Racer:
    def racer(clips: Path) -> processes.Cost:
        return processes.run(clips, "--device", "cpu", "--config", config, environment=environment)

    racer(DEMO_CLIP)  # compiles the kernels
    return racer


def on_photos(photos: Path, environment: dict[str, str]) -> processes.Cost:
    with tempfile.TemporaryDirectory() as output:
        table = Path(output, "faces.parquet")
        return processes.gpuface("faces", photos, "-o", table, "--device", "cpu", environment=environment)


def race(title: str, folder: Path, count: int, racers: dict[str, Racer], rounds: int) -> dict[str, float]:
    """Prints and returns each racer's median time. They take turns, so that a slow spell falls on all.

    The order changes, as on a virtual machine whoever follows a small process waits for fresh pages of memory.
    """
    costs: dict[str, list[processes.Cost]] = {name: [] for name in racers}
    for number in range(rounds):
        for name in Random(number).sample(list(racers), len(racers)):
            costs[name].append(racers[name](folder))
    medians = {name: statistics.median(cost.seconds for cost in runs) for name, runs in costs.items()}
    rows = [
        [
            name,
            f"{medians[name]:.1f}",
            " ".join(f"{cost.seconds:.1f}" for cost in runs),
            f"{count / medians[name]:,.0f}",
            f"{medians['MediaPipe'] / medians[name]:.2f}",
            f"{max(cost.megabytes for cost in runs):,.0f}",
        ]
        for name, runs in costs.items()
    ]
    print(f"\n{title}: {count:,} pictures")
    print(text_table(["", "Median s", "Rounds", "Pictures/s", "Times MediaPipe", "Peak MB"], rows), flush=True)
    return medians


def race_photos(folder: Path, racers: dict[str, Racer], rounds: int, scratch: Path) -> None:
    photos = sorted(folder.iterdir())
    (few := scratch / "few").mkdir()
    for photo in photos[: usable_cores()]:
        shutil.copy(photo, few)
    racers["default"](few)  # compiles the kernels
    start_up = race("Start-up", few, usable_cores(), racers, rounds)
    whole = race("photos", folder, len(photos), racers, rounds)
    ratio = (whole["MediaPipe"] - start_up["MediaPipe"]) / (whole["default"] - start_up["default"])
    print(f"Without start-up: {ratio:.2f} times MediaPipe")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.race", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"some of {', '.join(WRITERS)}; by default all")
    parser.add_argument("--mediapipe", default=sys.executable, metavar="PYTHON", help="one with mediapipe 0.10.21")
    parser.add_argument("--inputs", type=Path, help="holds a folder for each case, in place of the bundled clip")
    parser.add_argument("--baseline", type=Path, help="another checkout of gpuface, to race on the trips too")
    parser.add_argument("--avx2", action="store_true", help="hide AVX-512 from both sides")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    compileall.compile_dir(ASSETS.parent, quiet=1)  # as an install does
    print(f"{processes.processor()}, {usable_cores()} cores, {torch.backends.cpu.get_cpu_capability()}")

    with tempfile.TemporaryDirectory() as scratch:
        environment = held_to_avx2(Path(scratch)) if arguments.avx2 else {}
        peer = Path(__file__).with_name("mediapipe_peer.py")
        for case in arguments.cases or WRITERS:
            folder = arguments.inputs / case if arguments.inputs else WRITERS[case](Path(scratch, case))
            racers: dict[str, Racer] = {
                "MediaPipe": partial(processes.timed, arguments.mediapipe, peer, environment=environment)
            }
            if case == "photos":
                racers["default"] = partial(on_photos, environment=environment)
                race_photos(folder, racers, arguments.rounds, Path(scratch))
                continue
            for config in ("default", "fast") if case == "trips" else ("default",):
                racers[config] = on_clips(config, environment)
                if arguments.baseline and case == "trips":
                    elsewhere = {"PYTHONPATH": str(arguments.baseline.absolute()), "PYTHONSAFEPATH": "1"}
                    racers[f"baseline {config}"] = on_clips(config, environment | elsewhere)
            race(case, folder, frame_count(folder), racers, arguments.rounds)


if __name__ == "__main__":
    main()
