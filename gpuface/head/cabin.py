"""Telling parts of the cabin from people, for want of a network that knows a face."""

import numpy as np
from torch import Tensor

from gpuface.head.detect import look_at
from gpuface.head.people import Detections
from gpuface.head.track import TEMPLATE, correlations

COMPARED_FRAMES = 9
MOTIONLESS = 0.99  # correlation of a place with itself at other times; a driver who sits still has about 0.97


def is_motionless(frames: Tensor, found: Detections) -> np.ndarray:
    """Bool (K,): the detections that look the same in most of the frames, as a head rest does."""
    others = np.linspace(0, len(frames) - 1, COMPARED_FRAMES).round().astype(int)
    rows = np.repeat(np.arange(len(found)), COMPARED_FRAMES)
    shape = (TEMPLATE, TEMPLATE)
    now = look_at(frames, found.frame, found.heads, TEMPLATE, shape).repeat_interleave(COMPARED_FRAMES, 0)
    then = look_at(frames, np.tile(others, len(found)), found.heads[rows], TEMPLATE, shape)
    likeness = correlations(then, now).cpu().numpy().reshape(len(found), COMPARED_FRAMES)
    return np.median(likeness, 1) > MOTIONLESS
