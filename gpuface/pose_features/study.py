"""The two jobs, from labels to a comparison of features or to a trained model."""

import logging
from dataclasses import dataclass

import numpy as np
import torch

from gpuface.core.errors import GpufaceError
from gpuface.engine.pipeline import Engine
from gpuface.pose_features.alignment import align
from gpuface.pose_features.labels import Labels
from gpuface.pose_features.model import PoseModel
from gpuface.pose_features.perceptron import predict, train_perceptrons
from gpuface.pose_features.points import POINT_COLUMNS
from gpuface.pose_features.samples import Samples, gather, given_landmarks, run_pipeline
from gpuface.pose_features.settings import MAX_EPOCHS, Feature, gray_error
from gpuface.pose_features.validation import Scores, baselines, counts_the_other_way, cross_validate

log = logging.getLogger(__name__)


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
    scores: dict[str, Scores]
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


def _refuse_gray(samples: Samples, features: list[Feature]) -> None:
    for feature in features:
        if samples.gray_source and feature.needs_colour:
            raise GpufaceError(gray_error(samples.gray_source, feature.name))


def _targets(labels: Labels, samples: Samples, options: Options) -> np.ndarray:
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
