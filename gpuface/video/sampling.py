"""A few frames spread over a clip, for the least decoding."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
from av import Packet

from gpuface.video.picture import Picture
from gpuface.video.reader import Reader
from gpuface.video.source import Source

MAX_STRIDE_S = 2.0  # between samples after one key frame: each frame on the way has to be decoded


@dataclass(frozen=True)
class KeyFrames:
    places: list[int]  # stamps to seek to, or packet numbers in a clip that cannot seek
    clip_frames: int  # about how many frames the clip has


def spread(length: int, count: int) -> list[int]:
    """Up to `count` indices, each in the middle of an equal share of `length`."""
    count = min(count, length)
    return [(2 * share + 1) * length // (2 * count) for share in range(count)]


def find_key_frames(source: Source, reader: Reader, count: int) -> KeyFrames:
    """Up to `count` different key frames, spread over the clip. Nothing is decoded."""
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


def after_key_frames(source: Source, keys: KeyFrames, count: int) -> Iterator[tuple[float, Picture]]:
    """Each key frame and, if there are too few of them, some of the frames that follow it.

    In a clip that cannot seek, the clock may have restarted unseen, so times are estimated from the frame rate.
    """
    each = 1 if 2 * len(keys.places) >= count else count // max(1, len(keys.places))
    stride = max(1, min(round(MAX_STRIDE_S * source.fps), keys.clip_frames // count))
    last_s = -math.inf
    with source.new_reader() as reader:
        for number, packets in _runs(source, reader, keys.places):
            reader.codec.flush_buffers()
            if each > 1:
                frames = source.clock.stamp(reader.decode(packets), on_jump=lambda _: None)
            else:  # a key frame's own stamp will do, and spares the clock's look ahead
                frames = ((frame.pts or 0, frame) for frame in reader.decode(packets))
            for step, (stamp, frame) in enumerate(islice(frames, 0, (each - 1) * stride + 1, stride)):
                time_s = source.clock.seconds(stamp) if source.seekable else (number + step * stride) / source.fps
                if time_s > last_s:
                    last_s = time_s
                    yield time_s, source.display.show(frame, reader.stream)


def _runs(source: Source, reader: Reader, places: list[int]) -> Iterator[tuple[int, Iterable[Packet]]]:
    """For each key frame its packet number, where known, and the packets from it on."""
    if source.seekable:
        yield from ((0, reader.packets()) for stamp in places if reader.seek(stamp))
        return
    numbered, wanted = enumerate(reader.packets()), set(places)
    for number, packet in numbered:
        if number in wanted:
            yield number, chain([packet], (following for _, following in numbered))
