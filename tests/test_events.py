"""Blinks, long closures, yawns and looks away."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from trip_results import findings, kinds, spans
from trips import EYES, Trip, eventful_trip, near

from gpuface import Config
from gpuface.behaviour.findings import find
from gpuface.behaviour.timeline import Timeline, best_path

pytestmark = pytest.mark.filterwarnings("error")

KINDS = ("blink", "long_closure", "yawn", "head_off_road", "eyes_off_road")
FORMAT_1 = ("frame", "time_s", "head_source", "yaw", "pitch", "pose", *EYES, "mouth_gap")


@given(seed=st.integers(0, 10_000), steps=st.integers(1, 10), free_ends=st.booleans())
def test_the_best_path_beats_every_other(seed, steps, free_ends):
    evidence = np.random.default_rng(seed).normal(size=steps)
    paths = (np.arange(2**steps)[:, None] >> np.arange(steps)) & 1
    changes = np.abs(np.diff(paths if free_ends else np.pad(paths, [(0, 0), (1, 1)]))).sum(axis=1)
    best = paths[np.argmax(paths @ evidence - changes * 1.3 / 2)]
    assert best_path(evidence, 1.3, free_ends).tolist() == best.astype(bool).tolist()


@given(fps=st.sampled_from([10, 12.5, 15, 24, 29.97, 60, 120]), seed=st.integers(0, 10_000), reader=st.booleans())
def test_any_frame_rate_gives_the_same_events_and_measures(fps, seed, reader):
    found = find(eventful_trip(fps, seed, reader=reader).columns(), Config().events)
    assert sorted(event.kind for event in found.events) == sorted(KINDS)
    times = {event.kind: (event.start_s, event.end_s) for event in found.events}
    assert [times[kind] for kind in KINDS] == near((2, 2.2), (5, 6.5), (11, 14), (16, 18.5), (15.9, 18.4))
    assert found.trip["perclos"] == pytest.approx(1.65 / 20, abs=0.012)
    assert found.trip["perclos_slow"] == pytest.approx(1.5 / 20, abs=0.008)
    assert found.trip["road_centre_share"] == pytest.approx(17.4 / 20, abs=0.02)


def test_a_table_of_format_1_gives_all_kinds_of_event():
    columns = eventful_trip().columns()
    found = findings({name: values for name, values in columns.items() if name.removesuffix("_confidence") in FORMAT_1})
    assert sorted(event.kind for event in found.events) == sorted(KINDS)
    assert (found.trip["head_only_share"], found.trip["gaze_centre_share"]) == (1, None)


def test_a_frame_rate_that_drops_is_not_missing_video():
    trip = Trip(20, 30).close_eyes(9, 12)
    trip.kept = (trip.times < 10) | (np.arange(600) % 6 == 0)
    assert spans(trip, "long_closure") == near((9, 12))
    assert findings(trip).trip["video_s"] == pytest.approx(20, abs=0.2)


@pytest.mark.parametrize("open_gap", [0.06, 0.1, 0.14])
def test_ten_quiet_minutes_with_one_noisy_eye_invent_nothing(open_gap):
    found = findings(Trip(600, 30, open_gap=open_gap).set(EYES[:1], 0, 600).talk(0, 600))
    assert (found.events, found.flags) == ([], [])
    assert found.trip["open_gap"] == pytest.approx(open_gap, abs=0.003)


@pytest.mark.parametrize("open_gap", [0.06, 0.14])
def test_narrow_and_wide_eyes_blink_alike(open_gap):
    trip = Trip(20, 30, open_gap=open_gap).close_eyes(3, 3.15).close_eyes(8, 8.2).close_eyes(8.4, 8.6)
    assert spans(trip, "blink") == near((3, 3.15), (8, 8.2), (8.4, 8.6), within=0.08)


@pytest.mark.parametrize(("seconds", "kind"), [(0.45, "blink"), (0.65, "long_closure")])
def test_half_a_second_parts_blinks_from_long_closures(seconds, kind):
    assert kinds(Trip(20, 30).close_eyes(5, 5 + seconds)) == [kind]


def test_a_partial_blink_counts_only_where_the_gap_is_steady():
    trip = Trip(20, 30, noise=0.2).close_eyes(5, 5.2, to=0.06).close_eyes(10, 10.2)
    assert spans(trip, "blink") == near((5, 5.2), (10, 10.2))
    for eye in EYES:
        trip.values[eye] *= 1 + 0.2 * np.sin(7 * trip.times) * ~trip.during(4.8, 5.4)
    assert spans(trip, "blink") == near((10, 10.2))


def test_lowered_lids_that_waver_between_two_blinks_make_no_third():
    trip = Trip(noise=0, open_gap=0.12).close_eyes(4.9, 5.15).close_eyes(6.3, 6.55)
    trip.set(EYES, 5.4, 6.05, 0.103).set(EYES, 5.65, 5.9, 0.09)
    assert spans(trip, "blink") == near((4.9, 5.15), (6.3, 6.55))


def test_at_one_frame_a_second_a_shut_frame_is_no_event_and_blinks_are_empty():
    found = findings(Trip(60, 1).close_eyes(9.9, 10.1).close_eyes(19.9, 21.1).close_eyes(29.9, 34.1))
    assert [(event.kind, event.start_s, event.end_s) for event in found.events] == [("long_closure", 30, 35)]
    assert (found.trip["blinks"], found.trip["blinks_per_min"], found.flags) == (None, None, ["low_frame_rate"])
    assert found.trip["perclos"] == pytest.approx(8 / 60, abs=0.001)


def test_a_stuck_picture_is_unseen():
    found = findings(Trip(60).close_eyes(10, 10.3).freeze(10.15, 30).turn(40, 41, yaw=30).freeze(40.5, 50))
    assert max(event.duration_s for event in found.events) < 0.7
    assert (found.trip["eyes_seen_s"], found.trip["glance_seen_s"]) == pytest.approx((30.6, 30.6), abs=0.2)
    assert found.flags == ["frozen_video"]


def test_looking_down_is_no_closure_and_leaves_the_eyes_unseen():
    found = findings(Trip().close_eyes(4.9, 8, to=0.01).turn(5, 8, pitch=38))
    assert {(event.kind, event.direction) for event in found.events} == {
        ("head_off_road", "down"),
        ("eyes_off_road", "down"),
    }
    assert found.trip["perclos"] == 0
    assert found.trip["eyes_seen_s"] == pytest.approx(17, abs=0.3)


def test_the_reader_tells_a_look_down_from_sleep_under_the_same_head():
    def trip():
        return Trip(reader=True).turn(5, 8, ramp=1, pitch=25)

    assert spans(trip().close_eyes(4.5, 8), "long_closure") == near((4.5, 8))
    looking = trip().cast_down(5, 8)
    assert (spans(looking, "long_closure"), spans(looking, "eyes_off_road")) == ([], near((5, 8), within=0.5))


def test_a_look_down_turns_into_sleep_by_degrees_and_is_unclear_between():
    lengths = np.geomspace(0.7, 25, 16)
    found = [findings(Trip(90).close_eyes(30, 30 + length).turn(30, 30 + length, pitch=38)) for length in lengths]
    probabilities = [one.states.shut_probability[15 * 30 + 6] for one in found]
    assert probabilities[0] < 0.4 and probabilities[-1] > 0.6
    assert np.abs(np.diff(probabilities)).max() < 0.25
    unclear = [one for one in found if one.trip["eyes_unclear_s"]]
    assert "eyes_unclear" in unclear[-1].flags
    assert not any((one.states.eyes_unclear & one.states.eyes_seen).any() or one.trip["perclos"] for one in unclear)


@given(start=st.integers(5, 80), reader=st.booleans())
@settings(max_examples=10)
def test_sleep_is_found_wherever_it_starts(start, reader):
    found = findings(Trip(120, reader=reader).close_eyes(start, start + 30).turn(start + 1, start + 30, pitch=25))
    assert (found.trip["sleeps"], found.trip["perclos"]) == (1, pytest.approx(0.25, abs=0.005))


def test_sleep_with_the_mouth_open_is_sleep():
    found = findings(Trip(60).open_mouth(30, 61).close_eyes(30, 61))
    assert (found.trip["yawns"], found.trip["perclos"]) == (0, pytest.approx(0.5, abs=0.01))


def test_the_probability_of_shut_eyes_is_high_in_blinks_and_closures_and_null_where_unseen():
    trip = eventful_trip(reader=True).set(EYES, 18.6, 20)
    probability = findings(trip).states.shut_probability.to_numpy()
    assert probability[trip.during(2.05, 2.15) | trip.during(5.2, 6.3)].min() > 0.7
    assert probability[trip.during(7, 10)].max() < 0.1
    assert np.isnan(probability[trip.during(18.6, 20)]).all()


def test_an_eye_near_profile_is_unseen():
    trip = Trip().turn(5, 8, yaw=62).close_eyes(5.3, 7.7)
    assert (spans(trip, "long_closure"), findings(trip).trip["perclos"]) == ([], 0)


def test_lids_half_lowered_with_a_still_head_are_no_closure():
    assert kinds(Trip(30).close_eyes(5, 15, to=0.05)) == []


def test_nodding_off_is_a_closure_and_no_glance_though_the_head_sinks():
    trip = Trip().close_eyes(4, 9).turn(5, 8.8, pitch=38)
    assert (spans(trip, "long_closure"), spans(trip, "eyes_off_road")) == (near((4, 9)), [])


def test_lids_that_droop_as_the_head_sinks_at_night_are_a_microsleep():
    trip = Trip(reader=True).set(["dimness"], 0, 20, 1).close_eyes(5, 7, to=0.042)
    trip.values["pitch"] += np.interp(trip.times, [5, 6.8, 7.1], [0, 20, 0])
    assert spans(trip, "long_closure") == near((5, 7))
    assert findings(trip).trip["microsleeps"] == 1


def test_the_same_lids_under_a_head_that_drops_and_holds_are_a_glance_down():
    trip = Trip().close_eyes(5, 7, to=0.042).turn(5, 7, pitch=28)
    assert (spans(trip, "long_closure"), spans(trip, "eyes_off_road")) == ([], near((5, 7)))


def test_a_quick_look_down_is_no_closure_though_the_lids_follow():
    trip = Trip().close_eyes(5, 5.9, to=0.063).turn(5, 5.9, ramp=0.6, pitch=32)
    assert (spans(trip, "long_closure"), len(spans(trip, "eyes_off_road"))) == ([], 1)


def test_a_head_that_darts_down_or_turns_aside_is_looking_though_the_eyes_read_as_shut():
    down = Trip().close_eyes(5, 7)
    down.values["pitch"] += np.interp(down.times, [5, 5.3, 7], [0, 25, 0])
    aside = Trip().close_eyes(5, 7).turn(5, 7, yaw=15)
    for trip in (down, aside):
        assert (spans(trip, "long_closure"), spans(trip, "eyes_off_road")) == ([], near((5, 7), within=0.4))


def test_a_sleeper_whose_head_has_rolled_aside_is_asleep():
    assert spans(Trip(60).close_eyes(20, 32).turn(20, 32, yaw=15), "long_closure") == near((20, 32))


def test_a_closure_lasts_through_flicker_and_brief_dropouts():
    trip = Trip(20, 30).close_eyes(5, 8).set(EYES, 6, 6.1, 0.06).set(EYES, 7, 7.3)
    assert spans(trip, "long_closure") == near((5, 8))


@pytest.mark.parametrize(
    ("angles", "direction"),
    [({"yaw": 20}, "right"), ({"yaw": -60}, "left"), ({"pitch": 42}, "down"), ({"pitch": -22}, "up")],
)
def test_directions_are_the_drivers_own(angles, direction):
    assert [event.direction for event in findings(Trip().turn(5, 7, **angles)).events] == [direction] * 2


def test_a_face_lost_on_a_turn_is_a_look_away():
    trip = Trip().turn(5, 9, yaw=-100).lose_face(5.02, 8.98)
    assert spans(trip, "head_off_road") + spans(trip, "eyes_off_road") == near((5, 9), (5, 9))
    assert {event.direction for event in findings(trip).events} == {"left"}


def test_a_face_fitted_to_the_back_of_the_head_gives_nothing():
    trip = Trip().turn(5, 9, yaw=-70).set(["yaw"], 6, 8, -20).close_eyes(7, 7.2).set(["pose_confidence"], 5.5, 8.5, 0.1)
    assert sorted(kinds(trip)) == ["eyes_off_road", "head_off_road"]
    assert findings(trip).trip["eyes_seen_s"] == pytest.approx(16, abs=0.1)
    assert len(spans(trip, "head_off_road", least_pose_confidence=0)) == 2


def test_a_face_lost_head_on_is_only_unseen():
    found = findings(Trip().lose_face(5, 9))
    assert (found.events, found.trip["direction_seen_s"], found.trip["glance_seen_s"]) == ([], 16, 16)


def test_a_pose_that_jumps_for_a_frame_is_no_look():
    assert kinds(Trip().set(["yaw"], 5, 5.1, 60)) == []


def test_a_mouth_too_wide_to_measure_well_is_a_sure_yawn():
    found = findings(Trip().open_mouth(5, 8, to=1).set(["mouth_gap_confidence"], 5.2, 7.8, 0.04))
    assert [(event.kind, event.confidence > 0.5) for event in found.events] == [("yawn", True)]


def test_a_short_yawn_counts():
    assert spans(Trip().open_mouth(5, 6.1, to=0.7), "yawn") == near((5, 6.1))


def test_a_yawn_owns_its_shut_eyes_and_raised_chin():
    trip = Trip().open_mouth(5, 10).close_eyes(4.6, 6).close_eyes(7, 7.2).close_eyes(8, 10.3).turn(5, 10, pitch=-20)
    assert (kinds(trip), findings(trip).trip["perclos"]) == (["yawn"], 0)


def test_a_blink_beside_a_yawn_is_a_blink():
    assert kinds(Trip().close_eyes(4.2, 4.4).open_mouth(5, 8).close_eyes(8.6, 8.8)) == ["blink", "yawn", "blink"]


def test_eyes_that_stay_shut_after_a_yawn_are_a_closure():
    assert spans(Trip().open_mouth(5, 8).close_eyes(6, 11), "long_closure") == near((9, 11))


@pytest.mark.parametrize("hidden", [(5.3, 7.7), (5.3, 8.2), (4.8, 7.2)])
def test_a_yawn_behind_a_hand_counts_once(hidden):
    assert spans(Trip().open_mouth(5, 8).set(["mouth_gap"], *hidden), "yawn") == near((5, 8), within=0.3)


def test_a_hand_that_comes_early_hides_a_yawn_only_if_the_eyes_shut():
    def trip():
        return Trip().open_mouth(5, 6, to=0.25).set(["mouth_gap"], 5.5, 8)

    assert kinds(trip().close_eyes(5.5, 8)) == ["yawn"]
    assert kinds(trip()) == []
    assert spans(trip().close_eyes(5, 8).turn(5.6, 8, pitch=24), "yawn") == []


@pytest.mark.parametrize(
    "trip",
    [
        Trip().talk(0, 20, widest=0.45),
        Trip().open_mouth(5, 5.8, ramp=0.2),
        Trip().open_mouth(5, 9, to=0.33),
        Trip().laugh(5, 9),
        Trip().talk(0, 20).set(["mouth_gap"], 5, 8),
    ],
)
def test_loud_talk_a_shout_a_laugh_and_a_hand_are_no_yawns(trip):
    assert spans(trip, "yawn") == []


def test_no_event_bridges_missing_video():
    trip = Trip(60).close_eyes(5, 9).cut(6.5, 7.5).turn(15, 19, yaw=30).cut(16.5, 17.5).open_mouth(25, 31).cut(27, 29)
    found = findings(trip)
    assert found.spans("long_closure") == near((5, 6.5), (7.5, 9))
    assert found.spans("head_off_road") == near((15, 16.5), (17.5, 19))
    assert found.spans("eyes_off_road") == near((15, 16.5), (17.5, 19))
    assert found.spans("yawn") == near((25, 27), (29, 31))
    assert found.trip["video_s"] == pytest.approx(56, abs=0.01)


@settings(max_examples=150)
@given(seed=st.integers(0, 10_000), frames=st.integers(0, 900), hidden=st.floats(0, 1), hold=st.integers(1, 250))
def test_events_are_well_formed_whatever_the_signals(seed, frames, hidden, hold):
    random, columns = np.random.default_rng(seed), Trip(frames, 1, reader=seed % 3 == 0).columns()
    columns["time_s"] = np.cumsum(random.choice([0.001, 1 / 15, 3], frames, p=[0.02, 0.96, 0.02]))
    ranges = {"yaw": (-90, 90), "pitch": (-40, 40), "gaze_yaw": (-40, 40), "mouth_gap": (0, 0.6)}
    for name, (low, high) in (ranges | dict.fromkeys(EYES, (-0.05, 0.12))).items():
        values = np.where(random.random(frames) < hidden**3, np.nan, random.uniform(low, high, frames))
        columns[name] = values.repeat(random.integers(1, hold + 1))[:frames].astype(np.float32)
    zones = {"mirror": {"yaw": (10, 60), "pitch": (-20, 20)}}
    found = find(columns, Config(events={"forward": (0, 0) if seed % 2 else None, "zones": zones}).events)

    for family in (("blink", "long_closure", "yawn"), ("head_off_road",), ("eyes_off_road", "long_closure")):
        frames_held = [i for e in found.events if e.kind in family for i in range(e.start_frame, e.end_frame + 1)]
        assert len(frames_held) == len(set(frames_held))
    joined = Timeline(columns["time_s"]).joined
    for event in found.events:
        assert joined[event.start_frame : event.end_frame].all()
        assert 0 <= event.confidence <= 1
        assert event.start_s < event.end_s
        assert getattr(found.states, event.kind)[event.frames].all()
        assert found.states.seen(event.kind)[event.frames].any()
    for name, value in found.trip.items():
        if name.endswith("_share") or name.startswith("perclos"):
            assert value is None or 0 <= value <= 1
