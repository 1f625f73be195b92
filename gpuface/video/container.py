"""A video file's container: opening it, naming the cause when that fails, and noticing what is missing from it."""

import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import av
from av import Packet
from av.codec.hwaccel import HWAccel
from av.container import InputContainer
from av.stream import Discard, Disposition
from av.video.stream import VideoStream

from gpuface.core.errors import VideoError

MAX_PIXELS = 40_000_000  # 8K has 35 million

# Formats that hold their own data. Playlists, concat scripts and image sequences name other files or hosts.
# The sound formats are here so that such a file is called what it is.
CONTAINERS = "mov,matroska,avi,mpegts,mpeg,asf,flv,ogg,mxf,nut,rm,wtv,dv,dhav,ifv,ivf,gif,yuv4mpegpipe,wav,mp3,aac,flac"
RAW_STREAMS = ("h264", "hevc", "h263", "m4v", "mpegvideo", "vc1", "obu", "mjpeg", "jpeg_pipe", "mpjpeg")
FORMATS = ",".join([CONTAINERS, *RAW_STREAMS])
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")

DAMAGED = "damaged data"
ENDS_EARLY = "the frames end before the header says they do"
MAX_HEADER_BYTES = 256  # between two packets of Matroska or FLV
JOIN_PACKETS = 3  # where recordings are joined, FFmpeg's flag comes at most this long before the clock restarts
END_TOLERANCE_S = 0.1

Note = Callable[[str, float | None], None]


def open_stream(
    path: Path, hwaccel: HWAccel | None = None, number: int | None = None
) -> tuple[InputContainer, VideoStream]:
    """Opens the file and its video stream of that number, or else its largest, to decode on the calling thread."""
    # An AVI is best read by its index: counting its chunks would shift every time after a damaged one.
    container, stream = _open(path, hwaccel, number, {"fflags": "+sortdts"})
    if format_of(container) == "avi" and not has_whole_index(stream):
        container.close()
        return _open(path, hwaccel, number, {})
    return container, stream


def has_whole_index(avi_stream: VideoStream) -> bool:
    index, count = avi_stream.index_entries, len(avi_stream.index_entries)
    return count > 1 and 2 * index[count - 1].timestamp - index[count - 2].timestamp >= avi_stream.frames > 0


def _open(
    path: Path, hwaccel: HWAccel | None, number: int | None, options: dict[str, str]
) -> tuple[InputContainer, VideoStream]:
    try:
        if not stat.S_ISREG(path.stat().st_mode):  # a pipe would block for ever
            raise VideoError("not a regular file")
        path.open("rb").close()  # so that FFmpeg's errors are about the content alone
    except OSError as error:
        raise VideoError(f"cannot read the file: {error.strerror}") from None
    try:
        container = av.open(
            str(path.absolute()),  # FFmpeg reads a relative name with a colon as a URL
            container_options=options | {"protocol_whitelist": "file", "format_whitelist": FORMATS},
            hwaccel=hwaccel,
            metadata_errors="ignore",
        )
    except (av.FFmpegError, RuntimeError) as error:
        raise VideoError(f"NVDEC did not start: {error}" if hwaccel else _why_unreadable(path)) from None
    try:
        return container, _video_stream(container, number)
    except VideoError:
        container.close()
        raise


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise VideoError(f"frames of {width}×{height} are over the limit of {MAX_PIXELS // 10**6} million pixels")


def stream_numbers(container: InputContainer) -> tuple[int, ...]:
    """The video streams that can be decoded, largest first. They count from 0, as in FFmpeg's `0:v:1`."""
    streams = container.streams.video
    moving = [number for number, stream in enumerate(streams) if not stream.disposition & Disposition.attached_pic]
    if not moving:
        raise VideoError("no video stream" + (", only audio" if container.streams.audio else ""))
    known = [number for number in moving if streams[number].codec_context]
    if not known:
        raise VideoError("the video's codec is unknown")
    return tuple(sorted(known, key=lambda number: -streams[number].width * streams[number].height))


def states_no_rate(container: InputContainer, stream: VideoStream) -> bool:
    """True for a raw stream whose own headers give no frame rate. FFmpeg would call it 25 frames/s."""
    return format_of(container) in RAW_STREAMS and not stream.codec_context.framerate


def _video_stream(container: InputContainer, number: int | None) -> VideoStream:
    numbers = stream_numbers(container)
    if number is not None and number not in numbers:
        listed = " and ".join(map(str, sorted(numbers)))
        raise VideoError(f"view.stream is {number}, but the file's video streams are numbered {listed}")
    stream = container.streams.video[numbers[0] if number is None else number]
    check_size(stream.codec_context.width, stream.codec_context.height)
    if format_of(container) == "mov":  # there, the other streams' bytes are then not even read
        for other in container.streams:
            other.discard = Discard.default if other is stream else Discard.all
    stream.codec_context.thread_count = 1  # parallel work comes from processes; threads only cost more per frame
    stream.codec_context.options["max_pixels"] = str(2 * MAX_PIXELS)  # for sizes that the header does not tell
    return stream


def _why_unreadable(path: Path) -> str:
    with path.open("rb") as file:
        head = file.read(4096)
    if not head:
        return "the file is empty"
    if head[4:8] in (b"ftyp", b"mdat", b"wide"):
        return "the MP4 index (moov atom) is missing or damaged, as when a recording or a copy is cut short"
    if any(mark in head for mark in (b"#EXTM3U", b"ffconcat", b"<MPD")):
        return "a playlist, not a video: only the file itself is ever read"
    return "not a video in a known format, or its header is damaged"


def missing_bytes(path: Path, container: InputContainer, stream: VideoStream) -> int:
    """Says by how much the file is shorter than its own structure says: negative if longer, 0 if it does not say."""
    kind = format_of(container)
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
            return max(0, asf_field(head, 40, 8) - size)
        if kind == "mpegts" and head[0:1] == head[188:189] == head[376:377] == b"G":
            return -size % 188
    return 0


def format_of(container: InputContainer) -> str:
    """FFmpeg's first name for the format: "mov" covers MP4, "matroska" WebM."""
    return container.format.name.partition(",")[0]


def asf_field(head: bytes, offset: int, length: int) -> int:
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


def watched_packets(path: Path, container: InputContainer, stream: VideoStream, note: Note) -> Iterator[Packet]:
    """Yields the stream's packets, and notes those that FFmpeg's demuxers skip without an error.

    A jump in time alone is no loss, as frame rates vary. It counts together with bytes that are not as they should be.
    """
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


def _with_lost_sync(packets: Iterator[Packet], in_sync: Callable[[int, int], bool], note: Note) -> Iterator[Packet]:
    """Notes broken blocks at a gap in time, for formats made of equal blocks. Not every packet has a position."""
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
