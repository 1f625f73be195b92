"""What "forward" and "open" mean for one driver and camera."""

from dataclasses import dataclass

import numpy as np

from gpuface.behaviour import usual
from gpuface.behaviour.angles import Angles, Direction
from gpuface.behaviour.signals import Signals
from gpuface.behaviour.timeline import spread
from gpuface.core.event_settings import EventSettings

SHUT_FOR_ANYONE = 0.025  # an eyelid gap
SCATTER_MARGIN = 3.0  # standard deviations of the gaze on the road, which a glance must exceed
FITTING_ROUNDS = 3
NOWHERE = (np.nan, np.nan)


@dataclass(frozen=True)
class Calibration:
    """None where the clip leaves it ambiguous."""

    forward: Direction | None
    forward_gaze: Direction | None
    glance_limits: Direction | None
    open_gap: float | None

    def cells(self) -> dict[str, float | None]:
        yaw, pitch = self.forward or (None, None)
        gaze_yaw, gaze_pitch = self.forward_gaze or (None, None)
        limit_yaw, limit_pitch = self.glance_limits or (None, None)
        return {
            "forward_yaw": yaw,
            "forward_pitch": pitch,
            "forward_gaze_yaw": gaze_yaw,
            "forward_gaze_pitch": gaze_pitch,
            "glance_limit_yaw": limit_yaw,
            "glance_limit_pitch": limit_pitch,
            "open_gap": self.open_gap,
        }


@dataclass(frozen=True)
class Baseline:
    """The calibration that holds in each frame; NaN where there is none."""

    forward: Angles
    forward_gaze: Angles
    glance_limits: Angles
    open_gap: np.ndarray


@dataclass(frozen=True)
class CalibrationFrames:
    """Frames as calibration sees them: of one clip, or gathered from several."""

    seconds: np.ndarray  # for which each counts
    head: Angles
    gaze: Angles
    eye_gap: np.ndarray

    def __getitem__(self, frames: slice | np.ndarray) -> "CalibrationFrames":
        return CalibrationFrames(self.seconds[frames], self.head[frames], self.gaze[frames], self.eye_gap[frames])


def samples_of(signals: Signals, settings: EventSettings) -> CalibrationFrames:
    # A yawning or sleeping head says nothing of where the road is, or of how wide an open eye is.
    yawning = signals.mouth_gap >= settings.yawn_gap
    asleep = signals.eye_gap < SHUT_FOR_ANYONE
    seconds = signals.stands_for_s * (signals.pose.seen & ~yawning & ~asleep)
    return CalibrationFrames(seconds, signals.pose, signals.gaze, signals.eye_gap)


def calibrate(samples: CalibrationFrames, settings: EventSettings) -> Calibration:
    """One calibration for all of `samples`. Values given in `settings` stand as they are."""
    forward = settings.forward or usual.forward_direction(samples.head, samples.seconds, settings.away_limits)
    turn = samples.head - (forward or NOWHERE)

    facing_road_s = samples.seconds * (turn.reach(settings.away_limits) < 1)
    gaze = settings.forward_gaze or usual.commonest_direction(samples.gaze, facing_road_s, usual.GAZE_SPREAD_DEG)
    glance_limits = _glance_limits(samples.gaze[samples.seconds > 0] - gaze, settings) if gaze else None

    # Lids follow the gaze up and down, so only a level head shows the usual gap.
    tilted = np.abs(turn.pitch) > settings.looking_down_deg
    open_gap = settings.open_gap or usual.open_gap(samples.eye_gap, samples.seconds * ~tilted)
    return Calibration(forward, gaze, glance_limits, open_gap)


def _glance_limits(from_forward: Angles, settings: EventSettings) -> Direction:
    """The configured limits, widened as far as the head's where the gaze scatters so much on the road."""
    narrowest = np.array(settings.glance_limits)
    widest = np.maximum(narrowest, settings.away_limits)
    limits = 2 * narrowest
    for _ in range(FITTING_ROUNDS):
        on_road = from_forward[from_forward.reach(tuple(limits)) <= 1]
        scatter = [spread(on_road.yaw), spread(on_road.pitch)] if len(on_road.yaw) else [0, 0]
        limits = np.clip(SCATTER_MARGIN * np.array(scatter), narrowest, widest)
    yaw, pitch = limits.round(1).tolist()
    return yaw, pitch
