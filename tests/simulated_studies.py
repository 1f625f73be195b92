"""Made-up studies with known answers, which show how often the intervals hold. Run this file for a table."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuface.study.coding.statistics import cohens_kappa, corrected_share, kappa_of_drivers, success_rate

DRIVERS, SPANS_A_DRIVER, SPAN_S = 30, 100, 10


def glances(random):
    """The share of each span (driver, span). Drivers differ, and most spans hold little."""
    return random.beta(random.uniform(0.1, 0.8, (DRIVERS, 1)), 2, (DRIVERS, SPANS_A_DRIVER))


def rare_calls(random):
    """Three drivers make calls, which fill whole spans: 1% of all time."""
    return (random.random((DRIVERS, SPANS_A_DRIVER)) < 0.1) * (np.arange(DRIVERS)[:, None] < 3) * 1.0


def by_driver(random, share):
    return random.random((DRIVERS, 1)) < share


class Detector(NamedTuple):
    truth: Callable
    finds: Callable
    widest: float
    coder_blind: float = 0  # the chance that the coder cannot see during an event


DETECTORS = {
    "perfect": Detector(glances, lambda random, true: true, 0.13),
    "finds 70% and invents some": Detector(glances, lambda random, true: 0.7 * true + 0.1 * glances(random), 0.13),
    "sees nothing of a third of drivers": Detector(glances, lambda random, true: true * by_driver(random, 0.67), 0.16),
    "always on for a few drivers": Detector(glances, lambda random, true: np.fmax(true, by_driver(random, 0.05)), 0.2),
    "at random": Detector(glances, lambda random, true: glances(random), 0.17),
    "the wrong way round": Detector(glances, lambda random, true: 1 - true, 0.17),
    "misses a rare kind": Detector(rare_calls, lambda random, true: 0 * true, 0.1),
    "invents a rare kind": Detector(rare_calls, lambda random, true: rare_calls(random)[::-1], 0.11),
    "coder cannot see a third of events": Detector(glances, lambda random, true: 0.7 * true, 0.22, coder_blind=0.33),
}


class Outcome(NamedTuple):
    coverage: float
    width: float
    error: float  # of the corrected share, on average
    gpuface_error: float


def share_coverage(name, studies, spans=60):
    detector, random, rows = DETECTORS[name], np.random.default_rng(0), []
    for _ in range(studies):
        true = detector.truth(random)
        found = detector.finds(random, true)
        hidden = true * (random.random(true.shape) < detector.coder_blind)
        table = SPAN_S * np.stack([np.ones_like(true), true - hidden, hidden, found], axis=2).reshape(-1, 4)
        share, low, high = corrected_share(random.choice(table, spans, replace=False), found.mean(), table[:, 0].sum())
        rows.append((low <= true.mean() <= high, high - low, share - true.mean(), found.mean() - true.mean()))
    return Outcome(*np.mean(rows, axis=0))


def agreement_coverage(drivers, studies):
    """Of recall and of kappa, where one driver in seven has most events missed."""
    random = np.random.default_rng(0)
    events = random.poisson(random.gamma(2, 10, 100_000))
    found = random.binomial(events, np.where(random.random(len(events)) < 1 / 7, 0.2, 0.95))
    false = random.poisson(1, len(events))
    frames = 15 * np.stack([300 - events - false, false, events - found, found], axis=1)
    recall, kappa = found.sum() / events.sum(), cohens_kappa(frames.sum(axis=0))
    held = []
    for chosen in random.integers(len(events), size=(studies, drivers)):
        _, low, high = success_rate(found[chosen], (events - found)[chosen])
        _, kappa_low, kappa_high = kappa_of_drivers(frames[chosen])
        held.append((low <= recall <= high, kappa_low <= kappa <= kappa_high))
    return np.mean(held, axis=0)


if __name__ == "__main__":
    for spans in (20, 60, 300):
        for name in DETECTORS:
            outcome = share_coverage(name, 1000, spans)
            print(f"{spans:4} spans, {name:36}", *(f"{key} {value:6.3f} " for key, value in outcome._asdict().items()))
    for drivers in (3, 8, 40):
        print(f"{drivers:4} drivers: coverage of recall and kappa", agreement_coverage(drivers, 1000))
