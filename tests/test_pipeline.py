"""The Python interface, on the bundled clip whose truth is known."""

import json
import math
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from manual import DEMO_CLIP, FACE_COLUMNS, FRAME_COLUMNS, GAPS, HEAD_BOX
from results import centres, configured, landmark_error, landmarks

from gpuface import Analyzer, GpufaceError
from gpuface.core.types import Heads
from gpuface.engine.parts import WHOLE_CLIP, plan_parts
from gpuface.engine.selfcheck import compare
from gpuface.face.stage import FaceStage
from gpuface.kernels.running import definitions_only
from gpuface.store.tables import to_columns
from gpuface.video import VideoInfo, window_seconds


@pytest.fixture(scope="module")
def by_patches():
    """Stage 2 on whole frames, and the same model reached as a server is."""
    stage = configured(eight_bit=False)._engine.stage
    return stage, FaceStage(stage.settings, SimpleNamespace(on_patches=stage.runner.on_patches))


def test_the_table_follows_the_contract(analyzer, demo_result):
    assert tuple(demo_result.columns) == FRAME_COLUMNS
    assert demo_result.frame.tolist() == list(range(300))
    assert set(demo_result.head_source) == {"detected", "tracked"}
    confidences = demo_result.filter(like="confidence")
    assert confidences.min().min() >= 0 and confidences.max().max() <= 1
    about = json.loads(analyzer.frames(torch.zeros(1, 8, 8)).schema.metadata[b"gpuface"])
    assert (about["model_hash"], about["config"]["face"]["refine"]) == (analyzer.model_hash, True)


@pytest.mark.parametrize(("config", "pixels", "degrees"), [("default", 3, 5), ("fast", 3, 5), ("paper", 5, 12)])
def test_landmarks_and_pose_are_near_the_truth(demo_frames, demo_truth, config, pixels, degrees):
    found, truth = Analyzer(config, "cpu").frames(demo_frames[30:130]).to_pandas(), demo_truth[30:130]
    assert found.yaw.notna().all()
    assert np.median(landmark_error(found, landmarks(truth))) < pixels
    assert np.median(np.abs(found.yaw.to_numpy() - truth.yaw)) < degrees
    assert np.abs(centres(found) - centres(truth)).max() < 30


def test_shut_eyes_read_as_shut_and_a_yawn_as_wide(analyzer, demo_result, demo_truth):
    is_shut = demo_truth.left_eye_gap < 0.03
    assert (analyzer.clip(DEMO_CLIP).states.shut_probability[is_shut] >= 0.5).mean() > 0.9
    openness = demo_result.left_eye_gap / demo_result.left_eye_gap.median()
    assert openness[demo_truth.left_eye_gap < 0.02].max() <= 0.2  # plainly shut, in one picture
    assert openness[demo_truth.left_eye_gap > 0.12].min() > 0.4
    assert demo_result.mouth_gap.corr(demo_truth.mouth_gap) > 0.95


def test_the_far_eye_is_null_with_its_confidence(demo_result):
    turned = demo_result[demo_result.yaw > 47]
    assert len(turned) and turned.right_eye_gap.isna().all() and turned.left_eye_gap.notna().all()
    for gap in GAPS:
        assert demo_result[gap].isna().equals(demo_result[f"{gap}_confidence"].isna())


def test_covered_eyes_are_null_but_only_doubted_as_published(analyzer, demo_frames, demo_truth):
    pictures, truth = demo_frames[:8].numpy().copy(), demo_truth[:8]
    for picture, points in zip(pictures, landmarks(truth), strict=True):
        for eye in (points[36:42], points[42:48]):
            cv2.ellipse(picture, eye.mean(0).astype(int).tolist(), (16, 12), 0, 0, 360, 15, -1)
    found = analyzer.faces(pictures, truth[list(HEAD_BOX)]).to_pandas()
    assert found[["right_eye_gap", "left_eye_gap"]].isna().all().all()
    assert found[["yaw", "mouth_gap"]].notna().all().all()
    assert Analyzer("paper", "cpu").faces(pictures, truth[list(HEAD_BOX)])["left_eye_gap"].null_count == 0


