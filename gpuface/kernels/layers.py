"""Layers of the trained networks, and constant tensors that are made once for each device."""

from collections.abc import Callable, Hashable
from functools import cache, wraps

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def per_device(make: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """From `make(*arguments)` on the CPU to a function of `(device, *arguments)`."""

    @cache
    @wraps(make)
    def on(device: torch.device, *arguments: Hashable) -> Tensor:
        with torch.inference_mode(False):  # training may use it next
            return make(*arguments).to(device)

    return on


@per_device
def constant(*values: float) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)


class Linear(nn.Module):
    """(B, inputs) -> (B, outputs), rectified unless it is a network's last layer."""

    def __init__(self, inputs: int, outputs: int, last: bool = False) -> None:
        super().__init__()
        self.last = last
        self.name = ""  # in the model file that filled it
        self.weight = nn.Parameter(torch.empty(outputs, inputs))
        self.bias = nn.Parameter(torch.empty(outputs))

    def forward(self, features: Tensor) -> Tensor:
        return self.finish(F.linear(features, self.weight, self.bias))

    def finish(self, outputs: Tensor) -> Tensor:
        return outputs.float() if self.last else outputs.relu_()


class Convolution(Linear):
    """The same layer on every `size`×`size` block of a grid: (B, H, W, inputs) -> (B, H', W', outputs)."""

    def __init__(self, inputs: int, outputs: int, size: int, stride: int = 1, pad: bool = True, last: bool = False):
        super().__init__(size * size * inputs, outputs, last)
        self.inputs, self.size, self.stride = inputs, size, stride
        self.padding = (size - 1) // 2 if pad else 0

    def filters(self) -> Tensor:
        """(outputs, inputs, size, size)."""
        weight: Tensor = self.weight
        if self.inputs == 1:
            weight = weight - weight.mean(1, keepdim=True)  # on pixels, brightness alone says nothing
        return weight.unflatten(1, (self.size, self.size, self.inputs)).permute(0, 3, 1, 2)

    def forward(self, features: Tensor) -> Tensor:
        outputs = F.conv2d(features.permute(0, 3, 1, 2), self.filters(), self.bias, self.stride, self.padding)
        return self.finish(outputs).permute(0, 2, 3, 1)


def cpu_has_bfloat16() -> bool:
    """Without hardware for it, bfloat16 is far slower than float32."""
    return torch.cpu._is_avx512_bf16_supported()
