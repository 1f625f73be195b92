"""Reading the eyes and mouth of followed faces, and turning it all into columns in the shown frame's pixels."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpuface.core.columns import (
    ANGLE_CONFIDENCES,
    ANGLES,
    DOWN_LOG_ODDS,
    GAP_CONFIDENCES,
    GAPS,
    GAZE,
    HEAD_BOX,
    HEAD_SOURCES,
    LANDMARK_X,
    LANDMARK_Y,
    RAW_GAPS,
    SHUT_LOG_ODDS,
    Columns,
)
from gpuface.core.types import Faces, Heads, Parts, extents
from gpuface.engine.follow import Followed
from gpuface.engine.survey import Survey
from gpuface.face.stage import FaceStage
from gpuface.video import View, Window

ROOM = 1.25  # head sizes around the seats. More would cost memory in every frame for the few that lean out
REACH = 1.2  # interocular distances from a face's centre to the far edge of its parts
SLACK = 3  # pixels by which the edges of two views may differ, as each is cut to whole blocks


BOX_SHARE = 0.85  # of a head's size that the box from brow to chin takes, where there are no landmarks to say
NONE, DETECTED, TRACKED = map(HEAD_SOURCES.index, ("none", "detected", "tracked"))


def close_up_view(survey: Survey) -> View | None:
    """The surroundings of the seats, if the view is shrunk."""
    view, seats = survey.view, survey.seating.seats
    if view.shrink == 1 or not len(seats):
        return None
    centres = view.to_frame(seats.centre)
    room = ROOM * view.shrink * seats.size[:, None]
    view_corner = np.array([view.x, view.y])
    corner = np.maximum((centres - room).min(0), view_corner).astype(int)
    far_corner = np.minimum((centres + room).max(0), view_corner + np.array([view.width, view.height])).astype(int)
    x, y = corner.tolist()
    width, height = (far_corner - corner).tolist()
    return View(x, y, width, height, view.turn, view.shrink // 2)


def read_parts(stage: FaceStage, window: Window, faces: Faces, view: View, close_up: View | None) -> Parts:
    """Reads the faces of a window's core. One that has left the close-up is read in the view."""
    parts = Parts.unknown(len(faces))
    is_close = np.zeros(len(faces), bool)
    if close_up and window.close_up is not None:
        enlarged = twice_as_large(faces, origin=close_up.from_frame(view.to_frame(np.zeros(2))))
        reach = REACH * enlarged.interocular[:, None]
        # The close-up lacks nothing where the view ends too.
        view_corners = close_up.from_frame(view.to_frame(np.array([(0, 0), view.shape[::-1]]) - 0.5))
        low, high = (np.clip(enlarged.centre + side * reach, *view_corners) for side in (-1, 1))
        is_close = ((low > -SLACK) & (high < np.array(close_up.shape[::-1]) + SLACK)).all(1)
        index = np.flatnonzero(is_close)
        parts[index] = stage.read_parts(window.close_up[window.core], index, enlarged[index])
    index = np.flatnonzero(faces.known & ~is_close)
    parts[index] = stage.read_parts(window.pixels[window.core], index, faces[index])
    return parts


def twice_as_large(faces: Faces, origin: np.ndarray | float) -> Faces:
    """Moves faces to a picture of twice the size, in which the old one's first pixel has its centre at `origin`."""
    return replace(
        faces,
        landmarks=2 * faces.landmarks + origin,
        centre=2 * faces.centre + origin,
        interocular=2 * faces.interocular,
    )


def face_columns(
    faces: Faces, parts: Parts, to_frame: Callable[[np.ndarray], np.ndarray], step: float | np.ndarray
) -> Columns:
    """Names the values of faces whose pixels are `step` of the frame's. `to_frame` takes points (68, N, 2)."""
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
        **_named(RAW_GAPS, parts.raw_gaps),
        **_named(SHUT_LOG_ODDS, parts.shut_log_odds),
        **_named(DOWN_LOG_ODDS, parts.down_log_odds),
        "glasses": parts.glasses,
        "dimness": parts.dimness,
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
    """Splits values (N, len(names)) into a float32 column for each name."""
    return dict(zip(names, np.ascontiguousarray(values.T, np.float32), strict=True))
