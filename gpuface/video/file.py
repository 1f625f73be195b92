"""A video file as a clip: the same frames and times whichever decoder reads it."""

from gpuface.video.clip import TimedPictures, Video, VideoInfo
from gpuface.video.picture import Picture
from gpuface.video.routes import choose
from gpuface.video.sampling import after_key_frames, find_key_frames, spread
from gpuface.video.scratch import Scratch
from gpuface.video.source import Source

MAX_KEPT_BYTES = 96 << 20  # ten seconds of 640×480 at 30 frames/s
SHORT_FRAMES = 320  # keeping this many costs less than finding and decoding key frames

_scratch = Scratch(MAX_KEPT_BYTES)


class VideoFile(Video):
    def __init__(self, source: Source, decoder: str, device: str) -> None:
        self.path, self._source = source.path, source
        self.streams = source.streams
        self._kept: list[tuple[float, Picture]] | None = None
        self._decoder, reason = choose(source, decoder, device)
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
            with self._source.new_reader() as reader:
                keys = find_key_frames(self._source, reader, count)
            # Reaching frames between key frames decodes most of the clip, so keep it for the pass that follows.
            too_few_keys = 2 * len(keys.places) < count
            kept = self._keep(keys.clip_frames) if too_few_keys else None
            if not kept:
                return after_key_frames(self._source, keys, count)
        return (kept[index] for index in spread(len(kept), count))

    def _keep(self, expected: int) -> list[tuple[float, Picture]] | None:
        room = MAX_KEPT_BYTES // (self.info.width * self.info.height)
        if self._kept is None and expected <= room:
            self._kept = self._decode_all(min(room, 2 * expected + 64))
        return self._kept

    def _decode_all(self, room: int) -> list[tuple[float, Picture]] | None:
        """None if the header understated the clip's length."""
        block = _scratch.take(room, self.info.height, self.info.width)
        kept: list[tuple[float, Picture]] = []
        for time_s, picture in self._source.pictures():
            if len(kept) == room:
                return None
            block[len(kept)] = picture.luma
            kept.append((time_s, Picture(block[len(kept)], picture.limited)))
        return kept
