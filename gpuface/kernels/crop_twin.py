"""Twin of gpuface.kernels.crop."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from gpuface.kernels.compiled import (
    LANES,
    byte,
    clamp,
    floor,
    gather,
    if_less,
    inline,
    kernel,
    lane_numbers,
    prefetch,
    store,
)

CACHE_LINE = 64


def warp(frames: np.ndarray, index: np.ndarray, placement: np.ndarray, height: int, width: int) -> np.ndarray:
    """Each frame must be contiguous, but there may be gaps between them."""
    count, rows, columns = frames.shape
    if frames.strides[1:] != (columns, 1):
        frames = np.ascontiguousarray(frames)
    apart = frames.strides[0]
    pixels = as_strided(frames, [max(count - 1, 0) * apart + rows * columns], [1])
    return _warp(pixels, index * apart, rows, columns, placement, height, width)


@inline
def _span(centre: float, reach: float, length: int) -> tuple[int, int]:
    """The first and last pixel, at least one apart, that a crop reads along one axis. NaN gives the first two."""
    first = min(centre - reach - 1, length - 2) if centre - reach > 1 else 0
    last = min(centre + reach + 2, length - 1) if centre + reach > 0 else 1
    return int(first), max(int(last), int(first) + 1)


@inline
def _extent(matrix: np.ndarray, height: int, width: int, rows: int, columns: int) -> tuple[int, int, int, int]:
    """The top, bottom, left and right pixel that a crop reads."""
    left, right = _span(matrix[0, 2], (abs(matrix[0, 0]) * width + abs(matrix[0, 1]) * height) / 2, columns)
    top, bottom = _span(matrix[1, 2], (abs(matrix[1, 0]) * width + abs(matrix[1, 1]) * height) / 2, rows)
    return top, bottom, left, right


@inline
def _pair_rows(frame: np.ndarray, top: int, bottom: int, left: int, right: int, pairs: np.ndarray) -> None:
    """Each pixel beside the one below it. Then one gather, which is the dear part, brings all four neighbours."""
    count = right - left + 1
    for y in range(top, bottom):
        upper, lower = frame[y, left : right + 1], frame[y + 1, left : right + 1]
        row = pairs[(y - top) * count : (y - top + 1) * count]
        for x in range(count):
            row[x] = upper[x] | (np.uint16(lower[x]) << 8)


@kernel
def _warp(
    pixels: np.ndarray, starts: np.ndarray, rows: int, columns: int, placement: np.ndarray, height: int, width: int
) -> np.ndarray:
    crops = np.empty(len(starts) * height * width + LANES, np.float32)  # the spare lanes take the last row's overrun
    pairs = np.empty(rows * columns, np.uint16)
    for face in range(len(starts)):
        matrix = placement[face]
        top, bottom, left, right = _extent(matrix, height, width, rows, columns)
        frame = pixels[starts[face] : starts[face] + rows * columns].reshape(rows, columns)
        _pair_rows(frame, top, bottom, left, right, pairs)
        stride = right - left + 1
        following = min(face + 1, len(starts) - 1)
        next_top, next_bottom, next_left, next_right = _extent(placement[following], height, width, rows, columns)
        rows_ahead = (next_bottom - next_top) // height + 1
        for v in range(height):
            # A window outgrows the cache, so the next crop's pixels are asked for while this one is made.
            for ahead in range(next_top + v * rows_ahead, min(next_top + (v + 1) * rows_ahead, next_bottom + 1)):
                for along_row in range(next_left, next_right + CACHE_LINE, CACHE_LINE):
                    prefetch(pixels, starts[following] + ahead * columns + along_row)
            from_middle = v - (height - 1) / 2
            row_x = matrix[0, 1] * from_middle + matrix[0, 2]
            row_y = matrix[1, 1] * from_middle + matrix[1, 2]
            for u in range(0, width, LANES):
                along = lane_numbers(u - (width - 1) / 2)
                x, y = along * matrix[0, 0] + row_x, along * matrix[1, 0] + row_y
                column, row = floor(clamp(x, left, right - 1)), floor(clamp(y, top, bottom - 1))
                across, down = clamp(x - column, 0, 1), clamp(y - row, 0, 1)
                block = gather(pairs, -top * stride - left, row, stride, column)
                upper = byte(block, 0) + (byte(block, 2) - byte(block, 0)) * across
                lower = byte(block, 1) + (byte(block, 3) - byte(block, 1)) * across
                value = upper + (lower - upper) * down
                value = if_less(x, -1, 0, if_less(columns, x, 0, value))
                value = if_less(y, -1, 0, if_less(rows, y, 0, value))
                store(crops, (face * height + v) * width + u, value)
    return crops[:-LANES].reshape(len(starts), height, width)
