"""Reads and checks the user's CSV of frames and their angles."""

import logging
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpuface.core.columns import ANGLES
from gpuface.core.errors import GpufaceError
from gpuface.pose_features.model import POINT_COLUMNS, six_points
from gpuface.sheets.sheet import Sheet, read_sheet

MAX_ROWS, MAX_FRAME = 500_000, 10**9
RUN_SPACING = 2 * MAX_FRAME
BOX = ("x", "y", "w", "h")
_IN_DEGREES = r"(_?[(\[]?(°|deg|degrees)[)\]]?)?"  # as in "Yaw (°)" and yaw_deg

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Labels:
    """N rows, in the order of their sequences and frames, whatever their order in the file."""

    sheet: Sheet
    rows: np.ndarray  # (N,) in the sheet
    from_clips: bool
    sources: np.ndarray  # (N,) Path of the clip or image
    frames: np.ndarray  # (N,) int; for images without a frame column, 0
    sequences: np.ndarray  # (N,) str
    times: np.ndarray  # (N,) rising: the frames on one timeline, on which no delay line reaches from run to run
    people: np.ndarray | None  # (N,) str
    angle_names: tuple[str, ...]
    angles: np.ndarray  # (N, angles) degrees; NaN where empty
    points: np.ndarray | None  # (N, 6, 2); NaN where empty
    boxes: np.ndarray | None  # (N, 4)

    def __len__(self) -> int:
        return len(self.rows)

    def error(self, row: int, problem: str) -> GpufaceError:
        return self.sheet.error(self.rows[row], problem)


def read_labels(path: Path) -> Labels:
    sheet = read_sheet(path, (), ("clip", "image", "frame", "sequence", "person", *ANGLES, *POINT_COLUMNS, *BOX))
    from_clips = "clip" in sheet
    if from_clips == ("image" in sheet):
        raise GpufaceError(f"{path} needs a column named clip or one named image, and not both")
    if from_clips and "frame" not in sheet:
        raise GpufaceError(f"{path} needs a column named frame beside clip, counting from 0")
    if not 0 < len(sheet) <= MAX_ROWS:
        raise GpufaceError(f"{path} has {len(sheet):,} rows, but must have 1 to {MAX_ROWS:,}")
    angles = _angles(sheet)
    names = _filled(sheet, "clip" if from_clips else "image")
    sources = _sources(sheet, names)
    frames = sheet.numbers("frame") if "frame" in sheet else np.zeros(len(sheet))
    _refuse(sheet, (frames % 1 != 0) | (frames < 0) | (frames > MAX_FRAME), "frame must be a whole number from 0")

    people, sequences = _groups(sheet, "person"), _groups(sheet, "sequence")
    if sequences is None:
        sequences = np.array(names if from_clips else [""] * len(names))
    if people is not None:  # each person may have a sequence 1
        sequences = np.strings.strip(people + "/" + sequences, "/")

    # A frame listed twice could be both trained and tested on.
    files = sources.astype(str)
    if from_clips:
        _refuse_repeats(sheet, (files, frames), "this frame")
        rows = np.lexsort((frames, files, sequences))
    else:
        _refuse_repeats(sheet, (files,), "this image")
        if "frame" in sheet:
            _refuse_repeats(sheet, (sequences, frames), "this frame of the sequence")
        rows = np.lexsort((files, frames, sequences))

    # A run is one sequence within one clip. An image without a frame number has no past, and is a run by itself.
    starts_a_run = (sequences[rows] != np.roll(sequences[rows], 1)) | ("frame" not in sheet)
    if from_clips:
        starts_a_run |= files[rows] != np.roll(files[rows], 1)
    has_points = any(name in sheet for name in POINT_COLUMNS)
    has_boxes = not from_clips and ("w" in sheet or "h" in sheet)
    return Labels(
        sheet=sheet,
        rows=rows,
        from_clips=from_clips,
        sources=sources[rows],
        frames=frames[rows].astype(np.int64),
        sequences=sequences[rows],
        times=frames[rows].astype(np.int64) + RUN_SPACING * starts_a_run.cumsum(),
        people=None if people is None else people[rows],
        angle_names=tuple(angles),
        angles=np.column_stack(list(angles.values()))[rows].astype(np.float32),
        points=six_points(_pixels(sheet, POINT_COLUMNS))[rows] if has_points else None,
        boxes=_boxes(sheet)[rows] if has_boxes else None,
    )


