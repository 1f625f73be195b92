"""From the eye reader's outputs to what a table says of the eyes: gaps, gaze, confidences and nulls."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gpuface.core.model import Model
from gpuface.face.eye_reader import EyeReader, angles_from_direction, eye_patches, head_direction, turned
from gpuface.face.openness import gap_confidence
from gpuface.face.refine import Fit

EYE_SCALE = 0.05  # the paper's N: the error, in interocular distances, that leaves little confidence
# An eye is called shut above a limit on its log odds. That is 0 for a clear view, and rises where looks deceive:
TURNED_LOGITS = 8.0  # in full profile, as an open eye seen from the side is a slit
DIM_LOGITS = 7.0  # in dim light, where a squint is a dark line too, unless the head has sunk
DIM_TO_BRIGHT = (65.0, 85.0)  # the mean gray level of the darker eye's patch
RAISED_TO_SUNK = (-0.15, 0.2)  # about the head's pitch in radians
SHUT_STEEPNESS = 1.5  # how fast a gap falls to 0 around that limit
MIN_GAP = 0.01  # the reader cannot measure less, so it takes the odds of a shut eye to reach 0
MAX_GAP_ERROR = 0.03  # expected, in interocular distances: beyond it an eye is too dark or blurred to answer
LENS_GAIN = 0.25  # most glasses are for short sight, and behind them an eye turns less than its line of sight does
GOOD_GAZE = math.radians(10)


class Eyes(NamedTuple):
    """NaN for what is not seen."""

    gaps: Tensor  # (B, 2) right and left, in interocular distances
    confidences: Tensor  # (B, 2)
    shutness: Tensor  # (B, 2) log odds beyond the limit
    gaze: Tensor  # (B, 2) yaw and pitch in degrees from the camera
    gaze_confidence: Tensor  # (B,)


class EyeMeter(nn.Module):
    def __init__(self, model: Model, exemplar_weight: float) -> None:
        super().__init__()
        self.reader = model.fill(EyeReader(), "eye_reader")
        self.exemplar_weight = exemplar_weight

    def forward(self, frames: Tensor, index: Tensor, fit: Fit, exemplar_gaps: Tensor, out_of_view: Tensor) -> Eyes:
        """`exemplar_gaps` and `out_of_view` are (B, 2)."""
        patches = eye_patches(frames, index, fit)
        facing = head_direction(fit)
        reading = self.reader(patches, facing)
        shutness = reading.shut_logit - _shut_limit(patches, facing)[:, None]
        is_hidden = out_of_view | (reading.hidden_logit > 0)
        has_no_gap = is_hidden | (reading.gap_error > MAX_GAP_ERROR)
        has_no_gaze = (is_hidden | (shutness > 0)).all(1)

        gaps = reading.gap.clamp_min(MIN_GAP).lerp(exemplar_gaps, self.exemplar_weight)
        gaps = gaps * open_share(shutness)
        confidences = gap_confidence(reading.hidden_logit, reading.gap_error, EYE_SCALE)
        line_of_sight = facing.lerp(reading.gaze, 1 + LENS_GAIN * reading.glasses_logit.sigmoid()[:, None])
        gaze = angles_from_direction(turned(line_of_sight, fit.tilt()))
        return Eyes(
            gaps=gaps.masked_fill(has_no_gap, torch.nan),
            confidences=confidences.masked_fill(has_no_gap, torch.nan),
            shutness=shutness.masked_fill(is_hidden, torch.nan),
            gaze=gaze.masked_fill(has_no_gaze[:, None], torch.nan),
            gaze_confidence=_chance_within(GOOD_GAZE, reading.gaze_error).masked_fill(has_no_gaze, torch.nan),
        )


def open_share(shutness: Tensor) -> Tensor:
    """Of the measured gap, that is left."""
    return (-SHUT_STEEPNESS * shutness).sigmoid()


def _shut_limit(patches: Tensor, facing: Tensor) -> Tensor:
    """(B,) log odds."""
    sideways, down = facing.unbind(1)
    dimness = 1 - _ramp(patches.mean((2, 3)).amin(1), *DIM_TO_BRIGHT)
    raised = 1 - _ramp(down, *RAISED_TO_SUNK)
    return TURNED_LOGITS * sideways.square() + DIM_LOGITS * dimness * raised


def _ramp(values: Tensor, start: float, stop: float) -> Tensor:
    return ((values - start) / (stop - start)).clamp(0, 1)


def _chance_within(limit: float, mean_error: Tensor) -> Tensor:
    """That an error in two dimensions, normal in each, is no longer than `limit`."""
    return 1 - (-math.pi / 4 * (limit / mean_error).square()).exp()
