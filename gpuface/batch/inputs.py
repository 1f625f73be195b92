"""From files, folders, patterns and lists to clips, each with a name of its own."""

import glob
import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from gpuface.batch.lists import LIST_SUFFIXES, is_overlay, is_url, is_video_name, read_list
from gpuface.core.errors import GpufaceError, VideoError, printable
from gpuface.core.files import short_hash
from gpuface.core.pictures import is_numbered_picture
from gpuface.store.recipe import VideoIdentity
from gpuface.store.stamps import stamp_of

MAX_NAME_BYTES = 225  # file systems allow 255, and outputs add a suffix
MIN_FRAMES = 2  # numbered pictures that make a folder a clip

log = logging.getLogger(__name__)


@dataclass(slots=True)
class InputClip:
    source: str  # absolute
    route: str  # the absolute path by which it was reached, which differs from `source` below a link to a folder
    depth: int  # how many of the route's last parts make its name
    problem: str = ""  # known before the file is opened
    fps: float | None = None  # of a folder of frames
    min_depth: int = field(init=False)  # its depth if the run had no other input

    def __post_init__(self) -> None:
        self.min_depth = self.depth

    @property
    def name(self) -> str:
        return next(self._names(self.depth))

    def as_source(self) -> VideoIdentity:
        """This reads a few samples of the video."""
        stamp, problem = None, self.problem
        try:
            stamp = None if problem else stamp_of(self.source, self.fps)
        except VideoError as error:
            problem = str(error)
        names = tuple(self._names(self.min_depth))
        return VideoIdentity(self.source, names, names.index(self.name), stamp, problem, self.fps)

    def _names(self, first_depth: int) -> Iterator[str]:
        """Ever longer ones, for when another clip has the shorter."""
        *folders, name = Path(self.route).parts[1:]
        if len(os.fsencode(name)) > MAX_NAME_BYTES:
            name = f"{name[:40]}~{short_hash(name)}~{name[-10:]}"
        for depth in range(first_depth, len(folders) + 2):
            yield "/".join([*folders[len(folders) + 1 - depth :], name])
        yield f"{short_hash(self.source)}/{name}"


@dataclass(frozen=True)
class Shard:
    index: int = 0
    count: int = 1

    @classmethod
    def parse(cls, text: str) -> "Shard":
        match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
        if not match or int(match[1]) >= int(match[2]):
            raise GpufaceError(f"shard is {text!r}, but must be I/N with I from 0 to N-1, such as 0/8")
        return cls(int(match[1]), int(match[2]))

    def holds(self, clip: InputClip) -> bool:
        """By the clip's name alone, so that adding clips to an archive moves no other clip."""
        return self.count == 1 or int(short_hash(clip.name), 16) % self.count == self.index


def find_clips(inputs: Iterable[str | Path], output: Path, fps: float | None = None) -> list[InputClip]:
    """Each clip once, whatever the order of `inputs`. With `fps`, folders of numbered pictures are clips too."""
    clips: dict[str, InputClip] = {}
    finder = _Finder(output, fps)
    for given in map(str, inputs):
        passed_over = len(finder.frame_folders)
        found = list(finder.expand(given))
        if not found and len(finder.frame_folders) > passed_over:
            raise GpufaceError(f"{given} holds numbered pictures: give their frame rate with --fps, such as --fps 30")
        if not found:
            raise GpufaceError(f"no video files in {given}")
        for clip in found:
            known = clips.setdefault(clip.source, clip)
            if (clip.route == clip.source, clip.depth) > (known.route == known.source, known.depth):
                clips[clip.source] = clip
            clips[clip.source].min_depth = min(known.min_depth, clip.min_depth)
    if finder.frame_folders and not fps:
        example = printable(finder.frame_folders[0])
        log.warning("Passing over folders of numbered pictures, such as %s. To analyse them, give --fps", example)
    if fps and not finder.frame_folders:
        log.warning("--fps is not used: it is for folders of numbered pictures, and a video has its own clock")
    ordered = sorted(clips.values(), key=lambda clip: clip.route)
    _lengthen_shared_names(ordered)
    return ordered


