"""Small CSV files, read as spreadsheets save them and written so that spreadsheets show them."""

import csv
import io
import itertools
import logging
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from gpuface.core.errors import GpufaceError
from gpuface.core.files import atomic_path

if TYPE_CHECKING:
    import numpy as np


TRIAL_ROWS = 200
SEPARATORS = ",;\t"
_TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt):?", re.IGNORECASE)

log = logging.getLogger(__name__)


MAX_SHEET_BYTES = 256 << 20
MAX_TITLE_ROWS = 50
WHOLE_LINE = "\x1f"  # a separator that no file has

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_PLAIN_DIGITS = re.compile(r"[-.0-9]*")
_COMMA_NUMBER = re.compile(r"[-+]?\d+,\d+([eE][-+]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_FORMULA = re.compile(r"'*\s*[-=+@]|'*[\t\r]")
_MISSING = {"", "na", "n/a", "nan", "null", "none"}


class Row(NamedTuple):
    line: int  # where it starts in the file, from 1
    cells: list[str]


def without_total(path: Path, rows: list[Row]) -> list[Row]:
    """Spreadsheets often end in a row of sums."""
    if len(rows) < 2:
        return rows
    label, *sums = filter(None, rows[-1].cells)
    if _TOTAL.fullmatch(label) and not any(letter.isalpha() for cell in sums for letter in cell):
        log.info("%s, line %d: leaving out the row %r", path.name, rows[-1].line, label)
        return rows[:-1]
    return rows


def trial_rows(text: str, separator: str, count: int = TRIAL_ROWS) -> list[Row]:
    """The first rows, as a separator that may be the wrong one cuts them."""
    reader = csv.reader(io.StringIO(text[: 1 << 16]), delimiter=separator, skipinitialspace=True)
    rows, line = [], 1
    for cells in reader:
        cells = [cell.strip() for cell in cells]
        if _has_content(cells):
            rows.append(Row(line, cells))
        if len(rows) == count:
            break
        line = reader.line_num + 1
    return rows


def checked_rows(path: Path, text: str, separator: str, width: int) -> Iterator[Row]:
    lines = [*io.StringIO(text + "\n"), "\n"]  # so that a quote left open always runs past its own line
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    done = 0
    try:
        for cells in reader:
            if reader.line_num > done + 1:
                _check_quotes(lines[done : reader.line_num], separator, width)
            cells = [cell.strip() for cell in cells]
            if _has_content(cells):
                yield Row(done + 1, cells)
            done = reader.line_num
    except csv.Error:
        raise GpufaceError(f"{path}, line {done + 1}: a quote opens here and is not closed in this row") from None


def _check_quotes(lines: list[str], separator: str, width: int) -> None:
    """A cell of several lines must end as CSV has it, and must not be whole rows between two stray quotes."""
    list(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))
    if all(line.count(separator) >= width - 1 for line in lines if line.strip()):
        raise csv.Error


def _has_content(cells: list[str]) -> bool:
    return bool("".join(cells).strip(SEPARATORS)) and not cells[0].startswith("```")


@dataclass(frozen=True)
class Sheet:
    """The rows below a header. Column names are in lower case, with underscores for spaces."""

    path: Path
    separator: str
    columns: dict[str, list[str]]
    lines: list[int]  # each row's line in the file, from 1
    titles: dict[str, str]  # each column's name as it was typed

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, name: str) -> bool:
        return column_name(name) in self.columns

    def error(self, row: int, problem: str) -> GpufaceError:
        return GpufaceError(f"{self.path}, line {self.lines[row]}: {problem}")

    def text(self, name: str) -> list[str]:
        return [restore_text(cell) for cell in self.columns[column_name(name)]]

    def numbers(self, name: str, allow_empty: bool = False) -> "np.ndarray":
        """Finite float64 values; with `allow_empty`, NaN for an empty cell."""
        import numpy as np

        cells = self.columns[column_name(name)]
        if _PLAIN_DIGITS.fullmatch("".join(cells)) and not self._decimal_comma:  # as programs write them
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
        if _MAYBE_THOUSANDS.fullmatch(text) and ("," in text) != self._decimal_comma:
            raise self.error(row, f"{name} is {cell!r}, which is ambiguous: save without thousands separators")
        return value

    @cached_property
    def _decimal_comma(self) -> bool:
        with_commas = (column for column in self.columns.values() if "," in "".join(column))
        cells = [cell for column in with_commas for cell in column if _COMMA_NUMBER.fullmatch(cell)]
        # Spreadsheets separate by semicolons where the comma is the decimal mark.
        return any(self.separator == ";" or not _MAYBE_THOUSANDS.fullmatch(cell) for cell in cells)


def read_text(path: Path) -> str:
    """A user's text file, whatever its line ends."""
    too_large = GpufaceError(f"{path} is over the limit of {MAX_SHEET_BYTES >> 20} MB")
    try:
        if path.stat().st_size > MAX_SHEET_BYTES:
            raise too_large
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_SHEET_BYTES + 1)
    except UnicodeDecodeError:
        raise GpufaceError(f"{path} is not UTF-8 text: save it as UTF-8 (in a spreadsheet, as CSV UTF-8)") from None
    except OSError as error:
        raise GpufaceError(f"cannot read {path}: {error.strerror}") from None
    if len(text) > MAX_SHEET_BYTES:  # a pipe has no size
        raise too_large
    return text


