"""Corrections files: those that reviewers save, and the one stored with each clip.

Spreadsheets round times and turn names into numbers, so each row also has an id that they take for plain text.
"""

import math
import re
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

from gpuface.behaviour.states import DIRECTIONS, KINDS
from gpuface.behaviour.verdicts import (
    ACTIONS,
    ADD,
    REJECT,
    RELABEL,
    STRETCH_KINDS,
    UNDO,
    Correction,
    Span,
    Subject,
    person_named,
)
from gpuface.core.activities import ACTIVITY_NAME
from gpuface.core.event_settings import OWN_NAME, ZONE_NAME
from gpuface.core.release import check_version
from gpuface.sheets.sheet import Sheet, read_sheet, write_sheet

FORMAT_VERSION = 3
REQUIRED_COLUMNS = ("clip", "action", "kind", "start_s", "end_s")
OPTIONAL_COLUMNS = (
    *("new_kind", "direction", "zone", "new_start_s", "new_end_s"),
    *("reviewer", "given_at", "final", "undoes", "video", "id", "edit_of", "format_version"),
)
COLUMNS = REQUIRED_COLUMNS + OPTIONAL_COLUMNS
# A reviewer who types one of these means something built in, and not an activity of their own.
BUILT_IN_NAME = re.compile(r"(blink|long_closure|yawn|glance)s|eyes_closed|eyes_on_road|unseen|coded_.*")
FINAL_WORDS = {"": 0, "false": 0, "no": 0, "true": 1, "yes": 1}
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MIN_CLOCK_MS = 10**9  # a smaller `given_ms` only numbers a row of format 1, which stated no time
ID = re.compile(r"v(\d{1,14})-(\w+)-(\d{1,12})-(\d{1,12})-([0-9a-f]{8})-?(.*)", re.IGNORECASE)
ID_OPENING = re.compile(r"v(\d{1,14})(-.*)?", re.IGNORECASE)


class RowId(NamedTuple):
    """When a row was written, on what and by whom. `review/page/logbook.js` makes the same ids."""

    given_ms: int
    subject: Subject
    seal: str  # a checksum of the verdict, which shows whether the row has been edited since
    reviewer: str

    @classmethod
    def of(cls, row: Correction) -> "RowId":
        return cls(row.given_ms or 0, row.subject, seal_of(row), row.reviewer)

    def __str__(self) -> str:
        kind, (start_ms, end_ms) = self.subject
        opening = f"v{self.given_ms}-{kind}-{start_ms}-{end_ms}-{self.seal}"
        return f"{opening}-{self.reviewer}" if self.reviewer else opening


def seal_of(row: Correction) -> str:
    """A checksum of what the row says, whoever said it and whenever."""
    outcome = (row.new_kind or row.kind, *Span.of_seconds(*row.new_span_s), row.direction, row.zone)
    said = (row.action, row.kind, *row.subject.span, *outcome, int(row.final), row.undoes_ms or 0)
    return f"{zlib.crc32(','.join(map(str, said)).encode()):08x}"


def read_corrections(path: Path) -> list[Correction]:
    """The rows of a clip's stored file. One with no time, as all of format 1 are, follows the row above it."""
    corrections, given_ms = [], 0
    for correction, _ in corrections_in(read_corrections_sheet(path)):
        given_ms = given_ms + 1 if correction.given_ms is None else correction.given_ms
        corrections.append(replace(correction, given_ms=given_ms))
    return corrections


def write_corrections(path: Path, corrections: Iterable[Correction]) -> None:
    rows = [[cells[name] for name in COLUMNS] for cells in map(cells_of, corrections)]
    write_sheet(path, COLUMNS, rows)


def combined(*logs: Iterable[Correction]) -> list[Correction]:
    """Every row once, oldest first, whatever name its clip had."""
    rows = {(row.given_ms, row.person, row.subject, seal_of(row)): row for log in logs for row in log}
    return sorted(rows.values(), key=lambda row: (row.given_ms or 0, row.person))


def cells_of(row: Correction) -> dict[str, Any]:
    given_at = EPOCH + timedelta(milliseconds=row.given_ms or 0)
    has_time = (row.given_ms or 0) >= MIN_CLOCK_MS
    return vars(row) | {
        "given_at": given_at.isoformat(timespec="milliseconds").replace("+00:00", "Z") if has_time else "",
        "final": {0: "", 1: "true"}.get(row.final, row.final),
        "undoes": "" if row.undoes_ms is None else f"v{row.undoes_ms}",
        "id": "" if row.given_ms is None else str(RowId.of(row)),
        "format_version": FORMAT_VERSION,
    }


def read_corrections_sheet(path: Path) -> Sheet:
    """The optional columns that the file lacks are added, empty."""
    sheet = read_sheet(path, REQUIRED_COLUMNS, OPTIONAL_COLUMNS)
    return replace(sheet, columns={name: [""] * len(sheet) for name in OPTIONAL_COLUMNS} | sheet.columns)


