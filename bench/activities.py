"""A picture's time beside plain transformers, and a whole run with activities: python -m bench.activities [CLIPS]"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from bench import processes
from bench.clips import frame_count, write_trips
from bench.race import held_to_avx2
from gpuface.activity.looking import picture_records, upper_body
from gpuface.activity.model import load_pretrained, model_folder
from gpuface.activity.pictures import PictureEmbedder
from gpuface.activity.wordings import unit_length
from gpuface.core.devices import usable_cores
from gpuface.engine.selfcheck import bundled_faces

FPS = 15


def timed(embed: Callable[[], np.ndarray]) -> tuple[float, np.ndarray]:
    """CPU seconds for one picture, and the embeddings."""
    embed()
    start = time.process_time()
    embeddings = embed()
    return (time.process_time() - start) / len(embeddings), unit_length(embeddings)


@torch.inference_mode()
def time_pictures() -> None:
    torch.set_num_threads(1)
    folder, sample = model_folder(None), bundled_faces()
    pictures = np.array([upper_body(frame.numpy(), sample.heads[[n]]) for n, frame in enumerate(sample.frames)])
    pixels = torch.from_numpy(pictures)[:, None].expand(-1, 3, -1, -1) / 127.5 - 1
    plain, ours = load_pretrained("SiglipVisionModel", folder), PictureEmbedder(folder, torch.device("cpu"), True)
    plain_s, expected = timed(lambda: plain(pixels).pooler_output.numpy())
    our_s, found = timed(lambda: ours.on_patches(None, picture_records(pictures)))
    print(
        f"{torch.backends.cpu.get_cpu_capability()}: CPU seconds a picture: transformers in 32 bits {plain_s:.3f}, "
        f"gpuface {our_s:.3f}, which is {plain_s / our_s:.1f} times as fast. "
        f"Least cosine {(found * expected).sum(1).min():.4f}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.activities", description=__doc__)
    parser.add_argument("clips", nargs="?", type=Path, help=f"a folder of clips of {FPS} frames/s")
    parser.add_argument("--only", choices=["pictures", "run"])
    parser.add_argument("--here", action="store_true", help="time the pictures in this process, and nothing else")
    arguments = parser.parse_args()
    if arguments.here:
        return time_pictures()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.only != "run":
            # As in a run's workers, glibc keeps freed memory. Both sides gain from it.
            as_workers = os.environ | {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
            has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
            for limits in [{}, held_to_avx2(Path(scratch))] if has_avx512 else [{}]:
                subprocess.run([sys.executable, "-m", __spec__.name, "--here"], env=as_workers | limits, check=True)
        if arguments.only != "pictures":
            clips = arguments.clips or write_trips(Path(scratch, "trips"), 2 * usable_cores(), 480)
            cost = processes.run(clips, "--device", "cpu", "--activities")
            speed = frame_count(clips) / FPS / cost.seconds
            print(f"{usable_cores()} cores: {cost.seconds:.0f} s, {speed:.1f} times real time, {cost.megabytes:.0f} MB")


if __name__ == "__main__":
    main()
