"""One frame's results drawn on its picture, with a close-up and a panel beside it.

The drawing shows the frame table and the states, and decides nothing.
"""

import unicodedata
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from gpuface.behaviour.states import States
from gpuface.core.columns import ANGLES, GAZE, HEAD_BOX, HEAD_SOURCES, LANDMARK_X, LANDMARK_Y, Columns
from gpuface.video import View

# Red, green, blue; told apart with the common kinds of colour blindness.
WHITE, GRAY, DARK = (240, 240, 240), (150, 150, 150), (24, 26, 30)
GREEN, ORANGE, BLUE, RED = (0, 200, 150), (240, 160, 0), (86, 180, 240), (240, 90, 40)
YELLOW, PINK = (240, 228, 66), (255, 130, 210)
Colour = tuple[int, int, int]

PANEL_WIDTH, PANEL_HEIGHT = 200, 200
MARGIN, LINE_HEIGHT = 8, 19
FONT, FONT_SCALE = cv2.FONT_HERSHEY_SIMPLEX, 0.42
MAX_ZONE_LETTERS = 20
# A line of the panel gives the text and colour of the first of its states that holds.
EYES_READINGS = (
    *(("long_closure", "long closure", RED), ("blink", "blink", ORANGE), ("eyes_shut", "shut", RED)),
    *(("eyes_unclear", "unclear", GRAY), ("eyes_seen", "open", GREEN)),
)
MOUTH_READINGS = (("yawn", "yawn", RED), ("mouth_seen", "no yawn", GREEN))
HEAD_READINGS = (("head_off_road", "off road", RED), ("direction_seen", "on road", GREEN))
LOOK_READINGS = (("eyes_off_road", "off road", RED), ("glance_seen", "on road", GREEN))
# With `zone` and `activities`, these are the states that are drawn: an overlay is stale once one changes.
SHOWN_STATES = ["frozen", "openness", "head_only"]
SHOWN_STATES += [state for state, *_ in EYES_READINGS + MOUTH_READINGS + HEAD_READINGS + LOOK_READINGS]

CLOSE_UP = PANEL_WIDTH  # the side of the enlarged face above the panel
MIN_HEIGHT, MAX_HEIGHT, MAX_WIDTH = CLOSE_UP + PANEL_HEIGHT, 540, 960  # of the scene, in pixels
SUBPIXEL_BITS = 4

# Among the 68 landmarks.
JAW, BROWS, NOSE = slice(0, 17), (slice(17, 22), slice(22, 27)), (slice(27, 31), slice(31, 36))
EYES, LIPS = (slice(36, 42), slice(42, 48)), (slice(48, 60), slice(60, 68))
NOSE_TIP = 30


