"""Cross-validation of one feature: the paper's random folds, and whole sequences or people left out."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gpuface.pose_features.perceptron import predict, train_perceptrons


@dataclass(frozen=True)
class Scores:
    """One feature's results, each (angles,). An accuracy is 100% less the mean error as a share of the range."""

    inputs: int
    training_accuracy: np.ndarray
    test_accuracy: np.ndarray
    test_error: np.ndarray  # mean absolute, in degrees
    left_out_error: np.ndarray  # the same with whole groups left out; NaN if there is only one
    rule_met: np.ndarray  # of the random folds, how many met the stopping rule


def fold_numbers(groups: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """(N,) each row's fold. A group stays whole, and there are no more folds than groups."""
    names, group = np.unique(groups, return_inverse=True)
    return (np.random.default_rng(seed).permutation(len(names)) % folds)[group]


def cross_validate(
    inputs: Tensor, labels: np.ndarray, groups: np.ndarray, folds: int, max_epochs: int, seed: int
) -> Scores:
    """From `inputs` (N, D), `labels` (N, angles) with NaN where unknown, and each row's sequence or person (N,)."""
    splits = [fold_numbers(keys, folds, seed) for keys in (np.arange(len(labels)), groups)]
    tested = np.concatenate([split == np.arange(split.max() + 1)[:, None] for split in splits])[:, None]
    known = np.isfinite(labels.T)
    used, tested = ~tested & known, tested & known  # (folds of both kinds, angles, N)
    trainable = used.any(2)
    targets = torch.from_numpy(np.broadcast_to(labels.T, used.shape)[trainable]).to(inputs.device)
    trained = train_perceptrons(inputs, targets, torch.from_numpy(used[trainable]).to(inputs.device), max_epochs, seed)
    errors, met = np.full(used.shape, np.nan, np.float32), np.zeros(trainable.shape, bool)
    errors[trainable] = (predict(trained.weights, inputs) - targets).abs().cpu().numpy()
    met[trainable] = trained.rule_met.cpu().numpy()

    def mean_error(which: slice, rows: np.ndarray) -> np.ndarray:
        return np.ma.masked_array(errors[which], ~rows[which]).mean((0, 2)).filled(np.nan)

    random, whole = slice(splits[0].max() + 1), slice(splits[0].max() + 1, None)
    span = (np.nanmax(labels, 0) - np.nanmin(labels, 0)).clip(1e-3)
    return Scores(
        inputs.shape[1],
        100 - 100 * mean_error(random, used) / span,
        100 - 100 * mean_error(random, tested) / span,
        mean_error(random, tested),
        mean_error(whole, tested),
        met[random].sum(0),
    )
