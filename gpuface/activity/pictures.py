"""The picture side of the image-text model, on one device."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gpuface.activity.model import load_pretrained
from gpuface.core.cuda import working_on
from gpuface.kernels.layers import cpu_has_bfloat16
from gpuface.kernels.running import Batcher, staged

BATCH_SIZES = {"cpu": 1, "cuda": 256}  # one picture's features stay in a core's cache


class PictureEmbedder:
    """Computes in half precision on a GPU. On a CPU it computes in floats, or with `eight_bit` mostly in integers."""

    def __init__(self, folder: Path, device: torch.device, eight_bit: bool = False) -> None:
        self._device = device
        self._dtype = torch.float16 if device.type == "cuda" else torch.float32
        self._network = load_pretrained("SiglipVisionModel", folder).to(device, self._dtype)
        self.batcher = Batcher(device, BATCH_SIZES[device.type])
        if eight_bit:
            self._network.encoder.layers = nn.ModuleList(map(_EightBitBlock, self._network.encoder.layers))
            self._network.head = _Pooling(self._network.head)

    @torch.inference_mode()
    def on_patches(self, _: object, *requests: np.ndarray) -> np.ndarray:
        """Records whose one field, `patch`, is a gray uint8 picture -> float32 embeddings (B, D)."""
        pictures = staged(requests, self._device).unflatten(1, requests[0]["patch"].shape[1:])
        with working_on(self._device):
            (embeddings,) = self.batcher(self._embed, pictures)
            return embeddings.cpu().numpy()

    def _embed(self, pictures: Tensor) -> list[Tensor]:
        pixels = F.interpolate(pictures[:, None] / 127.5 - 1, self._network.config.image_size, mode="bilinear")
        return [self._network(pixels.to(self._dtype).expand(-1, 3, -1, -1)).pooler_output.float()]


class _EightBitBlock(nn.Module):
    """A `SiglipEncoderLayer` with its products in 8 bits, and its attention in bfloat16 where that is fast."""

    def __init__(self, block: Any) -> None:
        from gpuface.kernels.eight_bit import RotatedLinear  # a GPU's process needs no Numba

        super().__init__()
        attention, perceptron = block.self_attn, block.mlp
        self._heads, self._scale = attention.num_heads, attention.scale
        self._project = nn.Sequential(
            block.layer_norm1, RotatedLinear(attention.q_proj, attention.k_proj, attention.v_proj)
        )
        self._merge = RotatedLinear(attention.out_proj)
        # The exact GELU is within 0.0005 of the model's own, and four times as fast.
        self._perceptron = nn.Sequential(
            block.layer_norm2, RotatedLinear(perceptron.fc1), nn.GELU(), RotatedLinear(perceptron.fc2)
        )

    def forward(self, tokens: Tensor, *_: Any, **__: Any) -> Tensor:
        """(B, tokens, width) -> the same."""
        projected = self._project(tokens).unflatten(-1, (3, self._heads, -1)).permute(2, 0, 3, 1, 4)
        if cpu_has_bfloat16():  # torch's own attention gains nothing from it
            queries, keys, values = projected.to(torch.bfloat16, memory_format=torch.contiguous_format)
            attended = (self._scale * queries @ keys.mT).softmax(-1) @ values
        else:
            attended = F.scaled_dot_product_attention(*projected)
        tokens = self._merge(attended.transpose(1, 2).flatten(2)).add_(tokens)
        return self._perceptron(tokens).add_(tokens)


class _Pooling(nn.Module):
    """Gives what the model's head does. As the head has one query, it is cheaper to pool first and project after."""

    def __init__(self, head: Any) -> None:
        super().__init__()
        self._head, attention = head, head.attention
        query, key, self._value = attention.in_proj_weight.detach().unflatten(0, (3, attention.num_heads, -1))
        query_bias, _, self._value_bias = attention.in_proj_bias.detach().unflatten(0, (3, attention.num_heads, -1))
        queries = (query @ head.probe.detach().flatten() + query_bias) / attention.head_dim**0.5
        self._probes = torch.einsum("hd,hdw->hw", queries, key)

    def forward(self, tokens: Tensor) -> Tensor:
        """(B, tokens, width) -> (B, width)."""
        pooled = (self._probes @ tokens.mT).softmax(-1) @ tokens  # (B, heads, width)
        values = torch.einsum("bhw,hdw->bhd", pooled, self._value) + self._value_bias
        merged = self._head.attention.out_proj(values.flatten(1))
        return merged + self._head.mlp(self._head.layernorm(merged))
