"""`gpuface epochs`: from a sheet of epochs to tables and a plot."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gpuface.behaviour.measures import Measures, measure_rows
from gpuface.behaviour.totals import Totals
from gpuface.core.errors import GpufaceError, printable
from gpuface.sheets.sheet import Sheet, column_name, write_sheet
from gpuface.store.folder import ResultFolder
from gpuface.study.epoch_measures import GLANCES_CUT, epoch_measures
from gpuface.study.epochs import (
    EMPTY,
    PARTIAL,
    REQUIRED,
    Epochs,
    Measured,
    measure_epochs,
    read_epochs,
)
from gpuface.study.groups import Groups, group_by

GROUPS_SUFFIX, PLOT_SUFFIX = ".groups.csv", ".groups.png"
CLASH_SUFFIX = "_given"  # of a user's column that has the name of one of ours
ROWS_AT_ONCE = 8192
MAX_REASONS_SHOWN = 5

Table = Mapping[str, Iterable[Any]]  # cells by title


def write_epoch_tables(folder: Path, sheet_path: Path, output: Path, by: Sequence[str] = ()) -> str:
    """Gives what to tell the user."""
    if output.suffix.lower() != ".csv":
        raise GpufaceError(f"{output}: the table's name must end in .csv")
    epochs = read_epochs(sheet_path)
    group_titles = _titles(epochs.sheet, by)
    groups_path, plot_path = output.with_suffix(GROUPS_SUFFIX), output.with_suffix(PLOT_SUFFIX)
    _check_replaceable(output, sheet_path)
    if by:
        _check_replaceable(groups_path, sheet_path)

    measured = measure_epochs(ResultFolder(folder), epochs)
    given = _given_columns(epochs, measured)
    outcome = {"status": measured.status, "reason": measured.reason, "flags": measured.flags}
    _write(output, given, outcome, measured.totals, measured.status != EMPTY)
    written = [output]
    if by:
        _write_groups(groups_path, plot_path, group_by(given, group_titles), measured)
        written += [groups_path, plot_path]
    return "\n".join([*_account(measured), *map(str, written)])


def _given_columns(epochs: Epochs, measured: Measured) -> dict[str, list[Any]]:
    """The sheet's columns in its order, with ours spelled as documented and the times in seconds."""
    sheet = epochs.sheet
    titles = {name: name if name in REQUIRED else title for name, title in sheet.titles.items()}
    columns: dict[str, list[Any]] = {title: sheet.text(name) for name, title in titles.items()}
    columns["clip"] = measured.clip.tolist()
    columns["start_s"] = epochs.starts.tolist()
    columns["end_s"] = epochs.ends.tolist()
    return columns


def _titles(sheet: Sheet, by: Sequence[str]) -> list[str]:
    titles = []
    for typed in by:
        name = column_name(typed)
        if name not in sheet.titles:
            present = ", ".join(sheet.titles.values())[:200]
            raise GpufaceError(f"--by: {sheet.path} has no column named {typed!r}; it has {printable(present)}")
        titles.append(name if name in REQUIRED else sheet.titles[name])
    return list(dict.fromkeys(titles))


def _check_replaceable(path: Path, sheet_path: Path) -> None:
    """Only an earlier table of ours is written over. Ours end in GLANCES_CUT, so one with a column added is kept."""
    if not path.exists():
        return
    with path.open("rb") as file:
        header = file.readline(1 << 20).rstrip()
    if path.samefile(sheet_path) or not header.endswith(f",{GLANCES_CUT}".encode()):
        raise GpufaceError(f"{path} exists and would be lost: choose another name with -o")


def _write_groups(table_path: Path, plot_path: Path, groups: Groups, measured: Measured) -> None:
    has_results = measured.status != EMPTY
    counts = {"epochs": groups.count(has_results), "empty_epochs": groups.count(~has_results)}
    keys = dict(zip(groups.titles, zip(*groups.keys, strict=True), strict=True))
    totals = groups.pooled(measured.totals)
    _write(table_path, keys, counts, totals, counts["epochs"] > 0)
    _plot(plot_path, groups, totals)


def _plot(path: Path, groups: Groups, totals: Totals) -> None:
    from gpuface.study.figures import save_figure
    from gpuface.study.group_plot import plot_groups

    save_figure(plot_groups(groups, totals), path)


def _write(path: Path, given: Table, outcome: Table, totals: Totals, has_results: np.ndarray) -> None:
    """The user's columns, then ours."""
    measures = {name: np.where(has_results, values, np.nan) for name, values in epoch_measures(totals).items()}
    ours = [*outcome, *measures]
    titles = []
    for title in given:
        while title.lower() in ours or title in titles:
            title += CLASH_SUFFIX
        titles.append(title)
    leading_cells = zip(*given.values(), *outcome.values(), strict=True)
    rows = zip(leading_cells, _measure_rows(measures), strict=True)
    write_sheet(path, [*titles, *ours], ([*leading, *measured.values()] for leading, measured in rows))


def _measure_rows(measures: dict[str, np.ndarray]) -> Iterator[Measures]:
    for first in range(0, len(measures[GLANCES_CUT]), ROWS_AT_ONCE):
        chunk = {name: values[first : first + ROWS_AT_ONCE] for name, values in measures.items()}
        yield from measure_rows(chunk)


def _account(measured: Measured) -> list[str]:
    is_empty = measured.status == EMPTY
    partial = np.count_nonzero(measured.status == PARTIAL)
    in_part = f", {partial:,} of them in part" if partial else ""
    lines = [f"Measured {np.count_nonzero(~is_empty):,} of {len(is_empty):,} epochs{in_part}"]
    for reason, count in Counter(measured.reason[is_empty]).most_common(MAX_REASONS_SHOWN):
        lines.append(f"  {count:,} empty: {printable(reason)}")
    return lines
