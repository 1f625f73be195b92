"""A pose model's angles as extra columns of the frame table."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gpuface.core.columns import ANGLES, Columns
from gpuface.core.errors import VideoError
from gpuface.pose_features.extract import clip_pictures, delayed_angles, describe
from gpuface.pose_features.model import PoseModel
from gpuface.pose_features.perceptron import predict
from gpuface.pose_features.points import has_face, six_points
from gpuface.pose_features.settings import Feature, gray_error
from gpuface.video import Video


class PoseColumns:
    """A pose model's file, as a batch takes it. Raises GpufaceError if the file is damaged."""

    def __init__(self, path: str | Path) -> None:
        self._model = PoseModel.load(path)
        self.hash = hashlib.sha256(Path(path).read_bytes()).hexdigest()[:16]

    def add(self, windows: Iterable[Columns], video: Video, device: str | torch.device) -> Iterator[Columns]:
        assert video.path
        return with_pose_columns(self._model, video.path, windows, device, video.info.fps, video.info.stream)


def with_pose_columns(
    model: PoseModel,
    source: Path,
    windows: Iterable[Columns],
    device: str | torch.device,
    fps: float | None = None,
    stream: int | None = None,
) -> Iterator[Columns]:
    """All of a clip's `windows`, in order, each with custom_yaw, custom_pitch and custom_roll.

    They are NaN without a face, for an angle that the model lacks, and for a gray frame if it needs colour.
    `fps` is for a `source` that is a folder of frames.
    """
    device, feature = torch.device(device), model.feature
    weights = torch.from_numpy(model.weights).to(device)
    pictures = clip_pictures(Path(source), feature.needs_colour, fps, stream)  # opened at the first picture
    past = np.empty((0, 6, 2), np.float32)  # the points that the delay line still needs
    saw_a_face = answered = False
    for columns in windows:
        points = six_points(columns)
        if feature.name == "angles":
            line = np.concatenate([past, points])
            rows = np.flatnonzero(has_face(points))
            inputs = delayed_angles(line, np.arange(len(line)), feature.delay, device)[len(past) + rows]
            past = line[-feature.delay :]
        else:
            rows, inputs = _picture_inputs(feature, points, pictures, device)
        extra = {f"custom_{name}": np.full(len(points), np.nan, np.float32) for name in ANGLES}
        for name, predicted in zip(model.angles, predict(weights, inputs).cpu().numpy(), strict=True):
            extra[f"custom_{name}"][rows] = predicted
        saw_a_face |= bool(has_face(points).any())
        answered |= len(rows) > 0
        yield columns | extra
    if saw_a_face and not answered:
        raise VideoError(gray_error("the clip", f"the pose model's feature {feature.name}"))


def _picture_inputs(
    feature: Feature, points: np.ndarray, pictures: Iterator[np.ndarray], device: torch.device
) -> tuple[np.ndarray, Tensor]:
    """The rows of a window that the feature can describe, and its values for them."""
    seen = has_face(points)
    # The pictures come last, so that zip takes none from the next window.
    frames = zip(points, seen, pictures, strict=False)
    values, gray = describe([feature], ((picture, marks) for marks, is_seen, picture in frames if is_seen), device)
    if len(gray) != seen.sum():
        raise VideoError("the clip gave fewer frames when read again for the pose model")
    usable = np.flatnonzero(~(gray & feature.needs_colour))
    return np.flatnonzero(seen)[usable], values[feature.name][usable]
