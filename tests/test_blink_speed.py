"""A doubtful eye is shut in a blink, and open in a look down."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gpuface.core.types import Parts
from gpuface.face.blinks import with_blinks_shut
from gpuface.face.eyes import open_share

OPEN, DOUBTFUL, GAP = -8, -1.5, 0.1


def read(shutness):
    """Parts as the eye meter gives them, for log odds (N, 2)."""
    shutness = np.array(shutness, np.float32)
    parts = Parts.unknown(len(shutness))
    parts.shutness[:] = shutness
    parts.gaps[:] = GAP
    parts.gaps[:, :2] *= open_share(torch.from_numpy(shutness)).numpy()
    has_gaze = (shutness <= 0).any(1)
    parts.gaze[has_gaze], parts.gaze_confidence[has_gaze] = 5, 0.9
    return parts


@pytest.mark.parametrize("fps", [10, 15, 30, 60])
def test_a_blink_is_shut_and_a_look_down_that_reads_the_same_is_not(fps):
    times = np.arange(4 * fps) / fps
    blink, look = (times >= 1) & (times < 1.15), (times >= 2) & (times < 2.6)
    before = read(np.where(blink | look, DOUBTFUL, OPEN)[:, None].repeat(2, 1))
    after = with_blinks_shut(before, times)
    assert (after.gaps[blink, :2] < 0.2 * GAP).all()
    assert (np.isnan(after.gaze).all(1) == blink).all() and (np.isnan(after.gaze_confidence) == blink).all()
    assert (after.gaps[~blink] == before.gaps[~blink]).all()


def test_a_quick_wink_keeps_the_other_eye_and_the_gaze():
    shutness = np.full((15, 2), OPEN, float)
    shutness[7, 0] = DOUBTFUL
    after = with_blinks_shut(read(shutness), np.arange(15) / 15)
    assert after.gaps[7] == pytest.approx([0, GAP, GAP], abs=0.015)
    assert np.isfinite(after.gaze).all()


@given(st.lists(st.tuples(*[st.floats(-200, 200) | st.just(np.nan)] * 2), min_size=1, max_size=30))
def test_no_gap_grows_or_goes_missing_and_the_mouth_stays(shutness):
    before = read(shutness)
    after = with_blinks_shut(before, np.arange(len(shutness)) / 15)
    assert (np.isnan(after.gaps) == np.isnan(before.gaps)).all()
    assert not (after.gaps > before.gaps).any()
    assert (after.gaps[:, 2] == before.gaps[:, 2]).all()
