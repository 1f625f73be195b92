"""Clustering, tracking and seating on made-up numbers."""

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import DBSCAN

from gpuface import Config
from gpuface.core.types import Faces, Heads
from gpuface.engine.follow import Followed
from gpuface.head.detect import dbscan, eliminate, reachable
from gpuface.head.people import Detections
from gpuface.head.track import is_motionless, search_reach, track

rngs = st.integers(0, 2**31).map(np.random.default_rng)
DRIVER, PASSENGER = np.array([300.0, 100, 75]), np.array([120.0, 110, 60])


def heads_of(rows):
    """From rows of x, y and size."""
    rows = np.array(rows, float).reshape(-1, 3)
    return Heads(rows[:, :2], rows[:, 2])


@given(rngs, st.integers(1, 80), st.floats(0.3, 3), st.integers(1, 8))
def test_dbscan_is_scikit_learns(rng, count, radius, least):
    points = rng.uniform(0, 12, (count, 2))
    assert dbscan(points, radius, least).tolist() == DBSCAN(radius, min_samples=least).fit_predict(points).tolist()


@given(rngs)
def test_spurious_faces_go_and_the_driver_stays(rng):
    frames = np.arange(200)
    driver = DRIVER + rng.normal(0, (4, 4, 1), (200, 3))
    poster = DRIVER + np.array([90, 0, 0]) + rng.normal(0, 1, (100, 3))
    flukes = DRIVER + np.c_[rng.uniform(-400, -60, (10, 2)), np.zeros(10)]
    found = Detections(
        np.r_[frames, frames[::2], np.arange(200, 210)], heads_of(np.r_[driver, poster, flukes]), np.ones(310)
    )
    kept, strays = eliminate(found, heads_of(DRIVER), 15, Config("paper").head)
    assert len(kept.frame) > 190 and np.abs(kept.heads.centre - DRIVER[:2]).max() < 20
    assert set(range(200, 210)) <= set(strays.frame) and strays.heads.centre[:, 0].max() < 340


@given(rngs)
def test_repeated_detections_leave_the_best(rng):
    heads = np.r_[DRIVER + rng.normal(0, 2, (6, 3)), PASSENGER[None]]
    found = Detections(np.r_[0, 0, 0, 1, 1, 1, 0], heads_of(heads), scores := rng.random(7)).distinct()
    assert sorted(found.score) == sorted([scores[:3].max(), scores[3:6].max(), scores[6]])


def moving_blob(rng, path):
    blob = cv2.resize(rng.integers(0, 256, (6, 6), np.uint8), (80, 80), interpolation=cv2.INTER_CUBIC)
    moves = [np.c_[np.eye(2), centre - 39.5] for centre in path]
    return torch.from_numpy(np.stack([cv2.warpAffine(blob, move, (240, 240)) for move in moves]))


@given(rngs, st.integers(0, 24))
def test_tracking_runs_both_ways_from_one_detection(rng, known):
    path = 120 + rng.normal(0, 3, (25, 2)).cumsum(0)
    heads = np.full((25, 3), np.nan)
    heads[known] = (*path[known], 64)
    tracked, scores = track(moving_blob(rng, path), np.arange(25) / 15, heads_of(heads), longest_s=9)
    assert np.abs(tracked.centre - path).max() < 10  # it drifts, by under a sixth of the head
    assert np.isnan(scores[known]) and np.nanmin(scores) > 0.8


@pytest.mark.parametrize("end", ["cut", "hole", "time"])
def test_a_track_ends(end):
    rng, times, heads = np.random.default_rng(0), np.arange(20) / 15, np.full((20, 3), np.nan)
    frames, heads[0] = moving_blob(rng, np.full((20, 2), 120)), (120, 120, 64)
    frames[10:] *= end != "cut"
    times[10:] += 2 * (end == "hole")
    tracked, _ = track(frames, times, heads_of(heads), longest_s=0.62 if end == "time" else 9)
    assert tracked.known.tolist() == [True] * 10 + [False] * 10


def test_the_search_region_follows_the_measured_displacements():
    calm, lively = (
        DRIVER + np.random.default_rng(0).normal(0, (step, step, 0), (50, 3)).cumsum(0) for step in (0.5, 5)
    )
    assert search_reach(heads_of(calm)) + 3 <= search_reach(heads_of(lively))


def test_strays_count_only_where_the_head_has_moved_to_them():
    kept = Detections(np.array([0]), heads_of(DRIVER), np.ones(1))
    leaning = DRIVER + np.outer([30, 60, 90], (1, 0, 0))
    strays = Detections(np.array([5, 10, 15, 16, 50]), heads_of([*leaning, PASSENGER, leaning[-1]]), np.ones(5))
    assert reachable(kept, strays, np.arange(60) / 15).frame.tolist() == [5, 10, 15]


def test_a_head_rest_is_motionless_and_a_head_is_not():
    rng = np.random.default_rng(0)
    frames = moving_blob(rng, 170 + rng.normal(0, 3, (20, 2))) + moving_blob(rng, np.full((20, 2), 60))
    found = Detections(np.array([3, 3]), heads_of([(170, 170, 64), (60, 60, 64)]), np.ones(2))
    assert is_motionless(frames, found).tolist() == [False, True]


@pytest.mark.parametrize(
    ("ending", "is_kept"),
    [
        ([92] * 2, False),
        ([92] * 20, False),
        ([-10] * 2, False),  # an ear, taken for a face from the front
        ([np.nan, -100, -95], True),
        ([np.nan] * 5 + [-10] * 20, True),  # the head has come back, in poor light
    ],
)
def test_a_hard_turn_does_not_flip_as_the_face_is_lost(ending, is_kept):
    yaws = np.r_[np.linspace(0, -90, 10), ending]
    faces, followed = Faces.unknown(len(yaws)), Followed.unknown(len(yaws))
    faces.angles[:, 0], faces.probability[:], faces.pose_confidence[:] = yaws, 0.95, [1] * 6 + [0.6] * (len(yaws) - 6)
    followed.add(np.flatnonzero(np.isfinite(yaws)), faces[np.isfinite(yaws)])
    followed.drop_false_faces(np.arange(len(yaws)) / 15)
    assert followed.faces.known[:10].all()
    assert followed.faces.known[10:].tolist() == (np.isfinite(ending) & is_kept).tolist()
