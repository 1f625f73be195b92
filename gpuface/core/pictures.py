"""Still pictures from files, and which pictures of a folder are the frames of a clip.

Importing this does not import OpenCV, which listing a folder has no need of.
"""

import io
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from gpuface.core.errors import GpufaceError, VideoError

if TYPE_CHECKING:
    import numpy as np

PICTURE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".pgm", ".ppm", ".tif", ".tiff", ".webp")
MAX_PICTURE_BYTES = 256 << 20
MAX_PICTURE_PIXELS = 120_000_000  # a phone's camera may have 108 million
MAX_MEAN_STEP = 10  # between numbers; beyond it they are times or labels, and no count of frames
_DIGITS = re.compile("[0-9]+")


def read_picture(path: Path, colour: bool = False, max_pixels: int = MAX_PICTURE_PIXELS) -> "np.ndarray":
    """Returns uint8 (H, W), or RGB (H, W, 3), turned as a viewer shows it."""
    try:
        if path.stat().st_size > MAX_PICTURE_BYTES:
            raise GpufaceError(f"{path} is over the limit of {MAX_PICTURE_BYTES >> 20} MB for a picture")
        return decode_picture(path.read_bytes(), str(path), colour, max_pixels)
    except OSError as error:
        raise GpufaceError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:  # a null character in the name
        raise GpufaceError(f"cannot read {path}: {error}") from None


def decode_picture(
    data: bytes | None, name: str, colour: bool = False, max_pixels: int = MAX_PICTURE_PIXELS
) -> "np.ndarray":
    """A small file can hold a huge picture, so its size is checked before any pixel is decoded."""
    import cv2
    import numpy as np

    width, height = _stated_size(data or b"")
    if width * height > max_pixels:
        raise GpufaceError(f"{name} is {width}×{height}, over the limit of {max_pixels // 10**6} million pixels")
    picture = None
    if data and width and height:
        with suppress(cv2.error):
            picture = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR if colour else cv2.IMREAD_GRAYSCALE)
    if picture is None:
        raise GpufaceError(f"{name} is damaged or not a picture")
    return cv2.cvtColor(picture, cv2.COLOR_BGR2RGB) if colour else picture


def _stated_size(data: bytes) -> tuple[int, int]:
    """Returns the width and height in the header, or zeros. `Image.open` would apply a limit of its own first."""
    from PIL import BmpImagePlugin, JpegImagePlugin, PngImagePlugin, PpmImagePlugin, TiffImagePlugin, WebPImagePlugin

    for header in (
        JpegImagePlugin.JpegImageFile,
        PngImagePlugin.PngImageFile,
        BmpImagePlugin.BmpImageFile,
        PpmImagePlugin.PpmImageFile,
        TiffImagePlugin.TiffImageFile,
        WebPImagePlugin.WebPImageFile,
    ):
        with suppress(SyntaxError, OSError, ValueError):  # another format, or a damaged header
            return header(io.BytesIO(data)).size
    return 0, 0


def is_numbered_picture(name: str) -> bool:
    stem, dot, suffix = name.rpartition(".")
    return not name.startswith(".") and (dot + suffix).lower() in PICTURE_SUFFIXES and bool(_DIGITS.search(stem))


def numbered_frames(folder: Path) -> dict[int, Path]:
    """Returns the pictures by rising number. Raises VideoError unless their names differ in just one number."""
    try:
        paths = sorted(path for path in folder.iterdir() if is_numbered_picture(path.name))
    except OSError as error:
        raise VideoError(f"cannot read the folder: {error.strerror}") from None
    if not paths:
        raise VideoError("the folder holds no numbered pictures")

    frames: dict[int, Path] = {}
    for number, path in sorted(zip(_frame_numbers(paths), paths, strict=True)):
        if number in frames:
            raise VideoError(f"{frames[number].name} and {path.name} are both frame {number}")
        frames[number] = path
    first, last = min(frames), max(frames)
    if last - first > MAX_MEAN_STEP * max(len(frames), 100):
        raise VideoError(
            f"its {len(frames):,} pictures are numbered from {first} to {last}, which cannot be a count of frames"
        )
    return frames


def _frame_numbers(paths: list[Path]) -> list[int]:
    """Returns the number that changes from name to name, as the 0042 of cam2_0042_640.png."""
    series = defaultdict(list)
    for path in paths:
        series[_DIGITS.sub("0", path.stem).casefold()].append(path)
    if len(series) > 1:
        first, second, *_ = series.values()
        raise _several_series(first[0], second[0])

    numbers_by_path = [[int(digits) for digits in _DIGITS.findall(path.stem)] for path in paths]
    numbers_by_place = list(zip(*numbers_by_path, strict=True))
    changing = [numbers for numbers in numbers_by_place if len(set(numbers)) > 1]
    if len(changing) > 1:
        raise _several_series(paths[0], paths[-1])
    return list(changing[0] if changing else numbers_by_place[-1])


def _several_series(first: Path, second: Path) -> VideoError:
    return VideoError(
        f"{first.name} and {second.name} are not frames of one clip: "
        "give each clip a folder of its own, with names that differ only in the frame's number"
    )
