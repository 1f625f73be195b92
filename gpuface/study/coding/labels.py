"""Scores against labelled frames: Figures 3 (heads after each step) and 5 (cumulative errors) of Smith et al."""

import logging
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpuface.core.columns import ANGLES, GAPS, GAZE, HEAD_BOX, LANDMARK_X, LANDMARK_Y, Columns
from gpuface.core.errors import GpufaceError, VideoError, printable
from gpuface.core.progress import progress
from gpuface.sheets.sheet import Sheet
from gpuface.store.clip import StoredClip
from gpuface.store.folder import ResultFolder
from gpuface.store.tables import read_frames
from gpuface.study.coding.files import clips_in
from gpuface.study.coding.statistics import ratio
from gpuface.study.outputs import Report, Row

BOX = ("x", "y", "w", "h")
LANDMARKS = LANDMARK_X + LANDMARK_Y
FACE_LABELS = (*ANGLES, *GAZE, *GAPS, *LANDMARKS)
LABEL_COLUMNS = ("clip", "frame", "image", *BOX, *HEAD_BOX, *FACE_LABELS)
FACE_RESULTS = ("interocular_px", *ANGLES, *GAPS, *LANDMARKS)  # and GAZE, which older tables lack
RANGES = dict.fromkeys((*ANGLES, *GAZE), (-180, 180, "degrees")) | dict.fromkeys(GAPS, (0, 2, "interocular distances"))

INTEROCULAR_PX = 30  # gap errors are in pixels of a face this size, as the paper's are
ANGLE_LIMITS = {"pose": (ANGLES, 15), "gaze": (GAZE, 10)}  # the columns, and the limit in degrees; 15 is the paper's
GAP_LIMITS = {"eyelid gap": (GAPS[:2], 1.5), "mouth gap": (GAPS[2:], 4.5)}  # and the paper's limit in pixels
CURVE_LIMITS, CURVE_POINTS = 3, 91  # a curve runs to three times its limit

HEADS, ERRORS, CURVES, PLOT = "evaluation-heads.csv", "evaluation-errors.csv", "evaluation-curves.csv", "evaluation.png"

log = logging.getLogger(__name__)

LabelledFrames = dict[StoredClip, dict[int, int]]  # the sheet's row for each frame of each clip


def frame_labels(files: Sequence[Sheet | Path]) -> Sheet | None:
    """The sheet among these files that labels frames or pictures, or None if they all code spans."""
    for sheet in (file for file in files if isinstance(file, Sheet)):
        if ("frame" in sheet or "image" in sheet) and not ("start_s" in sheet and "kind" in sheet):
            if len(files) > 1:
                raise GpufaceError(f"{sheet.path} labels frames, and must be the only file of labels")
            return sheet
    return None


def score_labels(results: Path, sheet: Sheet, output: Path, min_overlap: float, with_steps: bool, device: str) -> str:
    """Score the output folder of `gpuface run`, or a table from `gpuface faces`. Return the text to print.

    The labels and the answers have a value for each row of the sheet, which is NaN where there is none.
    """
    of_clips = results.is_dir()
    if missing := [name for name in (("clip", "frame") if of_clips else ("image",)) if name not in sheet]:
        raise sheet.lacks(", ".join(missing))
    labels = _read_labels(sheet)
    has_face_label = np.any([np.isfinite(column) for column in labels.values()], axis=0)
    true_boxes = _read_boxes(sheet) if of_clips else None
    if true_boxes is None and not has_face_label.any():
        wanted = ", ".join([*(["x,y,w,h"] if of_clips else []), *ANGLES, *GAZE, *GAPS])
        raise GpufaceError(f"{sheet.path} labels nothing that can be scored: it needs {wanted}, or x_0 to y_67")

    frames = _labelled_frames(sheet, ResultFolder(results)) if of_clips else {}
    answers = {name: np.full(len(sheet), np.nan) for name in (*HEAD_BOX, *FACE_RESULTS, *GAZE)}
    for clip, rows in frames.items():
        for name, column in clip.frames((*HEAD_BOX, *FACE_RESULTS), optional=GAZE).items():
            answers[name][list(rows.values())] = column[list(rows)]
    if not of_clips:
        answers |= _answers_for_pictures(results, sheet)
    if others := [title for name, title in sheet.titles.items() if name not in LABEL_COLUMNS]:
        log.warning("Columns that are not scored: %s", printable(", ".join(others))[:200])

    report = Report(output, (HEADS, ERRORS, CURVES, PLOT), [sheet.path])
    # A row with no label at all says that there is no head.
    if true_boxes is not None and (tells_of_head := np.isfinite(true_boxes[:, 0]) | ~has_face_label).any():
        by_step = _boxes_of_steps(frames, device) if with_steps else {}
        stored = np.stack([np.arange(len(sheet)), *(answers[name] for name in HEAD_BOX)], axis=1)
        by_step["result"] = stored[np.isfinite(stored).all(axis=1)]
        scores = [_head_scores(step, boxes, true_boxes, tells_of_head, min_overlap) for step, boxes in by_step.items()]
        report.write_table(HEADS, scores)
        report.print_table(scores)
    if curves := [curve for curve in _error_curves(labels, answers) if len(curve.errors)]:
        _report_curves(report, curves)
    return report.finish()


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


