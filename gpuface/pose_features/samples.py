"""The labelled frames' landmarks and features, and the default pipeline's own angles for them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gpuface.core.columns import Columns
from gpuface.core.errors import GpufaceError, VideoError
from gpuface.core.pictures import read_picture
from gpuface.engine.pipeline import Engine
from gpuface.pose_features.features import clip_pictures, delayed_angles, describe, landmark_angles
from gpuface.pose_features.labels import Labels
from gpuface.pose_features.model import MAX_DELAY, Feature, has_face, six_points

MIN_FRAMES = 20

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Track:
    """Landmarks along one of the labels' runs."""

    frames: np.ndarray  # (T,) rising
    points: np.ndarray  # (T, 6, 2); NaN where there is no face
    labelled: np.ndarray  # where the run's rows lie among the T


@dataclass(frozen=True)
class Landmarks:
    points: np.ndarray  # (N, 6, 2) for the labels' rows
    tracks: list[Track]


@dataclass(frozen=True)
class LabelledFeatures:
    rows: np.ndarray  # (N,) of the labels: those with landmarks and an angle
    values: dict[str, Tensor]  # (N, size) by feature
    landmark_angles: np.ndarray  # (N, 8)
    gray_source: Path | None  # a clip or image without colour, if colour was read


def given_landmarks(labels: Labels) -> Landmarks:
    assert labels.points is not None
    return _on_labelled_frames(labels, labels.points)


def run_pipeline(labels: Labels, engine: Engine) -> tuple[Landmarks, np.ndarray]:
    """gpuface's landmarks and angles (N, angles) for the labels."""

    def points_and_angles(columns: Columns) -> tuple[np.ndarray, np.ndarray]:
        return six_points(columns), np.column_stack([columns[name] for name in labels.angle_names])

    @cache
    def analysed(clip: Path) -> tuple[np.ndarray, np.ndarray]:
        with _naming(clip):
            return points_and_angles(engine.clip_columns(clip))

    if not labels.from_clips:
        points, angles = points_and_angles(engine.face_columns(map(read_picture, labels.sources), labels.boxes))
        return _on_labelled_frames(labels, points), angles

    points, angles = np.empty((len(labels), 6, 2), np.float32), np.empty_like(labels.angles)
    tracks = []
    for run in labels.runs():
        clip_points, clip_angles = analysed(labels.sources[run[0]])
        frames = labels.frames[run]
        if frames[-1] >= len(clip_points):
            raise _past_the_end(labels, run[-1], len(clip_points))
        points[run], angles[run] = clip_points[frames], clip_angles[frames]
        # The unlabelled frames in between fill the delay line, as they will in `gpuface run`.
        every_frame = np.arange(frames[0], frames[-1] + 1)
        tracks.append(Track(every_frame, clip_points[every_frame], frames - frames[0]))
    return Landmarks(points, tracks), angles


def gather(labels: Labels, landmarks: Landmarks, features: list[Feature], device: torch.device) -> LabelledFeatures:
    rows = _usable_rows(labels, landmarks.points)
    values: dict[str, Tensor] = {}
    gray_source = None
    if from_pictures := [feature for feature in features if feature.name != "angles"]:
        colour = any(feature.needs_colour for feature in from_pictures)
        files, file_of_row = np.unique(labels.sources[rows].astype(str), return_inverse=True)
        # In this order each clip is read once, however many sequences it holds.
        order = np.lexsort((labels.frames[rows], file_of_row))
        described, gray = describe(from_pictures, _faces(labels, landmarks.points, rows[order], colour), device)
        values = {name: found[order.argsort()] for name, found in described.items()}
        mostly_gray = np.bincount(file_of_row[order], gray) > np.bincount(file_of_row) / 2
        if colour and mostly_gray.any():
            gray_source = Path(files[mostly_gray.argmax()])
    for feature in features:
        if feature.name == "angles":
            lines = [
                delayed_angles(track.points, track.frames, feature.delay, device)[track.labelled]
                for track in landmarks.tracks
            ]
            values["angles"] = torch.cat(lines)[rows]
    return LabelledFeatures(
        rows, values, landmark_angles(torch.from_numpy(landmarks.points[rows])).numpy(), gray_source
    )


def _on_labelled_frames(labels: Labels, points: np.ndarray) -> Landmarks:
    # Images without frame numbers are set so far apart that none has a past.
    frames = labels.frames if "frame" in labels.sheet else MAX_DELAY * np.arange(len(labels))
    return Landmarks(points, [Track(frames[run], points[run], np.arange(len(run))) for run in labels.runs()])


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
    labels: Labels, points: np.ndarray, rows: np.ndarray, colour: bool
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The picture and points (6, 2) of each of the `rows`."""
    for source, group in groupby(rows.tolist(), lambda row: labels.sources[row]):
        own = list(group)
        pictures = _clip_frames(labels, own, colour) if labels.from_clips else [read_picture(source, colour)]
        for row, picture in zip(own, pictures, strict=True):
            if points is labels.points:
                _check_pixels(labels, row, points[row], picture)
            yield picture, points[row]


def _check_pixels(labels: Labels, row: int, points: np.ndarray, picture: np.ndarray) -> None:
    height, width = picture.shape[:2]
    x, y = points.mean(0)
    is_inside = 0 <= x < width and 0 <= y < height
    are_fractions = np.ptp(points, axis=0).max() < 2
    if are_fractions or not is_inside:
        raise labels.error(row, f"the landmarks must be in pixels of the {width}×{height} picture")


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
