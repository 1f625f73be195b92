"""Fits landmarks and pose by the consensus and then the cascade, as far as the config asks, and rates the fit.

The confidences come from signs of doubt, with weights that were fitted on faces left out of training.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from gpuface.core.columns import BOX_INTEROCULARS
from gpuface.core.config import FaceSettings
from gpuface.core.geometry import angles_from_rotation, degrees_between
from gpuface.core.model import Model
from gpuface.core.types import Faces
from gpuface.face.exemplars.consensus import Agreement, Consensus
from gpuface.face.exemplars.sift import CELLS, gradient_cells
from gpuface.face.networks.refine import Refiner, Uncertainty, described
from gpuface.face.shape import Fit
from gpuface.kernels.crop import ALIGNED_INTEROCULAR, CROP, FIRST_INTEROCULAR, placement_at, warp

GOOD_POSE_DEG = 15.0
GOOD_LANDMARKS = 0.1  # mean error in interocular distances
SIGNS = 12
# Which steps ran before the last one decides which signs there are. Each route has weights of its own.
ROUTES = ("consensus", "consensus_and_refinement", "refinement", "second_pass")


class DoubtSigns(NamedTuple):
    """What the steps that ran on a batch of faces found. Fits are in frame pixels."""

    fit: Fit
    agreement: Agreement | None = None
    consensus: Fit | None = None
    first_pass: Fit | None = None
    uncertainty: Uncertainty | None = None

    @property
    def route(self) -> int:
        return 0 if self.uncertainty is None else 1 if self.consensus else 2 if self.first_pass else 3

    def signs(self) -> Tensor:
        """Returns the signs of doubt (B, SIGNS). Most are logarithms, and 0 where their step did not run."""
        one = torch.ones_like(self.fit.interocular)
        own = paper = [0 * one] * 3
        if expected := self.uncertainty:
            own = [expected.pose_error.log(), expected.landmark_error.log(), expected.face_logit.clamp(-6, 6) / 4]
        if self.agreement:
            spread = (self.agreement.spread + 1).log()
            paper = [(self.agreement.support * CELLS**2).log(), spread[:, 0], spread[:, 1:].mean(1)]
        facing = self.fit.rotation[:, 2, 2]
        return torch.stack(
            [one, facing, *own, *paper, *self._distances(self.consensus), *self._distances(self.first_pass)], 1
        )

    def _distances(self, other: Fit | None) -> list[Tensor]:
        if other is None:
            return [torch.zeros_like(self.fit.interocular)] * 2
        landmarks = (other.landmarks - self.fit.landmarks).norm(dim=-1).mean(1) / self.fit.interocular
        return [(1 + degrees_between(other.rotation, self.fit.rotation) / 5).log(), (1 + landmarks / 0.05).log()]


class Confidences(NamedTuple):
    landmarks: Tensor  # (B,)
    pose: Tensor  # (B,)
    pose_error_deg: Tensor  # (B,)
    angles: Tensor  # (B, 3) the paper's, in yaw, pitch and roll


class Confidence(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        # For the log of the pose error, and the log odds of a good pose and of good landmarks.
        self.weights = nn.Parameter(torch.empty(len(ROUTES), SIGNS, 3))
        # These two names are keys in model files.
        self.most_spread = nn.Parameter(torch.empty(3))  # the paper's M for yaw, pitch and roll
        self.most_support = nn.Parameter(torch.empty(()))

    def forward(self, evidence: DoubtSigns) -> Confidences:
        log_error, good_pose, good_landmarks = (evidence.signs() @ self.weights[evidence.route]).unbind(1)
        # Against independent labels, a pose that rests on shaky landmarks is wrong more often than its own odds say.
        good_pose = (good_pose + good_landmarks) / 2
        landmarks, angles = good_landmarks.sigmoid(), log_error.new_full((len(log_error), 3), torch.nan)
        if agreement := evidence.agreement:
            angles = (1 - agreement.spread / self.most_spread).clamp(0, 1)
            if evidence.uncertainty is None:
                landmarks = (agreement.support / self.most_support).clamp(max=1)
        return Confidences(landmarks, good_pose.sigmoid(), log_error.exp().clamp(max=90), angles)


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
        hint = described(consensus) if consensus else None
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
