"""Corrections files: those that reviewers save, and the one stored with each clip."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from gpuface.behaviour.events import DIRECTIONS, KINDS
from gpuface.behaviour.verdicts import ACTIONS, ADD, REJECT, RELABEL, STRETCH_KINDS, UNDO, Correction
from gpuface.core.event_settings import ZONE_NAME
from gpuface.core.release import check_version
from gpuface.sheets.sheet import Sheet, read_sheet, write_sheet

FORMAT_VERSION = 2
REQUIRED_COLUMNS = ("clip", "action", "kind", "start_s", "end_s")
OPTIONAL_COLUMNS = (
    *("new_kind", "direction", "zone", "new_start_s", "new_end_s"),
    *("reviewer", "given_at", "final", "undoes", "video", "format_version"),
)
COLUMNS = REQUIRED_COLUMNS + OPTIONAL_COLUMNS
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
YES, NO = ("true", "yes", "1"), ("", "false", "no", "0")


def read_corrections(path: Path) -> list[Correction]:
    """A clip's stored file. A row with no time, as all of version 1 are, follows the row above it."""
    corrections, given_ms = [], 0
    for correction in corrections_in(read_corrections_sheet(path)):
        if correction.given_ms is not None:
            given_ms = correction.given_ms
        elif given_ms:
            given_ms += 1
        corrections.append(replace(correction, given_ms=given_ms))
    return corrections


def write_corrections(path: Path, corrections: Iterable[Correction]) -> None:
    rows = [[cells[name] for name in COLUMNS] for cells in map(cells_of, corrections)]
    write_sheet(path, COLUMNS, rows)


def combined(*logs: Iterable[Correction]) -> list[Correction]:
    """Every row once, oldest first, whatever name its clip had."""
    rows = {replace(row, clip="", video=""): row for log in logs for row in log}
    return sorted(rows.values(), key=lambda row: (row.given_ms or 0, row.reviewer))


def cells_of(correction: Correction) -> dict[str, Any]:
    return vars(correction) | {
        "given_at": _time_text(correction.given_ms),
        "final": "true" if correction.final else "",
        "undoes": _time_text(correction.undoes_ms),
        "format_version": FORMAT_VERSION,
    }


def read_corrections_sheet(path: Path) -> Sheet:
    return read_sheet(path, REQUIRED_COLUMNS, OPTIONAL_COLUMNS)


def corrections_in(sheet: Sheet) -> list[Correction]:
    check_version(sheet.path, max(filter(None, _numbers(sheet, "format_version")), default=1), FORMAT_VERSION)
    columns = {
        "clip": sheet.text("clip"),
        "action": _words(sheet, "action", ACTIONS),
        "kind": _words(sheet, "kind", (*KINDS, *STRETCH_KINDS)),
        "start_s": sheet.numbers("start_s").tolist(),
        "end_s": sheet.numbers("end_s").tolist(),
        "new_kind": _words(sheet, "new_kind", ("", *KINDS)),
        "direction": _words(sheet, "direction", ("", *DIRECTIONS)),
        "zone": _names(sheet, "zone"),
        "new_start_s": _numbers(sheet, "new_start_s"),
        "new_end_s": _numbers(sheet, "new_end_s"),
        "reviewer": _names(sheet, "reviewer"),
        "given_ms": _times(sheet, "given_at"),
        "final": [word in YES for word in _words(sheet, "final", (*YES, *NO))],
        "undoes_ms": _times(sheet, "undoes"),
        "video": [cell.lower() for cell in _text(sheet, "video")],
    }
    corrections = [Correction(**dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True)]
    for row, correction in enumerate(corrections):
        if problem := _problem(correction):
            raise sheet.error(row, problem)
    return corrections


def _problem(row: Correction) -> str | None:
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
        return f"only undo takes a time in undoes, but the action is {row.action}"
    if row.zone and not ZONE_NAME.fullmatch(row.zone):
        return f"zone is {row.zone[:80]!r}, but must be at most 64 letters, digits, spaces, - and _"
    return None


def _text(sheet: Sheet, name: str) -> list[str]:
    return sheet.text(name) if name in sheet else [""] * len(sheet)


def _names(sheet: Sheet, name: str) -> list[str]:
    """With plain single spaces, as the page writes them."""
    return [" ".join(cell.split()) for cell in _text(sheet, name)]


def _numbers(sheet: Sheet, name: str) -> list[float | None]:
    if name not in sheet:
        return [None] * len(sheet)
    return [None if math.isnan(value) else value for value in sheet.numbers(name, allow_empty=True).tolist()]


def plain_word(cell: str) -> str:
    """As "long_closure" for "Long closure"."""
    return "_".join(cell.lower().replace("-", " ").split())


def _words(sheet: Sheet, name: str, allowed: Sequence[str]) -> list[str]:
    cells = _text(sheet, name)
    words = [plain_word(cell) for cell in cells]
    for row, word in enumerate(words):
        if word not in allowed:
            raise sheet.error(row, f"{name} is {cells[row][:40]!r}, but must be {', '.join(filter(None, allowed))}")
    return words


def _times(sheet: Sheet, name: str) -> list[int | None]:
    """Milliseconds since 1970. A time with no zone is in UTC."""
    times: list[int | None] = []
    for row, cell in enumerate(_text(sheet, name)):
        if not cell:
            times.append(None)
            continue
        try:
            moment = datetime.fromisoformat(cell.upper())
        except ValueError:
            problem = f"{name} is {cell[:40]!r}, but must be a time such as 2026-03-01T14:30:00Z"
            raise sheet.error(row, problem) from None
        times.append((moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH) // timedelta(milliseconds=1))
    return times


def _time_text(time_ms: int | None) -> str:
    if not time_ms:
        return ""
    moment = EPOCH + timedelta(milliseconds=time_ms)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