def test_frames_give_what_the_file_does(analyzer, demo_frames, demo_result):
    found = analyzer.frames(demo_frames).to_pandas()
    assert np.median(landmark_error(found, landmarks(demo_result))) < 0.3  # their surveys sample other frames


def test_every_layout_of_pixels_gives_the_same(analyzer, demo_frames):
    gray = demo_frames[:4]
    expected = analyzer.frames(gray)
    colour = gray[..., None].expand(-1, -1, -1, 3)
    for frames in (
        gray.numpy(),
        list(gray),
        gray / 255,
        gray[:, None],
        colour,
        colour.permute(0, 3, 1, 2).double() / 255,
    ):
        assert analyzer.frames(frames).equals(expected)


@pytest.mark.parametrize(
    ("frames", "cause"),
    [
        (torch.zeros(0, 9, 9), "at least one"),
        (torch.zeros(9, 9), "shape"),
        (torch.zeros(2, 9, 9, 4), "shape"),
        (torch.full((2, 9, 9), 200.0), "between 0 and 1"),
        (torch.zeros(2, 9, 9, dtype=torch.long), "uint8"),
        ([np.zeros((9, 9), np.uint8), np.zeros((9, 8), np.uint8)], "one size"),
    ],
)
def test_bad_frames_name_the_cause(analyzer, frames, cause):
    with pytest.raises(GpufaceError, match=cause):
        analyzer.frames(frames)


def test_stills_of_any_size(analyzer, demo_frames, demo_truth):
    zooms, box = np.array([0.45, 1, 1.7, 3, 5.5]), demo_truth.loc[0, list(HEAD_BOX)].to_numpy(float)
    images = [
        cv2.resize(demo_frames[0].numpy(), None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA) for zoom in zooms
    ]
    found = analyzer.faces([*images, np.zeros((50, 50), np.uint8)], [*np.outer(zooms, box), (5, 5, 40, 40)]).to_pandas()
    assert tuple(found.columns) == FACE_COLUMNS
    expected = (landmarks(found[1:2]) + 0.5) * zooms[:, None, None] - 0.5
    assert (landmark_error(found[:5], expected) / zooms < 1.5).all()
    assert found.interocular_px[:5].to_numpy() == pytest.approx(35 * zooms, rel=0.1)
    assert found.iloc[5].isna().all()
    assert analyzer.faces([], []).num_rows == 0
    for boxes in ([(0, 0, 0, 9)], [(np.nan, 0, 9, 9)], [(0, 0, 9)], [(0, 0, 9, 9)] * 2):
        with pytest.raises(GpufaceError, match="box"):
            analyzer.faces(images[:1], boxes)


def test_results_do_not_depend_on_the_batch_size(demo_frames):
    small, large = (configured(eight_bit=False, face={"batch_size": size}).frames(demo_frames[:45]) for size in (3, 99))
    pd.testing.assert_frame_equal(small.to_pandas(), large.to_pandas(), atol=0.01, rtol=0)


def test_the_torch_definitions_give_the_same_table(demo_frames):
    in_floats = configured(eight_bit=False)
    with definitions_only():
        defined = to_columns(in_floats.frames(demo_frames[40:70]))
    verdict, good = compare(defined, to_columns(in_floats.frames(demo_frames[40:70])))
    assert good, verdict


def test_each_step_of_stage_1_can_be_seen(analyzer):
    steps = analyzer._engine.head_steps(DEMO_CLIP)
    assert 38 <= len(steps["elimination"]) <= len(steps["detection"]) < 150
    assert steps["tracking"][:, 0].tolist() == list(range(300))


def test_a_still_without_a_box_gives_its_largest_face(analyzer, demo_frames, demo_result):
    frame = demo_frames[0].numpy()
    two = np.hstack([np.pad(frame, ((0, 360), (0, 0))), cv2.resize(frame, None, fx=2, fy=2)])
    found = analyzer.faces(iter([frame, two, np.zeros((40, 900), np.uint8)])).to_pandas()
    nose = demo_result.x_30[0]
    assert found.x_30[:2].tolist() == pytest.approx([nose, 480 + 2 * nose], abs=3)
    assert found.iloc[2].isna().all()


