"""Merging reviewers' files into the clips of a result folder, and listing where the reviewers differ.

A clip's corrections only grow. A row that the clip already has adds nothing. A row that was edited in a spreadsheet
becomes a new row, with an undo of the one that it was made from.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from gpuface.behaviour.states import KINDS
from gpuface.behaviour.timeline import Timeline
from gpuface.behaviour.verdicts import STRETCH_KINDS, UNDO, Correction, Subject, disagreements, live_opinions
from gpuface.core.activities import SHIPPED_ACTIVITIES
from gpuface.core.errors import GpufaceError, printable
from gpuface.sheets.sheet import Sheet
from gpuface.store.clip import StoredClip
from gpuface.store.corrections import (
    RowId,
    cells_of,
    combined,
    corrections_in,
    plain_word,
    read_corrections_sheet,
    seal_of,
)
from gpuface.store.folder import ResultFolder

END_TOLERANCE_S = 1  # a time read from a player's clock may be rounded up
SECOND_MS, MINUTE_MS = 1000, 60_000
DISAGREEMENT_COLUMNS = (
    *("disagreement", "clip", "kind", "start_s", "end_s", "reviewer", "given_at", "action"),
    *("new_kind", "direction", "zone", "new_start_s", "new_end_s", "stands"),
)

log = logging.getLogger(__name__)
Remark = tuple[Correction, str]  # a row that changes nothing, and why


@dataclass(frozen=True)
class IncomingRow:
    correction: Correction
    saved_ms: int  # when its file was last written
    row_id: RowId | None = None
    edited: bool = False  # it no longer says what it did when it got its id
    file: Path | None = None


@dataclass(frozen=True)
class Merge:
    corrections: list[Correction]  # every row that the clip now has
    added: list[Correction]  # those that it did not have before
    remarks: list[Remark]

    def report(self, unmatched: Iterable[Correction]) -> int:
        """Warn of rows that change nothing, given the findings' `unmatched`. Gives the number that took effect."""
        given = {row for row in self.added if not (row.edit_of and row.undoes_ms is not None)}  # an edit counts once
        given -= {row for row, _ in self.remarks}
        missed = [(row, "matches no event") for row in unmatched if row in given]
        for row, problem in missed + self.remarks:
            what = f"{row.clip}: {row.action} of {row.kind} at {row.start_s:g} to {row.end_s:g} s"
            log.warning("%s", printable(f"{what} {problem}"))
        return len(given) - len(missed)


@dataclass(frozen=True)
class Incoming:
    by_clip: dict[str, list[IncomingRow]]  # by name, in the order of the files and their rows
    left_out: int  # rows on videos that the folder does not hold

    def merge_into(self, clip: StoredClip) -> Merge:
        zones = {plain_word(name): name for name in clip.settings().zones}

        def for_clip(row: Correction) -> Correction:
            return replace(row, clip=clip.name, video=clip.content_id, zone=zones.get(plain_word(row.zone), row.zone))

        rows = [replace(row, correction=for_clip(row.correction)) for row in self.by_clip.get(clip.name, [])]
        return merge([replace(row, clip=clip.name, video=clip.content_id) for row in clip.corrections()], rows)


def read_incoming(paths: Sequence[Path], results: ResultFolder) -> Incoming:
    """Read the files and find each row's clips. A wrong row stops the whole merge, before any row is used."""
    by_clip: dict[str, list[IncomingRow]] = defaultdict(list)
    length_of = cache(_length_s)
    left_out = 0
    for path in paths:
        sheet = read_corrections_sheet(path)
        rows = _rows_of(sheet)
        strangers: Counter[str] = Counter()
        for number, row in enumerate(rows):
            try:
                clips = _clips_of(row.correction, results)
                for clip in clips:
                    _check_inside(row.correction, clip, length_of(clip))
                    by_clip[clip.name].append(row)
            except GpufaceError as error:
                raise sheet.error(number, str(error)) from None
            if not clips:
                strangers[row.correction.clip] += 1
        for name, count in strangers.items():
            log.warning("%s: %d left out, as this folder does not hold their video: %s", path, count, printable(name))
        left_out += strangers.total()
        kinds = {kind for row in rows for kind in (row.correction.kind, row.correction.new_kind)}
        if own_kinds := sorted(kinds.difference(KINDS, STRETCH_KINDS, SHIPPED_ACTIVITIES, [""])):
            log.warning("%s: taken as activities of your own: %s", path, printable(", ".join(own_kinds)))
    return Incoming(dict(by_clip), left_out)


