"""From labels to a trained model, or to a report that compares the features by cross-validation."""

import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy.spatial import KDTree
from torch import Tensor

from gpuface.core.errors import GpufaceError
from gpuface.engine.pipeline import Engine
from gpuface.pose_features.features import landmark_angles
from gpuface.pose_features.inputs import Samples, Track, gather, run_pipeline
from gpuface.pose_features.labels import Labels
from gpuface.pose_features.model import POINT_COLUMNS, Feature, PoseModel
from gpuface.pose_features.perceptron import predict, train_perceptrons
from gpuface.study.figures import new_figure
from gpuface.study.outputs import Report, Row, text_table

DEFAULT, DEFAULT_CENTRED, CONSTANT = "default pipeline", "default pipeline, offset removed", "constant guess"
TEXT_HEADER = ("Feature", "Inputs", "Angle", "Train %", "Test %", "Test °", "Left out °", "Rule met")
BAR_WIDTH = 0.4

log = logging.getLogger(__name__)


class Options(NamedTuple):
    landmarks: str  # file, gpuface, or auto for the file's if it has any
    align_pairs: int  # 0 leaves the labels as they are
    max_epochs: int
    seed: int


class Scores(NamedTuple):
    """Columns of comparison.csv, each (angles,). An accuracy is 100% less the mean error as a share of the range."""

    training_accuracy_percent: np.ndarray
    test_accuracy_percent: np.ndarray
    test_error_deg: np.ndarray  # mean absolute, in the paper's random folds
    left_out_error_deg: np.ndarray  # the same with whole groups left out; NaN if there is only one
    folds_meeting_rule: np.ndarray  # of the random ones


def train(labels: Labels, feature: Feature, engine: Engine, options: Options) -> PoseModel:
    if feature.name == "angles" and "frame" not in labels.sheet:  # such images have no past to learn from
        feature = Feature("angles", delay=1)
    track = _given_track(labels, options) or run_pipeline(labels, engine)[0]
    samples = gather(labels, track, [feature], engine.device)
    inputs = samples.inputs[feature.name]
    targets = torch.from_numpy(_targets(labels, samples, options).T).to(engine.device)
    trained = train_perceptrons(inputs, targets, targets.isfinite(), options.max_epochs, options.seed)
    errors = (predict(trained.weights, inputs) - targets).abs().nanmean(1)
    for name, error, epochs, met in zip(labels.angle_names, errors, trained.epochs, trained.rule_met, strict=True):
        rule = "every error is within" if met else "stopped with some errors still beyond"
        log.info("%s: mean training error %.1f° after %d epochs; %s 10%% of the range", name, error, epochs, rule)
    return PoseModel(feature, labels.angle_names, trained.weights.cpu().numpy())


def compare(
    labels: Labels,
    features: list[Feature],
    engine: Engine,
    options: Options,
    folds: int,
    skip_colour: bool,
    folder: Path,
) -> str:
    """Writes comparison.csv and comparison.png, and returns the text to print. `skip_colour` is as in `gather`."""
    report = Report(folder, ["comparison.csv", "comparison.png"], inputs=[labels.sheet.path])
    given = _given_track(labels, options)
    found, default = run_pipeline(labels, engine)
    samples = gather(labels, given or found, features, engine.device, skip_colour)
    targets = _targets(labels, samples, options)

    kind, groups = "sequences", labels.sequences[samples.rows]
    if labels.people is not None and len(set(labels.people[samples.rows])) > 1:
        kind, groups = "people", labels.people[samples.rows]
    if len(set(groups)) == 1:
        log.info("There is one sequence, so none can be left out: the random folds' errors will be too low.")
    folds = min(folds, len(targets))
    scores, rows = {}, []
    for name, inputs in samples.inputs.items():
        log.info("Cross-validating %s", name)
        scores[name] = cross_validate(inputs, targets, groups, folds, options.max_epochs, options.seed)
        rows += _rows(name, inputs.shape[1], labels.angle_names, scores[name])
    to_beat = _baselines(default[samples.rows], targets, labels.angle_names)
    for name, errors in to_beat.items():  # what needs no training has the same error however the frames are split
        empty = np.full_like(errors, np.nan)
        rows += _rows(name, None, labels.angle_names, Scores(empty, empty, errors, errors, empty))

    lines = [
        text_table(TEXT_HEADER, (list(row.values()) for row in rows)),
        "",
        f"Train, Test: {folds} random folds of {len(targets):,} frames. Neighbouring frames flatter them.",
        f"Rule met: folds, of {folds}, in which every training error came within 10% of the range.",
    ]
    splits = {f"{folds} random folds": {name: own.test_error_deg for name, own in scores.items()}}
    left_out = {name: own.left_out_error_deg for name, own in scores.items()}
    if len(set(groups)) > 1:
        splits[f"whole {kind} left out"] = left_out
    error, best = min((errors.mean(), name) for name, errors in left_out.items())
    if np.isfinite(error):
        lines.append(f"Left out: whole {kind} ({len(set(groups))}). Best there: {best}, {error:.1f}°.")
    report.write_table("comparison.csv", rows)
    report.write_figure("comparison.png", _plot(splits, to_beat, labels.angle_names))
    return "\n".join([*lines, "", report.finish()])


