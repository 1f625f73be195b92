"""Rotations and the 68-point layout. Axes: x right, y down, z away from the camera."""

import torch
import torch.nn.functional as F
from torch import Tensor

from gpuface.kernels.layers import per_device

RIGHT_EYE, LEFT_EYE, MOUTH = slice(36, 42), slice(42, 48), slice(48, 68)
# Each landmark's counterpart in a mirror image.
MIRRORED = (
    *range(16, -1, -1), *range(26, 16, -1), 27, 28, 29, 30, 35, 34, 33, 32, 31,
    45, 44, 43, 42, 47, 46, 39, 38, 37, 36, 41, 40,
    54, 53, 52, 51, 50, 49, 48, 59, 58, 57, 56, 55, 64, 63, 62, 61, 60, 67, 66, 65,
)  # fmt: skip


def rotation_from_angles(angles: Tensor) -> Tensor:
    """(..., 3) yaw, pitch and roll in degrees -> (..., 3, 3), as Ry(yaw) Rx(pitch) Rz(roll)."""
    radians = angles.deg2rad()[..., None, None]
    along_axis, across_axis, quarter_turn = _rotation_terms(angles.device)
    turns = along_axis.addcmul(across_axis, radians.cos()).addcmul(quarter_turn, radians.sin())
    yaw, pitch, roll = turns.unbind(-3)
    with torch.autocast("cpu", enabled=False):  # training would round the products to bfloat16
        return yaw @ pitch @ roll


@per_device
def _rotation_terms() -> Tensor:
    """Rodrigues' three matrices, each for the axes y, x and z: (3, 3, 3, 3)."""
    identity = torch.eye(3)
    axes = identity[[1, 0, 2]]
    along_axis = axes[:, :, None] * axes[:, None]
    quarter_turn = torch.linalg.cross(identity[None], axes[:, None])
    return torch.stack([along_axis, identity - along_axis, quarter_turn])


def angles_from_rotation(rotation: Tensor) -> Tensor:
    """(..., 3, 3) -> (..., 3) yaw, pitch and roll in degrees."""
    yaw = torch.atan2(rotation[..., 0, 2], rotation[..., 2, 2])
    pitch = torch.asin((-rotation[..., 1, 2]).clamp(-1, 1))
    roll = torch.atan2(rotation[..., 1, 0], rotation[..., 1, 1])
    return torch.stack([yaw, pitch, roll], -1).rad2deg()


def rotation_from_rows(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The scaled rotation whose first two rows are nearest to `rows` (..., 2, 3): (..., 3, 3) and its scale (...)."""
    first, second = rows.unbind(-2)
    z = F.normalize(torch.linalg.cross(first, second), dim=-1, eps=1e-6)
    # Each row has its say on x: the first as it is, and the second turned back by a right angle.
    twice_x = first + torch.linalg.cross(second, z)
    length = twice_x.norm(dim=-1, keepdim=True).clamp_min(1e-6)
    x = twice_x / length
    return torch.stack([x, torch.linalg.cross(z, x), z], -2), length[..., 0] / 2


def degrees_between(first: Tensor, second: Tensor) -> Tensor:
    """Angle of the rotation from one (..., 3, 3) orientation to the other."""
    chord = (first - second).flatten(-2).norm(dim=-1)
    return 2 * torch.asin((chord / 8**0.5).clamp(max=1)).rad2deg()


def fit_weak_perspective(shape: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    """Rotation (..., 3, 3) and scale (...) that project a 3D `shape` (N, 3) onto `points` (..., N, 2)."""
    centred = points - points.mean(-2, keepdim=True)
    return rotation_from_rows((torch.linalg.pinv(shape - shape.mean(0)) @ centred).mT)


def part_centres(landmarks: Tensor) -> Tensor:
    """(..., 68, D) -> (..., 3, D): right eye, left eye, mouth."""
    return torch.stack([landmarks[..., part, :].mean(-2) for part in (RIGHT_EYE, LEFT_EYE, MOUTH)], -2)


def landmark_gaps(landmarks: Tensor) -> Tensor:
    """(..., 68, 2) -> (..., 3): distance between the right lids, the left lids and the inner lips."""
    right = landmarks[..., 37:39, :].mean(-2) - landmarks[..., 40:42, :].mean(-2)
    left = landmarks[..., 43:45, :].mean(-2) - landmarks[..., 46:48, :].mean(-2)
    return torch.stack([right, left, landmarks[..., 62, :] - landmarks[..., 66, :]], -2).norm(dim=-1)
