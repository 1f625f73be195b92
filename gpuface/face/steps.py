"""What Stage 2 can be asked to do. Its questions and answers travel as one float32 matrix, with a row for each face."""

import math
from dataclasses import dataclass, replace
from enum import Enum
from typing import Self, TypeVar

import numpy as np

from gpuface.core.columns import BOX_INTEROCULARS, LANDMARKS
from gpuface.core.types import Array, Faces, Parts, Rows, extents

AnyRows = TypeVar("AnyRows", bound=Rows)


@dataclass
class Guesses(Rows):
    """Where a fit starts."""

    centre: Array  # (N, 2)
    size: Array  # (N,) as in Heads
    tilt: Array  # (N,) radians clockwise; only a refit uses it

    @property
    def interocular(self) -> np.ndarray:
        return self.size / BOX_INTEROCULARS

    def shifted(self, offset: np.ndarray) -> Self:
        return replace(self, centre=self.centre + offset)


@dataclass
class Fitted(Rows):
    """Faces whose eyes and mouth are to be read."""

    landmarks: Array  # (N, 68, 2)
    rotation: Array  # (N, 3, 3)
    interocular: Array  # (N,)
    limits: Array  # (N, 2) x and y of the frame's last pixel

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
        """No rows, but the fields and their shapes."""
        if self is Step.READ:
            return Fitted(np.empty((0, LANDMARKS, 2)), np.empty((0, 3, 3)), np.empty(0), np.empty((0, 2)))
        return Guesses(np.empty((0, 2)), np.empty(0), np.empty(0))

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
