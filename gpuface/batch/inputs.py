"""From files, folders, patterns and lists to clips, each with a name of its own."""

import glob
import logging
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from itertools import pairwise
from pathlib import Path

from gpuface.core.errors import GpufaceError, printable
from gpuface.core.files import TEMPORARY_PREFIX, short_hash
from gpuface.core.identity import VideoIdentity
from gpuface.core.pictures import is_numbered_picture
from gpuface.sheets.sheet import Row, read_column, read_sheet
from gpuface.store import layout
from gpuface.store.layout import ClipNames, Extra, UnknownClipError

VIDEO_SUFFIXES = (
    ".264", ".265", ".3g2", ".3gp", ".asf", ".avi", ".dav", ".divx", ".dv", ".f4v", ".flv", ".h264", ".h265", ".hevc",
    ".m1v", ".m2t", ".m2ts", ".m2v", ".m4v", ".mjpeg", ".mjpg", ".mkv", ".mov", ".mp4", ".mpe", ".mpeg", ".mpg", ".mts",
    ".mxf", ".ogv", ".qt", ".ts", ".vob", ".webm", ".wmv", ".y4m",
)  # fmt: skip
LIST_SUFFIXES = (".txt", ".lst", ".list", ".csv", ".tsv", ".xlsx")
_TIME_HEADINGS = re.compile(r"(start|end|stop|onset|offset)([ _]?(s|ms|time|frame|\(s\)))?", re.IGNORECASE)
_HEADINGS = re.compile(r"((clip|video|file|source|folder|name|path)s?[ _]?)+", re.IGNORECASE)
_ROOTED = re.compile(r"([a-z]:|~|\.\.?)?[/\\]", re.IGNORECASE)
_DIGITS = re.compile("([0-9]+)")

MAX_NAME_BYTES = 225  # file systems allow 255, and outputs add a suffix
MIN_FRAMES = 2  # numbered pictures that make a folder a clip
EPOCH_MARGIN_S = 3.0  # analysed on each side of an epoch, so that an event at its edge is known for what it is

log = logging.getLogger(__name__)


@dataclass(slots=True)
class InputClip:
    """A clip as it was found, before its video is read."""

    source: str  # absolute
    route: str  # the absolute path by which it was reached, which differs from `source` below a link to a folder
    depth: int  # how many of the route's last parts make its name
    problem: str = ""  # known before the file is opened
    fps: float | None = None  # given for a folder of frames, or for a raw stream that states no rate
    segments: tuple[str, ...] = ()  # the names of a joined trip's files, in order; `source` is their folder
    spans: tuple[tuple[float, float], ...] | None = None  # the time to analyse, if it is not all
    min_depth: int = field(init=False)  # its depth if the run had no other input

    def __post_init__(self) -> None:
        self.min_depth = self.depth

    @property
    def name(self) -> str:
        return next(self._names(self.depth))

    def identify(self) -> VideoIdentity:
        """Identifies the video, for which it reads a few samples of it."""
        names = tuple(self._names(self.min_depth))
        preferred = names.index(self.name)
        video = VideoIdentity(self.source, names, preferred, None, self.problem, self.fps, self.segments, self.spans)
        return video if self.problem else video.restamped()

    def _names(self, first_depth: int) -> Iterator[str]:
        """Yields ever longer names, for when another clip has the shorter."""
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
        """Goes by the clip's name alone, so that adding clips to an archive moves no other clip."""
        return self.count == 1 or int(short_hash(clip.name), 16) % self.count == self.index


def find_clips(
    inputs: Iterable[str | Path], output: Path, fps: float | None = None, join: bool = False, has_epochs: bool = False
) -> list[InputClip]:
    """Finds each clip once, whatever the order of `inputs`. With `fps`, folders of numbered pictures are clips too."""
    clips: dict[str, InputClip] = {}
    finder = _Finder(output, fps, has_epochs)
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
    if fps:
        _give_rate(list(clips.values()), fps)
    ordered = sorted(_joined(clips.values()) if join else clips.values(), key=lambda clip: clip.route)
    _lengthen_shared_names(ordered)
    return ordered


