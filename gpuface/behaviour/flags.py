"""What a researcher should know before using a clip's row."""

import numpy as np

from gpuface.behaviour.signals import Signals, Video
from gpuface.behaviour.states import States
from gpuface.behaviour.stretches import Stretch
from gpuface.core.event_settings import EventSettings

MIN_CALIBRATION_S = 30.0
MIN_SEEN_SHARE = 0.5
MAX_FRAME_S = 0.105  # below 10 frames a second, blinks begin to fall between frames
MAX_SLOW_SHARE = 0.1


def flags_of(
    signals: Signals, states: States, stretches: list[Stretch], settings: EventSettings, video: Video
) -> list[str]:
    def seconds(frames: np.ndarray) -> float:
        return float(states.duration_s[frames].sum())

    video_s = float(states.duration_s.sum())
    calibrations = [stretch.calibration for stretch in stretches]
    is_given = settings.forward is not None and settings.open_gap is not None
    raised = {
        "short_clip": video_s < MIN_CALIBRATION_S and not is_given,
        "recalibrated": len(stretches) > 1,
        "no_forward": any(calibration.forward is None for calibration in calibrations),
        "no_open_gap": any(calibration.open_gap is None for calibration in calibrations),
        "frozen_video": states.frozen.any(),
        "eyes_seldom_seen": seconds(states.eyes_seen) < MIN_SEEN_SHARE * video_s,
        "glances_by_head": seconds(states.head_only) > seconds(states.glance_seen) / 2,
        "low_frame_rate": seconds(states.duration_s > MAX_FRAME_S) > MAX_SLOW_SHARE * video_s,
        "eyes_unclear": states.eyes_unclear.any(),
        "small_face": seconds(signals.small_face) > MAX_SLOW_SHARE * seconds(signals.head | signals.small_face),
        "second_person": video.get("view", {}).get("second_person"),
        "guessed_rate": video.get("guessed_rate"),
        "epochs_only": video.get("spans"),
    }
    return [flag for flag, is_raised in raised.items() if is_raised]
