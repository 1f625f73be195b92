"""From a corpus's gaze labels to what the reader should see: the gaze as it looks, which a lens changes."""

import torch
from torch import Tensor

from gpuface.face.networks.eyes import LENS_GAIN
from gpuface.training.eyes.photos import EyePhotos

UNSURE_GLASSES = 0.3
NEAR_CAMERA = 0.14  # radians: where the search for those who look at it starts
ROUNDS = 50
MIN_VARIANCE = 1e-4


def apparent_gaze(photos: EyePhotos, glasses: Tensor, from_portraits: bool) -> Tensor:
    """(N, 2). Labels `from_portraits` are a model's reading of the photos; others are true."""
    gain = 1 + LENS_GAIN * glasses.nan_to_num(UNSURE_GLASSES)[:, None]
    if not from_portraits:
        return photos.facing.lerp(photos.gaze, 1 / gain)
    # A labelling model errs by a face's build. For those who look at the camera, the truth is known and can teach that.
    # Only sideways: up and down, its labels are too vague to tell a look at the camera from one beside it.
    at_camera = photos.facing * (1 - 1 / gain)
    is_labelled = photos.gaze.isfinite().all(1)
    chance = torch.zeros(len(glasses))
    chance[is_labelled] = chance_at_camera((photos.gaze - at_camera)[is_labelled], photos.facing[is_labelled])
    across, down = photos.gaze.unbind(1)
    return torch.stack([across.lerp(at_camera[:, 0], chance), down], 1)


def chance_at_camera(gaze: Tensor, facing: Tensor) -> Tensor:
    """(N,) for directions (N, 2), by a mixture of two groups: one looks at the camera, and one anywhere ahead."""
    chance = (gaze.norm(dim=1) < NEAR_CAMERA).float()
    for _ in range(ROUNDS):
        chance = (_log_density(gaze, facing, chance) - _log_density(gaze, facing, 1 - chance)).sigmoid()
    return chance


def _log_density(gaze: Tensor, facing: Tensor, membership: Tensor) -> Tensor:
    """(N,) in the group with these members, whose labels scatter normally about a line in the head's direction."""
    weights = (membership + 1e-9)[:, None]
    weights = weights / weights.sum()
    gaze, facing = (each - (weights * each).sum(0) for each in (gaze, facing))
    slope = (weights * gaze * facing).sum(0) / ((weights * facing.square()).sum(0) + MIN_VARIANCE)
    squares = (gaze - slope * facing).square()
    variance = (weights * squares).sum(0) + MIN_VARIANCE
    return membership.mean().log() - (squares / variance + variance.log()).sum(1) / 2
