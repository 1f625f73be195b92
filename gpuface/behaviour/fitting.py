"""Learns the state model's weights from a coder's events. The shipped weights were learned by this code too."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gpuface.behaviour.calibration import MIN_OPEN_SHARE
from gpuface.behaviour.findings import Decisions, decide
from gpuface.behaviour.signals import NO_VIDEO, Video, probability
from gpuface.behaviour.state_model import LID_TRAVEL_S
from gpuface.behaviour.states import BLINK, EYES_OFF_ROAD, HEAD_OFF_ROAD, LONG_CLOSURE, YAWN
from gpuface.core.columns import Columns
from gpuface.core.event_settings import EventSettings, StateWeights, shipped_weights

PRIOR_SPREAD = 2.0  # the standard deviation of each weight about its prior


class Cases(NamedTuple):
    """The frames or candidates of which one question was asked, and the coder's answers."""

    evidence: np.ndarray  # (cases, weights), in the order of the shipped weights
    answers: np.ndarray  # 1 or 0
    counts: np.ndarray  # as how many independent cases each one counts


def cases_of(columns: Columns, settings: EventSettings, coded: Columns, video: Video = NO_VIDEO) -> dict[str, Cases]:
    """What one clip teaches, by the name of the weights.

    `coded` has a float for each frame under each kind that was coded, or under "eyes_shut". It is 1 inside the coder's
    events, 0 outside them, and NaN where nobody watched.
    """
    decided = decide(columns, settings, video)
    timeline, by_frame, cases = decided.signals.timeline, _answers(coded, decided), {}
    for question, (name, evidence, runs) in decided.model.asked.items():
        if runs is None:
            answers, counts = by_frame[question], timeline.durations / LID_TRAVEL_S
        else:
            # A candidate is right if a third of it lies in a coded event, since coders set edges loosely.
            answers, counts = np.ceil(timeline.mean(*runs, by_frame[question]) - 1 / 3), np.ones(len(runs[0]))
        evidence = {"bias": np.ones(len(answers))} | evidence
        table = np.stack([evidence[key] for key in shipped_weights()[name]], axis=1)
        known = np.isfinite(table).all(axis=1) & np.isfinite(answers) & (counts > 0)
        if known.any():
            cases[name] = Cases(table[known], answers[known], counts[known])
    return cases


def fit_state_model(clips: Iterable[dict[str, Cases]], prior: StateWeights | None = None) -> StateWeights:
    """Weights for `EventSettings.states`, drawn toward `prior`, and toward the shipped ones where it has none.

    A question keeps its prior unless the coding answers it both ways.
    """
    fitted, gathered = dict(prior or {}), defaultdict(list)
    for clip in clips:
        for name, cases in clip.items():
            gathered[name].append(cases)
    for name, parts in gathered.items():
        cases = Cases(*map(np.concatenate, zip(*parts, strict=True)))
        if cases.answers.min() < cases.answers.max():
            start = shipped_weights()[name] | fitted.get(name, {})
            weights = _logistic_regression(cases, np.array(list(start.values()), float))
            fitted[name] = dict(zip(start, weights.round(2).tolist(), strict=True))
    return fitted


def _answers(coded: Columns, decided: Decisions) -> dict[str, np.ndarray]:
    """What the coding says to each question in each frame; NaN where it says nothing."""
    unknown = np.full(len(decided.signals.timeline), np.nan)
    kinds = (BLINK, LONG_CLOSURE, YAWN, EYES_OFF_ROAD, "eyes_shut")
    blink, closure, yawn, off_road, shut = (coded.get(kind, unknown) for kind in kinds)
    # Outside long closures the eyes are open, but in a blink or a yawn they may be either.
    may_blink = np.where(np.isnan(blink), decided.face.blinking, blink == 1)
    may_be_shut = may_blink | (yawn == 1)
    shut = np.where(np.isnan(shut), np.where((closure == 0) & may_be_shut, np.nan, closure), shut)
    is_lowered = decided.face.openness < 1 - MIN_OPEN_SHARE  # a look down says nothing against lids being down
    return {
        YAWN: yawn,
        "lids_down": np.where((shut == 0) & (off_road == 1) & is_lowered, np.nan, shut),
        LONG_CLOSURE: closure,
        "looking_down": np.where(closure == 1, np.nan, off_road),
        "blink": np.where(closure == 1, np.nan, blink),
        HEAD_OFF_ROAD: coded.get(HEAD_OFF_ROAD, unknown),
        EYES_OFF_ROAD: off_road,
    }


def _logistic_regression(cases: Cases, prior: np.ndarray) -> np.ndarray:
    """The likeliest weights, given the cases and a normal prior."""
    from scipy.optimize import minimize

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        log_odds, moved = cases.evidence @ weights, (weights - prior) / PRIOR_SPREAD
        misfit = cases.counts @ (np.logaddexp(0, log_odds) - cases.answers * log_odds)
        slope = (cases.counts * (probability(log_odds) - cases.answers)) @ cases.evidence
        return misfit + moved @ moved / 2, slope + moved / PRIOR_SPREAD

    return minimize(loss, prior, jac=True, method="L-BFGS-B").x
