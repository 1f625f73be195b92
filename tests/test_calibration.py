"""Forward and the open gap: of a trip, of its stretches, and of a pool of clips."""

import json
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from stored_trips import gpuface, store
from trip_results import findings, kinds, spans
from trips import EYES, Trip, near

from gpuface import Config
from gpuface.behaviour.findings import find

pytestmark = pytest.mark.filterwarnings("error")


def test_a_clip_mostly_asleep_keeps_the_open_gap():
    found = findings(Trip(60).close_eyes(3, 61).turn(4, 61, pitch=35))
    assert found.trip["open_gap"] == pytest.approx(0.1, abs=0.01)
    assert found.direction() == pytest.approx((-20, 10), abs=2)
    assert found.trip["perclos"] == pytest.approx(0.95, abs=0.01)
    assert found.trip["attend_empty_share"] == pytest.approx(55 / 60, abs=0.01)


def test_a_clip_wholly_asleep_is_judged_against_a_narrow_eye_and_flagged():
    found = findings(Trip(10).close_eyes(-1, 11))
    assert (found.trip["open_gap"], found.trip["perclos"], found.trip["sleeps"]) == (None, 1, 1)
    assert found.flags == ["short_clip", "no_forward", "no_open_gap"]


@pytest.mark.parametrize("share", [0.55, 0.8])
def test_a_clip_mostly_turned_away_keeps_forward(share):
    trip = Trip(10).turn(1, 1 + 10 * share, yaw=66, pitch=0)
    assert findings(trip).direction() == pytest.approx((-20, 10), abs=2)
    assert spans(trip, "head_off_road") == near((1, 1 + 10 * share))


@pytest.mark.parametrize(
    "trip", [Trip(10, forward=(70, 0)), Trip(10).turn(5, 11, yaw=20), Trip(10).turn(1.5, 11, yaw=48), Trip(0.5)]
)
def test_an_ambiguous_forward_is_null_until_given(trip):
    found = findings(trip)
    assert found.direction() == (None, None)
    assert [found.trip[name] for name in ("road_centre_share", "looks_away", "glances", "attend_min_s")] == [None] * 4
    assert findings(trip, forward=(-20, 10)).trip["direction_seen_s"] == found.trip["video_s"]


def test_a_long_trip_shows_where_forward_is_for_any_camera():
    trip = Trip(600, forward=(-62, 25)).turn(100, 120, yaw=0, pitch=0)
    assert findings(trip).direction() == pytest.approx((-62, 25), abs=1)
    assert spans(trip, "head_off_road") == near((100, 120))


@settings(max_examples=40)
@given(at=st.integers(25, 95), degrees=st.integers(18, 40), bearing=st.floats(0, 6.3))
def test_a_knocked_camera_is_calibrated_again_and_looks_are_found_on_both_sides(at, degrees, bearing):
    trip = Trip(120, forward=(0, 0)).turn(10, 12, yaw=35).turn(110, 112, yaw=-35)
    shift = (degrees * np.cos(bearing), degrees * np.sin(bearing))
    trip.values["yaw"] += shift[0] * trip.during(at, 120)
    trip.values["pitch"] += shift[1] * trip.during(at, 120)
    found = find(trip.columns(), Config().events)
    before, after = found.stretches
    assert (before["end_s"], found.flags) == (pytest.approx(at, abs=0.2), ["recalibrated"])
    assert (after["forward_yaw"], after["forward_pitch"]) == pytest.approx(shift, abs=1.5)
    assert [event.direction for event in found.events] == ["right", "right", "left", "left"]


def test_a_new_driver_gets_a_new_open_gap():
    trip = Trip(120, open_gap=0.13).set(EYES, 70, 120, 0.068).close_eyes(100, 101)
    found = findings(trip)
    assert [stretch["open_gap"] for stretch in found.stretches] == pytest.approx([0.13, 0.068], abs=0.003)
    assert kinds(trip) == ["long_closure"]


def test_driving_is_no_look_when_the_head_is_turned_for_longer():
    assert kinds(Trip(60).set(["yaw"], 24, 60, 15)) == []


def test_minutes_on_a_phone_do_not_make_it_the_road():
    trip = Trip(400)
    for start in np.arange(100, 220, 3):
        trip.turn(start, start + 2.3, pitch=38)
    found = findings(trip)
    assert (found.flags, found.trip["glances"], found.trip["time_sharings"]) == ([], 40, 1)


def test_a_minute_of_looking_down_with_the_eyes_alone_stays_a_glance():
    assert spans(Trip(300).glance(100, 160, pitch=25), "eyes_off_road") == near((100, 160))


def test_a_given_forward_holds_for_the_whole_trip():
    assert spans(Trip(60).set(["yaw"], 24, 60, 15), "head_off_road", forward=(-20, 10)) == near((24, 60))


def pooled(out, trips):
    """The settings that the first clip's events are found with after pooling."""
    first, *_ = [store(out, f"car/{name}.mp4", trip.columns()) for name, trip in trips.items()]
    gpuface("events", out, "--pool")
    return json.loads(first.with_name(f"{first.name}.trip.json").read_text())["settings"]


def test_a_pool_settles_short_clips_and_names_those_of_another_camera(tmp_path, caplog):
    given = pooled(
        tmp_path / "out",
        {
            "long": Trip(200),
            "turned": Trip(5, forward=(25, 10)),
            "asleep": Trip(5).close_eyes(-1, 6),
            "empty": Trip(5).lose_head(0, 5),
            "other angle": Trip(20, forward=(25, 10), open_gap=0.2),
            "other seat": Trip(5).set(["head_x"], 0, 5, 300),
            "knocked": Trip(60).set(["yaw"], 30, 60, 15),
        },
    )
    assert sorted(re.findall(r"car/(.*)\.mp4 is left out", caplog.text)) == ["knocked", "other angle", "other seat"]
    assert given["forward"] == pytest.approx((-20, 10), abs=1)
    assert given["forward_gaze"] == pytest.approx((-20, 10), abs=1)
    assert given["open_gap"] == pytest.approx(0.1, abs=0.003)


