"""From labels to a trained model, or to a comparison of the features by cross-validation.

Both can first align the labels of sequences between which the tracker's zero moved.

A comparison as a table, a CSV file and a plot.
"""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy.spatial import KDTree
from torch import Tensor

from gpuface.core.errors import GpufaceError
from gpuface.engine.pipeline import Engine
from gpuface.pose_features.labels import Labels
from gpuface.pose_features.model import MAX_EPOCHS, POINT_COLUMNS, Feature, PoseModel, gray_error
from gpuface.pose_features.perceptron import predict, train_perceptrons
from gpuface.pose_features.samples import LabelledFeatures, gather, given_landmarks, run_pipeline
from gpuface.sheets.sheet import write_sheet
from gpuface.study.figures import new_figure
from gpuface.study.outputs import save_figure, text_table

DEFAULT, DEFAULT_CENTRED, CONSTANT = "default pipeline", "default pipeline, offset removed", "constant guess"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FeatureScores:
    """One feature's results, each (angles,). An accuracy is 100% less the mean error as a share of the range."""

    inputs: int
    training_accuracy: np.ndarray
    test_accuracy: np.ndarray
    test_error: np.ndarray  # mean absolute, in degrees, in the paper's random folds
    left_out_error: np.ndarray  # the same with whole groups left out; NaN if there is only one
    rule_met: np.ndarray  # of the random folds, how many met the stopping rule


