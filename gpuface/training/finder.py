"""Trains the face detector."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gpuface.core.columns import BOX_INTEROCULARS
from gpuface.head.detect import STRIDE, FaceFinder, places
from gpuface.training.corpus import Corpus
from gpuface.training.optimise import TrainingRun, initialise, optimise
from gpuface.training.portraits import STORED_INTEROCULAR, STORED_PX
from gpuface.training.rendered import rendered_heads
from gpuface.training.scenes import SceneMaker, SceneMix, Scenes, pose_weights

STEPS, BATCH = 2500, 128
# Scenes are made at twice the size and halved, as frames are.
RECIPE = SceneMix(
    size=128,
    interocular=(13.5, 32),
    shift=24,
    faceless=0.35,
    rendered=0.15,
    harsh=0.35,
    infrared=0.15,
    shut_eyes=0,
    yawn=0.06,
    mask=0.16,
    hat=0.1,
    cigarette=0.03,
    cut=0.15,
)
# In strides from a face's centre: answers this near should find it, and those up to the second are not judged.
ON_FACE, BESIDE_FACE = 0.62, 1.15
LOOKALIKE_ZOOMS = (0.8, 0.3, 0.55, 0.4)  # one for each quarter turn of a photo
MAX_LOOKALIKE_SCORE = 0.95  # the very best are too often faces that nobody noticed


def train_finder(corpus: Corpus, run: TrainingRun) -> FaceFinder:
    finder = FaceFinder()
    initialise(finder, "finder", run)
    stream = _batches(corpus, run)
    optimise(finder, "finder", lambda: _loss(finder, next(stream)), STEPS, run, rate=6e-3)
    return finder


def _batches(corpus: Corpus, run: TrainingRun) -> Iterator[Scenes]:
    rng = np.random.default_rng(run.seed)
    maker = SceneMaker(corpus, RECIPE, pose_weights(corpus), rng, rendered_heads(corpus, run).faces)
    while True:
        yield maker.draw(BATCH)


def _loss(finder: FaceFinder, scenes: Scenes) -> Tensor:
    halved = F.avg_pool2d(scenes.pictures[:, None].float(), 2)[:, 0]
    logits, heads = finder(halved)  # (B, H, W) and (B, H, W, 3)
    centre = (scenes.centre[:, None, None] - 0.5) / 2
    size = BOX_INTEROCULARS * scenes.interocular[:, None, None] / 2
    strides_away = (places(logits) - centre).abs().amax(-1) / STRIDE
    on_face = (strides_away <= ON_FACE) & (scenes.is_face & scenes.can_be_judged)[:, None, None]
    near_face = (strides_away <= BESIDE_FACE) & scenes.is_face[:, None, None]

    misjudged = F.binary_cross_entropy_with_logits(logits, on_face.float(), reduction="none")
    found_centre, found_size = heads[..., :2], heads[..., 2]
    misplaced = (found_centre - centre).abs().sum(-1) / STRIDE + 3 * (found_size / size).log().abs()
    return (misjudged * (on_face | ~near_face) + 0.3 * misplaced * near_face).sum() / BATCH


class _Hit(NamedTuple):
    score: float
    photo: np.ndarray
    x: float
    y: float
    size: float

    def cut_out(self) -> np.ndarray:
        zoom = STORED_INTEROCULAR * BOX_INTEROCULARS / self.size
        matrix = np.c_[zoom * np.eye(2), STORED_PX / 2 - zoom * np.array([self.x, self.y])]
        return cv2.warpAffine(self.photo, matrix, (STORED_PX, STORED_PX), borderMode=cv2.BORDER_REFLECT)


@torch.no_grad()
def find_lookalikes(finder: FaceFinder, backgrounds: list[np.ndarray], run: TrainingRun) -> list[np.ndarray]:
    """Pictures of what the detector likes best in photos without a face, for Stage 2 to learn to reject."""
    hits = []
    count = run.share_of(len(backgrounds))
    for background in run.progress.track(backgrounds[:count], description="lookalikes"):
        for quarter_turns, zoom in enumerate(LOOKALIKE_ZOOMS):
            photo = np.rot90(background, quarter_turns)
            height, width = (max(round(side * zoom), STRIDE) for side in photo.shape)
            small = cv2.resize(photo, (width, height), interpolation=cv2.INTER_AREA)
            scores, heads = finder.best(torch.from_numpy(small)[None].float(), 2)
            for score, head in zip(scores[0].tolist(), (heads[0] / zoom).tolist(), strict=True):
                hits.append(_Hit(score, photo, *head))
    best = sorted((hit for hit in hits if hit.score < MAX_LOOKALIKE_SCORE), key=lambda hit: -hit.score)
    return [hit.cut_out() for hit in best[: len(hits) // 3]]
