"""Coders and gpuface behind one interface, so that any two are compared alike."""

from collections.abc import Sequence

import numpy as np

from gpuface.behaviour.events import DIRECTIONS, EYES_OFF_ROAD, KINDS, Event
from gpuface.behaviour.measures import MIN_SEEN_S, measures_of
from gpuface.behaviour.states import SEEN_FIELD
from gpuface.behaviour.timeline import Timeline
from gpuface.behaviour.totals import span_totals
from gpuface.store.clip import StoredClip
from gpuface.study.coding.coding import EYES_SHUT, GPUFACE, RATED_KINDS, Rating, plain_name
from gpuface.study.coding.spans import NO_SPANS, Spans

EYES_OFF_ROAD_S = "eyes_off_road_s"


class Rater:
    """A coder, who sees all the time that they watch."""

    def __init__(self, rating: Rating) -> None:
        self.name = rating.rater
        self.events = rating.events
        self.watched = rating.watched
        self.guessed = rating.guessed

    def seen(self, kind: str) -> np.ndarray | np.bool_:
        """In which frames this kind could be seen."""
        return np.True_

    def measure(self, name: str, kinds: Sequence[str], stretches: Spans) -> np.ndarray:
        """For each stretch, the time in events of these kinds: in seconds, or as a share for PERCLOS."""
        spans = NO_SPANS
        for kind in kinds:
            spans = spans.union(self.events[kind])
        seconds = spans.seconds_in(stretches.starts, stretches.ends)
        if name == EYES_OFF_ROAD_S:
            return seconds
        return np.where(stretches.durations >= MIN_SEEN_S, seconds / stretches.durations, np.nan)


class GpufaceRater(Rater):
    """`coded_zones` are the names that the coders gave to glances, which gpuface's are made to suit."""

    def __init__(self, clip: StoredClip, coded_zones: set[str]) -> None:
        self.states, self.found = clip.states_and_events()
        self.settings = clip.settings()
        self.end_s = float(self.states.time_s[-1] + self.states.duration_s[-1])
        events = {kind: self._spans(kind, coded_zones) for kind in KINDS}
        events[EYES_SHUT] = self._shut_spans()
        whole_clip = Spans.of([(0.0, self.end_s, "")])
        super().__init__(Rating(GPUFACE, events, dict.fromkeys(RATED_KINDS, whole_clip)))

    def seen(self, kind: str) -> np.ndarray:
        return self.states.eyes_seen if kind == EYES_SHUT else getattr(self.states, SEEN_FIELD[kind])

    def measure(self, name: str, kinds: Sequence[str], stretches: Spans) -> np.ndarray:
        """As `gpuface epochs` gives it."""
        totals = span_totals(self.states, self.found, stretches.starts, stretches.ends, self.settings)
        return measures_of(totals)[name]

    def _spans(self, kind: str, coded_zones: set[str]) -> Spans:
        events = [event for event in self.found if event.kind == kind]
        return Spans.of((event.start_s, event.end_s, _label(event, coded_zones)) for event in events)

    def _shut_spans(self) -> Spans:
        timeline = Timeline(self.states.time_s)
        first, stop = timeline.runs(self.states.eyes_shut & self.states.eyes_seen)
        return Spans.unlabelled(timeline.starts[first], timeline.ends[stop - 1])


def _label(event: Event, coded_zones: set[str]) -> str:
    if event.kind != EYES_OFF_ROAD or not coded_zones:
        return ""
    by_direction = event.zone is None or coded_zones <= set(DIRECTIONS)
    return plain_name((event.direction if by_direction else event.zone) or "")
