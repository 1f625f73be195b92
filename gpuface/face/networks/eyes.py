"""From the eye reader's outputs to gaps, gaze, confidences and nulls. `lids` then decides which eyes are shut."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gpuface.core.model import Model
from gpuface.face.exemplars.openness import gap_confidence
from gpuface.face.networks.eye_reader import (
    EyeReader,
    angles_from_direction,
    darkness,
    eye_patches,
    head_direction,
    turned,
)
from gpuface.face.networks.refine import Fit

EYE_SCALE = 0.05  # the paper's N: the error, in interocular distances, that leaves little confidence
# Added to the log odds of a shut eye. Real ones are less plain than drawn ones, but an open eye in profile is a slit.
FRONTAL_LOGITS, PROFILE_LOGITS = 0.5, -5.0
DIM, BRIGHT = 65.0, 85.0  # mean gray levels of the darker eye's patch
MIN_GAP_ERRORS = 1.5  # a smaller gap than so many expected errors is not measured: only a shut eye has it
DARK_LENSES = 2.3  # the `darkness` from which glasses hide the eyes
MAX_GAP_ERROR = 0.03  # expected, in interocular distances: beyond it an eye is too dark or blurred to answer
LENS_GAIN = 0.25  # most glasses are for short sight, and behind them an eye turns less than its line of sight does
GOOD_GAZE = math.radians(10)


class Eyes(NamedTuple):
    """As in `Parts`."""

    gaps: Tensor  # (B, 2) right and left, in interocular distances
    confidences: Tensor  # (B, 2)
    shutness: Tensor  # (B, 2)
    dimness: Tensor  # (B,)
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
        in_dark_glasses = (reading.glasses_logit > 0) & (darkness(patches) > DARK_LENSES)
        is_hidden = out_of_view | (reading.hidden_logit > 0) | in_dark_glasses[:, None]
        has_no_gap = is_hidden | (reading.gap_error > MAX_GAP_ERROR)
        has_no_gaze = is_hidden.all(1)

        gaps = reading.gap.maximum(MIN_GAP_ERRORS * reading.gap_error).lerp(exemplar_gaps, self.exemplar_weight)
        shutness = reading.shut_logit + FRONTAL_LOGITS + (PROFILE_LOGITS - FRONTAL_LOGITS) * facing[:, :1].square()
        dimness = ((BRIGHT - patches.mean((2, 3)).amin(1)) / (BRIGHT - DIM)).clamp(0, 1)
        confidences = gap_confidence(reading.hidden_logit, reading.gap_error, EYE_SCALE)
        line_of_sight = facing.lerp(reading.gaze, 1 + LENS_GAIN * reading.glasses_logit.sigmoid()[:, None])
        gaze = angles_from_direction(turned(line_of_sight, fit.tilt()))
        return Eyes(
            gaps=gaps.masked_fill(has_no_gap, torch.nan),
            confidences=confidences.masked_fill(has_no_gap, torch.nan),
            shutness=shutness.masked_fill(is_hidden, torch.nan),
            dimness=dimness,
            gaze=gaze.masked_fill(has_no_gaze[:, None], torch.nan),
            gaze_confidence=_chance_within(GOOD_GAZE, reading.gaze_error).masked_fill(has_no_gaze, torch.nan),
        )


def _chance_within(limit: float, mean_error: Tensor) -> Tensor:
    """That an error in two dimensions, normal in each, is no longer than `limit`."""
    return 1 - (-math.pi / 4 * (limit / mean_error).square()).exp()
