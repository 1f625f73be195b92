"""Faces in still pictures of any sizes, from a box for each or by a search for the largest.

Each face is cut out at the scale that Stage 2 needs, so that many pictures make one batch.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gpuface.activity.looking import SIDE, upper_body
from gpuface.core.columns import Columns
from gpuface.core.errors import GpufaceError
from gpuface.core.types import Faces, Heads, Parts
from gpuface.engine.activities import ActivityWatcher
from gpuface.engine.rows import face_columns, twice_as_large
from gpuface.engine.survey import MIN_PROBABILITY, checked_in_a_mirror, new_candidates, pyramid_of, shrink_for
from gpuface.face.stage import FaceStage
from gpuface.head.detect import Detector, largest_at
from gpuface.head.people import Detections
from gpuface.video import View
from gpuface.video.in_memory import gray

STILLS_AT_ONCE, BYTES_AT_ONCE = 256, 48 << 20
CANVAS = 256  # holds a tilted crop of the largest face that is not halved again
MIN_BOXED_PROBABILITY = 0.1  # of a face, below which a user's box is taken to hold none
MAX_SEARCHED_SIDE = 1024  # a larger picture is halved first: the detector still finds a face a thirtieth as wide
PADDED_SIDES = (20, 36, 52, 84, 116, 180, 244, 372, 512, 768, 1024)  # few, as a batch has pictures of one shape


def still_columns(
    images: Iterable[Any], boxes: Any, detector: Detector, stage: FaceStage, watcher: ActivityWatcher | None
) -> Columns:
    """Returns a row for each picture, which is null where it has no face. `boxes` are x, y, width and height."""
    boxed = None if boxes is None else _heads_in(boxes)
    chunks, done = [], 0
    for pictures in _batches(images):
        heads = _largest_heads(pictures, detector, stage) if boxed is None else boxed[done : done + len(pictures)]
        done += len(pictures)
        if len(heads) < len(pictures):
            break
        chunks.append(_measured(pictures, heads, stage))
        if watcher:  # a box counts even without a face in it, which a cup may hide
            bodies = [upper_body(picture, heads[[row]]) for row, picture in enumerate(pictures)]
            chunks[-1] |= watcher.in_stills(np.array(bodies, np.uint8).reshape(-1, SIDE, SIDE))
    if boxed is not None and done != len(boxed):
        raise GpufaceError(f"there must be one box for each image, but there are {len(boxed)} boxes")
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


def _heads_in(boxes: Any) -> Heads:
    boxes = np.asarray(boxes.detach().cpu() if isinstance(boxes, Tensor) else boxes, float)
    if boxes.size and boxes.shape[1:] != (4,):
        raise GpufaceError(f"boxes have the shape {boxes.shape}, but must be (N, 4): one for each image")
    corners, sides = np.hsplit(boxes.reshape(-1, 4), 2)
    usable = np.isfinite(corners + sides).all(1) & (sides > 0).all(1)
    if not usable.all():
        box = boxes[usable.argmin()].tolist()
        raise GpufaceError(f"the box {box} needs four numbers, and a width and height above 0")
    return Heads(corners + sides / 2, np.sqrt(sides.prod(1)))


def _batches(images: Iterable[Any]) -> Iterator[list[np.ndarray]]:
    """Yields lists of gray uint8 pictures. There is at least one list, which may be empty."""
    batch: list[np.ndarray] = []
    batch_bytes = 0
    for image in images:
        if len(batch) == STILLS_AT_ONCE or batch_bytes > BYTES_AT_ONCE:
            yield batch
            batch, batch_bytes = [], 0
        batch.append(gray(image).cpu().numpy())
        batch_bytes += batch[-1].size
    yield batch


def _measured(pictures: list[np.ndarray], heads: Heads, stage: FaceStage) -> Columns:
    rows = np.flatnonzero(heads.known)
    cut_outs = CutOuts([pictures[row] for row in rows], heads[rows])
    fitted = stage.fit(cut_outs.pixels, np.arange(len(rows)), cut_outs.heads)
    is_face = fitted.probability > MIN_BOXED_PROBABILITY
    faces, parts = Faces.unknown(len(pictures)), Parts.unknown(len(pictures))
    faces[rows[is_face]] = cut_outs.in_pictures(fitted)[is_face]

    small = np.flatnonzero(is_face & (cut_outs.shrinks == 1))
    parts[rows[small]] = stage.read_parts(cut_outs.pixels, small, fitted[small])
    large = np.flatnonzero(is_face & (cut_outs.shrinks > 1))
    close_ups = cut_outs.squares(large, zoom=2)
    parts[rows[large]] = stage.read_parts(close_ups, np.arange(len(large)), twice_as_large(fitted[large], origin=0.5))
    return face_columns(faces, parts, lambda points: points, 1)


def _largest_heads(pictures: list[np.ndarray], detector: Detector, stage: FaceStage) -> Heads:
    """Searches octave by octave from large faces to small, and leaves out each picture once it has shown one."""
    pyramids = [pyramid_of(picture) for picture in pictures]
    found = Detections.none()
    for octave in reversed(range(max(map(len, pyramids), default=0) - 1)):
        settled = set(found.frame[found.heads.size > largest_at(octave)].tolist())
        level = octave + detector.halvings
        searched = {
            row: pyramid[level]
            for row, pyramid in enumerate(pyramids)
            if row not in settled and octave < len(pyramid) - 1 and max(pyramid[octave].shape) <= MAX_SEARCHED_SIDE
        }
        candidates = new_candidates(_detections(searched, detector).scaled(2**level), found)
        found = found.followed_by(_confirmed(pictures, candidates, stage))
    found = found[np.argsort(-found.heads.size, kind="stable")]
    rows, largest = np.unique(found.frame, return_index=True)
    heads = Heads.unknown(len(pictures))
    heads[rows] = found.heads[largest]
    return heads


def _confirmed(pictures: list[np.ndarray], found: Detections, stage: FaceStage) -> Detections:
    cut_outs = CutOuts([pictures[row] for row in found.frame], found.heads)
    index = np.arange(len(found))
    faces = cut_outs.in_pictures(stage.fit(cut_outs.pixels, index, cut_outs.heads))
    probability = checked_in_a_mirror(faces.probability, cut_outs.pixels, index, cut_outs.heads, stage)
    return Detections(found.frame, faces.heads, probability)[probability > MIN_PROBABILITY]


def _detections(pictures: dict[int, np.ndarray], detector: Detector) -> Detections:
    """Runs the detector on pictures of any shapes. A detection's `frame` is its picture's key."""
    rows_by_shape = defaultdict(list)
    for row, picture in pictures.items():
        rows_by_shape[tuple(PADDED_SIDES[bisect_left(PADDED_SIDES, side)] for side in picture.shape)].append(row)
    found = []
    for shape, rows in rows_by_shape.items():
        batch = np.zeros((len(rows), *shape), np.uint8)
        for padded, row in zip(batch, rows, strict=True):
            height, width = pictures[row].shape
            padded[:height, :width] = pictures[row]
        in_batch = detector.everywhere(torch.from_numpy(batch))
        found.append(replace(in_batch, frame=np.take(rows, in_batch.frame)))
    return Detections.none().followed_by(*found)


class CutOuts:
    """The square around one head in each of some pictures, shrunk for Stage 2, and black outside the picture."""

    def __init__(self, pictures: list[np.ndarray], heads: Heads) -> None:
        self._pictures = pictures
        self.shrinks = np.array([shrink_for(size) for size in heads.size.clip(max=1e9).tolist()], int)
        steps = self.shrinks[:, None]
        self._corners = (heads.centre // steps - CANVAS // 2) * steps
        self._origins = self._corners + (steps - 1) / 2  # the centre of each first pixel, in its picture
        self.heads = Heads((heads.centre - self._origins) / steps, heads.size / self.shrinks)
        self.pixels = self.squares(np.arange(len(heads)), zoom=1)

    def in_pictures(self, faces: Faces) -> Faces:
        """Moves the face that was fitted in each square to its picture's pixels."""
        return replace(
            faces,
            landmarks=faces.landmarks * self.shrinks[:, None, None] + self._origins[:, None],
            centre=faces.centre * self.shrinks[:, None] + self._origins,
            interocular=faces.interocular * self.shrinks,
        )

    def squares(self, rows: np.ndarray, zoom: int) -> Tensor:
        """Returns uint8 (len(rows), zoom × CANVAS, zoom × CANVAS)."""
        side = zoom * CANVAS
        squares = np.zeros((len(rows), side, side), np.uint8)
        for square, row in zip(squares, rows.tolist(), strict=True):
            picture, shrink = self._pictures[row], int(self.shrinks[row]) // zoom
            left, top = map(int, self._corners[row].tolist())
            x, y = max(left, 0), max(top, 0)
            width = min(left + side * shrink, picture.shape[1]) - x
            height = min(top + side * shrink, picture.shape[0]) - y
            if min(width, height) >= shrink:
                inside = View(x, y, width, height, shrink=shrink).apply(picture)
                square[(y - top) // shrink :, (x - left) // shrink :][: len(inside), : inside.shape[1]] = inside
        return torch.from_numpy(squares)
