"""Model-labels which photos show glasses and sunglasses: first by crude signs, then by a reader that learned those."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from gpuface.face.networks.eye_reader import EyeReader, darkness
from gpuface.training.eyes.photos import EyePhotos
from gpuface.training.losses import decided

AT_ONCE = 512
DARK_SHARE = 0.2  # of the photos: their eyes are so dark that they may be behind sunglasses
NO_BRIDGE_SHARE, BRIDGE_SHARE = 0.7, 0.06  # with the faintest and the clearest line across the nose
MAX_TURN = 0.25  # radians, beyond which that line may be the nose's own outline
BRIDGE_ROWS, BRIDGE_COLUMNS = slice(12, 36), slice(-11, -3)  # of a photo's picture of each eye


class Eyewear(NamedTuple):
    """For each photo (N,): 1, 0, or NaN where unsure."""

    glasses: Tensor
    sunglasses: Tensor


def guess_eyewear(photos: EyePhotos) -> Eyewear:
    """Good enough to learn from, together with drawn glasses of both kinds."""
    dark = torch.cat([darkness(part.patches()) for part in _in_parts(photos)])
    bridge = torch.cat([_bridge(part.pictures) for part in _in_parts(photos)])
    glasses = decided(bridge, bridge.quantile(NO_BRIDGE_SHARE).item(), bridge.quantile(1 - BRIDGE_SHARE).item())
    is_turned = photos.facing[:, 0].abs() > MAX_TURN
    return Eyewear(
        glasses=glasses.masked_fill((glasses == 1) & is_turned, torch.nan),
        sunglasses=torch.where(dark > dark.quantile(1 - DARK_SHARE), torch.nan, 0),
    )


@torch.no_grad()
def judge_eyewear(photos: EyePhotos, judge: EyeReader, hidden_bias: float = 0) -> Eyewear:
    readings = [judge(part.patches(), part.facing) for part in _in_parts(photos)]
    glasses_logit = torch.cat([reading.glasses_logit for reading in readings])
    hidden_logit = hidden_bias + torch.cat([reading.hidden_logit.mean(1) for reading in readings])
    return Eyewear(decided(glasses_logit, max_no=-2.5, min_yes=1), decided(hidden_logit, max_no=-3, min_yes=-0.5))


def _in_parts(photos: EyePhotos) -> Iterator[EyePhotos]:
    return map(photos.take, torch.arange(len(photos.row)).split(AT_ONCE))


def _bridge(pictures: Tensor) -> Tensor:
    """(N,): how far a row between the eyes stands out from those above and below it."""
    rows = (pictures[..., BRIDGE_ROWS, BRIDGE_COLUMNS] + 20.0).log().mean((1, 3))
    return (2 * rows[:, 2:-2] - rows[:, :-4] - rows[:, 4:]).abs().amax(1)
