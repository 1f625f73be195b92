"""Lists of clips: one path a line, or a spreadsheet with a column of paths."""

import logging
import os
import re
import unicodedata
from functools import partial
from pathlib import Path

from gpuface.core.errors import GpufaceError
from gpuface.core.files import TEMPORARY_PREFIX
from gpuface.sheets.sheet import Row, read_column
from gpuface.store import layout
from gpuface.store.layout import Extra

VIDEO_SUFFIXES = (
    ".264", ".265", ".3g2", ".3gp", ".asf", ".avi", ".dav", ".divx", ".dv", ".f4v", ".flv", ".h264", ".h265", ".hevc",
    ".m1v", ".m2t", ".m2ts", ".m2v", ".m4v", ".mjpeg", ".mjpg", ".mkv", ".mov", ".mp4", ".mpe", ".mpeg", ".mpg", ".mts",
    ".mxf", ".ogv", ".qt", ".ts", ".vob", ".webm", ".wmv", ".y4m",
)  # fmt: skip
LIST_SUFFIXES = (".txt", ".lst", ".list", ".csv", ".tsv")
_TIME_HEADINGS = re.compile(r"(start|end|stop|onset|offset)([ _]?(s|ms|time|frame|\(s\)))?", re.IGNORECASE)
_HEADINGS = re.compile(r"((clip|video|file|source|folder|name|path)s?[ _]?)+", re.IGNORECASE)
_ROOTED = re.compile(r"([a-z]:|~|\.\.?)?[/\\]", re.IGNORECASE)

log = logging.getLogger(__name__)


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


def read_list(path: Path) -> list[tuple[Path, str]]:
    """Each entry's path, and why it cannot be read ("" if it can)."""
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
    _explain_unused(path, above)
    return entries


def _likeness_to_a_clip(path: Path, text: str) -> int:
    exists = bool(text and _places(path, text))
    is_comment = text.startswith("#") and not exists
    return 0 if is_comment else exists + is_video_name(text)


def _explain_unused(path: Path, above: list[Row]) -> None:
    """Times that are not used, and a missing folder that may have been taken for a title."""
    cells = [cell for row in above for cell in row.cells]
    if times := list(filter(_TIME_HEADINGS.fullmatch, cells)):
        advice = "for the measures of those spans, give this sheet to `gpuface epochs` afterwards"
        log.warning("%s: run analyses whole clips, and does not use %s; %s", path.name, " or ".join(times), advice)
    if any(map(_HEADINGS.fullmatch, cells)):
        return
    for row in above:
        for cell in row.cells:
            if _ROOTED.match(cell) or is_url(cell):
                raise GpufaceError(f"{path}, line {row.line}: no such file or folder: {cell!r}")
        text = ", ".join(filter(None, row.cells))
        if not text.startswith("#"):
            log.info("%s, line %d: taking %r for a title, as it names no file or folder", path.name, row.line, text)


def _locate(path: Path, line: int, text: str) -> Path | None:
    found = _places(path, text)
    if len(found) > 1 and len(set(map(os.path.realpath, found))) > 1:
        raise GpufaceError(f"{path}, line {line}: {text!r} is both beside the list and here; give its full path")
    return found[0] if found else None


def _places(path: Path, text: str) -> list[Path]:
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
