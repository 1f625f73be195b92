"""Published rules of distraction that carry a memory from glance to glance: AttenD and Euro NCAP's time-sharing.

Both go by the unbroken time off the road, however many targets it visits.
"""

import numpy as np

from gpuface.behaviour.timeline import ROUNDING_S, Timeline
from gpuface.behaviour.two_states import clamped_sum

ATTEND_BUFFER_S = 2.0
ATTEND_REFILL_DELAY_S = 0.1
ATTEND_GRACE_S = 1.0  # for mirrors and instruments

SHARING_OFF_ROAD_S = 10.0
SHARING_WINDOW_S = 30.0


def attend_buffer(
    timeline: Timeline, off_road: np.ndarray, in_driving_zone: np.ndarray, shut: np.ndarray, seen: np.ndarray
) -> np.ndarray:
    """Seconds left at the end of each frame. The buffer starts full, and stands still in unseen time."""
    first, stop = timeline.runs(off_road)
    left_road_s = np.where(off_road, timeline.by_frame(first, stop, timeline.starts[first]), np.inf)
    drains_from = np.where(shut, -np.inf, left_road_s + ATTEND_GRACE_S * in_driving_zone)
    drained = np.clip(timeline.ends - drains_from, 0, timeline.durations)

    last_away = np.maximum.accumulate(np.where(off_road | shut, timeline.ends, -np.inf))
    refilled = np.clip(timeline.ends - last_away - ATTEND_REFILL_DELAY_S, 0, timeline.durations)
    return clamped_sum(refilled * seen - drained, ATTEND_BUFFER_S, start=ATTEND_BUFFER_S)


def time_sharing(timeline: Timeline, off_road: np.ndarray) -> np.ndarray:
    """Frames from the glance that brings a series to 10 s off road within 30 s, to the end of that series.

    A series ends with as long on the road as fills AttenD's buffer, which is gpuface's own choice.
    """
    first, stop = timeline.runs(off_road)
    if len(first) < 2:
        return np.zeros(len(timeline), bool)
    starts, ends = timeline.starts[first], timeline.ends[stop - 1]
    opens_series = np.append(True, starts[1:] - ends[:-1] >= ATTEND_BUFFER_S - ROUNDING_S)
    series = opens_series.cumsum() - 1

    off_road_by_end = np.cumsum(ends - starts)
    edges = np.stack([starts, ends], axis=1).ravel()
    off_road_by_edge = np.stack([off_road_by_end - (ends - starts), off_road_by_end], axis=1).ravel()
    window_starts = np.maximum(ends - SHARING_WINDOW_S, starts[opens_series][series])
    in_window = off_road_by_end - np.interp(window_starts, edges, off_road_by_edge)

    # One glance alone, however long, is a long distraction and shares nothing.
    reached = np.flatnonzero((in_window >= SHARING_OFF_ROAD_S - ROUNDING_S) & ~opens_series)
    last_of_series = np.searchsorted(series, series[reached], "right") - 1
    return timeline.mask(first[reached], stop[last_of_series])