class _Finder:
    def __init__(self, output: Path, fps: float | None) -> None:
        self.frame_folders: list[str] = []
        self._fps = fps
        self._output = os.path.realpath(output)
        self._real_folder = lru_cache(4096)(os.path.realpath)

    def expand(self, given: str) -> Iterator[InputClip]:
        path = Path(given).expanduser() if given.startswith("~/") else Path(given)
        if not given or not os.path.lexists(path):
            if is_url(given):
                raise GpufaceError(f"{given} is a URL, but only local files are read")
            if not re.search(r"[*?[]", given):
                raise GpufaceError(f"no such file or folder: {given!r}")
            yield from self._matches(path)
        elif path.suffix.lower() in LIST_SUFFIXES and not path.is_dir():
            for listed, problem in read_list(path):
                yield from [self._file(listed, problem=problem)] if problem else self._below(listed)
        else:
            yield from self._below(path)

    def _below(self, path: Path, depth: int = 1) -> Iterator[InputClip]:
        if not path.is_dir():
            yield self._file(path, depth)
        else:
            real = os.path.realpath(path)
            yield from self._walk(real, real, depth, ())

    def _file(self, path: Path, depth: int = 1, problem: str = "") -> InputClip:
        # The file's own name is kept even if it is a link: archives such as git-annex link to names that mean nothing.
        source = str(Path(self._real_folder(path.parent), path.name))
        return InputClip(source, source if depth == 1 else str(path), depth, problem)

    def _walk(self, route: str, real: str, depth: int, above: tuple[str, ...]) -> Iterator[InputClip]:
        if real in above:  # a link back up
            return
        try:
            with os.scandir(real) as scan:
                entries = [entry for entry in scan if not entry.name.startswith("._")]  # macOS's side files
        except OSError as error:
            yield InputClip(real, route, max(depth - 1, 1), f"cannot list this folder: {error.strerror}")
            return
        if sum(is_numbered_picture(entry.name) for entry in entries) >= MIN_FRAMES:
            self.frame_folders.append(route)
            if self._fps:
                yield InputClip(real, route, max(depth - 1, 1), fps=self._fps)
        for entry in entries:
            inner = entry.path if route == real else str(Path(route, entry.name))
            if not _is_folder(entry):
                if is_video_name(entry.name) and not is_overlay(entry.path):
                    yield InputClip(entry.path, inner, depth)
            elif (folder := os.path.realpath(entry.path)) == self._output:
                log.info("Not looking for clips in the output folder %s", inner)
            elif not entry.name.startswith("."):  # snapshots, waste baskets
                yield from self._walk(inner, folder, depth + 1, (*above, real))

    def _matches(self, pattern: Path) -> Iterator[InputClip]:
        """Names start below the longest part of the pattern that is a folder, whose own brackets mean nothing."""
        fixed = next(parent for parent in pattern.parents if parent.is_dir())
        root, rest = Path(os.path.realpath(fixed)), str(pattern.relative_to(fixed))
        plain_suffix = pattern.suffix[1:].isalnum()
        if plain_suffix:
            any_case = "".join(f"[{letter.lower()}{letter.upper()}]" for letter in pattern.suffix[1:])
            rest = f"{rest.removesuffix(pattern.suffix)}.{any_case}"
        output_inside = Path(self._output).is_relative_to(root) and self._output != str(root)
        for match in map(Path, glob.iglob(rest, root_dir=root, recursive=True)):  # noqa: PTH207 (it skips hidden files)
            path, depth = Path(os.path.normpath(root / match)), len(match.parts)
            if output_inside and path.is_relative_to(self._output):
                continue
            depth = 1 if ".." in match.parts else depth
            if path.is_dir():
                yield from self._walk(str(path), os.path.realpath(path), depth + 1, ())
            elif (plain_suffix or is_video_name(path.name)) and not is_overlay(str(path)):
                yield self._file(path, depth)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link that loops
        return False


def _lengthen_shared_names(clips: list[InputClip]) -> None:
    while True:
        by_name = defaultdict(list)
        for clip in clips:
            by_name[clip.name].append(clip)
        shared = [clip for group in by_name.values() if len(group) > 1 for clip in group]
        if not (longer := [clip for clip in shared if clip.depth < len(Path(clip.route).parts) - 1]):
            return
        for clip in longer:
            clip.depth += 1
