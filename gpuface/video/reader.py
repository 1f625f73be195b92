"""One pass over a file with PyAV, which goes on past damage and notes it.

A container's timestamps may be missing, scrambled, stuck or reset. A clock turns them into times that rise.
"""

import heapq
import statistics
from bisect import bisect_left, bisect_right, insort
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar, cast

import av
from av import Packet, VideoFrame
from av.codec.hwaccel import HWAccel
from av.video.frame import PictureType

from gpuface.video.container import DAMAGED, format_of, open_stream, watched_packets

REORDER_FRAMES = 16  # the farthest that H.264 and HEVC move a frame
JUMP_S = 1.0  # a step back by more than this is a new clock, not jitter
NUDGE_S = 1e-6  # between frames with the same timestamp
DEFAULT_FPS = 25.0  # as in FFmpeg, where neither the file nor the user gives a rate

MAX_DEMUX_ERRORS = 100  # in a row


class Stamped(Protocol):
    @property
    def pts(self) -> int | None: ...


Frame = TypeVar("Frame", bound=Stamped)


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

    def stamp(self, frames: Iterable[Frame], on_jump: Callable[[float], None]) -> Iterator[tuple[float, Frame]]:
        """Yields the frames in their order, each with a stamp above the one before."""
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


class _Position(NamedTuple):
    """The numbers, in the order of decoding, of a packet and of the two key frames before it."""

    own: int
    key: int
    key_before: int


class _Needs(NamedTuple):
    """The packets that must all be whole for a frame to be right."""

    first: int
    last: int


class Soundness:
    """Tells which of one reader's frames were predicted from damaged data.

    FFmpeg fills a hole with pixels of other frames, and flags only the first frame that shows them. Those that follow,
    up to the next key frame, would give rows about another moment. So would frames that it held back when the damage
    came, as it may give them out of turn. Each packet carries its position to its frame, through the decoder.
    """

    def __init__(self) -> None:
        self._read = _Position(-1, -1, -1)
        self._decoding = self._key_shown = -1
        self._spoilt: list[float] = []

    def read(self, packet: Packet) -> None:
        own, key, key_before = self._read
        self._read = _Position(own + 1, own + 1, key) if packet.is_keyframe else _Position(own + 1, key, key_before)
        packet.opaque = self._read

    def lose_next(self) -> None:
        """Data is missing after the last packet read."""
        insort(self._spoilt, self._read.own + 0.5)

    def spoil(self, packet: Packet) -> None:
        insort(self._spoilt, cast(_Position, packet.opaque).own)

    def decoded(self, packet: Packet | None, frames: list[VideoFrame]) -> None:
        """Take in what the decoder gave for a packet, or at the end for none."""
        self._decoding = self._decoding + 1 if packet is None else cast(_Position, packet.opaque).own
        for frame in frames:
            position = frame.opaque if isinstance(frame.opaque, _Position) else self._read
            if frame.is_corrupt:
                insort(self._spoilt, position.own)
            if position.own == position.key:
                self._key_shown = position.key
            # In an open GOP, frames shown before the key frame lean on the group before.
            frame.opaque = _Needs(
                position.key if position.key <= self._key_shown else position.key_before, self._decoding
            )

    def sound_only(self, stamped: Iterator[tuple[float, VideoFrame]]) -> Iterator[tuple[float, VideoFrame]]:
        """A B-frame waits for the later frame that it is predicted from, whose damage shows only then."""
        held: deque[tuple[float, VideoFrame]] = deque()
        for item in chain(stamped, [None]):
            if item:
                held.append(item)
            while len(held) > (REORDER_FRAMES if item and item[1].pict_type == PictureType.B else 0):
                oldest = held.popleft()
                if not self._spoilt or self._is_whole(cast(_Needs, oldest[1].opaque)):
                    yield oldest

    def _is_whole(self, needs: _Needs) -> bool:
        return bisect_left(self._spoilt, needs.first) == bisect_right(self._spoilt, needs.last)


@dataclass(frozen=True)
class Fault:
    what: str
    stamp: float | None

    def describe(self, clock: Clock) -> str:
        if self.stamp is None or clock.counted:
            return self.what
        return f"{self.what} near {max(0.0, clock.seconds(self.stamp)):.1f} s"


class Reader:
    def __init__(self, path: Path, hwaccel: HWAccel | None = None, stream: int | None = None) -> None:
        self.path = path
        self.container, self.stream = open_stream(path, hwaccel, stream)
        self.codec = self.stream.codec_context
        self.codec.copy_opaque = True
        self.format = format_of(self.container)
        self.soundness = Soundness()
        self.fault: Fault | None = None  # the first one met

    def __enter__(self) -> "Reader":
        return self

    def __exit__(self, *_: object) -> None:
        self.container.close()

    def note(self, what: str, stamp: float | None) -> None:
        self.fault = self.fault or Fault(what, stamp)

    def _note_loss(self, what: str, stamp: float | None) -> None:
        self.note(what, stamp)
        self.soundness.lose_next()

    def seek(self, stamp: float) -> bool:
        """Goes to a key frame at or before `stamp`, as far as the container knows, and forgets all that was read."""
        self.soundness, self.fault = Soundness(), None
        self.codec.flush_buffers()
        try:
            self.container.seek(int(stamp), stream=self.stream)
        except av.FFmpegError:
            return False
        return True

    def packets(self) -> Iterator[Packet]:
        errors, stamp = 0, None
        while errors < MAX_DEMUX_ERRORS:
            try:
                for packet in watched_packets(self.path, self.container, self.stream, self._note_loss):
                    if packet.size:
                        errors, stamp = 0, packet.pts
                        self.soundness.read(packet)
                        if packet.is_corrupt and self.format != "mpegts":  # there, a join is flagged too
                            self.soundness.spoil(packet)
                        yield packet
                return
            except av.FFmpegError:
                errors += 1
                self._note_loss("unreadable data", stamp)

    def decode(self, packets: Iterable[Packet]) -> Iterator[VideoFrame]:
        last, longest_step = None, 0
        for packet in packets:
            for frame in self._decoded(packet):
                if frame.pts is not None and last is not None:
                    longest_step = max(longest_step, frame.pts - last)
                last = frame.pts
                yield frame
        for frame in self._decoded(None):
            # MPEG streams state no length. A cut shows as B-frames missing before the frames still held back.
            step = 0 if frame.pts is None or last is None else frame.pts - last
            if self.format in ("mpegts", "mpeg") and step > 1.5 * longest_step > 0:
                self.note("the file is cut short: frames are missing", last)
            last = frame.pts
            yield frame

    def _decoded(self, packet: Packet | None) -> list[VideoFrame]:
        try:
            frames = self.codec.decode(packet)
        except av.FFmpegError:
            self.note(DAMAGED, None if packet is None else packet.pts)
            if packet is not None:
                self.soundness.spoil(packet)
            return []
        for frame in frames:
            if frame.is_corrupt:
                self.note(DAMAGED, frame.pts)
        self.soundness.decoded(packet, frames)
        return frames
