"""Dense SIFT every 3 px, and the gradient histograms that it is made of (Smith et al., Step 2.1)."""

from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gpuface.kernels.crop import CROP
from gpuface.kernels.layers import per_device
from gpuface.kernels.twins import has_twin

STEP = 3  # pixels between cells, and between descriptors
BIN = 6  # pixels between the 4×4 cells of one descriptor
CELLS = CROP // STEP + 1  # across a crop; the middle one lies on its centre
DESCRIPTORS = CELLS - 3 * BIN // STEP  # across a crop
CLIP = 0.2


@cache
def kornia_sift(device: torch.device) -> Any:
    from kornia.feature import DenseSIFTDescriptor

    sift = DenseSIFTDescriptor(spatial_bin_size=BIN, clipval=CLIP, stride=STEP, padding=0)
    return sift.requires_grad_(False).to(device)


@has_twin
def gradient_cells(crops: Tensor) -> Tensor:
    """Turns crops (B, 84, 84) into Kornia's pooled histograms (B, 29, 29, 8), at the lattice points only."""
    sift = kornia_sift(crops.device)
    histograms = sift.get_gradient_histograms(crops[:, None])
    window = sift.get_pooling_kernel().expand(8, 1, BIN, BIN)
    return F.conv2d(histograms, window, stride=STEP, padding=BIN // 2, groups=8).permute(0, 2, 3, 1)


def descriptors(cells: Tensor, every: int = 1) -> Tensor:
    """Turns cells (B, 29, 29, 8) into Kornia's RootSIFT descriptors (B, descriptors, 128), at `every` cell."""
    apart = BIN // STEP
    span = 3 * apart + 1
    blocks = cells.unfold(1, span, every).unfold(2, span, every)[..., ::apart, ::apart].flatten(3).flatten(1, 2)
    clipped = F.normalize(blocks, dim=-1).clamp(max=CLIP)
    return F.normalize(clipped, p=1, dim=-1).sqrt()


@has_twin
def even_contrast(cells: Tensor) -> Tensor:
    """Cells relative to the gradient energy around them, so that the lit and the dark side of a face look alike."""
    energy = cells.mean(-1)
    nearby = F.avg_pool2d(energy[:, None], 5, stride=1, padding=2, count_include_pad=False)[:, 0]
    overall = 0.25 * energy.mean((1, 2), keepdim=True) + 0.01
    return (cells / (nearby + overall)[..., None]).sqrt() - 0.6


@has_twin
def cells_around(cells: Tensor, points: Tensor) -> Tensor:
    """The 4×4 cells centred on each of the crop points (B, N, 2), interpolated -> (B, N, 128)."""
    half = (CELLS - 1) / 2  # cells from the middle to the edge, which grid_sample calls 1
    reach = 1 - 1.5 / half
    centres = (points / (STEP * half)).clamp(-reach, reach)
    grid = centres[:, :, None] + _block_offsets(cells.device)  # (B, N, 16, 2)
    blocks = F.grid_sample(cells.permute(0, 3, 1, 2), grid, padding_mode="border", align_corners=True)
    return blocks.permute(0, 2, 3, 1).flatten(2)


@per_device
def _block_offsets() -> Tensor:
    """x and y (16, 2) of a block's cells from its centre, in grid_sample's unit."""
    steps = (torch.arange(4) - 1.5) / ((CELLS - 1) / 2)
    return torch.cartesian_prod(steps, steps).flip(1)
