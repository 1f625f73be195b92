"""Reads a fitted face's eyes and mouth: exemplars and networks combined, and null for what is hidden."""

import torch
from torch import Tensor, nn

from gpuface.core.config import FaceSettings
from gpuface.core.geometry import part_centres
from gpuface.core.model import Model
from gpuface.core.types import Parts
from gpuface.face.exemplars.openness import ExemplarGaps
from gpuface.face.networks.eyes import EYE_SCALE, EyeMeter, gap_confidence, only_gaps
from gpuface.face.networks.gap_reader import USUAL_MOUTH_GAP, Format1EyeMeter, GapReader
from gpuface.face.shape import Fit, part_patches, part_placements
from gpuface.kernels.layers import constant

# Degrees of turn from the camera at which the nose hides the far eye, and past which no training label is trusted.
FAR_EYE_DEG, NEAR_EYE_DEG, MOUTH_DEG = 45.0, 58.0, 70.0
EYE_MARGIN = 0.15  # interocular distances from an eye's centre to the frame's edge, which would pass for a lid
MOUTH_SCALE = 0.1  # the paper's N: the error, in interocular distances, that leaves little confidence


class GapMeter(nn.Module):
    def __init__(self, model: Model, settings: FaceSettings) -> None:
        super().__init__()
        self.uses_networks = settings.refine
        self.exemplar_weight = settings.exemplar_weight
        self.eye_exemplars = ExemplarGaps(model.part("eye"), settings.search_px, settings.neighbours)
        self.mouth_exemplars = ExemplarGaps(model.part("mouth"), settings.search_px, settings.neighbours)
        eye_meter = EyeMeter if model.part("eye_reader") else Format1EyeMeter
        self.eyes = eye_meter(model, settings.exemplar_weight)
        self.mouth_reader = model.fill(GapReader(USUAL_MOUTH_GAP), "readers.mouth")

    def forward(self, frames: Tensor, index: Tensor, fit: Fit, limits: Tensor | None = None) -> Parts:
        """Reads uint8 frames (T, H, W), given each face's frame (B,).

        `limits` (B, 2) are the x and y of the last pixel that is in view, if the frames reach beyond that.
        """
        out_of_view = _out_of_view(fit, frames, limits)
        placements = part_placements(fit)
        mouths = part_patches(frames, index, placements[:, 2:])[:, 0]
        nearest = spread = torch.zeros_like(out_of_view, dtype=torch.float32)
        if self.exemplar_weight or not self.uses_networks:
            nearest, spread = self._by_exemplars(part_patches(frames, index, placements[:, :2]), mouths)
        if not self.uses_networks:
            return only_gaps(nearest, (1 - spread).clamp(0, 1).masked_fill(out_of_view, 0))  # as Smith et al. do

        eyes = self.eyes(frames, index, fit, nearest[:, :2], out_of_view[:, :2])
        mouth = self.mouth_reader(mouths)
        is_hidden = out_of_view[:, 2] | (mouth.hidden_logit > 0)
        mouth_gap = mouth.gap.clamp_min(0).lerp(nearest[:, 2], self.exemplar_weight)
        mouth_confidence = gap_confidence(mouth.hidden_logit, mouth.error, MOUTH_SCALE)
        eyes.gaps = torch.column_stack([eyes.gaps, mouth_gap.masked_fill(is_hidden, torch.nan)])
        eyes.gap_confidences = torch.column_stack(
            [eyes.gap_confidences, mouth_confidence.masked_fill(is_hidden, torch.nan)]
        )
        return eyes

    def _by_exemplars(self, eyes: Tensor, mouths: Tensor) -> tuple[Tensor, Tensor]:
        """The nearest exemplars' median gaps (B, 3), and their spreads (B, 3) as shares of the paper's N."""
        eye_gaps, eye_spreads = self.eye_exemplars(eyes.flatten(0, 1))
        mouth_gaps, mouth_spreads = self.mouth_exemplars(mouths)
        gaps = torch.column_stack([eye_gaps.view(-1, 2), mouth_gaps])
        return gaps, torch.column_stack([eye_spreads.view(-1, 2) / EYE_SCALE, mouth_spreads / MOUTH_SCALE])


def _out_of_view(fit: Fit, frames: Tensor, limits: Tensor | None) -> Tensor:
    """Returns (B, 3): true for a part that is turned from the camera, or on or beyond the frame's edge."""
    # Measured about the head's own upright axis, so that roll does not matter.
    turn = torch.atan2(-fit.rotation[:, 2, 0], fit.rotation[:, 2, 2]).rad2deg()
    right_eye = (turn > FAR_EYE_DEG) | (turn < -NEAR_EYE_DEG)
    left_eye = (turn < -FAR_EYE_DEG) | (turn > NEAR_EYE_DEG)
    turned_away = torch.stack([right_eye, left_eye, turn.abs() > MOUTH_DEG], 1)

    last_x, last_y = (frames.shape[2] - 1, frames.shape[1] - 1) if limits is None else limits.split(1, 1)
    x, y = part_centres(fit.landmarks).unbind(-1)
    margins = fit.interocular[:, None] * constant(frames.device, EYE_MARGIN, EYE_MARGIN, 0)
    return turned_away | (torch.minimum(x.minimum(last_x - x), y.minimum(last_y - y)) < margins)
