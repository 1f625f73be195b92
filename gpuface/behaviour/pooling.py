"""One calibration for several clips of one vehicle and driver."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuface.behaviour.angles import Angles
from gpuface.behaviour.calibration import Calibration, CalibrationFrames, calibrate, samples_of
from gpuface.behaviour.corrections import rejected_spans
from gpuface.behaviour.signals import NO_VIDEO, Video, signals_from
from gpuface.behaviour.stretches import calibrate_trip
from gpuface.behaviour.verdicts import Correction
from gpuface.core.columns import HEAD_BOX, Columns
from gpuface.core.event_settings import EventSettings

CALIBRATED_SETTINGS = ("forward", "forward_gaze", "open_gap")
MAX_SAMPLES = 500  # of a clip's frames, so that a pool's memory grows with its clips and not with their length
MAX_SHIFT_HEADS = 1.5  # a head further than this from where the others sit was filmed by another camera
MAX_SIZE_RATIO = 1.6
MIN_TELLING_S = 8.0  # a shorter clip may well be one look from start to end
FACING_FORWARD = 0.6  # of the limits of a look
MIN_FORWARD_SHARE = 0.1


@dataclass(frozen=True)
class Seat:
    """Where a clip's head usually is, and its height, in pixels. NaN with no head."""

    x: float
    y: float
    size: float


@dataclass(frozen=True)
class Evidence:
    samples: CalibrationFrames
    seat: Seat
    is_recalibrated: bool


@dataclass(frozen=True)
class PooledCalibration:
    calibration: dict[str, Any]  # CALIBRATED_SETTINGS, to lay over the settings of each clip that is not left out
    left_out: dict[str, str]  # the reason, by clip name


def clip_evidence(
    columns: Columns, settings: EventSettings, corrections: Sequence[Correction] = (), video: Video = NO_VIDEO
) -> Evidence:
    signals = signals_from(columns, settings, rejected_spans(corrections) if len(columns["time_s"]) else (), video)
    samples = samples_of(signals, settings)
    counted = np.flatnonzero(samples.seconds)
    step = max(math.ceil(len(counted) / MAX_SAMPLES), 1)
    thinned = samples[counted[::step]]
    thinned = replace(thinned, seconds=step * thinned.seconds)
    return Evidence(thinned, _seat(columns, counted), len(calibrate_trip(signals, settings)) > 1)


def pool(evidence: Mapping[str, Evidence], settings: EventSettings) -> PooledCalibration:
    """`evidence` is by clip name. Values given in `settings` stand as they are."""
    left_out = {name: "its calibration changes part way" for name, clip in evidence.items() if clip.is_recalibrated}

    def members() -> dict[str, Evidence]:
        return {name: clip for name, clip in evidence.items() if name not in left_out}

    usual_seat = _usual_seat(list(members().values()))
    for name, clip in members().items():
        if _sits_elsewhere(clip.seat, usual_seat):
            left_out[name] = "the head has another place or size in the picture"

    calibration = _calibrate_together(list(members().values()), settings)
    for name, clip in members().items():
        if _faces_elsewhere(clip.samples, calibration, settings):
            left_out[name] = "the head hardly ever faces the way that it does in the other clips"

    calibration = _calibrate_together(list(members().values()), settings)
    return PooledCalibration({name: getattr(calibration, name) for name in CALIBRATED_SETTINGS}, left_out)


def _seat(columns: Columns, frames: np.ndarray) -> Seat:
    if not len(frames) or any(name not in columns for name in HEAD_BOX):
        return Seat(math.nan, math.nan, math.nan)
    x, y, width, height = (float(np.median(columns[name][frames])) for name in HEAD_BOX)
    return Seat(x + width / 2, y + height / 2, height)


def _usual_seat(clips: list[Evidence]) -> Seat:
    """That of the clip nearest to the median seat, in which each clip counts for its time."""
    clips = [clip for clip in clips if clip.seat.size > 0]
    if not clips:
        return Seat(math.nan, math.nan, math.nan)
    seats = np.array([(clip.seat.x, clip.seat.y, clip.seat.size) for clip in clips])
    seconds = [clip.samples.seconds.sum() for clip in clips]
    middle = np.quantile(seats, 0.5, axis=0, weights=seconds, method="inverted_cdf")
    return clips[np.abs(seats - middle).sum(axis=1).argmin()].seat


def _sits_elsewhere(seat: Seat, usual: Seat) -> bool:
    shifted = math.hypot(seat.x - usual.x, seat.y - usual.y) > MAX_SHIFT_HEADS * usual.size
    resized = seat.size > MAX_SIZE_RATIO * usual.size or usual.size > MAX_SIZE_RATIO * seat.size
    return shifted or resized


def _faces_elsewhere(samples: CalibrationFrames, calibration: Calibration, settings: EventSettings) -> bool:
    total_s = samples.seconds.sum()
    if settings.forward or not calibration.forward or total_s < MIN_TELLING_S:
        return False
    facing = (samples.head - calibration.forward).reach(settings.away_limits) <= FACING_FORWARD
    return bool(samples.seconds[facing].sum() < MIN_FORWARD_SHARE * total_s)


def _calibrate_together(clips: list[Evidence], settings: EventSettings) -> Calibration:
    if not clips:
        return Calibration(settings.forward, settings.forward_gaze, None, settings.open_gap)
    parts = [clip.samples for clip in clips]

    def joined(angles: list[Angles]) -> Angles:
        return Angles(np.concatenate([part.yaw for part in angles]), np.concatenate([part.pitch for part in angles]))

    together = CalibrationFrames(
        seconds=np.concatenate([part.seconds for part in parts]),
        head=joined([part.head for part in parts]),
        gaze=joined([part.gaze for part in parts]),
        eye_gap=np.concatenate([part.eye_gap for part in parts]),
    )
    return calibrate(together, settings)
