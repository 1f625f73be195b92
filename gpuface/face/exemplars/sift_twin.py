"""Twins of gpuface.face.exemplars.sift."""

from typing import Any

import numpy as np

from gpuface.face.exemplars.sift import CELLS, Vocabulary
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
from gpuface.kernels.crop import CROP

BLOCKS = CELLS - 1  # of 3×3 pixels, across a crop
WIDE = 2 * LANES  # holds a row of blocks or of cells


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


@inline
def _split_columns(crop: np.ndarray, thirds: np.ndarray) -> None:
    """Sets thirds[y + 1, k, block] to the pixel at x = 3 × block + k - 1. Beyond an edge, the edge is repeated."""
    for y in range(CROP + 2):
        source = min(max(y - 1, 0), CROP - 1)
        for block in range(BLOCKS):
            thirds[y, 1, block] = crop[source, 3 * block]
            thirds[y, 2, block] = crop[source, 3 * block + 1]
            thirds[y, 0, block + 1] = crop[source, 3 * block + 2]
        thirds[y, 0, 0], thirds[y, 1, BLOCKS] = crop[source, 0], crop[source, CROP - 1]


@inline
def _gradients(thirds: np.ndarray, row: int, first: int, magnitudes: np.ndarray, angles: np.ndarray) -> None:
    """Fills in the 3×3 pixels of sixteen blocks of one row of blocks."""
    for y in range(3):
        line = (3 * row + y + 1) * 3 * WIDE + first
        for x in range(3):
            left, middle, right = x * WIDE, (x + 1) % 3 * WIDE + (x + 1) // 3, (x + 2) % 3 * WIDE + (x + 2) // 3
            dx = (load(thirds, line + right) - load(thirds, line + left)) * 0.5
            dy = (load(thirds, line + middle + 3 * WIDE) - load(thirds, line + middle - 3 * WIDE)) * 0.5
            store(magnitudes, (3 * y + x) * LANES, sqrt(dx * dx + dy * dy))
            store(angles, (3 * y + x) * LANES, _orientation(dx, dy))


@inline
def _corner_shares(magnitudes: np.ndarray, angles: np.ndarray, direction: int) -> tuple[Any, Any, Any, Any]:
    """What the blocks add to one bin of the cells at their corners: upper left and right, then lower left and right."""
    upper_left = upper_right = lower_left = lower_right = splat(0)
    for x in range(3):
        upper = lower = splat(0)
        for y in range(3):
            magnitude, angle = load(magnitudes, (3 * y + x) * LANES), load(angles, (3 * y + x) * LANES)
            away = absolute(angle - direction) if direction else minimum(angle, 8 - angle)
            share = maximum(magnitude - magnitude * away, 0)
            upper, lower = upper + share * ((5 - 2 * y) / 6), lower + share * ((1 + 2 * y) / 6)
        upper_left, upper_right = upper_left + upper * ((5 - 2 * x) / 6), upper_right + upper * ((1 + 2 * x) / 6)
        lower_left, lower_right = lower_left + lower * ((5 - 2 * x) / 6), lower_right + lower * ((1 + 2 * x) / 6)
    return upper_left, upper_right, lower_left, lower_right


@inline
def _write_cells(corners: np.ndarray, cells: np.ndarray, face: int, row: int) -> None:
    """A cell is the left corner of one block and the right corner of the block before."""
    for direction in range(8):
        cells[face, row, 0, direction] = corners[0, direction, 0]
        cells[face, row, BLOCKS, direction] = corners[1, direction, BLOCKS - 1]
    for block in range(BLOCKS - 1):
        for direction in range(8):
            cells[face, row, block + 1, direction] = corners[0, direction, block + 1] + corners[1, direction, block]


