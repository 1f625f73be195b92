"""Measures of any spans of a clip.

`span_totals` gives seconds and counts, which add up, so that trips, minutes, epochs and groups all agree. `measures_of`
then takes each over the time in which it could be seen, and leaves it empty without enough of that.
"""

import math
from collections.abc import Sequence

import numpy as np

from gpuface.behaviour.states import (
    BLINK,
    EYES_OFF_ROAD,
    HEAD_OFF_ROAD,
    KINDS,
    LONG_CLOSURE,
    YAWN,
    Event,
    States,
    frames_in,
)
from gpuface.behaviour.timeline import MAX_BLINK_FRAME_S, ROUNDING_S, extremes, runs
from gpuface.core.event_settings import OTHER_ZONE, EventSettings

MICROSLEEP_S, SLEEP_S, LONG_DISTRACTION_S = 1.0, 3.0, 3.0  # Euro NCAP's limits
P80_OPENNESS = 0.2
MIN_SEEN_S = 2.0  # a rate or share over less is empty
DECIMALS = 4
COUNTS = {"blinks", "long_closures", "microsleeps", "sleeps", "yawns", "looks_away", "long_looks", "glances"}
COUNTS |= {"long_glances", "zone_changes", "long_distractions", "time_sharings"}

Measures = dict[str, float | None]  # of one span, by name
Totals = dict[str, np.ndarray]  # a value per span under each name. All are sums, but for "max:..." and "min:..."
OFF_ROAD = "off_road"  # in place of a kind: unbroken times off the road, each of one or more glances
ZONE = f"{EYES_OFF_ROAD}@"  # before a zone's name, in place of a kind: the glances to that zone
ACTIVITY = "activity:"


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
    spans = np.array([start_s, end_s], float)
    amounts = _amounts(states)
    chosen = {kind: [event for event in events if event.kind == kind] for kind in KINDS}
    zones = [*settings.zones, OTHER_ZONE] if settings.zones else []
    for zone in zones + sorted({glance.zone for glance in chosen[EYES_OFF_ROAD] if glance.zone} - {*zones}):
        chosen[ZONE + zone] = [glance for glance in chosen[EYES_OFF_ROAD] if glance.zone == zone]
        amounts[f"time:{ZONE}{zone}"] = frames_in(chosen[ZONE + zone], EYES_OFF_ROAD, len(states))
    lengths = {kind: _EventsInSpans(_times(own), spans, whole_events) for kind, own in chosen.items()}

    ends = states.time_s + states.duration_s
    for name, mask in {OFF_ROAD: states.eyes_off_road, "time_sharing": states.time_sharing}.items():
        first, stop = runs(mask, joined=states.time_s[1:] - ends[:-1] < ROUNDING_S)
        lengths[name] = _EventsInSpans(np.array([states.time_s[first], ends[stop - 1]]), spans, whole_events)

    totals = _time_totals(states, amounts, spans)
    totals["time_sharings"] = lengths.pop("time_sharing").count_from(0)
    totals["sleeps"] = lengths[LONG_CLOSURE].count_from(SLEEP_S)
    totals["microsleeps"] = lengths[LONG_CLOSURE].count_from(MICROSLEEP_S) - totals["sleeps"]
    totals["long_distractions"] = lengths[OFF_ROAD].count_from(LONG_DISTRACTION_S)
    for kind, own in lengths.items():
        totals[f"count:{kind}"], totals[f"length:{kind}"] = own.count_from(0), own.sum(own.seconds)
        totals[f"long:{kind}"] = own.sum(own.seconds > settings.long_look_s + ROUNDING_S)
        totals[f"max:{kind}"] = extremes(np.fmax, own.seconds, own.first, own.stop)
    return totals


def glances_cut(events: Sequence[Event], start_s: np.ndarray, end_s: np.ndarray) -> np.ndarray:
    """How many glances cross an edge of each span."""
    glances = _times([event for event in events if event.kind == EYES_OFF_ROAD])
    lengths = _EventsInSpans(glances, np.array([start_s, end_s], float), whole_events=False)
    return lengths.sum(lengths.is_cut)


def stack_totals(parts: Sequence[Totals]) -> Totals:
    """The spans of several clips, one after another. A zone that a clip lacks is unknown, and an activity unseen."""
    absent = {name: 0.0 if name.startswith(ACTIVITY) else np.nan for part in parts for name in part}
    return {
        name: np.concatenate([part.get(name, np.full(len(part["video"]), value)) for part in parts])
        for name, value in absent.items()
    }


def merge_totals(totals: Totals, groups: np.ndarray, group_count: int) -> Totals:
    """A row per group, as if its spans were one. `groups` holds each span's group number."""
    merged = {}
    for name, values in totals.items():
        if extreme := {"max:": np.fmax, "min:": np.fmin}.get(name[:4]):
            merged[name] = np.full(group_count, np.nan)
            extreme.at(merged[name], groups, values)
        else:
            merged[name] = np.bincount(groups, values, group_count)
    return merged


