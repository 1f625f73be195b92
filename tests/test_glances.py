"""Glances, their zones, and the published rules of distraction that are built on them."""

import numpy as np
import pytest
from trip_results import findings, kinds, spans
from trips import GAZE, Trip, near

from gpuface import Config, GpufaceError

pytestmark = pytest.mark.filterwarnings("error")

ZONES = {
    "left_mirror": {"yaw": (-50, -20), "pitch": (-10, 10)},
    "centre_stack": {"yaw": (20, 50), "pitch": (10, 40)},
}


def glancing(*times, seconds=20, yaw=30, pitch=0):
    trip = Trip(seconds, 100, noise=0)
    for start, end in times:
        trip.glance(start, end, yaw, pitch)
    return trip


def test_the_eyes_alone_make_a_glance_and_no_look():
    found = findings(Trip().glance(5, 6, pitch=22).glance(10, 10.4, yaw=-28))
    assert [(event.kind, event.direction, event.zone) for event in found.events] == [
        ("eyes_off_road", "down", None),
        ("eyes_off_road", "left", None),
    ]
    assert found.trip["eyes_off_road_s"] == pytest.approx(1.4, abs=0.15)
    assert found.trip["gaze_centre_share"] == pytest.approx(18.6 / 20, abs=0.01)
    assert found.trip["head_only_share"] == 0


def test_a_turned_head_with_the_eyes_on_the_road_is_no_glance():
    trip = Trip().set(["yaw"], 5, 8, 10).glance(5, 8, yaw=-30).close_eyes(6, 6.3)
    assert kinds(trip) == ["head_off_road", "blink"]


def test_a_glance_holds_the_move_to_its_target_and_not_the_move_back():
    trip = Trip(20, 50, noise=0).turn(5.2, 7.2, ramp=0.4, yaw=30)
    assert spans(trip, "eyes_off_road") == near((5, 7), within=0.03)


def test_a_blink_neither_breaks_a_glance_nor_makes_one():
    trip = Trip().glance(5, 8, yaw=30).close_eyes(6, 6.4).glance(12, 12.3, pitch=25).close_eyes(12, 12.3, to=0.035)
    assert spans(trip, "eyes_off_road") == near((5, 8))
    assert findings(trip).trip["head_only_share"] == 0


def test_the_head_stands_in_where_there_is_no_gaze():
    trip = Trip(40).set(GAZE, 20, 40).turn(25, 27, yaw=20).glance(5, 6, yaw=30)
    assert spans(trip, "eyes_off_road") == near((5, 6), (24.9, 26.9))
    assert findings(trip).trip["head_only_share"] == pytest.approx(0.5, abs=0.01)


def test_glances_are_measured_by_zone():
    trip = glancing((2, 3), (5, 7.5), yaw=-30).glance(10, 13.5, 30, 25).glance(16, 17, pitch=-30)
    found = findings(trip, zones=ZONES)
    assert [event.zone for event in found.events] == ["left_mirror", "left_mirror", "centre_stack", "other"]
    names = ("eyes_off_road_s", "glances", "glance_mean_s", "glance_longest_s", "long_glances")
    assert [found.trip[name] for name in names] == [8, 4, 2, 3.5, 2]
    assert [found.trip[f"{name}_left_mirror"] for name in names] == [3.5, 2, 1.75, 2.5, 1]
    assert [found.minutes[0][f"{name}_other"] for name in names] == [1, 1, 1, 1, 0]
    assert found.trip["long_distractions"] == 1
    assert found.states.zone[1100] == "centre_stack"


def test_a_glance_told_by_the_head_takes_the_heads_zone():
    found = findings(Trip().without_gaze().turn(5, 7, yaw=-55), zones=ZONES)
    assert {event.kind: event.zone for event in found.events} == {"eyes_off_road": "left_mirror", "head_off_road": None}


@pytest.mark.parametrize(
    "zones",
    [{"other": ZONES["left_mirror"]}, {"=1+1": ZONES["left_mirror"]}, {"lap": {"yaw": (5, 5), "pitch": (0, 9)}}],
)
def test_a_zone_with_a_bad_name_or_no_area_is_refused(zones):
    with pytest.raises(GpufaceError):
        Config(events={"zones": zones})


