"""The main measures of groups of epochs, side by side."""

from collections import defaultdict

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from gpuface.behaviour.measures import measures_of
from gpuface.behaviour.totals import Totals, merge_totals
from gpuface.study.figures import literal, new_figure
from gpuface.study.groups import Groups

# The title of each measure's panel, and the factor that gives the title's unit.
PANELS = {
    "eyes_off_road_share": ("Eyes off road, % of time", 100),
    "glance_mean_s": ("Mean glance, s", 1),
    "perclos": ("PERCLOS, %", 100),
    "blinks_per_min": ("Blinks a minute", 1),
}
MAX_BAR_NAMES = 30
MAX_LEVEL_LETTERS = 36  # names that are longer together are slanted
BAR_COLOUR, DOT_COLOUR = "#9ecae1", "#222222"


def plot_groups(groups: Groups, totals: Totals) -> Figure:
    """A bar for each value of the last column. The other columns give dots, joined across the bars."""
    *other_titles, bar_title = groups.titles
    bar_numbers: dict[str, int] = {}
    bar_of_group = np.array([bar_numbers.setdefault(key[-1], len(bar_numbers)) for key in groups.keys])
    of_bars = measures_of(merge_totals(totals, bar_of_group, len(bar_numbers)))
    of_groups = measures_of(totals)
    lines = defaultdict(list)
    for group in np.argsort(bar_of_group):
        lines[groups.keys[group][:-1]].append(group)

    figure = new_figure(9, 6.5)
    panels = figure.subplots(2, 2, gridspec_kw={"hspace": 0.08})
    for axes, (name, (title, factor)) in zip(panels.flat, PANELS.items(), strict=True):
        _draw_bars(axes, list(bar_numbers), factor * of_bars[name])
        if other_titles:
            dots = np.stack([bar_of_group, factor * of_groups[name]], axis=1)  # (group, 2)
            axes.add_collection(LineCollection([dots[line] for line in lines.values()], color="gray", linewidth=0.7))
            axes.plot(*dots.T, "o", color=DOT_COLOUR, markersize=4, clip_on=False)
        axes.set(title=title, xlabel=literal(bar_title), ylim=(0, None))
    key = "Bars: all epochs, weighted by the time seen."
    if other_titles:
        key += f" Dots: each {literal(' and '.join(other_titles))}."
    figure.supxlabel(key, fontsize="medium")
    return figure


def _draw_bars(axes: Axes, names: list[str], heights: np.ndarray) -> None:
    places = np.arange(len(names))
    axes.set_xlim(-0.6, len(names) - 0.4)
    if len(names) > MAX_BAR_NAMES:
        axes.vlines(places, 0, heights, color=BAR_COLOUR)
        axes.set_xticks([])
        return
    axes.bar(places, heights, width=0.6, color=BAR_COLOUR)
    labels = [literal(str(name) or "(empty)", 24) for name in names]
    if sum(map(len, labels)) > MAX_LEVEL_LETTERS:
        axes.set_xticks(places, labels, rotation=45, ha="right", rotation_mode="anchor", fontsize="small")
    else:
        axes.set_xticks(places, labels)
    for place in places[np.isnan(heights)]:
        axes.annotate(
            "no value", (place, 0), (0, 4), textcoords="offset points", ha="center", rotation=90, color="gray"
        )
