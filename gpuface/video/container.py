"""Opening a local video file, and naming the cause when that fails."""

import os
import stat
from pathlib import Path
from typing import BinaryIO

import av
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


def open_stream(
    path: Path, hwaccel: HWAccel | None = None, number: int | None = None
) -> tuple[InputContainer, VideoStream]:
    """The file and its video stream of that number, or else its largest, set to decode on the calling thread."""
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
    """By how much the file is shorter than its own structure says; negative if longer, 0 if it does not say."""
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
