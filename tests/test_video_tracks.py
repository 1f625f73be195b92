"""The real analysis: how a clip is stored or run must not change its track."""

import json
import math

import cv2
import numpy as np
import pyarrow.parquet as pq
import pytest
import videos
from batch_support import local_cluster
from typer.testing import CliRunner
from videos import INTACT

import gpuface
from gpuface import GpufaceError
from gpuface.cli import app

FPS = 25
LANDMARKS = [f"{axis}_{number}" for axis in "xy" for number in range(68)]
ANGLES = ["yaw", "pitch", "roll"]
GAPS = ["right_eye_gap", "left_eye_gap", "mouth_gap"]
VIEW_COLOUR, SEAT_COLOUR = (0, 200, 255), (255, 200, 0)  # BGR: amber and blue
FACE = (120, 108)  # in the pictures below; off centre, so that a mirrored or turned track shows


@pytest.fixture(scope="module")
def pictures(demo_frames):
    """A blink and the start of a look away."""
    return list(demo_frames[32:56, 54:262, 128:416].numpy())


@pytest.fixture(scope="module")
def expected(analyzer, pictures):
    frames = analyzer.frames(np.stack(pictures), FPS).to_pandas()
    assert np.ptp(frames["yaw"].to_numpy(float)) > 10  # and not NaN
    return frames


def assert_same_track(found, expected):
    np.testing.assert_array_equal(found["frame"], expected["frame"])
    assert (found["head_source"] != "none").all()
    for names, usual, worst in ((LANDMARKS, 0.5, 2), (ANGLES, 1, 4), (GAPS, 0.01, 0.05)):
        by_frame = np.nanmean(np.abs(found[names].to_numpy(float) - expected[names].to_numpy(float)), 1)
        assert by_frame.mean() < usual and by_frame.max() < worst, names[0]


@pytest.mark.parametrize("name", INTACT)
def test_each_way_of_storing_a_clip_gives_the_same_track(analyzer, pictures, expected, tmp_path, name):
    found = analyzer.video(INTACT[name](tmp_path / name, pictures, FPS)).to_pandas()
    np.testing.assert_allclose(found["time_s"], videos.true_times(name, len(pictures)), atol=1e-9)
    assert_same_track(found, expected)


def test_a_run_with_decord_gives_the_same_track(pictures, expected, tmp_path):
    pytest.importorskip("decord")
    clip = videos.write(tmp_path / "a.mp4", pictures)
    assert gpuface.run(clip, tmp_path / "out", device="cpu", decoder="decord").done == 1
    assert_same_track(gpuface.load(tmp_path / "out")["a.mp4"].frames, expected)
    provenance = json.loads(pq.read_metadata(tmp_path / "out/a.mp4.frames.parquet").metadata[b"gpuface"])
    assert provenance["video"]["decoder"] == "decord"


def test_a_dask_cluster_gives_the_same_track(pictures, expected, tmp_path):
    clip = videos.write(tmp_path / "a.mp4", pictures)
    with local_cluster(1, tmp_path) as cluster:
        assert gpuface.run(clip, tmp_path / "out", device="cpu", scheduler=cluster.scheduler_address).done == 1
    assert_same_track(gpuface.load(tmp_path / "out")["a.mp4"].frames, expected)


def preview(clip, output, config, time_s):
    arguments = ["preview", clip, "-o", output, "--config", config, "--time", time_s]
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def outline(picture, colour):
    """x, y, width and height of what is drawn in a colour."""
    return np.array(cv2.boundingRect((picture == colour).all(-1).astype(np.uint8)))


def test_the_preview_outlines_the_view_and_the_driver(pictures, tmp_path):
    mosaic = [np.pad(np.rot90(picture, -1), ((0, 72), (272, 0))) for picture in pictures[:6]]  # 480×360
    (tmp_path / "mine.toml").write_text("[view]\nregion = [272, 0, 208, 288]")
    clip, output = videos.write(tmp_path / "a.mp4", mosaic), tmp_path / "new/a.png"
    assert "region = [272, 0, 208, 288], turn = 90" in preview(clip, output, tmp_path / "mine.toml", 0.1)
    frame, upright = np.hsplit(cv2.imread(str(output))[40 - 2 :], [752])  # enlarged to 540 rows, within margins
    np.testing.assert_allclose((outline(frame, VIEW_COLOUR) - [16, 2, 0, 0]) / 1.5, [272, 0, 208, 288], atol=3)
    for panel, scale, face in ((frame, 1.5, (479 - FACE[1], FACE[0])), (upright, 540 / 208, FACE)):
        seat = (outline(panel, SEAT_COLOUR) - [16, 2, 0, 0]) / scale
        assert math.dist(seat[:2] + seat[2:] / 2, face) < 15


def test_a_preview_replaces_only_a_preview_and_names_what_is_wrong(tmp_path):
    clip, output = videos.write(tmp_path / "a.mp4", np.full((3, 96, 128), 80, np.uint8)), tmp_path / "a.png"
    for _ in range(2):
        assert "nobody found" in preview(clip, output, "default", 0)
    with pytest.raises(GpufaceError, match=r"a\.mp4: no frame at or after 9 s"):
        preview(clip, output, "default", 9)
    with pytest.raises(GpufaceError, match="reaches outside the 128×96 frame"):
        preview(clip, output, "shrp2", 0)
    output.write_bytes(b"mine")
    with pytest.raises(GpufaceError, match="is not a preview"):
        preview(clip, output, "default", 0)
    assert output.read_bytes() == b"mine"
