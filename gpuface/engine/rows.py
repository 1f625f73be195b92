"""From heads, faces and their parts to the columns of a table, in the shown frame's pixels."""

from collections.abc import Callable

import numpy as np

from gpuface.core.columns import (
    ANGLE_CONFIDENCES,
    ANGLES,
    GAP_CONFIDENCES,
    GAPS,
    GAZE,
    HEAD_BOX,
    HEAD_SOURCES,
    LANDMARK_X,
    LANDMARK_Y,
    Columns,
)
from gpuface.core.types import Faces, Heads, Parts, extents
from gpuface.engine.followed import Followed
from gpuface.video import View

BOX_SHARE = 0.85  # of a head's size that the box from brow to chin takes, where there are no landmarks to say
NONE, DETECTED, TRACKED = map(HEAD_SOURCES.index, ("none", "detected", "tracked"))


def face_columns(
    faces: Faces, parts: Parts, to_frame: Callable[[np.ndarray], np.ndarray], step: float | np.ndarray
) -> Columns:
    """For faces from pictures whose pixels are `step` of the frame's. `to_frame` takes points (68, N, 2)."""
    x, y = to_frame(faces.landmarks.transpose(1, 0, 2)).T  # (N, 68) each
    return {
        **_named(LANDMARK_X, x),
        **_named(LANDMARK_Y, y),
        "landmark_confidence": faces.landmark_confidence,
        **_named(ANGLES, faces.angles),
        "pose_confidence": faces.pose_confidence,
        "pose_error_deg": faces.pose_error_deg,
        **_named(ANGLE_CONFIDENCES, faces.angle_confidences),
        "interocular_px": (faces.interocular * step).astype(np.float32),
        **_named(GAPS, parts.gaps),
        **_named(GAP_CONFIDENCES, parts.gap_confidences),
        **_named(GAZE, parts.gaze),
        "gaze_confidence": parts.gaze_confidence,
    }


def head_boxes(heads: Heads, view: View) -> np.ndarray:
    """Heads in the view -> x, y, width and height (N, 4) in the frame."""
    sides = heads.size[:, None] * (BOX_SHARE * view.shrink)
    return np.c_[view.to_frame(heads.centre) - sides / 2, sides, sides]


def frame_columns(followed: Followed, parts: Parts, view: View, confirmed: bool) -> Columns:
    """The head and face columns. A `confirmed` face's box is that of its landmarks."""
    faces = followed.faces
    boxes = head_boxes(followed.heads, view)
    if confirmed:
        corners = view.to_frame(np.stack(extents(faces.landmarks)))  # (2, N, 2)
        boxes = np.where(faces.known[:, None], np.c_[corners.min(0), np.ptp(corners, axis=0)], boxes)
    source = np.select([followed.detected, followed.heads.known], [DETECTED, TRACKED], NONE)
    return {
        **_named(HEAD_BOX, boxes),
        "head_source": source.astype(np.int8),
        "head_confidence": followed.confidence.astype(np.float32),
        **face_columns(faces, parts, view.to_frame, view.shrink),
    }


def _named(names: tuple[str, ...], values: np.ndarray) -> Columns:
    """(N, len(names)) -> a float32 column for each name."""
    return dict(zip(names, np.ascontiguousarray(values.T, np.float32), strict=True))
