"""Turns a container's timestamps, which may be missing, scrambled, stuck or reset, into times that rise."""

import heapq
import statistics
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import TypeVar

from av import Packet, VideoFrame

REORDER_FRAMES = 16  # the farthest that H.264 and HEVC move a frame
JUMP_S = 1.0  # a step back by more than this is a new clock, not jitter
NUDGE_S = 1e-6  # between frames with the same timestamp
DEFAULT_FPS = 25.0  # as in FFmpeg, where neither the file nor the user gives a rate

Frame = TypeVar("Frame", bound=VideoFrame | Packet)


@dataclass(frozen=True)
class Clock:
    """Stamps are in the container's ticks, so that a time is one exact division, the same in every part of a clip."""

    ticks_per_s: float
    fps: float
    counted: bool = False  # the stamps are missing or useless: frames are 1 / fps apart
    scrambled: bool = False  # the stamps may follow the order of decoding, not of showing
    origin: float = 0  # the first frame's stamp

    @classmethod
    def measure(cls, stamps: list[int | None], ticks_per_s: float, rates: list[float], reorders: bool) -> "Clock":
        """Judges by the stamps of the first packets and the frame rates that the file states, most trusted first."""
        known = [stamp for stamp in stamps if stamp is not None]
        steps = [later - earlier for earlier, later in pairwise(sorted(set(known)))]
        counted = 2 * len(set(known)) <= len(known) or not known
        if steps and not counted and len(known) == len(stamps):
            measured = ticks_per_s / statistics.median(steps)
            rates = [rate for rate in rates if abs(rate / measured - 1) < 0.05] or [measured]
        elif counted:
            rates = [rate for rate in rates if rate < 1000]  # else it is only the time base
        scrambled = reorders and not counted and known == sorted(known)
        return cls(ticks_per_s, rates[0] if rates else DEFAULT_FPS, counted, scrambled)

    def seconds(self, stamp: float) -> float:
        return (stamp - self.origin) / self.ticks_per_s

    def ticks(self, time_s: float) -> float:
        return self.origin + time_s * self.ticks_per_s

    def stamp(
        self, frames: Iterable[Frame], on_jump: Callable[[float], None] = lambda _: None
    ) -> Iterator[tuple[float, Frame]]:
        """Yields the frames in their order, each with a stamp above the one before. `on_jump` hears of each restart."""
        period = self.ticks_per_s / self.fps
        if self.counted:
            return ((number * period, frame) for number, frame in enumerate(frames))
        stamped = _filled(frames, period)
        return self._rising(_sorted(stamped) if self.scrambled else stamped, period, on_jump)

    def _rising(
        self, stamped: Iterator[tuple[float, Frame]], period: float, on_jump: Callable[[float], None]
    ) -> Iterator[tuple[float, Frame]]:
        jump, offset, last = JUMP_S * self.ticks_per_s, 0.0, None
        for current, following in pairwise(chain(stamped, [None])):
            assert current is not None
            stamp = current[0] + offset
            if last is not None:
                expected = last + period
                if abs(stamp - expected) > jump and following and 0 < following[0] + offset - last < jump:
                    stamp = (last + following[0] + offset) / 2  # one wrong stamp between two right ones
                elif stamp < last - jump:
                    on_jump(last)
                    offset, stamp = offset + expected - stamp, expected
                stamp = max(stamp, last + NUDGE_S * self.ticks_per_s)
            last = stamp
            yield stamp, current[1]


def _filled(frames: Iterable[Frame], period: float) -> Iterator[tuple[float, Frame]]:
    stamp = -period
    for frame in frames:
        stamp = stamp + period if frame.pts is None else frame.pts
        yield stamp, frame


def _sorted(stamped: Iterator[tuple[float, Frame]]) -> Iterator[tuple[float, Frame]]:
    """The decoder's order of frames is right, and so is the set of stamps: deal the stamps out again in order."""
    frames: deque[Frame] = deque()
    stamps: list[float] = []
    dealt = float("-inf")
    for stamp, frame in stamped:
        if stamp < dealt:  # a reset clock must not mix with the old one
            yield from zip(sorted(stamps), frames, strict=True)
            frames, stamps, dealt = deque(), [], float("-inf")
        elif len(frames) > REORDER_FRAMES:
            dealt = heapq.heappop(stamps)
            yield dealt, frames.popleft()
        frames.append(frame)
        heapq.heappush(stamps, stamp)
    yield from zip(sorted(stamps), frames, strict=True)
