"""Tables with named columns, read as spreadsheets save them and written so that spreadsheets show them right."""

import csv
import itertools
import logging
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuface.core.errors import GpufaceError, printable
from gpuface.core.files import atomic_path
from gpuface.sheets.rows import SEPARATORS, TRIAL_ROWS, WHOLE_LINE, Reading, Row, Worksheet, readings_of

if TYPE_CHECKING:
    import numpy as np

MAX_TITLE_ROWS = 50

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_PLAIN_DIGITS = re.compile(r"[-.0-9]*")
_COMMA_NUMBER = re.compile(r"[-+]?\d+,\d+([eE][-+]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_CLOCK = re.compile(r"(?P<sign>-?)(?:(?P<hours>\d{1,4}):)?(?P<minutes>\d{1,4}):(?P<seconds>[0-5]\d(?:[.,]\d+)?)")
_UNIT = re.compile(r"[(\[]\s*(?:(s|secs?|seconds?)|(\w+))\s*[)\]]$")
_FORMULA = re.compile(r"'*\s*[-=+@]|'*[\t\r]")
_MISSING = {"", "na", "n/a", "nan", "null", "none"}
_TOTAL = re.compile(r"((grand )?totals?|sum|mean|average|summe|gesamt\w*):?", re.IGNORECASE)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sheet:
    """The rows below a header. Columns go by `column_name`, so "Start (s)" is start_s."""

    path: Path
    separator: str
    columns: dict[str, list[str]]
    lines: list[int]  # each row's line in the file, from 1
    titles: dict[str, str]  # each column's name as it was typed
    asked_for: frozenset[str] = frozenset()  # the columns that its reader named; the others may hold anything

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, name: str) -> bool:
        return column_name(name) in self.columns

    def error(self, row: int, problem: str) -> GpufaceError:
        return GpufaceError(f"{self.path}, line {self.lines[row]}: {problem}")

    def lacks(self, names: str) -> GpufaceError:
        present = printable(", ".join(self.titles.values()))[:200]
        return GpufaceError(f"{self.path} has no column named {names}; it has {present}")

    def with_rows(self) -> "Sheet":
        """This sheet, for a reader that has no use for an empty one."""
        if not self.lines:
            raise GpufaceError(f"{self.path} has no rows below its header")
        return self

    def text(self, name: str) -> list[str]:
        return [restore_text(cell) for cell in self.columns[column_name(name)]]

    def numbers(self, name: str, allow_empty: bool = False) -> "np.ndarray":
        """Finite float64 values; with `allow_empty`, NaN for an empty cell."""
        import numpy as np

        cells = self.columns[column_name(name)]
        if _PLAIN_DIGITS.fullmatch("".join(cells)) and not self._has_decimal_comma(name):  # as programs write them
            with suppress(ValueError):
                values = np.array([float(cell or "nan") for cell in cells])
                if np.isfinite(values).all() or (allow_empty and not np.isinf(values).any()):
                    return values
        return np.array([self.number(row, name, cell, allow_empty) for row, cell in enumerate(self.text(name))], float)

    def number(self, row: int, name: str, cell: str, allow_empty: bool = False) -> float:
        text = cell if cell.isascii() else unicodedata.normalize("NFKC", cell).replace("−", "-")
        if allow_empty and text.lower() in _MISSING:
            return math.nan
        value = float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else math.nan
        if not math.isfinite(value):
            shown = repr(cell[:40]) if cell else "empty"
            raise self.error(row, f"{name} is {shown}, but must be a plain number such as 1234.5")
        if _MAYBE_THOUSANDS.fullmatch(text) and ("," in text) != self._has_decimal_comma(name):
            raise self.error(row, f"{name} is {cell!r}, which is ambiguous: save without thousands separators")
        return value

    def times(self, name: str, allow_empty: bool = False) -> "np.ndarray":
        """Seconds, typed as such or as a video player shows them: m:ss.s or h:mm:ss.s."""
        import numpy as np

        return np.array([self.time(row, name, cell, allow_empty) for row, cell in enumerate(self.text(name))], float)

    def time(self, row: int, name: str, cell: str, allow_empty: bool = False) -> float:
        if ":" not in cell:
            return self.number(row, name, cell, allow_empty)
        clock = _CLOCK.fullmatch(cell)
        if clock is None or (clock["hours"] and int(clock["minutes"]) >= 60):
            raise self.error(row, f"{name} is {cell[:40]!r}, but must be seconds, m:ss.s or h:mm:ss.s")
        minutes = 60 * int(clock["hours"] or 0) + int(clock["minutes"])
        seconds = 60 * minutes + float(clock["seconds"].replace(",", "."))
        return round(-seconds if clock["sign"] else seconds, 9)  # so that 1:01.1 is the same number as 61.1

    def spans(self) -> "tuple[np.ndarray, np.ndarray]":
        """The columns start_s and end_s, in seconds. Each end must follow its start."""
        starts, ends = self.times("start_s"), self.times("end_s")
        for row, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
            if end <= start:
                raise self.error(row, f"end_s is {end:g} s, but must be after start_s, which is {start:g} s")
        return starts, ends

    def _has_decimal_comma(self, name: str) -> bool:
        """The decimal mark is told by this column and those that were asked for, not by the user's own."""
        return not self._decimal_comma_columns.isdisjoint([column_name(name), *self.asked_for])

    @cached_property
    def _decimal_comma_columns(self) -> set[str]:
        def shows_it(cell: str) -> bool:
            # Spreadsheets separate by semicolons where the comma is the decimal mark.
            is_clear = self.separator == ";" or not _MAYBE_THOUSANDS.fullmatch(cell)
            return bool(_COMMA_NUMBER.fullmatch(cell)) and is_clear

        with_commas = {name: cells for name, cells in self.columns.items() if "," in "".join(cells)}
        return {
            name for name, cells in with_commas.items() if any(map(shows_it, cells)) and all(map(_is_number, cells))
        }


