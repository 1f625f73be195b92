"""Eyelid and mouth gaps from patches, by their nearest exemplars (Smith et al., Step 2.5)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gpuface.face.shape import PATCH
from gpuface.kernels.running import has_twin

CORE = 16  # pixels across a patch's middle, which is compared with exemplars
COMPONENTS = 32  # principal components in which that correlation is taken
CORE_SIGMA = 4.0  # pixels, of the Gaussian weight


def core_weights() -> Tensor:
    """Returns Gaussian weights (256,) for a core's pixels, which sum to 1."""
    bell = (-0.5 * ((torch.arange(CORE) - (CORE - 1) / 2) / CORE_SIGMA).square()).exp()
    return F.normalize(bell.outer(bell).flatten(), p=1, dim=0)


def normalised_cores(patches: Tensor, weights: Tensor, search: int) -> Tensor:
    """Cuts cores (B, offsets, 256) from patches (B, 32, 32). Their dot products are weighted correlations."""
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
        """Returns the median and standard deviation (B,) of the nearest exemplars' gaps, for patches (B, 32, 32)."""
        nearest = nearest_patches(patches, self.weights, self.basis, self.exemplars, self.search, self.neighbours)
        gaps = self.gaps[nearest]
        middle = gaps.sort(1).values[:, (self.neighbours - 1) // 2 : self.neighbours // 2 + 1]
        return middle.mean(1), gaps.std(1, correction=0)
