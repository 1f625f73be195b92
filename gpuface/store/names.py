"""Finding clips by the names that people give them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from posixpath import basename, splitext
from typing import Generic, Protocol, TypeVar

from gpuface.core.errors import GpufaceError


class UnknownClipError(GpufaceError):
    pass


class AmbiguousClipError(GpufaceError):
    pass


class Named(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def source(self) -> str | Path: ...


AnyClip = TypeVar("AnyClip", bound=Named)


class ClipIndex(Generic[AnyClip]):
    """A clip's name or its video's path, in any letter case. Leading folders may be left out where one clip fits."""

    def __init__(self, clips: Iterable[AnyClip]) -> None:
        self._clips: dict[tuple[str, str | None], list[AnyClip]] = defaultdict(list)  # by kind of match and spelling
        for clip in clips:
            name = loose(clip.name) or clip.name
            keys = {("exact", clip.name), ("full", name), ("number", as_number(name))}
            keys |= {("short", ending) for ending in _endings(name) + _endings(splitext(name)[0])}
            keys |= {("source", ending) for ending in _endings(loose(str(clip.source)))}
            for key in keys:
                self._clips[key].append(clip)

    def find(self, name: str) -> AnyClip:
        typed = loose(name)
        keys = [("exact", name), ("full", typed), ("short", typed), ("source", without_climb(typed))]
        # A spreadsheet saves 3.10 as 3.1, and 007 as 7.
        if set(map(id, self._clips["number", name.strip()])) - set(map(id, self._clips["short", typed])):
            keys.insert(0, ("number", typed))
        clips = next(filter(None, map(self._clips.get, keys)), None)
        if not clips:
            raise UnknownClipError(f"no analysed clip is named {name[:200]!r}")
        if len(clips) > 1:
            advice = "give its name in full, with its extension or a leading ./"
            raise AmbiguousClipError(
                f"{name!r} is ambiguous: it may be {clips[0].name!r} or {clips[1].name!r}; {advice}"
            )
        return clips[0]


def loose(name: str) -> str:
    name = unicodedata.normalize("NFKC", name.encode(errors="backslashreplace").decode()).strip().casefold()
    return name.replace("\\", "/").removeprefix("./").removesuffix("/")


def without_climb(path: str) -> str:
    """Drop the start of a path such as ../a/trip.mp4, as in a list that was given to `run`."""
    return re.sub(r"^(\.\./|~/)+", "", path)


def backwards(name: str) -> str:
    """Reverse a name without its extension, so that the names with a given ending sort side by side."""
    return splitext(loose(name))[0][::-1]


def as_number(name: str) -> str | None:
    """How a spreadsheet would save the last part of this name without its extension, if that is a number."""
    match = re.fullmatch(r"0*(\d+?)(?:\.(\d*?)0*)?(\.[a-z]\w*)?", basename(loose(name)))
    return match and f"{match[1]}.{match[2] or ''}".removesuffix(".")


def _endings(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[first:]) for first in range(len(parts))]