def _read_boxes(sheet: Sheet) -> np.ndarray | None:
    """(row, 4), with NaN where a row has none. None if the sheet has no such columns."""
    names = next((names for names in (BOX, HEAD_BOX) if _has_all(sheet, names)), None)
    if names is None:
        return None
    boxes = np.stack([sheet.numbers(name, allow_empty=True) for name in names], axis=1)
    is_box = np.isfinite(boxes).all(axis=1) & (boxes[:, 2:] > 0).all(axis=1)
    for row in np.flatnonzero(~is_box & np.isfinite(boxes).any(axis=1)).tolist():
        raise sheet.error(row, "a box needs four numbers with w and h above 0, or none for no head")
    return boxes


def _labelled_frames(sheet: Sheet, results: ResultFolder) -> LabelledFrames:
    rows: LabelledFrames = defaultdict(dict)
    for row, (frame, clip) in enumerate(zip(sheet.numbers("frame").tolist(), clips_in(sheet, results), strict=True)):
        if not clip.has_results:
            raise sheet.error(row, f"{clip.name!r} has no results: {clip.reason}")
        last = clip.frame_count - 1
        if frame != int(frame) or not 0 <= frame <= last:
            raise sheet.error(row, f"frame is {frame:g}, but {clip.name!r} has the frames 0 to {last}")
        earlier = rows[clip].setdefault(int(frame), row)
        if earlier != row:
            raise sheet.error(row, f"frame {frame:g} of {clip.name!r} is labelled on line {sheet.lines[earlier]} too")
    return rows


def _answers_for_pictures(table: Path, sheet: Sheet) -> Columns:
    """Several faces in one picture are paired in the order of the two files."""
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
    return {name: column[places].astype(float) for name, column in columns.items()}


def _boxes_of_steps(frames: LabelledFrames, device: str) -> dict[str, np.ndarray]:
    """Find the heads again from the videos, each with the config and model that it was analysed with.

    Each step gives (box, 5): the sheet's row, and then x, y, width and height.
    """
    from gpuface.core.config import Config
    from gpuface.engine.pipeline import Engine

    found: dict[str, list[tuple[float, ...]]] = defaultdict(list)
    engine = None
    for clip, rows in progress(frames.items(), "head steps"):
        config = Config.model_validate({key: value for key, value in clip.config.items() if key != "events"})
        stream, segments = clip.info.get("stream"), clip.info.get("segments") or ()
        try:
            clip.check_source()
            engine = engine if engine and engine.config == config else Engine(config, device)
            if engine.model_hash != clip.model_hash:
                raise GpufaceError(f"{clip.name} was analysed with another model: run it again, or give --no-steps")
            steps = engine.head_steps(clip.source, fps=clip.frames_fps, stream=stream, segments=segments)
        except VideoError as error:
            raise GpufaceError(f"{clip.source}: {error}; --no-steps needs no video") from None
        for step, boxes in steps.items():
            found[step] += [(rows[frame], *box) for frame, *box in boxes.tolist() if frame in rows]
    return {step: np.reshape(boxes, (-1, 5)) for step, boxes in found.items()}


def _head_scores(step: str, boxes: np.ndarray, true_boxes: np.ndarray, counted: np.ndarray, min_overlap: float) -> Row:
    """Boxes on the labelled head count once a frame. Every other box in a `counted` row's frame is a false one."""
    rows = boxes[:, 0].astype(int)
    on_head = _intersection_over_union(boxes[:, 1:], true_boxes[rows]) >= min_overlap
    found, false = len(np.unique(rows[on_head])), int(np.sum(counted[rows] & ~on_head))
    heads = int(np.isfinite(true_boxes[:, 0]).sum())
    scores: Row = {"step": step, "found": found, "false": false, "missed": heads - found}
    return scores | {"precision": float(ratio(found, found + false)), "recall": float(ratio(found, heads))}


