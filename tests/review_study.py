"""A small made-up study with a review page, to judge in."""

import shutil

import pytest
from stored_trips import gpuface, store
from trips import Trip

TRIP, OTHER = "car/trip.mp4", "other.mp4"
ZONES = "[zones]\nmirror = { yaw = [15, 50], pitch = [-15, 15] }\nlap = { yaw = [-15, 15], pitch = [15, 60] }\n"


def store_study(folder, seed=0):
    """The trip has a blink, a long closure, a glance, a yawn and a look, in that order."""
    trip = Trip(20, seed=seed).close_eyes(1, 1.2).close_eyes(3, 4.5).glance(6, 7, yaw=30).open_mouth(9, 12)
    store(folder, TRIP, trip.turn(15, 18, yaw=25).columns())
    other = Trip(12, seed=seed + 1).turn(4, 8, yaw=-65).lose_face(5, 7).set(["pose_confidence"], 9.5, 11, 0.3)
    store(folder, OTHER, other.columns())
    (config := folder.with_suffix(".toml")).write_text(ZONES)
    gpuface("events", folder, "--config", config)
    gpuface("review", folder, status=1)  # as the videos are gone
    return folder


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return store_study(tmp_path_factory.mktemp("review") / "out")


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "out")
