"""The picture side of the image-text model, on one device."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gpuface.activity.model import load_pretrained
from gpuface.core.cuda import working_on
from gpuface.kernels.batching import Batcher
from gpuface.kernels.layers import cpu_has_bfloat16


class PictureEmbedder:
    """Computes in half precision on a GPU. With `eight_bit`, a CPU uses the fastest numbers that it has."""

    def __init__(self, folder: Path, device: torch.device, eight_bit: bool) -> None:
        self._device = device
        self._dtype = torch.float16 if device.type == "cuda" else torch.float32
        if device.type == "cpu" and eight_bit and cpu_has_bfloat16():
            self._dtype = torch.bfloat16
        self._network = load_pretrained("SiglipVisionModel", folder).to(device, self._dtype)
        self._batcher = Batcher(device, 256 if device.type == "cuda" else 2)

    @torch.inference_mode()
    def __call__(self, pictures: np.ndarray) -> np.ndarray:
        """Gray uint8 pictures (B, side, side) -> float32 embeddings (B, D)."""
        with working_on(self._device):
            (embeddings,) = self._batcher(lambda batch: [self._embed(batch)], torch.from_numpy(pictures))
            return embeddings.cpu().numpy()

    def _embed(self, pictures: Tensor) -> Tensor:
        pixels = F.interpolate(pictures[:, None] / 127.5 - 1, self._network.config.image_size, mode="bilinear")
        return self._network(pixels.to(self._dtype).expand(-1, 3, -1, -1)).pooler_output.float()
