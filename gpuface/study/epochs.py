"""`gpuface epochs`: measures of the spans of stored clips that a user lists in a sheet."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from gpuface.batch.findings import states_and_events
from gpuface.behaviour.events import Event
from gpuface.behaviour.measures import measure_rows, measures_of, without_time
from gpuface.behaviour.states import States
from gpuface.behaviour.timeline import ROUNDING_S
from gpuface.behaviour.totals import Totals, glances_cut, merge_totals, span_totals, stack_totals
from gpuface.core.errors import GpufaceError, printable
from gpuface.core.event_settings import EventSettings
from gpuface.core.progress import on_all_cores
from gpuface.sheets.sheet import Sheet, read_sheet
from gpuface.store.clip import StoredClip
from gpuface.store.folder import ResultFolder
from gpuface.study.groups import Groups, columns_named, drivers_of, plot_groups, titles_beside
from gpuface.study.outputs import check_not_input, save_figure, save_rows

SPAN_COLUMNS = ("clip", "start_s", "end_s")
DONE, PARTIAL, EMPTY = "done", "partial", "empty"
GLANCES_CUT = "glances_cut"
GROUPS_SUFFIX, PLOT_SUFFIX = ".groups.csv", ".groups.png"
MIN_MISSING_S = 0.05  # less than this is a time that was rounded
ROWS_AT_ONCE = 8192
MAX_REASONS_SHOWN = 5

Table = Mapping[str, Iterable[Any]]  # cells by title


def epoch_totals(
    states: States, events: Sequence[Event], starts: np.ndarray, ends: np.ndarray, settings: EventSettings
) -> Totals:
    return span_totals(states, events, starts, ends, settings) | {GLANCES_CUT: glances_cut(events, starts, ends)}


def epoch_measures(totals: Totals, is_untimed: np.ndarray | bool = False) -> dict[str, np.ndarray]:
    """Every measure, and how many glances the edges cut. Where the frame rate was a guess, only shares are given."""
    measures = measures_of(totals)
    measures[GLANCES_CUT] = np.where(np.isnan(measures["glances"]), np.nan, totals[GLANCES_CUT])
    return {name: np.where(is_untimed, shares, measures[name]) for name, shares in without_time(measures).items()}


@dataclass
class Measured:
    """What became of a sheet's epochs. Each field has a value for each epoch."""

    clip: np.ndarray  # as typed, but never a source path
    driver: np.ndarray
    status: np.ndarray
    reason: np.ndarray  # why an epoch is partial or empty
    flags: np.ndarray  # its clip's
    totals: Totals  # zero where there is no video

    def flagged(self, flag: str) -> np.ndarray:
        return np.array([flag in flags.split("; ") for flags in self.flags])


def write_epoch_tables(folder: Path, sheet_path: Path, output: Path, by: Sequence[str] = ()) -> tuple[str, bool]:
    """Return what to tell the user, and whether any epoch was measured."""
    if output.suffix.lower() != ".csv":
        raise GpufaceError(f"{output}: the table's name must end in .csv")
    sheet = read_sheet(sheet_path, SPAN_COLUMNS)
    if not len(sheet):
        raise GpufaceError(f"{sheet_path} has no rows of epochs")
    starts, ends = sheet.spans()
    titles = {name: name if name in SPAN_COLUMNS else title for name, title in sheet.titles.items()}
    group_titles = [titles[name] for name in columns_named(sheet, by)]
    written = [output, output.with_suffix(GROUPS_SUFFIX), output.with_suffix(PLOT_SUFFIX)] if by else [output]
    for path in written[:2]:
        _check_replaceable(path, sheet_path)

    measured = _measure(ResultFolder(folder), sheet, starts, ends)
    given: dict[str, list[Any]] = {title: sheet.text(name) for name, title in titles.items()}
    given |= {"clip": measured.clip.tolist(), "start_s": starts.tolist(), "end_s": ends.tolist()}
    outcome = {"status": measured.status, "reason": measured.reason, "flags": measured.flags}
    measures = epoch_measures(measured.totals, measured.flagged("guessed_rate"))
    _write(output, given, outcome, measures, measured.status != EMPTY)
    if by:
        groups = Groups.of(group_titles, [list(map(str, given[title])) for title in group_titles])
        _write_groups(written[1], written[2], groups, measured)
    return "\n".join([*_account(measured), *map(str, written)]), bool((measured.status != EMPTY).any())


def _check_replaceable(path: Path, sheet_path: Path) -> None:
    """Only a table of epochs is replaced, and it is kept under another name if it was edited."""
    check_not_input(path, [sheet_path])
    if path.exists():
        with path.open("rb") as file:
            if GLANCES_CUT.encode() not in file.readline(1 << 20):
                raise GpufaceError(f"{path} exists and would be lost: choose another name with -o")


