"""A GPU is trusted only once it gives the CPU's results for a few bundled faces."""

import csv
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gpuface.activity.looking import picture_records, upper_body
from gpuface.activity.model import model_folder
from gpuface.activity.pictures import PictureEmbedder
from gpuface.activity.wordings import unit_length
from gpuface.core.columns import (
    ANGLE_CONFIDENCES,
    ANGLES,
    DOWN_LOG_ODDS,
    GAP_CONFIDENCES,
    GAPS,
    GAZE,
    HEAD_BOX,
    LANDMARK_X,
    LANDMARK_Y,
    RAW_GAPS,
    SHUT_LOG_ODDS,
    Columns,
)
from gpuface.core.config import Config, FaceSettings
from gpuface.core.cuda import why_unusable
from gpuface.core.devices import first_line
from gpuface.core.errors import GpufaceError
from gpuface.core.model import Model
from gpuface.core.release import ASSETS, DEMO_CLIP
from gpuface.core.types import Heads
from gpuface.engine.link import EMBED
from gpuface.engine.rows import face_columns
from gpuface.face.stage import FaceStage, Runner
from gpuface.kernels.running import definitions_only
from gpuface.video import open_video

CONFIDENCES = ("landmark_confidence", "pose_confidence", "gaze_confidence", *ANGLE_CONFIDENCES, *GAP_CONFIDENCES)
USUAL_SHARE = 0.8  # of each column. Rounding can tip a visual word, which moves that face's values a little
MAX_UNANSWERED_SHARE = 0.01  # of a column, empty on one side only, as a value can lie at a threshold
MIN_COSINE = 0.998  # of two embeddings of one picture. Half precision alone leaves 0.9999
FACES, PICTURES = 8, 2


class Tolerance(NamedTuple):
    unit: str
    columns: tuple[str, ...]
    usual: float  # for USUAL_SHARE of the values
    worst: float  # for every value


TOLERANCES = (
    Tolerance("px", (*LANDMARK_X, *LANDMARK_Y, "interocular_px"), usual=0.02, worst=1.0),
    Tolerance("degrees", (*ANGLES, *GAZE, "pose_error_deg"), usual=0.1, worst=2.0),
    Tolerance("in gaps", (*GAPS, *RAW_GAPS), usual=0.001, worst=0.03),
    Tolerance("in log odds", (*SHUT_LOG_ODDS, *DOWN_LOG_ODDS), usual=0.05, worst=1.0),
    Tolerance("in confidences", (*CONFIDENCES, "glasses", "dimness"), usual=0.005, worst=0.1),
)


def compare(found: Columns, expected: Columns) -> tuple[str, bool]:
    """How far two results for the same faces differ, in words, and whether that is within TOLERANCES."""
    differences, agrees = [], True
    for tolerance in TOLERANCES:
        ours = np.stack([found[name] for name in tolerance.columns])  # (columns, rows)
        theirs = np.stack([expected[name] for name in tolerance.columns])
        unanswered = (np.isnan(ours) != np.isnan(theirs)).mean(1)
        if unanswered.max() > MAX_UNANSWERED_SHARE:
            name = tolerance.columns[unanswered.argmax()]
            return f"DIFFERS from the CPU: {name} is empty in only one of them in {unanswered.max():.0%} of rows", False
        difference = np.nan_to_num(np.abs(ours - theirs))
        usual = np.quantile(difference, USUAL_SHARE, axis=1, method="lower").max()
        agrees &= bool(usual <= tolerance.usual and difference.max() <= tolerance.worst)
        differences.append(f"{difference.max():.2g} {tolerance.unit}")
    return f"{'agrees with' if agrees else 'DIFFERS from'} the CPU, by at most {', '.join(differences)}", agrees


class Sample(NamedTuple):
    frames: Tensor  # uint8 (FACES, H, W)
    heads: Heads


def checked_runner(
    model: Model, settings: FaceSettings, device: torch.device, graphs: bool = False, faiss: bool = False
) -> Runner:
    """Raises GpufaceError with the reason if the device cannot be trusted.

    The CPU's results are worked out here, and so are those of this model and these settings.
    """
    if device.type == "cuda" and (reason := why_unusable(device)):
        raise GpufaceError(reason)
    sample = bundled_faces()
    with definitions_only():
        expected = _results(FaceStage(settings, Runner(model, settings, torch.device("cpu"))), sample)
    try:
        runner = Runner(model, settings, device, graphs, faiss)
        _results(FaceStage(settings, runner), sample._replace(frames=sample.frames.flip(0)))  # records any graphs
        found = _results(FaceStage(settings, runner), sample)
    except (RuntimeError, MemoryError) as error:
        raise GpufaceError(f"it fails on the bundled faces: {first_line(error)}") from None
    verdict, agrees = compare(found, expected)
    if not agrees:
        raise GpufaceError(f"on the bundled faces it {verdict}")
    return runner


def checked_embedder(config: Config, device: torch.device) -> PictureEmbedder:
    """Does for the image-text model what `checked_runner` does for Stage 2."""
    folder, sample = model_folder(config.events.activity_model), bundled_faces()
    pictures = picture_records([upper_body(sample.frames[n].numpy(), sample.heads[[n]]) for n in range(PICTURES)])
    expected = PictureEmbedder(folder, torch.device("cpu")).on_patches(EMBED, pictures)
    try:
        embedder = PictureEmbedder(folder, device)
        found = embedder.on_patches(EMBED, pictures)
    except (RuntimeError, MemoryError) as error:
        raise GpufaceError(f"the activity model fails on {device}: {first_line(error)}") from None
    cosine = (unit_length(found) * unit_length(expected)).sum(1).min()
    if not cosine > MIN_COSINE:
        raise GpufaceError(f"the activity model on {device} DIFFERS from the CPU, with a cosine of {cosine:.3f}")
    return embedder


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
    parts = stage.read_parts(sample.frames, index, faces)
    return face_columns(faces, parts, lambda points: points, 1)
