"""Groups of a sheet's rows, the drivers that make up a group, and the figure of the groups' main measures."""

import itertools
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from gpuface.behaviour.measures import measures_of
from gpuface.behaviour.totals import Totals, merge_totals
from gpuface.core.errors import GpufaceError, printable
from gpuface.sheets.sheet import Sheet, column_name
from gpuface.store.clip import StoredClip

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CLASH_SUFFIX = "_given"  # of a user's column that has the name of one of ours
# The title of each measure's panel, and the factor that gives the title's unit.
PANELS = {
    "eyes_off_road_share": ("Eyes off road, % of time", 100),
    "glance_mean_s": ("Mean glance, s", 1),
    "perclos": ("PERCLOS, %", 100),
    "blinks_per_min": ("Blinks a minute", 1),
}
MAX_PANELS = 12
MAX_BAR_NAMES = 30
BAR_COLOUR, DOT_COLOUR, INTERVAL_COLOUR = "#9ecae1", "#666666", "#000000"


@dataclass(frozen=True)
class Groups:
    """Rows whose cells in some columns are the same, but for letter case and spacing."""

    titles: list[str]  # of those columns
    keys: list[tuple[str, ...]]  # each group's cells as they were first typed, in order of first appearance
    of_row: np.ndarray  # each row's group

    @classmethod
    def of(cls, titles: Sequence[str], columns: Sequence[Sequence[str]]) -> "Groups":
        numbers: dict[tuple[str, ...], int] = {}
        keys = zip(*map(_spelled_alike, columns), strict=True)
        of_row = np.array([numbers.setdefault(key, len(numbers)) for key in keys], int)
        return cls(list(titles), list(numbers), of_row)

    def __len__(self) -> int:
        return len(self.keys)

    def count(self, chosen: np.ndarray) -> np.ndarray:
        """How many of each group's rows are chosen."""
        return np.bincount(self.of_row[chosen], minlength=len(self))


def _spelled_alike(cells: Sequence[str]) -> list[str]:
    first: dict[str, str] = {}
    return [first.setdefault(" ".join(unicodedata.normalize("NFKC", cell).casefold().split()), cell) for cell in cells]


def columns_named(sheet: Sheet, typed: Sequence[str]) -> list[str]:
    """The sheet's names for the columns that `--by` gives."""
    for name in typed:
        if name not in sheet:
            present = ", ".join(sheet.titles.values())[:200]
            raise GpufaceError(f"--by: {sheet.path} has no column named {name!r}; it has {printable(present)}")
    return list(dict.fromkeys(map(column_name, typed)))


def titles_beside(users: Iterable[str], ours: Collection[str]) -> list[str]:
    """The titles of a user's columns, changed where one would be the same as one of ours."""
    titles: list[str] = []
    for title in users:
        while title.lower() in ours or title in titles:
            title += CLASH_SUFFIX
        titles.append(title)
    return titles


def drivers_of(clips: Collection[StoredClip]) -> dict[StoredClip, str]:
    """Each clip's driver: its top folder, below any that all share, or else the clip itself. Copies have one driver."""
    folders = [clip.name.split("/")[:-1] for clip in clips]
    levels = zip(*folders, strict=False)
    shared = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))
    by_video: dict[str, str] = {}
    return {clip: by_video.setdefault(clip.content_id, clip.name.split("/")[shared]) for clip in clips}


def plot_groups(groups: Groups, totals: Totals, counted: np.ndarray, drivers: Sequence[str]) -> "Figure":
    """Plot a bar for each value of the last column. The other columns give dots, which are joined across the bars.

    `totals`, `counted` and `drivers` have a value for each epoch. The dots stand for the drivers if there are any.
    """
    from matplotlib.collections import LineCollection

    from gpuface.study.figures import label_places, literal, new_panels

    *other_titles, bar_title = groups.titles
    keys = [groups.keys[group] for group in groups.of_row]
    bars = Groups.of([bar_title], [[key[-1] for key in keys]])
    dots = Groups.of([], [[key[-1] for key in keys], [repr(key[:-1]) for key in keys] if other_titles else drivers])
    bar_of_dot = np.zeros(len(dots), int)
    bar_of_dot[dots.of_row] = bars.of_row
    has_epochs = dots.count(counted) > 0
    of_bars, of_dots = merge_totals(totals, bars.of_row, len(bars)), merge_totals(totals, dots.of_row, len(dots))
    heights, dot_heights = measures_of(of_bars), measures_of(of_dots)
    without_dot = measures_of({name: of_bars[name][bar_of_dot] - of_dots[name] for name in totals})
    lines = defaultdict(list)
    for dot in np.argsort(bar_of_dot):
        lines[dots.keys[dot][1]].append(dot)

    activities = [name.removesuffix("_eyes_off_road_s") for name in heights if name.endswith("_eyes_off_road_s")]
    panels = PANELS | {f"{name}_share": (f"{literal(name)}, % of time", 100) for name in activities}
    figure, all_axes = new_panels(min(len(panels), MAX_PANELS), across=2 if len(panels) <= 6 else 3)
    places = np.arange(len(bars))
    dot_counts = np.bincount(bar_of_dot[has_epochs], minlength=len(bars))
    counts = [f"{epochs:,} epochs, n = {n:,}" for epochs, n in zip(bars.count(counted), dot_counts, strict=True)]
    for axes, (name, (title, factor)) in zip(all_axes, panels.items(), strict=False):
        height = factor * heights[name]
        if len(bars) > MAX_BAR_NAMES:
            axes.vlines(places, 0, height, color=BAR_COLOUR)
            axes.set_xticks([])
        else:
            axes.bar(places, height, width=0.6, color=BAR_COLOUR)
            label_places(axes, [key[0] for key in bars.keys], counts)
            tells = np.isfinite(dot_heights[name])
            margins = [_margin(factor * without_dot[name][tells & (bar_of_dot == bar)]) for bar in places]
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
    return figure


def _margin(left_out: np.ndarray) -> float:
    """Half of a 95% jackknife interval, from a measure's values with each driver left out."""
    from scipy.special import stdtrit

    count = len(left_out)
    return float(stdtrit(count - 1, 0.975) * np.sqrt((count - 1) * left_out.var())) if count > 1 else np.nan
