"""An open clip: gray frames with their times, whatever holds them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NotRequired, Self, TypedDict

import numpy as np

from gpuface.core.errors import VideoError
from gpuface.video.picture import Picture, View

TimedPictures = Iterator[tuple[float, Picture]]


class Segment(TypedDict):
    """One file of a joined trip. Its times on the trip's clock are measured when the trip is first opened."""

    file: str
    start_s: NotRequired[float]
    duration_s: NotRequired[float]


@dataclass(frozen=True)
class VideoInfo:
    width: int  # as a player shows it
    height: int
    fps: float
    duration_s: float | None  # this and the count are the header's estimates
    frame_count: int | None
    decoder: str
    decoder_reason: str
    seekable: bool  # a part can be read without decoding all that comes before it
    guessed_rate: bool = False  # neither the file nor the user gave a rate, so every time is a guess
    stream: int | None = None  # which of the file's video streams is read, if it has several
    segments: tuple[Segment, ...] = ()  # of a joined trip


class Video(ABC):
    """An open clip. `open_video` makes one."""

    info: VideoInfo
    path: Path | None = None
    streams: tuple[int, ...] = (0,)  # the file's video streams, largest first
    _damage: str | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:  # noqa: B027
        """Closes the file, if there is one."""

    @property
    def damage(self) -> str | None:
        """Why the frames read so far are only part of the clip, if they are."""
        return self._damage

    @property
    def whole_frame(self) -> View:
        return View(0, 0, self.info.width, self.info.height)

    def check(self, view: View) -> None:
        if view.x + view.width > self.info.width or view.y + view.height > self.info.height:
            region = [view.x, view.y, view.width, view.height]
            raise VideoError(f"the view {region} reaches outside the {self.info.width}×{self.info.height} frame")

    def frames(
        self, view: View | None = None, start_s: float = 0.0, stop_s: float = math.inf
    ) -> Iterator[tuple[float, np.ndarray]]:
        """Yields the time and full-range uint8 (h, w) luma of each frame with start_s <= time < stop_s."""
        view = view or self.whole_frame
        self.check(view)
        return ((time_s, picture.render(view)) for time_s, picture in self.pictures(start_s, stop_s))

    def sample(self, count: int) -> Iterator[tuple[float, np.ndarray]]:
        """Yields one to `count` frames spread over the clip, the same ones whatever the decoder."""
        empty = True
        for time_s, picture in self._sample(max(1, count)):
            empty = False
            yield time_s, picture.render(self.whole_frame)
        if empty:
            first = next(self.frames(), None)
            if first is None:
                raise VideoError(self.damage or "no frame can be decoded")
            yield first

    def key_frame_before(self, time_s: float) -> float:
        """The latest time, up to `time_s`, from which reading can start without decoding earlier frames."""
        return time_s

    def measure_duration(self) -> float:
        """The length in seconds. Where the header cannot be trusted, this reads the file but decodes nothing."""
        return self.info.duration_s or 0.0

    @abstractmethod
    def pictures(self, start_s: float, stop_s: float) -> TimedPictures:
        """Yields what `frames` does, but before any pixel is copied."""

    @abstractmethod
    def _sample(self, count: int) -> TimedPictures:
        """Yields up to `count` pictures spread over the clip."""


def spread(length: int, count: int) -> list[int]:
    """Up to `count` indices, each in the middle of an equal share of `length`."""
    count = min(count, length)
    return [(2 * share + 1) * length // (2 * count) for share in range(count)]


def check_fps(fps: float) -> None:
    if not 0 < fps < math.inf:
        raise VideoError(f"fps is {fps}, but must be above 0")
