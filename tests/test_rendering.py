import av
import cv2
import numpy as np
import pandas as pd
import pytest
from manual import ASSETS, DEMO_CLIP

from gpuface.rendering import FPS, SECONDS, Moment, Scene, script, write_clip
from gpuface.training.head import draw_triangles


@pytest.fixture(scope="module")
def scene():
    return Scene(240, 320, interocular_px=60)


def around(scene, moment, landmarks):
    """Brightness of the 3×3 pixels in the middle of some true landmarks."""
    truth = scene.truth([moment])
    x, y = (round(np.mean([truth[f"{axis}_{i}"] for i in landmarks])) for axis in "xy")
    return scene.render(moment)[y - 1 : y + 2, x - 1 : x + 2].mean()


def test_the_nearer_triangle_is_drawn_in_either_order():
    points = np.array([[-1, -1, 0], [20, -1, 0], [-1, 20, 0], [2, 2, -1], [6, 2, -1], [2, 6, -1]], float)
    for triangles in ([[0, 1, 2], [3, 4, 5]], [[5, 4, 3], [0, 1, 2]]):
        image = np.zeros((12, 12, 3), np.float32)
        draw_triangles(image, points, np.repeat([[1.0] * 3, [2.0] * 3], 3, 0), np.array(triangles))
        assert image[[0, 3, 11], [0, 3, 11], 0] == pytest.approx([1, 2, 0])


@pytest.mark.parametrize("angles", [(0, 0, 0), (10, -5, 30)])
def test_lids_cover_the_pupil_and_a_yawn_is_dark_where_the_truth_says(scene, angles):
    assert (
        around(scene, Moment(angles), [43, 44, 46, 47])
        < 50
        < 80
        < around(scene, Moment(angles, blink=1), [43, 44, 24, 46, 47])
    )
    assert around(scene, Moment(angles, yawn=1), [62, 66]) < 40


def test_the_truth_follows_the_sign_conventions(scene):
    truth = scene.truth([Moment(), Moment((30, 0, 0)), Moment((0, 20, 0)), Moment((0, 0, 20), blink=1)])
    assert truth["x_30"][1] < truth["x_30"][0] and truth["y_30"][2] > truth["y_30"][0]
    assert truth["y_45"][3] > truth["y_36"][3] and truth["left_eye_gap"][3] < 0.02 < 0.1 < truth["left_eye_gap"][0]


@pytest.mark.parametrize(("yaw", "darker", "lighter"), [(30, 42, 45), (-30, 45, 42)])
def test_the_iris_moves_the_way_that_the_true_gaze_says(scene, yaw, darker, lighter):
    moment, lids = Moment(eyes=(yaw, 0)), [43, 44, 46, 47]
    assert around(scene, moment, [*lids, *[darker] * 3]) + 30 < around(scene, moment, [*lids, *[lighter] * 3])
    truth = scene.truth([moment, Moment((20, 0, 0), eyes=(yaw, 0)), Moment(blink=1)])
    assert truth["gaze_yaw"] == pytest.approx([yaw, yaw + 20, np.nan], abs=1e-3, nan_ok=True)


def test_the_same_frames_give_the_same_file(tmp_path):
    scene = Scene(320, 240)
    frames = [scene.render(Moment((yaw, 0, 0))) for yaw in range(40)]
    for name in "abc":
        write_clip(tmp_path / f"{name}.mp4", frames, 30, 18)
    assert len({path.read_bytes() for path in tmp_path.iterdir()}) == 1


def test_the_bundled_clip_and_its_truth_are_what_the_script_renders():
    sheet, scene = pd.read_csv(ASSETS / "demo_truth.csv"), Scene()
    moments = script(np.arange(FPS * SECONDS) / FPS)
    for name, values in scene.truth(moments).items():
        assert sheet[name].tolist() == pytest.approx(values, abs=0.051, nan_ok=True)
    with av.open(DEMO_CLIP) as container:
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    assert len(frames) == len(moments) and DEMO_CLIP.stat().st_size < 1_000_000
    assert all(np.abs(frames[i] - scene.render(moments[i]).astype(int)).mean() < 4 for i in (0, 70, 205, 250))
    kinds = pd.read_csv(ASSETS / "demo_events.csv").kind.value_counts().to_dict()
    assert kinds == {"blink": 6, "long_closure": 1, "yawn": 1, "head_off_road": 2, "eyes_off_road": 4}
    detector = cv2.CascadeClassifier(cv2.data.haarcascades + "haarcascade_frontalface_alt2.xml")
    assert len(detector.detectMultiScale(cv2.cvtColor(frames[0], cv2.COLOR_RGB2GRAY), 1.2, minSize=(50, 50))) == 1
