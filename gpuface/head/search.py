"""Everyone in a few frames, at any size."""

import numpy as np
from torch import Tensor

from gpuface.face.stage import FaceStage
from gpuface.head import Detections
from gpuface.head.detect import Detector
from gpuface.head.network import FACE_PX
from gpuface.video.view import View

SURE = 0.9  # probability of a face, by Stage 2
SUPPORTED = 0.25  # without refinement, the landmark confidence that a head rest taken for a face falls short of


def search(frames: Tensor, detector: Detector, stage: FaceStage, allowed: np.ndarray) -> Detections:
    """Faces in uint8 frames (N, H, W) whose centres lie within `allowed` (2, 2): least and most x and y.

    It goes from large faces to small ones. The driver is large, so it stops an octave below a face that keeps showing.
    """
    pyramid = [frames]
    while min(pyramid[-1].shape[1:]) >= 1.5 * FACE_PX:
        pyramid.append(_halved(pyramid[-1]))
    everyone = Detections.joined()
    for level in reversed(range(len(pyramid) - 1)):
        shows = np.bincount(everyone.frame[everyone.head[:, 2] > 3.5 * FACE_PX * 2**level], minlength=len(frames)) > 0
        if shows.mean() > 0.75:
            break
        found = detector.everywhere(pyramid[level], pyramid[level + 1]).distinct()
        heads = _enlarged(found.head, level)
        found = found._replace(head=heads).at(inside(heads, allowed))
        finer = max(level - 1, 0)
        estimate = stage.fit(pyramid[finer], found.frame, _enlarged(found.head, -finer))
        if not stage.settings.refine:
            found = found.at(estimate.confidences[:, 0].cpu().numpy() > SUPPORTED)
        else:
            head = estimate.head.cpu().numpy()
            found = Detections(found.frame, _enlarged(head[:, :3], finer), head[:, 4]).at(head[:, 4] > SURE)
        everyone = Detections.joined(everyone, found).distinct()
    return everyone


def inside(heads: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    return ((heads[:, :2] >= allowed[0]) & (heads[:, :2] <= allowed[1])).all(1)


def _enlarged(heads: np.ndarray, octaves: int) -> np.ndarray:
    corner = np.array([0.5, 0.5, 0])
    return (heads + corner) * 2.0**octaves - corner


def _halved(frames: Tensor) -> Tensor:
    view = View(0, 0, frames.shape[2], frames.shape[1], shrink=2)
    return view.apply(frames) if frames.is_cuda else frames.new_tensor(view.apply(frames.numpy()))
