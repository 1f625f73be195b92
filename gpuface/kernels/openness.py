"""Twin of gpuface.face.openness."""

import numpy as np

from gpuface.kernels.simd import LANES, inline, kernel, lane_max, lane_sum, load, maximum, splat, sqrt, store


@inline
def _query(
    patches: np.ndarray, start: int, weights: np.ndarray, basis: np.ndarray, core: np.ndarray, query: np.ndarray
) -> None:
    total = splat(0)
    for y in range(16):
        total += load(patches, start + y * 32) * load(weights, y * LANES)
    mean = lane_sum(total)
    for y in range(16):
        store(core, y * LANES, (load(patches, start + y * 32) - mean) * sqrt(load(weights, y * LANES)))
    a = b = c = d = splat(0)
    for k in range(0, 256, 2):
        a, b = a + load(basis, k * 32) * core[k], b + load(basis, k * 32 + 16) * core[k]
        c, d = c + load(basis, k * 32 + 32) * core[k + 1], d + load(basis, k * 32 + 48) * core[k + 1]
    low, high = a + c, b + d
    scale = 1 / max(np.sqrt(lane_sum(low * low + high * high)), np.float32(1e-6))
    store(query, 0, low * scale)
    store(query, LANES, high * scale)


def nearest_patches(
    patches: np.ndarray, weights: np.ndarray, basis: np.ndarray, exemplars: np.ndarray, search: int, k: int
) -> np.ndarray:
    blocks = np.ascontiguousarray(exemplars.reshape(32, -1, 64).transpose(1, 0, 2))
    return _nearest_patches(patches, weights, basis, blocks, search, k)


@kernel
def _nearest_patches(
    patches: np.ndarray, weights: np.ndarray, basis: np.ndarray, blocks: np.ndarray, search: int, k: int
) -> np.ndarray:
    span, count = 2 * search + 1, len(blocks) * 64
    nearest, ranked = np.zeros((len(patches), k), np.int64), np.empty(k, np.float32)
    core, queries = np.empty(256, np.float32), np.empty((span * span, 32), np.float32)
    scores, best = np.empty((span * span, count + LANES), np.float32), np.empty((span * span, LANES), np.float32)
    for patch in range(len(patches)):
        for offset in range(span * span):
            start = (patch * 32 + 8 - search + offset // span) * 32 + 8 - search + offset % span
            _query(patches, start, weights, basis, core, queries[offset])
        best[:] = -2
        for block in range(len(blocks)):  # a block stays in the first cache while every offset meets it
            for offset in range(span * span):
                a = b = c = d = splat(0)
                for axis in range(32):
                    at, value = (block * 32 + axis) * 64, queries[offset, axis]
                    a, b = a + load(blocks, at) * value, b + load(blocks, at + 16) * value
                    c, d = c + load(blocks, at + 32) * value, d + load(blocks, at + 48) * value
                for quarter, score in enumerate((a, b, c, d)):
                    store(scores, offset * (count + LANES) + block * 64 + quarter * LANES, score)
                store(best, offset * LANES, maximum(maximum(maximum(a, b), maximum(c, d)), load(best, offset * LANES)))
        row = scores[best.argmax() // LANES]
        ranked[:] = -2
        for first in range(0, count, LANES):
            if lane_max(load(row, first)) <= ranked[k - 1]:
                continue
            for exemplar in range(first, first + LANES):
                if row[exemplar] > ranked[k - 1]:
                    place = k - 1
                    while place > 0 and row[exemplar] > ranked[place - 1]:
                        ranked[place], nearest[patch, place] = ranked[place - 1], nearest[patch, place - 1]
                        place -= 1
                    ranked[place], nearest[patch, place] = row[exemplar], exemplar
    return nearest
