"""Networks in 8-bit integers on x86 processors, through the oneDNN inside torch: two to five times as fast.

The model file holds the range of each layer's inputs, and weights are rounded as it loads. Features stay in 8 bits
from one layer to the next. The ranges are fixed, so no face's result depends on the others in its batch.
"""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gpuface.kernels.compiled import kernel
from gpuface.kernels.layers import Convolution, Linear

# AVX2 adds two products of a feature and a weight in 16 bits, which these keep from overflowing.
MAX_LEVEL, MAX_WEIGHT = 255, 64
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


def to_eight_bit(network: nn.Module, ranges: dict[str, Tensor]) -> None:
    """In place, given `ranges` by the layers' names. Without them, or where oneDNN is slow, it stays as it is."""
    if not torch.backends.mkldnn.is_available() or not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return
    for sequence in [module for module in network.modules() if isinstance(module, nn.Sequential)]:
        layers = [layer for layer in sequence if isinstance(layer, Linear) and not layer.last]
        if all(layer.name in ranges for layer in layers) and _gains(layers):
            sequence[0] = EightBitLayers(layers, [Scale.of(ranges[layer.name]) for layer in layers])
            del sequence[1 : len(layers)]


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
