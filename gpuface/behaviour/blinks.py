"""Blinks: brief dips of the eyelid gap below its level around them."""

import numpy as np

from gpuface.behaviour.events import BLINK, Event, events_from_runs
from gpuface.behaviour.signals import Signals
from gpuface.behaviour.timeline import Timeline, extremes, spread
from gpuface.behaviour.two_states import episodes, evidence_from
from gpuface.core.event_settings import EventSettings

MAX_BLINK_FRAME_S = 0.21  # below 5 frames a second, most blinks fall between frames
MIN_EVIDENCE_S = 0.02
HIDDEN_EVIDENCE = -0.3
WANDER_MARGIN = 3.5  # standard deviations by which a dip must stand out
MIN_MARGIN = 0.05  # of the open gap
PARTIAL = 0.5  # of the level: a blink that gets no lower is a partial one
REOPENED = 0.92  # of the level
MAX_PARTIAL_S = 0.28
TRAVEL_S = 0.2  # lids take time to shut and open, which the limit on a closure leaves out

LEVEL_STEP_S = 0.1
LEVEL_STEPS = 10  # the level is taken over a second either way
MIN_LEVEL, MAX_LEVEL = 0.5, 1.25  # of the open gap


def find_blinks(signals: Signals, open_gap: np.ndarray, taken: np.ndarray, settings: EventSettings) -> list[Event]:
    """A dip that touches a `taken` frame is part of something else, such as a long closure."""
    timeline, visible = signals.timeline, np.isfinite(signals.eye_gap)
    if not visible.any():
        return []
    gap = signals.eye_gap
    level = _level(timeline, gap, visible).clip(MIN_LEVEL * open_gap, MAX_LEVEL * open_gap)
    # Glare, gaze and noise move the gap too. The more they do in this clip, the deeper a blink must be.
    wander = spread((gap - level)[visible])
    margin = np.maximum(WANDER_MARGIN * wander, MIN_MARGIN * open_gap)
    boundary = np.minimum(settings.blink_share * level, np.maximum(level - margin, PARTIAL * level))

    evidence = np.nan_to_num(evidence_from(boundary - gap, margin), nan=HIDDEN_EVIDENCE)
    evidence[~signals.head | (timeline.durations > MAX_BLINK_FRAME_S)] = -np.inf
    first, stop = episodes(timeline, evidence, MIN_EVIDENCE_S)

    of_level = gap / level
    lowest = extremes(np.fmin, of_level, first, stop)
    length_s = timeline.seconds(first, stop)
    # With no open eye on either side, it may be a glimpse of a longer closure.
    seen_before, seen_after = timeline.edges(visible, first, stop, False)
    is_full = (lowest <= PARTIAL) & (length_s <= settings.long_closure_s + TRAVEL_S) & (seen_before | seen_after)
    # Lids that only half shut have followed a glance down, unless they come straight back.
    earlier, later = timeline.widened(first, stop, TRAVEL_S)

    def widest_on_both_sides(values: np.ndarray) -> np.ndarray:
        return np.minimum(extremes(np.fmax, values, earlier, first), extremes(np.fmax, values, stop, later))

    dips = extremes(np.fmin, gap, first, stop) <= settings.blink_share * widest_on_both_sides(gap)
    is_partial = (length_s <= MAX_PARTIAL_S) & dips & (widest_on_both_sides(of_level) >= REOPENED)
    is_blink = (is_full | is_partial) & (timeline.seconds(first, stop, taken) == 0)
    first, stop = first[is_blink], stop[is_blink]

    confidence = (1 - lowest[is_blink]) * timeline.mean(first, stop, signals.eye_confidence)
    return events_from_runs(BLINK, timeline, first, stop, confidence)


def _level(timeline: Timeline, gap: np.ndarray, visible: np.ndarray) -> np.ndarray:
    """The usual gap before each frame or after it, whichever is lower: lids that sink and stay down do not blink.

    It is taken on a fixed grid of seen time, to cost the same at any frame rate.
    """
    clock = np.cumsum(timeline.durations * visible)
    grid = np.arange(0, clock[-1] + LEVEL_STEP_S, LEVEL_STEP_S)
    samples = np.pad(np.interp(grid, clock[visible], gap[visible]), LEVEL_STEPS, mode="reflect")
    windows = np.lib.stride_tricks.sliding_window_view(samples, LEVEL_STEPS)
    upper_third = np.sort(windows)[:, 2 * LEVEL_STEPS // 3]
    before, after = upper_third[: len(grid)], upper_third[-len(grid) :]
    return np.interp(clock, grid, np.minimum(before, after))