def held_out(groups: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """(folds, N) bool: the rows that each fold is tested on. Groups stay whole, so there may be fewer folds."""
    names, group = np.unique(groups, return_inverse=True)
    fold_of_group = np.random.default_rng(seed).permutation(len(names)) % folds
    return fold_of_group[group] == np.unique(fold_of_group)[:, None]


def cross_validate(
    inputs: Tensor, labels: np.ndarray, groups: np.ndarray, folds: int, max_epochs: int, seed: int
) -> FeatureScores:
    """From `inputs` (N, D), `labels` (N, angles) with NaN where unknown, and each row's sequence or person (N,)."""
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
    return FeatureScores(
        inputs=inputs.shape[1],
        training_accuracy=100 - 100 * mean_error(is_random, used) / span,
        test_accuracy=100 - 100 * test_error / span,
        test_error=test_error,
        left_out_error=mean_error(~is_random, tested),
        rule_met=rule_met[is_random].sum(0),
    )


def baselines(default: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
    """Mean absolute errors (angles,) from the pipeline's angles and the `labels`, both (N, angles) with NaN."""
    errors, values = np.ma.masked_invalid(default - labels), np.ma.masked_invalid(labels)
    guesses = {
        DEFAULT: errors,
        DEFAULT_CENTRED: errors - np.ma.median(errors, 0),
        CONSTANT: values - np.ma.median(values, 0),
    }
    return {name: np.ma.abs(error).mean(0).filled(np.nan) for name, error in guesses.items()}


def counts_the_other_way(default: np.ndarray, labels: np.ndarray) -> bool:
    """Whether a tracker's `labels` (N,) fall as the pipeline's angle rises. Either array may hold NaN."""
    both = np.stack([default, labels])[:, np.isfinite(default + labels)]
    both_vary = both.size and np.ptp(both, axis=1).all()
    return bool(both_vary and np.corrcoef(both)[0, 1] < -0.5)


@dataclass(frozen=True)
class FramePair:
    row: int  # a sequence's frame that is most like one of the first sequence
    reference_row: int
    distance: float  # between those two: root mean square of their landmark angles, in degrees
    offset: np.ndarray  # (angles,) added to the sequence's labels


def align(
    labels: np.ndarray, landmark_angles: np.ndarray, sequences: np.ndarray, pairs: int = 1
) -> tuple[np.ndarray, list[FramePair]]:
    """`labels` (N, angles) with each sequence offset to agree with the first, and how.

    Frames with the same `landmark_angles` (N, 8) show the same pose. The paper takes the offset from the one most
    similar pair of frames; with more `pairs`, it is the median over that many.
    """
    has_all_angles = np.isfinite(labels).all(1)
    names = np.unique(sequences[has_all_angles])
    if len(names) < 2:
        return labels, []
    reference = np.flatnonzero((sequences == names[0]) & has_all_angles)
    tree = KDTree(landmark_angles[reference])
    aligned, matches = labels.copy(), []
    for name in names[1:]:
        in_sequence = sequences == name
        rows = np.flatnonzero(in_sequence & has_all_angles)
        distances, nearest = tree.query(landmark_angles[rows])
        best = np.argsort(distances, kind="stable")[:pairs]
        own, theirs = rows[best], reference[nearest[best]]
        offset = np.median(labels[theirs] - labels[own], 0)
        aligned[in_sequence] += offset
        matches.append(FramePair(own[0], theirs[0], distances.min() / np.sqrt(landmark_angles.shape[1]), offset))
    return aligned, matches


@dataclass(frozen=True)
class Options:
    landmarks: str = "auto"  # file, gpuface, or auto for the file's if it has any
    align_pairs: int = 0  # 0 leaves the labels as they are
    max_epochs: int = MAX_EPOCHS
    seed: int = 0
    folds: int = 10
    skip_colour: bool = False  # gray pictures leave the colour features out of a comparison, and are no error


@dataclass(frozen=True)
class FeatureComparison:
    angle_names: tuple[str, ...]
    frames: int
    folds: int
    groups: int
    group_kind: str  # what is left out whole: sequences or people
    scores: dict[str, FeatureScores]
    baselines: dict[str, np.ndarray]  # (angles,) mean absolute errors in degrees that need no training


def compare(labels: Labels, features: list[Feature], engine: Engine, options: Options) -> FeatureComparison:
    from_file = _uses_file_landmarks(labels, options)
    found, default = run_pipeline(labels, engine)
    samples = gather(labels, given_landmarks(labels) if from_file else found, features, engine.device)
    if samples.gray_source and options.skip_colour:
        log.info("%s is gray, so the colour features chog and cmhog are left out.", samples.gray_source)
        features = [feature for feature in features if not feature.needs_colour]
    _refuse_gray(samples, features)
    targets = _targets(labels, samples, options)

    kind, groups = "sequences", labels.sequences[samples.rows]
    if labels.people is not None and len(set(labels.people[samples.rows])) > 1:
        kind, groups = "people", labels.people[samples.rows]
    if len(set(groups)) == 1:
        log.info("There is one sequence, so none can be left out: the random folds' errors will be too low.")
    folds = min(options.folds, len(targets))
    scores = {}
    for feature in features:
        log.info("Cross-validating %s", feature.name)
        inputs = samples.values[feature.name]
        scores[feature.name] = cross_validate(inputs, targets, groups, folds, options.max_epochs, options.seed)

    default = default[samples.rows]
    if missed := np.isnan(default).all(1).sum():
        log.info("The default pipeline found no face in %d of these frames; its error is for the rest.", missed)
    for index, name in enumerate(labels.angle_names):
        if counts_the_other_way(default[:, index], targets[:, index]):
            log.info("Your %s has the opposite sign to gpuface's, so the default pipeline's is negated.", name)
            default[:, index] *= -1
    to_beat = baselines(default, targets)
    return FeatureComparison(labels.angle_names, len(targets), folds, len(set(groups)), kind, scores, to_beat)


def train(labels: Labels, feature: Feature, engine: Engine, options: Options) -> PoseModel:
    if feature.name == "angles" and "frame" not in labels.sheet:  # such images have no past to learn from
        feature = Feature("angles", delay=1)
    landmarks = given_landmarks(labels) if _uses_file_landmarks(labels, options) else run_pipeline(labels, engine)[0]
    samples = gather(labels, landmarks, [feature], engine.device)
    _refuse_gray(samples, [feature])
    inputs = samples.values[feature.name]
    targets = torch.from_numpy(_targets(labels, samples, options).T).to(engine.device)
    trained = train_perceptrons(inputs, targets, targets.isfinite(), options.max_epochs, options.seed)
    errors = (predict(trained.weights, inputs) - targets).abs().nanmean(1)
    for name, error, epochs, met in zip(labels.angle_names, errors, trained.epochs, trained.rule_met, strict=True):
        rule = "every error is within" if met else "stopped with some errors still beyond"
        log.info("%s: mean training error %.1f° after %d epochs; %s 10%% of the range", name, error, epochs, rule)
    return PoseModel(feature, labels.angle_names, trained.weights.cpu().numpy())


def _uses_file_landmarks(labels: Labels, options: Options) -> bool:
    if options.landmarks not in ("auto", "file", "gpuface"):
        raise GpufaceError(f"landmarks is {options.landmarks!r}, but must be auto, file or gpuface")
    if options.landmarks == "file" and labels.points is None:
        raise GpufaceError(f"{labels.sheet.path} has no landmarks: they go in the columns {', '.join(POINT_COLUMNS)}")
    from_file = labels.points is not None and options.landmarks != "gpuface"
    log.info("Reading %d frames, with landmarks from %s", len(labels), "the file" if from_file else "gpuface")
    return from_file


def _refuse_gray(samples: LabelledFeatures, features: list[Feature]) -> None:
    for feature in features:
        if samples.gray_source and feature.needs_colour:
            raise GpufaceError(gray_error(samples.gray_source, feature.name))


def _targets(labels: Labels, samples: LabelledFeatures, options: Options) -> np.ndarray:
    """(N, angles): the samples' labels, aligned if that was asked for."""
    targets = labels.angles[samples.rows]
    if not options.align_pairs:
        return targets
    frames, sequences = labels.frames[samples.rows], labels.sequences[samples.rows]
    targets, matches = align(targets, samples.landmark_angles, sequences, options.align_pairs)
    for match in matches:
        own, theirs = (f"sequence {sequences[row]}, frame {frames[row]}" for row in (match.row, match.reference_row))
        added = ", ".join(f"{name} {value:+.1f}°" for name, value in zip(labels.angle_names, match.offset, strict=True))
        log.info("Aligned %s, which is within %.1f° of %s: added %s", own, match.distance, theirs, added)
    return targets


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
    save_figure(folder / "comparison.png", _plot(result))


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
