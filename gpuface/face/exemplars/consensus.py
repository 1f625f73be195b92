"""Landmarks and pose by the consensus of 3D exemplars (Smith et al., Steps 2.3 and 2.4)."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gpuface.core.geometry import angles_from_rotation, rotation_from_angles, rotation_from_rows
from gpuface.face.exemplars.vote import candidates, landmark_maps, values_at, vote_targets
from gpuface.face.exemplars.words import Vocabulary, nearest_words
from gpuface.face.networks.refine import Fit
from gpuface.kernels.layers import constant
from gpuface.kernels.twins import has_twin

# One landmark from each region: four points close together, or in one plane, say little about a turn.
REGIONS = (
    (0, 1, 2, 3, 17, 36, 36),
    (13, 14, 15, 16, 26, 45, 45),
    (21, 22, 27, 28, 29, 30, 30, 39, 42),
    (7, 8, 9, 48, 51, 54, 57),
)
SECOND_CANDIDATE = 0.25  # how often a landmark's second-best place is drawn
HYPOTHESES_AT_ONCE = 16  # in the twin


class Agreement(NamedTuple):
    landmarks: Tensor  # (B, 68, 2) crop points
    angles: Tensor  # (B, 3) degrees
    interocular: Tensor  # (B,) crop pixels
    spread: Tensor  # (B, 3) standard deviation of the top hypotheses' angles
    support: Tensor  # (B,) mean probability under the landmarks

    def fit(self, yaw_factor: float = 1) -> Fit:
        angles = self.angles * constant(self.angles.device, yaw_factor, 1, 1)
        return Fit(self.landmarks, rotation_from_angles(angles), self.interocular)


class Consensus(nn.Module):
    def __init__(self, tensors: dict[str, Tensor], hypotheses: int, top: int, descriptor_every: int = 1) -> None:
        """Draws the hypotheses once, so that a fit is one product and no face's result depends on its batch."""
        super().__init__()
        self.top, self.descriptor_every = min(top, hypotheses), descriptor_every
        self.vocabulary = Vocabulary(tensors["words.projection"], tensors["words.branches"], tensors["words.leaves"])
        self.targets = nn.Buffer(vote_targets(tensors["votes.bins"]))
        self.weights = nn.Buffer(tensors["votes.weights"].contiguous())

        count = HYPOTHESES_AT_ONCE * math.ceil(hypotheses / HYPOTHESES_AT_ONCE)
        rng = np.random.default_rng(0)
        landmarks = torch.from_numpy(np.stack([rng.choice(region, count) for region in REGIONS], 1))  # (H, 4)
        shapes = tensors["exemplars"][rng.integers(len(tensors["exemplars"]), size=count)]  # (H, 68, 3)
        takes_second = torch.from_numpy(rng.random((count, 4)) < SECOND_CANDIDATE)
        corners = shapes.take_along_dim(landmarks[..., None], 1)
        centre = corners.mean(1, keepdim=True)

        def hypotheses_last(tensor: Tensor) -> Tensor:
            return nn.Buffer(tensor.movedim(0, -1).contiguous())

        self.picks = hypotheses_last(2 * landmarks + takes_second)
        self.solvers = hypotheses_last(torch.linalg.pinv(corners - centre))
        self.shapes = hypotheses_last(shapes - centre)

    def forward(self, cells: Tensor) -> Agreement:
        every = self.descriptor_every
        words = nearest_words(cells, self.vocabulary, every)
        return Agreement(
            *agree(words, every, self.targets, self.weights, self.picks, self.solvers, self.shapes, self.top)
        )


@has_twin
def agree(
    words: Tensor,
    every: int,
    targets: Tensor,
    weights: Tensor,
    picks: Tensor,
    solvers: Tensor,
    shapes: Tensor,
    top: int,
) -> tuple[Tensor, ...]:
    """Votes, then fits and scores H hypotheses. Returns the fields of `Agreement`.

    picks (4, H) number the candidates that a hypothesis goes through; shapes (68, 3, H) are the exemplars, centred
    on those four landmarks; solvers (3, 4, H) are the pseudo-inverses of the four 3D points.
    """
    maps = landmark_maps(words, every, targets, weights).contiguous()
    corners = candidates(maps).flatten(1, 2)[:, picks]  # (B, 4, H, 2)
    rotation, scale = rotation_from_rows(torch.einsum("dkh,bkhi->bhid", solvers, corners))
    cameras = rotation[:, :, :2] * scale[..., None, None]
    points = torch.einsum("bhid,ndh->bnhi", cameras, shapes) + corners.mean(1, keepdim=True)  # (B, 68, H, 2)

    best = values_at(maps, points).log().sum(1).topk(top).indices  # (B, top)
    landmarks = points.take_along_dim(best[:, None, :, None], 2).median(2).values
    angles = angles_from_rotation(rotation.take_along_dim(best[..., None, None], 1))
    interocular = scale.gather(1, best).median(1).values
    support = values_at(maps, landmarks[:, :, None]).mean((1, 2))
    return landmarks, angles.median(1).values, interocular, angles.std(1, correction=0), support
