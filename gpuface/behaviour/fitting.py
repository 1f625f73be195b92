"""Learns the state model's weights from a coder's events. The shipped weights were learned by this code too.

One calibration for several clips of one vehicle and driver.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpuface.behaviour import calibration
from gpuface.behaviour.calibration import MIN_OPEN_SHARE, Calibration, Samples, calibrate, calibrate_trip, samples_of
from gpuface.behaviour.corrections import rejected_spans
from gpuface.behaviour.findings import Decisions, decide
from gpuface.behaviour.signals import NO_VIDEO, Angles, Video, probability, signals_from
from gpuface.behaviour.state_model import LID_TRAVEL_S
from gpuface.behaviour.states import BLINK, EYES_OFF_ROAD, HEAD_OFF_ROAD, LONG_CLOSURE, YAWN
from gpuface.behaviour.verdicts import Correction
from gpuface.core.columns import HEAD_BOX, Columns
from gpuface.core.event_settings import EventSettings, StateWeights, shipped_weights

PRIOR_SPREAD = 2.0  # the standard deviation of each weight about its prior


class Cases(NamedTuple):
    """The frames or candidates of which one question was asked, and the coder's answers."""

    evidence: np.ndarray  # (cases, weights), in the order of the shipped weights
    answers: np.ndarray  # 1 or 0
    counts: np.ndarray  # as how many independent cases each one counts


@dataclass(frozen=True)
class Example:
    """One clip, as `find` takes it, and what a coder saw in it."""

    columns: Columns
    settings: EventSettings
    # By kind, and for "eyes_shut": a float for each frame, which is 1 inside the coder's events, 0 outside them and NaN
    # where nobody watched. A kind that was not coded is left out.
    coded: dict[str, np.ndarray]
    video: Video = field(default_factory=dict)
    weight: float = 1.0  # less for each of several copies of one drive

    @cached_property
    def cases(self) -> dict[str, Cases]:
        """By the name of the weights that they teach."""
        decided = decide(self.columns, self.settings, self.video)
        timeline, by_frame, cases = decided.signals.timeline, _answers(self.coded, decided), {}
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
                cases[name] = Cases(table[known], answers[known], self.weight * counts[known])
        return cases


def fit_state_model(examples: Sequence[Example], prior: StateWeights | None = None) -> StateWeights:
    """Weights for `EventSettings.states`, drawn toward `prior`, and toward the shipped ones where it has none.

    A question keeps its prior unless the coding answers it both ways.
    """
    fitted, gathered = dict(prior or {}), defaultdict(list)
    for example in examples:
        for name, cases in example.cases.items():
            gathered[name].append(cases)
    for name, parts in gathered.items():
        cases = Cases(*map(np.concatenate, zip(*parts, strict=True)))
        if cases.answers.min() < cases.answers.max():
            start = shipped_weights()[name] | fitted.get(name, {})
            weights = _logistic_regression(cases, np.array(list(start.values()), float))
            fitted[name] = dict(zip(start, weights.round(2).tolist(), strict=True))
    return fitted


def _answers(coded: dict[str, np.ndarray], decided: Decisions) -> dict[str, np.ndarray]:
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


CALIBRATED_SETTINGS = ("forward", "forward_gaze", "open_gap")
MAX_SAMPLES = 500  # of a clip's frames, so that a pool's memory grows with its clips and not with their length
OTHER_CAMERA = 1.6  # a head so many heads from where the others sit, or so many times their size, had another camera


class Evidence(NamedTuple):
    samples: Samples
    seat: np.ndarray  # the head's usual x, y and height, in pixels; NaN with no head
    is_recalibrated: bool


class PooledCalibration(NamedTuple):
    calibration: dict[str, Any]  # CALIBRATED_SETTINGS, to lay over the settings of each clip that is not left out
    left_out: dict[str, str]  # the reason, by clip name


def clip_evidence(
    columns: Columns, settings: EventSettings, corrections: Sequence[Correction] = (), video: Video = NO_VIDEO
) -> Evidence:
    signals = signals_from(columns, settings, rejected_spans(corrections), video)
    samples = samples_of(signals, settings)
    counted = np.flatnonzero(samples.seconds)
    step = len(counted) // MAX_SAMPLES + 1
    thinned = replace(samples[counted[::step]], seconds=step * samples.seconds[counted[::step]])
    has_seat = len(counted) and all(name in columns for name in HEAD_BOX)
    x, y, width, height = (np.median(columns[name][counted]) if has_seat else np.nan for name in HEAD_BOX)
    seat = np.array([x + width / 2, y + height / 2, height])
    return Evidence(thinned, seat, len(calibrate_trip(signals, settings)) > 1)


def pool(evidence: Mapping[str, Evidence], settings: EventSettings) -> PooledCalibration:
    """`evidence` is by clip name. Values given in `settings` stand as they are."""
    left_out = {name: "its calibration changes part way" for name, clip in evidence.items() if clip.is_recalibrated}

    def members() -> dict[str, Evidence]:
        return {name: clip for name, clip in evidence.items() if name not in left_out}

    if seated := {name: clip for name, clip in members().items() if clip.seat[2] > 0}:
        seats = np.array([clip.seat for clip in seated.values()])
        seconds = [clip.samples.seconds.sum() for clip in seated.values()]
        middle = np.quantile(seats, 0.5, axis=0, weights=seconds, method="inverted_cdf")
        usual_x, usual_y, usual_size = seats[np.abs(seats - middle).sum(axis=1).argmin()]
        for name, (x, y, size) in zip(seated, seats, strict=True):
            if max(max(np.hypot(x - usual_x, y - usual_y), size) / usual_size, usual_size / size) > OTHER_CAMERA:
                left_out[name] = "the head has another place or size in the picture"

    forward = None if settings.forward else _calibrate_together(list(members().values()), settings).forward
    for name, (samples, _, _) in members().items():
        # A short clip may well be one look from start to end.
        if forward and samples.seconds.sum() > calibration.LONG_ABSENCE_S:
            facing = (samples.head - forward).reach() <= 2 * calibration.HEAD_SPREAD_DEG
            if samples.seconds[facing].sum() < calibration.MIN_ROAD_SHARE * samples.seconds.sum():
                left_out[name] = "the head hardly ever faces the way that it does in the other clips"

    together = _calibrate_together(list(members().values()), settings)
    return PooledCalibration({name: getattr(together, name) for name in CALIBRATED_SETTINGS}, left_out)


def _calibrate_together(clips: list[Evidence], settings: EventSettings) -> Calibration:
    arrays = [
        [one.seconds, one.head.yaw, one.head.pitch, one.gaze.yaw, one.gaze.pitch, one.eye_gap] for one, *_ in clips
    ]
    seconds, yaw, pitch, gaze_yaw, gaze_pitch, eye_gap = np.hstack([np.zeros((6, 0)), *arrays])
    return calibrate(Samples(seconds, Angles(yaw, pitch), Angles(gaze_yaw, gaze_pitch), eye_gap), settings)
