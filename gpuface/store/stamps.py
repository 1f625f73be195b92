"""Telling videos apart without reading them whole."""

import stat
import zlib
from pathlib import Path
from typing import NamedTuple

from gpuface.core.errors import VideoError
from gpuface.core.pictures import numbered_frames

SAMPLE_BYTES = 8192


class Stamp(NamedTuple):
    size: int
    modified_ns: int
    crc: int  # of samples from the start, the middle and the end

    @property
    def content_id(self) -> str:
        """The same for a video that was moved, copied or touched."""
        return f"{self.size:x}-{self.crc:08x}"


def stamp_of(source: str | Path, fps: float | None = None) -> Stamp:
    """Of a video file, or a folder of frames at `fps`. Raises VideoError if it cannot be read."""
    path = Path(source)
    try:
        return _stamp_of_frames(path, fps) if fps else _stamp_of_file(path)
    except OSError as error:
        raise VideoError(error.strerror) from None


def holds(source: str | Path, fps: float | None, content_id: str) -> bool:
    try:
        return stamp_of(source, fps).content_id == content_id
    except VideoError:
        return False


def _stamp_of_file(path: Path) -> Stamp:
    facts = path.stat()
    if not stat.S_ISREG(facts.st_mode):
        raise VideoError("not a regular file")
    crc = 0
    with path.open("rb", buffering=0) as file:
        for offset in (0, facts.st_size // 2, max(facts.st_size - SAMPLE_BYTES, 0)):
            file.seek(offset)
            crc = zlib.crc32(file.read(SAMPLE_BYTES), crc)
    return Stamp(facts.st_size, facts.st_mtime_ns, crc)


def _stamp_of_frames(folder: Path, fps: float) -> Stamp:
    """At another rate they are another video, as corrections go by time."""
    frames = numbered_frames(folder)
    paths = list(frames.values())
    facts = [path.stat() for path in paths]
    sizes = [fact.st_size for fact in facts]
    samples = [_stamp_of_file(paths[index]).crc for index in (0, len(paths) // 2, -1)]
    crc = zlib.crc32(repr((list(frames), sizes, samples, float(fps))).encode())
    return Stamp(sum(sizes), max(fact.st_mtime_ns for fact in facts), crc)
