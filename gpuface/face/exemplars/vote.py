"""Weighted Hough voting: visual words -> a probability map per landmark (Smith et al., Step 2.2)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from gpuface.core.columns import LANDMARKS
from gpuface.face.exemplars.sift import CELLS, DESCRIPTORS, STEP
from gpuface.kernels.layers import per_device

REACH = 7  # the farthest vote, in cells either way
ACCUMULATOR = DESCRIPTORS + 2 * REACH  # cells across the area that votes can land in
RIM = (ACCUMULATOR - CELLS) // 2  # of which this much lies outside the crop on each side
UNIFORM = 0.1  # share of each map spread evenly, so that one landmark without votes cannot veto a shape
EXCLUDED = 2  # cells around a landmark's first candidate in which the second is not sought
INNER = CELLS - 2  # cells across those that have four neighbours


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
    """Each landmark's map (B, 68, 29, 29) in the cell of each of its crop points (B, 68, N, 2) -> (B, 68, N)."""
    grid = points.flatten(0, 1)[:, None] / (STEP * CELLS / 2)
    values = F.grid_sample(maps.flatten(0, 1)[:, None], grid, "nearest", "border", align_corners=False)
    return values.view(points.shape[:3])


@per_device
def _origins(every: int) -> Tensor:
    """(rows, columns, 1): where each descriptor's votes start in the flattened accumulator."""
    steps = torch.arange(0, DESCRIPTORS, every)
    return ((steps[:, None] * ACCUMULATOR + steps) * LANDMARKS)[..., None]


def _inner_cells() -> Tensor:
    """x and y (INNER², 2) of each."""
    steps = torch.arange(1, CELLS - 1)
    return torch.cartesian_prod(steps, steps).flip(1)


@per_device
def _are_near() -> Tensor:
    cells = _inner_cells()
    return (cells[:, None] - cells).abs().amax(2) <= EXCLUDED


@per_device
def _with_neighbours() -> Tensor:
    """(INNER², 5): each inner cell's place in a flattened map, then those left of, above, right of and below it."""
    x, y = _inner_cells().unbind(1)
    return (y * CELLS + x)[:, None] + torch.tensor([0, -1, -CELLS, 1, CELLS])


@per_device
def _crop_points() -> Tensor:
    return (_inner_cells() - (CELLS - 1) / 2) * STEP
