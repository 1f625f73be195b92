"""A small network that reads one gap from one patch: the mouth's, and each eye's in a model of format 1."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from gpuface.core.model import Model
from gpuface.core.types import Parts
from gpuface.face.networks.eyes import EYE_SCALE, gap_confidence, only_gaps
from gpuface.face.shape import PATCH, Fit, part_patches, part_placements
from gpuface.kernels.layers import Convolution, Linear

MAX_SHADE = 4.0  # standard deviations; a glint in a flat patch would leave 8 bits too coarse for the rest
USUAL_MOUTH_GAP = 0.2

# The eyes of format 1.
USUAL_GAP = 0.1
# Its training showed far fewer hidden and shut eyes than open ones, so both are called below even odds.
HIDDEN_LOGIT, SHUT_LOGIT = -2.5, -1.8
MAX_GAP_ERROR = 0.027  # expected, in interocular distances
CLEAR_EYE, LOGITS_PER_ERROR = 0.016, 300.0  # expected error, and the logits lost for each unit beyond it
EYES_DIFFER = 0.015  # usual difference between a face's two gaps
OTHER_EYE_SHARE = 0.3  # in the evidence that an eye is shut


class Reading(NamedTuple):
    gap: Tensor  # (B,) interocular distances
    error: Tensor  # (B,) expected, in the same unit
    shut_logit: Tensor  # trained only for the eyes of format 1
    hidden_logit: Tensor


class GapReader(nn.Module):
    def __init__(self, usual_gap: float) -> None:
        super().__init__()
        self.usual_gap = usual_gap
        self.shared = nn.Sequential(
            Convolution(1, 16, 4, stride=2),
            Convolution(16, 32, 3, stride=2),
            Convolution(32, 32, 3),
            Convolution(32, 64, 3, stride=2),
        )
        self.layers = nn.Sequential(Linear(16 * 64 + 2, 128), Linear(128, 4, last=True))

    def forward(self, patches: Tensor) -> Reading:
        """Reads patches (B, 32, 32)."""
        mean = patches.mean((1, 2), keepdim=True)
        centred = patches - mean
        spread = centred.norm(dim=(1, 2), keepdim=True) / PATCH + 1
        seen = self.shared(centred.mul_(1 / spread).clamp_(-MAX_SHADE, MAX_SHADE)[..., None]).flatten(1)
        exposure = torch.cat([mean / 64 - 1, spread.log() - 2.5], 1)[..., 0]
        answers = self.layers(torch.cat([seen, exposure.to(seen.dtype)], 1))
        gap, log_error, shut_logit, hidden_logit = answers.unbind(1)
        return Reading(
            gap=self.usual_gap * (1 + 0.5 * gap),
            error=0.15 * self.usual_gap * log_error.clamp(-4, 4).exp(),
            shut_logit=shut_logit,
            hidden_logit=hidden_logit,
        )


class Format1EyeMeter(nn.Module):
    """Reads one eye at a time, and knows no gaze."""

    def __init__(self, model: Model, exemplar_weight: float) -> None:
        super().__init__()
        self.reader = model.fill(GapReader(USUAL_GAP), "readers.eye")
        self.exemplar_weight = exemplar_weight

    def forward(self, frames: Tensor, index: Tensor, fit: Fit, exemplar_gaps: Tensor, out_of_view: Tensor) -> Parts:
        """Takes and returns what `EyeMeter.forward` does."""
        patches = part_patches(frames, index, part_placements(fit)[:, :2])
        reading = Reading(*(output.unflatten(0, (-1, 2)) for output in self.reader(patches.flatten(0, 1))))
        is_hidden = out_of_view | (reading.hidden_logit > HIDDEN_LOGIT) | (reading.error > MAX_GAP_ERROR)
        gaps = reading.gap.clamp_min(0).lerp(exemplar_gaps, self.exemplar_weight)
        gaps = _together(gaps, reading, ~is_hidden)
        confidences = gap_confidence(reading.hidden_logit, reading.error, EYE_SCALE)
        return only_gaps(gaps.masked_fill(is_hidden, torch.nan), confidences.masked_fill(is_hidden, torch.nan))


def _together(gaps: Tensor, reading: Reading, is_seen: Tensor) -> Tensor:
    """Lets an unclear eye lean on the other, and takes shut ones, labelled a third open, to 0. Returns (B, 2)."""
    other_is_seen = is_seen.flip(1)
    variance = reading.error.square()
    lean = other_is_seen * variance / (variance.sum(1, keepdim=True) + EYES_DIFFER**2)
    gaps = gaps.lerp(gaps.flip(1), lean)
    # Blur and dark skin in poor light must not pass for sleep: an unclear eye needs more evidence to be shut.
    shut_logit = reading.shut_logit - LOGITS_PER_ERROR * (reading.error - CLEAR_EYE).relu()
    shut_logit = shut_logit.lerp(shut_logit.flip(1), other_is_seen * OTHER_EYE_SHARE)
    return gaps * (2 * (SHUT_LOGIT - shut_logit)).sigmoid()