def _measure(results: ResultFolder, sheet: Sheet, starts: np.ndarray, ends: np.ndarray) -> Measured:
    """Read each clip once. An epoch that cannot be measured is empty, and stops none of the others."""
    names = np.array(sheet.text("clip"), object)
    driver, status, reason, flags = (np.full(len(sheet), text, object) for text in ("", EMPTY, "", ""))

    rows_by_name = defaultdict(list)
    for row, name in enumerate(names):
        rows_by_name[name].append(row)
    rows_by_clip: dict[StoredClip, list[int]] = defaultdict(list)
    for name, rows in rows_by_name.items():
        try:
            clip = results.clip(name)
        except GpufaceError as error:
            names[rows] = shown = _shareable(name, None)
            reason[rows] = str(error).replace(repr(name[:200]), repr(shown))
        else:
            names[rows] = _shareable(name, clip)
            rows_by_clip[clip] += rows

    def measure_clip(item: tuple[StoredClip, list[int]]) -> tuple[Totals, np.ndarray | str, np.ndarray | str]:
        clip, rows = item
        try:
            return _measure_clip(clip, starts[rows], ends[rows])
        except GpufaceError as error:
            return {}, EMPTY, str(error).replace(str(clip.source), clip.name).replace(str(clip.base), clip.name)

    parts, measured_rows = [], []
    drivers = drivers_of(rows_by_clip)
    outcomes = on_all_cores(measure_clip, list(rows_by_clip.items()), "epochs")
    for (clip, rows), (totals, own_status, own_reason) in zip(rows_by_clip.items(), outcomes, strict=True):
        status[rows], reason[rows], driver[rows] = own_status, own_reason, drivers[clip]
        if totals:
            flags[rows] = results.flags(clip) or ""
            parts.append(totals)
            measured_rows += rows
    # A table of empty rows still has every column, and a folder without results is refused.
    parts = parts or [_measure_clip(next(results.each()), np.empty(0), np.empty(0))[0]]
    in_sheet_order = merge_totals(stack_totals(parts), np.array(measured_rows, int), len(sheet))
    return Measured(names, driver, status, reason, flags, in_sheet_order)


def _shareable(typed: str, clip: StoredClip | None) -> str:
    """A sheet may name a clip by its video's path, which must not reach a table that is shared."""
    path = PureWindowsPath(typed)  # which knows both kinds of slash
    if clip is None:
        return path.name if path.anchor else typed
    says_more = len(path.parts) > len(PureWindowsPath(clip.name).parts)
    return clip.name if says_more else typed


def _measure_clip(clip: StoredClip, starts: np.ndarray, ends: np.ndarray) -> tuple[Totals, np.ndarray, np.ndarray]:
    """The totals, status and reason of each of one clip's epochs."""
    if not clip.has_results:
        raise GpufaceError(f"the clip failed: {clip.reason}")
    states, events = states_and_events(clip)
    totals = epoch_totals(states, events, starts, ends, clip.settings())
    clip_end_s = (states.time_s + states.duration_s).max(initial=0)
    is_empty = totals["video"] < ROUNDING_S
    is_whole = ~is_empty & (totals["video"] > ends - starts - MIN_MISSING_S)
    was_asked_for = np.full(len(starts), clip.info.get("spans") is None)
    for first_s, last_s in clip.info.get("spans") or ():
        was_asked_for |= (first_s <= np.maximum(starts, 0)) & (ends <= last_s)
    reasons = {
        "": is_whole,
        "not analysed: add it with `gpuface run --epochs`": ~was_asked_for,
        f"the clip ends at {clip_end_s:.2f} s": ends > clip_end_s,
        "it starts before the clip": starts < 0,
    }
    status = np.select([is_empty, is_whole], [EMPTY, DONE], PARTIAL)
    return totals, status, np.select(list(reasons.values()), list(reasons), "video is missing")


def _write_groups(table_path: Path, plot_path: Path, groups: Groups, measured: Measured) -> None:
    """Pool each group as if it were one long epoch. Seconds at a guessed frame rate cannot be added to true ones."""
    counted = (measured.status != EMPTY) & ~measured.flagged("guessed_rate")
    totals = merge_totals(
        {name: values[counted] for name, values in measured.totals.items()}, np.flatnonzero(counted), len(counted)
    )
    counts = {"epochs": groups.count(counted), "empty_epochs": groups.count(~counted)}
    counts["copied_epochs"] = groups.count(counted & measured.flagged("copy"))
    keys = dict(zip(groups.titles, zip(*groups.keys, strict=True), strict=True))
    measures = epoch_measures(merge_totals(totals, groups.of_row, len(groups)))
    _write(table_path, keys, counts, measures, counts["epochs"] > 0)
    save_figure(plot_path, lambda: plot_groups(groups, totals, counted, measured.driver.tolist()))


def _write(path: Path, given: Table, outcome: Table, measures: dict[str, np.ndarray], has_results: np.ndarray) -> None:
    """Write the user's columns, and then ours."""

    def rows() -> Iterator[list[Any]]:
        ours = [*outcome, *measures]
        yield [*titles_beside(given, ours), *ours]
        leading_cells = zip(*given.values(), *outcome.values(), strict=True)
        for first in range(0, len(has_results), ROWS_AT_ONCE):
            part = slice(first, first + ROWS_AT_ONCE)
            chunk = {name: np.where(has_results[part], values[part], np.nan) for name, values in measures.items()}
            yield from ([*next(leading_cells), *measured.values()] for measured in measure_rows(chunk))

    save_rows(path, rows())


def _account(measured: Measured) -> list[str]:
    is_empty = measured.status == EMPTY
    partial = np.count_nonzero(measured.status == PARTIAL)
    in_part = f", {partial:,} of them in part" if partial else ""
    lines = [f"Measured {np.count_nonzero(~is_empty):,} of {len(is_empty):,} epochs{in_part}"]
    for reason, count in Counter(measured.reason[is_empty]).most_common(MAX_REASONS_SHOWN):
        lines.append(f"  {count:,} empty: {printable(reason)}")
    if copies := np.count_nonzero(measured.flagged("copy") & ~is_empty):
        lines.append(f"  {copies:,} flagged `copy`: the same video is in the folder twice, and may be counted twice")
    return lines
