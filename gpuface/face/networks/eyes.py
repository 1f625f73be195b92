"""From the eye reader's outputs to evidence about the eyes. Each value depends on one picture alone."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gpuface.core.model import Model
from gpuface.core.types import Parts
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
DIM_LOGITS = -2.6  # in dim light a squint is a dark line too, so a plainly shut eye needs more evidence
STEEPNESS = 1.5  # how fast a gap falls to 0 around even odds
MIN_GAP_ERRORS = 1.5  # a smaller gap than so many expected errors is not measured: only a shut eye has it
DARK_LENSES = 2.3  # the `darkness` from which glasses hide the eyes
MAX_GAP_ERROR = 0.03  # expected, in interocular distances: beyond it an eye is too dark or blurred to answer
LENS_GAIN = 0.25  # most glasses are for short sight, and behind them an eye turns less than its line of sight does
GOOD_GAZE = math.radians(10)


class EyeMeter(nn.Module):
    def __init__(self, model: Model, exemplar_weight: float) -> None:
        super().__init__()
        self.reader = EyeReader.of(model)
        self.exemplar_weight = exemplar_weight

    def forward(self, frames: Tensor, index: Tensor, fit: Fit, exemplar_gaps: Tensor, out_of_view: Tensor) -> Parts:
        """Returns parts without the mouth. `exemplar_gaps` and `out_of_view` are (B, 2)."""
        return self.read(eye_patches(frames, index, fit), head_direction(fit), fit.tilt(), exemplar_gaps, out_of_view)

    def read(self, patches: Tensor, facing: Tensor, tilt: Tensor, exemplar_gaps: Tensor, out_of_view: Tensor) -> Parts:
        reading = self.reader(patches, facing)
        glasses = reading.glasses_logit.sigmoid()
        in_dark_glasses = (glasses > 0.5) & (darkness(patches) > DARK_LENSES)
        is_hidden = out_of_view | (reading.hidden_logit > 0) | in_dark_glasses[:, None]
        has_no_gap = is_hidden | (reading.gap_error > MAX_GAP_ERROR)
        dimness = ((BRIGHT - patches.mean((2, 3)).amin(1)) / (BRIGHT - DIM)).clamp(0, 1)

        lowered = FRONTAL_LOGITS + (PROFILE_LOGITS - FRONTAL_LOGITS) * facing[:, :1].square()
        shut_logit, down_logit = reading.shut_logit + lowered, reading.down_logit + lowered
        shut_log_odds = shut_logit - F.softplus(down_logit)
        down_log_odds = (down_logit - F.softplus(shut_logit)).nan_to_num(neginf=torch.nan)
        plainly_shut = (STEEPNESS * (shut_log_odds + DIM_LOGITS * dimness[:, None])).sigmoid()
        raw_gaps = reading.gap.maximum(MIN_GAP_ERRORS * reading.gap_error).lerp(exemplar_gaps, self.exemplar_weight)
        raw_gaps = raw_gaps.masked_fill(has_no_gap, torch.nan)
        confidences = gap_confidence(reading.hidden_logit, reading.gap_error, EYE_SCALE)

        line_of_sight = facing.lerp(reading.gaze, 1 + LENS_GAIN * glasses[:, None])
        has_no_gaze = (is_hidden | (plainly_shut > 0.5)).all(1)
        return Parts(
            gaps=raw_gaps * (1 - plainly_shut),
            gap_confidences=confidences.masked_fill(has_no_gap, torch.nan),
            raw_gaps=raw_gaps,
            shut_log_odds=shut_log_odds.masked_fill(is_hidden, torch.nan),
            down_log_odds=down_log_odds.masked_fill(is_hidden, torch.nan),
            glasses=glasses,
            dimness=dimness,
            gaze=angles_from_direction(turned(line_of_sight, tilt)).masked_fill(has_no_gaze[:, None], torch.nan),
            gaze_confidence=_chance_within(GOOD_GAZE, reading.gaze_error).masked_fill(has_no_gaze, torch.nan),
        )


def only_gaps(gaps: Tensor, confidences: Tensor) -> Parts:
    """For the methods that give no other evidence."""
    pair = torch.full_like(gaps[:, :2], torch.nan)
    single = pair[:, 0]
    return Parts(gaps, confidences, pair, pair, pair, single, single, gaze=pair, gaze_confidence=single)


def _chance_within(limit: float, mean_error: Tensor) -> Tensor:
    """That an error in two dimensions, normal in each, is no longer than `limit`."""
    return 1 - (-math.pi / 4 * (limit / mean_error).square()).exp()
