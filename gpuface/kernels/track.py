"""Twin of gpuface.head.track."""

import numpy as np

from gpuface.kernels.simd import LANES, kernel, lane_sum, load, splat, store


@kernel
def correlations(regions: np.ndarray, templates: np.ndarray) -> np.ndarray:
    count, size = regions.shape[:2]
    span = size - LANES + 1
    result, template = np.empty((count, span, span), np.float32), np.empty(256, np.float32)
    for head in range(count):
        mean, level, energy = templates[head].mean(), regions[head, size // 2].mean(), splat(0)
        for row in range(LANES):
            centred = store(template, row * LANES, load(templates, head * 256 + row * LANES) - mean)
            energy += centred * centred
        template_variance = lane_sum(energy) / 256 + 0.1
        for y in range(span):
            for x in range(span):
                products = total = squares = splat(0)
                for row in range(LANES):
                    pixels = load(regions, (head * size + y + row) * size + x) - level
                    products += pixels * load(template, row * LANES)
                    total, squares = total + pixels, squares + pixels * pixels
                variance = lane_sum(squares) / 256 - (lane_sum(total) / 256) ** 2 + 0.1
                result[head, y, x] = lane_sum(products) / 256 / np.sqrt(variance * template_variance)
    return result
