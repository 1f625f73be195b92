"""Names in a result folder: those of its files, and those that people type for its clips.

A clip's files are its name followed by a suffix.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from posixpath import basename, splitext

from gpuface.core.errors import ForeignFileError, GpufaceError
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
SUMMARY_OPENING = ("clip", "status", "reason", "frames", "head_share")  # its first columns, in every release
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


def table_files(suffix: str) -> tuple[str, ...]:
    """The suffixes of the files that make up a frame table."""
    return (suffix, suffix + PROVENANCE_SUFFIX) if suffix.endswith(".csv") else (suffix,)


def check_output(folder: Path) -> None:
    """Refuse a file, and a folder whose summary.csv is someone else's."""
    if folder.exists() and not folder.is_dir():
        raise GpufaceError(f"the output {folder} is a file, but must be a folder")
    with suppress(FileNotFoundError), (folder / SUMMARY).open("rb") as file:
        opening = file.read(1 << 16).decode(errors="replace").lower()
        if not all(name in opening for name in SUMMARY_OPENING):
            raise ForeignFileError(folder / SUMMARY)


class UnknownClipError(GpufaceError):
    pass


class ClipNames:
    """Finds a clip by its name or its video's path, in any letter case, and without leading folders if one fits."""

    def __init__(self, sources: Mapping[str, str]) -> None:
        """`sources` has each clip's video, by the clip's name."""
        self._names: dict[tuple[str, str | None], list[str]] = defaultdict(list)  # by kind of match and spelling
        for name, source in sources.items():
            full = loose(name) or name
            keys = {("exact", name), ("full", full), ("number", as_number(full))}
            keys |= {("short", ending) for ending in _endings(full) + _endings(splitext(full)[0])}
            keys |= {("source", ending) for ending in _endings(loose(source))}
            for key in keys:
                self._names[key].append(name)

    def find(self, name: str) -> str:
        """Give the full name of the one clip that is meant."""
        typed = loose(name)
        keys = [("exact", name), ("full", typed), ("short", typed), ("source", without_climb(typed))]
        # A spreadsheet saves 3.10 as 3.1, and 007 as 7.
        if set(self._names["number", name.strip()]) - set(self._names["short", typed]):
            keys.insert(0, ("number", typed))
        found = next(filter(None, map(self._names.get, keys)), None)
        if not found:
            raise UnknownClipError(f"no analysed clip is named {name[:200]!r}")
        if len(found) > 1:
            advice = "give its name in full, with its extension or a leading ./"
            raise GpufaceError(f"{name!r} is ambiguous: it may be {found[0]!r} or {found[1]!r}; {advice}")
        return found[0]


def loose(name: str) -> str:
    """The same for every way of typing a name."""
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
