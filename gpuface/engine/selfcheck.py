"""A GPU is trusted only once it has given the CPU's results for a few bundled faces."""

import csv
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gpuface.core.columns import HEAD_BOX, Columns
from gpuface.core.config import FaceSettings
from gpuface.core.cuda import why_unusable
from gpuface.core.devices import first_line
from gpuface.core.errors import GpufaceError
from gpuface.core.model import Model
from gpuface.core.resources import ASSETS, DEMO_CLIP
from gpuface.core.twins import definitions_only
from gpuface.core.types import Heads
from gpuface.engine.agreement import compare
from gpuface.engine.rows import face_columns
from gpuface.face.lids import shut_in_stills
from gpuface.face.runner import Runner
from gpuface.face.stage import FaceStage
from gpuface.video import open_video

FACES = 8


class Sample(NamedTuple):
    frames: Tensor  # uint8 (FACES, H, W)
    heads: Heads


def checked_runner(model: Model, settings: FaceSettings, device: torch.device, replays: bool = False) -> Runner:
    """Raises GpufaceError with the reason if the device cannot be trusted.

    The CPU's results are worked out here, and so are those of this model and these settings.
    """
    if device.type == "cuda" and (reason := why_unusable(device)):
        raise GpufaceError(reason)
    sample = bundled_faces()
    with definitions_only():
        expected = _results(FaceStage(settings, Runner(model, settings, torch.device("cpu"))), sample)
    try:
        runner = Runner(model, settings, device, replays)
        _results(FaceStage(settings, runner), sample._replace(frames=sample.frames.flip(0)))  # records any graphs
        found = _results(FaceStage(settings, runner), sample)
    except (RuntimeError, MemoryError) as error:
        raise GpufaceError(f"it fails on the bundled faces: {first_line(error)}") from None
    verdict, agrees = compare(found, expected)
    if not agrees:
        raise GpufaceError(f"on the bundled faces it {verdict}")
    return runner


def bundled_faces() -> Sample:
    with open_video(DEMO_CLIP) as video:
        times, frames = zip(*video.sample(FACES), strict=True)
        numbers = [round(time_s * video.info.fps) for time_s in times]
    with (ASSETS / "demo_truth.csv").open(encoding="utf-8") as file:
        truth = list(csv.DictReader(file))
    boxes = np.array([[float(truth[number][name]) for name in HEAD_BOX] for number in numbers])
    return Sample(torch.from_numpy(np.stack(frames)), Heads(boxes[:, :2] + boxes[:, 2:] / 2, boxes[:, 2:].max(1)))


def _results(stage: FaceStage, sample: Sample) -> Columns:
    index = np.arange(len(sample.frames))
    faces = stage.fit(sample.frames, index, sample.heads)
    parts = shut_in_stills(stage.read_parts(sample.frames, index, faces), faces.pitch)
    return face_columns(faces, parts, lambda points: points, 1)
