"""Decides which eyes are shut, from the reader's log odds and from what one picture of the eyes cannot show.

A shut eye's gap goes to 0, and shut eyes have no gaze. Parts without log odds stay as they are.
"""

from dataclasses import replace

import numpy as np

from gpuface.core.types import Parts

STEEPNESS = 1.5  # how fast a gap falls to 0 around even odds

# In dim light a squint and a sleeping eye are both a dark line, and the head's pitch tells them apart.
RAISED_TO_SUNK_DEG = (-9.0, 15.0)
RAISED_TO_SUNK_LOGITS = (-6.0, 3.0)
AWAKE_QUANTILE = 0.25  # of the pitch, so that sleeping for most of a window does not become the usual pose

# A blink's lids are blurred and barely meet. A look down is as doubtful in one picture, but it lasts.
BLINK_REACH_S = 0.2  # a blink's shut frames have open ones this long before and after
NOISE_LOGITS = 2.0  # by which an open eye's log odds waver
PEAK_WEIGHT = 2.0  # for what rises above that noise
PLAINLY_SHUT = 1.5  # the log odds up to which speed can raise an eye


def shut_in_stills(parts: Parts, pitch: np.ndarray) -> Parts:
    """For unrelated faces, each of which is taken to be in its usual pose."""
    return _shut(parts, parts.shutness + _by_posture(parts, pitch, usual_pitch=pitch))


def shut_in_frames(parts: Parts, pitch: np.ndarray, times: np.ndarray) -> Parts:
    """For one driver's frames, in order."""
    seen = pitch[np.isfinite(pitch)]
    usual_pitch = np.quantile(seen, AWAKE_QUANTILE) if len(seen) else 0
    shutness = parts.shutness + _by_posture(parts, pitch, usual_pitch)
    return _shut(parts, shutness + np.stack([_by_speed(eye, times) for eye in shutness.T], 1))


def _by_posture(parts: Parts, pitch: np.ndarray, usual_pitch: np.ndarray | float) -> np.ndarray:
    """(N, 1) log odds. A head that is always tipped down has not sunk: its camera is above it."""
    sunk_deg = pitch - np.maximum(usual_pitch, 0)
    return (parts.dimness * np.interp(sunk_deg, RAISED_TO_SUNK_DEG, RAISED_TO_SUNK_LOGITS))[:, None]


def _by_speed(shutness: np.ndarray, times: np.ndarray) -> np.ndarray:
    """(N,) log odds: what a brief peak adds, if the eye was seen both before and after."""
    before = np.interp(times - BLINK_REACH_S, times, shutness)
    after = np.interp(times + BLINK_REACH_S, times, shutness)
    peak = shutness - np.maximum(before, after)
    return np.fmax(np.minimum(PEAK_WEIGHT * (peak - NOISE_LOGITS), PLAINLY_SHUT - shutness), 0)


def _shut(parts: Parts, shutness: np.ndarray) -> Parts:
    open_share = (1 - np.tanh(STEEPNESS * shutness / 2)) / 2  # a sigmoid that cannot overflow
    gaps = parts.gaps.copy()
    gaps[:, :2] *= np.nan_to_num(open_share, nan=1)
    has_gaze = (shutness <= 0).any(1, keepdims=True)
    return replace(
        parts,
        gaps=gaps,
        gaze=np.where(has_gaze, parts.gaze, np.nan),
        gaze_confidence=np.where(np.ravel(has_gaze), parts.gaze_confidence, np.nan),
    )
