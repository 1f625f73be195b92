"""Random numbers and soft shapes for drawing a batch of eye pairs at once.

Pictures are (B, 2, H, W) from 0 to 1. A number for each face is (B, 1, 1, 1), and one for each eye (B, 2, 1, 1).
Places are in the eye's own frame, in interocular distances from the middle of its corners.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from gpuface.face.networks.eyes import HEIGHT, PATCH_INSET, PATCH_INTEROCULAR, PATCH_RISE, WIDTH

PIXEL = 1 / PATCH_INTEROCULAR
SIDES = torch.tensor([1.0, -1.0]).view(1, 2, 1, 1)  # turns a shift to the picture's right into each eye's frame


class XY(NamedTuple):
    """Places, shifts or directions."""

    x: Tensor
    y: Tensor


PATCH_PLACES = XY(
    x=PIXEL * (torch.arange(WIDTH) - (WIDTH - 1) / 2) + PATCH_INSET,
    y=PIXEL * (torch.arange(HEIGHT) - (HEIGHT - 1) / 2)[:, None] - PATCH_RISE,
)


@dataclass(frozen=True)
class Dice:
    """Draws a number for each face, or with `eyes=2` for each eye, from torch's generator."""

    faces: int

    def uniform(self, low: float, high: float, eyes: int = 1) -> Tensor:
        return torch.empty(self.faces, eyes, 1, 1).uniform_(low, high)

    def log_uniform(self, low: float, high: float, eyes: int = 1) -> Tensor:
        return self.uniform(math.log(low), math.log(high), eyes).exp()

    def normal(self, deviation: float, eyes: int = 1) -> Tensor:
        return torch.empty(self.faces, eyes, 1, 1).normal_(0, deviation)

    def chance(self, share: float, eyes: int = 1) -> Tensor:
        return torch.rand(self.faces, eyes, 1, 1) < share

    def pick(self, bank: Tensor) -> Tensor:
        """One of `bank` (N, ...) for each face."""
        return bank[torch.randint(len(bank), (self.faces,))]


def per_eye(values: Tensor) -> Tensor:
    """Reshapes values (B, 2) to (B, 2, 1, 1)."""
    return values[..., None, None]


def per_face(directions: Tensor) -> XY:
    """Splits directions (B, 2) into x and y (B, 1, 1, 1)."""
    return XY(*directions[..., None, None].split(1, 1))


def inside(depth: Tensor, softness: Tensor | float = PIXEL) -> Tensor:
    """Rises from 0 to 1 across an edge, given how deep each place lies within it."""
    return (depth / softness).add_(0.5).clamp_(0, 1)


def spot(across: Tensor, down: Tensor) -> Tensor:
    """A smooth bump that is 1 at the origin and 0 from a distance of 1."""
    return (1 - across * across - down * down).clamp_(min=0).square_()


def mean_of(picture: Tensor, weights: Tensor) -> Tensor:
    """Returns the weighted mean of each eye's picture (B, 2, 1, 1)."""
    return (picture * weights).sum((-2, -1), keepdim=True) / weights.sum((-2, -1), keepdim=True).clamp_min(1e-6)
