import dataclasses
import re
import shutil

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from stored_trips import gpuface, level_of, store, write_video
from trips import Trip, eventful_trip

from gpuface import Config
from gpuface.behaviour.findings import find
from gpuface.review import drawing


def frames_of(path):
    with av.open(str(path)) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt) == ("h264", "yuv420p")
        frames = list(container.decode(video=0))
    return [frame.time for frame in frames], [frame.to_ndarray(format="rgb24").astype(int) for frame in frames]


def page_without_drawing(folder):
    """The review page's list, which names each clip's picture and says what is amiss with it."""
    gpuface("review", folder, "--overlay-minutes", 0)
    return (folder / "review/overview.js").read_text()


def has_marks(picture):
    return np.ptp(picture[:, :500], axis=2).max() > 60


def test_the_overlay_keeps_each_frame_and_its_time(tmp_path):
    columns = Trip(3).cut(1, 2).lose_head(2.5, 3).columns()
    store(tmp_path / "out", "a.mkv", columns, "ffv1")
    gpuface("overlay", tmp_path / "out")
    times, pictures = frames_of(tmp_path / "out/a.mkv.overlay.mp4")
    assert times == pytest.approx(columns["time_s"], abs=0.001)
    assert [picture[10, 10, 1] for picture in pictures] == pytest.approx(list(map(level_of, range(30))), abs=4)
    assert list(map(has_marks, pictures)) == (columns["head_source"] > 0).tolist()


@pytest.mark.parametrize(
    ("view", "box"),
    [({"turn": 0}, (50, 110, 30, 100)), ({"turn": 90, "region": [40, 0, 120, 120]}, (30, 100, 49, 109))],
)
def test_the_box_is_drawn_where_it_is_in_the_upright_view(tmp_path, view, box):
    store(tmp_path / "out", "a.mp4", Trip(0.2).lose_face(0, 1).columns(), "libx264", view=view)
    gpuface("overlay", tmp_path / "out")
    picture = frames_of(tmp_path / "out/a.mp4.overlay.mp4")[1][0][:, : -drawing.PANEL_WIDTH]
    rows, across = np.nonzero(picture[..., 2] - picture[..., 0] > 30)
    assert np.array([across.min(), across.max(), rows.min(), rows.max()]) * 0.3 == pytest.approx(box, abs=1.5)


@pytest.mark.parametrize("gaze_yaw", [40, -40, None], ids=["image left", "image right", "a table without gaze"])
def test_gaze_is_drawn_from_the_eyes(tmp_path, gaze_yaw):
    columns = {name: values for name, values in Trip(0.2).columns().items() if not name.startswith("gaze")}
    if gaze_yaw:
        gaze = {"gaze_yaw": gaze_yaw, "gaze_pitch": 0, "gaze_confidence": 1}
        columns |= {name: np.full(3, value, np.float32) for name, value in gaze.items()}
    store(tmp_path / "out", "a.mp4", columns)
    gpuface("overlay", tmp_path / "out", "--anonymous")
    picture = frames_of(tmp_path / "out/a.mp4.anonymous.mp4")[1][0][:, : -drawing.PANEL_WIDTH]
    _, across = np.nonzero(np.abs(picture - drawing.PINK).max(2) < 50)
    eyes_x = np.mean([columns[f"x_{point}"][0] for point in range(36, 48)]) / 0.3
    assert np.sign(eyes_x - across.mean()) == np.sign(gaze_yaw) if gaze_yaw else not len(across)


@given(st.floats(-80, 80), st.floats(-60, 60))
def test_gaze_and_nose_point_the_same_way_at_the_same_angles(yaw, pitch):
    (*_, gaze_back), (*_, head_back) = (drawing._axes(np.array([a]))[0] for a in ([yaw, pitch], [yaw, pitch, 30]))
    assert gaze_back == pytest.approx(head_back)
    assert -gaze_back[1] == pytest.approx(np.sin(np.radians(pitch)))  # positive pitch looks down


def test_the_panel_says_what_the_states_say_whatever_the_gaps_are():
    columns = eventful_trip().columns()
    states = find(columns, Config().events).states
    columns |= Trip(20).columns() | dict.fromkeys(["gaze_yaw", "gaze_pitch"], np.zeros(300))
    states = dataclasses.replace(states, zone=np.where(states.head_off_road, "rétroviseur", ""))
    shown = [{line.label: line.text for line in drawing.panel_lines(columns, states, row)} for row in range(300)]
    for label, text, state in (
        ("eyes", "blink", states.blink),
        ("eyes", "long closure", states.long_closure),
        ("mouth", "yawn", states.yawn),
        ("head", "off road", states.head_off_road),
        ("zone", "retroviseur", states.head_off_road),
    ):
        assert state.any() and [lines.get(label) == text for lines in shown] == state.tolist()


