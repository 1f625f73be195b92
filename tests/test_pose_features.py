"""The second paper's parts, one at a time."""

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch._subclasses.fake_tensor import FakeTensorMode

from gpuface.pose_features import FEATURES
from gpuface.pose_features import features as f
from gpuface.pose_features.features import cut_patch, delayed_angles, describe, is_gray, skin_box
from gpuface.pose_features.inputs import clip_pictures
from gpuface.pose_features.model import Feature, parse_features
from gpuface.pose_features.perceptron import predict, train_perceptrons
from gpuface.pose_features.study import cross_validate, find_offsets, held_out

FACE = torch.tensor([[-20.0, 0], [-8, 0], [8, 0], [20, 0], [0, 16], [0, 20]])
PICTURED = [Feature(name) for name in FEATURES[1:]]
CPU = torch.device("cpu")


def noise(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def test_the_features_have_the_papers_sizes():
    assert [Feature(name).size for name in FEATURES] == [72, 16, 64, 16, 64]
    patches = (noise(2, 3, 128, 128) * 30 + 128).byte()
    for feature in [*PICTURED, *parse_features("MHOG, cmhog", "4x4")]:
        assert f.picture_features([feature], patches, FACE.expand(2, 6, 2) + 64)[feature.name].shape == (
            2,
            feature.size,
        )
    assert feature.size == 256


@given(st.floats(-80, 80), st.floats(0.2, 5), st.floats(-500, 500))
def test_only_the_first_landmark_angle_sees_roll_and_none_sees_size_or_place(roll, scale, shift):
    cos, sin = np.cos(np.radians(roll)), np.sin(np.radians(roll))
    angles = f.landmark_angles(scale * FACE.double() @ torch.tensor([[cos, sin], [-sin, cos]]) + shift)
    assert angles[0] == pytest.approx(roll, abs=1e-6)
    assert angles[1:] == pytest.approx(f.landmark_angles(FACE)[1:], abs=1e-3)
    assert angles[3:5] == pytest.approx([45, -45])


@pytest.mark.parametrize("turn", [0, 90, 180, 270])
def test_the_landmark_angles_do_not_jump_whichever_way_up_the_camera_is(turn):
    rolls = torch.arange(turn - 40.0, turn + 41).deg2rad()
    turned = torch.view_as_real(torch.view_as_complex(FACE) * torch.polar(torch.ones(81), rolls)[:, None])
    assert f.landmark_angles(turned).diff(dim=0).abs().max() == pytest.approx(1, abs=0.01)


def test_the_delay_line_never_looks_ahead_or_beyond_its_length():
    frames = np.array([5, 6, 7, 9, 40])
    rolled = torch.view_as_complex(FACE) * torch.polar(torch.ones(5), torch.tensor(frames).float().deg2rad())[:, None]
    rolls = delayed_angles(torch.view_as_real(rolled).numpy(), frames, 3, CPU)[:, ::8]
    assert rolls.round().tolist() == [
        [5, 5, 5],
        [6, 5, 5],
        [7, 6, 5],
        [9, 9, 7],
        [40, 40, 40],
    ]


@given(st.integers(0, 15))
def test_a_slope_votes_for_its_direction_in_a_region_of_any_shape(direction):
    y, x = torch.meshgrid(torch.arange(128.0), torch.arange(128.0), indexing="ij")
    slope = x * np.cos(direction * np.pi / 8) + y * np.sin(direction * np.pi / 8)
    hog = f.histograms(f.direction_votes(slope[None, None], torch.tensor([[[20.0, 50], [100, 70]]])), (1, 1))
    assert hog[0] == pytest.approx(np.eye(16)[direction], abs=0.02)


def test_mhog_tells_where_an_edge_is_and_ignores_contrast():
    patch = torch.zeros(2, 1, 128, 128, dtype=torch.uint8)
    patch[0, :, :, 74:], patch[1, :, :, 74:] = 200, 20
    mhog = f.picture_features([Feature("mhog")], patch, FACE.expand(2, 6, 2) + 64)["mhog"].view(2, 2, 2, 16)
    assert torch.allclose(mhog[0], mhog[1]) and (mhog[0] > 0.01).nonzero().tolist() == [[0, 1, 0], [1, 1, 0]]


@pytest.mark.parametrize("skin", [(235, 190, 165), (95, 62, 45), (120, 130, 170)], ids=["light", "dark", "blue light"])
def test_skin_is_found_whatever_its_tone_and_only_where_joined_to_the_face(skin):
    pixels = torch.tensor([70.0, 110, 80]).view(1, 3, 1, 1).repeat(1, 1, 128, 128)
    pixels[..., 24:112, 36:96] = pixels[..., 40:80, 104:124] = torch.tensor(skin).view(3, 1, 1)
    pixels[..., 24:112, 36:56] *= 0.7  # shade
    box = skin_box(pixels, torch.tensor([[[44.0, 54], [84, 74]]]))
    assert box.flatten() == pytest.approx([35.5, 23.5, 95.5, 111.5], abs=1)
    assert not is_gray(pixels) and is_gray(pixels.mean(1, keepdim=True) + torch.tensor([9, 0, 14]).view(3, 1, 1))


@pytest.mark.parametrize("scale", [0.6, 1, 4])
def test_a_patch_keeps_its_points_in_place(scale):
    points = scale * FACE.numpy() + np.float32([90.3, 30.6])
    y, x = np.mgrid[:300, :300]
    spot = 255 * np.exp(-((x - points[4, 0]) ** 2 + (y - points[4, 1]) ** 2) / (20 * scale**2))
    patch, moved = cut_patch(spot.round().astype(np.uint8), points)
    assert [np.average(np.arange(128), weights=patch[0].sum(axis)) for axis in (0, 1)] == pytest.approx(
        moved[4], abs=0.1
    )


@pytest.mark.parametrize("colour", [False, True])
def test_a_folder_of_frames_gives_the_pictures_of_its_rows(tmp_path, colour):
    for number in (8, 9, 11, 12):
        cv2.imwrite(str(tmp_path / f"{number}.png"), np.full((20, 20, 3), (0, 10 * number, 0), np.uint8))
    (tmp_path / "11.png").write_text("torn")
    levels = [picture.max() for picture in clip_pictures(tmp_path, colour, fps=15)]
    assert levels == pytest.approx(np.array([80, 90, 120]) * (1 if colour else 0.587), abs=1)


def test_features_do_not_depend_on_the_batch():
    faces = [((noise(90, 90, 3, seed=i) * 20 + 128).byte().numpy(), FACE.numpy() + 40) for i in range(70)]
    together, alone = describe(PICTURED, faces, CPU)[0], describe(PICTURED, faces[-1:], CPU)[0]
    assert all(torch.allclose(together[name][-1], alone[name][0], atol=1e-4) for name in alone)


def test_stored_weights_keep_the_meaning_of_format_1():
    weights, inputs = noise(2, 8, 24).numpy(), noise(10, 5, seed=1)
    hidden = np.tanh(inputs.numpy() @ weights[:, :5] + weights[:, 5:6])
    expected = (hidden * weights[:, 6:7] + weights[:, 7:8]).mean(2)
    assert predict(torch.from_numpy(weights), inputs).numpy() == pytest.approx(expected, abs=1e-5)


def test_each_network_stops_by_the_papers_rule_or_says_that_it_did_not():
    inputs = noise(200, 3) * 50 + 1000
    targets = torch.stack([inputs[:, 0] / 5, (inputs[:, 1] - 1000).abs(), noise(200, seed=1)])
    trained = train_perceptrons(inputs, targets, torch.ones(3, 200, dtype=torch.bool), 100)
    worst = (predict(trained.weights, inputs) - targets).abs().amax(1) / (targets.amax(1) - targets.amin(1))
    assert trained.weights.shape == (3, 6, 24)
    assert trained.rule_met.tolist() == (worst <= 0.1).tolist() == [True, True, False]
    assert trained.epochs[0] < trained.epochs[1] < trained.epochs[2] == 100


def test_a_network_learns_nothing_from_rows_or_networks_that_are_not_its_own():
    inputs, used = noise(100, 4), (torch.arange(100) < 70)[None]
    alone = train_perceptrons(inputs, inputs[None, :, 0].sin(), used, 30)
    targets = torch.stack([inputs[:, 0].sin().where(used[0], torch.nan), inputs[:, 1]])
    beside = train_perceptrons(inputs.where(used.T, 9), targets, torch.cat([used, ~used]), 30)
    assert torch.allclose(alone.weights[0], beside.weights[0], atol=1e-3)


@given(st.lists(st.integers(0, 30), min_size=1), st.integers(2, 12))
def test_a_group_lies_in_one_fold_and_no_fold_is_empty(groups, folds):
    held = held_out(np.array(groups), folds, 0)
    assert (held.sum(0) == 1).all() and held.any(1).all() and len(held) == min(folds, len(set(groups)))
    assert len(set(zip(groups, held.argmax(0), strict=True))) == len(set(groups))


def test_leaving_groups_out_exposes_what_random_folds_hide():
    groups = np.arange(6).repeat(30)
    inputs, labels = noise(6, 8)[groups] + 0.01 * noise(180, 8), (20 * noise(6, 1, seed=1))[groups].numpy()
    scores = cross_validate(inputs, labels, groups, 10, 100, 0)
    assert scores.left_out_error_deg > 3 * scores.test_error_deg and scores.folds_meeting_rule == 10
    assert scores.test_accuracy_percent == pytest.approx(100 - 100 * scores.test_error_deg / np.ptp(labels))
    assert np.isnan(cross_validate(inputs, labels, groups * 0, 3, 5, 0).left_out_error_deg)


def test_alignment_gives_the_papers_correction_for_jal8():
    similarity, labels = noise(400, 8).numpy(), 10 * noise(400, 3, seed=1).numpy()
    similarity[200 + 103] = similarity[2] + 0.01
    labels[2], labels[200 + 103] = (-0.593, -1.384, -1.011), (12.041, 3.098, 1.384)
    (match,) = find_offsets(labels, similarity, np.array(["jal3", "jal8"]).repeat(200), 1)
    assert (match.reference_row, match.row) == (2, 303)
    assert match.offset == pytest.approx([-12.634, -4.482, -2.395], abs=1e-5)


@given(st.integers(0, 1000), st.sampled_from([1, 15]))
def test_alignment_finds_planted_offsets(seed, pairs):
    random = np.random.default_rng(seed)
    truth, offsets = random.uniform(-15, 15, (900, 3)), random.uniform(-20, 20, (3, 3)).repeat(300, 0)
    matches = find_offsets(truth + offsets, truth @ np.eye(3, 8), np.arange(3).repeat(300), pairs)
    aligned = truth + offsets + np.repeat([(0, 0, 0), *(match.offset for match in matches)], 300, 0)
    assert np.abs(aligned - truth - offsets[0]).max() < 1.2


def tensor_stages(device):
    """Every feature and a prediction, with no value read back."""
    patches = (torch.arange(4 * 3 * 128 * 128, device=device) ** 2 % 251).to(torch.uint8).view(4, 3, 128, 128)
    marks = 40 + (np.arange(48, dtype=np.float32) ** 2 % 43).reshape(4, 6, 2)
    values = f.picture_features(PICTURED, patches, torch.from_numpy(marks).to(device))
    values["angles"] = delayed_angles(marks, np.arange(4), 9, torch.device(device))
    weights = torch.arange(2 * 67 * 24.0, device=device).sin().view(2, 67, 24)
    return [*values.values(), is_gray(patches), predict(weights, values["mhog"])]


@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="needs a CUDA build of torch, though no GPU")
def test_the_tensor_stages_run_on_fake_cuda():
    with FakeTensorMode():
        assert {output.device.type for output in tensor_stages("cuda")} == {"cuda"}


@pytest.mark.gpu
def test_a_gpu_agrees_with_the_cpu():
    for on_gpu, on_cpu in zip(tensor_stages("cuda"), tensor_stages("cpu"), strict=True):
        assert torch.allclose(on_gpu.cpu().float(), on_cpu.float(), atol=0.02)
    inputs = noise(200, 3).cuda()
    assert train_perceptrons(inputs, inputs.T, inputs.T.isfinite(), 100).rule_met.all()
