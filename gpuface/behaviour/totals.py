"""Seconds and counts of any spans of a clip. They add up, so measures of minutes, epochs and groups all agree."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from gpuface.behaviour.blinks import MAX_BLINK_FRAME_S
from gpuface.behaviour.events import EYES_OFF_ROAD, KINDS, LONG_CLOSURE, Event, frames_in
from gpuface.behaviour.states import States
from gpuface.behaviour.timeline import ROUNDING_S, extremes, runs
from gpuface.core.event_settings import OTHER_ZONE, EventSettings

# Euro NCAP's limits
MICROSLEEP_S = 1.0
SLEEP_S = 3.0
LONG_DISTRACTION_S = 3.0

P80_OPENNESS = 0.2
EMPTY_BUFFER_S = 1e-6

# A value per span under each name. Names that begin with one of these are merged so; all others are summed.
Totals = dict[str, np.ndarray]
MAX_PREFIX, MIN_PREFIX = "max:", "min:"
ZONE_MARK = "@"  # "count:eyes_off_road@mirror" is the part of "count:eyes_off_road" in that zone
OFF_ROAD = "off_road"  # unbroken times off the road
ACTIVITY_PREFIX = "activity:"


def span_totals(
    states: States,
    events: Sequence[Event],
    start_s: np.ndarray,
    end_s: np.ndarray,
    settings: EventSettings,
    whole_events: bool = False,
) -> Totals:
    """Each span uses only what lies inside it: an event that crosses an edge counts with the part inside.

    With `whole_events`, an event counts at its whole length in the span in which it starts, so that counts add up.
    """
    start_s, end_s = np.asarray(start_s, float), np.asarray(end_s, float)
    clock = _SpanClock(states, start_s, end_s)
    by_kind: dict[str, list[Event]] = defaultdict(list)
    for event in sorted(events, key=lambda event: event.start_frame):
        by_kind[event.kind].append(event)

    def lengths_of(own: list[Event]) -> _Lengths:
        times = np.array([(event.start_s, event.end_s) for event in own]).reshape(-1, 2)
        return _Lengths(*times.T, start_s, end_s, whole_events)

    def lengths_of_runs(mask: np.ndarray) -> _Lengths:
        ends = states.time_s + states.duration_s
        first, stop = runs(mask, joined=states.time_s[1:] - ends[:-1] < ROUNDING_S)
        return _Lengths(states.time_s[first], ends[stop - 1], start_s, end_s, whole_events)

    totals = _time_totals(states, clock)
    lengths = {kind: lengths_of(by_kind[kind]) for kind in KINDS}
    for kind in KINDS:
        totals |= lengths[kind].totals(kind, settings.long_look_s)
    totals["sleeps"] = lengths[LONG_CLOSURE].count_from(SLEEP_S)
    totals["microsleeps"] = lengths[LONG_CLOSURE].count_from(MICROSLEEP_S) - totals["sleeps"]

    # Glances at one target after another are one unbroken time off the road.
    off_road = lengths_of_runs(states.eyes_off_road)
    totals |= off_road.totals(OFF_ROAD, settings.long_look_s)
    totals["long_distractions"] = off_road.count_from(LONG_DISTRACTION_S)
    totals["time_sharings"] = lengths_of_runs(states.time_sharing).count_from(0)

    for zone in _zone_names(by_kind[EYES_OFF_ROAD], settings):
        glances = [glance for glance in by_kind[EYES_OFF_ROAD] if glance.zone == zone]
        name = f"{EYES_OFF_ROAD}{ZONE_MARK}{zone}"
        totals |= lengths_of(glances).totals(name, settings.long_look_s)
        totals[f"time:{name}"] = clock.seconds(frames_in(glances, EYES_OFF_ROAD, len(states)))

    for name, activity in states.activities.items():
        amounts = {
            "doing": activity.doing,
            "seen": activity.seen,
            "doing_seen": activity.doing & activity.seen,
            "glance_seen": activity.doing & states.glance_seen,
            "off_road": activity.doing & states.eyes_off_road,
        }
        totals |= {f"{ACTIVITY_PREFIX}{part}:{name}": clock.seconds(amount) for part, amount in amounts.items()}
    return totals


def glances_cut(events: Sequence[Event], start_s: np.ndarray, end_s: np.ndarray) -> np.ndarray:
    """How many glances cross an edge of each span."""
    glances = [event for event in events if event.kind == EYES_OFF_ROAD]
    starts = np.sort([glance.start_s for glance in glances])
    ends = np.sort([glance.end_s for glance in glances])

    def crossing(begun_before: np.ndarray, lasting_past: np.ndarray) -> np.ndarray:
        ended = np.searchsorted(ends, np.asarray(lasting_past) + ROUNDING_S, "right")
        return np.maximum(_before(starts, np.asarray(begun_before)) - ended, 0)

    return crossing(start_s, start_s) + crossing(end_s, end_s) - crossing(start_s, end_s)


def stack_totals(parts: Sequence[Totals]) -> Totals:
    """The spans of several clips, one after another. A zone that a clip lacks is unknown, and an activity unseen."""
    names = dict.fromkeys(name for part in parts for name in part)

    def values(part: Totals, name: str) -> np.ndarray:
        absent = 0.0 if name.startswith(ACTIVITY_PREFIX) else np.nan
        return part[name] if name in part else np.full(len(part["video"]), absent)

    return {name: np.concatenate([values(part, name) for part in parts]) for name in names}


def merge_totals(totals: Totals, groups: np.ndarray, group_count: int) -> Totals:
    """A row per group, as if its spans were one. `groups` holds each span's group number."""
    merged = {}
    for name, values in totals.items():
        if name.startswith((MAX_PREFIX, MIN_PREFIX)):
            merged[name] = np.full(group_count, np.nan)
            extreme = np.fmax if name.startswith(MAX_PREFIX) else np.fmin
            extreme.at(merged[name], groups, values)
        else:
            merged[name] = np.bincount(groups, values, group_count)
    return merged


