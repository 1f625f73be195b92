"""A clip's results in the formats of other programs: its states as CSV, ELAN's annotations, and OpenFace's table."""

import logging
import math
import mimetypes
import re
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from pyarrow import csv
from pympi import Eaf

from gpuface.batch.findings import states_and_events
from gpuface.behaviour.states import EYES_OFF_ROAD, KINDS, Event, States, undecided
from gpuface.behaviour.timeline import ROUNDING_S
from gpuface.core.columns import ANGLES, GAZE, LANDMARK_X, LANDMARK_Y, Columns
from gpuface.core.errors import printable
from gpuface.core.files import relative_url
from gpuface.sheets.sheet import protect_text
from gpuface.store.clip import StoredClip
from gpuface.store.layout import Extra
from gpuface.store.tables import to_arrow

ROWS_AT_ONCE = 8192
DECIMALS, TIME_DECIMALS = 3, 6

ANNOTATOR = "gpuface export"  # so that `evaluate` does not name these tiers after a person
FILE_TIER = "file"  # says which file of a joined trip holds each time
NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")

LANDMARKS = LANDMARK_X + LANDMARK_Y
# The columns around the landmarks, with OpenFace's own precision. Gaze is last, as scripts may count the others.
FIRST_COLUMNS = ("frame", "face_id", "timestamp", "confidence", "success", "pose_Rx", "pose_Ry", "pose_Rz")
LAST_COLUMNS = ("gaze_angle_x", "gaze_angle_y")
OPENFACE_LINE = "%d,0,%.3f,%.2f,%d,%.3f,%.3f,%.3f,%s,%.3f,%.3f\n"  # the %s is all the landmarks

log = logging.getLogger(__name__)


def export_states(clip: StoredClip, rate: float | None) -> None:
    """Write a row for each frame, or `rate` rows a second."""
    states, _ = states_and_events(clip)
    columns = _per_frame(states)
    chunks = [columns] if rate is None else _at_rate(columns, rate)
    with clip.writing(Extra.STATES) as temporary, temporary.open("wb") as file:
        for number, chunk in enumerate(chunks):
            csv.write_csv(to_arrow(chunk), file, csv.WriteOptions(include_header=number == 0))


def _per_frame(states: States) -> Columns:
    """Yes and no become 1 and 0, which a mean turns into a share. NaN is an empty cell."""
    columns = {"frame": np.arange(len(states), dtype=float)}
    for name, values in states.to_columns().items():
        if name == "zone":
            protected = {zone: protect_text(zone) for zone in set(values)}
            columns[name] = np.array([protected[zone] for zone in values], object)
        else:
            columns[name] = values.astype(float).round(TIME_DECIMALS if values.dtype == np.float64 else DECIMALS)
    for name, is_undecided in undecided(states).items():
        columns[name][is_undecided] = np.nan
    return {name: values[states.duration_s > 0] for name, values in columns.items()}  # others only served calibration


def _at_rate(columns: Columns, rate: float) -> Iterator[Columns]:
    """Each row holds the frame on show at its time, and is empty where video is missing."""
    frame_ends = columns["time_s"] + columns["duration_s"]
    row_count = max(math.ceil((frame_ends[-1] - ROUNDING_S) * rate), 1)
    for first in range(0, row_count, ROWS_AT_ONCE):
        times = np.arange(first, min(first + ROWS_AT_ONCE, row_count)) / rate
        frames = np.searchsorted(columns["time_s"], times + ROUNDING_S, "right") - 1
        has_video = (frames >= 0) & (times + ROUNDING_S < frame_ends[frames])
        chunk = {
            name: np.where(has_video, values[frames], "" if name == "zone" else np.nan)
            for name, values in columns.items()
            if name != "duration_s"
        }
        yield chunk | {"time_s": times.round(TIME_DECIMALS)}


def export_elan(clip: StoredClip) -> None:
    document = Eaf(author="gpuface")
    # pympi's own date is malformed where the time zone is not a whole hour.
    document.adocument["DATE"] = datetime.now().astimezone().isoformat(timespec="seconds")
    document.remove_tier("default")
    events = clip.events()
    states = clip.stored_states()
    for kind in states.kinds if states else [kind for kind in KINDS if kind != EYES_OFF_ROAD]:  # 0.1 had no glances
        _add_tier(document, kind, [event for event in events if event.kind == kind])
    _link_pictures(document, clip)
    with clip.writing(Extra.ELAN) as temporary:
        document.to_file(str(temporary))


def _add_tier(document: Eaf, kind: str, events: list[Event]) -> None:
    document.add_tier(kind, ann=ANNOTATOR)
    end_ms = 0
    for event in events:
        start_ms = max(round(1000 * event.start_s), end_ms)  # annotations of a tier may not overlap
        end_ms = max(round(1000 * event.end_s), start_ms + 1)
        label = event.zone or event.direction or kind
        if event.corrected:
            label += " (corrected)"
        document.add_annotation(kind, start_ms, end_ms, NOT_XML.sub("", label))


