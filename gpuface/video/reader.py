"""One pass over a file with PyAV. It names the cause if the file does not open, and notes damage but goes on."""

import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import av
from av import Packet, VideoFrame
from av.codec.hwaccel import HWAccel
from av.container import InputContainer
from av.stream import Discard, Disposition

from gpuface.core.errors import VideoError
from gpuface.video.clock import Clock
from gpuface.video.damage import DAMAGED, Soundness, watched_packets
from gpuface.video.picture import MAX_PIXELS, check_size

# Formats that hold their own data. Playlists, concat scripts and image sequences name other files or hosts.
# The sound formats are here so that such a file is called what it is.
CONTAINERS = "mov,matroska,avi,mpegts,mpeg,asf,flv,ogg,mxf,nut,rm,wtv,dv,dhav,ifv,ivf,gif,yuv4mpegpipe,wav,mp3,aac,flac"
RAW_STREAMS = ("h264", "hevc", "h263", "m4v", "mpegvideo", "vc1", "obu", "mjpeg", "jpeg_pipe", "mpjpeg")
FORMATS = ",".join([CONTAINERS, *RAW_STREAMS])

MAX_DEMUX_ERRORS = 100  # in a row


class Fault(NamedTuple):
    what: str
    stamp: float | None

    def describe(self, clock: Clock) -> str:
        if self.stamp is None or clock.counted:
            return self.what
        return f"{self.what} near {max(0.0, clock.seconds(self.stamp)):.1f} s"


class Reader:
    """Reads the video stream of that `number`, or else the largest, and decodes on the calling thread."""

    def __init__(self, path: Path, number: int | None = None, hwaccel: HWAccel | None = None) -> None:
        self.path = path
        self.soundness = Soundness()
        self.fault: Fault | None = None  # the first one met
        # An AVI is best read by its index: counting its chunks would shift every time after a damaged one.
        self._open(number, hwaccel, {"fflags": "+sortdts"})
        if self.format == "avi" and not self.has_whole_avi_index():
            self.container.close()
            self._open(number, hwaccel, {})

    def _open(self, number: int | None, hwaccel: HWAccel | None, options: dict[str, str]) -> None:
        self.container = _open_container(self.path, hwaccel, options)
        self.format = self.container.format.name.partition(",")[0]  # "mov" covers MP4, and "matroska" WebM
        try:
            self.stream_numbers = _stream_numbers(self.container)
            self.number = self.stream_numbers[0] if number is None else number
            if self.number not in self.stream_numbers:
                listed = " and ".join(map(str, sorted(self.stream_numbers)))
                raise VideoError(f"view.stream is {number}, but the file's video streams are numbered {listed}")
            self.stream = self.container.streams.video[self.number]
            self.codec = self.stream.codec_context
            check_size(self.codec.width, self.codec.height)
        except VideoError:
            self.container.close()
            raise
        if self.format == "mov":  # there, the other streams' bytes are then not even read
            for other in self.container.streams:
                other.discard = Discard.default if other is self.stream else Discard.all
        self.codec.thread_count = 1  # parallel work comes from processes; threads only cost more per frame
        self.codec.options["max_pixels"] = str(2 * MAX_PIXELS)  # for sizes that the header does not tell
        self.codec.copy_opaque = True  # for `Soundness`

    def __enter__(self) -> "Reader":
        return self

    def __exit__(self, *_: object) -> None:
        self.container.close()

    def has_whole_avi_index(self) -> bool:
        index, count = self.stream.index_entries, len(self.stream.index_entries)
        return count > 1 and 2 * index[count - 1].timestamp - index[count - 2].timestamp >= self.stream.frames > 0

    def states_no_rate(self) -> bool:
        """True for a raw stream whose own headers give no frame rate. FFmpeg would call it 25 frames/s."""
        return self.format in RAW_STREAMS and not self.codec.framerate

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
                for packet in watched_packets(self.path, self.format, self.container, self.stream, self._note_loss):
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


def _open_container(path: Path, hwaccel: HWAccel | None, options: dict[str, str]) -> InputContainer:
    try:
        if not stat.S_ISREG(path.stat().st_mode):  # a pipe would block for ever
            raise VideoError("not a regular file")
        path.open("rb").close()  # so that FFmpeg's errors are about the content alone
    except OSError as error:
        raise VideoError(f"cannot read the file: {error.strerror}") from None
    try:
        return av.open(
            str(path.absolute()),  # FFmpeg reads a relative name with a colon as a URL
            container_options=options | {"protocol_whitelist": "file", "format_whitelist": FORMATS},
            hwaccel=hwaccel,
            metadata_errors="ignore",
        )
    except (av.FFmpegError, RuntimeError) as error:
        raise VideoError(f"NVDEC did not start: {error}" if hwaccel else _why_unreadable(path)) from None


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


def _stream_numbers(container: InputContainer) -> tuple[int, ...]:
    """The video streams that can be decoded, largest first. They count from 0, as in FFmpeg's `0:v:1`."""
    streams = container.streams.video
    moving = [number for number, stream in enumerate(streams) if not stream.disposition & Disposition.attached_pic]
    if not moving:
        raise VideoError("no video stream" + (", only audio" if container.streams.audio else ""))
    known = [number for number in moving if streams[number].codec_context]
    if not known:
        raise VideoError("the video's codec is unknown")
    return tuple(sorted(known, key=lambda number: -streams[number].width * streams[number].height))
