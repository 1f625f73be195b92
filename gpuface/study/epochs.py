"""`gpuface epochs`: measures of the spans that a sheet lists, and of groups of those spans."""

import itertools
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from gpuface.batch.findings import states_and_events
from gpuface.behaviour.measures import (
    Totals,
    glances_cut,
    measure_rows,
    measures_of,
    merge_totals,
    span_totals,
    stack_totals,
    without_time,
)
from gpuface.behaviour.states import Event, States
from gpuface.behaviour.timeline import ROUNDING_S
from gpuface.core.errors import GpufaceError, printable
from gpuface.core.event_settings import EventSettings
from gpuface.core.progress import on_all_cores
from gpuface.sheets.sheet import Sheet, column_name, read_sheet
from gpuface.store.clip import StoredClip
from gpuface.store.folder import ResultFolder
from gpuface.study.outputs import check_not_input, save_figure, save_rows

SPAN_COLUMNS = ("clip", "start_s", "end_s")
DONE, PARTIAL, EMPTY = "done", "partial", "empty"
GLANCES_CUT = "glances_cut"
CLASH_SUFFIX = "_given"  # of a user's column that has the name of one of ours
MIN_MISSING_S = 0.05  # less than this is a time that was rounded
ROWS_AT_ONCE = 8192
MAX_REASONS_SHOWN = 5

# The title of each measure's panel, and the factor that gives the title's unit.
PANELS = {
    "eyes_off_road_share": ("Eyes off road, % of time", 100),
    "glance_mean_s": ("Mean glance, s", 1),
    "perclos": ("PERCLOS, %", 100),
    "blinks_per_min": ("Blinks a minute", 1),
}
MAX_PANELS, MAX_BAR_NAMES = 12, 30
BAR_COLOUR, DOT_COLOUR, INTERVAL_COLOUR = "#9ecae1", "#666666", "#000000"

Table = Mapping[str, Iterable[Any]]  # cells by title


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


def write_epoch_tables(results: ResultFolder, sheet_path: Path, output: Path, by: Sequence[str]) -> tuple[str, bool]:
    """Return what to tell the user, and whether any epoch was measured."""
    if output.suffix.lower() != ".csv":
        raise GpufaceError(f"{output}: the table's name must end in .csv")
    sheet = read_sheet(sheet_path, SPAN_COLUMNS).with_rows()
    starts, ends = sheet.spans()
    titles = {name: name if name in SPAN_COLUMNS else title for name, title in sheet.titles.items()}
    group_titles = [titles[name] for name in columns_named(sheet, by)]
    written = [output, output.with_suffix(".groups.csv"), output.with_suffix(".groups.png")] if by else [output]
    for path in written[:2]:
        _check_replaceable(path, sheet_path)

    measured = _measure(results, sheet.text("clip"), starts, ends)
    given: dict[str, list[Any]] = {title: sheet.text(name) for name, title in titles.items()}
    given |= {"clip": measured.clip.tolist(), "start_s": starts.tolist(), "end_s": ends.tolist()}
    outcome = {"status": measured.status, "reason": measured.reason, "flags": measured.flags}
    measures = epoch_measures(measured.totals, measured.flagged("guessed_rate"))
    save_rows(output, _table_rows(given, outcome, measures, measured.status != EMPTY))
    if by:
        groups = Groups.of({title: map(str, given[title]) for title in group_titles})
        _write_groups(written[1], written[2], groups, measured)
    return "\n".join([*_account(measured), *map(str, written)]), bool((measured.status != EMPTY).any())


def _check_replaceable(path: Path, sheet_path: Path) -> None:
    """Only an earlier table of epochs may be replaced."""
    check_not_input(path, [sheet_path])
    if path.exists():
        with path.open("rb") as file:
            if GLANCES_CUT.encode() not in file.readline(1 << 20):
                raise GpufaceError(f"{path} exists and would be lost: choose another name with -o")


def _measure(results: ResultFolder, typed_names: list[str], starts: np.ndarray, ends: np.ndarray) -> Measured:
    """Read each clip once. An epoch that cannot be measured is empty, and stops none of the others."""
    names, driver, status, reason, flags = (np.full(len(starts), text, object) for text in ("", "", EMPTY, "", ""))
    rows_by_name = defaultdict(list)
    for row, name in enumerate(typed_names):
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

    def measure_clip(clip: StoredClip) -> tuple[Totals, np.ndarray | str, np.ndarray | str]:
        try:
            return _measure_clip(clip, starts[rows_by_clip[clip]], ends[rows_by_clip[clip]])
        except GpufaceError as error:
            return {}, EMPTY, str(error).replace(str(clip.source), clip.name).replace(str(clip.base), clip.name)

    parts, measured_rows = [], []
    drivers = drivers_of(rows_by_clip)
    outcomes = on_all_cores(measure_clip, rows_by_clip, "epochs")
    for (clip, rows), (totals, own_status, own_reason) in zip(rows_by_clip.items(), outcomes, strict=True):
        status[rows], reason[rows], driver[rows] = own_status, own_reason, drivers[clip]
        if totals:
            flags[rows] = results.flags(clip)
            parts.append(totals)
            measured_rows += rows
    # A table of empty rows still has every column, and a folder without results is refused.
    parts = parts or [_measure_clip(next(results.each()), np.empty(0), np.empty(0))[0]]
    in_sheet_order = merge_totals(stack_totals(parts), np.array(measured_rows, int), len(starts))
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


