"""Pictures that are stuck on an earlier one, as when a camera freezes or a recorder fills a dropout with copies.

A live picture changes even if nothing moves, by its sensor's noise. A copy doesn't, and if it is encoded again, it
changes only at the encoder's key frames.
"""

import cv2
import numpy as np

from gpuface.core.types import Heads

SAMPLED_ROWS = 16  # at least, of the view, are compared
MAX_CHANGED_SHARE = 0.1  # of the view's pixels in a copy, which an encoder may go on refining
MAX_SETTLED_SHARE = 0.01  # the same once it has settled, which leaves room for a burned-in clock
MAX_HEAD_CHANGE = 0.15  # mean gray levels in a copy
HEAD_CELLS = 8  # across a head; averaging over such a cell removes a key frame's coding noise, but not a movement
MAX_RECODED_CHANGE = 2.0  # mean gray levels of those cells
MAX_RECODED_FRAMES = 2  # a key frame, and the next, in which the encoder may still be catching up
MIN_COPIES_S = 0.3  # without a break; video that was merely raised to a higher rate repeats each frame for less
MIN_FROZEN_S = 0.45  # just under the shortest long closure


def frozen_frames(frames: np.ndarray, times: np.ndarray, heads: Heads) -> np.ndarray:
    """Marks the frozen ones (T,) among uint8 frames (T, H, W). The picture that they repeat is not itself frozen."""
    changed_share = _changed_share(frames)
    is_copy = _copies(frames, changed_share, heads)
    frozen = np.zeros(len(frames), bool)
    is_held = np.zeros(len(frames), bool)
    for first, stop in _runs(is_copy):
        is_held[first:stop] = times[stop - 1] - times[first - 1] >= MIN_COPIES_S
    if not is_held.any():
        return frozen

    is_same = is_copy.copy()
    for first, stop in _runs(~is_copy):
        if first > 0 and stop < len(frames) and stop - first <= MAX_RECODED_FRAMES:
            is_same[first:stop] = all(_is_recoded(frames, frame, heads) for frame in range(first, stop))
    for first, stop in _runs(is_same):
        is_long = is_held[first:stop].any() and times[stop - 1] - times[first - 1] >= MIN_FROZEN_S
        # Hard compression all but stills a driver who sits still, yet a few pixels change in every frame.
        frozen[first:stop] = is_long and np.quantile(changed_share[first:stop], 0.25) < MAX_SETTLED_SHARE
    return frozen


def _changed_share(frames: np.ndarray) -> np.ndarray:
    """Returns each frame's share (T,) of pixels that differ from the frame before. The first frame has 1."""
    step = max(frames.shape[1] // SAMPLED_ROWS - 1, 0) | 1  # odd, so that the rows cover a codec's blocks evenly
    sampled = frames[:, step // 2 :: step].reshape(len(frames), -1)
    changed = np.array(list(map(np.count_nonzero, sampled[1:] != sampled[:-1])))  # along an axis, it is far slower
    return np.r_[1, changed / sampled.shape[1]]


def _copies(frames: np.ndarray, changed_share: np.ndarray, heads: Heads) -> np.ndarray:
    """Marks the frames (T,) that repeat the one before."""
    is_copy = changed_share < MAX_CHANGED_SHARE
    # Compression can leave all of a dark cabin unchanged but for the driver.
    for frame in np.flatnonzero(is_copy & heads.known).tolist():
        before, after = _head_pair(frames, frame, heads)
        is_copy[frame] = cv2.norm(before, after, cv2.NORM_L1) / before.size < MAX_HEAD_CHANGE
    return is_copy


def _is_recoded(frames: np.ndarray, frame: int, heads: Heads) -> bool:
    before, after = _head_pair(frames, frame, heads).astype(np.float32)
    cells = cv2.resize(after - before, (HEAD_CELLS, HEAD_CELLS), interpolation=cv2.INTER_AREA)
    return bool(np.abs(cells).mean() < MAX_RECODED_CHANGE)


def _head_pair(frames: np.ndarray, frame: int, heads: Heads) -> np.ndarray:
    """Returns the head's square (2, h, w) in the frame before and in this one. With no head it is the whole view."""
    rows = columns = slice(None)
    if np.isfinite(size := heads.size[frame]):
        x, y = heads.centre[frame].tolist()
        rows, columns = _span(y, size, frames.shape[1]), _span(x, size, frames.shape[2])
    return frames[frame - 1 : frame + 1, rows, columns]


def _span(centre: float, size: float, length: int) -> slice:
    """The span has at least one pixel, even for a head that lies outside the view."""
    first = int(min(max(centre - size / 2, 0), length - 1))
    return slice(first, first + int(size) + 1)


def _runs(mask: np.ndarray) -> np.ndarray:
    """Returns (R, 2): the first frame of each run of true ones, and the frame after its last."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
