"""Twin of gpuface.face.exemplars.openness."""

import numpy as np

from gpuface.kernels.compiled import (
    LANES,
    inline,
    kernel,
    lane_max,
    lane_min,
    lane_sum,
    load,
    maximum,
    splat,
    sqrt,
    store,
)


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


@inline
def _correlate(exemplars: np.ndarray, queries: np.ndarray, scores: np.ndarray, best: np.ndarray) -> None:
    """All exemplars (32, E) with queries (Q, 32), four at a time. `best` (Q, 16) gets each lane's highest score."""
    count, stride = exemplars.shape[1], scores.shape[1]
    strip = np.empty((32, 2 * LANES), np.float32)
    best[:] = -2
    for first in range(0, count, 2 * LANES):
        for axis in range(32):  # side by side, they stay in the first cache
            store(strip, axis * 32, load(exemplars, axis * count + first))
            store(strip, axis * 32 + LANES, load(exemplars, axis * count + first + LANES))
        for q in range(0, len(queries), 4):
            a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = splat(0)
            for axis in range(32):
                low, high = load(strip, axis * 32), load(strip, axis * 32 + LANES)
                a, b, c, d = queries[q, axis], queries[q + 1, axis], queries[q + 2, axis], queries[q + 3, axis]
                a0, a1, b0, b1 = a0 + low * a, a1 + high * a, b0 + low * b, b1 + high * b
                c0, c1, d0, d1 = c0 + low * c, c1 + high * c, d0 + low * d, d1 + high * d
            for row, (low, high) in enumerate(((a0, a1), (b0, b1), (c0, c1), (d0, d1)), q):
                store(scores, row * stride + first, low)
                store(scores, row * stride + first + LANES, high)
                store(best, row * LANES, maximum(maximum(low, high), load(best, row * LANES)))


@inline
def _rank(scores: np.ndarray, min_score: float, nearest: np.ndarray, ranked: np.ndarray) -> None:
    """The places of the highest scores, of which enough are known to lie above `min_score`."""
    ranked[:] = min_score
    for first in range(0, len(scores) - LANES, LANES):
        if lane_max(load(scores, first)) <= ranked[-1]:
            continue
        for exemplar in range(first, first + LANES):
            if scores[exemplar] > ranked[-1]:
                place = len(ranked) - 1
                while place > 0 and scores[exemplar] > ranked[place - 1]:
                    ranked[place], nearest[place] = ranked[place - 1], nearest[place - 1]
                    place -= 1
                ranked[place], nearest[place] = scores[exemplar], exemplar


@kernel
def nearest_patches(
    patches: np.ndarray, weights: np.ndarray, basis: np.ndarray, exemplars: np.ndarray, search: int, k: int
) -> np.ndarray:
    span = 2 * search + 1
    offsets, together = span * span, max(36 // (span * span), 1)
    nearest, ranked = np.zeros((len(patches), k), np.int64), np.empty(k, np.float32)
    core, queries = np.empty(256, np.float32), np.zeros(((together * offsets + 3) // 4 * 4, 32), np.float32)
    scores = np.empty((len(queries), exemplars.shape[1] + LANES), np.float32)
    best = np.empty((len(queries), LANES), np.float32)
    for first in range(0, len(patches), together):
        count = min(together, len(patches) - first)
        for query in range(count * offsets):
            patch, offset = first + query // offsets, query % offsets
            start = (patch * 32 + 8 - search + offset // span) * 32 + 8 - search + offset % span
            _query(patches, start, weights, basis, core, queries[query])
        _correlate(exemplars, queries[: (count * offsets + 3) // 4 * 4], scores, best)
        for patch in range(count):
            query = patch * offsets + int(best[patch * offsets : (patch + 1) * offsets].argmax()) // LANES
            min_score = lane_min(load(best, query * LANES)) - 1e-6 if k <= LANES else -2.0
            _rank(scores[query], min_score, nearest[first + patch], ranked)
    return nearest