def epoch_totals(
    states: States, events: Sequence[Event], starts: np.ndarray, ends: np.ndarray, settings: EventSettings
) -> Totals:
    return span_totals(states, events, starts, ends, settings) | {GLANCES_CUT: glances_cut(events, starts, ends)}


def epoch_measures(totals: Totals, is_untimed: np.ndarray | bool = False) -> dict[str, np.ndarray]:
    """Every measure, and how many glances the edges cut. Where the frame rate was a guess, only shares are given."""
    measures = measures_of(totals)
    measures[GLANCES_CUT] = np.where(np.isnan(measures["glances"]), np.nan, totals[GLANCES_CUT])
    return {name: np.where(is_untimed, shares, measures[name]) for name, shares in without_time(measures).items()}


def _table_rows(given: Table, outcome: Table, measures: Totals, has_results: np.ndarray) -> Iterator[list[Any]]:
    """The header and the rows: the user's columns, and then ours."""
    ours = [*outcome, *measures]
    yield [*titles_beside(given, ours), *ours]
    leading_cells = zip(*given.values(), *outcome.values(), strict=True)
    for first in range(0, len(has_results), ROWS_AT_ONCE):
        part = slice(first, first + ROWS_AT_ONCE)
        chunk = {name: np.where(has_results[part], values[part], np.nan) for name, values in measures.items()}
        yield from ([*next(leading_cells), *measured.values()] for measured in measure_rows(chunk))


def titles_beside(users: Iterable[str], ours: Collection[str]) -> list[str]:
    """The titles of a user's columns, changed where one would be the same as one of ours."""
    titles: list[str] = []
    for title in users:
        while title.lower() in ours or title in titles:
            title += CLASH_SUFFIX
        titles.append(title)
    return titles


def _account(measured: Measured) -> Iterator[str]:
    is_empty = measured.status == EMPTY
    partial = np.count_nonzero(measured.status == PARTIAL)
    in_part = f", {partial:,} of them in part" if partial else ""
    yield f"Measured {np.count_nonzero(~is_empty):,} of {len(is_empty):,} epochs{in_part}"
    for reason, count in Counter(measured.reason[is_empty]).most_common(MAX_REASONS_SHOWN):
        yield f"  {count:,} empty: {printable(reason)}"
    if copies := np.count_nonzero(measured.flagged("copy") & ~is_empty):
        yield f"  {copies:,} flagged `copy`: the same video is in the folder twice, and may be counted twice"


@dataclass(frozen=True)
class Groups:
    """Rows whose cells in some columns are the same, but for letter case and spacing."""

    titles: list[str]  # of those columns
    keys: list[tuple[str, ...]]  # each group's cells as they were first typed, in order of first appearance
    of_row: np.ndarray  # each row's group

    @classmethod
    def of(cls, columns: Table) -> "Groups":
        numbers: dict[tuple[str, ...], int] = {}
        keys = zip(*map(_spelled_alike, columns.values()), strict=True)
        of_row = np.array([numbers.setdefault(key, len(numbers)) for key in keys], int)
        return cls(list(columns), list(numbers), of_row)

    def __len__(self) -> int:
        return len(self.keys)

    def count(self, chosen: np.ndarray) -> np.ndarray:
        """How many of each group's rows are chosen."""
        return np.bincount(self.of_row[chosen], minlength=len(self))

    def merge(self, totals: Totals) -> Totals:
        return merge_totals(totals, self.of_row, len(self))


def _spelled_alike(cells: Iterable[str]) -> list[str]:
    first: dict[str, str] = {}
    return [first.setdefault(" ".join(unicodedata.normalize("NFKC", cell).casefold().split()), cell) for cell in cells]


def columns_named(sheet: Sheet, typed: Sequence[str]) -> list[str]:
    """The sheet's names for the columns that `--by` gives, as several values or between commas."""
    names = [name for listed in typed for name in listed.split(",")]
    for name in names:
        if name not in sheet:
            raise GpufaceError(f"--by: {sheet.lacks(repr(name))}")
    return list(dict.fromkeys(map(column_name, names)))


def drivers_of(clips: Collection[StoredClip]) -> dict[StoredClip, str]:
    """Each clip's driver: its top folder, below any that all share, or else the clip itself. Copies have one driver."""
    levels = zip(*(clip.name.split("/")[:-1] for clip in clips), strict=False)
    shared = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))
    by_video: dict[str, str] = {}
    return {clip: by_video.setdefault(clip.content_id, clip.name.split("/")[shared]) for clip in clips}


