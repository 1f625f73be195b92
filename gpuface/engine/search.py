"""Everyone in a few frames, at any size."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gpuface.core.types import Heads
from gpuface.face.stage import FaceStage
from gpuface.head.cabin import is_motionless
from gpuface.head.detect import Detector
from gpuface.head.detections import Detections
from gpuface.head.network import FACE_PX
from gpuface.head.people import SAME_PLACE
from gpuface.video.view import View

MIN_DETECTOR_SCORE = 0.2  # low, as a driver who is missed here leaves the clip to a passenger
MIN_PROBABILITY = 0.9  # of a face, by Stage 2
MIN_UNEXPECTED_PROBABILITY = 0.99  # the same where none is expected: away from the seat, or in a turned view
SURE_ODDS = 1000  # that something is a face, at which its certainty is 1
MOTIONLESS_SHARE = 0.1  # of its score that such a detection keeps; above 0, as a clip may be one still picture
MIN_SUPPORT_SHARE = 0.5  # without refinement: a head rest taken for a face has less of the faces' support than this


@dataclass(frozen=True)
class Area:
    """Where the centre of the driver's head may be."""

    top_left: np.ndarray  # (2,)
    bottom_right: np.ndarray  # (2,)

    def holds(self, heads: Heads) -> np.ndarray:
        return ((heads.centre >= self.top_left) & (heads.centre <= self.bottom_right)).all(1)


def search(
    frames: Tensor, detector: Detector, stage: FaceStage, allowed: Area, min_probability: float = MIN_PROBABILITY
) -> Detections:
    """Faces in uint8 frames (N, H, W), each with its certainty as its score.

    It goes from large faces to small ones. The driver is large, so it stops an octave below a face that keeps showing.
    """
    pyramid = [frames]
    while min(pyramid[-1].shape[1:]) >= 1.5 * FACE_PX:
        pyramid.append(_halved(pyramid[-1]))
    everyone = Detections.none()
    for level in reversed(range(len(pyramid) - 1)):
        far_larger = everyone[everyone.heads.size > 3.5 * FACE_PX * 2**level]
        if len(np.unique(far_larger.frame)) > 0.75 * len(frames) and stage.settings.refine:
            break
        found = detector.everywhere(pyramid[level], pyramid[level + 1]).distinct().scaled(2**level)
        same_frame = found.frame[:, None] == everyone.frame
        same_place = found.heads[:, None].distance_to(everyone.heads) < SAME_PLACE
        is_new = ~(same_frame & same_place).any(1)
        found = found[is_new & allowed.holds(found.heads) & (found.score > MIN_DETECTOR_SCORE)]
        if not len(found):
            continue
        finer = max(level - 1, 0)
        judged = _judged(found.scaled(0.5**finer), pyramid[finer], stage, min_probability).scaled(2**finer)
        everyone = everyone.followed_by(judged).distinct()
    if stage.settings.refine:
        return everyone
    usual_score = np.quantile(np.r_[everyone.score, 0], 0.9)
    return everyone[everyone.score > MIN_SUPPORT_SHARE * usual_score]


def weighed_by_support(found: Detections, frames: Tensor, stage: FaceStage) -> Detections:
    """For want of the refinement's verdict: what Viola-Jones mistakes for a face gathers few votes, or never moves."""
    support = stage.fit(frames, found.frame, found.heads).landmark_confidence
    liveliness = np.where(is_motionless(frames, found), MOTIONLESS_SHARE, 1)
    return Detections(found.frame, found.heads, found.score * support * liveliness)


def _judged(found: Detections, frames: Tensor, stage: FaceStage, min_probability: float) -> Detections:
    """Scored by Stage 2. What only looks like a face seldom does so in a mirror too."""
    if not stage.settings.refine:
        return weighed_by_support(found, frames, stage)
    faces = stage.fit(frames, found.frame, found.heads)
    passed = faces.probability > min_probability
    found, faces = found[passed], faces[passed]
    mirrored = Heads(found.heads.centre * (-1, 1) + (frames.shape[2] - 1, 0), found.heads.size)
    images = stage.fit(frames.flip(2), found.frame, mirrored)
    probability = np.minimum(faces.probability, images.probability)
    odds = probability / np.maximum(1 - probability, 1 / SURE_ODDS)
    certainty = np.log1p(odds) / np.log1p(SURE_ODDS)
    return Detections(found.frame, faces.heads, certainty)[probability > min_probability]


def _halved(frames: Tensor) -> Tensor:
    view = View(0, 0, frames.shape[2], frames.shape[1], shrink=2)
    return view.apply(frames) if frames.is_cuda else torch.from_numpy(view.apply(frames.numpy()))
