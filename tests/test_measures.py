"""Measures of trips, minutes and any spans."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from known_findings import without_figures
from stored_trips import gpuface, store
from trip_results import findings, with_none
from trips import EYES, Trip, eventful_trip

from gpuface import Config, GpufaceError
from gpuface.behaviour.findings import find
from gpuface.behaviour.measures import measure_rows, measures_of, merge_totals, span_totals, stack_totals

pytestmark = pytest.mark.filterwarnings("error")

SETTINGS = Config(events={"zones": {"passenger": {"yaw": (30, 90), "pitch": (-20, 20)}}}).events
EVENTFUL_COLUMNS = eventful_trip().cut(8, 9).glance(3, 4, pitch=25).columns()
EVENTFUL = find(EVENTFUL_COLUMNS, SETTINGS)


def totals(start_s, end_s, found=EVENTFUL, **options):
    return span_totals(found.states, found.events, np.array(start_s), np.array(end_s), SETTINGS, **options)


def rows(some_totals):
    return measure_rows(measures_of(some_totals))


@given(cuts=st.lists(st.floats(0, 25), max_size=12), random=st.randoms())
def test_spans_that_cover_a_trip_add_up_to_it_in_any_order(cuts, random):
    edges = np.array([-1, *sorted(cuts), 30])
    order = np.array(random.sample(range(len(cuts) + 1), len(cuts) + 1))
    merged = merge_totals(totals(edges[:-1][order], edges[1:][order], whole_events=True), np.zeros(len(order), int), 1)
    assert rows(merged) == [pytest.approx(EVENTFUL.trip, abs=2e-4)]


def test_a_span_uses_only_what_lies_inside_it():
    found = findings(Trip(noise=0).glance(5, 8, yaw=30))
    measured = with_none(found.clip.measures([2, 6.01, 5.5, 100], [6.01, 12, 7.75, 110])).to_dict("list")
    assert measured["eyes_off_road_s"] == measured["glance_longest_s"] == [1.01, 1.99, 2.25, None]
    assert measured["glances"] == measured["glances_cut"] == [1, 1, 1, None]
    assert (measured["long_glances"][:3], measured["long_distractions"][:3]) == ([0, 0, 1], [0, 0, 0])


def test_a_zone_that_one_clip_lacks_is_empty_for_its_group(tmp_path, monkeypatch):
    without_figures(monkeypatch)
    store(tmp_path / "out", "unzoned.mp4", eventful_trip().columns())
    store(tmp_path / "out", "zoned.mp4", EVENTFUL_COLUMNS, settings=SETTINGS)
    (tmp_path / "epochs.csv").write_text("clip,start_s,end_s,group\nunzoned,0,20,all\nzoned,0,20,all\n")
    gpuface("epochs", tmp_path / "out", tmp_path / "epochs.csv", "-o", tmp_path / "measured.csv", "--by", "group")
    [both] = with_none(pd.read_csv(tmp_path / "measured.groups.csv")).to_dict("records")
    assert (both["video_s"], both["glances"], both["glances_passenger"]) == (39, 3, None)


def test_minutes_add_up_to_the_trip():
    trip = Trip(200).close_eyes(10, 10.2).close_eyes(20, 20.2).close_eyes(59, 62).lose_head(90, 120).cut(120, 180)
    found = findings(trip)
    assert list(found.minutes) == [0, 1, 3]
    assert [minute["blinks_per_min"] for minute in found.minutes.values()] == [2, 0, 0]
    assert found.minutes[1]["perclos"] == pytest.approx(2 / 30, abs=0.006)
    for name in ("video_s", "eyes_seen_s", "blinks", "long_closures"):
        assert sum(minute[name] for minute in found.minutes.values()) == pytest.approx(found.trip[name])


def test_a_rate_over_less_than_two_seconds_is_empty():
    last_minute = findings(Trip(61.9).close_eyes(61, 61.2)).minutes[1]
    rates = [name for name in last_minute if name.endswith(("_share", "_per_min")) or name.startswith("perclos")]
    assert {last_minute[name] for name in [*rates, "attend_mean_s"]} == {None}
    assert last_minute["blinks"] == 1
    assert findings(Trip(62)).minutes[1]["perclos"] == 0


def test_unseen_time_is_neither_open_nor_attentive():
    found = findings(Trip(40, noise=0).close_eyes(5, 7).turn(10, 15, yaw=30).lose_head(20, 40)).trip
    assert (found["eyes_seen_s"], found["mouth_seen_s"], found["direction_seen_s"]) == (20, 20, 20)
    assert (found["perclos"], found["away_share"]) == pytest.approx((0.1, 0.25), abs=0.01)


def test_sunglasses_give_null_and_not_zero():
    found = findings(Trip(40).set(EYES, 0, 40))
    assert [found.trip[name] for name in ("perclos", "blinks", "blinks_per_min", "long_closures")] == [None] * 4
    assert (found.trip["eyes_seen_s"], found.trip["yawns"], found.trip["glances"]) == (0, 0, 0)
    assert found.trip["flags"] == "no_open_gap; eyes_seldom_seen; glances_by_head"


def test_microsleep_is_from_one_second_and_sleep_from_three():
    found = findings(Trip(30).close_eyes(2, 2.8).close_eyes(5, 6.2).close_eyes(10, 12.8).close_eyes(20, 23.2)).trip
    assert (found["long_closures"], found["microsleeps"], found["sleeps"]) == (4, 2, 1)


def test_p80_counts_only_a_gap_of_a_fifth_or_less():
    found = findings(Trip(40, noise=0).close_eyes(5, 9).close_eyes(20, 24, to=0.025)).trip
    assert (found["p80"], found["perclos"]) == pytest.approx((0.1, 0.2), abs=0.006)


def test_a_tiny_face_gives_no_measures_unless_the_user_named_it():
    columns = eventful_trip().set(["interocular_px"], 0, 20, 12).columns()
    unnamed, named = (findings(columns, video={"view": {"region_named": is_named}}) for is_named in (False, True))
    assert (unnamed.events, unnamed.trip["perclos"], unnamed.trip["eyes_off_road_s"]) == ([], None, None)
    assert (named.trip["yawns"], named.trip["interocular_px"]) == (1, 12)
    assert "small_face" in unnamed.flags and "small_face" in named.flags


def test_a_guessed_frame_rate_leaves_only_shares():
    found = findings(eventful_trip(), video={"guessed_rate": True, "view": {"second_person": True}})
    given = {name for name, value in found.trip.items() if value is not None}
    assert {"perclos", "away_share"} <= given and not given & {"video_s", "blinks", "glance_mean_s", "attend_min_s"}
    assert found.flags == ["short_clip", "second_person", "guessed_rate"]


def test_an_activity_is_measured_where_it_was_looked_for_and_empty_elsewhere():
    trip = Trip(40, noise=0).glance(6, 8, yaw=30)
    log_odds = np.where(trip.during(0, 20), np.where(trip.during(5, 10), 4, -4), np.nan)
    found = find(trip.columns() | {"activity_log_odds:smoking": log_odds}, SETTINGS)
    names = ("smoking_s", "smoking_share", "smoking_eyes_off_road_s")
    measured = rows(stack_totals([totals([0, 11, 30], [20, 20, 40], found), totals([0], [20])]))
    doing, idle, unseen, not_looked_for = ([row[name] for name in names] for row in measured)
    assert doing == pytest.approx([5, 0.25, 2], rel=0.1)
    assert (idle, unseen, not_looked_for) == ([0, 0, 0], [None] * 3, [None] * 3)


def test_no_activity_can_take_the_name_of_a_state_or_a_measure():
    found = findings(eventful_trip())
    own = {*found.states, *found.trip}
    stems = {name.removesuffix(end) for name in own for end in ("_s", "_share", "_seen") if name.endswith(end)}
    for name in stems | {*found.states}:
        with pytest.raises(GpufaceError, match="own columns"):
            Config(events={"activities": {name: ["doing so"]}})