def _write_groups(table_path: Path, plot_path: Path, groups: Groups, measured: Measured) -> None:
    """Pool each group as if it were one long epoch. Seconds at a guessed frame rate cannot be added to true ones."""
    counted = (measured.status != EMPTY) & ~measured.flagged("guessed_rate")
    of_counted = {name: values[counted] for name, values in measured.totals.items()}
    totals = merge_totals(of_counted, np.flatnonzero(counted), len(counted))
    counts = {"epochs": groups.count(counted), "empty_epochs": groups.count(~counted)}
    counts["copied_epochs"] = groups.count(counted & measured.flagged("copy"))
    keys = dict(zip(groups.titles, zip(*groups.keys, strict=True), strict=True))
    save_rows(table_path, _table_rows(keys, counts, epoch_measures(groups.merge(totals)), counts["epochs"] > 0))
    _plot_groups(plot_path, groups, totals, counted, measured.driver)


def _plot_groups(path: Path, groups: Groups, totals: Totals, counted: np.ndarray, drivers: np.ndarray) -> None:
    """Plot a bar for each value of the last column. The other columns give dots, which are joined across the bars.

    `totals`, `counted` and `drivers` have a value for each epoch. With no other column, the drivers are unseen dots.
    """
    from matplotlib.collections import LineCollection

    from gpuface.study.figures import label_places, literal, new_panels

    *other_titles, bar_title = groups.titles
    keys = [groups.keys[group] for group in groups.of_row]
    of_bar = {"bar": [key[-1] for key in keys]}
    bars = Groups.of(of_bar)
    dots = Groups.of(of_bar | {"line": [repr(key[:-1]) for key in keys] if other_titles else drivers.tolist()})
    bar_of_dot = np.zeros(len(dots), int)
    bar_of_dot[dots.of_row] = bars.of_row
    of_bars, of_dots = bars.merge(totals), dots.merge(totals)
    heights, dot_heights = measures_of(of_bars), measures_of(of_dots)
    without_dot = measures_of({name: of_bars[name][bar_of_dot] - of_dots[name] for name in totals})
    lines = defaultdict(list)
    for dot in np.argsort(bar_of_dot):
        lines[dots.keys[dot][1]].append(dot)

    activities = [name.removesuffix("_eyes_off_road_s") for name in heights if name.endswith("_eyes_off_road_s")]
    panels = PANELS | {f"{name}_share": (f"{literal(name)}, % of time", 100) for name in activities}
    figure, all_axes = new_panels(min(len(panels), MAX_PANELS), across=2 if len(panels) <= 6 else 3)
    places = np.arange(len(bars))
    dot_counts = np.bincount(bar_of_dot[dots.count(counted) > 0], minlength=len(bars))
    counts = [f"{epochs:,} epochs, n = {n:,}" for epochs, n in zip(bars.count(counted), dot_counts, strict=True)]
    for axes, (name, (title, factor)) in zip(all_axes, panels.items(), strict=False):
        height = factor * heights[name]
        if len(bars) > MAX_BAR_NAMES:
            axes.vlines(places, 0, height, color=BAR_COLOUR)
            axes.set_xticks([])
        else:
            axes.bar(places, height, width=0.6, color=BAR_COLOUR)
            label_places(axes, [key[0] for key in bars.keys], counts)
            has_value = np.isfinite(dot_heights[name])
            margins = [_margin(factor * without_dot[name][has_value & (bar_of_dot == bar)]) for bar in places]
            axes.errorbar(places + 0.15, height, margins, fmt="none", color=INTERVAL_COLOUR, capsize=4)
            for place in places[np.isnan(height)]:
                axes.annotate("no value", (place, 0), (0, 4), textcoords="offset points", ha="center", color="gray")
        if other_titles:
            points = np.stack([bar_of_dot, factor * dot_heights[name]], axis=1)  # (dot, 2)
            axes.add_collection(LineCollection([points[line] for line in lines.values()], color="gray", linewidth=0.7))
            axes.plot(*points.T, "o", color=DOT_COLOUR, markersize=4, clip_on=False)
        axes.set(title=title, xlabel=literal(bar_title), ylim=(0, None))
    unit = f"dots, one for each {literal(' and '.join(other_titles))}" if other_titles else "drivers"
    key = f"Bars: all epochs, weighted by the time seen. Error bars: 95% intervals over the n {unit}."
    figure.supxlabel(key, fontsize="small")
    save_figure(path, figure)


def _margin(left_out: np.ndarray) -> float:
    """Half of a 95% jackknife interval, from a measure's values with each driver left out."""
    from scipy.special import stdtrit

    count = len(left_out)
    return float(stdtrit(count - 1, 0.975) * np.sqrt((count - 1) * left_out.var())) if count > 1 else np.nan
