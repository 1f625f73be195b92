"""A clip as overlapping windows of frames on the device, in memory that does not grow with its length."""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from gpuface.video.clip import Video, VideoInfo
from gpuface.video.picture import Picture
from gpuface.video.view import View

if TYPE_CHECKING:
    import torch

    from gpuface.video.buffers import FrameBuffer

USUAL_FRAMES = 640  # 20 s at a little over 30 frames/s
MAX_FRAMES = 1200  # margins included; only a variable rate or a broken clock reaches this
MAX_BYTES = 400 << 20


@dataclass(frozen=True)
class Window:
    pixels: "torch.Tensor"  # uint8 (T, h, w) on the device, valid until the next window
    times: np.ndarray  # float64 (T,)
    core: slice  # the frames that belong to this window; the rest is overlap


def window_seconds(info: VideoInfo) -> float:
    """20 s, halved for high frame rates, so that every multiple is exact in floating point."""
    return 20.0 / 2 ** min(4, max(0, math.ceil(math.log2(20 * info.fps / USUAL_FRAMES))))


def windows(
    video: Video,
    view: View,
    device: "str | torch.device",
    margin_s: float,
    start_s: float = 0.0,
    stop_s: float = math.inf,
) -> Iterator[Window]:
    """Windows between multiples of `window_seconds`; their cores hold each frame in [start_s, stop_s) once.

    One with more frames than the buffer holds comes in pieces, counted from its own first frame, so that cutting
    a clip at those multiples never changes a window.
    """
    from gpuface.video.buffers import frame_buffer

    video.check(view)
    span_s = window_seconds(video.info)
    capacity = max(6, min(MAX_FRAMES, MAX_BYTES // math.prod(view.shape)))
    margin_frames = capacity // 6
    core_frames = capacity - 2 * margin_frames

    queue = _Queue(video.pictures(start_s - margin_s, stop_s + margin_s), frame_buffer(view, capacity, device))
    times = queue.times
    begin = queue.lead_in(start_s, margin_frames)
    while (first_s := queue.time_at(begin)) < stop_s:
        grid_s = first_s // span_s * span_s
        opens_s = first_s if begin and times[begin - 1] >= max(grid_s, start_s) else max(grid_s, start_s)
        begin -= queue.drop(max(bisect_left(times, opens_s - margin_s), begin - margin_frames))
        closes_s = min(grid_s + span_s, stop_s)
        end = queue.fill(closes_s, begin + core_frames)
        length = queue.fill(min(closes_s, queue.time_at(end)) + margin_s, end + margin_frames)
        yield Window(queue.buffer.first(length), np.array(times[:length]), slice(begin, end))
        begin = end


class _Queue:
    """The frames in the buffer, and the next one, which is not yet."""

    def __init__(self, pictures: Iterator[tuple[float, Picture]], buffer: "FrameBuffer") -> None:
        self.buffer = buffer
        self.times: list[float] = []
        self._pictures = pictures
        self._next = next(pictures, None)

    def time_at(self, index: int) -> float:
        if index < len(self.times):
            return self.times[index]
        return self._next[0] if self._next else math.inf

    def lead_in(self, before_s: float, limit: int) -> int:
        """Take the last `limit` frames before a time; returns their number."""
        last: deque[tuple[float, Picture]] = deque(maxlen=limit)
        while self._next and self._next[0] < before_s:
            last.append(self._next)
            self._next = next(self._pictures, None)
        for item in last:
            self._append(*item)
        return len(last)

    def fill(self, before_s: float, limit: int) -> int:
        """Take frames up to a time or a total number; returns the index at which either is reached."""
        while self._next and self._next[0] < before_s and len(self.times) < limit:
            self._append(*self._next)
            self._next = next(self._pictures, None)
        return min(bisect_left(self.times, before_s), limit)

    def drop(self, count: int) -> int:
        if count:
            self.buffer.shift(count, len(self.times))
            del self.times[:count]
        return count

    def _append(self, time_s: float, picture: Picture) -> None:
        self.buffer.put(len(self.times), picture)
        self.times.append(time_s)
