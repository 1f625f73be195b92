"""Eyelid and mouth gaps from patches: by nearest exemplars (Smith et al., Step 2.5), and by a small network."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gpuface.core.geometry import part_centres
from gpuface.face.networks.refine import Fit
from gpuface.kernels.crop import placement_at, warp
from gpuface.kernels.layers import Convolution, Linear
from gpuface.kernels.twins import has_twin

PATCH = 32  # pixels across the patch that the network sees
CORE = 16  # pixels across its middle, which is compared with exemplars
COMPONENTS = 32  # principal components in which that correlation is taken
EYE_INTEROCULAR, MOUTH_INTEROCULAR = 30.0, 21.0  # patch pixels per interocular distance; a yawn needs the room
MAX_SHADE = 4.0  # standard deviations; a glint in a flat patch would leave 8 bits too coarse for the rest
CORE_SIGMA = 4.0  # pixels, of the Gaussian weight


def part_placements(fit: Fit) -> Tensor:
    """(B, 3, 2, 3) for right eye, left eye and mouth. The left eye is mirrored to look like a right one."""
    eye_step = fit.interocular / EYE_INTEROCULAR
    mouth_step = fit.interocular / MOUTH_INTEROCULAR
    steps = torch.stack([eye_step, eye_step, mouth_step], 1)
    placements = placement_at(part_centres(fit.landmarks), steps, fit.tilt()[:, None].expand(-1, 3))
    placements[:, 1, :, 0].neg_()
    return placements


def part_patches(frames: Tensor, index: Tensor, placements: Tensor) -> Tensor:
    """Frames (T, H, W), each face's frame (B,) and placements (B, P, 2, 3) -> (B, P, 32, 32)."""
    index = index[:, None].expand(placements.shape[:2]).flatten()
    return warp(frames, index, placements.flatten(0, 1), PATCH, PATCH).unflatten(0, placements.shape[:2])


def core_weights() -> Tensor:
    """(256,) summing to 1."""
    bell = (-0.5 * ((torch.arange(CORE) - (CORE - 1) / 2) / CORE_SIGMA).square()).exp()
    return F.normalize(bell.outer(bell).flatten(), p=1, dim=0)


def normalised_cores(patches: Tensor, weights: Tensor, search: int) -> Tensor:
    """(B, 32, 32) -> (B, offsets, 256) whose dot products are Gaussian-weighted correlations."""
    rim = (PATCH - CORE) // 2 - search
    searched = patches[:, rim:-rim, rim:-rim]
    cores = searched.unfold(1, CORE, 1).unfold(2, CORE, 1).flatten(3).flatten(1, 2)
    centred = cores - (cores * weights).sum(-1, keepdim=True)
    return F.normalize(centred * weights.sqrt(), dim=-1, eps=1e-3)


@has_twin
def nearest_patches(patches: Tensor, weights: Tensor, basis: Tensor, exemplars: Tensor, search: int, k: int) -> Tensor:
    """The k exemplars (32, E) most like each patch (B, 32, 32) at its best offset, by basis (256, 32) -> (B, k)."""
    queries = F.normalize(normalised_cores(patches, weights, search) @ basis, dim=-1)
    best_match = torch.stack([(query @ exemplars).amax(1) for query in queries.unbind(1)], 1)  # (B, offsets)
    best_query = queries.take_along_dim(best_match.argmax(1)[:, None, None], 1)[:, 0]
    return (best_query @ exemplars).topk(k).indices


class ExemplarGaps(nn.Module):
    weights: Tensor
    basis: Tensor
    exemplars: Tensor
    gaps: Tensor

    def __init__(self, tensors: dict[str, Tensor], search: int, neighbours: int) -> None:
        super().__init__()
        self.search, self.neighbours = search, neighbours
        for name, tensor in (tensors | {"weights": core_weights()}).items():
            self.register_buffer(name, tensor)

    def forward(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """(B, 32, 32) -> the median and the standard deviation (B,) of the nearest exemplars' gaps."""
        nearest = nearest_patches(patches, self.weights, self.basis, self.exemplars, self.search, self.neighbours)
        gaps = self.gaps[nearest]
        middle = gaps.sort(1).values[:, (self.neighbours - 1) // 2 : self.neighbours // 2 + 1]
        return middle.mean(1), gaps.std(1, correction=0)


class Reading(NamedTuple):
    gap: Tensor  # (B,) interocular distances
    error: Tensor  # (B,) expected, in the same unit
    shut_logit: Tensor  # trained only for the eyes of format 1
    hidden_logit: Tensor


class GapReader(nn.Module):
    def __init__(self, usual_gap: float) -> None:
        super().__init__()
        self.usual_gap = usual_gap
        self.shared = nn.Sequential(
            Convolution(1, 16, 4, stride=2),
            Convolution(16, 32, 3, stride=2),
            Convolution(32, 32, 3),
            Convolution(32, 64, 3, stride=2),
        )
        self.layers = nn.Sequential(Linear(16 * 64 + 2, 128), Linear(128, 4, last=True))

    def forward(self, patches: Tensor) -> Reading:
        """(B, 32, 32)."""
        mean = patches.mean((1, 2), keepdim=True)
        centred = patches - mean
        spread = centred.norm(dim=(1, 2), keepdim=True) / PATCH + 1
        seen = self.shared(centred.mul_(1 / spread).clamp_(-MAX_SHADE, MAX_SHADE)[..., None]).flatten(1)
        exposure = torch.cat([mean / 64 - 1, spread.log() - 2.5], 1)[..., 0]
        answers = self.layers(torch.cat([seen, exposure.to(seen.dtype)], 1))
        gap, log_error, shut_logit, hidden_logit = answers.unbind(1)
        return Reading(
            gap=self.usual_gap * (1 + 0.5 * gap),
            error=0.15 * self.usual_gap * log_error.clamp(-4, 4).exp(),
            shut_logit=shut_logit,
            hidden_logit=hidden_logit,
        )


def gap_confidence(hidden_logit: Tensor, error: Tensor, scale: float) -> Tensor:
    """Falls with the chance that the part is covered, and with the gap's expected error."""
    return (-hidden_logit).sigmoid() * (-error / scale).exp()
