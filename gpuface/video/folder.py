"""A folder of numbered pictures as a clip. A picture's number gives its time, so a missing one is missing video."""

from bisect import bisect_left
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

from gpuface.core.errors import GpufaceError, VideoError
from gpuface.core.pictures import numbered_frames, read_picture
from gpuface.video.clip import TimedPictures, Video, VideoInfo, check_fps
from gpuface.video.container import check_size
from gpuface.video.picture import Picture, letterboxed
from gpuface.video.sampling import spread


class FrameFolder(Video):
    def __init__(self, folder: Path, fps: float) -> None:
        check_fps(fps)
        self.path = folder
        frames = numbered_frames(folder)
        first_number = min(frames)
        self._paths = list(frames.values())
        self._times = [(number - first_number) / fps for number in frames]
        self._damage = _missing(frames, fps)
        self._size: tuple[int, int] | None = None  # the first readable picture settles it

        first = next(self._read(range(len(frames))), None)
        if first is None:
            raise VideoError(f"none of its {len(frames):,} numbered pictures can be read")
        height, width = first[1].luma.shape
        check_size(width, height)
        self._size = width, height
        duration_s = self._times[-1] + 1 / fps
        self.info = VideoInfo(width, height, fps, duration_s, len(frames), "pictures", "a folder of frames", True)

    @property
    def damage(self) -> str | None:
        return self._damage

    def pictures(self, start_s: float, stop_s: float) -> TimedPictures:
        return self._read(range(bisect_left(self._times, start_s), bisect_left(self._times, stop_s)))

    def _sample(self, count: int) -> TimedPictures:
        return self._read(spread(len(self._paths), count))

    def _read(self, indices: Iterable[int]) -> TimedPictures:
        for index in indices:
            path, time_s = self._paths[index], self._times[index]
            try:
                luma = read_picture(path)
            except GpufaceError:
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
