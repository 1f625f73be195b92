"""Twin of gpuface.head.track."""

import numpy as np

from gpuface.kernels.compiled import LANES, kernel, lane_sum, load, splat, sqrt, store


@kernel
def correlations(regions: np.ndarray, templates: np.ndarray) -> np.ndarray:
    """Lanes run along the offsets, of which there are at most sixteen each way."""
    count, size = regions.shape[:2]
    span = size - LANES + 1
    result, template = np.empty(count * span * span + LANES, np.float32), np.empty((LANES, LANES), np.float32)
    region, sums = np.zeros((size, 2 * LANES), np.float32), np.empty((size, 2, LANES), np.float32)
    for head in range(count):
        total, energy, level = splat(0), splat(0), regions[head, size // 2].mean()
        for row in range(LANES):
            total += load(templates, head * 256 + row * LANES)
        for row in range(LANES):
            centred = store(template, row * LANES, load(templates, head * 256 + row * LANES) - lane_sum(total) / 256)
            energy += centred * centred
        for y in range(size):
            for x in range(size):
                region[y, x] = regions[head, y, x] - level
            total = squares = splat(0)
            for x in range(LANES):
                pixels = load(region, y * 2 * LANES + x)
                total, squares = total + pixels, squares + pixels * pixels
            store(sums, y * 2 * LANES, total / 256)
            store(sums, y * 2 * LANES + LANES, squares / 256)
        for y in range(span):
            products = mean = square = splat(0)
            for row in range(LANES):
                at, along = (y + row) * 2 * LANES, splat(0)
                for x in range(LANES):
                    along += load(region, at + x) * template[row, x]
                products, mean, square = products + along, mean + load(sums, at), square + load(sums, at + LANES)
            variances = (square - mean * mean + 0.1) * (lane_sum(energy) / 256 + 0.1)
            store(result, (head * span + y) * span, products / 256 / sqrt(variances))
    return result[:-LANES].reshape(count, span, span)
