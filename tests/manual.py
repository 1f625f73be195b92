"""What the manual promises, spelt out, so that a test does not take the package's own word for it."""

from importlib.resources import files
from pathlib import Path

ASSETS = Path(str(files("gpuface") / "assets"))
DEMO_CLIP = ASSETS / "demo.mp4"
MODEL = ASSETS / "model.safetensors"

HEAD_BOX = ("head_x", "head_y", "head_w", "head_h")
LANDMARK_X = tuple(f"x_{number}" for number in range(68))
LANDMARK_Y = tuple(f"y_{number}" for number in range(68))
ANGLES = ("yaw", "pitch", "roll")
GAPS = ("right_eye_gap", "left_eye_gap", "mouth_gap")
GAP_CONFIDENCES = ("right_eye_gap_confidence", "left_eye_gap_confidence", "mouth_gap_confidence")
GAZE = ("gaze_yaw", "gaze_pitch")
RAW_GAPS = ("right_eye_raw_gap", "left_eye_raw_gap")
SHUT_LOG_ODDS = ("right_eye_shut_log_odds", "left_eye_shut_log_odds")
DOWN_LOG_ODDS = ("right_eye_down_log_odds", "left_eye_down_log_odds")

HEAD_COLUMNS = (*HEAD_BOX, "head_source", "head_confidence")
FACE_COLUMNS = (
    *(*LANDMARK_X, *LANDMARK_Y, "landmark_confidence"),
    *(*ANGLES, "pose_confidence", "pose_error_deg", "yaw_confidence", "pitch_confidence", "roll_confidence"),
    "interocular_px",
    *(*GAPS, *GAP_CONFIDENCES),
    *(*GAZE, "gaze_confidence"),
    *(*RAW_GAPS, *SHUT_LOG_ODDS, *DOWN_LOG_ODDS, "glasses", "dimness"),
)
FRAME_COLUMNS = ("frame", "time_s", *HEAD_COLUMNS, *FACE_COLUMNS, "frozen")