def corrections_in(sheet: Sheet) -> list[tuple[Correction, RowId | None]]:
    """Each row with the id in its cell, if it has one. The id, and not `given_at`, then says when it was given."""
    versions = sheet.numbers("format_version", allow_empty=True).tolist()
    check_version(sheet.path, max((one for one in versions if not math.isnan(one)), default=1), FORMAT_VERSION)
    ids = [_row_id(sheet, row, cell) for row, cell in enumerate(_names(sheet, "id"))]
    given = enumerate(zip(sheet.text("given_at"), ids, strict=True))
    columns = {
        "clip": sheet.text("clip"),
        "action": _words(sheet, "action", ACTIONS),
        "kind": [plain_word(cell) for cell in sheet.text("kind")],
        "start_s": sheet.times("start_s").tolist(),
        "end_s": sheet.times("end_s").tolist(),
        "new_kind": [plain_word(cell) for cell in sheet.text("new_kind")],
        "direction": _words(sheet, "direction", ("", *DIRECTIONS)),
        "zone": _names(sheet, "zone"),
        "new_start_s": _optional_seconds(sheet, "new_start_s"),
        "new_end_s": _optional_seconds(sheet, "new_end_s"),
        "reviewer": list(map(_reviewer, _names(sheet, "reviewer"), ids)),
        "given_ms": [one.given_ms if one else _moment(sheet, row, "given_at", cell) for row, (cell, one) in given],
        "final": [_final(sheet, row, cell) for row, cell in enumerate(sheet.text("final"))],
        "undoes_ms": [_moment(sheet, row, "undoes", cell) for row, cell in enumerate(sheet.text("undoes"))],
        "video": [cell.lower() for cell in sheet.text("video")],
        "edit_of": sheet.text("edit_of"),
    }
    corrections = [Correction(**dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True)]
    for row, correction in enumerate(corrections):
        if problem := _problem(correction):
            raise sheet.error(row, problem)
    return list(zip(corrections, ids, strict=True))


def plain_word(cell: str) -> str:
    """Gives "long_closure" for "Long closure"."""
    return "_".join(cell.lower().replace("-", " ").split())


def _problem(row: Correction) -> str | None:
    if row.kind not in STRETCH_KINDS and (problem := _kind_problem("kind", row.kind)):
        return problem
    if row.new_kind and (problem := _kind_problem("new_kind", row.new_kind)):
        return problem
    for prefix, (start_s, end_s) in {"": (row.start_s, row.end_s), "new_": row.new_span_s}.items():
        if not 0 <= start_s < end_s:
            return f"{prefix}start_s to {prefix}end_s is {start_s:g} to {end_s:g}, but must run forward from 0 or later"
    if (row.action == RELABEL) != bool(row.new_kind):
        return "relabel needs a new_kind, and no other action takes one"
    if row.kind in STRETCH_KINDS and row.action in (RELABEL, ADD):
        return f"{row.kind} can be accepted or rejected, but the action is {row.action}"
    moves = row.new_start_s is not None or row.new_end_s is not None
    if moves and (row.action == REJECT or row.kind in STRETCH_KINDS):
        return "only an event that is accepted, relabelled or added takes a new_start_s or new_end_s"
    if row.undoes_ms is not None and row.action != UNDO:
        return f"only undo takes a value in undoes, but the action is {row.action}"
    if row.zone and not ZONE_NAME.fullmatch(row.zone):
        return f"zone is {row.zone[:80]!r}, but must be at most 64 letters, digits, spaces, - and _"
    return None


def _kind_problem(column: str, kind: str) -> str | None:
    if kind in KINDS:
        return None
    if BUILT_IN_NAME.fullmatch(kind) or OWN_NAME.fullmatch(kind):
        return f"{column} is {kind!r}, which means something else: use {', '.join(KINDS)} or another name"
    if not ACTIVITY_NAME.fullmatch(kind):
        return f"{column} is {kind[:80]!r}, but must be at most 64 letters, digits and _, and begin with a letter"
    return None


def _names(sheet: Sheet, name: str) -> list[str]:
    """The column's cells with plain single spaces, as the page writes them."""
    return [" ".join(cell.split()) for cell in sheet.text(name)]


def _optional_seconds(sheet: Sheet, name: str) -> list[float | None]:
    return [None if math.isnan(value) else value for value in sheet.times(name, allow_empty=True).tolist()]


def _words(sheet: Sheet, name: str, allowed: Sequence[str]) -> list[str]:
    cells = sheet.text(name)
    words = [plain_word(cell) for cell in cells]
    for row, word in enumerate(words):
        if word not in allowed:
            raise sheet.error(row, f"{name} is {cells[row][:40]!r}, but must be {', '.join(filter(None, allowed))}")
    return words


def _final(sheet: Sheet, row: int, cell: str) -> int:
    if cell.isdecimal() and len(cell) < 4:
        return int(cell)
    if cell.lower() not in FINAL_WORDS:
        raise sheet.error(row, f"final is {cell[:40]!r}, but must be true, false or a small whole number")
    return FINAL_WORDS[cell.lower()]


def _row_id(sheet: Sheet, row: int, cell: str) -> RowId | None:
    """None for a cell that gpuface did not write, as a sheet may number its rows under this heading."""
    if match := ID.fullmatch(cell):
        given_ms, kind, start_ms, end_ms, seal, reviewer = match.groups()
        return RowId(int(given_ms), Subject(kind.lower(), Span(int(start_ms), int(end_ms))), seal.lower(), reviewer)
    if re.match(r"v\d{13}", cell):
        raise sheet.error(row, f"id is {cell[:40]!r}, but must be as gpuface wrote it, or empty")
    return None


def _reviewer(cell: str, row_id: RowId | None) -> str:
    """The id has the name as it was typed, unless the cell has been given another. A date there is no name."""
    if row_id is None:
        return cell
    is_name = cell[:1].isalpha() or cell.isdecimal()
    return cell if is_name and person_named(cell) != person_named(row_id.reviewer) else row_id.reviewer


def _moment(sheet: Sheet, row: int, name: str, cell: str) -> int | None:
    """Milliseconds since 1970, from a time or from an id's opening. A time with no zone is in UTC."""
    if not cell:
        return None
    if opening := ID_OPENING.fullmatch(cell):
        return int(opening[1])
    try:
        moment = datetime.fromisoformat(cell.upper())
    except ValueError:
        raise sheet.error(row, f"{name} is {cell[:40]!r}, but must be a time such as 2026-03-01T14:30:00Z") from None
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH) // timedelta(milliseconds=1)
