"""Activities as events, from the log odds of the few frames that the image-text model looked at."""

from typing import NamedTuple

import numpy as np

from gpuface.behaviour.events import Event, events_from_runs
from gpuface.behaviour.timeline import Timeline
from gpuface.behaviour.two_states import best_path, episodes
from gpuface.core.activities import LOG_ODDS, MAX_LOOK_GAP_S, probability_of
from gpuface.core.columns import Columns

MAX_HEADLESS_S = 30.0  # a hand or a cup hides the face for less than this, so after it the seat may be empty
MIN_EVIDENCE_S = 0.5  # of certain pictures, to begin an event or to break one
CALL, IN_HAND = "phone_call", "phone_in_hand"


class FoundActivities(NamedTuple):
    events: list[Event]
    seen: dict[str, np.ndarray]  # bool (N,) for each activity that was looked for


def find_activities(columns: Columns, timeline: Timeline, has_head: np.ndarray, usable: np.ndarray) -> FoundActivities:
    """Finds none in columns without log odds. Only `usable` frames (N,) can count as seen."""
    probabilities = {
        name.removeprefix(LOG_ODDS): probability_of(values) for name, values in columns.items() if LOG_ODDS in name
    }
    if not probabilities:
        return FoundActivities([], {})
    looked = np.isfinite(next(iter(probabilities.values())))
    seen = usable & _is_near(timeline, looked, MAX_LOOK_GAP_S) & _is_near(timeline, has_head, MAX_HEADLESS_S)
    found = FoundActivities([], dict.fromkeys(probabilities, seen))
    if not seen.any():
        return found

    def in_every_frame(values: np.ndarray) -> np.ndarray:
        return np.interp(timeline.starts, timeline.starts[looked], values[looked])

    def decide(probability: np.ndarray) -> np.ndarray:
        evidence = np.where(seen, 2 * in_every_frame(probability) - 1, -np.inf)
        return timeline.mask(*episodes(timeline, evidence, MIN_EVIDENCE_S))

    doing = {name: decide(probability) for name, probability in probabilities.items()}
    if CALL in doing and IN_HAND in doing:
        # A phone may be plain to see while the way it is held is not, so that neither kind alone would pass.
        call, in_hand = probabilities[CALL], probabilities[IN_HAND]
        probabilities[CALL] = probabilities[IN_HAND] = np.minimum(call + in_hand, 1)
        on_phone = decide(probabilities[CALL])
        at_ear, for_ear_s = np.zeros_like(on_phone), in_every_frame(call - in_hand) * timeline.durations
        for first, stop in zip(*timeline.runs(on_phone), strict=True):
            at_ear[first:stop] = best_path(for_ear_s[first:stop], MIN_EVIDENCE_S, free_ends=True)
        doing[CALL], doing[IN_HAND] = on_phone & at_ear, on_phone & ~at_ear
    for name, probability in probabilities.items():
        first, stop = timeline.runs(doing[name])
        confidence = timeline.mean(first, stop, in_every_frame(probability))
        found.events.extend(events_from_runs(name, timeline, first, stop, confidence))
    return found


def _is_near(timeline: Timeline, marked: np.ndarray, reach_s: float) -> np.ndarray:
    """Which frames lie within `reach_s` of a marked one."""
    return timeline.mask(*timeline.widened(*timeline.runs(marked), reach_s))
