"""From a clip's pictures to their features, and from those to a pose model's angles in the frame table."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import torch
from av import VideoFrame
from av.video.stream import VideoStream
from torch import Tensor

from gpuface.core.columns import ANGLES, Columns
from gpuface.core.errors import VideoError
from gpuface.core.pictures import numbered_frames, read_picture
from gpuface.pose_features.features import delay_line, is_gray, landmark_angles, picture_features
from gpuface.pose_features.model import NOSE_BASE, NOSE_TIP, OUTER_LEFT, OUTER_RIGHT, PoseModel, has_face, six_points
from gpuface.pose_features.perceptron import predict
from gpuface.pose_features.settings import Feature, gray_error
from gpuface.video import Video, open_video
from gpuface.video.file import Source
from gpuface.video.picture import Picture

PATCH = 128
PATCH_FACES = 2.8  # a patch's side, in distances between the outer eye corners
BATCH = 64


def delayed_angles(points: np.ndarray, frames: np.ndarray, delay: int, device: torch.device) -> Tensor:
    """The `angles` feature (T, 8 × delay) of `points` (T, 6, 2) at rising `frames`; NaN where the points are."""
    seen = np.flatnonzero(has_face(points))
    angles = landmark_angles(torch.from_numpy(points[seen]).to(device))
    line = delay_line(angles, torch.from_numpy(frames[seen]).to(device), delay)
    every_row = line.new_full((len(points), line.shape[1]), torch.nan)
    return every_row.index_copy_(0, torch.from_numpy(seen).to(device), line)


def clip_pictures(
    path: Path, colour: bool, fps: float | None = None, stream: int | None = None
) -> Iterator[np.ndarray]:
    """A clip's frames, numbered and turned as in its frame table: uint8 (H, W), or RGB (H, W, 3)."""
    if not colour:
        with open_video(path, "pyav", fps=fps, stream=stream) as video:
            yield from (picture for _, picture in video.frames())
    elif fps and path.is_dir():
        yield from _folder_in_colour(path, fps)
    else:
        yield from _file_in_colour(path, stream)


def _folder_in_colour(folder: Path, fps: float) -> Iterator[np.ndarray]:
    paths = numbered_frames(folder)
    first = min(paths)
    with open_video(folder, fps=fps) as video:
        for time_s, gray in video.frames():
            picture = read_picture(paths[first + round(time_s * fps)], colour=True)
            # One of another size was fitted to the clip's in gray, and so gets no colour features.
            yield picture if picture.shape[:2] == gray.shape else np.dstack([gray] * 3)


def _file_in_colour(path: Path, number: int | None) -> Iterator[np.ndarray]:
    def show(frame: VideoFrame, stream: VideoStream) -> Picture:
        pixels = frame.to_ndarray(format="rgb24", threads=1)
        if not source.display.as_stored or (frame.width, frame.height) != source.display.stored:
            planes = [VideoFrame.from_ndarray(plane.copy(), "gray") for plane in pixels.transpose(2, 0, 1)]
            pixels = np.dstack([source.display.show(plane, stream).luma for plane in planes])
        return Picture(pixels, False)

    with closing(Source(path, stream=number)) as source:
        yield from (picture.luma for _, picture in source.read(0, np.inf, None, show))


def cut_patch(picture: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The (channels, PATCH, PATCH) surroundings of `points` (6, 2), and the points there."""
    eye_corners, nose_base = points[:NOSE_TIP], points[NOSE_BASE]
    across = np.linalg.norm(points[OUTER_RIGHT] - points[OUTER_LEFT])
    down = np.linalg.norm(nose_base - eye_corners.mean(0))
    face = float(max(across, 1.8 * down, 4))  # in profile the eyes close up, but their distance from the nose remains
    side = min(round(PATCH_FACES * face), 2 * max(picture.shape))
    corner = (points.mean(0) - side / 2).round()
    shift = np.column_stack([np.eye(2), -corner])
    square = cv2.warpAffine(picture, shift, (side, side), flags=cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
    patch = cv2.resize(square, (PATCH, PATCH), interpolation=cv2.INTER_AREA if side > PATCH else cv2.INTER_LINEAR)
    moved = (points - corner + 0.5) * (PATCH / side) - 0.5
    return np.atleast_3d(patch).transpose(2, 0, 1), moved


def describe(
    features: list[Feature], faces: Iterable[tuple[np.ndarray, np.ndarray]], device: torch.device
) -> tuple[dict[str, Tensor], np.ndarray]:
    """The HOG `features` (N, size) of pairs of a picture and its points (6, 2), and which pictures are gray (N,)."""
    parts = {feature.name: [torch.empty(0, feature.size, device=device)] for feature in features}
    gray = [torch.empty(0, dtype=torch.bool, device=device)]
    cuts = (cut_patch(*face) for face in faces)
    while batch := list(islice(cuts, BATCH)):
        patches = torch.from_numpy(np.stack([patch for patch, _ in batch])).to(device)
        points = torch.from_numpy(np.stack([marks for _, marks in batch])).to(device)
        gray.append(is_gray(patches.expand(-1, 3, -1, -1)))
        for name, values in picture_features(features, patches, points).items():
            parts[name].append(values)
    return {name: torch.cat(values) for name, values in parts.items()}, torch.cat(gray).cpu().numpy()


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
