"""Landmarks and pose by Hough votes and the consensus of 3D exemplars (Smith et al., Steps 2.2 to 2.4)."""

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gpuface.core.columns import LANDMARKS
from gpuface.core.geometry import angles_from_rotation, rotation_from_angles, rotation_from_rows
from gpuface.face.exemplars.sift import CELLS, DESCRIPTORS, STEP, Vocabulary, nearest_words
from gpuface.face.shape import Fit
from gpuface.kernels.layers import constant, per_device
from gpuface.kernels.running import has_twin

REACH = 7  # the farthest vote, in cells either way
ACCUMULATOR = DESCRIPTORS + 2 * REACH  # cells across the area that votes can land in
RIM = (ACCUMULATOR - CELLS) // 2  # of which this much lies outside the crop on each side
UNIFORM = 0.1  # share of each map spread evenly, so that one landmark without votes cannot veto a shape
EXCLUDED = 2  # cells around a landmark's first candidate in which the second is not sought


# One landmark from each region: four points close together, or in one plane, say little about a turn.
REGIONS = (
    (0, 1, 2, 3, 17, 36, 36),
    (13, 14, 15, 16, 26, 45, 45),
    (21, 22, 27, 28, 29, 30, 30, 39, 42),
    (7, 8, 9, 48, 51, 54, 57),
)
SECOND_CANDIDATE = 0.25  # how often a landmark's second-best place is drawn
HYPOTHESES_AT_ONCE = 16  # in the twin


def vote_targets(bins: Tensor) -> Tensor:
    """Stored votes, numbered by (down, across, landmark) within REACH -> steps through the flattened accumulator."""
    row = (2 * REACH + 1) * LANDMARKS
    return (bins.int() // row) * ACCUMULATOR * LANDMARKS + bins.int() % row


def landmark_maps(words: Tensor, every: int, targets: Tensor, weights: Tensor) -> Tensor:
    """Words (B, rows, columns) and the inverted index (4096, V) of targets and weights -> (B, 68, 29, 29)."""
    places = _origins(words.device, every) + targets[words]
    accumulator = weights.new_zeros(len(words), ACCUMULATOR * ACCUMULATOR * LANDMARKS)
    accumulator.scatter_add_(1, places.flatten(1), weights[words].flatten(1))

    with_border = slice(RIM - 1, 1 - RIM)
    votes = accumulator.view(-1, ACCUMULATOR, ACCUMULATOR, LANDMARKS)[:, with_border, with_border].permute(0, 3, 1, 2)
    for _ in range(2):  # together a blur by 1, 2, 1
        votes = F.avg_pool2d(votes, 2, stride=1, divisor_override=1)
    gain = (1 - UNIFORM) / votes.sum((2, 3), keepdim=True).clamp_min(1e-12)
    return torch.full_like(gain, UNIFORM / CELLS**2).addcmul(votes, gain)


def candidates(maps: Tensor) -> Tensor:
    """The best place and the best other place on each map (B, 68, 29, 29) -> crop points (B, 68, 2, 2)."""
    inner = maps[..., 1:-1, 1:-1].flatten(2)
    first = inner.argmax(2)
    second = inner.masked_fill_(_are_near(maps.device)[first], 0).argmax(2)
    best = torch.stack([first, second], 2)  # (B, 68, 2)

    cells = _with_neighbours(maps.device)[best]
    values = maps.flatten(2).gather(2, cells.flatten(2)).view(cells.shape)
    peak, before, after = values.split([1, 2, 2], 3)
    curvature = (2 * peak - before - after).clamp_min(5e-7)
    sub_cell_peak = ((after - before) / curvature).clamp(-1, 1)  # of a parabola, in half cells
    return _crop_points(maps.device)[best].add(sub_cell_peak, alpha=STEP / 2)


def values_at(maps: Tensor, points: Tensor) -> Tensor:
    """Looks up crop points (B, 68, N, 2) in each landmark's map (B, 68, 29, 29). Returns (B, 68, N)."""
    grid = points.flatten(0, 1)[:, None] / (STEP * CELLS / 2)
    values = F.grid_sample(maps.flatten(0, 1)[:, None], grid, "nearest", "border", align_corners=False)
    return values.view(points.shape[:3])


@per_device
def _origins(every: int) -> Tensor:
    """Returns where each descriptor's votes start (rows, columns, 1) in the flattened accumulator."""
    steps = torch.arange(0, DESCRIPTORS, every)
    return ((steps[:, None] * ACCUMULATOR + steps) * LANDMARKS)[..., None]


def _inner_cells() -> Tensor:
    """Returns x and y (27², 2) of the cells that have four neighbours."""
    steps = torch.arange(1, CELLS - 1)
    return torch.cartesian_prod(steps, steps).flip(1)


@per_device
def _are_near() -> Tensor:
    cells = _inner_cells()
    return (cells[:, None] - cells).abs().amax(2) <= EXCLUDED


@per_device
def _with_neighbours() -> Tensor:
    """Returns each inner cell's place in a flat map, then those left of, above, right of and below it (27², 5)."""
    x, y = _inner_cells().unbind(1)
    return (y * CELLS + x)[:, None] + torch.tensor([0, -1, -CELLS, 1, CELLS])


@per_device
def _crop_points() -> Tensor:
    return (_inner_cells() - (CELLS - 1) / 2) * STEP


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
