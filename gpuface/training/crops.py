"""Crops of training scenes, misplaced as a detector's boxes would be."""

import torch
from torch import Tensor

from gpuface.face.exemplars.sift import gradient_cells
from gpuface.kernels.crop import CROP, FIRST_INTEROCULAR, placement_at, warp
from gpuface.training.scenes import Scenes

MAX_SHIFT = 0.4  # interocular distances by which a user's box may be off
MAX_LOG_ZOOM = 0.22


def around(*shape: int) -> Tensor:
    """Uniform between -1 and 1."""
    return torch.rand(shape) * 2 - 1


def rough_cells(scenes: Scenes, error: float | Tensor = 1) -> tuple[Tensor, Tensor]:
    """Gradient cells (B, 29, 29, 8) and their placements, from boxes off by `error` times what users are allowed."""
    count = len(scenes.pictures)
    shift = (MAX_SHIFT * error * scenes.interocular)[:, None] * around(count, 2)
    zoom = (MAX_LOG_ZOOM * error * around(count)).exp()
    placement = placement_at(scenes.centre + shift, zoom * scenes.interocular / FIRST_INTEROCULAR)
    crops = warp(scenes.pictures, torch.arange(count), placement, CROP, CROP)
    return gradient_cells(crops), placement
