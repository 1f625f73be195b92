"""One clip's states, events and measures."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuface.behaviour.activities import find_activities
from gpuface.behaviour.calibration import Calibration
from gpuface.behaviour.corrections import correct_events
from gpuface.behaviour.decisions import decide, states_of
from gpuface.behaviour.events import Event
from gpuface.behaviour.flags import flags_of
from gpuface.behaviour.measures import Measures, measure_rows, measures_of, without_time
from gpuface.behaviour.signals import CONDITIONS, NO_VIDEO, Signals, Video, signals_from
from gpuface.behaviour.states import States
from gpuface.behaviour.stretches import Stretch, baseline_of, calibrate_trip
from gpuface.behaviour.timeline import ROUNDING_S, Timeline, median
from gpuface.behaviour.totals import span_totals
from gpuface.behaviour.verdicts import Correction
from gpuface.core.columns import Columns
from gpuface.core.event_settings import EventSettings

MINUTE_S = 60
RULES = "3"  # identifies the rules and the shipped parameters


@dataclass(frozen=True)
class Findings:
    signals: Signals
    calibration: Calibration  # of the longest stretch
    stretches: list[dict[str, float | None]]  # start_s, end_s and the calibration of each
    states: States
    events: list[Event]
    trip: Measures
    minutes: dict[int, Measures]  # those that have video
    conditions: dict[str, float | None]  # the usual value of each of CONDITIONS
    flags: list[str]
    unmatched: list[Correction]  # rejections that met no event

    @property
    def summary(self) -> dict[str, Any]:
        """The clip's cells in summary.csv."""
        return {"flags": "; ".join(self.flags)} | self.trip | self.calibration.cells() | self.conditions


def find(
    columns: Columns, settings: EventSettings, corrections: Sequence[Correction] = (), video: Video = NO_VIDEO
) -> Findings:
    """`columns` holds SIGNALS, and whichever OPTIONAL_SIGNALS the table has, for every frame of one clip."""
    signals = signals_from(columns, settings, video=video)
    stretches = calibrate_trip(signals, settings)
    if "calibration_only" in columns:
        skipped = columns["calibration_only"] > 0
        analysed = columns | {"head_source": columns["head_source"] * ~skipped}
        signals = signals_from(analysed, settings, video=video)
        signals = replace(signals, timeline=signals.timeline.without(skipped), frozen=signals.frozen & ~skipped)
    timeline = signals.timeline
    decisions = decide(signals, baseline_of(stretches), settings)
    usable = (timeline.durations > 0) & ~signals.frozen & (signals.head | ~signals.small_face)
    activities = find_activities(columns, timeline, signals.head, usable)
    corrected = correct_events(corrections, decisions.events + activities.events, timeline)
    states = states_of(decisions, corrected.events, activities.seen, corrected.unseen, settings)
    trip, minutes = _trip_and_minutes(states, corrected.events, settings, video)
    longest = max(stretches, key=lambda stretch: timeline.durations[stretch.frames].sum())
    return Findings(
        signals=signals,
        calibration=longest.calibration,
        stretches=[_described(stretch, timeline) for stretch in stretches if len(timeline)],
        states=states,
        events=corrected.events,
        trip=trip,
        minutes=minutes,
        conditions=_conditions(columns),
        flags=flags_of(signals, states, stretches, settings, video),
        unmatched=corrected.unmatched,
    )


def _trip_and_minutes(
    states: States, events: list[Event], settings: EventSettings, video: Video
) -> tuple[Measures, dict[int, Measures]]:
    minutes = np.unique((states.time_s[states.duration_s > 0] + ROUNDING_S) // MINUTE_S)
    start_s = np.append(0, MINUTE_S * minutes)
    end_s = np.append(np.inf, MINUTE_S * (minutes + 1))
    measures = measures_of(span_totals(states, events, start_s, end_s, settings, whole_events=True))
    trip, *rows = measure_rows(without_time(measures) if video.get("guessed_rate") else measures)
    return trip, dict(zip(minutes.astype(int).tolist(), rows, strict=True))


def _conditions(columns: Columns) -> dict[str, float | None]:
    conditions: dict[str, float | None] = dict.fromkeys(CONDITIONS)
    for name in conditions.keys() & columns.keys():
        if len(known := columns[name][np.isfinite(columns[name])]):
            conditions[name] = round(median(known), 2)
    return conditions


def _described(stretch: Stretch, timeline: Timeline) -> dict[str, float | None]:
    start_s = round(float(timeline.starts[stretch.frames.start]), 4)
    end_s = round(float(timeline.ends[stretch.frames.stop - 1]), 4)
    return {"start_s": start_s, "end_s": end_s, **stretch.calibration.cells()}
