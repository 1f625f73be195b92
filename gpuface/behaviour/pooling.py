"""One calibration for several clips of one vehicle and driver."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpuface.behaviour import calibration
from gpuface.behaviour.calibration import Calibration, Samples, calibrate, calibrate_trip, samples_of
from gpuface.behaviour.corrections import rejected_spans
from gpuface.behaviour.signals import NO_VIDEO, Angles, Video, signals_from
from gpuface.behaviour.verdicts import Correction
from gpuface.core.columns import HEAD_BOX, Columns
from gpuface.core.event_settings import EventSettings

CALIBRATED_SETTINGS = ("forward", "forward_gaze", "open_gap")
MAX_SAMPLES = 500  # of a clip's frames, so that a pool's memory grows with its clips and not with their length
OTHER_CAMERA = 1.6  # a head so many heads from where the others sit, or so many times their size, had another camera


class Evidence(NamedTuple):
    samples: Samples
    seat: np.ndarray  # the head's usual x, y and height, in pixels; NaN with no head
    is_recalibrated: bool


class PooledCalibration(NamedTuple):
    calibration: dict[str, Any]  # CALIBRATED_SETTINGS, to lay over the settings of each clip that is not left out
    left_out: dict[str, str]  # the reason, by clip name


def clip_evidence(
    columns: Columns, settings: EventSettings, corrections: Sequence[Correction] = (), video: Video = NO_VIDEO
) -> Evidence:
    signals = signals_from(columns, settings, rejected_spans(corrections), video)
    samples = samples_of(signals, settings)
    counted = np.flatnonzero(samples.seconds)
    step = len(counted) // MAX_SAMPLES + 1
    thinned = replace(samples[counted[::step]], seconds=step * samples.seconds[counted[::step]])
    has_seat = len(counted) and all(name in columns for name in HEAD_BOX)
    x, y, width, height = (np.median(columns[name][counted]) if has_seat else np.nan for name in HEAD_BOX)
    seat = np.array([x + width / 2, y + height / 2, height])
    return Evidence(thinned, seat, len(calibrate_trip(signals, settings)) > 1)


def pool(evidence: Mapping[str, Evidence], settings: EventSettings) -> PooledCalibration:
    """`evidence` is by clip name. Values given in `settings` stand as they are."""
    left_out = {name: "its calibration changes part way" for name, clip in evidence.items() if clip.is_recalibrated}

    def members() -> dict[str, Evidence]:
        return {name: clip for name, clip in evidence.items() if name not in left_out}

    if seated := {name: clip for name, clip in members().items() if clip.seat[2] > 0}:
        seats = np.array([clip.seat for clip in seated.values()])
        seconds = [clip.samples.seconds.sum() for clip in seated.values()]
        middle = np.quantile(seats, 0.5, axis=0, weights=seconds, method="inverted_cdf")
        usual_x, usual_y, usual_size = seats[np.abs(seats - middle).sum(axis=1).argmin()]
        for name, (x, y, size) in zip(seated, seats, strict=True):
            if max(max(np.hypot(x - usual_x, y - usual_y), size) / usual_size, usual_size / size) > OTHER_CAMERA:
                left_out[name] = "the head has another place or size in the picture"

    forward = None if settings.forward else _calibrate_together(list(members().values()), settings).forward
    for name, (samples, _, _) in members().items():
        # A short clip may well be one look from start to end.
        if forward and samples.seconds.sum() > calibration.LONG_ABSENCE_S:
            facing = (samples.head - forward).reach() <= 2 * calibration.HEAD_SPREAD_DEG
            if samples.seconds[facing].sum() < calibration.MIN_ROAD_SHARE * samples.seconds.sum():
                left_out[name] = "the head hardly ever faces the way that it does in the other clips"

    together = _calibrate_together(list(members().values()), settings)
    return PooledCalibration({name: getattr(together, name) for name in CALIBRATED_SETTINGS}, left_out)


def _calibrate_together(clips: list[Evidence], settings: EventSettings) -> Calibration:
    arrays = [
        [one.seconds, one.head.yaw, one.head.pitch, one.gaze.yaw, one.gaze.pitch, one.eye_gap] for one, *_ in clips
    ]
    seconds, yaw, pitch, gaze_yaw, gaze_pitch, eye_gap = np.hstack([np.zeros((6, 0)), *arrays])
    return calibrate(Samples(seconds, Angles(yaw, pitch), Angles(gaze_yaw, gaze_pitch), eye_gap), settings)