def _amounts(states: States) -> dict[str, np.ndarray]:
    """What is summed over time, with a value for each frame."""
    plain = ("eyes_seen", "eyes_unclear", "mouth_seen", "direction_seen", "head_centred", "glance_seen", "head_only")
    amounts = {name: getattr(states, name) for name in (*plain, "gaze_seen", "gaze_centred")} | {
        "video": np.ones(len(states), bool),
        "blinks_seen": states.eyes_seen & (states.duration_s <= MAX_BLINK_FRAME_S),
        "eyes_shut": states.eyes_seen & states.eyes_shut,
        "eyes_shut_long": states.eyes_seen & states.eyes_shut & states.long_closure,
        "p80": states.eyes_seen & (states.openness <= P80_OPENNESS),
        "head_off_road": states.direction_seen & states.head_off_road,
        f"time:{EYES_OFF_ROAD}": states.eyes_off_road,
        "attend": np.fmax(states.attend_s, 0),
        "attend_empty": states.attend_s <= ROUNDING_S,
    }
    for name, (doing, seen) in states.activities.items():
        parts = {"doing": doing, "seen": seen, "doing_seen": doing & seen, "known": doing | seen}
        parts |= {"judged": doing & states.glance_seen, "off_road": doing & states.eyes_off_road}
        amounts |= {f"{ACTIVITY}{part}:{name}": amount for part, amount in parts.items()}
    return amounts


def _time_totals(states: States, amounts: dict[str, np.ndarray], spans: np.ndarray) -> Totals:
    """`spans` is (2, S): starts and ends. Time is cut exactly at them."""
    # An empty frame in front stands for all time before the clip.
    durations = np.append(0, states.duration_s)
    frames = np.searchsorted(states.time_s, spans, "right")
    elapsed_s = spans - np.append(-np.inf, states.time_s)[frames]
    left_s = np.maximum(durations[frames] - elapsed_s, 0)  # of the frame in which each edge falls

    first, stop = frames[0] + (left_s[0] < ROUNDING_S), frames[1] + (elapsed_s[1] > ROUNDING_S)
    totals = {"min:attend": extremes(np.fmin, np.append(np.nan, states.attend_s), first, stop)}
    for name, amount in amounts.items():
        padded = np.append(False, amount)
        by_start, by_end = np.cumsum(padded * durations)[frames] - padded[frames] * left_s
        totals[name] = np.maximum(by_end - by_start, 0)
    return totals


def _times(events: list[Event]) -> np.ndarray:
    return np.array(sorted((event.start_s, event.end_s) for event in events)).reshape(-1, 2).T


class _EventsInSpans:
    """An entry for each pair of a span and an event that it counts. A span's entries run from `first` to `stop`."""

    def __init__(self, events: np.ndarray, spans: np.ndarray, whole_events: bool) -> None:
        """Both are (2, N): starts and ends. The events are in order, and do not overlap."""
        begun_before, begun_by_end = np.searchsorted(events[0], spans - ROUNDING_S)
        skipped = begun_before if whole_events else np.searchsorted(events[1], spans[0] + ROUNDING_S)
        counts = np.maximum(begun_by_end - skipped, 0)
        self.first, self.stop = counts.cumsum() - counts, counts.cumsum()
        span = np.repeat(np.arange(len(counts)), counts)
        whole = events[:, np.arange(len(span)) + (skipped - self.first)[span]]
        counted = whole if whole_events else whole.clip(*spans[:, span])
        self.seconds = counted[1] - counted[0]
        self.is_cut = (np.abs(counted - whole) > ROUNDING_S).any(axis=0)

    def count_from(self, min_s: float) -> np.ndarray:
        return self.sum(self.seconds >= min_s - 2 * ROUNDING_S)

    def sum(self, values: np.ndarray) -> np.ndarray:
        running = np.append(0, values.cumsum())
        return running[self.stop] - running[self.first]


class _SeenTime:
    """Reads totals as measures over the time that one of them gives. Nothing found is 0 only where there is some."""

    def __init__(self, totals: Totals, seen: str) -> None:
        self._totals, self.seen_s = totals, totals[seen]

    def total(self, name: str) -> np.ndarray:
        return np.where(self.seen_s > ROUNDING_S, self._totals[name], np.nan)

    def share(self, name: str) -> np.ndarray:
        return self._totals[name] / np.where(self.seen_s >= MIN_SEEN_S - ROUNDING_S, self.seen_s, np.nan)

    def mean_length(self, kind: str) -> np.ndarray:
        count = self.total(f"count:{kind}")
        return self._totals[f"length:{kind}"] / np.where(count > 0, count, np.nan)


