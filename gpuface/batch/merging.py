"""Merging reviewers' files into the clips of a result folder, and listing where the reviewers differ."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from gpuface.behaviour.timeline import Timeline
from gpuface.behaviour.verdicts import UNDO, Correction, Subject, live_opinions, rulings
from gpuface.core.errors import GpufaceError, printable
from gpuface.store.clip import StoredClip
from gpuface.store.corrections import cells_of, combined, corrections_in, plain_word, read_corrections_sheet
from gpuface.store.folder import ResultFolder

END_TOLERANCE_S = 1  # a time read from a player's clock may be rounded up
DISAGREEMENT_COLUMNS = (
    *("disagreement", "clip", "kind", "start_s", "end_s", "reviewer", "given_at", "action"),
    *("new_kind", "direction", "zone", "new_start_s", "new_end_s", "stands"),
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class IncomingRow:
    correction: Correction
    saved_ms: int  # when its file was last written


@dataclass(frozen=True)
class Merge:
    corrections: list[Correction]  # every row that the clip now has
    added: list[Correction]  # those that it did not have before
    idle_undos: list[Correction]  # left out, as their reviewer had no such verdict

    def report(self, unmatched: Iterable[Correction]) -> int:
        """Warn of new rows that change nothing, given the findings' `unmatched`. Gives the number that took effect."""
        added = set(self.added)
        missed = [row for row in unmatched if row in added]
        for row in missed:
            _warn(row, "matches no event")
        for row in self.idle_undos:
            _warn(row, f"matches no verdict by {row.reviewer or 'an unnamed reviewer'}")
        return len(self.added) - len(missed)


@dataclass(frozen=True)
class Incoming:
    by_clip: dict[str, list[IncomingRow]]  # by name, in the order of the files and their rows
    left_out: int  # rows on videos that the folder does not hold

    def merge_into(self, clip: StoredClip) -> Merge:
        stored = clip.corrections()
        zones = {plain_word(name): name for name in clip.settings().zones}

        def for_clip(row: Correction) -> Correction:
            return replace(row, clip=clip.name, video=clip.content_id, zone=zones.get(plain_word(row.zone), row.zone))

        rows = [IncomingRow(for_clip(row.correction), row.saved_ms) for row in self.by_clip.get(clip.name, [])]
        return merge([replace(row, clip=clip.name, video=clip.content_id) for row in stored], rows)


def read_incoming(paths: Sequence[Path], results: ResultFolder) -> Incoming:
    """Every row is checked before any is used, so a wrong row stops the whole merge."""
    by_clip: dict[str, list[IncomingRow]] = defaultdict(list)
    length_of = cache(_length_s)
    left_out = 0
    for path in paths:
        sheet = read_corrections_sheet(path)
        saved_ms = path.stat().st_mtime_ns // 1_000_000
        strangers: Counter[str] = Counter()
        for row, correction in enumerate(corrections_in(sheet)):
            try:
                clips = _clips_of(correction, results)
                for clip in clips:
                    _check_inside(correction, clip, length_of(clip))
                    by_clip[clip.name].append(IncomingRow(correction, saved_ms))
            except GpufaceError as error:
                raise sheet.error(row, str(error)) from None
            if not clips:
                strangers[correction.clip] += 1
        for name, count in strangers.items():
            log.warning("%s: %d left out, as this folder does not hold their video: %s", path, count, printable(name))
        left_out += strangers.total()
    return Incoming(dict(by_clip), left_out)


def merge(stored: list[Correction], incoming: Sequence[IncomingRow]) -> Merge:
    timed = [row.correction for row in incoming if row.correction.given_ms is not None]
    corrections = combined(stored, timed)
    stamped, idle_undos = _stamped([row for row in incoming if row.correction.given_ms is None], corrections)
    corrections = combined(corrections, stamped)
    known = set(stored)
    return Merge(corrections, [row for row in corrections if row not in known], idle_undos)


