"""A fitted face, which exemplars and networks both give, and the patches of its eyes and mouth that both read."""

from typing import NamedTuple

import torch
from torch import Tensor

from gpuface.core.geometry import part_centres
from gpuface.kernels.crop import ALIGNED_INTEROCULAR, placement_at, to_frame, warp

PATCH = 32  # pixels across a patch
EYE_INTEROCULAR, MOUTH_INTEROCULAR = 30.0, 21.0  # patch pixels per interocular distance; a yawn needs the room


class Fit(NamedTuple):
    landmarks: Tensor  # (B, 68, 2)
    rotation: Tensor  # (B, 3, 3)
    interocular: Tensor  # (B,)

    def moved(self, placement: Tensor) -> "Fit":
        """Takes the fit from a crop's coordinates to the frame's."""
        step = placement[:, :, 0].norm(dim=1)
        along_x, along_y = (placement[:, :, :2] / step[:, None, None]).split(1, 2)  # (B, 2, 1) each
        x_row, y_row, z_row = self.rotation.split(1, 1)
        rotation = torch.cat([(along_x * x_row).addcmul(along_y, y_row), z_row], 1)
        return Fit(to_frame(self.landmarks, placement), rotation, self.interocular * step)

    def centre(self) -> Tensor:
        return self.landmarks.amin(1).lerp(self.landmarks.amax(1), 0.5)

    def tilt(self) -> Tensor:
        """Radians clockwise by which the line from brow to chin leans in the picture."""
        return torch.atan2(-self.rotation[:, 0, 1], self.rotation[:, 1, 1])

    def aligned(self) -> Tensor:
        """The placement of a crop in which this face is central, upright and of a set size."""
        return placement_at(self.centre(), self.interocular / ALIGNED_INTEROCULAR, self.tilt())


def part_placements(fit: Fit) -> Tensor:
    """Places a patch (B, 3, 2, 3) on the right eye, the left eye, which is mirrored, and the mouth."""
    eye_step = fit.interocular / EYE_INTEROCULAR
    mouth_step = fit.interocular / MOUTH_INTEROCULAR
    steps = torch.stack([eye_step, eye_step, mouth_step], 1)
    placements = placement_at(part_centres(fit.landmarks), steps, fit.tilt()[:, None].expand(-1, 3))
    placements[:, 1, :, 0].neg_()
    return placements


def part_patches(frames: Tensor, index: Tensor, placements: Tensor) -> Tensor:
    """Frames (T, H, W), each face's frame (B,) and placements (B, P, 2, 3) -> (B, P, 32, 32)."""
    index = index[:, None].expand(placements.shape[:2]).flatten()
    return warp(frames, index, placements.flatten(0, 1), PATCH, PATCH).unflatten(0, placements.shape[:2])