@kernel
def gradient_cells(crops: np.ndarray) -> np.ndarray:
    """A block of 3×3 pixels feeds the four cells at its corners. Lanes run along a row of blocks."""
    cells = np.empty((len(crops), CELLS, CELLS, 8), np.float32)
    thirds = np.zeros((CROP + 3, 3, WIDE), np.float32)
    magnitudes, angles = np.empty(9 * LANES, np.float32), np.empty(9 * LANES, np.float32)
    # By left or right corner, bin and block: a row of cells' sums, and the lower shares of the blocks above it.
    corners, lower = np.empty((2, 8, WIDE), np.float32), np.empty((2, 8, WIDE), np.float32)
    for face in range(len(crops)):
        _split_columns(crops[face], thirds)
        lower[:] = 0
        for row in range(BLOCKS):
            for first in (0, LANES):
                _gradients(thirds, row, first, magnitudes, angles)
                for direction in range(8):
                    upper_left, upper_right, lower_left, lower_right = _corner_shares(magnitudes, angles, direction)
                    left, right = direction * WIDE + first, (8 + direction) * WIDE + first
                    store(corners, left, load(lower, left) + upper_left)
                    store(corners, right, load(lower, right) + upper_right)
                    store(lower, left, lower_left)
                    store(lower, right, lower_right)
            _write_cells(corners, cells, face, row)
        _write_cells(lower, cells, face, BLOCKS)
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


@inline
def _block_around(cells: np.ndarray, face: int, point: np.ndarray, blocks: np.ndarray, slot: int) -> None:
    size = cells.shape[1]
    x, y = point[0] / 3 + (size - 4) / 2, point[1] / 3 + (size - 4) / 2
    x = min(x, size - 4) if x > 0 else 0.0  # NaN too becomes 0
    y = min(y, size - 4) if y > 0 else 0.0
    left, top = min(int(x), size - 5), min(int(y), size - 5)
    across, down = x - left, y - top
    for k in range(8):
        at = ((face * size + top + k // 2) * size + left) * 8 + k % 2 * LANES
        upper = load(cells, at) * (1 - across) + load(cells, at + 8) * across
        lower = load(cells, at + size * 8) * (1 - across) + load(cells, at + size * 8 + 8) * across
        store(blocks, slot * 128 + k * LANES, upper + (lower - upper) * down)


@kernel
def cells_around(cells: np.ndarray, points: np.ndarray) -> np.ndarray:
    count, each = points.shape[:2]
    result = np.empty((count, each, 128), np.float32)
    for face in range(count):
        for point in range(each):
            _block_around(cells, face, points[face, point], result, face * each + point)
    return result


@inline
def _project_four(rows: np.ndarray, first: int, matrix: np.ndarray, products: np.ndarray) -> None:
    """Multiplies four of the rows (N, 128) by a matrix (128, 16 to 32), each load of which they share.

    A product (N, 32) holds the matrix's first 16 columns, then its last 16.
    """
    width = matrix.shape[1]
    a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = splat(0)
    for k in range(128):
        low, high = load(matrix, k * width), load(matrix, (k + 1) * width - LANES)
        a, b, c, d = rows[first, k], rows[first + 1, k], rows[first + 2, k], rows[first + 3, k]
        a0, a1, b0, b1 = a0 + low * a, a1 + high * a, b0 + low * b, b1 + high * b
        c0, c1, d0, d1 = c0 + low * c, c1 + high * c, d0 + low * d, d1 + high * d
    for number, product in enumerate((a0, a1, b0, b1, c0, c1, d0, d1)):
        store(products, first * 32 + number * LANES, product)


@kernel
def features_around(cells: np.ndarray, points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    count, each, width = len(cells), len(weights), weights.shape[2]
    result = np.empty((count, each, width), np.float32)
    blocks, products = np.zeros((4, 128), np.float32), np.empty((4, 32), np.float32)
    for first in range(0, count, 4):
        faces = min(4, count - first)
        for point in range(each):
            for slot in range(faces):
                _block_around(cells, first + slot, points[first + slot, point], blocks, slot)
            _project_four(blocks, 0, weights[point], products)
            for slot in range(faces):
                at = ((first + slot) * each + point) * width
                store(result, at, maximum(load(products, slot * 32), 0))
                store(result, at + width - LANES, maximum(load(products, slot * 32 + LANES), 0))
    return result


def nearest_words(cells: np.ndarray, vocabulary: Vocabulary, every: int) -> np.ndarray:
    by_cell = vocabulary.projection.numpy().reshape(8, 16, 32).transpose(1, 0, 2)  # Kornia's order is by bin first
    return _nearest_words(cells, by_cell.reshape(128, 32), vocabulary.nodes.numpy(), every)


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
            for x in range(0, across, 4):
                _project_four(described, x, projection, queries)
            row = words[face, y]
            for x in range(across):
                row[x] = _nearest_child(nodes, 0, queries, x)
            for x in range(across):
                row[x] = row[x] * 64 + _nearest_child(nodes, 1 + row[x], queries, x)
    return words
