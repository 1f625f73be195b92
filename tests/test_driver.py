"""Finding and keeping the driver, in scenes put together from the bundled clip and from real cabins."""

import json

import av
import cv2
import numpy as np
import pytest
from results import centres, configured, landmark_error, landmarks

from gpuface import Analyzer, GpufaceError
from gpuface.engine import follow
from gpuface.engine.survey import search
from gpuface.rendering import Moment, Scene
from gpuface.video import open_video

HEAD = np.s_[60:250, 170:330]  # of the bundled clip's frames
FACE = np.array([79, 102])  # the face's centre in that


def view_of(table):
    return json.loads(table.schema.metadata[b"gpuface"])["video"]["view"]


def cabin(count):
    wall = cv2.resize(np.random.default_rng(0).integers(40, 90, (6, 10), np.uint8), (640, 300))
    return np.repeat(wall[None], count, 0)


def seat(frames, heads, x, y, zoom=1.0, gain=1.0):
    """Pastes a head into each frame. Returns where its face is."""
    for number, frame in enumerate(frames):
        head = cv2.resize(
            heads[number % len(heads)].numpy()[HEAD], None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA
        )
        frame[y : y + head.shape[0], x : x + head.shape[1]] = cv2.convertScaleAbs(head, alpha=gain)
    return np.array([x, y]) + zoom * FACE


def near(table, place):
    return np.linalg.norm(centres(table) - place, axis=1) < 45


@pytest.mark.parametrize("config", ["default", "fast"])
def test_a_spliced_trip_follows_each_driver(demo_frames, config):
    frames = cabin(1350)
    seat(frames, demo_frames[:45], 10, 60, zoom=0.65)  # a passenger who never looks away
    first = seat(frames[:300], demo_frames, 440, 60)
    seat(frames[300:500], demo_frames, 440, 60, gain=0.3)  # night falls
    second = seat(frames[950:], demo_frames.flip(2).roll(20, 2), 270, 20, zoom=1.2, gain=1.2)
    found = Analyzer(config, "cpu").frames(frames).to_pandas()
    assert near(found[:500], first).all()
    assert (found.head_source[500:950] == "none").all()
    assert found[500:950].drop(columns=["frame", "time_s", "head_source", "frozen"]).isna().all().all()
    assert near(found[950:], second).all()


def test_a_sideways_driver_who_shows_only_late_is_found(analyzer, demo_frames):
    frames = cabin(900)[:, :, :300]
    place = seat(frames[780:], demo_frames, 100, 60)
    table = analyzer.frames(np.rot90(frames, -1, (1, 2)))
    assert view_of(table)["turn"] == 90
    assert np.flatnonzero(near(table.to_pandas(), (299 - place[1], place[0]))).tolist() == list(range(780, 900))


def test_a_lean_between_the_surveys_samples_is_followed(analyzer, demo_frames):
    frames = cabin(900)[:, :, :400]
    for stretch in (frames[:158], frames[242:]):
        usual = seat(stretch, demo_frames[:45], 150, 60, zoom=0.8)
    near_camera = seat(frames[158:242], demo_frames[:45], 100, 0, zoom=1.5)
    table = analyzer.frames(frames)
    found = table.to_pandas()
    assert len(view_of(table)["seats"]) == 1
    assert near(found[158:242], near_camera).all() and near(found[242:], usual).all() and found.yaw.notna().all()


def test_two_equal_people_fail_the_clip_until_the_side_is_named(analyzer, demo_frames):
    frames = cabin(20)
    seat(frames, demo_frames, 40, 60)
    right = seat(frames, demo_frames, 400, 60)
    with pytest.raises(GpufaceError, match=r"head\.side"):
        analyzer.frames(frames)
    assert near(configured(head={"side": "right"}).frames(frames).to_pandas(), right).all()


@pytest.mark.parametrize("config", ["default", "fast"])
def test_the_track_never_moves_to_a_passenger_close_by(demo_frames, config):
    frames = cabin(200)
    seat(frames[40:170], demo_frames[:45], 250, 70, zoom=0.8)
    for stretch in (frames[:70], frames[140:]):
        place = seat(stretch, demo_frames, 370, 60)
    found = Analyzer(config, "cpu").frames(frames).to_pandas()
    assert near(found, place).tolist() == (found.head_source != "none").tolist() == [1] * 70 + [0] * 70 + [1] * 60


@pytest.mark.parametrize("head", [{"side": "left"}, {"region": (0, 0, 250, 300)}])
def test_the_config_can_name_the_drivers_place(demo_frames, head):
    frames = cabin(20)
    place = seat(frames, demo_frames, 40, 60, zoom=0.6)
    seat(frames, demo_frames, 400, 60)
    assert near(configured(head=head).frames(frames).to_pandas(), place).all()


def test_a_head_turned_away_keeps_its_box_and_has_no_face(analyzer):
    scene = Scene(240, 200, interocular_px=30)
    turning = [cv2.cvtColor(scene.render(Moment((yaw, 0, 0))), cv2.COLOR_RGB2GRAY) for yaw in range(0, 160, 8)]
    frames = [turning[0]] * 20 + turning + [turning[-1]] * 20 + turning[::-1] + [turning[0]] * 20
    found = analyzer.frames(frames).to_pandas()
    assert (found.head_source[38:62] == "tracked").all() and found.yaw[38:62].isna().all()
    assert found.yaw[:29].notna().all() and found.yaw[71:].notna().all()