def read_sheet(path: str | Path, required: Sequence[str], optional: Sequence[str] = ()) -> Sheet:
    """The table whose header names every `required` column (with none required, any `optional` one)."""
    path = Path(path)
    needed = [column_name(name) for name in required]
    known = {*needed, *map(column_name, optional)}
    reading, header = _find_header(path, needed, known)
    width = len(header.cells)
    rows = [row for row in reading.rows(width) if row.line > header.line]
    _check_header(path, header, needed, known)
    for line, cells in rows:
        if reading.separator and any(cells[width:]):
            raise GpufaceError(
                f"{path}, line {line}: {len(cells)} cells under {width} column names; "
                f"put a value that contains {reading.separator!r} in quotes"
            )
    while rows and _is_total(rows[-1].cells):
        log.warning("%s, line %d is left out, as it sums up the rows above", path, rows.pop().line)
    return _sheet(path, reading.separator, header.cells, rows, known)


def _is_total(cells: list[str]) -> bool:
    labels = [cell for cell in cells if not _is_number(cell)]
    return len(labels) == 1 and bool(_TOTAL.fullmatch(labels[0]))


def _is_number(cell: str) -> bool:
    """A time, or a cell that says that it has no number, counts as one."""
    return bool(_NUMBER.fullmatch(cell) or _CLOCK.fullmatch(cell)) or cell.lower() in _MISSING


def read_column(path: Path, name: str, headings: re.Pattern[str], fit: Callable[[str], int]) -> tuple[Sheet, list[Row]]:
    """A file with one column that matters, which needs no header. Gives the sheet, and the rows above it.

    The column is the one called `name`, or else the one whose cells `fit` best, and it gets that name. It starts
    below a cell that matches `headings`, or else at its first cell that fits at all.
    """
    reading, place = _find_column(path, name, headings, cache(fit))
    rows = [row for row in reading.rows(_width(reading)) if any(row.cells[place : place + 1])]
    cells = [restore_text(row.cells[place]) for row in rows[:TRIAL_ROWS]]
    # A heading may happen to fit, and in a plain text file that makes it an entry.
    may_be_entry = path.suffix.lower() not in (".csv", ".tsv") and not isinstance(reading, Worksheet)
    fits = [bool(fit(cell)) and (may_be_entry or not headings.fullmatch(cell)) for cell in cells]
    first = fits.index(True) if any(fits) else 0
    for row, cell in enumerate(cells[:first] if any(fits) else cells):
        if headings.fullmatch(cell):
            first = row + 1
    above, rows = rows[:first], rows[first:]
    entries = [Row(row.line, [row.cells[place]]) for row in rows]
    return _sheet(path, reading.separator, [name], entries, {name}), above


