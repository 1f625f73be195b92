"""Stuck pictures, told from doubled video and from a driver who sits still."""

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuface.core.types import Heads
from gpuface.head.frozen import frozen_frames

SCENE = np.random.default_rng(0).integers(30, 200, (64, 64))


def live(count, noise=2):
    """Nothing moves: there is only the sensor's noise."""
    return (SCENE + np.random.default_rng(1).normal(0, noise, (count, 64, 64))).astype(np.uint8)


def frozen(frames, fps, head=(32, 32, 20)):
    heads = Heads(np.tile(head[:2], (len(frames), 1)), np.full(len(frames), head[2]))
    return np.flatnonzero(frozen_frames(frames, np.arange(len(frames)) / fps, heads)).tolist()


@given(st.sampled_from([10, 15, 30]), st.integers(0, 20), st.floats(0.5, 3), st.booleans())
def test_exactly_the_copies_are_frozen(fps, start, seconds, has_head):
    frames, count = live(120), round(seconds * fps)
    frames[start + 1 : start + 1 + count] = frames[start]
    head = (32, 32, 20) if has_head else (np.nan,) * 3
    assert frozen(frames, fps, head) == list(range(start + 1, start + 1 + count))


@pytest.mark.parametrize("repeats", [1, 2, 3, 6])
def test_a_still_driver_is_seen_however_the_rate_was_raised(repeats):
    assert frozen(live(20).repeat(repeats, 0), 30) == []


def test_a_head_that_moves_in_an_unchanging_cabin_is_seen():
    frames = live(40, noise=0)
    frames[:, 30:34, 30:34] = live(40, noise=20)[:, 30:34, 30:34]
    assert frozen(frames, 15) == []


def test_a_burned_in_clock_does_not_hide_a_freeze():
    frames = live(40, noise=0)
    frames[:, 1:7, 1:7] = live(40, noise=20)[:, 1:7, 1:7]
    assert frozen(frames, 15) == list(range(1, 40))


@pytest.mark.parametrize(("codec", "options"), [("libx264", {"crf": "23"}), ("mpeg4", {"b": "800k"})])
def test_a_freeze_that_was_encoded_again_is_frozen_across_key_frames(analyzer, demo_frames, tmp_path, codec, options):
    with av.open(tmp_path / "stuck.mp4", "w") as file:
        stream = file.add_stream(codec, 15, options | {"g": "15"}, width=480, height=360)
        for number in [*range(20), *[19] * 45, *range(20, 40)]:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(demo_frames[number].numpy(), "gray")))
        file.mux(stream.encode())
    found = analyzer.video(tmp_path / "stuck.mp4").to_pandas().frozen
    assert found[24:63].all() and not found[:20].any() and not found[65:].any()


def test_the_bundled_clip_is_never_frozen(demo_result):
    assert not demo_result.frozen.any()
