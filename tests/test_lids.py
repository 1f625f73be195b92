"""A doubtful eye is shut in a blink or under a sinking head at night, and open in a look down."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuface.core.types import Parts
from gpuface.face.networks.lids import shut_in_frames, shut_in_stills

OPEN, DOUBTFUL, GAP = -8, -1.5, 0.1


def read(shutness, dimness=0):
    """Parts as Stage 2 gives them, for log odds (N,) of both eyes or (N, 2) of each."""
    parts = Parts.unknown(len(shutness))
    parts.shutness[:] = np.reshape(shutness, (len(shutness), -1))
    parts.gaps[:], parts.dimness[:], parts.gaze[:], parts.gaze_confidence[:] = GAP, dimness, 5, 0.9
    return parts


def in_frames(parts, pitch=0, fps=15):
    return shut_in_frames(parts, np.broadcast_to(pitch, len(parts)), np.arange(len(parts)) / fps)


def is_shut(parts):
    return (parts.gaps[:, :2] < 0.2 * GAP).all(1)


@pytest.mark.parametrize("fps", [10, 15, 30, 60])
def test_a_blink_is_shut_and_a_look_down_that_reads_the_same_is_not(fps):
    times = np.arange(4 * fps) / fps
    blink, look = (times >= 1) & (times < 1.15), (times >= 2) & (times < 2.6)
    found = in_frames(read(np.where(blink | look, DOUBTFUL, OPEN)), fps=fps)
    assert (is_shut(found) == blink).all()
    assert (np.isnan(found.gaze).all(1) == blink).all() and (np.isnan(found.gaze_confidence) == blink).all()
    assert (found.gaps[look] > 0.8 * GAP).all()


def test_a_quick_wink_keeps_the_other_eye_and_the_gaze():
    shutness = np.full((15, 2), OPEN, float)
    shutness[7, 0] = DOUBTFUL
    found = in_frames(read(shutness))
    assert found.gaps[7] == pytest.approx([0, GAP, GAP], abs=0.015)
    assert np.isfinite(found.gaze).all()


@pytest.mark.parametrize("camera_deg", [-5, 0, 25])
def test_in_dim_light_doubtful_eyes_are_shut_where_the_head_sinks_wherever_the_camera_is(camera_deg):
    sunk = np.arange(90) >= 30
    doubtful = np.full(90, DOUBTFUL)
    assert (is_shut(in_frames(read(doubtful, dimness=1), camera_deg + 20 * sunk)) == sunk).all()
    assert not is_shut(in_frames(read(doubtful, dimness=0), camera_deg + 20 * sunk)).any()


def test_a_dim_still_needs_more_evidence_even_with_its_head_down():
    found = shut_in_stills(read([DOUBTFUL, 2, 2, 6], dimness=[1, 0, 1, 1]), pitch=np.full(4, 30))
    assert is_shut(found).tolist() == [False, True, False, True]


log_odds = st.floats(-200, 200) | st.just(np.nan)


@given(st.lists(st.tuples(log_odds, log_odds), min_size=1, max_size=30), st.floats(-90, 90) | st.just(np.nan))
def test_no_gap_grows_or_goes_missing_and_those_without_odds_stay(shutness, pitch):
    before = read(shutness, dimness=0.5)
    after = in_frames(before, pitch)
    assert ((after.gaps >= 0) & (after.gaps <= before.gaps)).all()
    stays = np.c_[np.isnan(shutness), np.ones(len(shutness), bool)]
    assert (after.gaps[stays] == before.gaps[stays]).all()
