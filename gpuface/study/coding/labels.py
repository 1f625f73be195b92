"""Scores against labelled frames: Figures 3 (heads after each step) and 5 (cumulative errors) of Smith et al."""

import logging
from collections import defaultdict, deque
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gpuface.core.columns import ANGLES, GAPS, GAZE, HEAD_BOX, LANDMARK_X, LANDMARK_Y, Columns
from gpuface.core.errors import GpufaceError, VideoError, printable
from gpuface.core.progress import progress
from gpuface.sheets.sheet import Sheet
from gpuface.store.clip import StoredClip
from gpuface.store.folder import ResultFolder
from gpuface.store.tables import read_frames
from gpuface.study.coding.statistics import ratio
from gpuface.study.outputs import Report, Row

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from gpuface.engine.pipeline import Engine


BOX = ("x", "y", "w", "h")
LANDMARKS = LANDMARK_X + LANDMARK_Y
FACE_LABELS = (*ANGLES, *GAZE, *GAPS, *LANDMARKS)
LABEL_COLUMNS = ("clip", "frame", "image", *BOX, *HEAD_BOX, *FACE_LABELS)
FACE_RESULTS = ("interocular_px", *ANGLES, *GAPS, *LANDMARKS)  # and GAZE, which older tables lack
MAX_GAP = 2  # interocular distances; a label above it is in pixels
RANGES = dict.fromkeys((*ANGLES, *GAZE), (-180, 180, "degrees")) | dict.fromkeys(
    GAPS, (0, MAX_GAP, "interocular distances")
)

STEPS = ("detection", "elimination", "tracking")
RESULT = "result"

INTEROCULAR_PX = 30  # gap errors are in pixels of a face this size, as the paper's are
POSE_LIMIT_DEG = 15  # the paper's for yaw
GAZE_LIMIT_DEG = 10
# The columns of each gap, and the paper's limit in pixels.
GAP_QUANTITIES = {
    "eyelid gap": (("right_eye_gap", "left_eye_gap"), 1.5),
    "mouth gap": (("mouth_gap",), 4.5),
}
CURVE_LIMITS = 3  # a curve runs to this many times its limit
CURVE_POINTS = 91

HEADS = "evaluation-heads.csv"
ERRORS = "evaluation-errors.csv"
CURVES = "evaluation-curves.csv"
PLOT = "evaluation.png"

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


@dataclass(frozen=True)
class Boxes:
    rows: np.ndarray  # (K,) the row of the labels for each box's frame
    boxes: np.ndarray  # (K, 4) x, y, width, height


@dataclass(frozen=True)
class HeadScore:
    """Boxes on the labelled head count once a frame. Every other box in a labelled frame is a false one."""

    step: str
    found: int
    false: int
    missed: int


def score_heads(pairs: Pairs, min_overlap: float, with_steps: bool, device: str) -> list[HeadScore]:
    """The last score is that of the stored tables. The steps before it are found again from the videos."""
    if pairs.heads is None:
        return []
    by_step = _boxes_of_steps(pairs, device) if with_steps else {}
    stored = np.stack([pairs.results[name] for name in HEAD_BOX], axis=1)
    rows = np.flatnonzero(np.isfinite(stored).all(axis=1))
    by_step[RESULT] = Boxes(rows, stored[rows])
    return [_score(step, boxes, pairs.heads, min_overlap) for step, boxes in by_step.items()]


def _score(step: str, answers: Boxes, labels: HeadLabels, min_overlap: float) -> HeadScore:
    on_head = _intersection_over_union(answers.boxes, labels.boxes[answers.rows]) >= min_overlap
    found = len(np.unique(answers.rows[on_head]))
    false = np.count_nonzero(labels.is_labelled[answers.rows] & ~on_head)
    heads = np.count_nonzero(np.isfinite(labels.boxes).all(axis=1))
    return HeadScore(step, found, int(false), int(heads) - found)


