"""From a crop to gradient histograms, dense SIFT and visual words (Smith et al., Steps 2.1 and 2.2).

A descriptor's word is its leaf in a two-level tree of cluster centres. Our networks read the same histograms.
"""

import math
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gpuface.kernels.crop import CROP
from gpuface.kernels.layers import per_device
from gpuface.kernels.running import has_twin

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


@has_twin
def features_around(cells: Tensor, points: Tensor, weights: Tensor) -> Tensor:
    """The cells around each point (B, N, 2) through a rectified layer of its own (N, 128, F); F is 16 to 32."""
    return cells_around(cells, points).transpose(0, 1).bmm(weights).relu_().transpose(0, 1)


@per_device
def _block_offsets() -> Tensor:
    """x and y (16, 2) of a block's cells from its centre, in grid_sample's unit."""
    steps = (torch.arange(4) - 1.5) / ((CELLS - 1) / 2)
    return torch.cartesian_prod(steps, steps).flip(1)


DIMENSIONS = 32  # after PCA
BRANCHES = 64  # at each level
WORDS = BRANCHES**2
FAISS_SCRATCH_BYTES = 256 << 20  # it would take 1.5 GB
TILE = 64  # queries of one branch that share a product


class Vocabulary(nn.Module):
    def __init__(self, projection: Tensor, branches: Tensor, leaves: Tensor) -> None:
        """PCA (128, 32), and the centres of the branches (64, 32) and of their leaves (4096, 32)."""
        super().__init__()
        self.projection = nn.Buffer(projection.contiguous())
        # The root, then its branches. With minus half its square added, the nearest child has the largest product.
        children = torch.cat([branches, leaves]).view(1 + BRANCHES, BRANCHES, DIMENSIONS)
        self.nodes = nn.Buffer(torch.cat([children, -children.square().sum(2, keepdim=True) / 2], 2).mT.contiguous())
        self._centres = branches.numpy(), leaves.numpy()
        self.faiss_on_gpu = False  # only a server turns it on, as FAISS ends the process on any CUDA error

    def lookup(self, queries: Tensor) -> Tensor:
        """(N, 32) -> word numbers (N,)."""
        if faiss_reaches(queries.device) and (queries.is_cpu or self.faiss_on_gpu):
            # FAISS answers -1 for a query that is not finite.
            return self._index.search(queries.contiguous(), 1)[1][:, 0].clamp_min(0)
        return _descend(queries, self.nodes)

    @cached_property
    def _index(self) -> Any:
        """An inverted file that probes one list is the tree."""
        import faiss
        import faiss.contrib.torch_utils  # lets FAISS read tensors without a copy

        branches, leaves = self._centres
        root = faiss.IndexFlatL2(DIMENSIONS)
        root.add(branches)
        index = faiss.IndexIVFFlat(root, DIMENSIONS, BRANCHES)
        # A leaf stays in its own branch's list, even if it lies nearer to another's centre.
        own_branch = np.arange(WORDS, dtype=np.int64) // BRANCHES
        index.add_core(WORDS, faiss.swig_ptr(leaves), None, faiss.swig_ptr(own_branch))
        if not self.nodes.is_cuda:
            return index
        return faiss.index_cpu_to_gpu(_gpu_resources(), self.nodes.device.index, index)


@has_twin
def nearest_words(cells: Tensor, vocabulary: Vocabulary, every: int) -> Tensor:
    """Cells (B, 29, 29, 8) -> word numbers (B, rows, columns) of a descriptor at `every` cell each way."""
    queries = descriptors(cells, every) @ vocabulary.projection
    across = math.ceil(DESCRIPTORS / every)
    return vocabulary.lookup(queries.flatten(0, 1)).view(-1, across, across)


def faiss_reaches(device: torch.device) -> bool:
    import faiss

    return device.type == "cpu" or faiss.get_num_gpus() > 0


def _descend(queries: Tensor, nodes: Tensor) -> Tensor:
    """The same search without FAISS. Queries are sorted into tiles that each need one branch's leaves."""
    root, branches = nodes[0], nodes[1:]
    branch = torch.addmm(root[-1], queries, root[:-1]).argmax(1)
    rank_in_branch = (branch == torch.arange(BRANCHES, device=branch.device)[:, None]).cumsum(1, dtype=torch.int32)
    tile_counts = (rank_in_branch[:, -1] + TILE - 1) // TILE
    tile_ends = tile_counts.cumsum(0)
    slot = TILE * (tile_ends - tile_counts)[branch] + rank_in_branch.gather(0, branch[None])[0] - 1

    tile_count = len(queries) // TILE + BRANCHES  # the most that there can be, so that no shape depends on the data
    tiles = queries.new_zeros(tile_count * TILE, DIMENSIONS).index_copy_(0, slot, queries)
    tile_branch = torch.searchsorted(tile_ends[:-1], torch.arange(tile_count, device=branch.device), right=True)
    leaves = branches[tile_branch]
    leaf = torch.baddbmm(leaves[:, -1:], tiles.view(tile_count, TILE, DIMENSIONS), leaves[:, :-1]).argmax(2)
    return BRANCHES * branch + leaf.flatten()[slot]


@cache
def _gpu_resources() -> Any:
    import faiss

    resources = faiss.StandardGpuResources()
    resources.setTempMemory(FAISS_SCRATCH_BYTES)
    return resources
