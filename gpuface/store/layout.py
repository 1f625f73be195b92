"""Finding clips by the names that people give them.

The names of a result folder's files. A clip's files are its name followed by a suffix.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from posixpath import basename, splitext
from typing import Generic, Protocol, TypeVar

from gpuface.core.errors import GpufaceError
from gpuface.core.release import PROVENANCE_SUFFIX

STATUS = ".status.json"
EVENTS = ".events.csv"
MINUTES = ".minutes.csv"
STATES = ".states.parquet"
TRIP = ".trip.json"
FINDINGS = (EVENTS, MINUTES, STATES, TRIP)
EMBEDDINGS = ".embeddings.parquet"
CORRECTIONS = ".corrections.csv"

SUMMARY = "summary.csv"
DISAGREEMENTS = "disagreements.csv"
REVIEW_FOLDER = "review"
SET_ASIDE_FOLDER = "set-aside"
PRIVATE_FOLDER = ".gpuface"
INDEX = f"{PRIVATE_FOLDER}/index.sqlite"
FOLDER_CHOICES = f"{PRIVATE_FOLDER}/choices.json"


class Extra(StrEnum):
    """Files that later commands make from a clip's results. They go when its frame table changes."""

    OVERLAY = ".overlay.mp4"
    ANONYMOUS_OVERLAY = ".anonymous.mp4"
    OPENFACE = ".openface.csv"
    ELAN = ".eaf"
    STATES = ".states.csv"


DECISIONS = {EVENTS, STATES}
# These go when the decisions change. The review page still plays the plain overlay, and draws it again when asked.
SHOWING_DECISIONS = (Extra.ELAN, Extra.STATES, Extra.ANONYMOUS_OVERLAY)


def table_suffix(table_format: str) -> str:
    return f".frames.{table_format}"


def table_files(suffix: str) -> tuple[str, ...]:
    """The suffixes of the files that make up a frame table."""
    return (suffix, suffix + PROVENANCE_SUFFIX) if suffix.endswith(".csv") else (suffix,)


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