@pytest.mark.parametrize(
    ("trip", "lowest"),
    [
        (glancing((5, 6.5)), 0.5),
        (glancing((5, 6.5), (7, 7.8)), 0.1),  # half a second on the road gives 0.4 s back
        (glancing((5, 6.5), (12, 12.4)).lose_head(6.5, 11.5), 0.5),  # unseen time gives nothing back
        (glancing((5, 6.5), yaw=-30), 1.5),  # a mirror's first second is free
        (glancing((5, 5.9), yaw=-30), 2),
        (glancing().close_eyes(5, 6.5), 0.5),
        (glancing().close_eyes(5, 5.3), 2),
    ],
)
def test_the_attend_buffer(trip, lowest):
    assert findings(trip, zones=ZONES).trip["attend_min_s"] == pytest.approx(lowest, abs=0.025)


def test_attend_is_empty_from_two_seconds_into_a_glance_until_it_refills():
    found = findings(glancing((5, 8), (15, 16))).trip
    assert (found["attend_empty_share"], found["attend_mean_s"]) == pytest.approx((1.1 / 20, 2 - 7.3 / 20), abs=0.002)


def test_any_zone_can_be_given_or_denied_the_grace():
    zones = {name: zone | {"driving": name != "left_mirror"} for name, zone in ZONES.items()}
    assert findings(glancing((5, 6.5), yaw=-30), zones=zones).trip["attend_min_s"] == pytest.approx(0.5)
    assert findings(glancing((5, 6.5), pitch=20), zones=zones).trip["attend_min_s"] == pytest.approx(1.5)


@pytest.mark.parametrize(
    ("length", "pause", "count", "expected"),
    [(1.5, 1, 7, 1), (1.5, 1, 14, 1), (1.5, 1, 6, 0), (1.5, 2.1, 12, 0), (0.6, 1.9, 20, 0), (12, 9, 1, 0)],
)
def test_time_sharing_is_ten_seconds_in_thirty_with_no_two_on_the_road(length, pause, count, expected):
    starts = 30 + (length + pause) * np.arange(count)
    trip = glancing(*zip(starts, starts + length, strict=True), seconds=120)
    assert findings(trip).trip["time_sharings"] == expected


def test_one_glance_has_one_target_and_the_unbroken_time_makes_a_distraction():
    found = findings(glancing((5, 6.6), yaw=-30).glance(6.6, 8.2, yaw=30))
    assert [(event.direction, event.end_s) for event in found.events] == [("left", 6.6), ("right", 8.2)]
    names = ("glances", "zone_changes", "glance_longest_s", "off_road_longest_s", "long_glances", "long_distractions")
    assert [found.trip[name] for name in names] == pytest.approx([2, 1, 1.6, 3.2, 1, 1])
    assert found.trip["attend_min_s"] == 0


def test_a_move_to_another_zone_is_another_glance_but_wavering_on_an_edge_is_not():
    moved = findings(glancing((5, 6), yaw=25, pitch=15).glance(6, 7, yaw=60, pitch=15), zones=ZONES)
    assert [event.zone for event in moved.events] == ["centre_stack", "other"]
    wavered = findings(glancing((5, 6.5), yaw=48, pitch=15).glance(6.5, 7, yaw=52, pitch=15), zones=ZONES)
    assert [event.zone for event in wavered.events] == ["centre_stack"]


def test_a_head_that_ducks_out_of_view_is_off_the_road_throughout():
    trip = Trip(30).turn(5, 12, pitch=40).lose_head(5.5, 11.5)
    assert spans(trip, "head_off_road") + spans(trip, "eyes_off_road") == near((5, 12), (5, 12))
    assert findings(trip).trip["glance_seen_s"] == 30


def test_a_faint_glance_is_less_sure_than_a_plain_one():
    faint, plain = findings(Trip(noise=0).glance(5, 5.3, pitch=7.5).glance(10, 11.5, yaw=30)).events
    assert faint.confidence < 0.5 < 0.9 < plain.confidence
