"""A sheet of labelled frames or pictures, and the result row that goes with each of its rows."""

import logging
from collections import defaultdict, deque
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpuface.core.columns import ANGLES, GAPS, GAZE, HEAD_BOX, LANDMARK_X, LANDMARK_Y, Columns
from gpuface.core.errors import GpufaceError, printable
from gpuface.sheets.sheet import Sheet
from gpuface.store.clip import StoredClip
from gpuface.store.folder import ResultFolder
from gpuface.store.tables import read_frames

BOX = ("x", "y", "w", "h")
LANDMARKS = LANDMARK_X + LANDMARK_Y
FACE_LABELS = (*ANGLES, *GAZE, *GAPS, *LANDMARKS)
LABEL_COLUMNS = ("clip", "frame", "image", *BOX, *HEAD_BOX, *FACE_LABELS)
FACE_RESULTS = ("interocular_px", *ANGLES, *GAPS, *LANDMARKS)  # and GAZE, which older tables lack
MAX_GAP = 2  # interocular distances; a label above it is in pixels
RANGES = dict.fromkeys((*ANGLES, *GAZE), (-180, 180, "degrees")) | dict.fromkeys(
    GAPS, (0, MAX_GAP, "interocular distances")
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LabelledClip:
    clip: StoredClip
    rows: np.ndarray  # of the sheet
    frames: np.ndarray  # the frame of each


@dataclass(frozen=True)
class HeadLabels:
    boxes: np.ndarray  # (N, 4); NaN where there is none
    is_labelled: np.ndarray  # (N,) whether the row gives a box, or says that there is no head


@dataclass(frozen=True)
class Pairs:
    """One row for each row of the sheet; NaN where there is no label or no answer."""

    labels: Columns
    results: Columns
    heads: HeadLabels | None
    clips: list[LabelledClip]


def pair_frames(results: ResultFolder, sheet: Sheet) -> Pairs:
    labels = _read_labels(sheet)
    heads = _read_heads(sheet, labels)
    if heads is None:
        _check_any_label(sheet, labels, also_possible="x,y,w,h, ")
    clips = _labelled_clips(sheet, results)
    answers = {name: np.full(len(sheet), np.nan) for name in (*HEAD_BOX, *FACE_RESULTS, *GAZE)}
    for labelled in clips:
        for name, column in labelled.clip.frames((*HEAD_BOX, *FACE_RESULTS), optional=GAZE).items():
            answers[name][labelled.rows] = column[labelled.frames]
    _mention_unscored(sheet)
    return Pairs(labels, answers, heads, clips)


def pair_pictures(table: Path, sheet: Sheet) -> Pairs:
    """`table` is from `gpuface faces`. Several faces in one picture are paired in the order of the two files."""
    labels = _read_labels(sheet)
    _check_any_label(sheet, labels)
    columns = read_frames(table, ("image", *FACE_RESULTS), optional=GAZE)
    unused: dict[str, deque[int]] = defaultdict(deque)
    for place, image in enumerate(columns.pop("image")):
        unused[image].append(place)

    places = []
    images = sheet.text("image")
    for row, image in enumerate(images):
        if not unused.get(image):
            which = "further row" if image in unused else "row"
            raise sheet.error(row, f"{table} has no {which} for the image {image[:200]!r}")
        places.append(unused[image].popleft())
    if uneven := next((image for image in images if unused[image]), None):
        raise GpufaceError(f"{table} has more faces in {uneven!r} than {sheet.path} labels: give each a row, in order")

    answers = {name: np.full(len(sheet), np.nan) for name in GAZE}
    answers |= {name: column[places].astype(float) for name, column in columns.items()}
    _mention_unscored(sheet)
    return Pairs(labels, answers, heads=None, clips=[])


def _check_any_label(sheet: Sheet, labels: Columns, also_possible: str = "") -> None:
    if all(np.isnan(column).all() for column in labels.values()):
        wanted = f"{also_possible}{', '.join((*ANGLES, *GAZE, *GAPS))}, or x_0 to y_67"
        raise GpufaceError(f"{sheet.path} labels nothing that can be scored: it needs {wanted}")


def _mention_unscored(sheet: Sheet) -> None:
    if others := [title for name, title in sheet.titles.items() if name not in LABEL_COLUMNS]:
        log.warning("Columns that are not scored: %s", printable(", ".join(others))[:200])


def _has_all(sheet: Sheet, names: tuple[str, ...]) -> bool:
    """Some of them alone are a mistake."""
    present = [name for name in names if name in sheet]
    missing = [name for name in names if name not in sheet]
    if present and missing:
        raise GpufaceError(f"{sheet.path} has a column named {present[0]} but none named {missing[0]}")
    return not missing


def _read_labels(sheet: Sheet) -> Columns:
    _has_all(sheet, LANDMARKS)
    unlabelled = np.full(len(sheet), np.nan)
    labels = {name: sheet.numbers(name, allow_empty=True) if name in sheet else unlabelled for name in FACE_LABELS}
    for name, (low, high, unit) in RANGES.items():
        for row in np.flatnonzero((labels[name] < low) | (labels[name] > high)).tolist():
            raise sheet.error(row, f"{name} is {labels[name][row]:g}, but must be {low} to {high} {unit}")
    return labels


def _read_heads(sheet: Sheet, labels: Columns) -> HeadLabels | None:
    names = next((names for names in (BOX, HEAD_BOX) if _has_all(sheet, names)), None)
    if names is None:
        return None
    x, y, width, height = columns = [sheet.numbers(name, allow_empty=True) for name in names]
    boxes = np.stack(columns, axis=1)
    has_box = np.isfinite(x + y) & (width > 0) & (height > 0)
    is_blank = np.isnan(boxes).all(axis=1)
    for row in np.flatnonzero(~has_box & ~is_blank).tolist():
        raise sheet.error(row, "a box needs four numbers with w and h above 0, or none for no head")

    has_face_label = np.any([np.isfinite(column) for column in labels.values()], axis=0)
    is_labelled = has_box | ~has_face_label
    return HeadLabels(boxes, is_labelled) if is_labelled.any() else None


def _labelled_clips(sheet: Sheet, results: ResultFolder) -> list[LabelledClip]:
    rows_by_frame: dict[StoredClip, dict[int, int]] = defaultdict(dict)
    for row, (name, frame) in enumerate(zip(sheet.text("clip"), sheet.numbers("frame").tolist(), strict=True)):
        try:
            clip = results.clip(name)
        except GpufaceError as error:
            raise sheet.error(row, str(error)) from None
        if not clip.has_results:
            raise sheet.error(row, f"{clip.name!r} has no results: {clip.reason}")
        last = clip.frame_count - 1
        if frame != int(frame) or not 0 <= frame <= last:
            raise sheet.error(row, f"frame is {frame:g}, but {clip.name!r} has the frames 0 to {last}")
        earlier = rows_by_frame[clip].setdefault(int(frame), row)
        if earlier != row:
            raise sheet.error(row, f"frame {frame:g} of {clip.name!r} is labelled on line {sheet.lines[earlier]} too")
    return [
        LabelledClip(clip, rows=np.array(list(rows.values())), frames=np.array(list(rows)))
        for clip, rows in rows_by_frame.items()
    ]
