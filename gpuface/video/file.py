"""A video file as a clip: what it holds, its timed frames from any moment, and a few spread over all of it."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av import Packet, VideoFrame
from av.video.stream import VideoStream

from gpuface.core.errors import VideoError
from gpuface.video.clip import TimedPictures, Video, VideoInfo, spread
from gpuface.video.clock import DEFAULT_FPS, REORDER_FRAMES, Clock
from gpuface.video.damage import missing_bytes
from gpuface.video.picture import Display, Picture
from gpuface.video.reader import Fault, Reader
from gpuface.video.windowing import Scratch

PROBE_PACKETS = 32
MIN_SEEK_S = 2.0  # a shorter way ahead is decoded, as a seek would go back to a key frame
MAX_KEY_GAP_S = 120  # with key frames farther apart, a part would mostly decode what other parts do

MAX_STRIDE_S = 2.0  # between samples after one key frame: each frame on the way has to be decoded
MAX_KEPT_BYTES = 96 << 20  # ten seconds of 640×480 at 30 frames/s
SHORT_FRAMES = 320  # keeping this many costs less than finding and decoding key frames

Stamped = Iterator[tuple[float, VideoFrame]]

_scratch = Scratch(MAX_KEPT_BYTES)


class _Pass(NamedTuple):
    """A reader on its way through the file."""

    reader: Reader
    frames: Stamped  # the undamaged ones still to come
    from_s: float  # none of this time or later has been taken


class VideoFile(Video):
    """A file that PyAV decodes on the CPU. The arguments are those of `open_video`."""

    path: Path

    def __init__(
        self,
        path: Path,
        fps: float | None = None,
        stream: int | None = None,
        deblock_b_frames: bool = True,
        reason: str = "asked for",
    ) -> None:
        self.path, self._number, self._deblock_b_frames = path, stream, deblock_b_frames
        self._kept: list[tuple[float, Picture]] | None = None  # every frame of a short clip
        reader = self._new_reader()
        try:
            # Each pass is kept for the next, as opening a long file costs as much as decoding a few seconds of it.
            self._paused: _Pass | None = self._inspect(reader, fps, reason)
        except BaseException:
            reader.container.close()
            raise

    def _new_reader(self) -> Reader:
        reader = Reader(self.path, self._number)
        if not self._deblock_b_frames and reader.codec.name == "h264":
            reader.codec.options["skip_loop_filter"] = "noref"  # no other frame is predicted from these
        return reader

    def _inspect(self, reader: Reader, given_fps: float | None, reason: str) -> _Pass:
        """Fills in `info`. That decodes the first frame, which alone tells the shown size and the clock's origin."""
        stream = reader.stream
        self.streams, self._number = reader.stream_numbers, reader.number
        self._format, self._codec = reader.format, reader.codec.codec.canonical_name
        missing = missing_bytes(self.path, reader.format, stream)
        self._damage = f"the file is cut short: at least {missing:,} bytes are missing" if missing > 0 else None

        packets = reader.packets()
        probed = list(islice(packets, PROBE_PACKETS))
        rates = [float(rate) for rate in (stream.guessed_rate, stream.average_rate) if rate and rate > 0]
        ticks_per_s = float(1 / stream.time_base) if stream.time_base else float(av.time_base)
        self._clock = Clock.measure([packet.pts for packet in probed], ticks_per_s, rates, reader.codec.has_b_frames)
        has_no_rate = reader.states_no_rate()
        if has_no_rate:
            self._clock = Clock(ticks_per_s, given_fps or DEFAULT_FPS, counted=True)
        stores_no_times = reader.format in ("avi", "asf")
        if stores_no_times and reader.codec.codec.reorder:
            self._clock = replace(self._clock, scrambled=True)
        # There, a frame's time is known only from the B-frames that follow it in the file, so not at a cut.
        self._untimed_at_end = reader.codec.reorder_depth if stores_no_times and self._damage else 0

        stamped = self._stamped(reader, chain(probed, packets))
        first = next(stamped, None)
        if first is None:
            raise VideoError("no frame can be decoded" + (f": {self._damage}" if self._damage else ""))
        self._clock = replace(self._clock, origin=first[0])
        self.display = Display.of(stream, first[1])

        fps, duration_s = self._clock.fps, 0.0
        if not self._clock.counted:
            duration_s = (stream.duration or 0) / ticks_per_s or (reader.container.duration or 0) / av.time_base
            if reader.format == "mov" and stream.average_rate:  # from every frame's time, so right for a variable rate
                fps = float(stream.average_rate)
        # The length within which the file can seek, or 0.
        self._seekable_s = duration_s if duration_s and not missing and self._is_indexed(reader, duration_s) else 0
        self.info = VideoInfo(
            *self.display.size,
            fps=fps,
            duration_s=duration_s or None,
            frame_count=round(duration_s * fps) if duration_s else None,
            decoder="pyav",
            decoder_reason=reason,
            seekable=bool(self._seekable_s),
            guessed_rate=has_no_rate and given_fps is None,
            stream=reader.number if len(self.streams) > 1 else None,
        )
        return _Pass(reader, reader.soundness.sound_only(chain([first], stamped)), 0)

    def _is_indexed(self, reader: Reader, duration_s: float) -> bool:
        """MPEG streams have no index and their clock may restart anywhere, so a time does not name one frame."""
        if reader.format == "matroska":  # its index is read at the first seek
            return True
        index = reader.stream.index_entries
        if not (len(index) if reader.format == "mov" else reader.format == "avi" and reader.has_whole_avi_index()):
            return False
        middle = self._clock.ticks(duration_s / 2)
        key = index[max(0, index.search_timestamp(int(middle)))]
        return middle - key.timestamp < MAX_KEY_GAP_S * self._clock.ticks_per_s

    def close(self) -> None:
        self._kept = None
        self._pause(None)

    def measure_duration(self) -> float:
        """Times the last packets, since a header may count the sound too, or be wrong at a variable rate."""
        stated_s, clock = self.info.duration_s, self._clock
        if stated_s and ((self._format == "mov" and self._damage) or (self._format == "avi" and self._seekable_s)):
            return stated_s  # an MP4 that was cut short took that long to record, and AVI has no other times
        with self._new_reader() as reader:
            if self._seekable_s:
                reader.seek(clock.ticks(self._seekable_s))
            shown = (packet for packet in reader.packets() if not packet.is_discard)
            stamps = [stamp for stamp, _ in replace(clock, scrambled=True).stamp(shown)]
        return clock.seconds(stamps[-1]) + 1 / clock.fps if stamps else stated_s or 0.0

    # Frames in order, from any moment.

    def pictures(self, start_s: float, stop_s: float) -> TimedPictures:
        if self._kept is not None:
            return ((time_s, picture) for time_s, picture in self._kept if start_s <= time_s < stop_s)
        return ((time_s, self.display.show(frame, stream)) for time_s, frame, stream in self.decode(start_s, stop_s))

    def decode(self, start_s: float = 0.0, stop_s: float = math.inf) -> Iterator[tuple[float, VideoFrame, VideoStream]]:
        """Yields the undamaged frames with start_s <= time < stop_s as they are stored, with their stream."""
        reader, frames, from_s = self._resume(start_s)
        with ExitStack() as closing:
            closing.enter_context(reader)
            for stamp, frame in frames:
                if reader.fault:
                    self._report(reader.fault)
                time_s = self._clock.seconds(stamp)
                if time_s >= stop_s:
                    closing.pop_all()
                    self._pause(_Pass(reader, chain([(stamp, frame)], frames), max(from_s, stop_s)))
                    return
                if time_s >= start_s:
                    yield time_s, frame, reader.stream
            if reader.fault:
                self._report(reader.fault)

    def key_frame_before(self, time_s: float) -> float:
        if not self._seekable_s:
            return time_s
        self._paused = self._resume(time_s)
        return self._paused.from_s

    def _report(self, fault: Fault) -> None:
        self._damage = self._damage or fault.describe(self._clock)

    def _pause(self, paused: _Pass | None) -> None:
        if self._paused:
            self._paused.reader.container.close()
        self._paused = paused

    def _resume(self, start_s: float) -> _Pass:
        """Goes on with the paused pass if that is the quickest way to `start_s`, and else seeks with its reader."""
        paused, self._paused = self._paused, None
        if paused and 0 <= max(start_s, 0) - paused.from_s < (MIN_SEEK_S if self._seekable_s else math.inf):
            return paused
        return self._seek(start_s, self._new_reader, paused.reader if paused else None)

    def _seek(self, start_s: float, new_reader: Callable[[], Reader], reader: Reader | None = None) -> _Pass:
        """Returns a pass that is in step with one from the first frame by the time it reaches `start_s`."""
        lead_s = (2 * REORDER_FRAMES if self._clock.scrambled else 2) / self._clock.fps
        target_s, back_s = start_s - lead_s, 1.0
        while self._seekable_s and 0 < target_s < math.inf:
            reader = reader or new_reader()
            if reader.seek(self._clock.ticks(target_s)):
                stamped = self._stamped(reader, reader.packets())
                first = next(stamped, None)
                # An open GOP's leading frames need the GOP before, and so does a damaged key frame.
                whole = first and first[1].key_frame and not first[1].is_corrupt
                if first and whole and (in_step_s := self._clock.seconds(first[0]) + lead_s) <= start_s:
                    reader.fault = None  # so far only what the seek cut off, or what belongs to an earlier part
                    return _Pass(reader, reader.soundness.sound_only(chain([first], stamped)), in_step_s)
            target_s, back_s = target_s - back_s, 2 * back_s
        if reader:
            reader.container.close()
        reader = new_reader()
        return _Pass(reader, reader.soundness.sound_only(self._stamped(reader, reader.packets())), 0)

    def _stamped(self, reader: Reader, packets: Iterable[Packet]) -> Stamped:
        def on_jump(stamp: float) -> None:
            if reader.format not in ("mpegts", "mpeg"):  # joining recordings end to end is normal for these alone
                reader.note("the clock jumps back", stamp)

        stamped = self._clock.stamp(reader.decode(packets), on_jump)
        return _all_but_last(stamped, self._untimed_at_end) if self._untimed_at_end else stamped

    # A few frames spread over the clip.

    def _sample(self, count: int) -> TimedPictures:
        stated = self.info.frame_count
        kept = self._keep_all(stated) if stated and stated <= SHORT_FRAMES else None
        if not kept:
            with self._new_reader() as reader:
                places, clip_frames = self._find_key_frames(reader, count)
                # Reaching frames between key frames decodes most of the clip, so keep it for the pass that follows.
                kept = self._keep_all(clip_frames) if 2 * len(places) < count else None
                if not kept:
                    yield from self._after_key_frames(reader, places, clip_frames, count)
                    return
        yield from (kept[index] for index in spread(len(kept), count))

    def _keep_all(self, expected_frames: int) -> list[tuple[float, Picture]] | None:
        """Decodes the whole clip into memory. Returns None if it does not fit, or the header understated its length."""
        width, height = self.display.size
        room = min(MAX_KEPT_BYTES // (width * height), 2 * expected_frames + 64)
        if self._kept is None and expected_frames <= room:
            block = _scratch.take(room, height, width)
            kept: list[tuple[float, Picture]] = []
            for time_s, frame, stream in self.decode():
                if len(kept) == room:
                    return None
                block[len(kept)], limited = self.display.show(frame, stream)
                kept.append((time_s, Picture(block[len(kept)], limited)))
            self._kept = kept
        return self._kept

    def _find_key_frames(self, reader: Reader, count: int) -> tuple[list[int], int]:
        """Finds up to `count` key frames spread over the clip, and about how many frames it has. Nothing is decoded.

        A key frame's place is a stamp to seek to, or its packet's number in a clip that cannot seek.
        """
        if not self._seekable_s:
            is_key = np.fromiter((packet.is_keyframe for packet in reader.packets()), bool)
            numbers = np.flatnonzero(is_key)
            return numbers[spread(len(numbers), count)].tolist(), len(is_key)
        found: dict[int | None, int] = {}
        for share in range(count):
            stamp = int(self._clock.ticks((share + 0.5) / count * self._seekable_s))
            if reader.seek(stamp) and (packet := next(reader.packets(), None)) is not None:
                found.setdefault(packet.pts, stamp)
        return list(found.values()), math.ceil(self._seekable_s * self.info.fps)

    def _after_key_frames(self, reader: Reader, places: list[int], clip_frames: int, count: int) -> TimedPictures:
        """Yields each key frame and, if there are too few of them, some of the frames that follow it.

        In a clip that cannot seek, the clock may have restarted unseen, so times are estimated from the frame rate.
        """
        each = 1 if 2 * len(places) >= count else count // max(1, len(places))
        stride = max(1, min(round(MAX_STRIDE_S * self.info.fps), clip_frames // count))
        last_s = -math.inf
        for place, at_key, packets in self._visit(reader, places):
            at_key.codec.flush_buffers()
            if each > 1:
                frames = self._clock.stamp(at_key.decode(packets))
            else:
                frames = ((frame.pts or 0, frame) for frame in _key_frame(at_key, packets))
            for step, (stamp, frame) in enumerate(islice(frames, 0, (each - 1) * stride + 1, stride)):
                time_s = self._clock.seconds(stamp) if self._seekable_s else (place + step * stride) / self.info.fps
                if time_s > last_s:
                    last_s = time_s
                    yield time_s, self.display.show(frame, at_key.stream)

    def _visit(self, reader: Reader, places: list[int]) -> Iterator[tuple[int, Reader, Iterator[Packet]]]:
        """Yields each key frame's place, a reader that stands there, and the packets from it on."""
        if self._seekable_s:
            yield from ((stamp, reader, reader.packets()) for stamp in places if reader.seek(stamp))
            return
        with self._new_reader() as from_start:
            numbered, wanted = enumerate(from_start.packets()), set(places)
            for number, packet in numbered:
                if number in wanted:
                    yield number, from_start, chain([packet], (following for _, following in numbered))


def _key_frame(reader: Reader, packets: Iterator[Packet]) -> Iterator[VideoFrame]:
    """Decodes the key frame alone. With intra refresh that shows nothing yet, so the packets after it follow."""
    key = list(islice(packets, 1))
    yield from reader.decode(key)
    reader.codec.flush_buffers()
    yield from reader.decode(chain(key, packets))


def _all_but_last(stamped: Stamped, count: int) -> Stamped:
    held = deque(islice(stamped, count))
    for item in stamped:
        held.append(item)
        yield held.popleft()
