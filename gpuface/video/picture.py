"""From a decoded frame to what a player shows: 8-bit full-range luma with square pixels, upright.

A `View` is the part of that picture which is analysed.
"""

from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import cv2
import numpy as np
from av import VideoFormat, VideoFrame
from av.video.reformatter import ColorRange
from av.video.stream import VideoStream
from numpy.lib.stride_tricks import as_strided

from gpuface.core.errors import VideoError
from gpuface.kernels.compiled import kernel

if TYPE_CHECKING:
    from torch import Tensor

Pixels = TypeVar("Pixels", np.ndarray, "Tensor")

MAX_PIXELS = 40_000_000  # 8K has 35 million
GAIN = 255 / 219  # limited-range luma runs from 16 to 235
MIN_STRETCH = 0.003  # less is left over from scaling a video to an even width, and not worth resampling each frame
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
        """The (h, w) of the upright, reduced picture. Rows and columns that fill no whole block are left out."""
        rows, columns = self.height // self.shrink, self.width // self.shrink
        return (columns, rows) if self.turn % 180 else (rows, columns)

    def apply(self, frame: Pixels) -> Pixels:
        """Cuts (..., h, w) out of (..., H, W), which may share its memory. Arrays and tensors give equal values."""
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
        for _ in halvings:
            picture = _halve_array(picture)
        if self.turn:
            picture = cv2.rotate(picture, _UNDO_TURN[self.turn])
        return picture

    def to_frame(self, points: np.ndarray) -> np.ndarray:
        """Moves points (..., 2) from the upright, reduced picture to the shown frame."""
        rotation, view_centre, frame_centre = self._placement()
        return (np.asarray(points) - view_centre) @ (rotation.T * self.shrink) + frame_centre

    def from_frame(self, points: np.ndarray) -> np.ndarray:
        """Moves points (..., 2) from the shown frame to the upright, reduced picture."""
        rotation, view_centre, frame_centre = self._placement()
        return (np.asarray(points) - frame_centre) @ (rotation / self.shrink) + view_centre

    def _placement(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        cos, sin = ((1, 0), (0, 1), (-1, 0), (0, -1))[self.turn // 90]
        used = np.array([self.width, self.height]) // self.shrink * self.shrink
        view_centre = (np.array(self.shape[::-1]) - 1) / 2
        return np.array([[cos, -sin], [sin, cos]], float), view_centre, (used - 1) / 2 + (self.x, self.y)


def _halve(picture: "Tensor") -> "Tensor":
    """Returns the means of 2×2 blocks, with halves rounded up."""
    wide = picture if picture.is_floating_point() else picture.short()
    rows = wide[..., ::2, :] + wide[..., 1::2, :]
    total = rows[..., ::2] + rows[..., 1::2]
    return total / 4 if picture.is_floating_point() else ((total + 2) >> 2).to(picture.dtype)


def _halve_array(picture: np.ndarray) -> np.ndarray:
    """Does the same for uint8 (H, W), at twice OpenCV's speed."""
    if picture.strides[0] < 0 or picture.strides[1] != 1:
        picture = np.ascontiguousarray(picture)
    (rows, columns), row_bytes = picture.shape, picture.strides[0]
    halved = np.empty((rows // 2, columns // 2), np.uint8)
    _average_blocks(as_strided(picture, [(rows - 1) * row_bytes + columns], [1], writeable=False), row_bytes, halved)
    return halved


@kernel
def _average_blocks(pixels: np.ndarray, row_bytes: int, halved: np.ndarray) -> None:
    for y in range(len(halved)):
        upper, lower, target = pixels[2 * y * row_bytes :], pixels[(2 * y + 1) * row_bytes :], halved[y]
        for x in range(len(target)):
            target[x] = np.uint16(upper[2 * x] + upper[2 * x + 1] + lower[2 * x] + lower[2 * x + 1] + 2) >> 2


class Picture(NamedTuple):
    """Luma at the shown size. The range is widened last, on the view's pixels alone."""

    luma: Any  # uint8 (H, W): an array, or a tensor from a decoder that works on the device
    limited: bool

    def render(self, view: View, out: np.ndarray | None = None) -> np.ndarray:
        """Returns the view as a full-range (h, w) array of its own, or writes it into `out`."""
        picture = view.apply(self.luma if isinstance(self.luma, np.ndarray) else self.luma.cpu().numpy())
        if out is None:
            out = np.empty(view.shape, np.uint8)
        if self.limited:
            _widen(picture, out)
        else:
            np.copyto(out, picture)
        return out

    def render_tensor(self, view: View) -> "Tensor":
        """Gives the same values for luma that is a tensor, on its device and without waiting for it."""
        luma = view.apply(self.luma)
        return (luma * GAIN).sub_(16 * GAIN).round_().clamp_(0, 255) if self.limited else luma


@kernel
def _widen(limited: np.ndarray, full: np.ndarray) -> None:
    """Writes exactly round(GAIN × (luma - 16)), in integers so narrow that it is as fast as a copy."""
    for y in range(len(limited)):
        source, target = limited[y], full[y]
        for x in range(len(source)):
            level = np.uint8(min(max(source[x], np.uint8(16)), np.uint8(235)) - np.uint8(16))
            target[x] = level + np.uint8(np.uint32(np.uint32(np.uint16(level + 3)) * 10776) >> 16)


@dataclass(frozen=True)
class Display:
    """How a stream's frames are stored and shown. The first frame settles that for the whole clip."""

    stored: tuple[int, int]  # width, height
    square: tuple[int, int]  # the same in square pixels
    transposed: bool
    mirrored: tuple[bool, bool]  # left to right and top to bottom, after transposing
    pixel_format: str
    colorspace: int
    limited: bool

    @classmethod
    def of(cls, stream: VideoStream, frame: VideoFrame) -> "Display":
        pixel_aspect = float(stream.sample_aspect_ratio or 1)
        if abs(pixel_aspect - 1) < MIN_STRETCH:
            pixel_aspect = 1
        square = max(1, round(frame.width * pixel_aspect)), frame.height
        check_size(*square)
        matrix = frame.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = (1, 0, 0, 0, 1) if matrix is None else np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        transposed = abs(b) > abs(a)
        mirrored = (c < 0, b < 0) if transposed else (a < 0, d < 0)
        stored = frame.width, frame.height
        return cls(stored, square, transposed, mirrored, frame.format.name, frame.colorspace, is_limited(frame))

    @property
    def size(self) -> tuple[int, int]:
        return self.square[::-1] if self.transposed else self.square

    @property
    def as_stored(self) -> bool:
        return self.stored == self.square and not self.transposed and not any(self.mirrored)

    def show(self, frame: VideoFrame, stream: VideoStream) -> Picture:
        luma, limited = _luma(frame)
        if (frame.width, frame.height) != self.stored:
            check_size(frame.width, frame.height)
            luma = letterboxed(luma, self.square, float(stream.codec_context.sample_aspect_ratio or 1))
        elif self.stored != self.square:
            luma = cv2.resize(luma, self.square)
        if self.transposed:
            luma = cv2.transpose(luma)
        if any(self.mirrored):
            luma = cv2.flip(luma, -1 if all(self.mirrored) else int(self.mirrored[0]))
        return Picture(luma, limited)


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise VideoError(f"frames of {width}×{height} are over the limit of {MAX_PIXELS // 10**6} million pixels")


def letterboxed(luma: np.ndarray, size: tuple[int, int], pixel_aspect: float = 1) -> np.ndarray:
    """A frame of a new size fills the old one, between black bars if its shape differs."""
    width, height = size
    stretch = luma.shape[1] * pixel_aspect / luma.shape[0] / (width / height)
    if abs(stretch - 1) < 0.03:  # sizes are rounded to whole blocks
        stretch = 1
    inner_width = max(1, round(width * min(stretch, 1)))
    inner_height = max(1, round(height / max(stretch, 1)))
    interpolation = cv2.INTER_AREA if inner_height < len(luma) else cv2.INTER_LINEAR
    luma = cv2.resize(luma, (inner_width, inner_height), interpolation=interpolation)
    left, top = (width - inner_width) // 2, (height - inner_height) // 2
    right, bottom = width - inner_width - left, height - inner_height - top
    return cv2.copyMakeBorder(luma, top, bottom, left, right, cv2.BORDER_CONSTANT)


def is_limited(frame: VideoFrame) -> bool:
    if frame.color_range == ColorRange.UNSPECIFIED:
        return not frame.format.name.startswith(("yuvj", "gray"))
    return frame.color_range == ColorRange.MPEG


def _luma(frame: VideoFrame) -> tuple[np.ndarray, bool]:
    """Returns the frame's own memory where that holds 8-bit luma, and whether its range is limited."""
    bits = _plane_bits(frame.format.name)
    plane: Any = frame.planes[0]
    if not bits or plane.line_size < 0:
        return frame.to_ndarray(format="gray", dst_color_range=ColorRange.JPEG, threads=1), False
    depth = 1 if bits == 8 else 2
    luma: np.ndarray = np.ndarray((frame.height, frame.width), f"<u{depth}", plane, 0, (plane.line_size, depth))
    return luma if bits == 8 else cv2.convertScaleAbs(luma, alpha=2 ** (8 - bits)), is_limited(frame)


@cache
def _plane_bits(name: str) -> int:
    """Returns the depth of the first plane if it is plain luma, else 0."""
    bits = VideoFormat(name).components[0].bits
    return bits if name.startswith(("yuv", "gray", "nv1", "nv2")) and not name.endswith("be") and bits <= 16 else 0
