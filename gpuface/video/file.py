"""A video file as a clip: what it holds, its timed frames from any moment, and a few spread over all of it."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, Protocol

import av
import numpy as np
from av import Packet, VideoFrame
from av.codec.hwaccel import HWAccel

from gpuface.core.errors import VideoError
from gpuface.video.clip import TimedPictures, Video, VideoInfo, spread
from gpuface.video.container import has_whole_index, missing_bytes, states_no_rate, stream_numbers
from gpuface.video.picture import Display, Picture, is_limited
from gpuface.video.reader import DEFAULT_FPS, REORDER_FRAMES, Clock, Reader
from gpuface.video.windowing import Scratch

PROBE_PACKETS = 32
MIN_SEEK_S = 2.0  # a shorter way ahead is decoded, as a seek would go back to a key frame
MAX_KEY_GAP_S = 120  # with key frames farther apart, a part would mostly decode what other parts do

Stamped = Iterator[tuple[float, VideoFrame]]
Pictures = Generator[tuple[float, Picture], None, None]

MAX_STRIDE_S = 2.0  # between samples after one key frame: each frame on the way has to be decoded
MAX_KEPT_BYTES = 96 << 20  # ten seconds of 640×480 at 30 frames/s
SHORT_FRAMES = 320  # keeping this many costs less than finding and decoding key frames

_scratch = Scratch(MAX_KEPT_BYTES)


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


@dataclass(frozen=True)
class KeyFrames:
    places: list[int]  # stamps to seek to, or packet numbers in a clip that cannot seek
    clip_frames: int  # about how many frames the clip has


def find_key_frames(source: Source, reader: Reader, count: int) -> KeyFrames:
    """Finds up to `count` different key frames, spread over the clip. Nothing is decoded."""
    if not source.seekable:
        is_key = np.fromiter((packet.is_keyframe for packet in reader.packets()), bool)
        numbers = np.flatnonzero(is_key)
        return KeyFrames(numbers[spread(len(numbers), count)].tolist(), len(is_key))
    assert source.duration_s
    found: dict[int | None, int] = {}
    for share in range(count):
        stamp = int(source.clock.origin + (share + 0.5) / count * source.duration_s * source.clock.ticks_per_s)
        if reader.seek(stamp) and (packet := next(reader.packets(), None)) is not None:
            found.setdefault(packet.pts, stamp)
    return KeyFrames(list(found.values()), math.ceil(source.duration_s * source.fps))


def after_key_frames(source: Source, reader: Reader, keys: KeyFrames, count: int) -> Iterator[tuple[float, Picture]]:
    """Yields each key frame and, if there are too few of them, some of the frames that follow it.

    In a clip that cannot seek, the clock may have restarted unseen, so times are estimated from the frame rate.
    """
    each = 1 if 2 * len(keys.places) >= count else count // max(1, len(keys.places))
    stride = max(1, min(round(MAX_STRIDE_S * source.fps), keys.clip_frames // count))
    last_s = -math.inf
    for number, packets in _runs(source, reader, keys.places):
        reader.codec.flush_buffers()
        if each > 1:
            frames = source.clock.stamp(reader.decode(packets), on_jump=lambda _: None)
        else:
            frames = ((frame.pts or 0, frame) for frame in _key_frame(reader, packets))
        for step, (stamp, frame) in enumerate(islice(frames, 0, (each - 1) * stride + 1, stride)):
            time_s = source.clock.seconds(stamp) if source.seekable else (number + step * stride) / source.fps
            if time_s > last_s:
                last_s = time_s
                yield time_s, source.display.show(frame, reader.stream)


def _key_frame(reader: Reader, packets: Iterator[Packet]) -> Iterator[VideoFrame]:
    """Decodes the key frame alone. With intra refresh that shows nothing yet, so the packets after it follow."""
    key = list(islice(packets, 1))
    yield from reader.decode(key)
    reader.codec.flush_buffers()
    yield from reader.decode(chain(key, packets))


def _runs(source: Source, reader: Reader, places: list[int]) -> Iterator[tuple[int, Iterator[Packet]]]:
    """Yields for each key frame its packet number, where known, and the packets from it on."""
    if source.seekable:
        yield from ((0, reader.packets()) for stamp in places if reader.seek(stamp))
        return
    numbered, wanted = enumerate(reader.packets()), set(places)
    for number, packet in numbered:
        if number in wanted:
            yield number, chain([packet], (following for _, following in numbered))


class Decoder(Protocol):
    name: str
    seekable: bool

    def pictures(self, start_s: float, stop_s: float) -> Pictures: ...


class VideoFile(Video):
    """Gives the same frames and times whichever decoder reads it."""

    def __init__(self, source: Source, decoder: Decoder, reason: str) -> None:
        self.path, self._source = source.path, source
        self.streams = source.streams
        self._kept: list[tuple[float, Picture]] | None = None
        self._decoder = decoder
        width, height = source.display.size
        self.info = VideoInfo(
            width=width,
            height=height,
            fps=source.fps,
            duration_s=source.duration_s,
            frame_count=round(source.duration_s * source.fps) if source.duration_s else None,
            decoder=self._decoder.name,
            decoder_reason=reason,
            seekable=self._decoder.seekable,
            guessed_rate=source.guessed_rate,
            stream=source.stream if len(source.streams) > 1 else None,
        )

    def close(self) -> None:
        self._kept = None
        self._source.close()

    @property
    def damage(self) -> str | None:
        return self._source.damage

    def key_frame_before(self, time_s: float) -> float:
        return self._source.key_frame_before(time_s)

    def measure_duration(self) -> float:
        return self._source.measure_duration()

    def pictures(self, start_s: float, stop_s: float) -> TimedPictures:
        if self._decoder is self._source and self._kept is not None:
            return ((time_s, picture) for time_s, picture in self._kept if start_s <= time_s < stop_s)
        return self._decoder.pictures(start_s, stop_s)

    def _sample(self, count: int) -> TimedPictures:
        stated = self.info.frame_count
        kept = self._keep(stated) if stated and stated <= SHORT_FRAMES else None
        if not kept:
            with ExitStack() as readers:
                reader = readers.enter_context(self._source.new_reader())
                keys = find_key_frames(self._source, reader, count)
                # Reaching frames between key frames decodes most of the clip, so keep it for the pass that follows.
                too_few_keys = 2 * len(keys.places) < count
                kept = self._keep(keys.clip_frames) if too_few_keys else None
                if not kept:
                    if not self._source.seekable:
                        reader = readers.enter_context(self._source.new_reader())
                    yield from after_key_frames(self._source, reader, keys, count)
                    return
        yield from (kept[index] for index in spread(len(kept), count))

    def _keep(self, expected: int) -> list[tuple[float, Picture]] | None:
        room = MAX_KEPT_BYTES // (self.info.width * self.info.height)
        if self._kept is None and expected <= room:
            self._kept = self._decode_all(min(room, 2 * expected + 64))
        return self._kept

    def _decode_all(self, room: int) -> list[tuple[float, Picture]] | None:
        """Returns None if the header understated the clip's length."""
        block = _scratch.take(room, self.info.height, self.info.width)
        kept: list[tuple[float, Picture]] = []
        for time_s, picture in self._source.pictures():
            if len(kept) == room:
                return None
            block[len(kept)] = picture.luma
            kept.append((time_s, Picture(block[len(kept)], picture.limited)))
        return kept