def test_a_pool_with_nothing_in_it_calibrates_nothing(tmp_path):
    given = pooled(tmp_path / "out", {"empty": Trip(1).lose_head(0, 1), "also empty": Trip(2).lose_head(0, 2)})
    assert [given[name] for name in ("forward", "forward_gaze", "open_gap")] == [None] * 3


@pytest.mark.parametrize("with_the_head", [False, True])
def test_a_driver_who_mostly_looks_down_still_has_the_road_as_forward(with_the_head):
    trip = Trip(120)
    for start in range(1, 120, 4):
        trip.turn(start, start + 3, pitch=38) if with_the_head else trip.glance(start, start + 3, pitch=22)
    found = findings(trip)
    assert {event.direction for event in found.events} == {"down"}
    assert found.trip["eyes_off_road_share"] == pytest.approx(0.75, abs=0.04)


@pytest.mark.parametrize("reader", [False, True])
def test_a_sleepers_half_read_gap_does_not_become_the_open_one(reader):
    found = findings(Trip(100, open_gap=0.13, noise=0.5, reader=reader).close_eyes(4, 101, to=0.042))
    assert found.trip["open_gap"] == pytest.approx(0.13, abs=0.005)
    assert found.trip["perclos"] > 0.9


def test_a_new_driver_whose_gaze_reads_lower_is_not_looking_down_for_the_rest_of_the_trip():
    found = findings(Trip(900, open_gap=0.13).glance(500, 900, pitch=14).set(EYES, 500, 900, 0.08))
    assert [stretch["open_gap"] for stretch in found.stretches] == pytest.approx([0.13, 0.08], abs=0.003)
    assert (found.flags, found.trip["eyes_off_road_s"]) == (["recalibrated"], pytest.approx(0, abs=1))


def only_epochs(trip, epochs, every_s=60, burst_s=2):
    """The findings from what `run --epochs` would analyse of the trip."""
    in_epoch = np.any([trip.during(*epoch) for epoch in epochs], axis=0)
    trip.kept = in_epoch | (trip.times % every_s < burst_s)
    columns = trip.columns() | {"calibration_only": ~in_epoch[trip.kept]}
    return findings(columns, video={"spans": epochs})


EPOCHS = [(start, start + 36) for start in range(10, 1800, 120)]


def test_frames_between_epochs_set_forward_and_are_never_seen_time():
    found = only_epochs(Trip(600).turn(300, 340, yaw=20), [(300, 340)], every_s=20, burst_s=1)
    assert (found.trip["video_s"], found.trip["eyes_seen_s"]) == pytest.approx((40, 40), abs=0.1)
    assert (list(found.minutes), found.flags) == ([5], ["epochs_only"])
    assert found.trip["away_share"] > 0.95


def test_epochs_that_are_all_of_distraction_do_not_make_it_the_road():
    trip = Trip(1800)
    for start in np.concatenate([np.arange(*epoch, 6) for epoch in EPOCHS]):
        trip.glance(start, start + 5, yaw=25)
    found = only_epochs(trip, EPOCHS, every_s=120)
    assert found.direction("forward_gaze") == pytest.approx((-20, 10), abs=1)
    assert found.trip["eyes_off_road_share"] == pytest.approx(5 / 6, abs=0.02)


def test_short_looks_in_epochs_that_lie_minutes_apart_start_no_stretch():
    trip, epochs = Trip(1800), [(start, start + 12) for start in range(10, 1800, 30)]
    for epoch in epochs[20:24]:
        trip.set(["yaw"], *epoch, 15)
    found = only_epochs(trip, epochs)
    assert (found.flags, found.trip["eyes_off_road_s"]) == (["epochs_only"], pytest.approx(48, abs=1))


@pytest.mark.parametrize("at", [300, 750, 1480])
def test_a_camera_knocked_in_an_epoch_or_between_two_is_calibrated_again(at):
    found = only_epochs(Trip(1800).set(["yaw"], at, 1800, 10), EPOCHS)
    assert [stretch["forward_yaw"] for stretch in found.stretches] == pytest.approx([-20, 10], abs=1)
    assert (found.flags, found.trip["glances"], found.trip["looks_away"]) == (["recalibrated", "epochs_only"], 0, 0)


def test_a_sample_that_could_as_well_give_another_forward_is_flagged():
    trip = Trip(1800)
    trip.values["gaze_yaw"] += 14 * (trip.times % 7 < 3.5)
    assert only_epochs(trip, EPOCHS).flags == ["weak_sample", "epochs_only"]


def test_a_usual_gaze_that_thin_bursts_happened_to_miss_is_flagged():
    trip = Trip(1800)
    trip.values["gaze_yaw"] += 14 * (trip.times % 6 >= 2)
    assert findings(trip).direction("forward_gaze") == pytest.approx((-6, 10), abs=1)
    assert "weak_sample" in only_epochs(trip, EPOCHS, every_s=240).flags


def test_a_head_and_a_gaze_that_seem_to_change_an_epoch_apart_make_no_stretch_of_that_epoch():
    found = only_epochs(Trip(1800).set(["yaw"], 800, 1800, 10).glance(730, 800, yaw=30), EPOCHS)
    assert [stretch["forward_gaze_yaw"] for stretch in found.stretches] == pytest.approx([-20, 10], abs=1)
