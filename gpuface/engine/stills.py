"""Still pictures of any sizes: each face is cut out at the scale that Stage 2 needs, so that they make one batch."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gpuface.core.columns import Columns
from gpuface.core.errors import GpufaceError
from gpuface.core.types import Faces, Heads, Parts
from gpuface.engine.rows import face_columns, twice_as_large
from gpuface.engine.survey import Area, search, shrink_for
from gpuface.face.networks.lids import shut_in_stills
from gpuface.face.stage import FaceStage
from gpuface.head.detect import Detector
from gpuface.video import View
from gpuface.video.in_memory import gray

CANVAS = 256  # holds a tilted crop of the largest face that is not halved again
STILLS_AT_ONCE = 256
MIN_BOXED_PROBABILITY = 0.1  # of a face, below which a user's box is taken to hold none
MAX_SEARCHED_SIDE = 1024  # a larger picture is halved first: the detector still finds a face a fiftieth as wide
ANYWHERE = Area(np.full(2, -np.inf), np.full(2, np.inf))

Still = tuple[Tensor, Heads]  # a uint8 picture (H, W), and one head, which may be unknown


class CutOut(NamedTuple):
    pixels: np.ndarray  # uint8 (CANVAS, CANVAS), black outside the picture
    close_up: np.ndarray | None  # the same at twice the size, if the picture had to be shrunk
    origin: np.ndarray  # (2,) the centre of the first pixel, in the picture
    shrink: int
    head: Heads  # in `pixels`


def boxed(images: Iterable[Any], boxes: Any) -> Iterator[Still]:
    """With one box (x, y, width, height) for each picture."""
    boxes = np.asarray(boxes.detach().cpu() if isinstance(boxes, Tensor) else boxes, float)
    if boxes.size and boxes.shape[1:] != (4,):
        raise GpufaceError(f"boxes have the shape {boxes.shape}, but must be (N, 4): one for each image")
    corners, sides = np.hsplit(boxes.reshape(-1, 4), 2)
    usable = np.isfinite(corners + sides).all(1) & (sides > 0).all(1)
    if not usable.all():
        raise GpufaceError(
            f"the box {boxes[usable.argmin()].tolist()} needs four numbers, and a width and height above 0"
        )
    heads = Heads(corners + sides / 2, np.sqrt(sides.prod(1)))

    count = 0
    for count, image in enumerate(images, 1):
        if count > len(heads):
            break
        yield gray(image), heads[count - 1 : count]
    if count != len(heads):
        raise GpufaceError(f"there must be one box for each image, but there are {len(heads)} boxes")


def with_largest_face(images: Iterable[Any], detector: Detector, stage: FaceStage) -> Iterator[Still]:
    for image in images:
        picture = gray(image).cpu()
        height, width = picture.shape
        shrink = 1
        while max(height, width) > shrink * MAX_SEARCHED_SIDE and min(height, width) >= 4 * shrink:
            shrink *= 2
        searched = View(0, 0, width, height, shrink=shrink).apply(picture.numpy())
        heads = search(torch.from_numpy(searched)[None], detector, stage, ANYWHERE).heads
        yield picture, heads[[heads.size.argmax()]].scaled(shrink) if len(heads) else Heads.unknown(1)


def still_columns(stills: Iterator[Still], stage: FaceStage) -> Columns:
    """A row for each, which is null where there is no face."""
    cut_outs = (_cut_out(picture, head) for picture, head in stills)
    chunks = [face_columns(Faces.unknown(0), Parts.unknown(0), lambda points: points, 1)]
    while batch := list(islice(cut_outs, STILLS_AT_ONCE)):
        chunks.append(_analyse(batch, stage))
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


def _analyse(cut_outs: list[CutOut], stage: FaceStage) -> Columns:
    pixels = torch.from_numpy(np.stack([cut_out.pixels for cut_out in cut_outs]))
    heads = Heads.unknown(0).followed_by(*(cut_out.head for cut_out in cut_outs))
    origins = np.array([cut_out.origin for cut_out in cut_outs])
    shrinks = np.array([cut_out.shrink for cut_out in cut_outs])

    faces, parts = Faces.unknown(len(heads)), Parts.unknown(len(heads))
    index = np.flatnonzero(heads.known)
    fitted = stage.fit(pixels, index, heads[index])
    is_face = fitted.probability > MIN_BOXED_PROBABILITY
    faces[index[is_face]] = fitted[is_face]

    small = np.flatnonzero(faces.known & (shrinks == 1))
    parts[small] = stage.read_parts(pixels, small, faces[small])
    large = np.flatnonzero(faces.known & (shrinks > 1))
    if len(large):
        close_ups = torch.from_numpy(np.array([cut_outs[row].close_up for row in large]))
        parts[large] = stage.read_parts(close_ups, np.arange(len(large)), twice_as_large(faces[large], origin=0.5))
    parts = shut_in_stills(parts, faces.pitch)
    return face_columns(faces, parts, lambda points: points * shrinks[:, None] + origins, shrinks)


def _cut_out(picture: Tensor, head: Heads) -> CutOut:
    if not head.known[0]:
        return CutOut(np.zeros((CANVAS, CANVAS), np.uint8), None, np.zeros(2), 1, head)
    shrink = shrink_for(head.size[0])
    corner = (head.centre[0] // shrink - CANVAS // 2) * shrink
    origin = corner + (shrink - 1) / 2
    placed = Heads((head.centre - origin) / shrink, head.size / shrink)
    if shrink == 1:
        return CutOut(_canvas(picture, corner, CANVAS, 1), None, origin, shrink, placed)
    close_up = _canvas(picture, corner, 2 * CANVAS, shrink // 2)
    return CutOut(View(0, 0, 2 * CANVAS, 2 * CANVAS, shrink=2).apply(close_up), close_up, origin, shrink, placed)


def _canvas(picture: Tensor, corner: np.ndarray, side: int, shrink: int) -> np.ndarray:
    """The square of the picture that starts at `corner`, shrunk to (side, side)."""
    canvas = np.zeros((side, side), np.uint8)
    start = np.maximum(corner, 0)
    stop = np.minimum(corner + side * shrink, picture.shape[::-1])
    if (stop - start).min() >= shrink:
        x, y = start.astype(int).tolist()
        width, height = (stop - start).astype(int).tolist()
        inside = picture[y : y + height, x : x + width].cpu().numpy()
        inside = View(0, 0, width, height, shrink=shrink).apply(inside)
        left, top = ((start - corner) // shrink).astype(int)
        canvas[top : top + inside.shape[0], left : left + inside.shape[1]] = inside
    return canvas
