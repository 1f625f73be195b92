import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gpuface.core.geometry import angles_from_rotation, fit_weak_perspective, landmark_gaps, rotation_from_angles
from gpuface.training import exemplars as shapes
from gpuface.training.corpus import Corpus, Face
from gpuface.training.head import load_head

HEAD = load_head()
MEAN = shapes.normalised(HEAD.landmarks)


def heads(count, random):
    return shapes.normalised(HEAD.landmarks + np.tensordot(random.standard_normal((count, 50)), HEAD.identities, 1))


def rotations(angles):
    return rotation_from_angles(torch.from_numpy(angles)).numpy()


def corpus_of(faces, angles, person, random):
    points = 36 * faces @ rotations(angles)[:, :2].mT + 48 + random.normal(0, 0.3, (len(faces), 68, 2))
    gaps = landmark_gaps(torch.from_numpy(faces)).numpy()
    return Corpus([Face(None, points[i], 36, angles[i], gaps[i], person=person[i]) for i in range(len(faces))], [])


def reconstruct(head, yaws, noise, random):
    angles = np.column_stack([yaws, random.uniform(-20, 20, (len(yaws), 2))])
    true = rotations(angles)
    points = random.uniform(0.9, 1.1, (len(yaws), 1, 1)) * head @ true[:, :2].mT + random.normal(
        0, 1, (len(yaws), 1, 2)
    )
    seen = shapes.visible(MEAN, true)
    points = np.where(seen[..., None], points + random.normal(0, noise, points.shape), np.nan)
    return shapes.structure_from_motion(points, rotations(angles + random.normal(0, 4, angles.shape)), seen)


def distance(first, second):
    return np.nanmean(np.linalg.norm(first - second, axis=-1))


@given(st.integers(0, 1000))
def test_structure_from_motion_recovers_a_head_from_rough_poses(seed):
    random = np.random.default_rng(seed)
    head = heads(1, random)[0]
    shape = reconstruct(head, np.linspace(-75, 75, 7), 0, random)
    assert np.isfinite(shape).mean() > 0.9
    assert distance(shapes.aligned(shape, head), head) < 0.01


def test_the_far_side_is_missing_until_em_fills_it_and_pca_removes_noise():
    random = np.random.default_rng(0)
    truth = np.stack([shapes.aligned(head, MEAN) for head in heads(90, random)])
    sweeps = [np.linspace(15, 80, 5), np.linspace(-80, -15, 5), np.linspace(-75, 75, 7)]
    raw = np.stack([shapes.aligned(reconstruct(h, sweeps[i % 3], 0.025, random), h) for i, h in enumerate(truth)])
    missing = np.isnan(raw[..., 0])
    assert missing[0, 0] and not missing[0, 16] and missing[1, 16]
    clean = shapes.fill_and_denoise(raw, MEAN)
    assert distance(clean[~missing], truth[~missing]) < 0.85 * distance(raw, truth)
    assert distance(clean[missing], truth[missing]) < 0.85 * distance(
        np.broadcast_to(MEAN, raw.shape)[missing], truth[missing]
    )


@pytest.mark.parametrize("multi_view", [True, False])
def test_exemplars_take_the_corpus_convention_and_zero_pose(multi_view):
    random = np.random.default_rng(1)
    faces = heads(20, random).repeat(12, 0)
    faces[:, :17, 1] += 0.15  # another way of labelling the jaw, and a zero pose tilted by 8°
    faces = shapes.normalised(faces @ rotations(np.array([0.0, 8.0, 0.0])).T)
    angles = random.uniform(-1, 1, (240, 3)) * [70, 25, 15]
    corpus = corpus_of(faces, angles, np.arange(20).repeat(12) if multi_view else np.full(240, -1), random)
    exemplars = shapes.build_exemplars(corpus, None, count=200)
    assert exemplars.shape == (200, 68, 3) and exemplars.dtype == np.float32
    assert np.array_equal(exemplars, shapes.build_exemplars(corpus, None, count=200))
    gaps = landmark_gaps(torch.from_numpy(exemplars[..., :2]))
    assert gaps[:, 0].min() < 0.03 and gaps[:, 2].max() > 0.4
    typical = torch.from_numpy(exemplars).median(0).values
    fitted = angles_from_rotation(fit_weak_perspective(typical, torch.from_numpy(corpus.landmarks))[0]).numpy()
    assert np.abs((fitted - angles).mean(0)).max() < 1.5
    assert distance(typical.numpy(), faces.mean(0)) < 0.05


def test_frontal_faces_alone_still_give_shapes_with_depth():
    random = np.random.default_rng(2)
    exemplars = shapes.build_exemplars(
        corpus_of(heads(5, random), np.zeros((5, 3)), np.zeros(5, int), random), count=50
    )
    assert np.abs(np.median(exemplars, 0)[:, 2] - MEAN[:, 2]).mean() < 0.05


def test_the_bundled_head_is_the_published_one(shared):
    full = load_head(shared / "data/train/ict_facekit.npz")
    assert all(np.array_equal(value, getattr(HEAD, name)) for name, value in vars(full).items())