def merge(stored: list[Correction], incoming: Sequence[IncomingRow]) -> Merge:
    # What is stored under a row's id is that row, or what someone has made of it since.
    taken = {(row.person, row.subject, row.given_ms) for row in stored}
    timed = [
        row
        for row, row_id in ((one.correction, one.row_id) for one in incoming if not one.edited)
        if row.given_ms is not None and not (row_id and (row.person, row.subject, row.given_ms) in taken)
    ]
    corrections = _without_rounded_copies(combined(stored, timed))
    edits, overruled = _edits([row for row in incoming if row.row_id], corrections)
    corrections = combined(corrections, edits)
    stamped, idle_undos = _stamped([row for row in incoming if row.correction.given_ms is None], corrections)
    corrections = combined(corrections, stamped)
    known = set(map(RowId.of, stored))
    return Merge(corrections, [row for row in corrections if RowId.of(row) not in known], overruled + idle_undos)


def disagreement_rows(clips: Iterable[StoredClip]) -> list[Sequence[Any]]:
    """The header, then a row for each reviewer's side of each open disagreement. Its number comes first."""
    rows: list[Sequence[Any]] = [DISAGREEMENT_COLUMNS]
    number = 0
    one_per_video = {clip.content_id: clip for clip in clips}  # copies have the same verdicts
    for clip in one_per_video.values():
        try:
            open_ones = disagreements(clip.corrections())
        except GpufaceError:
            continue  # the clip's own events fail on this file, and say why
        for sides in open_ones:
            number += 1
            for ruling in sides:
                for opinion in ruling.opinions:
                    stands = "true" if opinion is ruling.verdict else "false"
                    cells = cells_of(opinion) | {"disagreement": number, "clip": clip.name, "stands": stands}
                    rows.append([cells[name] for name in DISAGREEMENT_COLUMNS])
    return rows


def disagreement_count(rows: Sequence[Sequence[Any]]) -> int:
    """The number of disagreements in what `disagreement_rows` gave."""
    return len({number for number, *_ in rows[1:]})


def _rows_of(sheet: Sheet) -> list[IncomingRow]:
    saved_ms = sheet.path.stat().st_mtime_ns // 1_000_000
    rows, page_rows = [], set()
    for number, (row, row_id) in enumerate(corrections_in(sheet)):
        edited = row_id is not None and row_id.seal != seal_of(row)
        rows.append(IncomingRow(row, saved_ms, row_id, edited, sheet.path))
        # The page of format 2 wrote no ids, but never gave two verdicts on one thing the same time.
        if row.video and row.given_ms is not None and row_id is None:
            key = row.video, row.person, row.subject, row.given_ms
            if key in page_rows:
                problem = "given_at is that of an earlier verdict on this event, as when a spreadsheet cuts times short"
                raise sheet.error(number, f"{problem}: run gpuface review, and save the file from the page again")
            page_rows.add(key)
    return rows


def _without_rounded_copies(rows: list[Correction]) -> list[Correction]:
    """Leave out each row that is another one with its time rounded, which can happen to a row with no id."""

    def said(row: Correction) -> tuple[str, str]:
        return row.person, seal_of(replace(row, undoes_ms=None))

    rounded: set[tuple[tuple[str, str], int]] = set()
    for row in rows:
        if row.given_ms and row.given_ms % SECOND_MS:
            second_ms = row.given_ms - row.given_ms % SECOND_MS
            times_ms = (second_ms, second_ms + SECOND_MS, second_ms - second_ms % MINUTE_MS)
            rounded.update((said(row), time_ms) for time_ms in times_ms)
    return [row for row in rows if (said(row), row.given_ms) not in rounded]


