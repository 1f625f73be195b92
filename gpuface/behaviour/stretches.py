"""A trip's stretches, each with a calibration of its own."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from gpuface.behaviour import usual
from gpuface.behaviour.angles import Angles, Direction
from gpuface.behaviour.calibration import NOWHERE, Baseline, Calibration, CalibrationFrames, calibrate, samples_of
from gpuface.behaviour.changes import CHANGE_PRICE_S, find_changes
from gpuface.behaviour.signals import Signals
from gpuface.behaviour.timeline import Timeline
from gpuface.core.event_settings import EventSettings

SAME_SPREADS = 1.4  # a direction this many of its usual spreads from forward is still forward
SAME_GAP_SHARE = 0.15
GAZE_AVERAGE_S = 0.5
GAP_AVERAGE_S = 1.5
SAME_CHANGE_S = 8.0  # changes of head, gaze and gap that lie this near each other are one

MIN_NEW_GAP_SHARE = 0.4  # of the trip's open gap: a stretch with less is sleep, and no new driver
LOOKING_DOWN_DEG = 10.0
MIN_RETURNING_SHARE = 0.15


@dataclass(frozen=True)
class Stretch:
    frames: slice
    calibration: Calibration


def calibrate_trip(signals: Signals, settings: EventSettings) -> list[Stretch]:
    """The stretches in order. A new one begins where the usual head direction, gaze or eyelid gap changes."""
    timeline, samples = signals.timeline, samples_of(signals, settings)
    trip = calibrate(samples, settings)
    changes = _changes(samples, timeline, settings)
    if not changes:
        return [Stretch(slice(0, len(timeline)), trip)]

    parts = [slice(first, stop) for first, stop in pairwise([0, *changes, len(timeline)])]
    calibrations = [calibrate(samples[part], settings) for part in parts]
    longest = calibrations[np.argmax([samples.seconds[part].sum() for part in parts])]
    stretches: list[Stretch] = []
    for part, calibration in zip(parts, calibrations, strict=True):
        if _only_looks_down(samples[part], calibration, longest):
            calibration = longest
        if (calibration.open_gap or 0) < MIN_NEW_GAP_SHARE * (trip.open_gap or 0):
            calibration = replace(calibration, open_gap=trip.open_gap)
        continues = stretches and stretches[-1].calibration == calibration
        first = stretches.pop().frames.start if continues else part.start
        stretches.append(Stretch(slice(first, part.stop), calibration))
    return stretches


def baseline_of(stretches: list[Stretch]) -> Baseline:
    lengths = [stretch.frames.stop - stretch.frames.start for stretch in stretches]
    calibrations = [stretch.calibration for stretch in stretches]

    def by_frame(values: list[float]) -> np.ndarray:
        return np.repeat(np.array(values, np.float32), lengths)

    def angles_by_frame(directions: list[Direction | None]) -> Angles:
        known = [direction or NOWHERE for direction in directions]
        return Angles(by_frame([yaw for yaw, _ in known]), by_frame([pitch for _, pitch in known]))

    return Baseline(
        forward=angles_by_frame([calibration.forward for calibration in calibrations]),
        forward_gaze=angles_by_frame([calibration.forward_gaze for calibration in calibrations]),
        glance_limits=angles_by_frame([calibration.glance_limits for calibration in calibrations]),
        open_gap=by_frame([calibration.open_gap or np.nan for calibration in calibrations]),
    )


def _changes(samples: CalibrationFrames, timeline: Timeline, settings: EventSettings) -> list[int]:
    """The frames at which stretches begin, after the first. What the user gave does not change."""
    if timeline.durations.sum() < CHANGE_PRICE_S:
        return []
    counted = samples.seconds > 0
    found = []
    if not settings.forward:
        found += _direction_changes(samples.head.where(counted), usual.HEAD_SPREAD_DEG, timeline)
    if not (settings.forward or settings.forward_gaze):
        gaze = samples.gaze.where(counted)
        gaze = Angles(timeline.average(gaze.yaw, GAZE_AVERAGE_S), timeline.average(gaze.pitch, GAZE_AVERAGE_S))
        found += _direction_changes(gaze, usual.GAZE_SPREAD_DEG, timeline)
    if not settings.open_gap:
        found += _gap_changes(timeline.average(np.where(counted, samples.eye_gap, np.nan), GAP_AVERAGE_S), timeline)

    # The head tells the moment best, so its changes come first.
    changes: list[int] = []
    for change in found:
        if (np.abs(timeline.starts[changes] - timeline.starts[change]) > SAME_CHANGE_S).all():
            changes.append(change)
    return sorted(changes)


def _direction_changes(angles: Angles, spread_deg: float, timeline: Timeline) -> list[int]:
    def shows_commonest(frames: slice, seconds: np.ndarray) -> np.ndarray | None:
        commonest = usual.commonest_direction(angles[frames], seconds, spread_deg)
        return None if commonest is None else (angles[frames] - commonest).reach() <= SAME_SPREADS * spread_deg

    return find_changes(timeline.durations, shows_commonest)


def _gap_changes(gaps: np.ndarray, timeline: Timeline) -> list[int]:
    def shows_commonest(frames: slice, seconds: np.ndarray) -> np.ndarray | None:
        commonest = usual.open_gap(gaps[frames], seconds)
        return None if commonest is None else np.abs(gaps[frames] / commonest - 1) <= SAME_GAP_SHARE

    return find_changes(timeline.durations, shows_commonest)


def _only_looks_down(samples: CalibrationFrames, own: Calibration, longest: Calibration) -> bool:
    """Whether a stretch is spent on something like a phone. A knocked camera would move head and gaze alike."""
    if not (own.forward and own.forward_gaze and longest.forward and longest.forward_gaze):
        return False
    _, gaze_drop_deg = np.subtract(own.forward_gaze, longest.forward_gaze)
    _, head_drop_deg = np.subtract(own.forward, longest.forward)
    by_eyes_alone = gaze_drop_deg - head_drop_deg > LOOKING_DOWN_DEG
    on_old_road = (samples.gaze - longest.forward_gaze).reach() <= SAME_SPREADS * usual.GAZE_SPREAD_DEG
    keeps_returning = samples.seconds[on_old_road].sum() >= MIN_RETURNING_SHARE * samples.seconds.sum()
    return bool(gaze_drop_deg > LOOKING_DOWN_DEG and (by_eyes_alone or keeps_returning))
