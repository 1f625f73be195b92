"""Notices what FFmpeg passes over in silence: a file cut short, skipped packets, frames built on damaged data."""

import os
from bisect import bisect_left, bisect_right, insort
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

import av
from av import Packet, VideoFrame
from av.container import InputContainer
from av.video.frame import PictureType
from av.video.stream import VideoStream

from gpuface.video.clock import REORDER_FRAMES

DAMAGED = "damaged data"
ENDS_EARLY = "the frames end before the header says they do"
MAX_HEADER_BYTES = 256  # between two packets of Matroska or FLV
JOIN_PACKETS = 3  # where recordings are joined, FFmpeg's flag comes at most this long before the clock restarts
END_TOLERANCE_S = 0.1
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")

Note = Callable[[str, float | None], None]  # takes what is wrong, and the stamp near which it is


def missing_bytes(path: Path, kind: str, stream: VideoStream) -> int:
    """Says by how much the file is shorter than its own structure says: negative if longer, 0 if it does not say."""
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        head = file.read(4096)
        if kind == "mov" and len(stream.index_entries):
            last = stream.index_entries[len(stream.index_entries) - 1]
            return max(0, last.pos + last.size - size)
        if kind == "avi":
            return max(0, _riff_end(file) - size)
        if kind == "matroska":
            return (_segment_end(head) or size) - size
        if kind == "asf":
            return max(0, _asf_field(head, 40, 8) - size)
        if kind == "mpegts" and head[0:1] == head[188:189] == head[376:377] == b"G":
            return -size % 188
    return 0


def _asf_field(head: bytes, offset: int, length: int) -> int:
    """A number from an ASF header's file properties, or 0."""
    at = head.find(_ASF_FILE_PROPERTIES)
    return 0 if at < 0 else int.from_bytes(head[at + offset : at + offset + length], "little")


def _riff_end(file: BinaryIO) -> int:
    """An AVI is a row of RIFF chunks of about 1 GB."""
    end = file.seek(0)
    while (header := file.read(8))[:4] == b"RIFF" and header[4:] != b"\xff" * 4:  # all ones: written to a pipe
        end = file.seek(end + 8 + int.from_bytes(header[4:], "little"))
    return end


def _segment_end(head: bytes) -> int | None:
    at = head.find(b"\x18\x53\x80\x67") + 4
    if not 4 <= at < len(head) or not head[at]:
        return None
    length = 9 - head[at].bit_length()  # EBML: leading zeros count the bytes of the number
    unknown = (1 << 7 * length) - 1
    size = int.from_bytes(head[at : at + length]) & unknown
    return None if size == unknown else at + length + size


def watched_packets(
    path: Path, kind: str, container: InputContainer, stream: VideoStream, note: Note
) -> Iterator[Packet]:
    """Yields the stream's packets, and notes those that FFmpeg's demuxers skip without an error.

    A jump in time alone is no loss, as frame rates vary. It counts together with bytes that are not as they should be.
    """
    if kind in ("matroska", "flv"):
        packets = _with_skipped_bytes(container, stream, note)
    elif kind in ("mpegts", "mpeg", "asf"):
        packets = _with_lost_sync(container.demux(stream), path, kind, note)
    elif kind == "avi":
        packets = _with_count(container.demux(stream), stream.frames, note)
    else:
        packets = container.demux(stream)
    return _with_flags(packets, JOIN_PACKETS if kind == "mpegts" else 0, note)


def _with_flags(packets: Iterator[Packet], patience: int, note: Note) -> Iterator[Packet]:
    """Notes packets that FFmpeg flags, unless the clock restarts right after: that is a join of two recordings."""
    flagged: Packet | None = None
    wait = 0
    for packet in packets:
        if flagged is None:
            if packet.is_corrupt:
                flagged, wait = packet, patience
        elif packet.dts is not None and flagged.dts is not None and packet.dts < flagged.dts:
            flagged = None
        if flagged is not None and ((wait := wait - 1) < 0 or not packet.size):
            note(DAMAGED, flagged.pts)
            flagged = None
        yield packet


def _with_count(packets: Iterator[Packet], stated: int, note: Note) -> Iterator[Packet]:
    """Notes if an AVI ends early. Its stamps number its chunks, of which the empty ones give no packet."""
    last, longest_step = None, 1
    for packet in packets:
        if packet.dts is not None:
            last, longest_step = packet.dts, max(longest_step, 0 if last is None else packet.dts - last)
        yield packet
    if last is not None and last + longest_step < stated:
        note(ENDS_EARLY, last)


