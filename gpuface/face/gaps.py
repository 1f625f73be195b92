"""The three gaps of a face, with their confidences: exemplars and networks combined, and null for what is hidden."""

import torch
from torch import Tensor, nn

from gpuface.config import FaceSettings
from gpuface.face.openness import ExemplarGaps, GapReader, eye_reader, mouth_reader, part_patches, part_placements
from gpuface.face.refine import Fit
from gpuface.geometry import part_centres
from gpuface.model import Model

# Degrees of turn from the camera at which the nose hides the far eye, and past which no training label is trusted.
FAR_EYE_DEG, NEAR_EYE_DEG, MOUTH_DEG = 45.0, 65.0, 70.0
HIDDEN = 0.5  # probability


class PartMeter(nn.Module):
    def __init__(self, model: Model, part: str, reader: GapReader, settings: FaceSettings) -> None:
        super().__init__()
        self.exemplars = ExemplarGaps(model.part(part), settings.search_px, settings.neighbours)
        self.reader = model.fill(reader, f"readers.{part}") if settings.refine else None
        self.weight, self.is_eye, self.usual_gap = settings.exemplar_weight, part == "eye", reader.usual_gap

    def forward(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """(B, 32, 32) -> gaps (B,), NaN where covered, and confidences (B,)."""
        nearest, spread = self.exemplars(patches)
        if self.reader is None:
            return nearest, (1 - spread / (0.5 * self.usual_gap)).clamp(0, 1)
        reading = self.reader(patches)
        gap, covered = reading.gap.clamp_min(0).lerp(nearest, self.weight), reading.hidden_logit.sigmoid()
        if self.is_eye:
            gap = gap * (-reading.shut_logit).sigmoid()  # the labels of shut eyes say a third open
        confidence = (1 - covered) * (-reading.error / (0.5 * self.usual_gap)).exp()
        return gap.masked_fill(covered > HIDDEN, torch.nan), confidence


class GapMeter(nn.Module):
    def __init__(self, model: Model, settings: FaceSettings) -> None:
        super().__init__()
        self.eyes = PartMeter(model, "eye", eye_reader(), settings)
        self.mouth = PartMeter(model, "mouth", mouth_reader(), settings)
        self.nulls = settings.refine

    def forward(self, frames: Tensor, index: Tensor, fit: Fit) -> Tensor:
        """Frames (T, H, W) and each face's frame (B,) -> (B, 6): right eye, left eye and mouth, then confidences."""
        placements = part_placements(fit)
        eyes = self.eyes(part_patches(frames, index, placements[:, :2]).flatten(0, 1))
        mouth = self.mouth(part_patches(frames, index, placements[:, 2:])[:, 0])
        gaps, confidences = (torch.cat([e.view(-1, 2), m[:, None]], 1) for e, m in zip(eyes, mouth, strict=True))
        hidden = _out_of_view(fit, *frames.shape[1:])
        if not self.nulls:  # as published
            return torch.cat([gaps, confidences.masked_fill(hidden, 0)], 1)
        hidden = hidden | gaps.isnan()
        return torch.cat([gaps.masked_fill(hidden, torch.nan), confidences.masked_fill(hidden, torch.nan)], 1)


def _out_of_view(fit: Fit, height: int, width: int) -> Tensor:
    """(B, 3): turned from the camera, or outside the frame."""
    # Measured about the head's own upright axis, so that roll does not matter.
    turn = torch.atan2(-fit.rotation[:, 2, 0], fit.rotation[:, 2, 2]).rad2deg()
    right, left = (turn > FAR_EYE_DEG) | (turn < -NEAR_EYE_DEG), (turn < -FAR_EYE_DEG) | (turn > NEAR_EYE_DEG)
    x, y = part_centres(fit.landmarks).unbind(-1)
    return (
        torch.stack([right, left, turn.abs() > MOUTH_DEG], 1) | (x < 0) | (y < 0) | (x > width - 1) | (y > height - 1)
    )
