"""A small convolutional face detector, for the dark, turned and half-covered faces that Viola-Jones misses."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gpuface.core.layers import Convolution

STRIDE = 8  # pixels between answers
FACE_PX = 26.0  # the head size that the network sees best; it also takes faces √2 larger or smaller


class FaceFinder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            Convolution(1, 16, 5, stride=2),
            Convolution(16, 32, 3, stride=2),
            Convolution(32, 32, 3),
            Convolution(32, 64, 3, stride=2),
            Convolution(64, 48, 3),
            Convolution(48, 4, 1, last=True),
        )

    def forward(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        """Float (B, H, W) -> face logits (B, H/8, W/8) and the head (B, H/8, W/8, 3) that each place stands for."""
        # The logarithm makes edges independent of exposure.
        answers = self.layers((pictures / 8).add_(1).log_().mul_(4)[..., None])
        heads = [places(answers) + STRIDE * answers[..., 1:3], FACE_PX * answers[..., 3:].exp()]
        return answers[..., 0], torch.cat(heads, -1)

    def best(self, pictures: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """The `count` strongest local peaks of each picture: probabilities (B, count) and heads (B, count, 3)."""
        logits, heads = self(pictures)
        peaks = logits.sigmoid() * (logits == F.max_pool2d(logits[:, None], 3, stride=1, padding=1)[:, 0])
        scores, where = peaks.flatten(1).topk(min(count, peaks[0].numel()))
        return scores, heads.flatten(1, 2).gather(1, where[..., None].expand(-1, -1, 3))


def places(answers: Tensor) -> Tensor:
    """(H, W, 2): the pixel at the centre of each of the answers (B, H, W, ...)."""
    down, across = (torch.arange(n, device=answers.device) * STRIDE for n in answers.shape[1:3])
    return torch.stack(torch.meshgrid(across, down, indexing="xy"), -1)