def _give_rate(clips: list[InputClip], fps: float) -> None:
    """Only to files that state none, as a clip at another rate counts as another video."""
    from gpuface.video import needs_rate

    for clip in clips:
        if not clip.problem and needs_rate(Path(clip.source)):
            clip.fps = fps
    if not any(clip.fps for clip in clips):
        log.warning("--fps is not used: it is for numbered pictures and raw streams, and these videos state their rate")


def _joined(clips: Iterable[InputClip]) -> list[InputClip]:
    """Makes one trip of each folder's files, named after the folder."""
    trips, by_folder = {}, defaultdict(list)
    for clip in clips:
        if os.path.isdir(clip.source):  # noqa: PTH112 (a name from a list may be one that Path refuses)
            trips[clip.source] = clip
        else:
            by_folder[str(Path(clip.source).parent)].append(clip)
    for folder, files in by_folder.items():
        files.sort(key=lambda file: _natural_order(Path(file.source).name))
        names = tuple(Path(file.source).name for file in files)
        problems = [file.problem for file in files if file.problem]
        trips[folder] = InputClip(
            source=folder,
            route=str(Path(files[0].route).parent),
            depth=max(files[0].depth - 1, 1),
            problem=problems[0] if problems else _two_cameras(names),
            fps=next((file.fps for file in files if file.fps), None),
            segments=names,
        )
    return list(trips.values())


def _natural_order(name: str) -> tuple[list[int | str], str]:
    """Puts part2 before part10, and trip.mp4 before trip (1).mp4."""
    pieces = _DIGITS.split(Path(name).stem.casefold())
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)], name


def _two_cameras(names: tuple[str, ...]) -> str:
    """Says why files cannot be one trip, if their names show the road's and the cabin's files side by side."""
    words = [_DIGITS.sub("0", name).casefold() for name in names]
    by_numbers = defaultdict(list)
    for name in names:
        by_numbers[tuple(_DIGITS.findall(Path(name).stem))].append(name)
    twins = [group for group in by_numbers.values() if len(group) > 1]
    alternate = len(names) > 3 and all(first != second for first, second in pairwise(words)) and len(set(words)) < 4
    if len(twins) < 2 and not alternate:
        return ""
    first, second, *_ = twins[0] if twins else names
    return f"{first} and {second} look like two cameras' files: join the cabin's alone, by a pattern such as '*R.mp4'"


def with_epochs(clips: list[InputClip], path: Path) -> list[InputClip]:
    """Returns the clips that a sheet of epochs names, each with its spans. Names match as in `gpuface epochs`."""
    sheet = read_sheet(path, ("clip", "start_s", "end_s"))
    starts, ends = sheet.spans()
    names = ClipNames({clip.name: clip.source for clip in clips})
    spans, unknown = defaultdict(list), []
    for name, start_s, end_s in zip(sheet.text("clip"), starts.tolist(), ends.tolist(), strict=True):
        try:
            spans[names.find(name)].append((max(start_s - EPOCH_MARGIN_S, 0), max(end_s, 0) + EPOCH_MARGIN_S))
        except UnknownClipError:
            unknown.append(name)
    if not spans:
        raise GpufaceError(f"no row of {path} names one of the clips, such as {clips[0].name!r}")
    if unknown:
        log.warning("%s: %d of its rows name none of the clips, such as %r", path.name, len(unknown), unknown[0][:200])
    return [replace(clip, spans=tuple(sorted(spans[clip.name]))) for clip in clips if clip.name in spans]


class _Finder:
    """Expands one input at a time, and notes the folders of numbered pictures that it meets."""

    def __init__(self, output: Path, fps: float | None, has_epochs: bool) -> None:
        self._has_epochs = has_epochs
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
            for listed, problem in read_list(path, self._has_epochs):
                yield from [self._file(listed, problem=problem)] if problem else self._file_or_folder(listed)
        else:
            yield from self._file_or_folder(path)

    def _file_or_folder(self, path: Path) -> Iterator[InputClip]:
        if not path.is_dir():
            yield self._file(path)
        else:
            real = os.path.realpath(path)
            yield from self._walk(real, real, 1, ())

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