def read_sheet(path: str | Path, required: Sequence[str], optional: Sequence[str] = ()) -> Sheet:
    """The table whose header names every `required` column (with none required, any `optional` one)."""
    path = Path(path)
    text = read_text(path)
    needed = [column_name(name) for name in required]
    known = {*needed, *map(column_name, optional)}
    separator, header = _find_header(path, text, needed, known)
    width = len(header.cells)
    rows = [row for row in checked_rows(path, text, separator, width) if row.line > header.line]
    _check_header(path, header, needed, known)
    for line, cells in rows:
        if any(cells[width:]):
            raise GpufaceError(
                f"{path}, line {line}: {len(cells)} cells under {width} column names; "
                f"put a value that contains {separator!r} in quotes"
            )
    return _sheet(path, separator, header.cells, without_total(path, rows))


def read_column(path: Path, name: str, headings: re.Pattern[str], fit: Callable[[str], int]) -> tuple[Sheet, list[Row]]:
    """A file with one column that matters, which needs no header. Gives the sheet, and the rows above it.

    The column is the one called `name`, or else the one whose cells `fit` best, and it gets that name. It starts
    below a cell that matches `headings`, or else at its first cell that fits at all.
    """
    text = read_text(path)
    separator, place = _find_column(path, text, name, headings, cache(fit))
    width = len(max((row.cells for row in trial_rows(text, separator)), key=len, default=[]))
    rows = [row for row in checked_rows(path, text, separator, width) if any(row.cells[place : place + 1])]
    cells = [restore_text(row.cells[place]) for row in rows[:TRIAL_ROWS]]
    # A heading may happen to fit, and in a plain text file that makes it an entry.
    may_be_entry = path.suffix.lower() not in (".csv", ".tsv")
    fits = [bool(fit(cell)) and (may_be_entry or not headings.fullmatch(cell)) for cell in cells]
    first = fits.index(True) if any(fits) else 0
    for row, cell in enumerate(cells[:first] if any(fits) else cells):
        if headings.fullmatch(cell):
            first = row + 1
    above, rows = rows[:first], rows[first:]
    if rows and not fit(rows[-1].cells[place]):
        rows = without_total(path, rows)
    entries = [Row(row.line, [row.cells[place]]) for row in rows]
    return _sheet(path, separator, [name], entries), above


def _sheet(path: Path, separator: str, header: list[str], rows: list[Row]) -> Sheet:
    columns: dict[str, list[str]] = {}
    titles: dict[str, str] = {}
    for place, title in enumerate(header):
        cells = [row.cells[place] if place < len(row.cells) else "" for row in rows]
        if not title and not any(cells):
            continue
        if not title or column_name(title) in columns:
            title = f"{title or 'column'}_{place + 1}"
        columns[column_name(title)] = cells
        titles[column_name(title)] = restore_text(title)
    return Sheet(path, separator, columns, [row.line for row in rows], titles)


def _find_header(path: Path, text: str, needed: list[str], known: set[str]) -> tuple[str, Row]:
    """The separator and the first row that name the most columns."""

    def merit(candidate: tuple[str, Row]) -> tuple[int, int, int]:
        _, row = candidate
        names = set(map(column_name, row.cells))
        return len(names.intersection(needed)), len(names & known), -row.line

    separators = list(filter(text.__contains__, SEPARATORS)) or [","]
    candidates = [(separator, row) for separator in separators for row in trial_rows(text, separator, MAX_TITLE_ROWS)]
    if not candidates:
        raise GpufaceError(f"{path} is empty")
    return max(candidates, key=merit)


def _check_header(path: Path, header: Row, needed: list[str], known: set[str]) -> None:
    names = [column_name(cell) for cell in header.cells]
    missing = [name for name in needed if name not in names]
    if missing or known.isdisjoint(names):
        wanted = ", ".join(missing) or " or ".join(sorted(known))
        raise GpufaceError(f"{path} has no column named {wanted}; line {header.line} has {', '.join(names)[:100]!r}")
    if repeated := sorted(name for name in known if names.count(name) > 1):
        raise GpufaceError(f"{path}, line {header.line}: there are two columns named {repeated[0]}")


def _find_column(
    path: Path, text: str, name: str, headings: re.Pattern[str], fit: Callable[[str], int]
) -> tuple[str, int]:
    """The separator, and the column's place in a row."""
    best: dict[tuple[str, ...], tuple[str, int]] = {}  # by the cells that fit
    best_merit = (False, -1, False)
    lines = text[: 1 << 16].split("\n")[:TRIAL_ROWS]  # each by itself, so that a stray quote hides none
    for separator in (*filter(text.__contains__, SEPARATORS), WHOLE_LINE):
        rows = [row for line in lines for row in trial_rows(line, separator)]
        for place in range(max((len(row.cells) for row in rows), default=1)):
            cells = [restore_text(row.cells[place]) for row in rows if place < len(row.cells)]
            total = sum(map(fit, cells))
            merit = (total > 0 and name in map(column_name, cells), total, any(map(headings.fullmatch, cells)))
            if merit > best_merit:
                best, best_merit = {}, merit
            if merit == best_merit:
                best.setdefault(tuple(filter(fit, cells)), (separator, place))
    if len(best) > 1:
        raise GpufaceError(f"{path} has several columns that may be meant: name one of them {name!r}, and only one")
    return next(iter(best.values()))


def column_name(cell: str) -> str:
    return "_".join(cell.lower().split())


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


def _cell(value: Any) -> Any:
    if isinstance(value, str | Path):
        return protect_text(str(value))
    return "" if value is None or value != value else str(value)