class Painter:
    """Draws the rows of one clip's `columns` and `states` on pictures of its `view`."""

    def __init__(self, columns: Columns, states: States, view: View) -> None:
        unknown = np.full(len(states), np.nan, np.float32)
        self._columns = dict.fromkeys(GAZE, unknown) | columns  # tables of format 1 have no gaze
        self._states, self._view = states, view
        self._boxes = self._stacked(HEAD_BOX)  # (T, 4)
        self._landmarks = np.stack([self._stacked(LANDMARK_X), self._stacked(LANDMARK_Y)], 2)  # (T, 68, 2)
        self._head_axes = _axes(self._stacked(ANGLES))
        self._gaze_axes = _axes(self._stacked(GAZE))

        height, width = view.shape
        scale = min(np.clip(height, MIN_HEIGHT, MAX_HEIGHT) / height, MAX_WIDTH / width)
        scene_width, scene_height = _even(width * scale), _even(height * scale)
        self._scene_size = scene_width, scene_height
        self._scale = np.divide(self._scene_size, (width, height))
        self._blank = np.full((max(scene_height, MIN_HEIGHT), scene_width + PANEL_WIDTH, 3), DARK, np.uint8)
        self._blank[:scene_height, :scene_width] = 0
        self._close_up: np.ndarray | None = None  # x and y of the enlarged square's centre, and its side

    def paint(self, row: int, picture: np.ndarray | None) -> np.ndarray:
        """Make an RGB picture from a uint8 (h, w) one of the view. With None, draw the marks alone."""
        canvas = self._blank.copy()
        width, height = self._scene_size
        scene, close_up = canvas[:height, :width], canvas[:CLOSE_UP, width:]
        if picture is not None:
            cv2.cvtColor(cv2.resize(picture, self._scene_size), cv2.COLOR_GRAY2RGB, scene)
        x, y, w, h = self._boxes[row]
        if np.isfinite(x + y + w + h):
            corners = self._view.from_frame(np.array([[x, y], [x + w, y + h]]))
            landmarks = self._view.from_frame(self._landmarks[row])
            self._draw_marks(scene, row, *((points + 0.5) * self._scale - 0.5 for points in (corners, landmarks)))
            zoom, shift = self._follow(corners)
            if picture is None:
                _draw_outlines(close_up, zoom * landmarks + shift)
            else:  # with nothing drawn on it, to check the eyes by
                enlarged = cv2.warpAffine(picture, np.c_[zoom * np.eye(2), shift], (CLOSE_UP, CLOSE_UP))
                cv2.cvtColor(enlarged, cv2.COLOR_GRAY2RGB, close_up)
        _write_activities(scene, self._states, row)
        _write_lines(canvas[CLOSE_UP:, width:], panel_lines(self._columns, self._states, row))
        return canvas

    def _stacked(self, names: tuple[str, ...]) -> np.ndarray:
        return np.column_stack([self._columns[name] for name in names])

    def _follow(self, corners: np.ndarray) -> tuple[float, np.ndarray]:
        """The zoom and shift (2,) from the view to the close-up, which follows the box smoothly unless it jumps."""
        side = 1.25 * max(np.ptp(corners, axis=0).max(), 1)
        target = np.append(corners.mean(0), side)
        if self._close_up is None or np.abs(target - self._close_up).max() > side / 4:
            self._close_up = target
        self._close_up = 0.8 * self._close_up + 0.2 * target
        x, y, side = self._close_up
        zoom = CLOSE_UP / side
        return zoom, (CLOSE_UP - 1) / 2 - zoom * np.array([x, y])

    def _draw_marks(self, scene: np.ndarray, row: int, corners: np.ndarray, landmarks: np.ndarray) -> None:
        is_detected = HEAD_SOURCES[self._columns["head_source"][row]] == "detected"
        first, second = _fixed_point(corners).tolist()
        cv2.rectangle(scene, first, second, GREEN if is_detected else BLUE, 1, cv2.LINE_AA, SUBPIXEL_BITS)
        _draw_outlines(scene, landmarks)
        size = np.ptp(landmarks, axis=0).max()
        across, down, back = self._head_axes[row]
        _draw_ray(scene, landmarks[NOSE_TIP], 0.4 * size * across, RED)
        _draw_ray(scene, landmarks[NOSE_TIP], 0.4 * size * down, GREEN)
        _draw_ray(scene, landmarks[NOSE_TIP], -0.85 * size * back, BLUE)
        *_, gaze_back = self._gaze_axes[row]
        for eye in EYES:
            _draw_ray(scene, landmarks[eye].mean(0), -0.85 * size * gaze_back, PINK)


def _axes(angles: np.ndarray) -> np.ndarray:
    """Yaw, pitch and maybe roll (T, 2 or 3) -> (T, 3, 2): the turned x, y and z axes as the camera sees them."""
    known = np.isfinite(angles).all(1)
    axes = np.full((len(angles), 3, 2), np.nan)
    rotations = Rotation.from_euler("YXZ"[: angles.shape[1]], angles[known], degrees=True)
    axes[known] = rotations.as_matrix()[:, :2].transpose(0, 2, 1)
    return axes


def _draw_outlines(picture: np.ndarray, landmarks: np.ndarray) -> None:
    if np.isfinite(landmarks).all():
        points = _fixed_point(landmarks)
        for parts, is_closed in (((JAW, *BROWS, *NOSE), False), ((*EYES, *LIPS), True)):
            cv2.polylines(picture, [points[part] for part in parts], is_closed, YELLOW, 1, cv2.LINE_AA, SUBPIXEL_BITS)