def is_video_name(name: str) -> bool:
    return name.lower().endswith(VIDEO_SUFFIXES) and not name.startswith(TEMPORARY_PREFIX)


def is_overlay(path: str) -> bool:
    """gpuface's own videos, such as trip.avi.overlay.mp4, lie among the clips when a folder is its own output."""
    for suffix in (Extra.OVERLAY, Extra.ANONYMOUS_OVERLAY):
        if path.endswith(suffix):
            clip = path.removesuffix(suffix)
            return is_video_name(clip) or os.path.lexists(clip + layout.STATUS)
    return False


def is_url(text: str) -> bool:
    return bool(re.match(r"[a-z][a-z0-9+.-]+://", text, re.IGNORECASE))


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


# Lists of clips: one path a line, or a spreadsheet with a column of paths.


def read_list(path: Path, has_epochs: bool) -> list[tuple[Path, str]]:
    """Returns each entry's path, and why it cannot be read ("" if it can)."""
    sheet, above = read_column(path, "path", _HEADINGS, partial(_likeness_to_a_clip, path))
    entries = []
    for line, text in zip(sheet.lines, sheet.text("path"), strict=True):
        if found := _locate(path, line, text):
            entries.append((found, ""))
        elif not text.startswith("#"):
            cause = "only local files are read, not URLs" if is_url(text) else "no such file"
            entries.append((path.parent / _as_path(text), f"{cause} ({path.name}, line {line})"))
    if all(problem for _, problem in entries):
        example = f", such as {sheet.text('path')[0]!r} on line {sheet.lines[0]}" if len(sheet) else ""
        raise GpufaceError(f"the list {path} names no file that exists{example}")
    if not has_epochs and any(_TIME_HEADINGS.fullmatch(cell) for row in above for cell in row.cells):
        log.warning("%s has times, but whole clips are analysed. For its spans alone, give it to --epochs", path.name)
    _explain_titles(path, above)
    return entries


def _likeness_to_a_clip(path: Path, text: str) -> int:
    exists = bool(text and _existing_paths(path, text))
    is_comment = text.startswith("#") and not exists
    return 0 if is_comment else exists + is_video_name(text)


def _explain_titles(path: Path, above: list[Row]) -> None:
    """A missing folder at the top of a list must not be taken for a title in silence."""
    if any(_HEADINGS.fullmatch(cell) for row in above for cell in row.cells):
        return
    for row in above:
        for cell in row.cells:
            if _ROOTED.match(cell) or is_url(cell):
                raise GpufaceError(f"{path}, line {row.line}: no such file or folder: {cell!r}")
        text = ", ".join(filter(None, row.cells))
        if not text.startswith("#"):
            log.info("%s, line %d: taking %r for a title, as it names no file or folder", path.name, row.line, text)


def _locate(path: Path, line: int, text: str) -> Path | None:
    found = _existing_paths(path, text)
    if len(found) > 1 and len(set(map(os.path.realpath, found))) > 1:
        raise GpufaceError(f"{path}, line {line}: {text!r} is both beside the list and here; give its full path")
    return found[0] if found else None


def _existing_paths(path: Path, text: str) -> list[Path]:
    """An entry is relative to the list's folder or to the working folder, and may be spelled as on another system."""
    if is_url(text):
        return []
    portable = re.sub("^~(?=/)", lambda _: str(Path.home()), text.replace("\\", "/"))
    spellings = [text, *(unicodedata.normalize(form, portable) for form in ("NFC", "NFD", "NFKC"))]
    for entry in map(_as_path, dict.fromkeys(spellings)):
        if found := list(filter(os.path.lexists, dict.fromkeys([path.parent / entry, entry]))):
            return found
    return []


def _as_path(text: str) -> Path:
    return Path(os.fsdecode(text.replace("\0", "").encode(errors="surrogateescape")))  # UTF-8 whatever the locale
