"""Where and when the image-text model looks: at the driver's upper body, and more often while it moves."""

import math
from collections.abc import Sequence
from itertools import pairwise

import cv2
import numpy as np

from gpuface.core.activities import MAX_LOOK_GAP_S
from gpuface.core.types import Heads

SIDE = 224  # of a picture, in pixels
BODY_HEADS = 2.6  # the same in head sizes
BELOW_HEAD = 0.3  # head sizes from the head's centre down to the picture's

TICK_S = 0.25  # between the frames that are compared
THUMBNAIL = 14  # pixels across: enough for a hand, and too few for noise
CHANGE_PER_LOOK = 0.3  # as a share of the thumbnail's contrast. A hand that rises to the ear gives about 0.7
MAX_RATE, MAX_MEAN_RATE = 2.0, 0.75  # looks a second, at one moment and over a window
SPARE_LOOKS = 2  # beyond that mean, as a short clip may be all action


def upper_body(frame: np.ndarray, head: Heads) -> np.ndarray:
    """Cuts the uint8 square (SIDE, SIDE) around one head in a gray frame. It is black if the head is unknown."""
    if not head.known[0]:
        return np.zeros((SIDE, SIDE), np.uint8)
    side = int(np.clip(round(BODY_HEADS * head.size[0]), 1, 2 * max(frame.shape)))
    x, y = (head.centre[0] + (0, BELOW_HEAD * head.size[0]) - side / 2).round()
    square = cv2.warpAffine(frame, np.array([[1, 0, -x], [0, 1, -y]], float), (side, side), flags=cv2.INTER_NEAREST)
    return cv2.resize(square, (SIDE, SIDE), interpolation=cv2.INTER_AREA if side > SIDE else cv2.INTER_CUBIC)


def picture_records(pictures: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """Packs pictures as a server takes them."""
    return np.ascontiguousarray(pictures).reshape(-1).view([("patch", np.uint8, (SIDE, SIDE))])


def choose_looks(frames: np.ndarray, times: np.ndarray, heads: Heads) -> np.ndarray:
    """Returns the numbers of those frames (N, H, W) of a window that the model looks at.

    Each stretch between two ticks earns a share of a look by its length, and by how much the picture changes in it.
    """
    _, ticks = np.unique(times // TICK_S, return_index=True)
    ticks = np.union1d(ticks, len(times) - 1)
    change = np.array([_change(frames[before], frames[after], heads[[before]]) for before, after in pairwise(ticks)])
    seconds = np.diff(times[ticks]).clip(0, MAX_LOOK_GAP_S)
    for_time = seconds / MAX_LOOK_GAP_S
    for_change = np.minimum(change / CHANGE_PER_LOOK, MAX_RATE * seconds - for_time)
    spare = MAX_MEAN_RATE * seconds.sum() + SPARE_LOOKS - for_time.sum()
    if for_change.sum() > spare:
        for_change *= spare / for_change.sum()
    earned = np.r_[0, np.cumsum(for_time + for_change)]
    count = max(math.ceil(earned[-1]), 1)
    middles = (np.arange(count) + 0.5) * earned[-1] / count
    return np.unique(np.interp(middles, earned, ticks).round().astype(int))


def _change(before: np.ndarray, after: np.ndarray, head: Heads) -> float:
    first, second = (
        cv2.resize(upper_body(frame, head), (THUMBNAIL, THUMBNAIL), interpolation=cv2.INTER_AREA).astype(float)
        for frame in (before, after)
    )
    return np.abs(second - first).mean() / max(first.std(), 1)
