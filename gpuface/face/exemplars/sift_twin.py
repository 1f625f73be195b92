"""Twins of gpuface.face.exemplars.sift.

Twin of gpuface.face.exemplars.sift.
"""

from typing import Any

import numpy as np

from gpuface.face.exemplars.sift import Vocabulary
from gpuface.kernels.compiled import (
    LANES,
    absolute,
    if_less,
    inline,
    kernel,
    lane_max,
    lane_min,
    lane_numbers,
    lane_sum,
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


def nearest_words(cells: np.ndarray, vocabulary: Vocabulary, every: int) -> np.ndarray:
    by_cell = vocabulary.projection.numpy().reshape(8, 16, 32).transpose(1, 0, 2)  # Kornia's order is by bin first
    return _nearest_words(cells, np.ascontiguousarray(by_cell), vocabulary.nodes.numpy(), every)


@inline
def _nearest_child(nodes: np.ndarray, node: int, queries: np.ndarray, query: int) -> int:
    at = (node * 33 + 32) * 64
    a, b, c, d = load(nodes, at), load(nodes, at + 16), load(nodes, at + 32), load(nodes, at + 48)
    for k in range(32):
        at, value = (node * 33 + k) * 64, splat(queries[query, k])
        a += load(nodes, at) * value
        b += load(nodes, at + 16) * value
        c += load(nodes, at + 32) * value
        d += load(nodes, at + 48) * value
    best = lane_max(maximum(maximum(a, b), maximum(c, d)))
    quarter = if_less(a, best, if_less(b, best, if_less(c, best, if_less(d, best, 64, 48), 32), 16), 0)
    return min(int(lane_min(lane_numbers(0) + quarter)), 63)


@inline
def _root_sift(values: np.ndarray, roots: np.ndarray, start: int, row_step: int, out: np.ndarray, slot: int) -> None:
    squares, total = splat(0), splat(0)
    for k in range(8):
        value = load(values, start + k // 2 * row_step + k % 2 * LANES)
        squares += value * value
    limit = np.float32(0.2) * np.sqrt(lane_sum(squares))
    for k in range(8):
        total += minimum(load(values, start + k // 2 * row_step + k % 2 * LANES), limit)
    scale, root_limit = 1 / np.sqrt(max(lane_sum(total), np.float32(1e-20))), np.sqrt(limit)
    for k in range(8):
        root = load(roots, start + k // 2 * row_step + k % 2 * LANES)
        store(out, slot * 128 + k * LANES, minimum(root, root_limit) * scale)


@inline
def _store_pair(queries: np.ndarray, query: int, low: Any, high: Any) -> None:
    store(queries, query * 32, low)
    store(queries, query * 32 + LANES, high)


@kernel
def _nearest_words(cells: np.ndarray, projection: np.ndarray, nodes: np.ndarray, every: int) -> np.ndarray:
    count, size = cells.shape[:2]
    across = (size - 7) // every + 1
    words = np.empty((count, across, across), np.int64)
    # Even and odd columns lie apart, so that the four cells of a descriptor's row are adjacent.
    values, roots = np.zeros((size, 2, 16, 8), np.float32), np.empty((size, 2, 16, 8), np.float32)
    described, queries = np.zeros((across + 3, 128), np.float32), np.empty((across + 3, 32), np.float32)
    for face in range(count):
        for y in range(0, size, 2 - every % 2):  # an even step reads only even rows and columns
            for x in range(0, size, 2 - every % 2):
                for k in range(8):
                    values[y, x % 2, x // 2, k] = cells[face, y, x, k]
        for at in range(0, values.size, LANES):
            store(roots, at, sqrt(load(values, at)))
        for y in range(across):
            for x in range(across):
                top, left = y * every, x * every
                _root_sift(values, roots, ((top * 2 + left % 2) * 16 + left // 2) * 8, 2 * 2 * 16 * 8, described, x)
            for x in range(0, across, 4):  # four at once share each load of the projection
                a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = splat(0)
                for k in range(128):
                    low, high = load(projection, k * 32), load(projection, k * 32 + LANES)
                    a, b, c, d = described[x, k], described[x + 1, k], described[x + 2, k], described[x + 3, k]
                    a0, a1, b0, b1 = a0 + low * a, a1 + high * a, b0 + low * b, b1 + high * b
                    c0, c1, d0, d1 = c0 + low * c, c1 + high * c, d0 + low * d, d1 + high * d
                _store_pair(queries, x, a0, a1)
                _store_pair(queries, x + 1, b0, b1)
                _store_pair(queries, x + 2, c0, c1)
                _store_pair(queries, x + 3, d0, d1)
            row = words[face, y]
            for x in range(across):
                row[x] = _nearest_child(nodes, 0, queries, x)
            for x in range(across):
                row[x] = row[x] * 64 + _nearest_child(nodes, 1 + row[x], queries, x)
    return words
