"""Each stage and each Python interface alone, on one core or one GPU."""

import math
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch

from bench.clips import FPS, demo_frames
from gpuface import Analyzer
from gpuface.core.devices import CPU_SERVER
from gpuface.core.types import Heads
from gpuface.face.exemplars.sift import gradient_cells
from gpuface.head.track import track
from gpuface.kernels.crop import CROP, placement_at, warp

BOX = (205.5, 118.5, 87.0, 87.0)  # about where the face is in the bundled clip
HEAD = Heads(np.array([[249.0, 162.0]]), np.array([87.0]))


def median_time(work: Callable[[], object], device: torch.device, repeats: int = 5) -> float:
    clock = time.perf_counter if device.type == "cuda" else time.process_time
    times = []
    for _ in range(repeats + 1):  # the first warms up
        started = clock()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        times.append(clock() - started)
    return statistics.median(times[1:])


def decode(analyzer: Analyzer, clip: Path) -> None:
    with analyzer._engine.open(clip) as video:
        for _ in video.pictures(0, math.inf):
            pass


def worker_time(clips: list[Path]) -> float:
    """This process's CPU seconds a frame, survey included, while a server does Stage 2."""
    analyzer = Analyzer(device=CPU_SERVER)
    analyzer.frames(demo_frames()[:30])  # loads the kernels
    started, frames = time.process_time(), 0
    for clip in clips:
        with analyzer._engine.open(clip) as video:
            frames += sum(len(rows["time_s"]) for rows in analyzer._engine.rows(video, analyzer._engine.survey(video)))
    return (time.process_time() - started) / frames


@torch.inference_mode()
def stage_times(analyzer: Analyzer) -> Iterator[tuple[str, float]]:
    """Name and seconds a frame, in batches of the device's size. Stage 1 is always on the CPU."""
    device, stage = analyzer.device, analyzer._engine.stage
    fitter, count = stage.runner.model.fitter, stage.runner.batcher.size
    frames = torch.from_numpy(demo_frames())
    index, heads = np.arange(count) % len(frames), HEAD[np.zeros(count, int)]
    faces = stage.fit(frames, index, heads)

    placement = placement_at(torch.from_numpy(faces.centre), torch.ones(count))
    on_device = [tensor.to(device) for tensor in (frames, torch.from_numpy(index), placement)]
    cells = gradient_cells(warp(*on_device, CROP, CROP))
    every_fifth = Heads.unknown(len(frames))
    every_fifth[::5] = HEAD
    tracking = median_time(lambda: track(frames, np.arange(len(frames)) / FPS, every_fifth, 5), device)
    yield "Tracking", tracking / len(frames)
    steps = {
        "Detector, on a frame that it runs on": lambda: analyzer._engine.detector.near(
            frames, index, heads, by_network=True
        ),
        "Crop and gradient cells, each pass": lambda: gradient_cells(warp(*on_device, CROP, CROP)),
        "Words, votes and consensus": lambda: fitter.consensus(cells),
        "Refinement, first pass": lambda: fitter.refiner.locate(cells, None),
        "Refinement, second pass": lambda: fitter.refiner.settle(cells),
        "Eyes, gaze and mouth": lambda: stage.read_parts(frames, index, faces),
        "All of Stage 2": lambda: stage.read_parts(frames, index, stage.fit(frames, index, heads)),
    }
    for name, work in steps.items():
        yield name, median_time(work, device) / count


def interface_times(analyzer: Analyzer, clip: Path) -> Iterator[tuple[str, float, int]]:
    """Name, seconds and frames."""
    frames, device = demo_frames(), analyzer.device
    for count in (1, 3000):
        some = [frames[number % len(frames)] for number in range(count)]
        yield "Analyzer.faces", median_time(lambda s=some: analyzer.faces(s, [BOX] * len(s)), device, 1), count
        yield "Analyzer.frames", median_time(lambda s=some: analyzer.frames(s), device, 1), count
    yield "Analyzer.faces, without boxes", median_time(lambda: analyzer.faces(frames[:50]), device, 1), 50
    count = len(analyzer.video(clip))
    yield "Analyzer.video", median_time(lambda: analyzer.video(clip), device, 1), count
    yield "Decoding alone", median_time(lambda: decode(analyzer, clip), device, 1), count


def save_profile(analyzer: Analyzer, clip: Path, path: Path) -> None:
    with torch.profiler.profile() as profile:
        analyzer.video(clip)
    path.parent.mkdir(parents=True, exist_ok=True)
    profile.export_chrome_trace(str(path))
    path.with_suffix(".txt").write_text(profile.key_averages().table(sort_by="self_device_time_total", row_limit=40))
