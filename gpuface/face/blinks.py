"""A blink's lids are blurred and barely meet, so they look less shut than sleeping ones. Its speed makes up for that.

A look down is as doubtful in one picture, but it lasts, and stays open.
"""

from dataclasses import replace

import numpy as np
import torch

from gpuface.core.types import Parts
from gpuface.face.eyes import open_share

REACH_S = 0.2  # a blink's shut frames have open ones this long before and after
NOISE_LOGITS = 2.0  # by which an open eye's shutness wavers
PLAINLY_SHUT = 1.5  # the shutness up to which speed can raise an eye


def with_blinks_shut(parts: Parts, times: np.ndarray) -> Parts:
    """For one driver's frames in order: a brief peak in an eye's shutness counts double."""
    bonus = np.stack([_bonus(eye, times) for eye in parts.shutness.T], 1)
    shutness = parts.shutness + bonus
    is_raised = bonus > 0
    old_share, new_share = (open_share(torch.from_numpy(each[is_raised])) for each in (parts.shutness, shutness))
    gaps = parts.gaps.copy()
    gaps[:, :2][is_raised] *= (new_share / old_share).numpy()
    has_no_gaze = is_raised.any(1) & ~(shutness <= 0).any(1)
    return replace(
        parts,
        gaps=gaps,
        shutness=shutness,
        gaze=np.where(has_no_gaze[:, None], np.nan, parts.gaze),
        gaze_confidence=np.where(has_no_gaze, np.nan, parts.gaze_confidence),
    )


def _bonus(shutness: np.ndarray, times: np.ndarray) -> np.ndarray:
    """(N,); 0 unless the eye was seen both before and after."""
    before = np.interp(times - REACH_S, times, shutness)
    after = np.interp(times + REACH_S, times, shutness)
    peak = shutness - np.maximum(before, after)
    bonus = np.minimum(peak - NOISE_LOGITS, PLAINLY_SHUT - shutness)
    return np.fmax(bonus, 0).astype(np.float32)
