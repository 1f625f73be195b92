import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from gpuface.core.geometry import (
    MIRRORED,
    angles_from_rotation,
    degrees_between,
    fit_weak_perspective,
    rotation_from_angles,
)
from gpuface.face.shape import Fit
from gpuface.kernels.crop import inverse, placement_at
from gpuface.training.head import load_head

poses = st.tuples(st.floats(-170, 170), st.floats(-80, 80), st.floats(-170, 170)).map(
    lambda a: torch.tensor(a).double()
)
SHAPE = torch.from_numpy(load_head().landmarks).double()


@given(poses, poses)
def test_rotations_are_scipys(first, second):
    a, b = (Rotation.from_euler("YXZ", angles.numpy(), degrees=True) for angles in (first, second))
    rotation = rotation_from_angles(first)
    np.testing.assert_allclose(rotation, a.as_matrix(), atol=1e-9)
    np.testing.assert_allclose(angles_from_rotation(rotation), first, atol=1e-6)
    between = degrees_between(rotation, rotation_from_angles(second))
    np.testing.assert_allclose(between, np.degrees((a.inv() * b).magnitude()), atol=1e-3)


@given(poses, st.floats(0.1, 10))
def test_a_weak_perspective_is_recovered(angles, scale):
    rotation = rotation_from_angles(angles)
    found, size = fit_weak_perspective(SHAPE, scale * SHAPE @ rotation[:2].T + 7)
    np.testing.assert_allclose(found, rotation, atol=1e-6)
    np.testing.assert_allclose(size, scale)


@given(poses, st.floats(-3, 3), st.floats(0.2, 5))
def test_a_moved_fit_keeps_its_pose_and_landmarks_together(angles, tilt, step):
    rotation = rotation_from_angles(angles)
    fit = Fit((SHAPE @ rotation[:2].T)[None], rotation[None], torch.ones(1).double())
    placement = placement_at(torch.tensor([[5.0, 9]]).double(), *torch.tensor([[step], [tilt]], dtype=torch.double))
    moved = fit.moved(placement)
    found, size = fit_weak_perspective(SHAPE, moved.landmarks)
    np.testing.assert_allclose(moved.rotation, found, atol=1e-6)
    np.testing.assert_allclose(moved.interocular, size)
    np.testing.assert_allclose(moved.moved(inverse(placement)).landmarks, fit.landmarks, atol=1e-6)


def test_mirroring_swaps_the_sides():
    np.testing.assert_allclose(SHAPE[list(MIRRORED)] * torch.tensor([-1, 1, 1]), SHAPE, atol=1)
