"""A comparison as a table, a CSV file and a plot."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from gpuface.pose_features.study import DEFAULT, DEFAULT_CENTRED, FeatureComparison
from gpuface.sheets.sheet import write_sheet
from gpuface.sheets.terminal import text_table
from gpuface.study.figures import new_figure, save_figure

CSV_HEADER = (
    "feature", "inputs", "angle", "training_accuracy_percent", "test_accuracy_percent", "test_error_deg",
    "left_out_error_deg", "folds_meeting_rule",
)  # fmt: skip
TEXT_HEADER = ("Feature", "Inputs", "Angle", "Train %", "Test %", "Test °", "Left out °", "Rule met")
BAR_WIDTH = 0.4


def as_text(result: FeatureComparison) -> str:
    lines = [
        text_table(TEXT_HEADER, _rows(result)),
        "",
        f"Train, Test: {result.folds} random folds of {result.frames:,} frames. Neighbouring frames flatter them.",
        f"Rule met: folds, of {result.folds}, in which every training error came within 10% of the range.",
    ]
    left_out = [(scores.left_out_error.mean(), name) for name, scores in result.scores.items()]
    if known := [(error, name) for error, name in left_out if np.isfinite(error)]:
        error, best = min(known)
        lines.append(f"Left out: whole {result.group_kind} ({result.groups}). Best there: {best}, {error:.1f}°.")
    return "\n".join(lines)


def write_report(result: FeatureComparison, folder: Path) -> None:
    """comparison.csv and comparison.png."""
    write_sheet(folder / "comparison.csv", CSV_HEADER, _rows(result))
    save_figure(_plot(result), folder / "comparison.png")


def _rows(result: FeatureComparison) -> list[list[object]]:
    rows: list[list[object]] = []
    for name, scores in result.scores.items():
        figures = (scores.training_accuracy, scores.test_accuracy, scores.test_error, scores.left_out_error)
        for index, angle in enumerate(result.angle_names):
            rounded = [_rounded(values[index]) for values in figures]
            rows.append([name, scores.inputs, angle, *rounded, scores.rule_met[index]])
    # What needs no training has the same error however the frames are split.
    for name, errors in result.baselines.items():
        for angle, error in zip(result.angle_names, map(_rounded, errors), strict=True):
            rows.append([name, "", angle, "", "", error, error, ""])
    return rows


def _rounded(value: float) -> str:
    return f"{value:.1f}" if np.isfinite(value) else ""


def _plot(result: FeatureComparison) -> Figure:
    figure = new_figure(max(4.2 * len(result.angle_names), 7), 4)
    panels = figure.subplots(1, len(result.angle_names), sharey=True, squeeze=False)[0]
    places = np.arange(len(result.scores))
    splits = {f"{result.folds} random folds": np.stack([scores.test_error for scores in result.scores.values()])}
    if result.groups > 1:
        left_out = np.stack([scores.left_out_error for scores in result.scores.values()])
        splits[f"whole {result.group_kind} left out"] = left_out
    shifts = BAR_WIDTH * (np.arange(len(splits)) - (len(splits) - 1) / 2)
    for angle, axes in enumerate(panels):
        for shift, (label, errors) in zip(shifts, splits.items(), strict=True):
            bars = axes.bar(places + shift, errors[:, angle], BAR_WIDTH, label=label)
            texts = [_rounded(error) for error in errors[:, angle]]
            axes.bar_label(bars, texts, fontsize=8, bbox={"color": "white", "pad": 0}, padding=2)
        for name, style in ((DEFAULT, "--"), (DEFAULT_CENTRED, ":")):
            axes.axhline(result.baselines[name][angle], color="black", linestyle=style, linewidth=1, label=name)
        axes.margins(y=0.08)
        axes.set(title=result.angle_names[angle], xticks=places, xticklabels=list(result.scores))
    panels[0].set_ylabel("mean error (°)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return figure
