"""One pass over a file with PyAV, which goes on past damage and notes it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import av
from av import Packet, VideoFrame
from av.codec.hwaccel import HWAccel

from gpuface.video.clock import Clock
from gpuface.video.container import format_of, open_stream

MAX_DEMUX_ERRORS = 100  # in a row
MATROSKA_OVERHEAD = 512  # more bytes than headers take between two blocks


@dataclass(frozen=True)
class Fault:
    what: str
    stamp: float | None

    def describe(self, clock: Clock) -> str:
        if self.stamp is None or clock.counted:
            return self.what
        return f"{self.what} near {max(0.0, clock.seconds(self.stamp)):.1f} s"


class Reader:
    def __init__(self, path: Path, hwaccel: HWAccel | None = None) -> None:
        self.container, self.stream = open_stream(path, hwaccel)
        self.codec = self.stream.codec_context
        self.format = format_of(self.container)
        self.fault: Fault | None = None  # the first one met

    def __enter__(self) -> "Reader":
        return self

    def __exit__(self, *_: object) -> None:
        self.container.close()

    def note(self, what: str, stamp: float | None) -> None:
        self.fault = self.fault or Fault(what, stamp)

    def seek(self, stamp: float) -> bool:
        """Go to a key frame at or before `stamp`, as far as the container knows."""
        try:
            self.container.seek(int(stamp), stream=self.stream)
        except av.FFmpegError:
            return False
        return True

    def packets(self) -> Iterator[Packet]:
        errors, stamp = 0, None
        while errors < MAX_DEMUX_ERRORS:
            try:
                for packet in self._matroska() if self.format == "matroska" else self.container.demux(self.stream):
                    if packet.size:
                        errors, stamp = 0, packet.pts
                        if packet.is_corrupt:
                            self.note("damaged data", stamp)
                        yield packet
                return
            except av.FFmpegError:
                errors += 1
                self.note("unreadable data", stamp)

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
            self.note("damaged data", None if packet is None else packet.pts)
            return []
        for frame in frames:
            if frame.is_corrupt:
                self.note("damaged data", frame.pts)
        return frames

    def _matroska(self) -> Iterator[Packet]:
        """Matroska's demuxer silently skips from damage to the next cluster: both bytes and time then jump."""
        end, latest, skipped = None, None, False
        for packet in self.container.demux():
            if packet.pos is not None:
                skipped |= end is not None and packet.pos > end + MATROSKA_OVERHEAD
                end = max(end or 0, packet.pos) + packet.size  # laced packets share one position
            if packet.stream is self.stream:
                if packet.pts is not None:
                    if skipped and latest is not None and packet.pts - latest > 1.5 * (packet.duration or 0):
                        self.note("damaged data", latest)
                    latest, skipped = max(latest or 0, packet.pts), False
                yield packet
