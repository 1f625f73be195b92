"""Twins of gpuface.face.exemplars.sift."""

from typing import Any

import numpy as np

from gpuface.kernels.compiled import (
    LANES,
    absolute,
    if_less,
    inline,
    kernel,
    lane_numbers,
    load,
    maximum,
    minimum,
    splat,
    sqrt,
    store,
)


@inline
def _orientation(dx: Any, dy: Any) -> Any:
    """atan2 in eighths of a turn, from 0 to 8."""
    wide, tall = absolute(dx), absolute(dy)
    ratio = minimum(wide, tall) / maximum(maximum(wide, tall), 1e-20)
    square = ratio * ratio
    # Abramowitz and Stegun 4.4.47: the arctangent on [0, 1] to 1e-5.
    series = 0.999866 + square * (-0.3302995 + square * (0.180141 + square * (-0.085133 + square * 0.0208351)))
    angle = ratio * series * (4 / np.pi)
    angle = if_less(wide, tall, 2 - angle, angle)
    angle = if_less(dx, 0, 4 - angle, angle)
    return if_less(dy, 0, 8 - angle, angle)


@kernel
def gradient_cells(crops: np.ndarray) -> np.ndarray:
    count, size, _ = crops.shape
    blocks = size // 3
    cells = np.zeros((count, blocks + 1, blocks + 1, 8), np.float32)
    stride = size + 2 * LANES
    padded = np.zeros((size + 2, stride), np.float32)
    magnitude, angle = np.empty((3, stride), np.float32), np.empty((3, stride), np.float32)
    # A 3×3 block of pixels feeds the four cells at its corners. Lanes 0-7 are the bins above it, 8-15 those below.
    lanes, sums = lane_numbers(0), np.empty((blocks + 1, LANES), np.float32)
    bins = if_less(lanes, 8, lanes, lanes - 8)
    for face in range(count):
        for y in range(size + 2):
            source = crops[face, min(max(y - 1, 0), size - 1)]
            for x in range(size):
                padded[y, x + 1] = source[x]
            padded[y, 0], padded[y, size + 1] = source[0], source[size - 1]
        for row in range(blocks):
            for y in range(3):
                for x in range(0, size, LANES):
                    at = (3 * row + y + 1) * stride + x + 1
                    dx = (load(padded, at + 1) - load(padded, at - 1)) * 0.5
                    dy = (load(padded, at + stride) - load(padded, at - stride)) * 0.5
                    store(magnitude, y * stride + x, sqrt(dx * dx + dy * dy))
                    store(angle, y * stride + x, _orientation(dx, dy))
            left = splat(0)
            for column in range(blocks):
                right = splat(0)
                for x in range(3):
                    strip = splat(0)
                    for y in range(3):
                        away = absolute(bins - angle[y, 3 * column + x])
                        share = maximum(absolute(away - 4) - 3, 0) * magnitude[y, 3 * column + x]
                        strip += share * if_less(lanes, 8, (5 - 2 * y) / 6, (1 + 2 * y) / 6)
                    left += strip * ((5 - 2 * x) / 6)
                    right += strip * ((1 + 2 * x) / 6)
                store(sums, column * LANES, left)
                left = right
            store(sums, blocks * LANES, left)
            for column in range(blocks + 1):
                for k in range(8):
                    cells[face, row, column, k] += sums[column, k]
                for k in range(8):
                    cells[face, row + 1, column, k] = sums[column, 8 + k]
    return cells


@kernel
def even_contrast(cells: np.ndarray) -> np.ndarray:
    count, size = cells.shape[:2]
    result = np.empty(cells.size + LANES, np.float32)
    stride = size + LANES + 4
    energy, strips = np.zeros((size + 4, stride), np.float32), np.zeros(stride, np.float32)
    gain, lanes = np.empty(size * size + LANES, np.float32), lane_numbers(0)
    for face in range(count):
        total = 0.0
        for y in range(size):
            for x in range(size):
                cell = np.float32(0)
                for k in range(8):
                    cell += cells[face, y, x, k]
                energy[y + 2, x + 2] = cell / 8
                total += float(cell)
        overall = 0.25 * total / (8 * size * size) + 0.01
        for y in range(size):
            for x in range(0, size + 4, LANES):
                strip = splat(0)
                for k in range(5):
                    strip += load(energy, (y + k) * stride + x)
                store(strips, x, strip)
            for x in range(0, size, LANES):
                nearby = splat(0)
                for k in range(5):
                    nearby += load(strips, x + k)
                wide = maximum(minimum(lanes + (x + 3), size) - maximum(lanes + (x - 2), 0), 1)
                store(gain, y * size + x, 1 / (nearby / (wide * (min(y + 3, size) - max(y - 2, 0))) + overall))
        start = face * size * size
        for pair in range(0, size * size, 2):
            first = min(pair, size * size - 2)  # an odd count ends on an overlapping pair
            scaled = load(cells, (start + first) * 8) * if_less(lanes, 8, gain[first], gain[first + 1])
            store(result, (start + first) * 8, sqrt(scaled) - 0.6)
    return result[:-LANES].reshape(cells.shape)


@kernel
def cells_around(cells: np.ndarray, points: np.ndarray) -> np.ndarray:
    count, size = cells.shape[:2]
    result = np.empty((count, points.shape[1], 128), np.float32)
    for face in range(count):
        for point in range(points.shape[1]):
            x, y = points[face, point, 0] / 3 + (size - 4) / 2, points[face, point, 1] / 3 + (size - 4) / 2
            x = min(x, size - 4) if x > 0 else 0.0  # NaN too becomes 0
            y = min(y, size - 4) if y > 0 else 0.0
            left, top = min(int(x), size - 5), min(int(y), size - 5)
            across, down = x - left, y - top
            for k in range(8):
                at = ((face * size + top + k // 2) * size + left) * 8 + k % 2 * LANES
                upper = load(cells, at) * (1 - across) + load(cells, at + 8) * across
                lower = load(cells, at + size * 8) * (1 - across) + load(cells, at + size * 8 + 8) * across
                store(result, (face * points.shape[1] + point) * 128 + k * LANES, upper + (lower - upper) * down)
    return result