def _edits(with_ids: Sequence[IncomingRow], known: list[Correction]) -> tuple[list[Correction], list[Remark]]:
    """The new rows that edits in spreadsheets make, and remarks on the rows that later edits have replaced.

    The rows that a file has under one id replace those that the id has stood for until now. There can be several, as
    a row can be copied.
    """
    versions: dict[tuple[str, str], list[Correction]] = defaultdict(list)  # the edits so far, by person and id
    for row in known:
        if row.edit_of and row.undoes_ms is None:
            versions[row.person, row.edit_of].append(row)
    undone = {(row.person, row.subject, row.undoes_ms) for row in known if row.edit_of}
    in_file: dict[tuple[Path | None, str, RowId], list[IncomingRow]] = defaultdict(list)
    for one in sorted(with_ids, key=lambda one: one.saved_ms):
        assert one.row_id
        in_file[one.file, one.correction.person, one.row_id].append(one)

    added, remarks = [], []
    for (_, person, row_id), group in in_file.items():
        earlier = versions[person, str(row_id)]
        by_seal = {seal_of(row): row for row in earlier}
        edited = {seal_of(one.correction): one.correction for one in group if one.edited}
        unedited = [one.correction for one in group if not one.edited]
        if not edited.keys() - by_seal.keys():
            for row in unedited + [by_seal[seal] for seal in edited]:
                if (person, row.subject, row.given_ms) in undone:
                    remarks.append((row, "was changed in a spreadsheet, and that change stands"))
            continue

        given_ms = max(group[0].saved_ms, row_id.given_ms + 1, *((row.given_ms or 0) + 1 for row in earlier))
        replaced = [(row.subject, row.given_ms) for row in earlier]
        if not unedited:
            replaced.append((row_id.subject, row_id.given_ms))
        new_rows = [replace(row, given_ms=given_ms, edit_of=str(row_id)) for row in edited.values()]
        undos = [_undo(new_rows[0], subject, time_ms) for subject, time_ms in replaced]
        added += [row for row in undos if (person, row.subject, row.undoes_ms) not in undone] + new_rows
        undone.update((person, subject, time_ms) for subject, time_ms in replaced)
        earlier += new_rows
    return added, remarks


def _undo(edit: Correction, subject: Subject, undoes_ms: int | None) -> Correction:
    start_s, end_s = (time_ms / 1000 for time_ms in subject.span)
    undo = Correction(edit.clip, UNDO, subject.kind, start_s, end_s, undoes_ms=undoes_ms, video=edit.video)
    return replace(undo, reviewer=edit.reviewer, given_ms=edit.given_ms, edit_of=edit.edit_of)


def _stamped(untimed: Sequence[IncomingRow], known: list[Correction]) -> tuple[list[Correction], list[Remark]]:
    """Give a time to rows that state none, as in a file of format 1 or one written by hand.

    It is when the file was saved, but after the reviewer's own earlier rows and after the untimed rows before it.
    A verdict that its reviewer already holds is not given again, so merging an old file twice overrules no one.
    Also gives remarks on the undos that have nothing to take back.
    """
    held = {(row.person, row.subject): seal_of(row) for row in live_opinions(known)}
    own_latest_ms = {(row.person, row.subject): row.given_ms or 0 for row in known}
    last_words = {(row.correction.person, row.correction.subject): row.correction for row in untimed}
    repeated = {key for key, last_word in last_words.items() if seal_of(last_word) == held.get(key)}

    previous_ms: dict[Subject, int] = {}
    stamped, remarks = [], []
    for row in untimed:
        correction, subject = row.correction, row.correction.subject
        key = correction.person, subject
        if key in repeated:
            continue
        if correction.action == UNDO and key not in own_latest_ms:
            remarks.append((correction, f"matches no verdict by {correction.reviewer or 'an unnamed reviewer'}"))
            continue
        given_ms = max(row.saved_ms, own_latest_ms.get(key, 0) + 1, previous_ms.get(subject, 0) + 1)
        own_latest_ms[key] = previous_ms[subject] = given_ms
        stamped.append(replace(correction, given_ms=given_ms))
    return stamped, remarks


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
    if correction.action == UNDO:
        return
    analysed = clip.info.get("spans") or [(0, length_s)]
    for start_s, end_s in ((correction.start_s, correction.end_s), correction.new_span_s):
        span = f"{start_s:g} to {end_s:g} s"
        if start_s >= length_s or end_s > length_s + END_TOLERANCE_S:
            raise GpufaceError(f"{span} is past the end of {clip.name!r}, which lasts {length_s:.2f} s")
        if not any(first_s < end_s and start_s < stop_s for first_s, stop_s in analysed):
            raise GpufaceError(f"{span} of {clip.name!r} was not analysed")
