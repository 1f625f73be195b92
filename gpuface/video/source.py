"""What a file holds, and its decoded frames with their times, from the start or from any time."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import av
from av import Packet, VideoFrame
from av.codec.hwaccel import HWAccel

from gpuface.core.errors import VideoError
from gpuface.video.clock import DEFAULT_FPS, REORDER_FRAMES, Clock
from gpuface.video.container import has_whole_index, missing_bytes, states_no_rate, stream_numbers
from gpuface.video.picture import Display, Picture, is_limited
from gpuface.video.reader import Reader

PROBE_PACKETS = 32
MIN_SEEK_S = 2.0  # a shorter way ahead is decoded, as a seek would go back to a key frame
MAX_KEY_GAP_S = 120  # with key frames farther apart, a part would mostly decode what other parts do

Stamped = Iterator[tuple[float, VideoFrame]]
Pictures = Generator[tuple[float, Picture], None, None]


class _Pass(NamedTuple):
    """A reader on its way through the file."""

    reader: Reader
    frames: Stamped  # the undamaged ones still to come
    from_s: float  # none of this time or later has been taken


class Source:
    """Opening decodes the first frame, which alone tells the shown size and the clock's origin."""

    name = "pyav"

    def __init__(
        self, path: Path, deblock_b_frames: bool = True, fps: float | None = None, stream: int | None = None
    ) -> None:
        """`fps` is used only if the file states no rate. `stream` counts its video streams from 0."""
        self.path, self.stream = path, stream
        self._deblock_b_frames = deblock_b_frames
        reader = self.new_reader()
        try:
            # Each pass is kept for the next, as opening a long file costs as much as decoding a few seconds of it.
            self._paused: _Pass | None = self._inspect(reader, fps)
        except BaseException:
            reader.container.close()
            raise

    def new_reader(self, hwaccel: HWAccel | None = None) -> Reader:
        reader = Reader(self.path, hwaccel, self.stream)
        if not self._deblock_b_frames and reader.codec.name == "h264":
            reader.codec.options["skip_loop_filter"] = "noref"  # no other frame is predicted from these
        return reader

    def _inspect(self, reader: Reader, given_fps: float | None) -> _Pass:
        stream, container = reader.stream, reader.container
        self.streams, self.stream = stream_numbers(container), container.streams.video.index(stream)
        missing = missing_bytes(self.path, container, stream)
        self.format, self.codec = reader.format, reader.codec.codec.canonical_name
        self.damage = f"the file is cut short: at least {missing:,} bytes are missing" if missing > 0 else None

        packets = reader.packets()
        probed = list(islice(packets, PROBE_PACKETS))
        rates = [float(rate) for rate in (stream.guessed_rate, stream.average_rate) if rate and rate > 0]
        ticks_per_s = float(1 / stream.time_base) if stream.time_base else float(av.time_base)
        self.clock = Clock.measure([packet.pts for packet in probed], ticks_per_s, rates, reader.codec.has_b_frames)
        has_no_rate = states_no_rate(container, stream)
        self.guessed_rate = has_no_rate and given_fps is None
        if has_no_rate:
            self.clock = Clock(ticks_per_s, given_fps or DEFAULT_FPS, counted=True)
        stores_no_times = self.format in ("avi", "asf")
        if stores_no_times and reader.codec.codec.reorder:
            self.clock = replace(self.clock, scrambled=True)
        # There, a frame's time is known only from the B-frames that follow it in the file, so not at a cut.
        self._unplaced = reader.codec.reorder_depth if stores_no_times and self.damage else 0
        self.seekable = False

        stamped = self._stamped(reader, chain(probed, packets))
        first = next(stamped, None)
        if first is None:
            raise VideoError("no frame can be decoded" + (f": {self.damage}" if self.damage else ""))
        self.clock = replace(self.clock, origin=first[0])
        self.display = Display.of(stream, first[1])
        self.pixel_format, self.colorspace = first[1].format.name, first[1].colorspace
        self.limited = is_limited(first[1])

        self.fps, self.duration_s = self.clock.fps, None
        if not self.clock.counted:
            self.duration_s = (stream.duration or 0) / ticks_per_s or (container.duration or 0) / av.time_base or None
            if self.format == "mov" and stream.average_rate:  # from every frame's time, so right for a variable rate
                self.fps = float(stream.average_rate)
        self.seekable = not missing and not self.clock.counted and self._is_indexed(reader)
        return _Pass(reader, reader.soundness.sound_only(chain([first], stamped)), 0)

    def _is_indexed(self, reader: Reader) -> bool:
        """MPEG streams have no index and their clock may restart anywhere, so a time does not name one frame."""
        index = reader.stream.index_entries
        if not self.duration_s or self.format not in ("mov", "avi", "matroska"):
            return False
        if self.format == "matroska":  # its index is read at the first seek
            return True
        if not len(index) or (self.format == "avi" and not has_whole_index(reader.stream)):
            return False
        middle = self.clock.origin + self.duration_s / 2 * self.clock.ticks_per_s
        key = index[max(0, index.search_timestamp(int(middle)))]
        return middle - key.timestamp < MAX_KEY_GAP_S * self.clock.ticks_per_s

    def not_plain(self, codecs: tuple[str, ...]) -> str | None:
        """Says what, if anything, sets the clip apart from the ordinary kind that the GPU decoders are trusted with."""
        if self.codec not in codecs:
            return f"its codec is {self.codec}, not {' or '.join(codecs)}"
        if self.pixel_format not in ("yuv420p", "yuvj420p"):
            return f"its pixels are {self.pixel_format}, not 8-bit 4:2:0"
        if not self.display.as_stored:
            return "it is stored turned, mirrored or in pixels that are not square"
        return self.damage

    def close(self) -> None:
        self._pause(None)

    def measure_duration(self) -> float:
        """Times the last packets, since a header may count the sound too, or be wrong at a variable rate."""
        if self.duration_s and ((self.format == "mov" and self.damage) or (self.format == "avi" and self.seekable)):
            return self.duration_s  # an MP4 that was cut short took that long to record, and AVI has no other times
        with self.new_reader() as reader:
            if self.seekable and self.duration_s:
                reader.seek(self.clock.origin + self.duration_s * self.clock.ticks_per_s)
            shown = (packet for packet in reader.packets() if not packet.is_discard)
            stamps = [stamp for stamp, _ in replace(self.clock, scrambled=True).stamp(shown, on_jump=lambda _: None)]
        return self.clock.seconds(stamps[-1]) + 1 / self.clock.fps if stamps else self.duration_s or 0.0

    def key_frame_before(self, time_s: float) -> float:
        if not self.seekable:
            return time_s
        self._paused = self._start(time_s, None)
        return self._paused.from_s

    def pictures(self, start_s: float = 0.0, stop_s: float = math.inf) -> Pictures:
        return self.read(start_s, stop_s, None, self.display.show)

    def read(
        self, start_s: float, stop_s: float, new_reader: Callable[[], Reader] | None, show: Callable[..., Picture]
    ) -> Pictures:
        """Yields the undamaged frames with start_s <= time < stop_s, each through `show(frame, stream)`."""
        reader, frames, from_s = self._start(start_s, new_reader)
        with ExitStack() as closing:
            closing.enter_context(reader)
            for stamp, frame in frames:
                self._report(reader)
                time_s = self.clock.seconds(stamp)
                if time_s >= stop_s:
                    if not new_reader:
                        closing.pop_all()
                        self._pause(_Pass(reader, chain([(stamp, frame)], frames), max(from_s, stop_s)))
                    return
                if time_s >= start_s:
                    yield time_s, show(frame, reader.stream)
            self._report(reader)

    def _pause(self, paused: _Pass | None) -> None:
        if self._paused:
            self._paused.reader.container.close()
        self._paused = paused

    def _report(self, reader: Reader) -> None:
        if reader.fault and not self.damage:
            self.damage = reader.fault.describe(self.clock)

    def _start(self, start_s: float, new_reader: Callable[[], Reader] | None) -> _Pass:
        """Returns a pass that is in step with one from the first frame by the time it reaches `start_s`."""
        paused = None
        if not new_reader:
            paused, self._paused = self._paused, None
        if paused and 0 <= max(start_s, 0) - paused.from_s < (MIN_SEEK_S if self.seekable else math.inf):
            return paused
        open_reader = new_reader or self.new_reader
        reader = paused.reader if paused else None
        lead_s = (2 * REORDER_FRAMES if self.clock.scrambled else 2) / self.clock.fps
        target_s, back_s = start_s - lead_s, 1.0
        while self.seekable and 0 < target_s < math.inf:
            reader = reader or open_reader()
            if reader.seek(self.clock.origin + target_s * self.clock.ticks_per_s):
                stamped = self._stamped(reader, reader.packets())
                first = next(stamped, None)
                # An open GOP's leading frames need the GOP before, and so does a damaged key frame.
                whole = first and first[1].key_frame and not first[1].is_corrupt
                if first and whole and (in_step_s := self.clock.seconds(first[0]) + lead_s) <= start_s:
                    reader.fault = None  # so far only what the seek cut off, or what belongs to an earlier part
                    return _Pass(reader, reader.soundness.sound_only(chain([first], stamped)), in_step_s)
            target_s, back_s = target_s - back_s, 2 * back_s
        if reader:
            reader.container.close()
        reader = open_reader()
        return _Pass(reader, reader.soundness.sound_only(self._stamped(reader, reader.packets())), 0)

    def _stamped(self, reader: Reader, packets: Iterable[Packet]) -> Stamped:
        def on_jump(stamp: float) -> None:
            if self.format not in ("mpegts", "mpeg"):  # joining recordings end to end is normal for these alone
                reader.note("the clock jumps back", stamp)

        stamped = self.clock.stamp(reader.decode(packets), on_jump)
        return _all_but_last(stamped, self._unplaced) if self._unplaced else stamped


def _all_but_last(stamped: Stamped, count: int) -> Stamped:
    held = deque(islice(stamped, count))
    for item in stamped:
        held.append(item)
        yield held.popleft()
