"""From a user's text file or Excel workbook to rows of cells."""

import csv
import datetime
import io
import itertools
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from gpuface.core.errors import GpufaceError

MAX_SHEET_BYTES = 256 << 20
TRIAL_ROWS = 200  # enough to tell which way of reading a file is the right one
TRIAL_CHARACTERS = 1 << 16
SEPARATORS = ",;\t"
WHOLE_LINE = "\x1f"  # a separator that no file has
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")


class Row(NamedTuple):
    line: int  # where it starts in the file, from 1
    cells: list[str]


@dataclass(frozen=True)
class SeparatedText:
    """A text file as one separator, which may be the wrong one, cuts it."""

    path: Path
    text: str
    separator: str

    @cached_property
    def first_rows(self) -> list[Row]:
        """Each line is cut by itself, so that a stray quote hides no other."""
        lines = self.text[:TRIAL_CHARACTERS].split("\n")
        cut = (Row(number, next(self._reader([line]))) for number, line in enumerate(lines, 1))
        return list(itertools.islice(_with_content(cut), TRIAL_ROWS))

    def rows(self, width: int) -> list[Row]:
        """All rows of a table that has `width` columns."""
        return list(_with_content(self._checked_rows(width)))

    def _checked_rows(self, width: int) -> Iterator[Row]:
        lines = [*io.StringIO(self.text + "\n"), "\n"]  # so that a quote left open always runs past its own line
        reader = self._reader(lines)
        done = 0
        try:
            for cells in reader:
                if reader.line_num > done + 1:
                    self._check_quotes(lines[done : reader.line_num], width)
                yield Row(done + 1, cells)
                done = reader.line_num
        except csv.Error:
            problem = "a quote opens here and is not closed in this row"
            raise GpufaceError(f"{self.path}, line {done + 1}: {problem}") from None

    def _check_quotes(self, lines: list[str], width: int) -> None:
        """A cell of several lines must end as CSV has it, and must not be whole rows between two stray quotes."""
        list(self._reader(lines, strict=True))
        if all(line.count(self.separator) >= width - 1 for line in lines if line.strip()):
            raise csv.Error

    def _reader(self, lines: list[str], strict: bool = False) -> Any:
        return csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=strict)


@dataclass(frozen=True)
class Worksheet:
    """One tab of a workbook."""

    title: str
    all_rows: list[Row]
    separator = ""

    @property
    def first_rows(self) -> list[Row]:
        return self.all_rows[:TRIAL_ROWS]

    def rows(self, width: int) -> list[Row]:
        return self.all_rows


Reading = SeparatedText | Worksheet


def readings_of(path: Path, separators: str = SEPARATORS) -> list[Reading]:
    """The ways in which a file may be meant: each tab of a workbook, or a text cut by each separator."""
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        readings = _worksheets(path)
    else:
        text = read_text(path)
        possible = [separator for separator in separators if separator in text or separator == WHOLE_LINE]
        readings = [SeparatedText(path, text, separator) for separator in possible or [","]]
    if not (readings := [reading for reading in readings if reading.first_rows]):
        raise GpufaceError(f"{path} is empty")
    return readings


def read_text(path: Path) -> str:
    """A text file in UTF-8, UTF-16 or Windows-1252, whatever its line ends."""
    from bs4 import UnicodeDammit

    data = _read_bytes(path)
    text = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup if data else ""
    if text is None or "\0" in text:
        raise GpufaceError(f"{path} is not text: save it as CSV or .xlsx")
    return io.StringIO(text, newline=None).read()


def _read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_SHEET_BYTES + 1)  # a pipe has no size beforehand
    except OSError as error:
        raise GpufaceError(f"cannot read {path}: {error.strerror}") from None
    check_size(path, len(data))
    return data


def check_size(path: Path, size: int) -> None:
    if size > MAX_SHEET_BYTES:
        raise GpufaceError(f"{path} is over the limit of {MAX_SHEET_BYTES >> 20} MB")


def _worksheets(path: Path) -> list[Reading]:
    import openpyxl

    file = io.BytesIO(_read_bytes(path))
    try:
        check_size(path, sum(part.file_size for part in zipfile.ZipFile(file).infolist()))
        workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
        return [_worksheet(tab) for tab in workbook.worksheets if tab.sheet_state == "visible"]
    except GpufaceError:
        raise
    except Exception as error:  # a damaged workbook fails in whichever parser meets the damage
        raise GpufaceError(f"{path} is not an Excel workbook, or is damaged or locked: {error}") from None


def _worksheet(tab: Any) -> Worksheet:
    tab.reset_dimensions()  # the stated ones may be wrong, and rows would be cut or padded to them
    rows = (Row(number, [_cell_text(cell) for cell in cells]) for number, cells in enumerate(tab.iter_rows(), 1))
    return Worksheet(tab.title, list(_with_content(rows)))


def _cell_text(cell: Any) -> str:
    """A number in full, and a time as it was typed."""
    match cell.value:
        case None:
            return ""
        case float(number):
            return f"{number:.15g}"  # the digits that a spreadsheet keeps
        case datetime.datetime() as moment:
            return moment.isoformat()
        case datetime.time() as time:
            seconds = 3600 * time.hour + 60 * time.minute + time.second + time.microsecond / 1e6
        case datetime.timedelta() as duration:
            seconds = duration.total_seconds()
        case other:
            return str(other)
    minutes, seconds = divmod(seconds, 60)
    shown = f"{minutes // 60:.0f}:{minutes % 60:02.0f}"
    # A spreadsheet takes a typed 1:30 for hours and minutes, and then shows no seconds.
    return f"{shown}:{seconds:06.3f}" if seconds or "s" in cell.number_format.lower() else shown


def _with_content(rows: Iterable[Row]) -> Iterator[Row]:
    for line, cells in rows:
        cells = [cell.strip() for cell in cells]
        if "".join(cells).strip(SEPARATORS):
            yield Row(line, cells)
