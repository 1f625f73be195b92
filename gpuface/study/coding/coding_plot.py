"""Bland-Altman plots: a row for each two raters, and a column for each measure."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gpuface.study.coding.agreement import BlandAltman
from gpuface.study.coding.comparison import Comparison, MeasurePair
from gpuface.study.coding.raters import EYES_OFF_ROAD_S
from gpuface.study.figures import literal, new_figure

# Each measure's title and unit, and the factor that gives that unit.
PANELS = {
    EYES_OFF_ROAD_S: ("Eyes-off-road time", "s", 1),
    "perclos": ("PERCLOS", "%", 100),
    "perclos_slow": ("PERCLOS without blinks", "%", 100),
}
MAX_ROWS = 10  # the tables hold the rest


def plot_bland_altman(comparisons: list[Comparison]) -> Figure:
    shown = [comparison for comparison in comparisons if comparison.measures][:MAX_ROWS]
    measures = [name for name in PANELS if any(name in comparison.measures for comparison in shown)]
    figure = new_figure(max(4.4 * len(measures), 6), 3.5 * len(shown) + 0.3)
    grid = figure.subplots(len(shown), len(measures), sharey="col", squeeze=False, gridspec_kw={"hspace": 0.08})
    for row, comparison in zip(grid, shown, strict=True):
        difference = f"{literal(comparison.rater, 15)} − {literal(comparison.reference, 15)}"
        for axes, measure in zip(row, measures, strict=True):
            title, unit, factor = PANELS[measure]
            axes.set(title=title, xlabel=f"Mean of the two, {unit}", ylabel=f"{difference}, {unit}")
            _draw(axes, comparison.measures.get(measure, []), factor)
    figure.supxlabel("A dot for each coded stretch. Lines: the bias, and its limits of agreement.", fontsize="medium")
    return figure


def _draw(axes: Axes, pairs: list[MeasurePair], factor: float) -> None:
    reference_values = factor * np.array([pair.reference_value for pair in pairs])
    values = factor * np.array([pair.value for pair in pairs])
    differences = values - reference_values
    agreement = BlandAltman.of(differences[np.isfinite(differences)])
    axes.axhline(0, color="lightgray", linewidth=1)
    axes.plot((values + reference_values) / 2, differences, "o", markersize=4, alpha=0.6)
    for height, style in ((agreement.bias, "-"), (agreement.lower_limit, "--"), (agreement.upper_limit, "--")):
        if height is not None:
            axes.axhline(height, color="#222222", linestyle=style, linewidth=1)
    if agreement.lower_limit is not None:
        figures = f"bias {agreement.bias:.2f}, limits {agreement.lower_limit:.2f} to {agreement.upper_limit:.2f}"
        axes.set_title(f"{axes.get_title()}\n{figures}".replace(" -", " −"))
    axes.margins(0.1)
