"""Compares gpuface with each coder, and the coders with each other, over the time that both watched."""

import itertools
import logging
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gpuface.behaviour.events import BLINK, EYES_OFF_ROAD, LONG_CLOSURE
from gpuface.core.errors import printable
from gpuface.core.progress import progress
from gpuface.study.coding.files import EYES_SHUT, ROAD, UNSEEN
from gpuface.study.coding.ratings import EYES_OFF_ROAD_S, GPUFACE, Coding, GpufaceRating, Rating
from gpuface.study.coding.spans import Spans, match_events
from gpuface.study.coding.statistics import count_frames
from gpuface.study.groups import drivers_of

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

log = logging.getLogger(__name__)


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
    """How two raters agree on one kind. The counts are kept by driver, as intervals need them."""

    events: list[EventPair] = field(default_factory=list)
    outcomes: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    frames: dict[str, np.ndarray] = field(default_factory=lambda: defaultdict(lambda: np.zeros(4, int)))
    coded_s: float = 0.0
    seen_s: float = 0.0  # the part of it that the rater could see


class Comparison:
    """One rater against a reference, gathered clip by clip."""

    def __init__(self, rater: str, reference: str) -> None:
        self.rater = rater
        self.reference = reference
        self.kinds: dict[str, KindTally] = defaultdict(KindTally)
        self.zone_seconds: dict[str, Counter[str]] = defaultdict(Counter)  # by the reference's zone, then the rater's
        self.measures: dict[str, list[MeasurePair]] = defaultdict(list)

    def add_clip(self, clip: str, driver: str, ours: GpufaceRating, rater: Rating, reference: Rating) -> None:
        """`ours` gives the clip's frames, whoever the two raters are."""
        middles, durations = ours.middles, ours.states.duration_s
        timed = {}
        for kind in filter(rater.watched.__contains__, reference.watched):
            time = reference.watched[kind].intersection(rater.watched[kind]).intersection(ours.analysed)
            if not len(time):
                continue
            counted = time.covers(middles)
            tally = self.kinds[kind]
            pairs = _pair_events(clip, kind, rater, reference, time)
            tally.events += pairs
            tally.outcomes[driver].update(pair.outcome for pair in pairs)
            tally.coded_s += durations[counted].sum()
            tally.seen_s += durations[counted & rater.seen(kind)].sum()
            if kind in reference.points | rater.points:
                continue
            timed[kind] = time
            marked = (rating.events[kind].covers(middles[counted]) for rating in (reference, rater))
            tally.frames[driver] += count_frames(*marked)
            if kind == EYES_OFF_ROAD:
                zones = (_zones(rating, middles)[counted] for rating in (reference, rater))
                for reference_zone, zone, duration in zip(*zones, durations[counted].tolist(), strict=True):
                    self.zone_seconds[reference_zone][zone] += duration

        for measure, choices in MEASURED_FROM.items():
            if kinds := next((kinds for kinds in choices if timed.keys() >= set(kinds)), None):
                stretches = timed[kinds[0]].intersection(timed[kinds[-1]]).in_pieces(MAX_STRETCH_S)
                values = [rating.measure(measure, kinds, stretches) for rating in (reference, rater)]
                rows = np.stack([stretches.starts, stretches.ends, *values], axis=1).tolist()
                self.measures[measure] += [MeasurePair(clip, *row) for row in rows]


def compare_all(coding: Coding) -> list[Comparison]:
    """A comparison for each two raters who watched some time for the same kind. Those of gpuface come first."""
    comparisons: dict[tuple[str, str], Comparison] = {}
    drivers = drivers_of(coding.ratings)
    looked_for: set[str] = set()
    for clip, coders in progress(list(coding.ratings.items()), "clips"):
        ours = coding.gpuface_rating(clip)
        looked_for.update(ours.watched)
        for reference, rater in itertools.combinations([*coders, ours], 2):
            names = (rater.rater, reference.rater)
            comparisons.setdefault(names, Comparison(*names)).add_clip(clip.name, drivers[clip], ours, rater, reference)

    if unknown := [kind for kind in coding.kinds if kind not in looked_for]:
        log.warning(
            "Not scored, as gpuface did not look for them: %s. A config's [coding] maps your names to its kinds.",
            printable(", ".join(unknown))[:500],
        )
    coding.warn_of_guesses(looked_for)
    with_time = [comparison for comparison in comparisons.values() if comparison.kinds]
    return sorted(with_time, key=lambda pair: (pair.rater != GPUFACE, pair.reference, pair.rater))


def _zones(rater: Rating, frame_middles: np.ndarray) -> np.ndarray:
    zones = rater.events[EYES_OFF_ROAD].labels_at(frame_middles, elsewhere=ROAD)
    zones[zones == ""] = NO_ZONE
    zones[(zones == ROAD) & ~rater.seen(EYES_OFF_ROAD)] = UNSEEN
    return zones


def _pair_events(clip: str, kind: str, rater: Rating, reference: Rating, time: Spans) -> list[EventPair]:
    """Pair the events of which any part lies in `time`."""
    time = time[time.durations > 2 * EDGE_S]
    inside = Spans.unlabelled(time.starts + EDGE_S, time.ends - EDGE_S)
    true_events = reference.events[kind][reference.events[kind].touches(inside)]
    rated_events = rater.events[kind][rater.events[kind].touches(inside)]
    # A span that ends where the coding ends was cut there, unless the coding was taken to end with that span.
    edges_are_true = kind in reference.guessed
    is_timed = kind not in reference.points | rater.points
    has_onset = is_timed & (edges_are_true | inside.covers(true_events.starts))
    has_offset = is_timed & (edges_are_true | inside.covers(true_events.ends))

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
