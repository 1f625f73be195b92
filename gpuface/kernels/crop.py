"""Crops of frames.

A placement (B, 2, 3) takes crop pixels, counted from the crop's centre, to frame pixels.
Sampling is bilinear, and black beyond one pixel outside the frame.
"""

import torch
from torch import Tensor

from gpuface.kernels.layers import constant, per_device
from gpuface.kernels.running import has_twin

CROP = 84
FIRST_INTEROCULAR = 28.0  # crop pixels between the eyes if the head box is right: there is room for its errors
ALIGNED_INTEROCULAR = 32.0  # the same once the face is known
FAR_OUTSIDE = 1e9  # pixels
JUST_UNDER = 1 - 2**-23


def placement_at(centre: Tensor, step: Tensor, tilt: Tensor | None = None) -> Tensor:
    """From centres (..., 2), frame pixels per crop pixel (...) and clockwise tilts (...) in radians."""
    if tilt is None:
        cos, sin = step, torch.zeros_like(step)
    else:
        cos, sin = step * tilt.cos(), step * tilt.sin()
    x, y = centre.unbind(-1)
    return torch.stack([cos, -sin, x, sin, cos, y], -1).unflatten(-1, (2, 3))


def to_frame(points: Tensor, placement: Tensor) -> Tensor:
    """(B, N, 2) in the crop -> the same in the frame."""
    x, y = points.split(1, -1)
    along_x, along_y, shift = placement[:, None].unbind(-1)
    return shift.addcmul(x, along_x).addcmul(y, along_y)


def inverse(placement: Tensor) -> Tensor:
    """Of a placement that only scales, turns and shifts."""
    squared_step = placement[..., :1].square().sum(-2, keepdim=True)
    linear = placement[..., :2].mT / squared_step
    shift = -(linear * placement[..., None, :, 2]).sum(-1, keepdim=True)
    return torch.cat([linear, shift], -1)


@has_twin
def warp(frames: Tensor, index: Tensor, placement: Tensor, height: int, width: int) -> Tensor:
    """uint8 frames (T, H, W), each crop's frame (B,) and its placement -> float (B, height, width)."""
    rows, columns = frames.shape[1:]
    placement = placement.nan_to_num(FAR_OUTSIDE, FAR_OUTSIDE, FAR_OUTSIDE)
    points = _pixel_grid(frames.device, height, width) @ placement.mT  # (B, height × width, 2)
    last = constant(frames.device, (columns - 1) * JUST_UNDER, (rows - 1) * JUST_UNDER)
    inside = points.clamp(constant(frames.device, 0, 0), last)
    is_near = (points - inside).norm(torch.inf, dim=-1) <= 1

    # The bytes are read where they lie, which spares a float copy of whole frames.
    left, top = inside.long().unbind(-1)
    blocks = frames.unfold(1, 2, 1).unfold(2, 2, 1)[index[:, None], top, left].float()  # (B, height × width, 2, 2)
    across, down = inside.frac().unbind(-1)
    upper, lower = blocks[..., 0].lerp(blocks[..., 1], across[..., None]).unbind(-1)
    return (upper.lerp(lower, down) * is_near).unflatten(1, (height, width))


@per_device
def _pixel_grid(height: int, width: int) -> Tensor:
    """(height × width, 3): x and y from the centre, and 1."""
    y, x = torch.cartesian_prod(torch.arange(height) - (height - 1) / 2, torch.arange(width) - (width - 1) / 2).T
    return torch.stack([x, y, torch.ones_like(x)], 1)
