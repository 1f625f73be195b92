"""The few columns of a frame table that events are found from."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import numpy as np

from gpuface.behaviour.angles import Angles
from gpuface.behaviour.timeline import Timeline
from gpuface.core.columns import GAP_CONFIDENCES, GAPS, HEAD_BOX, Columns
from gpuface.core.event_settings import EventSettings

SIGNALS = ("time_s", "head_source", "yaw", "pitch", "pose_confidence", *GAPS, *GAP_CONFIDENCES)
# Used where a table has them. Format 1 has no gaze and no `frozen`, and only pooling looks at the head's box.
OPTIONAL_SIGNALS = ("gaze_yaw", "gaze_pitch", "gaze_confidence", "frozen", *HEAD_BOX)
CONDITIONS = ("interocular_px", "glasses", "dimness")  # errors depend on these, so the summary gives them
OPTIONAL_SIGNALS += (*CONDITIONS, "calibration_only")
MIN_FACE_PX = 15  # between the eyes: a smaller face is too coarse to read, and is often a back-seat passenger's
FACE_SIZE_WINDOW_S = 10.0
MAX_EYES_YAW_DEG = 55  # nearer profile, an open eye is a sliver that reads as shut

Video = Mapping[str, Any]  # the `video` entry of a table's provenance
NO_VIDEO: Video = MappingProxyType({})


@dataclass(frozen=True)
class Signals:
    """One value per frame; NaN where it was not seen. Confidences are 0 there."""

    timeline: Timeline
    frozen: np.ndarray
    head: np.ndarray  # whether a head was detected or tracked
    small_face: np.ndarray
    stands_for_s: np.ndarray  # its own length; for a frame sampled between epochs, its share of the time between
    yaw: np.ndarray
    pitch: np.ndarray
    gaze: Angles
    eye_gap: np.ndarray  # mean of the visible eyes
    mouth_gap: np.ndarray
    pose_confidence: np.ndarray  # also of a face too doubtful to count as seen
    gaze_confidence: np.ndarray
    eye_confidence: np.ndarray
    mouth_confidence: np.ndarray

    @property
    def pose(self) -> Angles:
        return Angles(self.yaw, self.pitch)


def signals_from(
    columns: Columns, settings: EventSettings, unseen: tuple[tuple[float, float], ...] = (), video: Video = NO_VIDEO
) -> Signals:
    """`unseen` are spans of seconds whose estimates a reviewer rejected."""
    timeline = Timeline(columns["time_s"])
    absent = np.full(len(timeline), np.nan, np.float32)
    frozen = columns.get("frozen", absent) > 0
    head = (columns["head_source"] > 0) & ~frozen
    small_face = head & (timeline.average(columns.get("interocular_px", absent), FACE_SIZE_WINDOW_S) < MIN_FACE_PX)
    if not video.get("view", {}).get("region_named"):
        head &= ~small_face
    for span in unseen:
        head[slice(*timeline.frames_between(*span))] = False

    # Landmarks fitted to the back of a head or to a hand still give angles, and gaps that look sure of themselves.
    pose = Angles(columns["yaw"], columns["pitch"])
    pose_confidence = np.where(head, np.fmax(columns["pose_confidence"], 0), 0)
    face = head & np.isfinite(pose.yaw + pose.pitch) & (pose_confidence >= settings.least_pose_confidence)
    eyes_in_view = face & (np.abs(pose.yaw) <= MAX_EYES_YAW_DEG)

    def trusted(name: str, confidence_name: str, in_view: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # Without refinement a hidden eye or mouth has a gap all the same, with no confidence.
        values, confidence = columns.get(name, absent), columns.get(confidence_name, absent)
        seen = in_view & np.isfinite(values) & (confidence > 0)
        return np.where(seen, values, np.nan), np.where(seen, confidence, 0)

    right, right_confidence = trusted("right_eye_gap", "right_eye_gap_confidence", eyes_in_view)
    left, left_confidence = trusted("left_eye_gap", "left_eye_gap_confidence", eyes_in_view)
    mouth, mouth_confidence = trusted("mouth_gap", "mouth_gap_confidence", face)
    gaze_pitch = columns.get("gaze_pitch", absent)
    gaze_yaw, gaze_confidence = trusted("gaze_yaw", "gaze_confidence", eyes_in_view & np.isfinite(gaze_pitch))
    pose = pose.where(face)
    return Signals(
        timeline=timeline,
        frozen=frozen,
        head=head,
        small_face=small_face,
        stands_for_s=_stands_for_s(timeline, columns.get("calibration_only", absent) > 0),
        yaw=pose.yaw,
        pitch=pose.pitch,
        gaze=Angles(gaze_yaw, gaze_pitch).where(gaze_confidence > 0),
        eye_gap=(np.fmin(right, left) + np.fmax(right, left)) / 2,
        mouth_gap=mouth,
        pose_confidence=pose_confidence,
        gaze_confidence=gaze_confidence,
        eye_confidence=np.maximum(right_confidence, left_confidence),
        mouth_confidence=mouth_confidence,
    )


def _stands_for_s(timeline: Timeline, sampled: np.ndarray) -> np.ndarray:
    if not sampled.any():
        return timeline.durations
    between_s = timeline.ends[-1] - timeline.durations[~sampled].sum()
    return np.where(sampled, between_s / sampled.sum(), timeline.durations)
