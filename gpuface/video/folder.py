"""A folder as one clip: its numbered pictures, or the files into which a dashcam cut a trip."""

import statistics
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from gpuface.core.errors import GpufaceError, VideoError
from gpuface.core.pictures import numbered_frames, read_picture
from gpuface.video.clip import Segment, TimedPictures, Video, VideoInfo, spread
from gpuface.video.picture import MAX_PIXELS, Picture, View, letterboxed

TIME_DIGITS = 9  # of a second, on a joined trip's clock
ROUNDING_S = 1e-7
MAX_UNSEEKABLE_S = 300  # a joined trip of shorter files can be read from anywhere, even if they cannot seek


class FrameFolder(Video):
    """A picture's number gives its time, so a missing picture is missing video."""

    def __init__(self, folder: Path, fps: float) -> None:
        self.path = folder
        frames = numbered_frames(folder)
        first_number = min(frames)
        self._paths = list(frames.values())
        self._times = [(number - first_number) / fps for number in frames]
        self._damage = _missing(frames, fps)
        self._unreadable: GpufaceError | None = None
        self._size: tuple[int, int] | None = None  # the first readable picture settles it

        first = next(self._read(range(len(frames))), None)
        if first is None:
            raise VideoError(f"none of its {len(frames):,} numbered pictures can be read: {self._unreadable}")
        height, width = first[1].luma.shape
        self._size = width, height
        duration_s = self._times[-1] + 1 / fps
        self.info = VideoInfo(width, height, fps, duration_s, len(frames), "pictures", "a folder of frames", True)

    def pictures(self, start_s: float, stop_s: float) -> TimedPictures:
        return self._read(range(bisect_left(self._times, start_s), bisect_left(self._times, stop_s)))

    def _sample(self, count: int) -> TimedPictures:
        return self._read(spread(len(self._paths), count))

    def _read(self, indices: Iterable[int]) -> TimedPictures:
        for index in indices:
            path, time_s = self._paths[index], self._times[index]
            try:
                luma = read_picture(path, max_pixels=MAX_PIXELS)
            except GpufaceError as error:
                self._unreadable = error
                self._damage = self._damage or f"{path.name}, at {time_s:.1f} s, cannot be read as a picture"
                continue
            if self._size and luma.shape[::-1] != self._size:
                luma = letterboxed(luma, self._size)
            yield time_s, Picture(luma, limited=False)


def _missing(frames: dict[int, Path], fps: float) -> str | None:
    missing = max(frames) - min(frames) + 1 - len(frames)
    if not missing:
        return None
    first = next(number + 1 for number, following in pairwise(frames) if following > number + 1)
    time_s = (first - min(frames)) / fps
    if missing == 1:
        return f"frame {first} is missing, at {time_s:.1f} s"
    return f"{missing:,} frames are missing, the first being {first} at {time_s:.1f} s"


class JoinedTrip(Video):
    """Files laid end to end on one clock. One that cannot be read is missing video."""

    def __init__(
        self,
        folder: Path,
        segments: Sequence[Segment],
        open_file: Callable[[Path, int | None], Video],
        stream: int | None,
    ) -> None:
        self.path = folder
        self._paths = [folder / segment["file"] for segment in segments]
        self._open_file, self._stream = open_file, stream
        self._current: tuple[int, Video] | None = None

        first = next(filter(None, map(self._open, range(len(segments)))), None)
        if first is None:
            raise VideoError(f"none of its {len(segments):,} files can be read: {self._damage}")
        self.info, self.streams, self._stream = first.info, first.streams, first.info.stream
        timed = tuple(segments) if "start_s" in segments[0] else self._measure()
        self._starts = [segment["start_s"] for segment in timed]
        self._durations = [segment["duration_s"] for segment in timed]
        duration_s = self._starts[-1] + self._durations[-1]
        self.info = replace(
            self.info,
            duration_s=duration_s,
            frame_count=round(duration_s * self.info.fps),
            seekable=self.info.seekable or max(self._durations) < MAX_UNSEEKABLE_S,
            segments=timed,
        )

    def close(self) -> None:
        if self._current:
            self._damage = self.damage
            self._current[1].close()
        self._current = None

    @property
    def damage(self) -> str | None:
        if not self._damage and self._current and self._current[1].damage:
            return f"{self._paths[self._current[0]].name}: {self._current[1].damage}"
        return self._damage

    def key_frame_before(self, time_s: float) -> float:
        index = self._index_at(time_s)
        video, start_s = self._open(index), self._starts[index]
        if not video or not video.info.seekable:
            return start_s
        return start_s + video.key_frame_before(time_s - start_s) + ROUNDING_S

    def pictures(self, start_s: float, stop_s: float) -> TimedPictures:
        for index in range(self._index_at(start_s), bisect_left(self._starts, stop_s)):
            if video := self._open(index):
                offset_s = self._starts[index]
                found = video.pictures(start_s - offset_s - ROUNDING_S / 2, stop_s - offset_s + ROUNDING_S)
                yield from ((t, picture) for t, picture in self._on_trip_clock(index, found) if start_s <= t < stop_s)

    def _sample(self, count: int) -> TimedPictures:
        times = [(share + 0.5) / count * self.measure_duration() for share in range(count)]
        for index, own_count in Counter(map(self._index_at, times)).items():
            if video := self._open(index):
                yield from self._on_trip_clock(index, video._sample(own_count))

    def _index_at(self, time_s: float) -> int:
        return max(bisect_right(self._starts, time_s) - 1, 0)

    def _open(self, index: int) -> Video | None:
        """Only one file is open at a time."""
        if not self._current or self._current[0] != index:
            self.close()
            try:
                self._current = index, self._open_file(self._paths[index], self._stream)
            except VideoError as error:
                self._damage = self._damage or f"{self._paths[index].name}: {error}"
                return None
        return self._current[1]

    def _measure(self) -> tuple[Segment, ...]:
        """A file that cannot be read is taken to be as long as the others are."""
        durations = {}
        for index in range(len(self._paths)):
            if video := self._open(index):
                durations[index] = round(video.measure_duration(), TIME_DIGITS)
                self.info = replace(self.info, guessed_rate=self.info.guessed_rate or video.info.guessed_rate)
        usual_s = statistics.median_high(durations.values())
        segments, start_s = [], 0.0
        for index, path in enumerate(self._paths):
            segments.append(Segment(file=path.name, start_s=start_s, duration_s=durations.get(index, usual_s)))
            start_s = round(start_s + segments[-1]["duration_s"], TIME_DIGITS)
        return tuple(segments)

    def _on_trip_clock(self, index: int, pictures: TimedPictures) -> TimedPictures:
        """Fitted to the first file's size. Frames past a file's own length are left out, so that time always rises."""
        size = self.info.width, self.info.height
        for time_s, picture in pictures:
            if time_s < self._durations[index] - ROUNDING_S:
                if picture.luma.shape != size[::-1]:
                    picture = Picture(letterboxed(picture.render(View(0, 0, *picture.luma.shape[::-1])), size), False)
                yield round(self._starts[index] + time_s, TIME_DIGITS), picture
