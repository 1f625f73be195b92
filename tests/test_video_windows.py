"""Views, clocks and windows."""

import math
from dataclasses import replace
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import videos
from hypothesis import given
from hypothesis import strategies as st
from videos import number_of, numbered, write

from gpuface.video import View, file, open_video, window_seconds, windowing, windows
from gpuface.video.clock import Clock
from gpuface.video.picture import Picture
from gpuface.video.reader import Reader
from gpuface.video.windowing import Scratch

views = st.builds(
    View,
    st.integers(0, 20),
    st.integers(0, 20),
    st.integers(8, 60),
    st.integers(8, 40),
    st.sampled_from([0, 90, 180, 270]),
    st.sampled_from([1, 2, 4, 8]),
)


@given(views)
def test_view_is_the_same_for_arrays_and_tensors(view):
    frames = np.random.default_rng(0).integers(0, 256, (2, 60, 80), np.uint8)
    pictures = view.apply(frames)
    assert pictures.shape == (2, *view.shape)
    np.testing.assert_array_equal(view.apply(torch.from_numpy(frames)), pictures)
    np.testing.assert_allclose(view.apply(torch.from_numpy(frames).float()), pictures, atol=1.5)


@given(views)
def test_view_maps_each_pixel_to_the_centre_of_its_block(view):
    places = torch.stack(torch.meshgrid(torch.arange(80.0), torch.arange(60.0), indexing="xy"))  # (2, H, W): x, y
    sources = view.apply(places).permute(1, 2, 0).numpy()
    pixels = np.stack(np.meshgrid(np.arange(view.shape[1]), np.arange(view.shape[0])), -1)
    np.testing.assert_allclose(view.to_frame(pixels), sources)
    np.testing.assert_allclose(view.from_frame(sources), pixels)


def test_view_undoes_a_clockwise_turn():
    turned = np.rot90(next(numbered(1)), -1)
    assert number_of(View(0, 0, 96, 128, turn=90).apply(turned)) == 0


def stamps_of(stamps, **clock):
    frames = [SimpleNamespace(pts=stamp) for stamp in stamps]
    stamped = list(Clock(1000, 25, **clock).stamp(frames))
    assert [id(frame) for _, frame in stamped] == [id(frame) for frame in frames]
    return [stamp for stamp, _ in stamped]


@given(st.lists(st.none() | st.integers(-5000, 5000), max_size=60), st.booleans())
def test_any_stamps_become_rising_times(stamps, scrambled):
    assert all(earlier < later for earlier, later in pairwise(stamps_of(stamps, scrambled=scrambled)))


@given(st.lists(st.integers(1, 10**6), max_size=60), st.booleans())
def test_rising_stamps_are_left_alone(steps, scrambled):
    assert stamps_of(np.cumsum(steps).tolist(), scrambled=scrambled) == np.cumsum(steps).tolist()


@pytest.mark.parametrize(
    "stamps",
    [[0, 40, None, None, 160], [0, 40, 9_000_000, 120, 160], [0, 40, -9000, 120, 160], [0, 40, -5000, -4960, -4920]],
)
def test_missing_wild_and_restarted_stamps_are_mended(stamps):
    assert stamps_of(stamps) == [0, 40, 80, 120, 160]


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("windows")
    ticks = {
        "steady": [10_000 * n for n in range(330)],  # 66 s
        "gap": [10_000 * n + 2_500_000 * (n >= 90) for n in range(200)],  # no frame from 18 s to 68 s
        "burst": [*range(0, 990_000, 10_000), *range(990_000, 990_300), *range(1_000_000, 2_100_000, 10_000)],
    }
    return {
        name: write(folder / f"{name}.mp4", numbered(len(times), (64, 48)), fps=50_000, ticks=times)
        for name, times in ticks.items()
    }


def all_windows(path, cuts=(), margin_s=1.0):
    found = []
    for start_s, stop_s in pairwise([0, *cuts, math.inf]):
        with open_video(path) as video:
            for window in windows(video, video.whole_frame, "cpu", margin_s, start_s, stop_s):
                numbers = [number_of(frame) for frame in window.pixels.numpy()]
                found.append((numbers, window.times.tolist(), window.core))
    return found


