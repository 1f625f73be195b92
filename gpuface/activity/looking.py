"""Where and when the image-text model looks: at the driver's upper body, and more often while it moves."""

import math
from collections.abc import Callable, Sequence

import cv2
import numpy as np

from gpuface.core.activities import MAX_LOOK_GAP_S
from gpuface.core.types import Heads

SIDE = 224  # of a picture, in pixels
BODY_HEADS = 2.6  # the same in head sizes
BELOW_HEAD = 0.3  # head sizes from the head's centre down to the picture's

TICK_S = 0.25  # between the frames that are compared
THUMBNAIL = 14  # pixels across: enough for a hand, and too few for noise
CHANGE_PER_LOOK = 0.5  # as a share of the thumbnails' contrast
MAX_RATE, MAX_MEAN_RATE = 2.0, 1.0  # looks a second, at one moment and over a window


def upper_body(frame: np.ndarray, head: Heads) -> np.ndarray:
    """The uint8 square (SIDE, SIDE) around one head in a gray frame. It is black if the head is unknown."""
    if not head.known[0]:
        return np.zeros((SIDE, SIDE), np.uint8)
    side = int(np.clip(round(BODY_HEADS * head.size[0]), 1, 2 * max(frame.shape)))
    x, y = (head.centre[0] + (0, BELOW_HEAD * head.size[0]) - side / 2).round()
    square = cv2.warpAffine(frame, np.array([[1, 0, -x], [0, 1, -y]], float), (side, side), flags=cv2.INTER_NEAREST)
    return cv2.resize(square, (SIDE, SIDE), interpolation=cv2.INTER_AREA if side > SIDE else cv2.INTER_CUBIC)


def picture_records(pictures: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """Packs pictures as a server takes them."""
    return np.ascontiguousarray(pictures).reshape(-1).view([("patch", np.uint8, (SIDE, SIDE))])


def choose_looks(times: np.ndarray, picture: Callable[[int], np.ndarray]) -> np.ndarray:
    """The frames of one window to look at, given their times and a function from a frame's number to its picture.

    Each stretch between two ticks earns a share of a look by its length and by how much the picture changes in it.
    """
    _, ticks = np.unique(times // TICK_S, return_index=True)
    ticks = np.union1d(ticks, len(times) - 1)
    size = (THUMBNAIL, THUMBNAIL)
    thumbnails = np.array([cv2.resize(picture(tick), size, interpolation=cv2.INTER_AREA) for tick in ticks], float)
    contrast = np.maximum(thumbnails.std((1, 2), keepdims=True), 1)
    change = np.abs(np.diff(thumbnails / contrast, axis=0)).mean((1, 2))

    seconds = np.diff(times[ticks]).clip(0, MAX_LOOK_GAP_S)
    for_time = seconds / MAX_LOOK_GAP_S
    for_change = np.minimum(change / CHANGE_PER_LOOK, MAX_RATE * seconds - for_time)
    spare = MAX_MEAN_RATE * seconds.sum() - for_time.sum()
    if for_change.sum() > spare:
        for_change *= spare / for_change.sum()
    earned = np.r_[0, np.cumsum(for_time + for_change)]
    count = max(math.ceil(earned[-1]), 1)
    middles = (np.arange(count) + 0.5) * earned[-1] / count
    return np.unique(np.interp(middles, earned, ticks).round().astype(int))
