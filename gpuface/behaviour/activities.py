"""Activities as events, from the log odds of the few frames that the image-text model looked at."""

from typing import NamedTuple

import numpy as np

from gpuface.behaviour.events import Event, events_from_runs
from gpuface.behaviour.timeline import Timeline
from gpuface.behaviour.two_states import episodes
from gpuface.core.activities import LOG_ODDS, MAX_LOOK_GAP_S, probability_of
from gpuface.core.columns import Columns

MAX_HEADLESS_S = 30.0  # a hand or a cup hides the face for less than this, so after it the seat may be empty
CERTAIN_LOG_ODDS = 2.0  # no picture counts for more, so that one wild one does not make an event
MIN_EVIDENCE_S = 0.75  # of certain pictures, to begin an event or to break one


class FoundActivities(NamedTuple):
    events: list[Event]
    seen: dict[str, np.ndarray]  # bool (N,) for each activity that was looked for


def find_activities(columns: Columns, timeline: Timeline, has_head: np.ndarray, usable: np.ndarray) -> FoundActivities:
    """Finds none in columns without log odds. Only `usable` frames (N,) can count as seen."""
    found = FoundActivities([], {})
    for column in (name for name in columns if name.startswith(LOG_ODDS)):
        name = column.removeprefix(LOG_ODDS)
        looked = np.isfinite(columns[column])
        seen = usable & _is_near(timeline, looked, MAX_LOOK_GAP_S) & _is_near(timeline, has_head, MAX_HEADLESS_S)
        found.seen[name] = seen
        if not seen.any():
            continue
        picture_evidence = np.clip(columns[column][looked] / CERTAIN_LOG_ODDS, -1, 1)
        evidence = np.interp(timeline.starts, timeline.starts[looked], picture_evidence)
        first, stop = episodes(timeline, np.where(seen, evidence, -np.inf), MIN_EVIDENCE_S)
        probability = np.interp(timeline.starts, timeline.starts[looked], probability_of(columns[column][looked]))
        found.events.extend(events_from_runs(name, timeline, first, stop, timeline.mean(first, stop, probability)))
    return found


def _is_near(timeline: Timeline, marked: np.ndarray, reach_s: float) -> np.ndarray:
    """Which frames lie within `reach_s` of a marked one."""
    return timeline.mask(*timeline.widened(*timeline.runs(marked), reach_s))