def test_an_anonymous_overlay_needs_no_video_shows_none_and_leaves_the_other_alone(tmp_path):
    columns, out = Trip(1).lose_head(0.5, 1).columns(), tmp_path / "out"
    store(out, "ann-smith.mp4", columns, "libx264")
    gpuface("overlay", out, "--anonymous")
    assert "No marks on this video" in page_without_drawing(out)
    gpuface("overlay", out)
    ordinary, anonymous = out / "ann-smith.mp4.overlay.mp4", out / "ann-smith.mp4.anonymous.mp4"
    ordinary_bytes, with_video = ordinary.read_bytes(), frames_of(anonymous)
    anonymous.unlink()
    shutil.rmtree(tmp_path / "videos")
    gpuface("overlay", out, "--anonymous")
    times, pictures = frames_of(anonymous)
    assert np.array_equal(pictures, with_video[1]) and times == pytest.approx(columns["time_s"], abs=0.001)
    assert list(map(has_marks, pictures)) == (columns["head_source"] > 0).tolist()
    assert pictures[-1][:, :500].max() < 20
    assert ordinary.read_bytes() == ordinary_bytes and b"ann-smith" not in anonymous.read_bytes()


def test_an_overlay_is_drawn_again_only_when_what_it_shows_changes(tmp_path):
    out = tmp_path / "out"
    store(out, "a.mp4", Trip(4).close_eyes(1, 3).columns(), "libx264")
    gpuface("overlay", out)
    drawn = (out / "a.mp4.overlay.mp4").stat().st_mtime_ns
    gpuface("overlay", out)
    assert (out / "a.mp4.overlay.mp4").stat().st_mtime_ns == drawn
    gpuface("events", out, "--open-gap", 0.13)
    assert re.search(r'overlay\.mp4\?\d+","note":"The overlay\'s panel is older', page_without_drawing(out))
    gpuface("overlay", out)
    assert re.search(r'overlay\.mp4\?\d+","note":""', page_without_drawing(out))


def test_an_activity_is_named_on_its_frames(tmp_path):
    store(tmp_path / "out", "a.mp4", Trip(1).lose_head(0, 1).columns())
    gpuface("overlay", tmp_path / "out", "--anonymous")
    (added := tmp_path / "added.csv").write_text("clip,action,kind,start_s,end_s\na,add,phone_call,0.4,0.8\n")
    gpuface("events", tmp_path / "out", "--corrections", added)
    gpuface("overlay", tmp_path / "out", "--anonymous")
    pictures = frames_of(tmp_path / "out/a.mp4.anonymous.mp4")[1]
    assert np.flatnonzero(list(map(has_marks, pictures))).tolist() == list(range(6, 12))


def write_two_streams(path, first_frame):
    """A white road, then a cabin whose gray level numbers its frames."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as container:
        road, cabin = (container.add_stream("libx264", 15, width=160, height=120) for _ in range(2))
        for number in range(first_frame, first_frame + 15):
            for stream, level in ((road, 255), (cabin, level_of(number))):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((120, 160, 3), level, np.uint8))))
        container.mux([*road.encode(), *cabin.encode()])


def test_the_chosen_stream_of_a_joined_trip_is_what_the_page_shows(tmp_path):
    for part in range(2):
        write_two_streams(tmp_path / f"clips/P1/part{part}.mp4", 15 * part)
    (config := tmp_path / "cabin.toml").write_text("[view]\nstream = 1\n")
    gpuface("run", tmp_path / "clips", "-o", tmp_path / "out", "--join", "--config", config, "--workers", 1)
    gpuface("review", tmp_path / "out")
    (spans := tmp_path / "spans.csv").write_text("clip,start_s,end_s\nP1,1.5,2\n")
    gpuface("review", tmp_path / "out", "--code", spans)
    [excerpt] = (tmp_path / "out/review/coding/clips").glob("*.mp4")
    for path, frames in ((tmp_path / "out/P1.overlay.mp4", range(30)), (excerpt, range(8, 30))):
        levels = [picture[10, 10, 1] for picture in frames_of(path)[1]]
        assert levels == pytest.approx(list(map(level_of, frames)), abs=4)


def test_a_video_that_changed_gets_no_overlay(tmp_path, caplog):
    store(tmp_path / "out", "a.mp4", Trip(1).columns(), "libx264")
    write_video(tmp_path / "videos/a.mp4", np.arange(30) / 15)
    gpuface("overlay", tmp_path / "out", status=1)
    assert "not the video that was analysed" in caplog.text
    assert not list(tmp_path.glob("out/*.mp4"))
