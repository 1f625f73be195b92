"""Who is the driver, from made-up sightings in a view 400 px wide."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuface import GpufaceError
from gpuface.core.types import Heads
from gpuface.head.people import Detections, Seating

DRIVER = (300, 100, 60)  # x, y and size
ALWAYS = range(0, 400, 10)


def seated(*people, seating=None, seed=0):
    """Each person is a head and the seconds at which it shows."""
    rng = np.random.default_rng(seed)
    rows = np.array([(time, *head) for head, times in people for time in times], float)
    time, x, y, size = rng.permutation(rows).T
    heads = Heads(np.c_[x, y] + rng.normal(0, 2, (len(rows), 2)), size * rng.uniform(0.97, 1.03, len(rows)))
    frame_times, frame = np.unique(time, return_inverse=True)
    found = Detections(frame, heads, np.ones(len(frame)))
    return (seating or Seating(middle_x=200)).with_sightings(frame_times, found)


def seats(seating):
    """x and size of each, to the nearest ten pixels."""
    return np.c_[seating.seats.centre[:, 0], seating.seats.size].round(-1).tolist()


seeds = st.integers(0, 1000)


@given(seeds, st.sampled_from([90, 120]), st.integers(2, 15), st.integers(0, 20))
def test_a_driver_who_leans_toward_the_camera_is_one_person(seed, size, count, first):
    leaning = ALWAYS[first : first + count]
    seating = seated((DRIVER, {*ALWAYS} - {*leaning}), ((270, 120, size), leaning), seed=seed)
    assert seats(seating) == [[300, 60], [270, size]] and not seating.passengers


@given(seeds, st.integers(2, 14))
def test_a_nearer_passenger_who_shows_for_a_while_does_not_drive(seed, count):
    seating = seated((DRIVER, ALWAYS), ((100, 100, 81), ALWAYS[:count]), seed=seed)
    seating.check_is_clear()
    assert seats(seating) == [[300, 60]]
    assert seating.could_drive(Heads(np.array([[300, 100], [100, 100]]), np.array([60, 81]))).tolist() == [True, False]


@given(seeds, st.integers(16, 40))
def test_a_small_face_in_the_back_does_not_drive_however_often_it_shows(seed, count):
    assert seats(seated((DRIVER, ALWAYS[:count]), ((210, 70, 30), ALWAYS), seed=seed)) == [[300, 60]]


@pytest.mark.parametrize("away", [ALWAYS[:12], ALWAYS[14:26], ALWAYS[28:]], ids=["start", "middle", "end"])
@pytest.mark.parametrize("other", [(100, 100, 60), (230, 60, 32)], ids=["front", "back"])
def test_someone_who_shows_only_while_the_driver_is_away_does_not_drive(away, other):
    assert seats(seated((DRIVER, {*ALWAYS} - {*away}), (other, away))) == [[300, 60]]


def test_after_the_camera_moved_the_driver_is_sought_in_the_new_place():
    seating = seated((DRIVER, ALWAYS[:25]), ((330, 230, 60), ALWAYS[25:]))
    rows, around = seating.around(np.array([10, 245, 390]))
    assert (rows.tolist(), around.centre[:, 0].round(-1).tolist()) == ([0, 1, 2, 1], [300, 300, 330, 330])


@pytest.mark.parametrize("times", [(ALWAYS, ALWAYS), (ALWAYS[:20], ALWAYS[20:])], ids=["together", "in turn"])
def test_two_equal_people_are_not_guessed_between(times):
    with pytest.raises(GpufaceError, match=r"head\.side"):
        seated((DRIVER, times[0]), ((100, 100, 60), times[1])).check_is_clear()


def test_a_few_dense_seconds_do_not_outweigh_the_whole_clip():
    whole_clip = seated((DRIVER, ALWAYS[::4]))
    assert seats(seated(((100, 100, 80), range(41, 61)), seating=whole_clip)) == [[300, 60]]


def test_a_driver_who_turns_away_in_a_short_clip_is_still_there():
    seating = seated((DRIVER, range(4)), ((100, 100, 46), range(9)))
    seating.check_is_clear()
    assert seats(seating) == [[300, 60]]


@pytest.mark.parametrize(("size", "asks"), [(30, False), (65, False), (130, True)])
def test_one_glimpse_of_a_much_larger_face_asks_for_more_samples(size, asks):
    assert seated((DRIVER, ALWAYS), ((60, 100, size), [0])).glimpsed_larger == asks


def test_a_face_seen_once_is_nobody():
    assert not seated((DRIVER, ALWAYS), ((100, 100, 200), [0])).passengers


@pytest.mark.parametrize(
    ("others", "flagged"),
    [
        ([((100, 100, 40), ALWAYS)], True),
        ([((100, 100, 90), ALWAYS)], True),  # this one is taken for the driver
        ([((40 + 50 * (time // 10 % 3), 40 + time, 50), [time]) for time in ALWAYS], True),  # faces on a screen
        ([((100, 100, 50), ALWAYS[:12])], False),
        ([((210, 70, 28), ALWAYS)], False),
    ],
)
def test_another_large_face_in_most_frames_is_a_second_person(others, flagged):
    assert seated((DRIVER, ALWAYS), *others).second_person is flagged


@pytest.mark.parametrize(
    ("other", "is_clear"),
    [
        (((100, 100, 66), [2, 6]), True),  # a pattern, twice
        (((335, 110, 58), np.arange(0, 8, 0.25)), True),  # a second box on the driver's head
        (((100, 100, 60), np.arange(0, 8, 0.25)), False),
    ],
)
def test_unconfirmed_detections_make_two_people_only_if_both_keep_showing_apart(other, is_clear):
    seating = seated((DRIVER, np.arange(0, 8, 0.25)), other, seating=Seating(middle_x=200, confirmed=False))
    assert (seating.rivalry < 0.4 and seats(seating) == [[300, 60]]) == is_clear
