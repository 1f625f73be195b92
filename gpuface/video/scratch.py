"""Large arrays for frames, whose memory is used again from clip to clip. Fresh pages cost a short clip a tenth more."""

import math
import weakref
from collections import deque

import numpy as np


class Scratch:
    """Keeps at most one block of `size` bytes between uses. Pages left unused cost nothing."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._spare: deque[np.ndarray] = deque(maxlen=1)

    def take(self, *shape: int) -> np.ndarray:
        """An uninitialised uint8 array. Its block is spare again once no view of it is left."""
        if (count := math.prod(shape)) > self._size:
            return np.empty(shape, np.uint8)
        try:
            block = self._spare.pop()
        except IndexError:
            block = np.empty(self._size, np.uint8)
        flat = np.frombuffer(block.data, np.uint8, count)  # views refer to this, not to the block
        weakref.finalize(flat, self._spare.append, block)
        return flat.reshape(shape)
