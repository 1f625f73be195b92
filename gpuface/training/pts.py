"""Faces labelled in iBUG's .pts format, and what their 68 points say about pose and size."""

import re
from pathlib import Path

import cv2
import numpy as np
import torch

from gpuface.core.errors import GpufaceError
from gpuface.core.geometry import angles_from_rotation, landmark_gaps, rotation_from_rows
from gpuface.sheets.rows import read_text

INTEROCULAR_PX = 40  # larger faces are reduced to this
CROP_INTEROCULARS = 4
MIN_INTEROCULAR_PX = 8
MAX_MISFIT = 0.2  # mean distance from the best exemplars, in interocular distances
NEAREST = 20
# People mark the jaw along the face's outline, which leaves the bone on the far side; the chin stays put.
_FITTED = [7, 8, 9, *range(17, 68)]


def read_pts(path: Path) -> np.ndarray:
    """Reads the points (68, 2) in pixels counted from 0. The file counts from 1."""
    points: list[list[float]] = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        text = line.partition("#")[0].strip().strip("{};,").strip()
        if not text or text.startswith("```") or (not points and not re.match(r"[-+.]?\d", text)):
            continue
        # With another separator between them, a comma inside a number is its decimal mark.
        cells = re.split(r"\s*[;,]\s+|\s*;\s*|\s+,?", text)
        try:
            x, y = (float(cell.replace(",", ".")) for cell in (cells if len(cells) > 1 else text.split(",")))
        except ValueError:
            x = y = np.nan
        if not abs(x) + abs(y) < 1e6:
            raise GpufaceError(f"{path}, line {number}: {text[:40]!r} is not a point such as 120.5 88.0")
        points.append([x - 1, y - 1])
    if len(points) != 68:
        raise GpufaceError(f"{path} has {len(points)} points, but needs the 68 of the iBUG layout")
    return np.array(points, np.float32)


def fit_face(points: np.ndarray, exemplars: torch.Tensor, path: Path) -> tuple[np.ndarray, float, np.ndarray]:
    """Angles (3,), interocular distance and landmarks (68, 2) with the far jaw on the bone, by the best `exemplars`."""
    shapes = exemplars - exemplars[:, _FITTED].mean(1, keepdim=True)
    centre = points[_FITTED].mean(0)
    inner = shapes[:, _FITTED]
    seen = torch.from_numpy(points[_FITTED] - centre)
    least_squares = torch.linalg.solve(inner.mT @ inner, inner.mT @ seen).mT
    rotations, scales = rotation_from_rows(least_squares)
    cameras = scales[:, None, None] * rotations[:, :2]
    projected = shapes @ cameras.mT
    misfits = (projected[:, _FITTED] - seen).norm(dim=-1).mean(1)
    misfits, best = misfits.topk(min(NEAREST, len(shapes)), largest=False)
    rotation, scale = rotation_from_rows(cameras[best].mean(0))
    angles = angles_from_rotation(rotation).numpy()
    interocular = float(scale)
    if interocular < MIN_INTEROCULAR_PX:
        raise GpufaceError(f"{path}: the eyes are under {MIN_INTEROCULAR_PX} px apart; the points must be in pixels")
    # A face with left and right swapped fits well, seen from behind.
    if not misfits.mean() < MAX_MISFIT * interocular or abs(angles[0]) > 110:
        raise GpufaceError(
            f"{path}: the points are not a face in the iBUG order, which starts at the left of the picture"
        )
    far = slice(0, 7) if angles[0] > 0 else slice(10, 17)
    on_bone = projected[best].mean(0).numpy() + centre
    share = np.clip((abs(angles[0]) - 10) / 20, 0, 1)  # from 10° to 30° of yaw
    landmarks = points.copy()
    landmarks[far] += share * (on_bone[far] - points[far])
    return angles, interocular, landmarks


def trusted_gaps(landmarks: np.ndarray, interocular: float, yaw: float) -> np.ndarray:
    """Returns the gaps (3,) in interocular distances, with NaN for a part that is turned too far away."""
    gaps = landmark_gaps(torch.from_numpy(landmarks)).numpy() / interocular
    return np.where([-55 < yaw < 35, -35 < yaw < 55, abs(yaw) < 55], gaps, np.nan)


def cut_face(
    picture: np.ndarray, landmarks: np.ndarray, interocular: float, path: Path
) -> tuple[np.ndarray, np.ndarray, float]:
    """The face with some surroundings, reduced if large, and its landmarks and interocular distance there."""
    size = np.array(picture.shape[::-1])
    if ((landmarks < -0.5) | (landmarks > size - 0.5)).any(1).mean() > 0.3:
        raise GpufaceError(
            f"{path}: the points lie outside their picture of {size[0]}×{size[1]}; was it resized or turned?"
        )
    centre = (landmarks.min(0) + landmarks.max(0)) / 2
    half = CROP_INTEROCULARS * interocular / 2
    low = np.clip((centre - half).round().astype(int), 0, size)
    high = np.clip((centre + half).round().astype(int), 0, size)
    scale = min(INTEROCULAR_PX / interocular, 1)
    part = picture[low[1] : high[1], low[0] : high[0]]
    crop = cv2.resize(part, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return crop, (landmarks - low + 0.5) * scale - 0.5, interocular * scale
