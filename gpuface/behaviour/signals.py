"""The columns of a frame table that events are found from, with whatever cannot be trusted taken out."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import numpy as np

from gpuface.behaviour.timeline import Timeline
from gpuface.core.columns import EYE_EVIDENCE, GAP_CONFIDENCES, GAPS, GAZE, HEAD_BOX, Columns
from gpuface.core.event_settings import EventSettings

SIGNALS = ("time_s", "head_source", "yaw", "pitch", "pose_confidence", *GAPS, *GAP_CONFIDENCES)
CONDITIONS = ("interocular_px", "glasses", "dimness")  # errors depend on these, so the summary gives them
# These are used where a table has them. Only pooling looks at the head's box.
OPTIONAL_SIGNALS = (*GAZE, "gaze_confidence", "frozen", "calibration_only", "interocular_px", *HEAD_BOX, *EYE_EVIDENCE)

PROFILE_YAW_DEG = 55  # beyond this an open eye is a sliver that reads as shut
MIN_FACE_PX = 15  # between the eyes: a smaller face is too coarse to read, and is often a back-seat passenger's
MAX_LOST_FACE_S = 10.0  # a face that is lost for longer may have left, or be someone else's when it returns

Direction = tuple[float, float]  # yaw and pitch, in degrees
Video = Mapping[str, Any]  # the `video` entry of a table's provenance
NO_VIDEO: Video = MappingProxyType({})


@dataclass(frozen=True)
class Angles:
    """Degrees, one value per frame; NaN where unseen. Positive is to the driver's right, and down."""

    yaw: np.ndarray
    pitch: np.ndarray

    def __getitem__(self, frames: slice | np.ndarray) -> "Angles":
        return Angles(self.yaw[frames], self.pitch[frames])

    def __sub__(self, origin: "Angles | Direction") -> "Angles":
        yaw, pitch = (origin.yaw, origin.pitch) if isinstance(origin, Angles) else origin
        return Angles(self.yaw - yaw, self.pitch - pitch)

    @property
    def seen(self) -> np.ndarray:
        return np.isfinite(self.yaw)

    def where(self, kept: np.ndarray, other: "Angles | None" = None) -> "Angles":
        """These angles in the frames that are `kept`, and elsewhere the `other` ones, or none."""
        yaw, pitch = (np.nan, np.nan) if other is None else (other.yaw, other.pitch)
        return Angles(np.where(kept, self.yaw, yaw), np.where(kept, self.pitch, pitch))

    def mean(self, timeline: Timeline, first: np.ndarray, stop: np.ndarray) -> "Angles":
        return Angles(timeline.mean(first, stop, self.yaw), timeline.mean(first, stop, self.pitch))

    def reach(self, limits: "Angles | Direction" = (1, 1)) -> np.ndarray:
        """The distance from zero, which is 1 on the ellipse that has the half-axes `limits`."""
        yaw, pitch = (limits.yaw, limits.pitch) if isinstance(limits, Angles) else limits
        return np.sqrt((self.yaw / yaw) ** 2 + (self.pitch / pitch) ** 2)


@dataclass(frozen=True)
class Signals:
    """One value per frame, which is NaN where it was not seen. Values of the eyes are means of the visible ones."""

    timeline: Timeline
    in_burst: np.ndarray  # `run --epochs` sampled the frame between the epochs, for calibration alone
    frozen: np.ndarray
    small_face: np.ndarray
    head: np.ndarray  # whether a head was detected or tracked
    pose: Angles
    pose_confidence: np.ndarray  # also of a face too doubtful to count as seen; 0 with no face
    gaze: Angles
    gaze_confidence: np.ndarray
    mouth_gap: np.ndarray
    eye_gap: np.ndarray  # 0 for plainly shut eyes
    raw_gap: np.ndarray  # as measured, however shut the eyes look
    lowered_log_odds: np.ndarray  # that the eyes are shut or cast down, and not open
    down_log_odds: np.ndarray  # that they are cast down, and not shut
    dimness: np.ndarray
    glasses: np.ndarray

    @property
    def trip_s(self) -> float:
        """The trip's length, with any time that `run --epochs` passed over."""
        return float(self.timeline.ends[-1] if self.in_burst.any() else self.timeline.durations.sum())


def signals_from(
    columns: Columns, settings: EventSettings, video: Video, ignored: np.ndarray | bool = False
) -> Signals:
    """Nothing is seen in the frames (N,) that are `ignored`."""
    timeline = Timeline(columns["time_s"])
    absent = np.full(len(timeline), np.nan, np.float32)

    def column(name: str) -> np.ndarray:
        return columns.get(name, absent)

    frozen = column("frozen") > 0
    head = (column("head_source") > 0) & ~(frozen | ignored)
    small_face = head & (column("interocular_px") < MIN_FACE_PX)
    if small_face.any():
        small_face = head & (timeline.average(column("interocular_px"), MAX_LOST_FACE_S) < MIN_FACE_PX)
    if not video.get("view", {}).get("region_named"):
        head &= ~small_face

    # Landmarks fitted to the back of a head or to a hand still give angles, and gaps that look sure of themselves.
    pose = Angles(column("yaw"), column("pitch"))
    pose_confidence = np.where(head, np.fmax(column("pose_confidence"), 0), 0)
    face = head & np.isfinite(pose.yaw + pose.pitch) & (pose_confidence >= settings.least_pose_confidence)
    eyes_in_view = face & (np.abs(pose.yaw) <= PROFILE_YAW_DEG)

    # Without refinement a hidden eye or mouth has a gap all the same, with no confidence.
    right_seen, left_seen, mouth_seen = (column(name) > 0 for name in GAP_CONFIDENCES)
    gaze_seen = eyes_in_view & np.isfinite(column("gaze_yaw") + column("gaze_pitch")) & (column("gaze_confidence") > 0)

    def of_eyes(name: str) -> np.ndarray:
        right = np.where(eyes_in_view & right_seen, column(f"right_eye_{name}"), np.nan)
        left = np.where(eyes_in_view & left_seen, column(f"left_eye_{name}"), np.nan)
        return (np.fmin(right, left) + np.fmax(right, left)) / 2

    shut, down = of_eyes("shut_log_odds"), of_eyes("down_log_odds")
    lowered = np.clip(probability(shut) + np.nan_to_num(probability(down)), 1e-4, 1 - 1e-4)
    return Signals(
        timeline=timeline,
        in_burst=column("calibration_only") > 0,
        frozen=frozen,
        small_face=small_face,
        head=head,
        pose=pose.where(face),
        pose_confidence=pose_confidence,
        gaze=Angles(column("gaze_yaw"), column("gaze_pitch")).where(gaze_seen),
        gaze_confidence=np.where(gaze_seen, column("gaze_confidence"), 0),
        mouth_gap=np.where(face & mouth_seen, column("mouth_gap"), np.nan),
        eye_gap=of_eyes("gap"),
        raw_gap=of_eyes("raw_gap"),
        lowered_log_odds=np.log(lowered / (1 - lowered)),
        down_log_odds=(down - shut) / 2,
        dimness=column("dimness"),
        glasses=column("glasses"),
    )


def probability(log_odds: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(log_odds / 2)) / 2