def _draw_ray(picture: np.ndarray, start: np.ndarray, step: np.ndarray, colour: Colour) -> None:
    ends = np.array([start, start + step])
    if np.isfinite(ends).all():
        first, second = _fixed_point(ends).tolist()
        cv2.line(picture, first, second, colour, 2, cv2.LINE_AA, SUBPIXEL_BITS)


def _fixed_point(points: np.ndarray) -> np.ndarray:
    return np.rint(points * (1 << SUBPIXEL_BITS)).astype(np.int32)


def _even(length: float) -> int:
    """H.264 in 4:2:0 has no odd sizes."""
    return max(2 * round(length / 2), 2)


class Line(NamedTuple):
    label: str
    text: str
    colour: Colour
    bar: float = 0  # its length, from 0 to 1


def panel_lines(columns: Columns, states: States, row: int) -> list[Line]:
    minutes, seconds = divmod(round(float(states.time_s[row]), 2), 60)
    source = "frozen picture" if states.frozen[row] else HEAD_SOURCES[columns["head_source"][row]]
    confidence = columns["pose_confidence"][row]
    return [
        Line(f"{minutes:.0f}:{seconds:05.2f}", f"frame {row}", GRAY),
        Line("box", source, GRAY if source == "none" else WHITE),
        _angles("pose", [columns[name][row] for name in ANGLES], BLUE),
        Line("confidence", "-" if np.isnan(confidence) else f"{confidence:.2f}", WHITE, confidence),
        _angles("gaze", [columns[name][row] for name in GAZE], PINK),
        _state_line("eyes", EYES_READINGS, states, row)._replace(bar=states.openness[row]),
        _state_line("mouth", MOUTH_READINGS, states, row),
        _state_line("head", HEAD_READINGS, states, row),
        _state_line("look (by head)" if states.head_only[row] else "look", LOOK_READINGS, states, row),
        Line("zone" if states.zone[row] else "", _without_accents(states.zone[row])[:MAX_ZONE_LETTERS], RED),
    ]


def _write_lines(panel: np.ndarray, lines: list[Line]) -> None:
    """Write on the RGB `panel` (PANEL_HEIGHT, PANEL_WIDTH, 3)."""
    left, right = MARGIN, PANEL_WIDTH - MARGIN
    for number, line in enumerate(lines, 1):
        y = number * LINE_HEIGHT
        (width, _), _ = cv2.getTextSize(line.text, FONT, FONT_SCALE, 1)
        cv2.putText(panel, line.label, (left, y), FONT, FONT_SCALE, GRAY, 1, cv2.LINE_AA)
        cv2.putText(panel, line.text, (right - width, y), FONT, FONT_SCALE, line.colour, 1, cv2.LINE_AA)
        if line.bar > 0:
            length = round(min(line.bar, 1) * (right - left))
            panel[y + 4 : y + 6, left : left + length] = line.colour


def _write_activities(scene: np.ndarray, states: States, row: int) -> None:
    names = [name for name, activity in states.activities.items() if activity.doing[row]]
    for number, name in enumerate(names, 1):
        text, y = _without_accents(name).replace("_", " "), number * LINE_HEIGHT
        (width, _), _ = cv2.getTextSize(text, FONT, FONT_SCALE, 1)
        cv2.rectangle(scene, (0, y - LINE_HEIGHT + 5), (width + 2 * MARGIN, y + 5), DARK, cv2.FILLED)
        cv2.putText(scene, text, (MARGIN, y), FONT, FONT_SCALE, ORANGE, 1, cv2.LINE_AA)


def _angles(label: str, degrees: list[float], colour: Colour) -> Line:
    if np.isnan(degrees).any():
        return Line(label, "not seen", GRAY)
    return Line(label, "  ".join(f"{round(angle):+d}" for angle in degrees), colour)


def _state_line(label: str, readings: tuple[tuple[str, str, Colour], ...], states: States, row: int) -> Line:
    holding = (Line(label, text, colour) for state, text, colour in readings if getattr(states, state)[row])
    return next(holding, Line(label, "not seen", GRAY))


def _without_accents(name: str) -> str:
    """The font has none."""
    return "".join(letter for letter in unicodedata.normalize("NFKD", name) if not unicodedata.combining(letter))