def measures_of(totals: Totals) -> dict[str, np.ndarray]:
    """A float per span under each measure's name; NaN where it is empty."""
    parts = ("eyes", "blinks", "mouth", "direction", "gaze", "glance")
    eyes, blinks, mouth, head, gaze, glance = (_SeenTime(totals, f"{part}_seen") for part in parts)
    measures = {
        "video_s": totals["video"],
        "eyes_seen_s": eyes.seen_s,
        "eyes_unclear_s": totals["eyes_unclear"],
        "p80": eyes.share("p80"),
        "perclos": eyes.share("eyes_shut"),
        "perclos_slow": eyes.share("eyes_shut_long"),
        "blinks": blinks.total(f"count:{BLINK}"),
        "blinks_per_min": 60 * blinks.share(f"count:{BLINK}"),
        "blink_mean_s": blinks.mean_length(BLINK),
        "long_closures": eyes.total(f"count:{LONG_CLOSURE}"),
        "microsleeps": eyes.total("microsleeps"),
        "sleeps": eyes.total("sleeps"),
        "mouth_seen_s": mouth.seen_s,
        "yawns": mouth.total(f"count:{YAWN}"),
        "direction_seen_s": head.seen_s,
        "road_centre_share": head.share("head_centred"),
        "away_share": head.share("head_off_road"),
        "looks_away": head.total(f"count:{HEAD_OFF_ROAD}"),
        "look_mean_s": head.mean_length(HEAD_OFF_ROAD),
        "look_longest_s": head.total(f"max:{HEAD_OFF_ROAD}"),
        "long_looks": head.total(f"long:{HEAD_OFF_ROAD}"),
        "attend_mean_s": glance.share("attend"),
        "attend_min_s": totals["min:attend"],
        "attend_empty_share": glance.share("attend_empty"),
        "long_distractions": glance.total("long_distractions"),
        "time_sharings": glance.total("time_sharings"),
        "gaze_seen_s": gaze.seen_s,
        "gaze_centre_share": gaze.share("gaze_centred"),
        "glance_seen_s": glance.seen_s,
        "head_only_share": glance.share("head_only"),
        "eyes_off_road_share": glance.share(f"time:{EYES_OFF_ROAD}"),
        "off_road_longest_s": glance.total(f"max:{OFF_ROAD}"),
        "zone_changes": glance.total(f"count:{EYES_OFF_ROAD}") - totals[f"count:{OFF_ROAD}"],
    }
    zones = {f"_{zone}": ZONE + zone for zone in _names_after(f"count:{ZONE}", totals)}
    for suffix, kind in ({"": EYES_OFF_ROAD} | zones).items():
        measures[f"eyes_off_road_s{suffix}"] = glance.total(f"time:{kind}")
        measures[f"glances{suffix}"] = glance.total(f"count:{kind}")
        measures[f"glance_mean_s{suffix}"] = glance.mean_length(kind)
        measures[f"glance_longest_s{suffix}"] = glance.total(f"max:{kind}")
        measures[f"long_glances{suffix}"] = glance.total(f"long:{kind if suffix else OFF_ROAD}")
    for name in _names_after(f"{ACTIVITY}doing:", totals):
        # A coder may add an activity that was not looked for. It then has a time, but no share.
        seen, known, judged = (_SeenTime(totals, f"{ACTIVITY}{part}:{name}") for part in ("seen", "known", "judged"))
        measures[f"{name}_s"] = known.total(f"{ACTIVITY}doing:{name}")
        measures[f"{name}_share"] = seen.share(f"{ACTIVITY}doing_seen:{name}")
        measures[f"{name}_seen_s"] = seen.seen_s
        off_road_s = judged.total(f"{ACTIVITY}off_road:{name}")
        measures[f"{name}_eyes_off_road_s"] = np.where(measures[f"{name}_s"] == 0, 0, off_road_s)
    return measures


def without_time(measures: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """For a video whose frame rate is a guess: only shares of its frames stay, as all else rests on lengths."""
    shares = {"perclos", "p80", *(name for name in measures if name.endswith("_share"))} - {"attend_empty_share"}
    return {name: values if name in shares else np.full(len(values), np.nan) for name, values in measures.items()}


def measure_rows(measures: dict[str, np.ndarray]) -> list[Measures]:
    """A dictionary per span, as files hold it: rounded, with whole counts, and None for what is empty."""
    columns = []
    for name, values in measures.items():
        number = int if name in COUNTS or name.startswith(("glances_", "long_glances_")) else float
        columns.append([None if math.isnan(value) else number(value) for value in values.round(DECIMALS).tolist()])
    return [dict(zip(measures, row, strict=True)) for row in zip(*columns, strict=True)]


def _names_after(prefix: str, totals: Totals) -> list[str]:
    return [name.removeprefix(prefix) for name in totals if name.startswith(prefix)]