def _width(reading: Reading) -> int:
    return max(len(row.cells) for row in reading.first_rows)


def _sheet(path: Path, separator: str, header: list[str], rows: list[Row], asked_for: set[str]) -> Sheet:
    columns: dict[str, list[str]] = {}
    titles: dict[str, str] = {}
    width = max((len(row.cells) for row in rows), default=0)
    for place, title in enumerate(header + [""] * (width - len(header))):
        cells = [row.cells[place] if place < len(row.cells) else "" for row in rows]
        if not title and not any(cells):
            continue
        if not title or column_name(title) in columns:
            title = f"{title or 'column'}_{place + 1}"
        columns[column_name(title)] = cells
        titles[column_name(title)] = restore_text(title)
    return Sheet(path, separator, columns, [row.line for row in rows], titles, frozenset(asked_for))


def _find_header(path: Path, needed: list[str], known: set[str]) -> tuple[Reading, Row]:
    """The reading and the first row that name the most columns."""

    def merit(row: Row) -> tuple[int, int, int]:
        names = set(map(column_name, row.cells))
        return len(names.intersection(needed)), len(names & known), -row.line

    def would_do(row: Row) -> bool:
        needed_count, known_count, _ = merit(row)
        return needed_count == len(needed) and known_count > 0

    headers = [(reading, max(reading.first_rows[:MAX_TITLE_ROWS], key=merit)) for reading in readings_of(path)]
    tabs = [reading.title for reading, row in headers if isinstance(reading, Worksheet) and would_do(row)]
    if len(tabs) > 1:
        raise GpufaceError(f"{path} has such a table in both {tabs[0]!r} and {tabs[1]!r}: save the one meant by itself")
    return max(headers, key=lambda header: merit(header[1]))


def _check_header(path: Path, header: Row, needed: list[str], known: set[str]) -> None:
    names = [column_name(cell) for cell in header.cells]
    missing = [name for name in needed if name not in names]
    if missing or known.isdisjoint(names):
        wanted = ", ".join(missing) or " or ".join(sorted(known))
        raise GpufaceError(f"{path} has no column named {wanted}; line {header.line} has {', '.join(names)[:100]!r}")
    if repeated := sorted(name for name in known if names.count(name) > 1):
        raise GpufaceError(f"{path}, line {header.line}: there are two columns named {repeated[0]}")


def _find_column(path: Path, name: str, headings: re.Pattern[str], fit: Callable[[str], int]) -> tuple[Reading, int]:
    """The reading, and the column's place in a row."""
    best: dict[tuple[str, ...], tuple[Reading, int]] = {}  # by the cells that fit
    best_merit = (False, -1, False)
    for reading in readings_of(path, SEPARATORS + WHOLE_LINE):
        for place in range(_width(reading)):
            cells = [restore_text(row.cells[place]) for row in reading.first_rows if place < len(row.cells)]
            total = sum(map(fit, cells))
            merit = (total > 0 and name in map(column_name, cells), total, any(map(headings.fullmatch, cells)))
            if merit > best_merit:
                best, best_merit = {}, merit
            if merit == best_merit:
                best.setdefault(tuple(filter(fit, cells)), (reading, place))
    if len(best) > 1:
        raise GpufaceError(f"{path} has several columns that may be meant: name one of them {name!r}, and only one")
    return next(iter(best.values()))


def column_name(title: str) -> str:
    """In lower case, with underscores for spaces and before a unit in brackets."""
    with_unit = _UNIT.sub(lambda unit: f" {unit[2] or 's'}", title.lower().strip())
    return "_".join(with_unit.split())


def protect_text(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def restore_text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def write_sheet(path: str | Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write atomically. None and NaN become empty cells."""
    with atomic_path(path) as temporary:
        write_rows(temporary, itertools.chain([header], rows))


def write_rows(path: Path, rows: Iterable[Sequence[Any]]) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        csv.writer(file).writerows([_cell(value) for value in row] for row in rows)


def _cell(value: Any) -> str:
    if value is None or value != value:
        return ""
    return protect_text(str(value)) if isinstance(value, (str, Path)) else str(value)
