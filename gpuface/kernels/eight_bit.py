"""Networks in 8-bit integers on x86 processors, through the oneDNN inside torch: two to five times as fast.

For gpuface's own networks, the model file holds the range of each layer's inputs, and weights are rounded as it loads.
Features stay in 8 bits from one layer to the next. A transformer's ranges are found token by token. Either way, no
result depends on the others in its batch.
"""

import logging
import math
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gpuface.kernels.compiled import LANES, absolute, kernel, lane_max, load, maximum, splat, store
from gpuface.kernels.layers import Convolution, Linear

# AVX2 adds two products of a feature and a weight in 16 bits, which these keep from overflowing.
MAX_LEVEL, MAX_WEIGHT = 255, 64
MIDDLE_LEVEL = 128
MIN_LINEAR_WEIGHTS = 50_000  # fewer are as fast in floats
MAX_PACKINGS, USUAL_BATCH = 32, 64
UNSCALED = (1.0, 0)  # oneDNN's scale and zero point


class Scale(NamedTuple):
    """A feature is (level - zero) × step."""

    step: float
    zero: int

    @classmethod
    def of(cls, extremes: Tensor) -> "Scale":
        """From the lowest and the highest feature (2,)."""
        lowest, highest = extremes.tolist()
        step = max(highest - min(lowest, 0), 1e-6) / MAX_LEVEL
        return cls(step, round(max(-lowest, 0) / step))


@cache
def has_eight_bit() -> bool:
    """Whether oneDNN is fast on this processor, and its operators, which torch may change, still work as used here."""
    if not torch.backends.mkldnn.is_available() or not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return False
    try:
        _check_operators()
    except Exception as error:
        note = "The 8-bit operators of torch %s do not work as expected (%s). Going on in floats, which is slower."
        logging.getLogger("gpuface").warning(note, torch.__version__, type(error).__name__)
        return False
    return True


@torch.inference_mode()
def _check_operators() -> None:
    """Raises an exception unless both kinds of layer agree with floats, on numbers that need no rounding."""
    for layer, shape in (Linear(4, 2), (1, 4)), (Convolution(2, 2, size=3, stride=2), (1, 4, 4, 2)):
        layer.weight[:] = MAX_WEIGHT - torch.arange(layer.weight.shape[1]) * torch.tensor([[1], [7]])
        layer.bias[:] = 100
        features = torch.arange(float(math.prod(shape))).view(shape)
        if not torch.allclose(EightBitLayers([layer], [Scale(1.0, 0)])(features), layer(features), atol=1):
            raise ArithmeticError


def to_eight_bit(network: nn.Module, ranges: dict[str, Tensor]) -> bool:
    """Converts the network in place, given `ranges` by its layers' names. Returns False if it stays in floats."""
    if not ranges or not has_eight_bit():
        return False
    for sequence in [module for module in network.modules() if isinstance(module, nn.Sequential)]:
        layers = [layer for layer in sequence if isinstance(layer, Linear) and not layer.last]
        if all(layer.name in ranges for layer in layers) and _gains(layers):
            sequence[0] = EightBitLayers(layers, [Scale.of(ranges[layer.name]) for layer in layers])
            del sequence[1 : len(layers)]
    return True


def _gains(layers: list[Linear]) -> bool:
    weights = sum(layer.weight.numel() for layer in layers)
    return weights >= MIN_LINEAR_WEIGHTS or any(isinstance(layer, Convolution) for layer in layers)


class EightBitLayers(nn.Module):
    """Does what a run of rectified layers does."""

    def __init__(self, layers: list[Linear], scales: list[Scale]) -> None:
        super().__init__()
        self._scale = scales[0]
        self._layers = list(map(_Layer, layers, scales, [*scales[1:], None]))
        # oneDNN pads with level 0, which stands for zero only if no feature is negative.
        self._padding = layers[0].padding if isinstance(layers[0], Convolution) and self._scale.zero else 0

    def forward(self, features: Tensor) -> Tensor:
        levels = torch.from_numpy(_levels(features.flatten().numpy(), *self._scale)).view(features.shape)
        if self._padding:
            levels = F.pad(levels, (0, 0, *4 * [self._padding]), value=self._scale.zero)
        is_grid = levels.ndim == 4
        outputs = levels.permute(0, 3, 1, 2) if is_grid else levels
        for layer in self._layers:
            outputs = layer(outputs)
        return outputs.permute(0, 2, 3, 1) if is_grid else outputs


