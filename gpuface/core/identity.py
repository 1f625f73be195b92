"""Telling videos apart.

A stamp is cheap, and can show that two videos differ or that a file is untouched. Only a content id, for which every
byte is read, shows that two files hold the same video.
"""

import hashlib
import stat
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from gpuface.core.errors import VideoError
from gpuface.core.pictures import numbered_frames

SAMPLE_BYTES = 8192

Spans = Sequence[Sequence[float]] | None  # pairs of start and end in seconds; None is the whole clip


class Stamp(NamedTuple):
    size: int
    modified_ns: int
    crc: int  # of samples from the start, the middle and the end
    changed_ns: int = 0  # the inode's change time, which no program can set back; releases before 0.3 did not store it
    inode: int = 0

    @property
    def sample_id(self) -> str:
        """The same for a video that was moved, copied or touched, and now and then for two different videos."""
        return f"{self.size:x}-{self.crc:08x}"

    def is_unchanged(self, now: "Stamp | None") -> bool:
        """Whether the file at one path is untouched. Inode numbers are left out, as some mounts make them up."""
        compared = 4 if self.changed_ns else 3
        return now is not None and self[:compared] == now[:compared]


@dataclass(frozen=True, slots=True)
class VideoIdentity:
    """A video, and the names that it may have in the result folder."""

    path: str  # absolute
    names: tuple[str, ...]  # from the shortest; results under any of these stay there
    preferred: int  # the first of `names` that new results may take
    stamp: Stamp | None
    problem: str = ""  # why there is no stamp
    fps: float | None = None  # given by the user, for a video that states no rate
    segments: tuple[str, ...] = ()  # the files of a joined trip, whose folder is `path`
    spans: Spans = field(default=None, compare=False)  # the time that this run wants analysed

    @property
    def size(self) -> int:
        return self.stamp.size if self.stamp else 0

    @property
    def new_names(self) -> tuple[str, ...]:
        return self.names[self.preferred :]

    def restamped(self) -> "VideoIdentity":
        """Look at the path again."""
        try:
            return replace(self, stamp=self._read_stamp())
        except (VideoError, OSError) as error:
            return replace(self, stamp=None, problem=getattr(error, "strerror", None) or str(error))

    @lru_cache(256)  # noqa: B019 (the stamp is part of the key, and these objects are small)
    def content_id(self) -> str:
        """Read the video whole, once. One that cannot be read is like no other."""
        try:
            return self.read_content_id()
        except (VideoError, OSError):
            return f"unreadable {self.path}"

    def read_content_id(self) -> str:
        """Give the sample id followed by a digest of every byte. Raises VideoError or OSError."""
        sample_id, digest = self._read_stamp().sample_id, hashlib.sha256()
        for path in numbered_frames(Path(self.path)).values() if self._is_frames() else self._files():
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
        return f"{sample_id}-{digest.hexdigest()[:16]}"

    def _read_stamp(self) -> Stamp:
        """A rate that the user gave is part of the stamp, because corrections go by time."""
        if self.fps and self._is_frames():
            return _stamp_of_frames(Path(self.path), self.fps)
        stamps = list(map(_stamp_of_file, self._files()))
        if not (self.segments or self.fps):
            return stamps[0]
        crc = zlib.crc32(repr(([stamp.sample_id for stamp in stamps], float(self.fps or 0))).encode())
        sizes, modified, _, changed, inodes = zip(*stamps, strict=True)
        return Stamp(sum(sizes), max(modified), crc, max(changed), inodes[0])

    def _is_frames(self) -> bool:
        return not self.segments and Path(self.path).is_dir()

    def _files(self) -> list[Path]:
        return [Path(self.path, name) for name in self.segments or [""]]


def sample_id_in(content_id: str) -> str:
    """Releases before 0.3 used this part as the whole id."""
    return "-".join(content_id.split("-")[:2])


def _stamp_of_file(path: Path) -> Stamp:
    facts = path.stat()
    if not stat.S_ISREG(facts.st_mode):
        raise VideoError("not a regular file")
    crc = 0
    with path.open("rb", buffering=0) as file:
        for offset in (0, facts.st_size // 2, max(facts.st_size - SAMPLE_BYTES, 0)):
            file.seek(offset)
            crc = zlib.crc32(file.read(SAMPLE_BYTES), crc)
    return Stamp(facts.st_size, facts.st_mtime_ns, crc, facts.st_ctime_ns, facts.st_ino)


def _stamp_of_frames(folder: Path, fps: float) -> Stamp:
    frames = numbered_frames(folder)
    paths = list(frames.values())
    facts = [path.stat() for path in paths]
    sizes = [fact.st_size for fact in facts]
    samples = [_stamp_of_file(paths[index]).crc for index in (0, len(paths) // 2, -1)]
    crc = zlib.crc32(repr((list(frames), sizes, samples, float(fps))).encode())
    modified_ns = max(fact.st_mtime_ns for fact in facts)
    changed_ns = max(fact.st_ctime_ns for fact in facts)
    return Stamp(sum(sizes), modified_ns, crc, changed_ns, facts[0].st_ino)
