"""Which frames were predicted from damaged data.

FFmpeg fills a hole with pixels of other frames, and flags only the first frame that shows them. Those that follow,
up to the next key frame, would give rows about another moment. So would frames that it held back when the damage
came, as it may give them out of turn.
"""

from bisect import bisect_left, bisect_right, insort
from collections import deque
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple, cast

from av import Packet, VideoFrame
from av.video.frame import PictureType

from gpuface.video.clock import REORDER_FRAMES


class _Place(NamedTuple):
    """Numbers of packets, in the order of decoding."""

    own: int
    key: int
    key_before: int


class _Needs(NamedTuple):
    """The packets that must all be whole for a frame to be right."""

    first: int
    last: int


class Soundness:
    """Follows one reader. Each packet carries its place to its frame, through the decoder."""

    def __init__(self) -> None:
        self._read = _Place(-1, -1, -1)
        self._decoding = self._key_shown = -1
        self._spoilt: list[float] = []

    def read(self, packet: Packet) -> None:
        own, key, key_before = self._read
        self._read = _Place(own + 1, own + 1, key) if packet.is_keyframe else _Place(own + 1, key, key_before)
        packet.opaque = self._read

    def lose_next(self) -> None:
        """Data is missing after the last packet read."""
        insort(self._spoilt, self._read.own + 0.5)

    def spoil(self, packet: Packet) -> None:
        insort(self._spoilt, cast(_Place, packet.opaque).own)

    def decoded(self, packet: Packet | None, frames: list[VideoFrame]) -> None:
        """Take in what the decoder gave for a packet, or at the end for none."""
        self._decoding = self._decoding + 1 if packet is None else cast(_Place, packet.opaque).own
        for frame in frames:
            place = frame.opaque if isinstance(frame.opaque, _Place) else self._read
            if frame.is_corrupt:
                insort(self._spoilt, place.own)
            if place.own == place.key:
                self._key_shown = place.key
            # In an open GOP, frames shown before the key frame lean on the group before.
            frame.opaque = _Needs(place.key if place.key <= self._key_shown else place.key_before, self._decoding)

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
