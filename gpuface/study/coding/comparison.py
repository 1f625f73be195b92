"""One rater against a reference, over the time that both watched."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gpuface.behaviour.events import BLINK, EYES_OFF_ROAD, LONG_CLOSURE
from gpuface.behaviour.states import States
from gpuface.study.coding.agreement import count_frames, match_events
from gpuface.study.coding.coding import EYES_SHUT, ROAD, UNSEEN
from gpuface.study.coding.raters import EYES_OFF_ROAD_S, Rater
from gpuface.study.coding.spans import Spans

FOUND, MISSED, FALSE = "found", "missed", "false"
NO_ZONE = "off_road"
MAX_STRETCH_S = 60  # longer coded time is cut up, to give a Bland-Altman plot its points
EDGE_S = 0.002  # ELAN rounds times to milliseconds
# The kinds from which a coder's value of each measure comes: the first choice that was coded in full.
MEASURED_FROM: dict[str, list[tuple[str, ...]]] = {
    EYES_OFF_ROAD_S: [(EYES_OFF_ROAD,)],
    "perclos": [(EYES_SHUT,), (BLINK, LONG_CLOSURE)],
    "perclos_slow": [(LONG_CLOSURE,)],
}


class EventPair(NamedTuple):
    """A missed event has no times from the rater, and a false one none from the reference."""

    clip: str
    outcome: str
    reference_start_s: float | None = None
    reference_end_s: float | None = None
    start_s: float | None = None
    end_s: float | None = None
    onset_error_s: float | None = None
    offset_error_s: float | None = None


class MeasurePair(NamedTuple):
    """A value is NaN where the rater saw too little."""

    clip: str
    start_s: float
    end_s: float
    reference_value: float
    value: float


@dataclass
class KindTally:
    events: list[EventPair] = field(default_factory=list)
    frames: np.ndarray = field(default_factory=lambda: np.zeros((2, 2), int))
    coded_s: float = 0.0
    seen_s: float = 0.0  # the part of it that the rater could see


class Comparison:
    """Gathered clip by clip."""

    def __init__(self, rater: str, reference: str) -> None:
        self.rater = rater
        self.reference = reference
        self.kinds: dict[str, KindTally] = defaultdict(KindTally)
        self.zone_seconds: dict[str, Counter[str]] = defaultdict(Counter)  # by the reference's zone, then the rater's
        self.measures: dict[str, list[MeasurePair]] = defaultdict(list)

    def add_clip(self, clip: str, states: States, rater: Rater, reference: Rater) -> None:
        middles = states.time_s + states.duration_s / 2
        whole_clip = Spans.of([(0.0, states.time_s[-1] + states.duration_s[-1], "")])
        shared = {}
        for kind in reference.watched.keys() & rater.watched.keys():
            time = reference.watched[kind].intersection(rater.watched[kind]).intersection(whole_clip)
            if len(time):
                shared[kind] = time

        for kind, time in shared.items():
            counted = time.covers(middles)
            by_reference = reference.events[kind].covers(middles)
            by_rater = rater.events[kind].covers(middles)
            tally = self.kinds[kind]
            tally.events += _pair_events(clip, kind, rater, reference, time)
            tally.frames += count_frames(by_reference[counted], by_rater[counted])
            tally.coded_s += states.duration_s[counted].sum()
            tally.seen_s += states.duration_s[counted & rater.seen(kind)].sum()
            if kind == EYES_OFF_ROAD:
                reference_zones, zones = _zones(reference, middles), _zones(rater, middles)
                self._add_zones(reference_zones[counted], zones[counted], states.duration_s[counted])

        for measure, choices in MEASURED_FROM.items():
            if kinds := next((kinds for kinds in choices if shared.keys() >= set(kinds)), None):
                time = shared[kinds[0]].intersection(shared[kinds[-1]])
                self._add_measure(clip, measure, kinds, time.in_pieces(MAX_STRETCH_S), rater, reference)

    def _add_zones(self, by_reference: np.ndarray, by_rater: np.ndarray, durations: np.ndarray) -> None:
        for reference_zone, zone, duration in zip(by_reference, by_rater, durations.tolist(), strict=True):
            self.zone_seconds[reference_zone][zone] += duration

    def _add_measure(
        self, clip: str, measure: str, kinds: tuple[str, ...], stretches: Spans, rater: Rater, reference: Rater
    ) -> None:
        reference_values = reference.measure(measure, kinds, stretches)
        values = rater.measure(measure, kinds, stretches)
        for row in np.stack([stretches.starts, stretches.ends, reference_values, values], axis=1).tolist():
            self.measures[measure].append(MeasurePair(clip, *row))


def _zones(rater: Rater, frame_middles: np.ndarray) -> np.ndarray:
    zones = rater.events[EYES_OFF_ROAD].labels_at(frame_middles, elsewhere=ROAD)
    zones[zones == ""] = NO_ZONE
    zones[(zones == ROAD) & ~rater.seen(EYES_OFF_ROAD)] = UNSEEN
    return zones


def _pair_events(clip: str, kind: str, rater: Rater, reference: Rater, time: Spans) -> list[EventPair]:
    """An event counts if any of it lies in the time."""
    time = time[time.durations > 2 * EDGE_S]
    inside = Spans.unlabelled(time.starts + EDGE_S, time.ends - EDGE_S)
    true_events = reference.events[kind][reference.events[kind].touches(inside)]
    rated_events = rater.events[kind][rater.events[kind].touches(inside)]
    # A span that ends where the coding ends was cut there, unless the coding was taken to end with that span.
    edges_are_true = kind in reference.guessed
    has_onset = edges_are_true | inside.covers(true_events.starts)
    has_offset = edges_are_true | inside.covers(true_events.ends)

    true_spans, rated_spans = true_events.pairs(), rated_events.pairs()
    partners = dict(match_events(true_events, rated_events))
    pairs = []
    for i, (true_start, true_end) in enumerate(true_spans):
        if i not in partners:
            pairs.append(EventPair(clip, MISSED, true_start, true_end))
            continue
        start, end = rated_spans[partners[i]]
        onset_error = start - true_start if has_onset[i] else None
        offset_error = end - true_end if has_offset[i] else None
        pairs.append(EventPair(clip, FOUND, true_start, true_end, start, end, onset_error, offset_error))
    matched = set(partners.values())
    for j, (start, end) in enumerate(rated_spans):
        if j not in matched:
            pairs.append(EventPair(clip, FALSE, start_s=start, end_s=end))
    return pairs