def _link_pictures(document: Eaf, clip: StoredClip) -> None:
    """ELAN plays the first stream of one file, so a joined trip or a later stream is shown by its overlay."""
    folder, overlay = clip.path(Extra.ELAN).parent, clip.path(Extra.OVERLAY)
    files = [path for path, _ in clip.video_files]
    if len(files) > 1:
        document.add_tier(FILE_TIER, ann=ANNOTATOR)
        starts_ms = [round(1000 * part["start_s"]) for part in clip.info["segments"]]
        ends_ms = [*starts_ms[1:], starts_ms[-1] + round(1000 * clip.info["segments"][-1]["duration_s"])]
        for path, start_ms, end_ms in zip(files, starts_ms, ends_ms, strict=True):
            document.add_annotation(FILE_TIER, start_ms, max(end_ms, start_ms + 1), NOT_XML.sub("", path.name))
    if len(files) == 1 and not clip.info.get("stream"):
        _link_video(document, files[0].absolute(), folder)
    else:
        _link_video(document, overlay.absolute(), folder)
        if not overlay.exists():
            log.warning("%s: ELAN will show its picture once `gpuface overlay` has drawn it", printable(clip.name))


def _link_video(document: Eaf, video: Path, folder: Path) -> None:
    """ELAN takes a link as a path, and would look for a file with "%20" in its name."""
    absolute = NOT_XML.sub("", unquote(video.as_uri()))
    relative = NOT_XML.sub("", unquote(relative_url(video, folder)))
    media_type, _ = mimetypes.guess_type(f"video{video.suffix}")
    document.add_linked_file(absolute, relative, media_type or "video/*")


def export_openface(clip: StoredClip, spaces: bool) -> None:
    frames = clip.frames(("frame", "time_s", "landmark_confidence", *ANGLES, *LANDMARKS), (*GAZE, "calibration_only"))
    rows = np.flatnonzero(~frames.get("calibration_only", np.zeros(len(frames["frame"]), bool)))
    separator = ", " if spaces else ","
    with clip.writing(Extra.OPENFACE) as temporary, temporary.open("w", newline="") as file:
        file.write(separator.join([*FIRST_COLUMNS, *LANDMARKS, *LAST_COLUMNS]) + "\n")
        for first in range(0, len(rows), ROWS_AT_ONCE):
            chunk = rows[first : first + ROWS_AT_ONCE]
            text = _openface_lines({name: values[chunk] for name, values in frames.items()})
            file.write(text.replace("nan", "NaN").replace(",", separator))  # NaN as R spells it


def _openface_lines(frames: Columns) -> str:
    pose = pose_angles(np.stack([frames[name] for name in ANGLES], axis=1)).T  # (3, frame)
    gaze = gaze_angles(*(frames.get(name, np.full(pose.shape[1], np.nan)) for name in GAZE))
    success = np.isfinite(pose[0]) & np.isfinite(frames["x_0"])
    confidence = np.where(success, np.nan_to_num(frames["landmark_confidence"]), 0)
    columns = (frames["frame"] + 1, frames["time_s"], confidence, success, *pose, _landmark_texts(frames), *gaze)
    return "".join(OPENFACE_LINE % row for row in zip(*(column.tolist() for column in columns), strict=True))


def _landmark_texts(frames: Columns) -> np.ndarray:
    """Each frame's landmarks as one text. Few values differ, and formatting each only once is five times as fast."""
    pixels = np.stack([frames[name] for name in LANDMARKS], axis=1).astype(float).round(1)  # (frame, 136)
    distinct = pa.array(pixels.ravel()).dictionary_encode()
    texts = np.array([f"{value:.1f}" for value in distinct.dictionary.to_pylist()], object)
    cells = texts[distinct.indices.to_numpy()].reshape(pixels.shape)
    return np.array([",".join(row) for row in cells.tolist()], object)


def pose_angles(angles: np.ndarray) -> np.ndarray:
    """(N, 3) yaw, pitch and roll in degrees -> (N, 3) radians about x, y and z, with R = Rx Ry Rz."""
    from scipy.spatial.transform import Rotation  # slow to import, and no other export needs it

    converted = np.full(angles.shape, np.nan)
    known = np.isfinite(angles).all(axis=1)
    if known.any():
        rotations = Rotation.from_euler("YXZ", angles[known], degrees=True)
        converted[known] = rotations.as_euler("XYZ", suppress_warnings=True)
    return converted


def gaze_angles(yaw: np.ndarray, pitch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Degrees -> radians. OpenFace takes each angle from the gaze's shadow on a plane through the camera's axis."""
    yaw, pitch = np.radians(yaw), np.radians(pitch)
    rightward = -np.sin(yaw) * np.cos(pitch)  # in the picture
    downward = np.sin(pitch)
    toward_camera = np.cos(yaw) * np.cos(pitch)
    return np.arctan2(rightward, toward_camera), np.arctan2(downward, toward_camera)