def test_windows_lie_on_the_grid_with_their_margins(clips):
    spans = [
        (numbers[0], numbers[core][0], numbers[core][-1], numbers[-1])
        for numbers, _, core in all_windows(clips["steady"])
    ]
    assert spans == [(0, 0, 199, 204), (195, 200, 329, 329)]


@pytest.mark.parametrize("name", ["steady", "gap", "burst"])
@pytest.mark.parametrize("capacity", [6, 60, 1200])
@pytest.mark.parametrize("margin_s", [0, 1.0, 30])
def test_cores_hold_each_frame_once_however_the_clip_is_cut(clips, monkeypatch, name, capacity, margin_s):
    monkeypatch.setattr(windowing, "MAX_FRAMES", capacity)
    whole = all_windows(clips[name], margin_s=margin_s)
    with open_video(clips[name]) as video:
        times = [time_s for time_s, _ in video.frames()]
        cuts = window_seconds(video.info) * np.arange(1, 5)
    assert [number for numbers, _, core in whole for number in numbers[core]] == list(range(len(times)))
    assert all(found == [times[number] for number in numbers] for numbers, found, _ in whole)
    assert max(len(numbers) for numbers, _, _ in whole) <= capacity
    assert all_windows(clips[name], cuts, margin_s) == whole


def test_windows_are_shorter_at_high_rates(clips):
    with open_video(clips["steady"]) as video:
        lengths = [window_seconds(replace(video.info, fps=fps)) for fps in (0.1, 15, 30, 60, 240, 90_000)]
    assert lengths == [40, 40, 20, 10, 2.5, 1.25]


@pytest.fixture
def decoded(monkeypatch):
    """The packets that reach a decoder."""
    packets, original = [], Reader._decoded
    monkeypatch.setattr(Reader, "_decoded", lambda self, packet: packets.append(packet) or original(self, packet))
    return packets


def survey_and_pass(path):
    with open_video(path) as video:
        numbers = [number_of(frame) for _, frame in video.sample(6)]
        view = View(4, 2, 100, 80, turn=90, shrink=2)
        return numbers, torch.cat([window.pixels.clone() for window in windows(video, view, "cpu", 1)])


def test_short_clip_with_one_key_frame_is_decoded_once(tmp_path, decoded, monkeypatch):
    path = videos.INTACT["one_key_frame.mp4"](tmp_path / "a.mp4", list(numbered(150)), 15)
    numbers, pixels = survey_and_pass(path)
    assert numbers == [12, 37, 62, 87, 112, 137]
    assert len(decoded) == 150 + 1  # and the flush

    monkeypatch.setattr(file, "MAX_KEPT_BYTES", 100_000)
    numbers, streamed = survey_and_pass(path)
    assert numbers == [0, 25, 50, 75, 100, 125]
    assert torch.equal(streamed, pixels)


def test_scratch_memory_is_used_again_only_when_nothing_views_it():
    scratch = Scratch(100)
    tensor = torch.from_numpy(scratch.take(5, 10)[2:])
    address = tensor.data_ptr() - 20
    other = scratch.take(100)
    assert not np.shares_memory(other, tensor.numpy())
    del tensor
    assert scratch.take(3, 3).ctypes.data == address
    assert scratch.take(101).shape == (101,)


def test_samples_and_parts_of_a_long_clip_decode_little(clips, decoded):
    with open_video(clips["steady"]) as video:
        assert len(list(video.sample(6))) == 6
        assert [number_of(frame) for _, frame in video.frames(None, 60, 61)] == list(range(300, 305))
    assert len(decoded) < 60


def test_limited_range_is_widened_to_the_nearest_level():
    luma = np.arange(256, dtype=np.uint8).reshape(4, 64)
    expected = np.round((luma - 16.0) * 255 / 219).clip(0, 255)
    np.testing.assert_array_equal(Picture(luma, limited=True).render(View(0, 0, 64, 4)), expected)