@pytest.mark.parametrize("turn", [0, 90])
def test_a_large_faces_parts_are_read_an_octave_finer(demo_frames, demo_result, monkeypatch, turn):
    def spy(frames, index, faces):
        interoculars.extend(faces.interocular)
        return read_parts(frames, index, faces)

    analyzer, interoculars = configured(view={"turn": turn}), []
    read_parts = analyzer._engine.stage.read_parts
    monkeypatch.setattr(analyzer._engine.stage, "read_parts", spy)
    frames = [np.rot90(cv2.resize(frame, None, fx=2, fy=2), -turn // 90) for frame in demo_frames[10:20].numpy()]
    found = analyzer.frames(frames).to_pandas()
    assert interoculars == pytest.approx(found.interocular_px.tolist(), rel=2**-13) and min(interoculars) > 60
    np.testing.assert_allclose(found[list(GAPS)], demo_result[list(GAPS)][10:20], atol=0.04)


@pytest.mark.parametrize("count", [1, 2, 3, 44, 45])
def test_fast_reads_the_eyes_of_every_frame_and_fits_few(demo_frames, demo_result, count):
    found = Analyzer("fast", "cpu").frames(demo_frames[30 : 30 + count]).to_pandas()
    expected = demo_result[30 : 30 + count]
    assert (found.head_source == "detected").sum() <= 6
    assert landmark_error(found, landmarks(expected)).max() < 1.5
    np.testing.assert_allclose(found.yaw, expected.yaw, atol=4, equal_nan=False)
    np.testing.assert_allclose(found.left_eye_gap, expected.left_eye_gap, atol=0.03)


def test_fast_makes_up_no_face_beside_a_frame_that_has_none(demo_frames):
    frames = demo_frames[:24].clone()
    frames[7:14] = 90
    has_face = Analyzer("fast", "cpu").frames(frames).to_pandas().yaw.notna()
    assert np.flatnonzero(~has_face).tolist() == list(range(7, 14))


@given(st.integers(0, 205), st.integers(0, 125), st.integers(0, 180), st.integers(0, 150))
def test_patches_give_what_whole_frames_do_even_at_an_edge(by_patches, demo_frames, x, y, right, below):
    # The frame holds at least the face's own box, and a patch of 192 pixels.
    frames = demo_frames[:1, y : max(205 + below, y + 192), x : max(292 + right, x + 192)].contiguous()
    head, index = Heads(np.array([[249.0 - x, 162.0 - y]]), np.array([87.0])), np.zeros(1, int)
    expected, found = (stage.fit(frames, index, head) for stage in by_patches)
    assert expected.probability[0] > 0.9
    np.testing.assert_allclose(found.landmarks, expected.landmarks, atol=0.05)
    parts = [stage.read_parts(frames, index, expected).gaps for stage in by_patches]
    np.testing.assert_allclose(*parts, atol=0.01)


@given(st.floats(0.1, 1e5), st.sampled_from([10, 30, 60]), st.integers(1, 40))
def test_parts_cover_the_clip_and_end_where_windows_do(duration_s, fps, count):
    info = VideoInfo(480, 360, fps, duration_s, None, "pyav", "", seekable=True)
    parts = plan_parts(info, count)
    lengths = [part.stop_s - part.start_s for part in parts[:-1]]
    assert lengths == sorted(lengths, reverse=True)
    assert max(lengths, default=0) <= duration_s / count + 1.5 * window_seconds(info)
    assert len(parts) <= count * (1 + math.log(1 + duration_s))
    assert [0, *(part.stop_s for part in parts)] == [*(part.start_s for part in parts), math.inf]
    assert all(
        part.start_s < min(part.stop_s, duration_s) and not part.start_s % window_seconds(info) for part in parts
    )
    assert plan_parts(replace(info, seekable=False), count) == [WHOLE_CLIP]