def _time_totals(states: States, clock: "_SpanClock") -> Totals:
    amounts = {
        "video": np.ones(len(states), bool),
        "eyes_seen": states.eyes_seen,
        "blinks_seen": states.eyes_seen & (states.duration_s <= MAX_BLINK_FRAME_S),
        "eyes_shut": states.eyes_seen & states.eyes_shut,
        "eyes_shut_long": states.eyes_seen & states.eyes_shut & states.long_closure,
        "p80": states.eyes_seen & (states.openness <= P80_OPENNESS),
        "eyes_unclear": states.eyes_unclear,
        "mouth_seen": states.mouth_seen,
        "direction_seen": states.direction_seen,
        "head_centred": states.head_centred,
        "head_off_road": states.direction_seen & states.head_off_road,
        "glance_seen": states.glance_seen,
        "head_only": states.head_only,
        "gaze_seen": states.gaze_seen,
        "gaze_centred": states.gaze_centred,
        f"time:{EYES_OFF_ROAD}": states.eyes_off_road,
        "attend": np.fmax(states.attend_s, 0),
        "attend_empty": states.attend_s <= EMPTY_BUFFER_S,
    }
    totals = {name: clock.seconds(amount) for name, amount in amounts.items()}
    totals[f"{MIN_PREFIX}attend"] = clock.lowest(states.attend_s)
    return totals


def _zone_names(glances: list[Event], settings: EventSettings) -> list[str]:
    configured = [*settings.zones, OTHER_ZONE] if settings.zones else []
    reviewers_own = {glance.zone for glance in glances if glance.zone} - {*configured}
    return configured + sorted(reviewers_own)


class _SpanClock:
    """Sums over spans of something that has a value in each frame."""

    def __init__(self, states: States, start_s: np.ndarray, end_s: np.ndarray) -> None:
        # An empty frame in front stands for all time before the clip.
        self._durations = np.append(0, states.duration_s)
        frame_starts = np.append(-np.inf, states.time_s)
        edges = np.stack([start_s, end_s])  # (2, span)
        self._frames = np.searchsorted(states.time_s, edges, "right")
        # What is left of the frame in which each edge falls
        elapsed = edges - frame_starts[self._frames]
        self._left_s = np.maximum(self._durations[self._frames] - elapsed, 0)
        self._first = self._frames[0] + (self._left_s[0] < ROUNDING_S)
        self._stop = self._frames[1] + (elapsed[1] > ROUNDING_S)

    def seconds(self, amount: np.ndarray) -> np.ndarray:
        amount = np.append(False, amount)
        by_frame_end = np.cumsum(amount * self._durations)
        by_start, by_end = by_frame_end[self._frames] - amount[self._frames] * self._left_s
        return np.maximum(by_end - by_start, 0)

    def lowest(self, values: np.ndarray) -> np.ndarray:
        return extremes(np.fmin, np.append(np.nan, values), self._first, self._stop)


class _Lengths:
    """The lengths of some events, which are in order and do not overlap, as each span counts them."""

    def __init__(
        self, onsets: np.ndarray, offsets: np.ndarray, start_s: np.ndarray, end_s: np.ndarray, whole_events: bool
    ) -> None:
        first = _before(onsets, start_s) if whole_events else np.searchsorted(offsets, start_s + ROUNDING_S)
        counts = np.maximum(_before(onsets, end_s) - first, 0)
        # One entry for each pair of a span and an event that it counts
        self._stop = counts.cumsum()
        self._first = self._stop - counts
        span = np.repeat(np.arange(len(counts)), counts)
        event = np.arange(len(span)) + (first - self._first)[span]
        onsets, offsets = onsets[event], offsets[event]
        if not whole_events:
            onsets, offsets = np.maximum(onsets, start_s[span]), np.minimum(offsets, end_s[span])
        self._lengths = offsets - onsets

    def totals(self, name: str, long_s: float) -> Totals:
        return {
            f"count:{name}": self._stop - self._first,
            f"length:{name}": self._sum(self._lengths),
            f"long:{name}": self._sum(self._lengths > long_s + ROUNDING_S),
            f"{MAX_PREFIX}{name}": extremes(np.fmax, self._lengths, self._first, self._stop),
        }

    def count_from(self, min_s: float) -> np.ndarray:
        return self._sum(self._lengths >= min_s - 2 * ROUNDING_S)

    def _sum(self, values: np.ndarray) -> np.ndarray:
        running = np.append(0, values.cumsum())
        return running[self._stop] - running[self._first]


def _before(times: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return np.searchsorted(times, edges - ROUNDING_S)
