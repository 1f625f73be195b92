"""Times in a user's sheet: seconds, or h:mm:ss.s as a video player shows them."""

import re

import numpy as np

from gpuface.sheets.sheet import Sheet

CLOCK = re.compile(r"(?P<sign>-?)(?:(?P<hours>\d{1,4}):)?(?P<minutes>\d{1,4}):(?P<seconds>[0-5]\d(?:[.,]\d+)?)")


def read_spans(sheet: Sheet) -> tuple[np.ndarray, np.ndarray]:
    """The columns start_s and end_s, in seconds."""
    starts = read_times(sheet, "start_s")
    ends = read_times(sheet, "end_s")
    for row in np.flatnonzero(ends <= starts).tolist():
        raise sheet.error(row, f"end_s is {ends[row]:g} s, but must be after start_s, which is {starts[row]:g} s")
    return starts, ends


def read_times(sheet: Sheet, name: str) -> np.ndarray:
    return np.array([_seconds(sheet, row, name, cell) for row, cell in enumerate(sheet.text(name))], float)


def _seconds(sheet: Sheet, row: int, name: str, cell: str) -> float:
    if ":" not in cell:
        return sheet.number(row, name, cell)
    clock = CLOCK.fullmatch(cell)
    if clock is None or (clock["hours"] and int(clock["minutes"]) >= 60):
        raise sheet.error(row, f"{name} is {cell[:40]!r}, but must be seconds, m:ss.s or h:mm:ss.s")
    minutes = 60 * int(clock["hours"] or 0) + int(clock["minutes"])
    seconds = 60 * minutes + float(clock["seconds"].replace(",", "."))
    # Rounded, so that 1:01.1 is the same number as 61.1.
    return round(-seconds if clock["sign"] else seconds, 9)