def _with_skipped_bytes(container: InputContainer, stream: VideoStream, note: Note) -> Iterator[Packet]:
    """Notes bytes between packets that should adjoin. All streams are read, to account for every byte."""
    end = latest = None
    skipped, reached_s, longest_step = False, 0.0, 0
    tick_s = [float(other.time_base or 0) for other in container.streams]
    for packet in container.demux():
        if packet.pos is not None:
            skipped |= end is not None and packet.pos > end + MAX_HEADER_BYTES
            end = max(end or 0, packet.pos) + packet.size  # laced packets share one position
        if packet.pts is not None:
            reached_s = max(reached_s, (packet.pts + (packet.duration or 0)) * tick_s[packet.stream_index])
        if packet.stream is not stream:
            continue
        if packet.pts is not None:
            step = 0 if latest is None else packet.pts - latest
            if skipped and step > 1.5 * (packet.duration or longest_step):
                note(DAMAGED, latest)
            latest, skipped, longest_step = max(latest or 0, packet.pts), False, max(longest_step, step)
        yield packet
    if (container.duration or 0) / av.time_base > reached_s + longest_step * tick_s[stream.index] + END_TOLERANCE_S:
        note(ENDS_EARLY, latest)


def _with_lost_sync(packets: Iterator[Packet], path: Path, kind: str, note: Note) -> Iterator[Packet]:
    """Notes broken blocks at a gap in time, for formats made of equal blocks. Not every packet has a position."""
    checked = stamp = gap_at = None
    for packet in packets:
        if packet.dts is not None:
            if gap_at is None and stamp is not None and packet.dts - stamp > 1.5 * (packet.duration or 0):
                gap_at = stamp
            stamp = packet.dts
        if packet.pos is not None:
            if gap_at is not None and checked is not None and not _in_sync(path, kind, checked, packet.pos):
                note(DAMAGED, gap_at)
            checked, gap_at = packet.pos, None
        yield packet


def _in_sync(path: Path, kind: str, start: int, stop: int) -> bool:
    """Whether the blocks from one position to another carry the mark that the file's first blocks do."""
    with path.open("rb") as file:
        head = file.read(1 << 15)
        if kind == "asf":  # the blocks follow the header object and 50 bytes of the data object
            layouts = [(int.from_bytes(head[16:24], "little") + 50, _asf_field(head, 92, 4), b"\x82")]
        elif kind == "mpeg":
            layouts = [(3, 2048, b"\xba")]
        else:
            layouts = [(0, 188, b"G"), (4, 192, b"G"), (0, 204, b"G")]
        for first, size, mark in layouts:
            if size and head[first::size].startswith(mark * 3):
                file.seek(max(first, start + (first - start) % size))
                return not file.read(min(max(0, stop + 1 - file.tell()), 1 << 24))[::size].strip(mark)
    return True


class _Position(NamedTuple):
    """The numbers, in the order of decoding, of a packet and of the two key frames before it."""

    own: int
    key: int
    key_before: int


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
        """Marks each frame that a packet, or the end, gave with the first and last packet that it needs whole."""
        self._decoding = self._decoding + 1 if packet is None else cast(_Position, packet.opaque).own
        for frame in frames:
            position = frame.opaque if isinstance(frame.opaque, _Position) else self._read
            if frame.is_corrupt:
                insort(self._spoilt, position.own)
            if position.own == position.key:
                self._key_shown = position.key
            # In an open GOP, frames shown before the key frame lean on the group before.
            first_needed = position.key if position.key <= self._key_shown else position.key_before
            frame.opaque = first_needed, self._decoding

    def sound_only(self, stamped: Iterator[tuple[float, VideoFrame]]) -> Iterator[tuple[float, VideoFrame]]:
        """A B-frame waits for the later frame that it is predicted from, whose damage shows only then."""
        held: deque[tuple[float, VideoFrame]] = deque()
        for item in chain(stamped, [None]):
            if item:
                held.append(item)
            while len(held) > (REORDER_FRAMES if item and item[1].pict_type == PictureType.B else 0):
                oldest = held.popleft()
                if not self._spoilt or self._is_whole(oldest[1]):
                    yield oldest

    def _is_whole(self, frame: VideoFrame) -> bool:
        first, last = cast(tuple[int, int], frame.opaque)
        return bisect_left(self._spoilt, first) == bisect_right(self._spoilt, last)
