"""Names and order of the result tables' columns."""

import numpy as np

# Rows in memory: one array per column. Measurements are float32 with NaN for what was not seen, stored as null.
Columns = dict[str, np.ndarray]

LANDMARKS = 68
BOX_INTEROCULARS = 2.5  # a head's size, in distances between the eyes
HEAD_BOX = ("head_x", "head_y", "head_w", "head_h")
HEAD_SOURCES = ("none", "detected", "tracked")  # in memory, `head_source` is an int8 index into these
LANDMARK_X = tuple(f"x_{i}" for i in range(LANDMARKS))
LANDMARK_Y = tuple(f"y_{i}" for i in range(LANDMARKS))
ANGLES = ("yaw", "pitch", "roll")
ANGLE_CONFIDENCES = tuple(f"{angle}_confidence" for angle in ANGLES)
GAPS = ("right_eye_gap", "left_eye_gap", "mouth_gap")
GAP_CONFIDENCES = tuple(f"{gap}_confidence" for gap in GAPS)
RAW_GAPS = ("right_eye_raw_gap", "left_eye_raw_gap")
SHUT_LOG_ODDS = ("right_eye_shut_log_odds", "left_eye_shut_log_odds")
DOWN_LOG_ODDS = ("right_eye_down_log_odds", "left_eye_down_log_odds")
EYE_EVIDENCE = (*RAW_GAPS, *SHUT_LOG_ODDS, *DOWN_LOG_ODDS, "glasses", "dimness")
GAZE = ("gaze_yaw", "gaze_pitch")

HEAD_COLUMNS = (*HEAD_BOX, "head_source", "head_confidence")
FACE_COLUMNS = (
    *LANDMARK_X,
    *LANDMARK_Y,
    "landmark_confidence",
    *ANGLES,
    "pose_confidence",
    "pose_error_deg",
    *ANGLE_CONFIDENCES,
    "interocular_px",
    *GAPS,
    *GAP_CONFIDENCES,
    *GAZE,
    "gaze_confidence",
    *EYE_EVIDENCE,
)
FRAME_COLUMNS = ("frame", "time_s", *HEAD_COLUMNS, *FACE_COLUMNS, "frozen")
