"""A video file as a clip, and a few frames spread over it for the least decoding."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain, islice
from typing import Protocol

import numpy as np
from av import Packet, VideoFrame

from gpuface.video.clip import TimedPictures, Video, VideoInfo, spread
from gpuface.video.picture import Picture
from gpuface.video.reader import Reader
from gpuface.video.source import Pictures, Source
from gpuface.video.windowing import Scratch

MAX_STRIDE_S = 2.0  # between samples after one key frame: each frame on the way has to be decoded
MAX_KEPT_BYTES = 96 << 20  # ten seconds of 640×480 at 30 frames/s
SHORT_FRAMES = 320  # keeping this many costs less than finding and decoding key frames

_scratch = Scratch(MAX_KEPT_BYTES)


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