def _given_track(labels: Labels, options: Options) -> Track | None:
    """Returns the file's landmarks, if they are the ones to use."""
    if options.landmarks not in ("auto", "file", "gpuface"):
        raise GpufaceError(f"landmarks is {options.landmarks!r}, but must be auto, file or gpuface")
    if options.landmarks == "file" and labels.points is None:
        raise GpufaceError(f"{labels.sheet.path} has no landmarks: they go in the columns {', '.join(POINT_COLUMNS)}")
    given = None if labels.points is None or options.landmarks == "gpuface" else Track(labels.times, labels.points)
    log.info("Reading %d frames, with landmarks from %s", len(labels), "the file" if given else "gpuface")
    return given


def _targets(labels: Labels, samples: Samples, options: Options) -> np.ndarray:
    """Returns the samples' labels (N, angles), aligned if that was asked for."""
    targets, frames, sequences = (each[samples.rows] for each in (labels.angles, labels.frames, labels.sequences))
    if not options.align_pairs:
        return targets
    looks = landmark_angles(torch.from_numpy(samples.points)).numpy()
    for match in find_offsets(targets, looks, sequences, options.align_pairs):
        targets[sequences == sequences[match.row]] += match.offset
        own, theirs = (f"sequence {sequences[row]}, frame {frames[row]}" for row in (match.row, match.reference_row))
        added = ", ".join(f"{name} {value:+.1f}°" for name, value in zip(labels.angle_names, match.offset, strict=True))
        log.info("Aligned %s, which is within %.1f° of %s: added %s", own, match.distance, theirs, added)
    return targets


class FramePair(NamedTuple):
    row: int  # a sequence's frame that is most like one of the first sequence
    reference_row: int
    distance: float  # between those two: root mean square of their landmark angles, in degrees
    offset: np.ndarray  # (angles,) added to the sequence's labels


def find_offsets(labels: np.ndarray, looks: np.ndarray, sequences: np.ndarray, pairs: int) -> list[FramePair]:
    """Finds how each later sequence's `labels` (N, angles) must move to agree with the first one's.

    Frames with the same landmark angles, or `looks` (N, 8), show the same pose. The paper takes the offset from the
    one most similar pair of frames; with more `pairs`, it is the median over that many.
    """
    has_all_angles = np.isfinite(labels).all(1)
    groups = [np.flatnonzero((sequences == name) & has_all_angles) for name in np.unique(sequences[has_all_angles])]
    matches = []
    for rows in groups[1:]:
        distances, nearest = KDTree(looks[groups[0]]).query(looks[rows])
        best = np.argsort(distances, kind="stable")[:pairs]
        own, theirs = rows[best], groups[0][nearest[best]]
        offset = np.median(labels[theirs] - labels[own], 0)
        matches.append(FramePair(own[0], theirs[0], distances.min() / np.sqrt(looks.shape[1]), offset))
    return matches


