"""Activities as events, from the log odds of the few frames that the image-text model looked at."""

from typing import NamedTuple

import numpy as np

from gpuface.behaviour.events import Event, events_from_runs
from gpuface.behaviour.timeline import Timeline
from gpuface.behaviour.two_states import best_path, episodes
from gpuface.core.activities import LOG_ODDS, MAX_LOOK_GAP_S, probability_of
from gpuface.core.columns import Columns

MAX_HEADLESS_S = 30.0  # a hand or a cup hides the face for less than this, so after it the seat may be empty
MAX_PICTURE_S = 1.0  # that one picture counts for, however far off the next is
MIN_EVIDENCE_S = 0.6  # of certain pictures, to make an event: more than one wild picture gives
MIN_EVIDENCE_S_OF = {"drinking": 1.5, "eating": 1.5}  # any hand at the mouth looks like these for a moment
MAX_PAUSE_S = 3.0  # within one event, as a cigarette or a phone keeps leaving the picture
EDGE_S = 0.2  # added at each end, where the moving hand is a blur that the model does not recognise
CALL, IN_HAND = "phone_call", "phone_in_hand"


class FoundActivities(NamedTuple):
    events: list[Event]
    seen: dict[str, np.ndarray]  # bool (N,) for each activity that was looked for


def find_activities(columns: Columns, timeline: Timeline, has_head: np.ndarray, usable: np.ndarray) -> FoundActivities:
    """Decides on each activity that has a column of log odds. Only `usable` frames (N,) can count as seen."""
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

    spacing_s = np.gradient(timeline.starts[looked]) if looked.sum() > 1 else np.zeros(1)
    spacing_s = spacing_s.clip(MAX_PICTURE_S, MAX_LOOK_GAP_S)
    weight = MAX_PICTURE_S / np.interp(timeline.starts, timeline.starts[looked], spacing_s)

    def decide(probability: np.ndarray, min_evidence_s: float = MIN_EVIDENCE_S) -> np.ndarray:
        evidence = np.where(seen, weight * (2 * in_every_frame(probability) - 1), -np.inf)
        doing = timeline.mask(*timeline.widened(*episodes(timeline, evidence, min_evidence_s), EDGE_S))
        return timeline.bridged(doing & seen, MAX_PAUSE_S, across=seen)

    doing = {
        name: decide(values, MIN_EVIDENCE_S_OF.get(name, MIN_EVIDENCE_S)) for name, values in probabilities.items()
    }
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
