"""Which stretches of a clip to look at: the doubtful ones, and a random sample of the rest as an audit."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuface.behaviour.corrections import FrameClock
from gpuface.behaviour.events import Event
from gpuface.behaviour.signals import Signals
from gpuface.behaviour.verdicts import AUDIT, TRACKING, Span

MAX_DOUBT = 0.5  # of a confident frame or event; doubt is 1 - confidence
# A wrong answer spoils a measure and a missing one only shortens its time, so these rank below the worst answers.
NO_FACE_DOUBT, NO_HEAD_DOUBT = 0.6, 0.55
MIN_STRETCH_S = 0.25
MAX_BREAK_S = 0.5  # confident frames for no longer than this do not end a doubtful stretch
FULL_WEIGHT_S = 2.0  # a shorter stretch ranks lower, down to half
AUDIT_S, MIN_AUDIT_S = 3.0, 1.0
MIN_CONFIDENT_SHARE = 0.9


@dataclass(frozen=True)
class QueuedSpan:
    rank: float  # lowest first
    kind: str  # of an event, TRACKING or AUDIT
    span: Span
    reason: str = ""  # why the tracking is in doubt
    confidence: float | None = None  # of the event


def doubtful_stretches(signals: Signals, events: Sequence[Event]) -> list[QueuedSpan]:
    """Doubtful tracking and doubtful events, worst first."""
    clock = FrameClock(signals.timeline)
    stretches = _doubtful_tracking(signals, clock)
    for event in events:
        if event.confidence is not None and 1 - event.confidence > MAX_DOUBT:
            span = clock.span(event.start_frame, event.end_frame)
            stretches.append(QueuedSpan(event.confidence - 1, event.kind, span, confidence=event.confidence))
    return sorted(stretches, key=lambda stretch: stretch.rank)


def audit_stretches(signals: Signals, seed: str, count: int) -> list[QueuedSpan]:
    """Ranks are uniform random numbers, so the lowest across clips are a fair sample too."""
    timeline, clock = signals.timeline, FrameClock(signals.timeline)
    first = np.flatnonzero(np.diff(timeline.starts // AUDIT_S, prepend=-1))
    stop = np.append(first[1:], len(timeline))
    ranks = np.random.default_rng(zlib.crc32(seed.encode())).random(len(first))

    length_s = timeline.seconds(first, stop)
    confident_s = timeline.seconds(first, stop, _doubt(signals) <= MAX_DOUBT)
    eligible = np.flatnonzero((confident_s >= MIN_CONFIDENT_SHARE * length_s) & (length_s >= MIN_AUDIT_S))
    chosen = eligible[np.argsort(ranks[eligible])[:count]]
    return [QueuedSpan(float(ranks[i]), AUDIT, clock.span(first[i], stop[i] - 1)) for i in chosen]


def covered_seconds(stretches: Sequence[QueuedSpan]) -> float:
    """Time in which several overlap counts once."""
    total_ms = reached_ms = 0
    for start_ms, end_ms in sorted(stretch.span for stretch in stretches):
        total_ms += max(end_ms - max(start_ms, reached_ms), 0)
        reached_ms = max(reached_ms, end_ms)
    return total_ms / 1000


def _doubtful_tracking(signals: Signals, clock: FrameClock) -> list[QueuedSpan]:
    timeline, doubt = signals.timeline, _doubt(signals)
    first, stop = timeline.runs(timeline.bridged(doubt > MAX_DOUBT, MAX_BREAK_S))
    long_enough = timeline.seconds(first, stop) >= MIN_STRETCH_S
    first, stop = first[long_enough], stop[long_enough]

    length_s = timeline.seconds(first, stop)
    mean_doubt = timeline.seconds(first, stop, doubt) / length_s
    weight = np.minimum(0.5 + 0.5 * length_s / FULL_WEIGHT_S, 1)
    ranks = -mean_doubt * weight

    has_face = signals.pose_confidence > 0
    causes = {
        "low confidence": has_face & (doubt > MAX_DOUBT),
        "head with no face": signals.head & ~has_face,
        "no head": ~signals.head,
    }
    main_cause = np.argmax([timeline.seconds(first, stop, frames) for frames in causes.values()], axis=0)
    reasons = list(causes)
    return [
        QueuedSpan(float(ranks[i]), TRACKING, clock.span(first[i], stop[i] - 1), reasons[main_cause[i]])
        for i in range(len(first))
    ]


def _doubt(signals: Signals) -> np.ndarray:
    unanswered = np.where(signals.head, NO_FACE_DOUBT, NO_HEAD_DOUBT)
    return np.where(signals.pose_confidence > 0, 1 - signals.pose_confidence, unanswered)