def disagreement_rows(clips: Iterable[StoredClip]) -> list[Sequence[Any]]:
    """The header, then a row for each reviewer's side of each open disagreement. Its number comes first."""
    rows: list[Sequence[Any]] = [DISAGREEMENT_COLUMNS]
    number = 0
    one_per_video = {clip.content_id: clip for clip in clips}  # copies have the same verdicts
    for clip in one_per_video.values():
        try:
            disputed = [ruling for ruling in rulings(clip.corrections()) if ruling.disputed]
        except GpufaceError:
            continue  # the clip's own events fail on this file, and say why
        for ruling in sorted(disputed, key=lambda one: one.verdict.start_s):
            number += 1
            for opinion in ruling.opinions:
                stands = "true" if opinion is ruling.verdict else "false"
                cells = cells_of(opinion) | {"disagreement": number, "clip": clip.name, "stands": stands}
                rows.append([cells[name] for name in DISAGREEMENT_COLUMNS])
    return rows


def disagreement_count(rows: Sequence[Sequence[Any]]) -> int:
    """Of `disagreement_rows`."""
    return len({number for number, *_ in rows[1:]})


def _stamped(untimed: Sequence[IncomingRow], known: list[Correction]) -> tuple[list[Correction], list[Correction]]:
    """Give a time to rows that state none, as in a file of version 1 or one written by hand.

    It is when the file was saved, but after the reviewer's own earlier rows and after the untimed rows before it.
    A verdict that its reviewer already holds is not given again, so merging an old file twice overrules no one.
    Also gives the undos that have nothing to take back.
    """
    held = {(row.reviewer, row.subject): replace(row, given_ms=None) for row in live_opinions(known)}
    own_latest_ms = {(row.reviewer, row.subject): row.given_ms or 0 for row in known}
    last_words = {(row.correction.reviewer, row.correction.subject): row.correction for row in untimed}
    repeated = {key for key, last_word in last_words.items() if last_word == held.get(key)}

    previous_ms: dict[Subject, int] = {}
    stamped, idle_undos = [], []
    for row in untimed:
        correction, subject = row.correction, row.correction.subject
        key = correction.reviewer, subject
        if key in repeated:
            continue
        if correction.action == UNDO and key not in own_latest_ms:
            idle_undos.append(correction)
            continue
        given_ms = max(row.saved_ms, own_latest_ms.get(key, 0) + 1, previous_ms.get(subject, 0) + 1)
        own_latest_ms[key] = previous_ms[subject] = given_ms
        stamped.append(replace(correction, given_ms=given_ms))
    return stamped, idle_undos


def _clips_of(correction: Correction, results: ResultFolder) -> list[StoredClip]:
    """A row goes to every copy of its video. One that has the content id finds them whatever they are called now."""
    if correction.video:
        return results.with_content(correction.video)
    clip = results.clip(correction.clip)
    if not clip.has_results:
        raise GpufaceError(f"{clip.name!r} has no results: {clip.reason}")
    return results.with_content(clip.content_id)


def _length_s(clip: StoredClip) -> float:
    return float(Timeline(clip.frames(["time_s"])["time_s"]).ends.max(initial=0))


def _check_inside(correction: Correction, clip: StoredClip, length_s: float) -> None:
    for start_s, end_s in ((correction.start_s, correction.end_s), correction.new_span_s):
        if correction.action != UNDO and (start_s >= length_s or end_s > length_s + END_TOLERANCE_S):
            span = f"{start_s:g} to {end_s:g} s"
            raise GpufaceError(f"{span} is past the end of {clip.name!r}, which lasts {length_s:.2f} s")


def _warn(row: Correction, problem: str) -> None:
    what = f"{row.clip}: {row.action} of {row.kind} at {row.start_s:g} to {row.end_s:g} s"
    log.warning("%s", printable(f"{what} {problem}"))