@pytest.mark.parametrize("is_blacked_out", [False, True])
def test_the_view_is_searched_again_only_if_the_tracker_loses_a_faceless_head(analyzer, monkeypatch, is_blacked_out):
    scene, searches = Scene(240, 200, interocular_px=30), []
    monkeypatch.setattr(follow, "search", lambda *given: searches.append(given) or search(*given))
    turning = [cv2.cvtColor(scene.render(Moment((yaw, 0, 0))), cv2.COLOR_RGB2GRAY) for yaw in range(0, 160, 8)]
    away = 0 * turning[-1] if is_blacked_out else turning[-1]
    found = analyzer.frames([turning[0]] * 40 + turning + [away] * 70 + turning[::-1] + [turning[0]] * 40).to_pandas()
    assert bool(searches) == is_blacked_out
    assert found.yaw[-40:].notna().all()


@pytest.mark.parametrize("interocular", [15, 24, 60, 110, 200])
def test_small_and_large_faces(analyzer, demo_frames, demo_truth, interocular):
    zoom, smooth = interocular / 35, cv2.INTER_AREA if interocular < 35 else cv2.INTER_LINEAR
    frames = [
        cv2.resize(frame.numpy()[:300, :400], None, fx=zoom, fy=zoom, interpolation=smooth) for frame in demo_frames[:8]
    ]
    found = analyzer.frames(frames).to_pandas()
    assert (landmark_error(found, (landmarks(demo_truth[:8]) + 0.5) * zoom - 0.5) < 0.1 * interocular).all()


@pytest.mark.parametrize("turn", [90, 180, 270])
def test_a_turned_view_is_found_and_reported(analyzer, demo_frames, turn):
    upright = analyzer.frames(demo_frames[50:70]).to_pandas()
    table = analyzer.frames(demo_frames[50:70].rot90(-turn // 90, (1, 2)))
    found, points, height = table.to_pandas(), landmarks(upright), 360
    for _ in range(turn // 90):
        points, height = np.stack([height - 1 - points[..., 1], points[..., 0]], -1), 840 - height
    assert view_of(table)["turn"] == turn
    assert landmark_error(found, points).max() < 0.5
    assert np.abs(found.yaw - upright.yaw).max() < 2


@pytest.mark.parametrize("config", ["default", "shrp2"])
def test_the_mosaic_agrees_with_its_source(analyzer, shared, config):
    table = Analyzer(config, "cpu").video(shared / "data/eval/mosaic/mosaic.mp4")
    source = analyzer.video(shared / "data/eval/cabin/cabin06.mp4").to_pandas()
    assert view_of(table)["turn"] == 90
    assert (np.abs(table.to_pandas().yaw - source.yaw) < 8).mean() > 0.95


def test_a_driver_under_a_fringe_is_not_given_up_for_a_clear_face_in_the_back(analyzer, shared):
    with open_video(shared / "data/eval/cabin/cabin05.mp4") as video:
        frames = np.stack([frame for _, frame in video.frames()])
    for shift in range(8):
        for gain in (1, 0.6, 0.3):
            variant = (gain * frames[shift:, shift:, shift:]).astype(np.uint8)
            (x, *_), *_ = view_of(analyzer.frames(variant))["seats"]
            assert x > frames.shape[2] / 2


def test_real_drivers_spliced_with_an_empty_stretch(analyzer, shared):
    def clip(name, x, count):
        with open_video(shared / "data/eval" / name) as video:
            frames = np.stack([frame for _, frame in video.frames()])
        frames = np.resize(np.r_[frames, frames[::-1]], (count, *frames.shape[1:]))
        return np.pad(frames, ((0, 0), (0, 320 - frames.shape[1]), (x, 720 - x - frames.shape[2])))

    parts = [
        clip("cabin/cabin08.mp4", 190, 400),
        clip("empty/seats.mp4", 250, 350),
        clip("cabin/cabin02.mp4", 300, 450),
    ]
    found = analyzer.frames(np.concatenate(parts)).to_pandas()
    assert near(found[:400], centres(analyzer.frames(parts[0]).to_pandas())).all()
    assert found.head_x[400:750].isna().all()
    assert near(found[750:], centres(analyzer.frames(parts[2]).to_pandas())).all()


@pytest.mark.parametrize(("first", "named", "stream"), [("road", None, 1), ("cabin", None, 0), ("road", 0, 0)])
def test_the_largest_video_stream_that_shows_the_driver_is_analysed(demo_frames, tmp_path, first, named, stream):
    small = demo_frames[:20, 40:280, 120:380].numpy()
    large = demo_frames[:20].numpy() if first == "cabin" else cabin(20)
    with av.open(str(tmp_path / "two.mp4"), "w") as file:
        tracks = [file.add_stream("mpeg4", 15, width=w, height=h) for _, h, w in (large.shape, small.shape)]
        for track, frames in zip(tracks, (large, small), strict=True):
            for frame in frames:
                file.mux(track.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), "gray")))
            file.mux(track.encode())
    table = configured(view={"stream": named}).video(tmp_path / "two.mp4")
    assert json.loads(table.schema.metadata[b"gpuface"])["video"]["stream"] == stream
    assert table["yaw"].null_count == (0 if named is None else 20)
