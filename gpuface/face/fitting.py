"""From a head's place to landmarks and pose: consensus, then refinement, as far as the config asks."""

import torch
from torch import Tensor, nn

from gpuface.core.columns import BOX_INTEROCULARS
from gpuface.core.config import FaceSettings
from gpuface.core.geometry import angles_from_rotation
from gpuface.core.model import Model
from gpuface.core.types import Faces
from gpuface.face.exemplars.consensus import Consensus
from gpuface.face.exemplars.sift import gradient_cells
from gpuface.face.networks.confidence import Confidence, DoubtSigns
from gpuface.face.networks.refine import Refiner
from gpuface.kernels.crop import ALIGNED_INTEROCULAR, CROP, FIRST_INTEROCULAR, placement_at, warp


class FaceFitter(nn.Module):
    """Its methods take uint8 frames (T, H, W), each face's frame (B,), and the heads' centres (B, 2) and sizes (B,)."""

    def __init__(self, model: Model, settings: FaceSettings) -> None:
        super().__init__()
        self.consensus = None
        if settings.consensus:
            self.consensus = Consensus(model.tensors, settings.hypotheses, settings.top, settings.descriptor_every)
        self.refiner = model.fill(Refiner(), "refiner") if settings.refine else None
        self.confidence = model.fill(Confidence(), "confidence")
        self.yaw_factor = settings.yaw_factor

    def fit(self, frames: Tensor, index: Tensor, centre: Tensor, size: Tensor) -> Faces:
        return self._judge(self.examine(frames, index, centre, size))

    def refit(self, frames: Tensor, index: Tensor, centre: Tensor, size: Tensor, tilt: Tensor) -> Faces:
        return self._judge(self.examine_aligned(frames, index, centre, size, tilt))

    def examine(self, frames: Tensor, index: Tensor, centre: Tensor, size: Tensor) -> DoubtSigns:
        """Every step, from a head as a detector gives it."""
        placement = placement_at(centre, size / BOX_INTEROCULARS / FIRST_INTEROCULAR)
        cells = gradient_cells(warp(frames, index, placement, CROP, CROP))
        agreement = self.consensus(cells) if self.consensus else None
        if self.refiner is None:
            assert agreement
            return DoubtSigns(agreement.fit(self.yaw_factor).moved(placement), agreement)
        consensus = agreement.fit() if agreement else None
        hint = consensus.described() if consensus else None
        first_pass = self.refiner.locate(cells, hint)[-1].moved(placement)
        second_pass = self._second_pass(frames, index, first_pass.aligned())
        return second_pass._replace(
            agreement=agreement, consensus=consensus.moved(placement) if consensus else None, first_pass=first_pass
        )

    def examine_aligned(self, frames: Tensor, index: Tensor, centre: Tensor, size: Tensor, tilt: Tensor) -> DoubtSigns:
        """The second pass alone, from a head and a tilt (B,) that are already close."""
        placement = placement_at(centre, size / BOX_INTEROCULARS / ALIGNED_INTEROCULAR, tilt)
        return self._second_pass(frames, index, placement)

    def _second_pass(self, frames: Tensor, index: Tensor, placement: Tensor) -> DoubtSigns:
        assert self.refiner
        cells = gradient_cells(warp(frames, index, placement, CROP, CROP))
        fits, uncertainty = self.refiner.settle(cells)
        return DoubtSigns(fits[-1].moved(placement), uncertainty=uncertainty)

    def _judge(self, evidence: DoubtSigns) -> Faces:
        fit = evidence.fit
        uncertainty = evidence.uncertainty
        confidences = self.confidence(evidence)
        return Faces(
            landmarks=fit.landmarks,
            rotation=fit.rotation,
            interocular=fit.interocular,
            angles=angles_from_rotation(fit.rotation),
            centre=fit.centre(),
            tilt=fit.tilt(),
            probability=uncertainty.face_logit.sigmoid() if uncertainty else torch.ones_like(fit.interocular),
            landmark_confidence=confidences.landmarks,
            pose_confidence=confidences.pose,
            pose_error_deg=confidences.pose_error_deg,
            angle_confidences=confidences.angles,
        )
