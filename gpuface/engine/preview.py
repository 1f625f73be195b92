"""A picture of what the survey chose, to check a config before a long run."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from gpuface.core.config import load_config
from gpuface.core.errors import GpufaceError, VideoError
from gpuface.core.files import atomic_path
from gpuface.video import View, open_video

VIEW_COLOUR, SEAT_COLOUR = (0, 200, 255), (255, 200, 0)  # BGR: amber and light blue
PANEL_HEIGHT = 540
MARGIN = 16
CAPTION_HEIGHT = 40
# A preview ends in these bytes, which viewers ignore. No other file is ever replaced.
SIGNATURE = b"gpuface preview"


def write_preview(clip: Path, output: Path, config: str, time_s: float, fps: float | None = None) -> str:
    """Draws the survey's view and seats on one frame, and returns them in words."""
    if output.suffix.lower() != ".png":
        raise GpufaceError(f"the preview is a PNG, but the output is named {output}")
    if output.exists() and not (output.is_file() and SIGNATURE in output.read_bytes()):
        raise GpufaceError(f"{output} exists and is not a preview; choose another name with -o")
    settings = load_config(config)
    try:
        open_video(clip, "pyav", fps=fps).close()  # so that a mistake is named before torch loads

        from gpuface.engine.pipeline import Engine

        engine = Engine(settings, "cpu")
        with engine.open(clip, "pyav", fps) as video:
            shown = next(video.frames(start_s=time_s), None)
            if shown is None:
                raise VideoError(f"no frame at or after {time_s:g} s")
            survey = engine.survey(video)
    except VideoError as error:
        raise GpufaceError(f"{clip}: {error}") from None
    view, seats = survey.view, survey.describe()["seats"]
    output.parent.mkdir(parents=True, exist_ok=True)
    with atomic_path(output) as temporary:
        temporary.write_bytes(cv2.imencode(".png", draw(shown[1], shown[0], view, seats))[1].tobytes() + SIGNATURE)
    driver = ", ".join(str([round(value) for value in seat]) for seat in seats) or "nobody found"
    stream = "" if video.info.stream is None else f", stream = {video.info.stream}"
    return f"View: region = {[view.x, view.y, view.width, view.height]}, turn = {view.turn}{stream}\nDriver: {driver}"


def draw(frame: np.ndarray, time_s: float, view: View, seats: Sequence[Sequence[float]]) -> np.ndarray:
    """Returns a BGR picture of the frame with the view and seats (x, y, w, h) outlined, beside the upright view."""
    outline = _corners([view.x - 0.5, view.y - 0.5, view.width, view.height])
    boxes = [_corners(seat) for seat in seats]
    left = _panel(frame, f"Frame at {time_s:.1f} s", [(outline, VIEW_COLOUR)] + [(box, SEAT_COLOUR) for box in boxes])
    caption = "Analysed view, " + ("with the driver's seat" if seats else "no driver found")
    right = _panel(view.apply(frame), caption, [(view.from_frame(box), SEAT_COLOUR) for box in boxes])
    return np.hstack([left, right])


def _corners(box: Sequence[float]) -> np.ndarray:
    return np.array(box[:2]) + np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * box[2:]


def _panel(gray: np.ndarray, caption: str, outlines: list[tuple[np.ndarray, tuple[int, int, int]]]) -> np.ndarray:
    scale = min(PANEL_HEIGHT / gray.shape[0], 3 * PANEL_HEIGHT / gray.shape[1])
    width, height = (max(1, round(side * scale)) for side in gray.shape[::-1])
    resized = cv2.resize(gray, (width, height), interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)
    panel = np.full((CAPTION_HEIGHT + PANEL_HEIGHT + MARGIN, max(width, 360) + 2 * MARGIN, 3), 32, np.uint8)
    panel[CAPTION_HEIGHT : CAPTION_HEIGHT + height, MARGIN : MARGIN + width] = resized[..., None]
    for corners, colour in outlines:
        points = np.round((corners + 0.5) * scale + (MARGIN, CAPTION_HEIGHT)).astype(np.int32)
        cv2.polylines(panel, [points], True, colour, 2, cv2.LINE_AA)
    cv2.putText(panel, caption, (MARGIN, 27), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (235, 235, 235), 1, cv2.LINE_AA)
    return panel
