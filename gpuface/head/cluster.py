"""Spurious face elimination by DBSCAN and a Mahalanobis gate (Smith et al., Step 1.2)."""

from typing import NamedTuple

import numpy as np

from gpuface.core.columns import BOX_INTEROCULARS
from gpuface.core.config import HeadSettings
from gpuface.core.types import Heads
from gpuface.head.people import SAME_PLACE, Detections

PAPER_HEAD_PX = 30 * BOX_INTEROCULARS  # the head size for which the paper gives its radius
PAPER_RATE = 15.0  # and its detections a second
CLUSTER_SHARE = 0.1  # of the frames with a detection, up to `cluster_points`
MIN_SPREAD = 0.05  # head sizes; a driver who sits still would otherwise have a gate of a pixel
MAX_STEP_S = 1.0  # between two detections of a head that moves
NOISE = -1  # the cluster number of a point that is in none


class Eliminated(NamedTuple):
    """The detections that are left. Together they hold at most one for each frame."""

    kept: Detections  # the driver's
    strays: Detections  # in the other frames, those that belong to nobody else


def dbscan(points: np.ndarray, radius: float, min_points: int) -> np.ndarray:
    """Returns cluster numbers (K,) for points (K, D). Importing scikit-learn's would add a second to each run."""
    near = np.sum([np.square(axis[:, None] - axis) for axis in points.T], 0) <= radius**2  # (K, K)
    is_core = near.sum(1) >= min_points
    labels = np.full(len(points), NOISE)
    while (seeds := np.flatnonzero(is_core & (labels == NOISE))).size:
        number = labels.max() + 1
        reached = seeds[:1]
        while reached.size:
            labels[reached] = number
            cores = reached[is_core[reached]]
            reached = np.flatnonzero(near[cores].any(0) & (labels == NOISE))
    return labels


def mahalanobis(heads: Heads, min_spread: float) -> np.ndarray:
    """Returns each head's distance from the mean of them all, in place and size."""
    points = np.c_[heads.centre, heads.size]
    centred = points - points.mean(0)
    covariance = centred.T @ centred / len(points) + min_spread**2 * np.eye(3)
    return np.sqrt((centred @ np.linalg.inv(covariance) * centred).sum(1))


def eliminate(found: Detections, seats: Heads, rate: float, settings: HeadSettings) -> Eliminated:
    """Keeps the clusters of detections at the driver's seats. `rate` is the number of frames searched each second."""
    if not len(found):
        return Eliminated(found, found)
    size = np.median(found.heads.size)
    labels = _clusters(found, size, rate, settings)
    likeness = found.score * np.exp(-np.square(found.heads.distance_to_nearest(seats)))
    clustered = labels != NOISE
    cluster_likeness = np.bincount(labels[clustered], likeness[clustered])

    is_driver = np.zeros(len(found), bool)
    is_other = np.zeros(len(found), bool)
    for number in np.argsort(-cluster_likeness, kind="stable"):
        rows = np.flatnonzero(labels == number)
        beside_driver = np.isin(found.frame[rows], found.frame[is_driver]).sum()
        if beside_driver > min(len(rows), is_driver.sum()) / 4:  # nobody is in two places at once
            is_other[rows] = True
        elif found.heads[rows].median().distance_to(seats).min() < SAME_PLACE:
            is_driver[rows] = mahalanobis(found.heads[rows], MIN_SPREAD * size) <= settings.mahalanobis
    is_stray = ~is_other & ~np.isin(found.frame, found.frame[is_driver])
    return Eliminated(*(_best_of_each_frame(found[rows], likeness[rows]) for rows in (is_driver, is_stray)))


def reachable(kept: Detections, strays: Detections, times: np.ndarray) -> Detections:
    """Returns the strays that the driver's detections lead to in small steps, as when the head leaves its cluster."""
    both = kept.followed_by(strays)
    is_soon = np.abs(times[strays.frame, None] - times[both.frame]) <= MAX_STEP_S  # (strays, both)
    is_step = is_soon & (strays.heads[:, None].distance_to(both.heads) < SAME_PLACE)
    is_reached = np.zeros(len(strays), bool)
    while True:
        is_next = is_step[:, np.r_[np.ones(len(kept), bool), is_reached]].any(1)
        if (is_next == is_reached).all():
            return strays[is_reached]
        is_reached = is_next


def _clusters(found: Detections, size: float, rate: float, settings: HeadSettings) -> np.ndarray:
    # Between sparser detections a head wanders farther, as the root of the time.
    wander = np.clip(PAPER_RATE / rate, 1, 4) ** 0.5
    radius = settings.cluster_radius_px * size / PAPER_HEAD_PX * wander
    frames = len(np.unique(found.frame))
    min_points = int(np.clip(CLUSTER_SHARE * frames, 2, max(settings.cluster_points, 2)))
    return dbscan(found.heads.centre, radius, min_points)


def _best_of_each_frame(found: Detections, likeness: np.ndarray) -> Detections:
    ranked = found[np.argsort(-likeness, kind="stable")]
    _, firsts = np.unique(ranked.frame, return_index=True)
    return ranked[firsts]
