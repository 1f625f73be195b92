"""Gathers a perceptron's inputs from clips and images: for labelled frames, and for every row of a run."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from av import VideoFrame
from torch import Tensor

from gpuface.core.columns import ANGLES, Columns
from gpuface.core.errors import GpufaceError, VideoError
from gpuface.core.pictures import numbered_frames, read_picture
from gpuface.engine.pipeline import Engine
from gpuface.pose_features.features import delayed_angles, describe
from gpuface.pose_features.labels import RUN_SPACING, Labels
from gpuface.pose_features.model import Feature, PoseModel, has_face, six_points
from gpuface.pose_features.perceptron import predict
from gpuface.video import Video, open_video
from gpuface.video.file import VideoFile

MIN_FRAMES = 20

log = logging.getLogger(__name__)


class Track(NamedTuple):
    """Landmarks along the labels' timeline. It may hold frames that have no label."""

    times: np.ndarray  # (T,) rising
    points: np.ndarray  # (T, 6, 2); NaN where there is no face


class Samples(NamedTuple):
    rows: np.ndarray  # (N,) of the labels: those with landmarks and an angle
    points: np.ndarray  # (N, 6, 2)
    inputs: dict[str, Tensor]  # (N, size) by feature


def run_pipeline(labels: Labels, engine: Engine) -> tuple[Track, np.ndarray]:
    """Returns gpuface's landmarks, and its angles (N, angles) for the labels' rows."""

    def points_and_angles(columns: Columns) -> tuple[np.ndarray, np.ndarray]:
        return six_points(columns), np.column_stack([columns[name] for name in labels.angle_names])

    @cache
    def analysed(clip: Path) -> tuple[np.ndarray, np.ndarray]:
        with _naming(clip):
            return points_and_angles(engine.clip_columns(clip))

    if not labels.from_clips:
        points, angles = points_and_angles(engine.face_columns(map(read_picture, labels.sources), labels.boxes))
        return Track(labels.times, points), angles

    runs = []
    for rows in np.split(np.arange(len(labels)), np.flatnonzero(np.diff(labels.times // RUN_SPACING)) + 1):
        points, angles = analysed(labels.sources[rows[0]])
        first, last = labels.frames[rows[[0, -1]]]
        if last >= len(points):
            raise _past_the_end(labels, rows[-1], len(points))
        # The unlabelled frames in between fill the delay line, as they will in `gpuface run`.
        times = np.arange(labels.times[rows[0]], labels.times[rows[-1]] + 1)
        runs.append((times, points[first : last + 1], angles[labels.frames[rows]]))
    times, points, angles = map(np.concatenate, zip(*runs, strict=True))
    return Track(times, points), angles


def gather(
    labels: Labels, track: Track, features: list[Feature], device: torch.device, skip_colour: bool = False
) -> Samples:
    """Gray pictures are an error if a feature needs colour. With `skip_colour`, they leave such features out."""
    labelled = np.searchsorted(track.times, labels.times)
    points = track.points[labelled]
    rows = _usable_rows(labels, points)
    inputs = {}
    if from_pictures := [feature for feature in features if feature.name != "angles"]:
        need_colour = [feature.name for feature in features if feature.needs_colour]
        files, file_of_row = np.unique(labels.sources[rows].astype(str), return_inverse=True)
        # In this order each clip is read once, however many sequences it holds.
        order = np.lexsort((labels.frames[rows], file_of_row))
        faces = _faces(labels, points, rows[order], bool(need_colour), are_given=track.points is labels.points)
        described, gray = describe(from_pictures, faces, device)
        inputs = {name: values[order.argsort()] for name, values in described.items()}
        gray_files = files[np.bincount(file_of_row[order], gray) > np.bincount(file_of_row) / 2]
        if need_colour and len(gray_files):
            if not skip_colour:
                raise GpufaceError(_gray_error(gray_files[0], need_colour[0]))
            log.info("%s is gray, so the colour features chog and cmhog are left out.", gray_files[0])
            features = [feature for feature in features if not feature.needs_colour]
    for feature in features:
        if feature.name == "angles":
            inputs["angles"] = delayed_angles(track.points, track.times, feature.delay, device)[labelled[rows]]
    return Samples(rows, points[rows], {feature.name: inputs[feature.name] for feature in features})


def _usable_rows(labels: Labels, points: np.ndarray) -> np.ndarray:
    known = np.isfinite(labels.angles) & has_face(points)[:, None]  # (N, angles)
    for name, count in zip(labels.angle_names, known.sum(0), strict=True):
        if count < MIN_FRAMES:
            problem = f"{count} rows have both a face and a {name}, but {MIN_FRAMES} are needed"
            raise GpufaceError(f"{labels.sheet.path}: {problem}")
    rows = np.flatnonzero(known.any(1))
    if len(rows) < len(labels):
        log.info("%d rows have no face or no angle and are left out.", len(labels) - len(rows))
    return rows


def _faces(
    labels: Labels, points: np.ndarray, rows: np.ndarray, colour: bool, are_given: bool
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields the picture and points (6, 2) of each of the `rows`, and checks the points if the user gave them."""
    for source, group in groupby(rows.tolist(), lambda row: labels.sources[row]):
        own = list(group)
        pictures = _clip_frames(labels, own, colour) if labels.from_clips else [read_picture(source, colour)]
        for row, picture in zip(own, pictures, strict=True):
            height, width = picture.shape[:2]
            x, y = points[row].mean(0)
            is_inside = 0 <= x < width and 0 <= y < height
            are_fractions = np.ptp(points[row], axis=0).max() < 2
            if are_given and (are_fractions or not is_inside):
                raise labels.error(row, f"the landmarks must be in pixels of the {width}×{height} picture")
            yield picture, points[row]


def _clip_frames(labels: Labels, rows: list[int], colour: bool) -> Iterator[np.ndarray]:
    clip = labels.sources[rows[0]]
    wanted = set(labels.frames[rows].tolist())
    last, number = max(wanted), -1
    with _naming(clip):
        for number, picture in enumerate(clip_pictures(clip, colour)):
            if number in wanted:
                yield picture
            if number == last:
                return
    raise _past_the_end(labels, rows[-1], number + 1)


@contextmanager
def _naming(clip: Path) -> Iterator[None]:
    try:
        yield
    except VideoError as error:
        raise GpufaceError(f"{clip}: {error}") from None


def _past_the_end(labels: Labels, row: int, count: int) -> GpufaceError:
    name = labels.sources[row].name
    return labels.error(row, f"frame is {labels.frames[row]}, but {name} has frames 0 to {count - 1}")


def _gray_error(source: object, feature: str) -> str:
    return f"{source} is gray, but {feature} finds the face by its colour: use angles, hog or mhog"


def with_pose_columns(
    model: PoseModel, windows: Iterable[Columns], video: Video, device: torch.device
) -> Iterator[Columns]:
    """The new columns are NaN without a face, for an angle that the model lacks, and in gray if it needs colour."""
    assert video.path
    feature, weights = model.feature, torch.from_numpy(model.weights).to(device)
    pictures = clip_pictures(video.path, feature.needs_colour, video.info.fps, video.info.stream)  # opened when read
    past = np.empty((0, 6, 2), np.float32)  # the points that the delay line still needs
    saw_a_face = answered = False
    for columns in windows:
        points = six_points(columns)
        seen = has_face(points)
        rows = np.flatnonzero(seen)
        if feature.name == "angles":
            line = np.concatenate([past, points])
            inputs = delayed_angles(line, np.arange(len(line)), feature.delay, device)[len(past) + rows]
            past = line[-feature.delay :]
        else:
            frames = zip(points, seen, pictures, strict=False)  # pictures last, or zip takes one of the next window's
            faces = ((picture, marks) for marks, is_seen, picture in frames if is_seen)
            described, gray = describe([feature], faces, device)
            if len(gray) != len(rows):
                raise VideoError("the clip gave fewer frames when read again for the pose model")
            usable = np.flatnonzero(~(gray & feature.needs_colour))
            rows, inputs = rows[usable], described[feature.name][usable]
        extra = {f"custom_{name}": np.full(len(points), np.nan, np.float32) for name in ANGLES}
        for name, predicted in zip(model.angles, predict(weights, inputs).cpu().numpy(), strict=True):
            extra[f"custom_{name}"][rows] = predicted
        saw_a_face |= bool(seen.any())
        answered |= len(rows) > 0
        yield columns | extra
    if saw_a_face and not answered:
        raise VideoError(_gray_error("the clip", f"the pose model's feature {feature.name}"))


def clip_pictures(
    path: Path, colour: bool, fps: float | None = None, stream: int | None = None
) -> Iterator[np.ndarray]:
    """Yields a clip's frames, numbered and turned as in its frame table: uint8 (H, W), or RGB (H, W, 3)."""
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
    with VideoFile(path, stream=number) as video:
        for _, frame, stream in video.decode():
            pixels = frame.to_ndarray(format="rgb24", threads=1)
            if not video.display.as_stored or (frame.width, frame.height) != video.display.stored:
                planes = [VideoFrame.from_ndarray(plane.copy(), "gray") for plane in pixels.transpose(2, 0, 1)]
                pixels = np.dstack([video.display.show(plane, stream).luma for plane in planes])
            yield pixels
