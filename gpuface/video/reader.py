"""One pass over a file with PyAV, which goes on past damage and notes it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import av
from av import Packet, VideoFrame
from av.codec.hwaccel import HWAccel

from gpuface.video.clock import Clock
from gpuface.video.container import format_of, open_stream
from gpuface.video.losses import DAMAGED, watched_packets
from gpuface.video.soundness import Soundness

MAX_DEMUX_ERRORS = 100  # in a row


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
        """Go to a key frame at or before `stamp`, as far as the container knows, and forget all that was read."""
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
