"""A clip as overlapping windows of frames, in memory that does not grow with its length."""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from gpuface.video.clip import TimedPictures, Video, VideoInfo
from gpuface.video.picture import Picture
from gpuface.video.scratch import Scratch
from gpuface.video.view import View

if TYPE_CHECKING:
    import torch


USUAL_SECONDS = 40.0
USUAL_FRAMES = 640  # those seconds at a little over 15 frames/s
MAX_HALVINGS = 5
MAX_FRAMES = 1200  # margins included; only a variable rate or a broken clock reaches this
MAX_BYTES = 112 << 20  # with what a short clip keeps, this holds a worker under 1.1 GB

_scratch = Scratch(MAX_BYTES)


@dataclass(frozen=True)
class Window:
    pixels: "torch.Tensor"  # uint8 (T, h, w), valid until the next window
    times: np.ndarray  # float64 (T,)
    core: slice  # the frames that belong to this window; the rest is overlap
    close_up: "torch.Tensor | None" = None  # the same frames in a second view, if one was asked for


def window_seconds(info: VideoInfo) -> float:
    """40 s, halved for high frame rates, so that every multiple is exact in floating point."""
    halvings = math.ceil(math.log2(USUAL_SECONDS * info.fps / USUAL_FRAMES))
    return USUAL_SECONDS / 2 ** min(max(halvings, 0), MAX_HALVINGS)


def windows(
    video: Video,
    view: View,
    device: "str | torch.device",
    margin_s: float,
    start_s: float = 0.0,
    stop_s: float = math.inf,
    close_up: View | None = None,
) -> Iterator[Window]:
    """Windows between multiples of `window_seconds`; their cores hold each frame in [start_s, stop_s) once.

    Frames that are born on a GPU gather on `device`, and all others in main memory. A window with more frames than
    the buffer holds comes in pieces, counted from its own first frame, so that cutting a clip at those multiples
    never changes a window.
    """
    video.check(view)
    views = [view, close_up] if close_up else [view]
    frame_bytes = sum(math.prod(each.shape) for each in views)
    capacity = max(6, min(MAX_FRAMES, MAX_BYTES // frame_bytes))
    margin_frames = min(capacity // 6, int(2 * margin_s * video.info.fps) + 1)  # twice, for a rate that varies
    core_frames = capacity - 2 * margin_frames
    span_s = window_seconds(video.info)

    queue = _Queue(video.pictures(start_s - margin_s, stop_s + margin_s), views, capacity, device)
    times = queue.times
    begin = queue.lead_in(start_s, margin_frames)
    while (first_s := queue.time_at(begin)) < stop_s:
        grid_s = first_s // span_s * span_s
        opens_s = max(grid_s, start_s)
        closes_s = min(grid_s + span_s, stop_s)
        is_later_piece = begin > 0 and times[begin - 1] >= opens_s
        if is_later_piece:
            opens_s = first_s

        stale = max(bisect_left(times, opens_s - margin_s), begin - margin_frames)
        queue.drop(stale)
        begin -= stale
        end = queue.fill(closes_s, begin + core_frames)
        length = queue.fill(min(closes_s, queue.time_at(end)) + margin_s, end + margin_frames)

        pixels = [buffer.first(length) for buffer in queue.buffers]
        yield Window(pixels[0], np.array(times[:length]), slice(begin, end), pixels[1] if close_up else None)
        begin = end


class _Queue:
    """The frames in the buffers, and the next one, which is not yet."""

    def __init__(self, pictures: TimedPictures, views: list[View], capacity: int, device: "str | torch.device") -> None:
        import torch

        from gpuface.video.buffers import DeviceBuffer, HostBuffer

        self.times: list[float] = []
        self._pictures = pictures
        self._next = next(pictures, None)
        self.buffers: list[DeviceBuffer | HostBuffer]
        device = torch.device(device)
        if device.type == "cuda" and self._next and isinstance(self._next[1].luma, torch.Tensor):
            self.buffers = [DeviceBuffer(view, capacity, device) for view in views]
        else:
            ends = np.cumsum([capacity * math.prod(view.shape) for view in views])
            blocks = np.split(_scratch.take(ends[-1]), ends[:-1])
            self.buffers = [HostBuffer(view, block) for view, block in zip(views, blocks, strict=True)]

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
        for time_s, picture in last:
            self._append(time_s, picture)
        return len(last)

    def fill(self, before_s: float, limit: int) -> int:
        """Take frames up to a time or a total number; returns the index at which either is reached."""
        while self._next and self._next[0] < before_s and len(self.times) < limit:
            self._append(*self._next)
            self._next = next(self._pictures, None)
        return min(bisect_left(self.times, before_s), limit)

    def drop(self, count: int) -> None:
        if count:
            for buffer in self.buffers:
                buffer.shift(count, len(self.times))
            del self.times[:count]

    def _append(self, time_s: float, picture: Picture) -> None:
        for buffer in self.buffers:
            buffer.put(len(self.times), picture)
        self.times.append(time_s)
