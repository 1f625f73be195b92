"""Packets of a video stream, with a watch for the ones that FFmpeg's demuxers skip without an error.

A jump in time alone is no loss, as frame rates vary. It counts together with bytes that are not what they should be.
"""

from collections.abc import Callable, Iterator
from pathlib import Path

import av
from av import Packet
from av.container import InputContainer
from av.video.stream import VideoStream

from gpuface.video.container import asf_field, format_of

DAMAGED = "damaged data"
ENDS_EARLY = "the frames end before the header says they do"
MAX_HEADER_BYTES = 256  # between two packets of Matroska or FLV
JOIN_PACKETS = 3  # where recordings are joined, FFmpeg's flag comes at most this long before the clock restarts
END_TOLERANCE_S = 0.1

Note = Callable[[str, float | None], None]


def watched_packets(path: Path, container: InputContainer, stream: VideoStream, note: Note) -> Iterator[Packet]:
    kind = format_of(container)
    if kind in ("matroska", "flv"):
        packets = _with_skipped_bytes(container, stream, note)
    elif kind in ("mpegts", "mpeg", "asf"):
        packets = _with_lost_sync(container.demux(stream), lambda *span: _in_sync(path, kind, *span), note)
    elif kind == "avi":
        packets = _with_count(container.demux(stream), stream.frames, note)
    else:
        packets = container.demux(stream)
    return _with_flags(packets, JOIN_PACKETS if kind == "mpegts" else 0, note)


def _with_flags(packets: Iterator[Packet], patience: int, note: Note) -> Iterator[Packet]:
    """FFmpeg's own flag, unless the clock restarts right after it: that is a join of two whole recordings."""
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
    """An AVI's stamps number its chunks. Empty ones, which hold a frame longer, give no packet."""
    last, longest_step = None, 1
    for packet in packets:
        if packet.dts is not None:
            last, longest_step = packet.dts, max(longest_step, 0 if last is None else packet.dts - last)
        yield packet
    if last is not None and last + longest_step < stated:
        note(ENDS_EARLY, last)


def _with_skipped_bytes(container: InputContainer, stream: VideoStream, note: Note) -> Iterator[Packet]:
    """For formats whose packets follow one another closely. All streams are read, to account for every byte."""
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


def _with_lost_sync(packets: Iterator[Packet], in_sync: Callable[[int, int], bool], note: Note) -> Iterator[Packet]:
    """For formats made of blocks of one size. Positions are those of blocks, and not every packet has one."""
    checked = stamp = gap_at = None
    for packet in packets:
        if packet.dts is not None:
            if gap_at is None and stamp is not None and packet.dts - stamp > 1.5 * (packet.duration or 0):
                gap_at = stamp
            stamp = packet.dts
        if packet.pos is not None:
            if gap_at is not None and checked is not None and not in_sync(checked, packet.pos):
                note(DAMAGED, gap_at)
            checked, gap_at = packet.pos, None
        yield packet


def _in_sync(path: Path, kind: str, start: int, stop: int) -> bool:
    """Whether the blocks from one position to another carry the mark that the file's first blocks do."""
    with path.open("rb") as file:
        head = file.read(1 << 15)
        if kind == "asf":  # the blocks follow the header object and 50 bytes of the data object
            layouts = [(int.from_bytes(head[16:24], "little") + 50, asf_field(head, 92, 4), b"\x82")]
        elif kind == "mpeg":
            layouts = [(3, 2048, b"\xba")]
        else:
            layouts = [(0, 188, b"G"), (4, 192, b"G"), (0, 204, b"G")]
        for first, size, mark in layouts:
            if size and head[first::size].startswith(mark * 3):
                file.seek(max(first, start + (first - start) % size))
                return not file.read(min(max(0, stop + 1 - file.tell()), 1 << 24))[::size].strip(mark)
    return True