def _angles(sheet: Sheet) -> dict[str, np.ndarray]:
    """Reads those of yaw, pitch and roll that can be learnt."""
    angles = {}
    for name in ANGLES:
        columns = [column for column in sheet.columns if re.fullmatch(name + _IN_DEGREES, column)]
        if len(columns) > 1:
            raise GpufaceError(f"{sheet.path} has two columns for {name}: {columns[0]} and {columns[1]}")
        if not columns:
            continue
        values = sheet.numbers(columns[0], allow_empty=True)
        _refuse(sheet, np.abs(values) > 360, f"{name} must be in degrees, within ±360; leave it empty where unknown")
        if len(np.unique(values[np.isfinite(values)])) > 1:
            angles[name] = _without_jump(values)
        else:
            log.info("%s is empty or never changes, so it is left out.", name)
    if not angles:
        raise GpufaceError(f"{sheet.path} needs a column named yaw, pitch or roll, in degrees, whose values vary")
    return angles


def _without_jump(degrees: np.ndarray) -> np.ndarray:
    """Some trackers jump by 360 at the frontal pose, from 359 to 0 or from 179 to -180. The jump is moved away."""
    known = np.isfinite(degrees)
    if np.ptp(degrees[known]) <= 180:
        return degrees
    spellings = [degrees, np.where(degrees > 180, degrees - 360, degrees)]
    if np.nanmin(np.abs(degrees)) > 90:
        spellings.append(degrees % 360)
    return min(spellings, key=lambda spelling: np.ptp(spelling[known]))


def _sources(sheet: Sheet, names: list[str]) -> np.ndarray:
    paths: dict[str, Path] = {}
    for row, name in enumerate(names):
        if name not in paths:
            spellings = (sheet.path.parent / name, sheet.path.parent / name.replace("\\", "/"))
            found = [path for path in spellings if path.is_file()]
            if not found:
                raise sheet.error(row, f"there is no file {name!r}; paths start from the CSV's folder")
            paths[name] = found[0].resolve()
    return np.array([paths[name] for name in names], object)


def _filled(sheet: Sheet, name: str) -> list[str]:
    cells = sheet.text(name)
    _refuse(sheet, np.array([not cell for cell in cells]), f"{name} is empty")
    return cells


def _groups(sheet: Sheet, name: str) -> np.ndarray | None:
    if name not in sheet or not any(sheet.text(name)):
        return None
    # One person under two spellings would be trained on while left out.
    cells = (unicodedata.normalize("NFKC", cell).casefold().rstrip(".") for cell in _filled(sheet, name))
    return np.array([" ".join(cell.split()) for cell in cells])


def _pixels(sheet: Sheet, names: tuple[str, ...]) -> dict[str, np.ndarray]:
    columns = {}
    for name in names:
        if name not in sheet:
            raise GpufaceError(f"{sheet.path} has some of the columns {', '.join(names)}, but not {name}")
        columns[name] = sheet.numbers(name, allow_empty=True)
        _refuse(sheet, np.abs(columns[name]) > 1e5, f"{name} must be in pixels")
    return columns


def _boxes(sheet: Sheet) -> np.ndarray:
    x, y, width, height = _pixels(sheet, BOX).values()
    is_box = np.isfinite(x + y) & (width > 0) & (height > 0)
    _refuse(sheet, ~is_box, "x, y, w and h must be a box")
    return np.column_stack([x, y, width, height])


def _refuse_repeats(sheet: Sheet, keys: tuple[np.ndarray, ...], what: str) -> None:
    first_row: dict[tuple, int] = {}
    for row, key in enumerate(zip(*keys, strict=True)):
        if key in first_row:
            raise sheet.error(row, f"{what} is already listed on line {sheet.lines[first_row[key]]}")
        first_row[key] = row


def _refuse(sheet: Sheet, bad: np.ndarray, problem: str) -> None:
    if bad.any():
        raise sheet.error(int(bad.argmax()), problem)
