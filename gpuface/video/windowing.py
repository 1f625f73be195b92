"""A clip as overlapping windows of frames, in memory that does not grow with its length."""

import math
import weakref
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuface.video.clip import TimedPictures, Video, VideoInfo
from gpuface.video.picture import Picture, View

if TYPE_CHECKING:
    import torch

USUAL_SECONDS = 40.0
USUAL_FRAMES = 640  # those seconds at a little over 15 frames/s
MAX_HALVINGS = 5
MAX_FRAMES = 1200  # margins included; only a variable rate or a broken clock reaches this
MAX_BYTES = 112 << 20  # with what a short clip keeps, this holds a worker under 1.1 GB


class Scratch:
    """Memory for frames that is used again from clip to clip, as fresh pages cost a short clip a tenth more.

    It keeps at most one block of `size` bytes between uses. Pages left unused cost nothing.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._spare: deque[np.ndarray] = deque(maxlen=1)

    def take(self, *shape: int) -> np.ndarray:
        """Returns an uninitialised uint8 array. Its block is spare again once no view of it is left."""
        if (count := math.prod(shape)) > self._size:
            return np.empty(shape, np.uint8)
        try:
            block = self._spare.pop()
        except IndexError:
            block = np.empty(self._size, np.uint8)
        flat = np.frombuffer(block.data, np.uint8, count)  # views refer to this, not to the block
        weakref.finalize(flat, self._spare.append, block)
        return flat.reshape(shape)


_scratch = Scratch(MAX_BYTES)


@dataclass(frozen=True)
class Window:
    pixels: "torch.Tensor"  # uint8 (T, h, w), valid until the next window
    times: np.ndarray  # float64 (T,)
    core: slice  # the frames that belong to this window; the rest is overlap
    close_up: "torch.Tensor | None" = None  # the same frames in a second view, if one was asked for


def window_seconds(info: VideoInfo) -> float:
    """Returns 40 s, halved for high frame rates, so that every multiple is exact in floating point."""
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
    """Yields windows between multiples of `window_seconds`. Their cores hold each frame in [start_s, stop_s) once.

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

        pixels = queue.pixels(length)
        yield Window(pixels[0], np.array(times[:length]), slice(begin, end), pixels[1] if close_up else None)
        begin = end


class _Queue:
    """A buffer of frames (capacity, h, w) for each view. A frame goes from the decoder's memory there in one step."""

    def __init__(self, pictures: TimedPictures, views: list[View], capacity: int, device: "str | torch.device") -> None:
        import torch

        self.times: list[float] = []  # of the frames in the buffers
        self._pictures, self._views = pictures, views
        self._next = next(pictures, None)
        self._buffers: list[Any]
        if torch.device(device).type == "cuda" and self._next and isinstance(self._next[1].luma, torch.Tensor):
            self._buffers = [torch.empty((capacity, *view.shape), dtype=torch.uint8, device=device) for view in views]
        else:
            ends = np.cumsum([capacity * math.prod(view.shape) for view in views])
            blocks = np.split(_scratch.take(ends[-1]), ends[:-1])
            self._buffers = [block.reshape(-1, *view.shape) for view, block in zip(views, blocks, strict=True)]

    def pixels(self, count: int) -> list["torch.Tensor"]:
        import torch

        return [(torch.from_numpy(each) if isinstance(each, np.ndarray) else each)[:count] for each in self._buffers]

    def time_at(self, index: int) -> float:
        if index < len(self.times):
            return self.times[index]
        return self._next[0] if self._next else math.inf

    def lead_in(self, before_s: float, limit: int) -> int:
        """Takes the last `limit` frames before a time, and returns their number."""
        last: deque[tuple[float, Picture]] = deque(maxlen=limit)
        while self._next and self._next[0] < before_s:
            last.append(self._next)
            self._next = next(self._pictures, None)
        for time_s, picture in last:
            self._append(time_s, picture)
        return len(last)

    def fill(self, before_s: float, limit: int) -> int:
        """Takes frames up to a time or a total number, and returns the index at which either is reached."""
        while self._next and self._next[0] < before_s and len(self.times) < limit:
            self._append(*self._next)
            self._next = next(self._pictures, None)
        return min(bisect_left(self.times, before_s), limit)

    def drop(self, count: int) -> None:
        """Forgets the first frames, and moves the rest to the front."""
        if count:
            for buffer in self._buffers:
                rest = buffer[count : len(self.times)]
                buffer[: len(rest)] = rest if isinstance(rest, np.ndarray) else rest.clone()  # the two may overlap
            del self.times[:count]

    def _append(self, time_s: float, picture: Picture) -> None:
        for view, buffer in zip(self._views, self._buffers, strict=True):
            if isinstance(buffer, np.ndarray):
                picture.render(view, buffer[len(self.times)])
            else:
                buffer[len(self.times)] = picture.render_tensor(view)
        self.times.append(time_s)