def held_out(groups: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """Marks the rows (folds, N) that each fold is tested on. Groups stay whole, so there may be fewer folds."""
    names, group = np.unique(groups, return_inverse=True)
    fold_of_group = np.random.default_rng(seed).permutation(len(names)) % folds
    return fold_of_group[group] == np.unique(fold_of_group)[:, None]


def cross_validate(
    inputs: Tensor, labels: np.ndarray, groups: np.ndarray, folds: int, max_epochs: int, seed: int
) -> Scores:
    """Takes `inputs` (N, D), `labels` (N, angles) with NaN where unknown, and each row's sequence or person (N,)."""
    by_frame = held_out(np.arange(len(labels)), folds, seed)
    held = np.concatenate([by_frame, held_out(groups, folds, seed)])[:, None]
    is_random = np.arange(len(held)) < len(by_frame)
    known = np.isfinite(labels.T)
    used, tested = ~held & known, held & known  # (folds of both kinds, angles, N)

    trainable = used.any(2)
    targets = torch.from_numpy(np.broadcast_to(labels.T, used.shape)[trainable]).to(inputs.device)
    trained = train_perceptrons(inputs, targets, torch.from_numpy(used[trainable]).to(inputs.device), max_epochs, seed)
    errors = np.full(used.shape, np.nan, np.float32)
    errors[trainable] = (predict(trained.weights, inputs) - targets).abs().cpu().numpy()
    rule_met = np.zeros(trainable.shape, bool)
    rule_met[trainable] = trained.rule_met.cpu().numpy()

    def mean_error(chosen_folds: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return np.ma.masked_array(errors, ~rows)[chosen_folds].mean((0, 2)).filled(np.nan)

    span = (np.nanmax(labels, 0) - np.nanmin(labels, 0)).clip(1e-3)
    test_error = mean_error(is_random, tested)
    return Scores(
        training_accuracy_percent=100 - 100 * mean_error(is_random, used) / span,
        test_accuracy_percent=100 - 100 * test_error / span,
        test_error_deg=test_error,
        left_out_error_deg=mean_error(~is_random, tested),
        folds_meeting_rule=rule_met[is_random].sum(0),
    )


def _baselines(default: np.ndarray, labels: np.ndarray, angle_names: tuple[str, ...]) -> dict[str, np.ndarray]:
    """Returns mean absolute errors (angles,) from the pipeline's angles and the `labels`, both (N, angles) with NaN."""
    if missed := np.isnan(default).all(1).sum():
        log.info("The default pipeline found no face in %d of these frames; its error is for the rest.", missed)
    for name, ours, theirs in zip(angle_names, default.T, labels.T, strict=True):
        both = np.stack([ours, theirs])[:, np.isfinite(ours + theirs)]
        both_vary = both.size and np.ptp(both, axis=1).all()
        if both_vary and np.corrcoef(both)[0, 1] < -0.5:
            log.info("Your %s has the opposite sign to gpuface's, so the default pipeline's is negated.", name)
            ours *= -1
    errors, values = np.ma.masked_invalid(default - labels), np.ma.masked_invalid(labels)
    guesses = {
        DEFAULT: errors,
        DEFAULT_CENTRED: errors - np.ma.median(errors, 0),
        CONSTANT: values - np.ma.median(values, 0),
    }
    return {name: np.ma.abs(error).mean(0).filled(np.nan) for name, error in guesses.items()}


def _rows(feature: str, inputs: int | None, angle_names: tuple[str, ...], scores: Scores) -> list[Row]:
    return [
        {"feature": feature, "inputs": inputs, "angle": angle}
        | {column: round(values[index].item(), 1) for column, values in scores._asdict().items()}
        for index, angle in enumerate(angle_names)
    ]


def _plot(splits: dict[str, dict[str, np.ndarray]], to_beat: dict[str, np.ndarray], angles: tuple[str, ...]) -> Figure:
    """Draws a panel for each angle. `splits` holds the errors (angles,) by the kind of fold, and then by feature."""
    figure = new_figure(max(4.2 * len(angles), 7), 4)
    panels = figure.subplots(1, len(angles), sharey=True, squeeze=False)[0]
    shifts = BAR_WIDTH * (np.arange(len(splits)) - (len(splits) - 1) / 2)
    for index, axes in enumerate(panels):
        for shift, (label, errors) in zip(shifts, splits.items(), strict=True):
            places = np.arange(len(errors))
            bars = axes.bar(places + shift, [each[index] for each in errors.values()], BAR_WIDTH, label=label)
            axes.bar_label(bars, fmt="%.1f", fontsize=8, bbox={"color": "white", "pad": 0}, padding=2)
            axes.set(title=angles[index], xticks=places, xticklabels=list(errors))
        for name, style in ((DEFAULT, "--"), (DEFAULT_CENTRED, ":")):
            axes.axhline(to_beat[name][index], color="black", linestyle=style, linewidth=1, label=name)
        axes.margins(y=0.08)
    panels[0].set_ylabel("mean error (°)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return figure
