"""Coded spans from a sheet or an ELAN file."""

import logging
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from pympi import Eaf

from gpuface.behaviour.events import EYES_OFF_ROAD
from gpuface.core.errors import GpufaceError, printable
from gpuface.sheets.sheet import MAX_SHEET_BYTES, Sheet
from gpuface.sheets.times import read_spans
from gpuface.store.clip import StoredClip
from gpuface.store.folder import ResultFolder
from gpuface.study.coding.coding import (
    CODED,
    EYES_ON_ROAD,
    RATED_KINDS,
    UNSEEN,
    CodedSpan,
    kind_and_zone,
    kind_named,
)

SHEET_COLUMNS = ("clip", "kind", "start_s", "end_s")
OPTIONAL_COLUMNS = ("zone", "coder")
ELAN_SUFFIX = ".eaf"
KIND_NAMES = ", ".join((*RATED_KINDS, EYES_ON_ROAD, CODED, UNSEEN))

log = logging.getLogger(__name__)


def spans_of_sheet(sheet: Sheet, results: ResultFolder) -> list[CodedSpan]:
    starts, ends = (times.tolist() for times in read_spans(sheet))
    zones, coders = (sheet.text(name) if name in sheet else [""] * len(sheet) for name in OPTIONAL_COLUMNS)
    spans = []
    for row, (clip_name, kind_text) in enumerate(zip(sheet.text("clip"), sheet.text("kind"), strict=True)):
        try:
            clip = results.clip(clip_name)
        except GpufaceError as error:
            raise sheet.error(row, str(error)) from None
        kind = kind_named(kind_text)
        if kind is None:
            raise sheet.error(row, f"kind is {kind_text[:40]!r}, but must be one of {KIND_NAMES}")
        kind, zone = kind_and_zone(kind, zones[row])
        position = f"line {sheet.lines[row]}"
        spans.append(CodedSpan(clip, coders[row], kind, starts[row], ends[row], zone, sheet.path, position))
    return spans


def spans_of_elan(path: Path, results: ResultFolder) -> list[CodedSpan]:
    """A tier's name gives its kind, as "blink" or "blink@Anna". In any other tier, an annotation's text may."""
    document = _open_elan(path)
    clip, offset_s = _linked_clip(document, path, results)
    spans, left_out = [], []
    for tier in document.get_tier_names():
        kind_text, _, named_coder = tier.partition("@")
        tier_kind = kind_named(kind_text)
        coder = named_coder.strip() or document.get_parameters_for_tier(tier).get("ANNOTATOR") or ""
        unknown = 0
        for start_s, end_s, text in _annotations(document, tier, path):
            text = text.removesuffix("(corrected)")
            kind = tier_kind or kind_named(text)
            if kind == EYES_OFF_ROAD and kind_named(text) == UNSEEN:
                kind = UNSEEN
            if kind is None:
                unknown += 1
                continue
            kind, zone = kind_and_zone(kind, "" if kind_named(text) == kind else text)
            position = f"tier {tier[:40]!r} at {start_s:g} s"
            spans.append(CodedSpan(clip, coder, kind, start_s + offset_s, end_s + offset_s, zone, path, position))
        if unknown:
            left_out.append(f"{unknown:,} in {tier[:40]!r}")
    if not spans:
        raise GpufaceError(f"{path} has no annotation whose tier or text is one of {KIND_NAMES}")
    if left_out:
        log.warning("%s: annotations that name no kind are left out: %s", path, printable(", ".join(left_out)))
    return spans


def _open_elan(path: Path) -> Eaf:
    if path.stat().st_size > MAX_SHEET_BYTES:
        raise GpufaceError(f"{path} is over the limit of {MAX_SHEET_BYTES >> 20} MB")
    try:
        return Eaf(str(path), suppress_version_warning=True)
    except Exception:  # pympi raises the base class, or whatever a missing part leads to
        raise GpufaceError(f"{path} cannot be read as an ELAN file: open it in ELAN and save it again") from None


def _annotations(document: Eaf, tier: str, path: Path) -> Iterator[tuple[float, float, str]]:
    try:
        annotations = document.get_annotation_data_for_tier(tier)
    except (KeyError, IndexError, RecursionError):
        raise GpufaceError(f"{path}: the tier {tier[:40]!r} refers to a time or annotation that is missing") from None
    for start_ms, end_ms, text, *_ in annotations:
        has_times = start_ms is not None and end_ms is not None and start_ms < end_ms
        if has_times:
            yield start_ms / 1000, end_ms / 1000, text or ""
        elif kind_named(tier.partition("@")[0]) or kind_named(text or ""):
            raise GpufaceError(f"{path}: an annotation in the tier {tier[:40]!r} has no times of its own")


def _linked_clip(document: Eaf, path: Path, results: ResultFolder) -> tuple[StoredClip, float]:
    """The analysed clip among the linked media, with its time at ELAN's zero. Or else the file's namesake."""
    linked: dict[StoredClip, float] = {}
    for media in document.get_linked_files():
        url = media.get("MEDIA_URL", "")
        clip = _clip_ending(url, results) or _clip_ending(unquote(url), results)
        if clip:
            origin = media.get("TIME_ORIGIN", "0")
            if not origin.removeprefix("-").isdecimal():
                raise GpufaceError(f"{path}: the video's offset is {origin[:40]!r}, but must be in milliseconds")
            linked[clip] = int(origin) / 1000
    if len(linked) == 1:
        return next(iter(linked.items()))
    namesake = _clip_ending(path.absolute().with_suffix("").as_posix(), results)
    if namesake is None or (linked and namesake not in linked):
        problem = "several analysed clips" if linked else f"no clip of {results.path}, or to a name that several have"
        raise GpufaceError(f"{path} links to {problem}: name it after the clip that it codes, as trip.mp4.eaf")
    return namesake, linked.get(namesake, 0.0)


def _clip_ending(location: str, results: ResultFolder) -> StoredClip | None:
    """The clip named by the longest ending of a path, as the coder's computer keeps the videos elsewhere."""
    parts = PurePosixPath(location.replace("\\", "/").removeprefix("file:")).parts
    for first in range(len(parts)):
        ending = PurePosixPath(*parts[first:])
        try:
            clip = results.clip(str(ending))
        except GpufaceError:
            continue
        if len(ending.parts) < len(PurePosixPath(clip.name).parts):
            log.warning("%s is taken to be %s, by its name alone", printable(location), printable(clip.name))
        return clip
    return None
