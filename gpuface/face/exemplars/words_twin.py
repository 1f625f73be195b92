"""Twin of gpuface.face.exemplars.words."""

from typing import Any

import numpy as np

from gpuface.face.exemplars.words import Vocabulary
from gpuface.kernels.compiled import (
    LANES,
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
