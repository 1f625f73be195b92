"""What Stage 2 can be asked to do, and how its questions, patches of pixels and answers are packed for a device."""

import math
from dataclasses import dataclass, replace
from enum import Enum
from typing import Self, TypeVar

import numpy as np

from gpuface.core.columns import BOX_INTEROCULARS, LANDMARKS
from gpuface.core.types import Array, Faces, Parts, Rows, extents, per_row

AnyRows = TypeVar("AnyRows", bound=Rows)


@dataclass
class Guesses(Rows):
    """The heads from which fits start."""

    centre: Array = per_row(2)
    size: Array = per_row()  # as in Heads
    tilt: Array = per_row()  # radians clockwise; only a refit uses it

    @property
    def interocular(self) -> np.ndarray:
        return self.size / BOX_INTEROCULARS

    def shifted(self, offset: np.ndarray) -> Self:
        return replace(self, centre=self.centre + offset)


@dataclass
class Fitted(Rows):
    """Faces whose eyes and mouth are to be read."""

    landmarks: Array = per_row(LANDMARKS, 2)
    rotation: Array = per_row(3, 3)
    interocular: Array = per_row()
    limits: Array = per_row(2)  # x and y of the frame's last pixel

    @property
    def centre(self) -> np.ndarray:
        return np.mean(extents(self.landmarks), 0)

    def shifted(self, offset: np.ndarray) -> Self:
        return replace(self, landmarks=self.landmarks + offset[:, None], limits=self.limits + offset)


class Step(Enum):
    FIT = "fit"  # Guesses -> Faces, by every step that the config asks for
    REFIT = "refit"  # Guesses -> Faces, by the last pass alone
    READ = "read"  # Fitted -> Parts

    @property
    def question(self) -> Guesses | Fitted:
        """An empty table that shows the question's fields and their shapes."""
        return Fitted.unknown(0) if self is Step.READ else Guesses.unknown(0)

    @property
    def answer(self) -> Faces | Parts:
        return Parts.unknown(0) if self is Step.READ else Faces.unknown(0)


def widths(layout: Rows) -> list[int]:
    """How many of the matrix's columns each field takes."""
    return [math.prod(array.shape[1:]) for array in layout.arrays()]


def pack(rows: Rows) -> np.ndarray:
    fields = [array.reshape(len(array), width) for array, width in zip(rows.arrays(), widths(rows), strict=True)]
    return np.concatenate(fields, 1, dtype=np.float32)


def unpack(matrix: Array, layout: AnyRows) -> AnyRows:
    """Views of an array's or a tensor's columns."""
    fields, start = [], 0
    for array, width in zip(layout.arrays(), widths(layout), strict=True):
        fields.append(matrix[:, start : start + width].reshape(len(matrix), *array.shape[1:]))
        start += width
    return type(layout)(*fields)


SIDES = (128, 192, 256, 384, 512, 768, 1024)  # few, as only patches of one size can share a batch
# Interocular distances across. A fit may move, grow and tilt its crop.
SPANS = {Step.FIT: 5.0, Step.REFIT: 4.0, Step.READ: 3.6}
MAX_REQUEST_BYTES = 16 << 20  # holds the records of a usual window


def record_type(step: Step, side: int) -> np.dtype:
    """A face's question and its patch lie side by side, so that a batch is one block of memory."""
    return np.dtype([("question", np.float32, sum(widths(step.question))), ("patch", np.uint8, (side, side))])


def patch_sides(step: Step, interocular: np.ndarray) -> np.ndarray:
    smallest_that_fits = np.searchsorted(SIDES, SPANS[step] * interocular)
    return np.take(SIDES, smallest_that_fits, mode="clip")


def patch_corners(centres: np.ndarray, side: int, frame_shape: tuple[int, ...]) -> np.ndarray:
    """Top left pixels (B, 2). A patch stays inside the frame, so that near an edge the two have the same edge."""
    last_corner = np.maximum(np.array(frame_shape[::-1]) - side, 0)
    return np.clip(np.nan_to_num(centres) - side // 2, 0, last_corner).astype(int)


def cut_patches(frames: np.ndarray, index: np.ndarray, corners: np.ndarray, patches: np.ndarray) -> None:
    """Fills `patches` (B, side, side) from frames (T, H, W). Beyond a smaller frame they are black, as a crop is."""
    side = patches.shape[1]
    height, width = np.minimum(frames.shape[1:], side)
    for patch, frame, (x, y) in zip(patches, index.tolist(), corners.tolist(), strict=True):
        patch[:height, :width] = frames[frame, y : y + height, x : x + width]
    patches[:, height:] = 0
    patches[:, :, width:] = 0