def _intersection_over_union(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of boxes (K, 4), pair by pair."""
    first_corner, first_size = np.split(first, 2, axis=1)
    second_corner, second_size = np.split(second, 2, axis=1)
    low = np.maximum(first_corner, second_corner)
    high = np.minimum(first_corner + first_size, second_corner + second_size)
    shared = (high - low).clip(min=0).prod(axis=1)
    return shared / (first_size.prod(axis=1) + second_size.prod(axis=1) - shared)


class ErrorCurve(NamedTuple):
    quantity: str
    source: str
    unit: str
    limit: float
    errors: np.ndarray  # the size of one for each label; NaN where there is no answer

    def share_within(self, limits: np.ndarray | float) -> np.ndarray:
        return np.sort(self.errors).searchsorted(limits, "right") / len(self.errors)


def _error_curves(labels: Columns, answers: Columns) -> Iterator[ErrorCurve]:
    """A gap with no label of its own takes that of the labelled landmarks."""
    for source, (names, degrees) in ANGLE_LIMITS.items():
        for name in names:
            errors = np.abs((answers[name] - labels[name] + 180) % 360 - 180)
            yield ErrorCurve(name.replace("_", " "), source, "degrees", degrees, errors[np.isfinite(labels[name])])

    marked_px = _landmark_gaps(labels)
    is_labelled = {gap: np.isfinite(labels[gap]) | np.isfinite(marked_px[gap]) for gap in GAPS}
    if not np.any(list(is_labelled.values())):
        return
    interocular = answers["interocular_px"]
    truth = {gap: np.where(np.isfinite(labels[gap]), labels[gap], marked_px[gap] / interocular) for gap in GAPS}
    from_landmarks = {gap: pixels / interocular for gap, pixels in _landmark_gaps(answers).items()}
    for quantity, (gaps, pixels) in GAP_LIMITS.items():
        for source, given in (("gap columns", answers), ("landmarks", from_landmarks)):
            differences = np.concatenate([(given[gap] - truth[gap])[is_labelled[gap]] for gap in gaps])
            yield ErrorCurve(quantity, source, "px", pixels, INTEROCULAR_PX * np.abs(differences))


def _landmark_gaps(columns: Columns) -> Columns:
    """In pixels."""
    points = np.array([[columns[name] for name in names] for names in (LANDMARK_X, LANDMARK_Y)]).T  # (row, 68, 2)
    if np.isnan(points).all():
        return dict.fromkeys(GAPS, np.full(len(points), np.nan))

    import torch

    from gpuface.core.geometry import landmark_gaps

    return dict(zip(GAPS, landmark_gaps(torch.from_numpy(points)).numpy().T, strict=True))


def _report_curves(report: Report, curves: list[ErrorCurve]) -> None:
    """A row and a line for each curve, and a panel for each quantity."""
    from gpuface.study.figures import new_panels

    quantities = list(dict.fromkeys(curve.quantity for curve in curves))
    figure, panels = new_panels(len(quantities), across=3)
    rows, points = [], []
    for curve in curves:
        known = curve.errors[np.isfinite(curve.errors)]
        named: Row = {"quantity": curve.quantity, "from": curve.source}
        row = named | {"unit": curve.unit, "labels": len(curve.errors), "answered": len(known) / len(curve.errors)}
        row["median_error"] = float(np.median(known)) if len(known) else None
        rows.append(row | {"limit": float(curve.limit), "within_limit": float(curve.share_within(curve.limit))})
        errors = np.linspace(0, CURVE_LIMITS * curve.limit, CURVE_POINTS)
        shares = curve.share_within(errors)
        points += [named | {"error": error, "share_within": share} for error, share in zip(errors, shares, strict=True)]

        axes = panels[quantities.index(curve.quantity)]
        axes.plot(errors, 100 * shares, label=f"{curve.source} ({row['answered']:.0%} answered)")
        axes.axvline(curve.limit, color="gray", linestyle=":", linewidth=1)
        unit = f"px at {INTEROCULAR_PX} px between the eyes" if curve.unit == "px" else curve.unit
        axes.set_title(f"{curve.quantity.capitalize()}, {len(curve.errors):,} labels")
        axes.set(xlabel=f"Error, {unit}", xlim=(0, errors[-1]), ylabel="% of labels within", ylim=(0, 101))
        axes.grid(alpha=0.3)
        axes.legend(loc="lower right")
    report.print_table(rows)
    report.write_table(ERRORS, rows)
    report.write_table(CURVES, points)
    report.write_figure(PLOT, figure)
