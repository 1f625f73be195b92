"""Cumulative errors of angles and gaps: Figure 5 of Smith et al."""

from dataclasses import dataclass

import numpy as np

from gpuface.core.columns import ANGLES, GAPS, GAZE, LANDMARK_X, LANDMARK_Y, Columns
from gpuface.study.coding.labels import Pairs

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
