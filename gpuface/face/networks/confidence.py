"""From signs of uncertainty to expected errors and confidences, by weights fitted on faces left out of training."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from gpuface.core.geometry import degrees_between
from gpuface.face.exemplars.consensus import Agreement
from gpuface.face.exemplars.sift import CELLS
from gpuface.face.networks.refine import Fit, Uncertainty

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
        """(B, SIGNS), mostly logarithms; 0 where the step did not run."""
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
