"""The tables and the plot of scores against labelled frames."""

import math
from pathlib import Path
from typing import TYPE_CHECKING

from gpuface.study.coding.agreement import ratio
from gpuface.study.coding.curves import CURVE_LIMITS, INTEROCULAR_PX, ErrorCurve
from gpuface.study.coding.heads import HeadScore
from gpuface.study.coding.report import Report, Row

if TYPE_CHECKING:
    from matplotlib.figure import Figure

HEADS = "evaluation-heads.csv"
ERRORS = "evaluation-errors.csv"
CURVES = "evaluation-curves.csv"
PLOT = "evaluation.png"
MAX_PANELS_ACROSS = 3


def write_label_report(folder: Path, heads: list[HeadScore], curves: list[ErrorCurve], labels: Path) -> str:
    """Gives the main figures as text."""
    report = Report(folder, (HEADS, ERRORS, CURVES, PLOT), [labels])
    for name, rows in ((HEADS, list(map(_head_row, heads))), (ERRORS, list(map(_error_row, curves)))):
        report.write_table(name, rows)
        report.print_table(rows)
    report.write_table(CURVES, [row for curve in curves for row in _curve_rows(curve)])
    if curves:
        report.write_figure(PLOT, _plot(curves))
    return report.finish()


def _head_row(score: HeadScore) -> Row:
    precision = ratio(score.found, score.found + score.false)
    recall = ratio(score.found, score.found + score.missed)
    return vars(score) | {"precision": precision, "recall": recall}


def _error_row(curve: ErrorCurve) -> Row:
    return {
        "quantity": curve.quantity,
        "from": curve.source,
        "unit": curve.unit,
        "labels": len(curve.errors),
        "answered": curve.answered,
        "median_error": curve.median,
        "limit": float(curve.limit),
        "within_limit": float(curve.share_within(curve.limit)),
    }


def _curve_rows(curve: ErrorCurve) -> list[Row]:
    return [
        {"quantity": curve.quantity, "from": curve.source, "error": error, "share_within": share}
        for error, share in zip(*curve.points(), strict=True)
    ]


def _plot(curves: list[ErrorCurve]) -> "Figure":
    from gpuface.study.figures import new_figure

    quantities = list(dict.fromkeys(curve.quantity for curve in curves))
    across = min(len(quantities), MAX_PANELS_ACROSS)
    down = math.ceil(len(quantities) / across)
    figure = new_figure(4 * across, 3.4 * down)
    panels = {quantity: figure.add_subplot(down, across, place) for place, quantity in enumerate(quantities, 1)}
    for curve in curves:
        axes = panels[curve.quantity]
        errors, shares = curve.points()
        axes.plot(errors, 100 * shares, label=f"{curve.source} ({curve.answered:.0%} answered)")
        axes.axvline(curve.limit, color="gray", linestyle=":", linewidth=1)
        unit = f"px at {INTEROCULAR_PX} px between the eyes" if curve.unit == "px" else curve.unit
        axes.set_title(f"{curve.quantity.capitalize()}, {len(curve.errors):,} labels")
        axes.set(xlabel=f"Error, {unit}", xlim=(0, CURVE_LIMITS * curve.limit))
        axes.set(ylabel="% of labels within", ylim=(0, 101))
        axes.grid(alpha=0.3)
        axes.legend(loc="lower right")
    return figure
