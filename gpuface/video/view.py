"""The part of a frame that is analysed."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import cv2
import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

Pixels = TypeVar("Pixels", np.ndarray, "Tensor")

_UNDO_TURN = {90: cv2.ROTATE_90_COUNTERCLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_CLOCKWISE}


@dataclass(frozen=True)
class View:
    """A region of the shown frame whose content is turned clockwise by `turn` degrees, to be reduced by `shrink`."""

    x: int
    y: int
    width: int
    height: int
    turn: int = 0
    shrink: int = 1

    def __post_init__(self) -> None:
        if self.turn not in (0, 90, 180, 270):
            raise ValueError(f"turn is {self.turn}, but must be 0, 90, 180 or 270")
        if self.shrink < 1 or self.shrink & (self.shrink - 1):
            raise ValueError(f"shrink is {self.shrink}, but must be a power of two")
        if min(self.x, self.y) < 0 or min(self.width, self.height) < self.shrink:
            raise ValueError(f"{self} holds no pixel of a frame")

    @property
    def shape(self) -> tuple[int, int]:
        """(h, w) of the upright, reduced picture. Rows and columns that fill no whole block are left out."""
        rows, columns = self.height // self.shrink, self.width // self.shrink
        return (columns, rows) if self.turn % 180 else (rows, columns)

    def apply(self, frame: Pixels) -> Pixels:
        """(..., H, W) -> (..., h, w), which may share the frame's memory. Arrays and tensors give equal values."""
        rows, columns = self.height // self.shrink * self.shrink, self.width // self.shrink * self.shrink
        picture: Any = frame[..., self.y : self.y + rows, self.x : self.x + columns]
        if picture.shape[-2:] != (rows, columns):
            raise ValueError(f"{self} reaches outside a frame of {frame.shape[-1]}×{frame.shape[-2]}")
        halvings = range(self.shrink.bit_length() - 1)
        if not isinstance(picture, np.ndarray):
            for _ in halvings:
                picture = _halve(picture)
            return picture.rot90(self.turn // 90, (-2, -1)) if self.turn else picture
        if picture.ndim > 2:
            return np.stack([self.apply(one) for one in frame])  # type: ignore[return-value]
        for _ in halvings:  # OpenCV vectorises area averaging by 2 alone
            picture = cv2.resize(picture, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        if self.turn:
            picture = cv2.rotate(picture, _UNDO_TURN[self.turn])
        return picture

    def to_frame(self, points: np.ndarray) -> np.ndarray:
        """(..., 2) x, y in the upright, reduced picture -> in the shown frame."""
        rotation, view_centre, frame_centre = self._placement()
        return (np.asarray(points) - view_centre) @ (rotation.T * self.shrink) + frame_centre

    def from_frame(self, points: np.ndarray) -> np.ndarray:
        """(..., 2) x, y in the shown frame -> in the upright, reduced picture."""
        rotation, view_centre, frame_centre = self._placement()
        return (np.asarray(points) - frame_centre) @ (rotation / self.shrink) + view_centre

    def _placement(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        cos, sin = ((1, 0), (0, 1), (-1, 0), (0, -1))[self.turn // 90]
        used = np.array([self.width, self.height]) // self.shrink * self.shrink
        view_centre = (np.array(self.shape[::-1]) - 1) / 2
        return np.array([[cos, -sin], [sin, cos]], float), view_centre, (used - 1) / 2 + (self.x, self.y)


def _halve(picture: "Tensor") -> "Tensor":
    """Means of 2×2 blocks, rounded as OpenCV rounds them."""
    wide = picture if picture.is_floating_point() else picture.short()
    rows = wide[..., ::2, :] + wide[..., 1::2, :]
    total = rows[..., ::2] + rows[..., 1::2]
    return total / 4 if picture.is_floating_point() else ((total + 2) >> 2).to(picture.dtype)