def _intersection_over_union(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of boxes (K, 4), pair by pair."""
    first_corner, first_size = np.split(first, 2, axis=1)
    second_corner, second_size = np.split(second, 2, axis=1)
    low = np.maximum(first_corner, second_corner)
    high = np.minimum(first_corner + first_size, second_corner + second_size)
    shared = (high - low).clip(min=0).prod(axis=1)
    return shared / (first_size.prod(axis=1) + second_size.prod(axis=1) - shared)


def _boxes_of_steps(pairs: Pairs, device: str) -> dict[str, Boxes]:
    rows: dict[str, list[np.ndarray]] = {step: [] for step in STEPS}
    boxes: dict[str, list[np.ndarray]] = {step: [] for step in STEPS}
    engine = None
    for labelled in progress(pairs.clips, "head steps"):
        engine = _engine_for(labelled.clip, engine, device)
        row_of_frame = dict(zip(labelled.frames.tolist(), labelled.rows.tolist(), strict=True))
        for step, found in _head_steps(labelled.clip, engine).items():
            frames, found_boxes = found[:, 0].astype(int), found[:, 1:]
            is_labelled = np.isin(frames, labelled.frames)
            rows[step].append(np.array([row_of_frame[frame] for frame in frames[is_labelled].tolist()], int))
            boxes[step].append(found_boxes[is_labelled])
    return {step: Boxes(np.concatenate(rows[step]), np.concatenate(boxes[step])) for step in STEPS}


def _head_steps(clip: StoredClip, engine: "Engine") -> dict[str, np.ndarray]:
    try:
        clip.check_source()
        return engine.head_steps(
            clip.source, fps=clip.frames_fps, stream=clip.info.get("stream"), segments=clip.info.get("segments") or ()
        )
    except VideoError as error:
        raise GpufaceError(f"{clip.source}: {error}; --no-steps needs no video") from None


def _engine_for(clip: StoredClip, last: "Engine | None", device: str) -> "Engine":
    """With the config and model that the clip was analysed with."""
    from gpuface.core.config import Config
    from gpuface.engine.pipeline import Engine

    config = Config.model_validate({key: value for key, value in clip.config.items() if key != "events"})
    engine = last if last and last.config == config else Engine(config, device)
    if engine.model_hash != clip.model_hash:
        raise GpufaceError(f"{clip.name} was analysed with another model: run it again, or give --no-steps")
    return engine


@dataclass(frozen=True)
class ErrorCurve:
    quantity: str
    source: str
    unit: str
    limit: float
    errors: np.ndarray  # one for each label, sorted; infinite where there is no answer

    @property
    def answered(self) -> float:
        return float(np.isfinite(self.errors).mean())

    @property
    def median(self) -> float | None:
        """Among the answers."""
        return float(np.median(self.errors[np.isfinite(self.errors)])) if self.answered else None

    def share_within(self, limits: np.ndarray | float) -> np.ndarray:
        return np.searchsorted(self.errors, limits, "right") / len(self.errors)

    def points(self) -> tuple[np.ndarray, np.ndarray]:
        """Errors, and the share of all labels within each."""
        errors = np.linspace(0, CURVE_LIMITS * self.limit, CURVE_POINTS)
        return errors, self.share_within(errors)


def error_curves(pairs: Pairs) -> list[ErrorCurve]:
    """Of each quantity that has labels."""
    curves = [_angle_curve(pairs, name, "pose", POSE_LIMIT_DEG) for name in ANGLES]
    curves += [_angle_curve(pairs, name, "gaze", GAZE_LIMIT_DEG) for name in GAZE]
    curves += _gap_curves(pairs.labels, pairs.results)
    return [curve for curve in curves if len(curve.errors)]


def _angle_curve(pairs: Pairs, name: str, source: str, limit: float) -> ErrorCurve:
    labels = pairs.labels[name]
    differences = (pairs.results[name] - labels + 180) % 360 - 180
    errors = _sorted_errors(differences[np.isfinite(labels)])
    return ErrorCurve(name.replace("_", " "), source, "degrees", limit, errors)


def _gap_curves(labels: Columns, results: Columns) -> list[ErrorCurve]:
    """A gap with no label of its own takes that of the labelled landmarks."""
    marked_px = _landmark_gaps(labels)
    is_labelled = {gap: np.isfinite(labels[gap]) | np.isfinite(marked_px[gap]) for gap in GAPS}
    if not np.any(list(is_labelled.values())):
        return []
    interocular = results["interocular_px"]
    truth = {gap: np.where(np.isfinite(labels[gap]), labels[gap], marked_px[gap] / interocular) for gap in GAPS}
    from_landmarks = {gap: pixels / interocular for gap, pixels in _landmark_gaps(results).items()}

    curves = []
    for quantity, (gaps, limit) in GAP_QUANTITIES.items():
        for source, answers in (("gap columns", results), ("landmarks", from_landmarks)):
            differences = np.concatenate([(answers[gap] - truth[gap])[is_labelled[gap]] for gap in gaps])
            curves.append(ErrorCurve(quantity, source, "px", limit, _sorted_errors(INTEROCULAR_PX * differences)))
    return curves


def _sorted_errors(differences: np.ndarray) -> np.ndarray:
    return np.sort(np.where(np.isnan(differences), np.inf, np.abs(differences)))


def _landmark_gaps(columns: Columns) -> Columns:
    """In pixels."""
    x = np.stack([columns[name] for name in LANDMARK_X], axis=1)
    y = np.stack([columns[name] for name in LANDMARK_Y], axis=1)
    if np.isnan(x).all():
        return dict.fromkeys(GAPS, np.full(len(x), np.nan))

    import torch

    from gpuface.core.geometry import landmark_gaps

    gaps = landmark_gaps(torch.from_numpy(np.stack([x, y], axis=2))).numpy()  # (N, 3)
    return dict(zip(GAPS, gaps.T, strict=True))


def report_labels(folder: Path, pairs: Pairs, labels: Path, min_overlap: float, with_steps: bool, device: str) -> str:
    """Write the tables and the plot, and return the main figures as text."""
    report = Report(folder, (HEADS, ERRORS, CURVES, PLOT), [labels])
    heads, curves = score_heads(pairs, min_overlap, with_steps, device), error_curves(pairs)
    for name, rows in ((HEADS, list(map(_head_row, heads))), (ERRORS, list(map(_error_row, curves)))):
        report.write_table(name, rows)
        report.print_table(rows)
    report.write_table(CURVES, [row for curve in curves for row in _curve_rows(curve)])
    if curves:
        report.write_figure(PLOT, lambda: _plot(curves))
    return report.finish()


def _head_row(score: HeadScore) -> Row:
    precision = float(ratio(score.found, score.found + score.false))
    recall = float(ratio(score.found, score.found + score.missed))
    return vars(score) | {"precision": precision, "recall": recall}


def _error_row(curve: ErrorCurve) -> Row:
    return {
        "quantity": curve.quantity,
        "from": curve.source,
        "unit": curve.unit,
        "labels": len(curve.errors),
        "answered": curve.answered,
        "median_error": curve.median,
        "limit": float(curve.limit),
        "within_limit": float(curve.share_within(curve.limit)),
    }


def _curve_rows(curve: ErrorCurve) -> list[Row]:
    return [
        {"quantity": curve.quantity, "from": curve.source, "error": error, "share_within": share}
        for error, share in zip(*curve.points(), strict=True)
    ]


def _plot(curves: list[ErrorCurve]) -> "Figure":
    from gpuface.study.figures import new_panels

    quantities = list(dict.fromkeys(curve.quantity for curve in curves))
    figure, panels = new_panels(len(quantities), across=3)
    for curve in curves:
        axes = panels[quantities.index(curve.quantity)]
        errors, shares = curve.points()
        axes.plot(errors, 100 * shares, label=f"{curve.source} ({curve.answered:.0%} answered)")
        axes.axvline(curve.limit, color="gray", linestyle=":", linewidth=1)
        unit = f"px at {INTEROCULAR_PX} px between the eyes" if curve.unit == "px" else curve.unit
        axes.set_title(f"{curve.quantity.capitalize()}, {len(curve.errors):,} labels")
        axes.set(xlabel=f"Error, {unit}", xlim=(0, CURVE_LIMITS * curve.limit))
        axes.set(ylabel="% of labels within", ylim=(0, 101))
        axes.grid(alpha=0.3)
        axes.legend(loc="lower right")
    return figure