class _Layer:
    """From levels to the next layer's levels or, if there is none, to floats."""

    def __init__(self, layer: Linear, inputs: Scale, outputs: Scale | None) -> None:
        weight = inputs.step * (layer.filters() if isinstance(layer, Convolution) else layer.weight)
        steps = weight.flatten(1).abs().amax(1).clamp_min(1e-12) / MAX_WEIGHT
        levels = (weight.flatten(1) / steps[:, None]).round()
        bias = layer.bias - inputs.zero * steps * levels.sum(1)
        if outputs:
            steps, bias = steps / outputs.step, bias / outputs.step

        self._levels, self._steps = levels.view(weight.shape).to(torch.int8), steps
        self._packed: dict[torch.Size, Tensor] = {}
        self._product = torch.ops.onednn.qlinear_pointwise.default
        self._geometry: tuple[object, ...] = ()
        if isinstance(layer, Convolution):
            padding = 0 if inputs.zero else layer.padding
            self._product = torch.ops.onednn.qconv_pointwise.default
            self._geometry = ([layer.stride] * 2, [padding] * 2, [1, 1], 1)  # then dilation and groups
        zero_points = torch.zeros(len(steps), dtype=torch.long)
        output_type = None if outputs else torch.float32
        rectified: tuple[object, ...] = ("relu", [], "")
        self._settings = (steps, zero_points, bias, *self._geometry, *UNSCALED, output_type, *rectified)

    def __call__(self, levels: Tensor) -> Tensor:
        return self._product(levels, *UNSCALED, self._packed_for(levels.shape[1:]), *self._settings)

    def _packed_for(self, shape: torch.Size) -> Tensor:
        """oneDNN's layout of filters depends on the picture's size. Given another, it would reorder them every time."""
        if shape not in self._packed:
            if len(self._packed) == MAX_PACKINGS:
                self._packed.clear()
            if self._geometry:
                settings = (self._steps, *UNSCALED, *self._geometry, [USUAL_BATCH, *shape])
                self._packed[shape] = torch.ops.onednn.qconv_prepack(self._levels, *settings)
            else:
                self._packed[shape] = torch.ops.onednn.qlinear_prepack(self._levels, None)
        return self._packed[shape]


@kernel
def _levels(features: np.ndarray, step: float, zero: int) -> np.ndarray:
    """float32 (N,) -> uint8 in one pass, where torch needs four. NaN becomes 0."""
    levels = np.empty(len(features), np.uint8)
    gain, offset = np.float32(1 / step), np.float32(zero + 0.5)
    for at in range(len(features)):
        level = features[at] * gain + offset
        level = level if level > 0 else np.float32(0)
        levels[at] = np.int32(level if level < MAX_LEVEL else np.float32(MAX_LEVEL))
    return levels


class RotatedLinear(nn.Module):
    """A transformer's linear layers in 8 bits, with a step for each token that is found as it comes.

    A few of a transformer's features are far larger than the rest, and would leave those no levels. One rotation of
    both the features and the weights spreads them out, and leaves the products as they were.
    """

    def __init__(self, *layers: nn.Linear) -> None:
        """The layers take the same features, and their outputs are put side by side."""
        super().__init__()
        weight = torch.cat([layer.weight.detach() for layer in layers])
        if weight.shape[1] % LANES:
            raise ValueError(f"8 bits need layers whose inputs are a multiple of {LANES}")
        levels, steps = map(torch.from_numpy, _rotated_levels(weight.numpy(), MAX_WEIGHT))
        levels = (levels ^ MIDDLE_LEVEL).view(torch.int8)
        self._packed = torch.ops.onednn.qlinear_prepack(levels, None)
        offset = -MIDDLE_LEVEL * steps * levels.sum(1, dtype=torch.int32)
        zero_points = torch.zeros(len(steps), dtype=torch.long)
        self._settings: tuple[object, ...] = (steps, zero_points, offset, *UNSCALED, torch.float32, "none", [], "")
        self._bias = torch.cat([layer.bias.detach() for layer in layers])

    def forward(self, features: Tensor) -> Tensor:
        tokens = features.flatten(0, -2).float().contiguous()
        levels, steps = map(torch.from_numpy, _rotated_levels(tokens.numpy(), MIDDLE_LEVEL - 1))
        sums = torch.ops.onednn.qlinear_pointwise.default(levels, *UNSCALED, self._packed, *self._settings)
        return torch.addcmul(self._bias, sums, steps[:, None], out=sums).unflatten(0, features.shape[:-1])


@kernel
def _rotated_levels(rows: np.ndarray, reach: int) -> tuple[np.ndarray, np.ndarray]:
    """Turns float32 rows (N, K) by a Hadamard matrix. Gives levels within `reach` of MIDDLE_LEVEL, and steps (N,)."""
    count, width = rows.shape
    levels, steps = np.empty((count, width), np.uint8), np.empty(count, np.float32)
    row = np.empty(width, np.float32)
    for number in range(count):
        for at in range(0, width, LANES):
            store(row, at, load(rows, number * width + at))
        span = width
        while span % (2 * LANES) == 0:
            half = span // 2
            for start in range(0, width, span):
                for at in range(start, start + half, LANES):
                    first, second = load(row, at), load(row, at + half)
                    store(row, at, first + second)
                    store(row, at + half, first - second)
            span = half
        largest = splat(1e-12)
        for at in range(0, width, LANES):
            largest = maximum(largest, absolute(load(row, at)))
        gain = np.float32(reach) / lane_max(largest)
        for at in range(width):
            levels[number, at] = np.int32(row[at] * gain + np.float32(MIDDLE_LEVEL + 0.5))
        steps[number] = np.sqrt(span / width) / gain
    return levels, steps
