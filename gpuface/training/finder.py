"""Trains the face detector."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gpuface.head import BOX_INTEROCULARS
from gpuface.head.network import STRIDE, FaceFinder, places
from gpuface.training.corpus import Corpus
from gpuface.training.optimise import Course, initialise, optimise
from gpuface.training.scenes import Recipe, SceneMaker, pose_weights

STEPS, BATCH = 5000, 128
# Scenes are made at twice the size and halved, as frames are.
RECIPE = Recipe(size=128, interocular=(13.5, 32), shift=24, faceless=0.4, harsh=0.4, shut_eyes=0, yawn=0.08, cut=0.15)


def train_finder(corpus: Corpus, course: Course) -> FaceFinder:
    finder = FaceFinder()
    initialise(finder, "finder", course)
    maker = SceneMaker(corpus, RECIPE, pose_weights(corpus), np.random.default_rng(course.seed))

    def loss() -> Tensor:
        scenes = maker.draw(BATCH)
        logits, heads = finder(F.avg_pool2d(scenes.pictures[:, None].float(), 2)[:, 0])
        centre = ((scenes.landmarks.amin(1) + scenes.landmarks.amax(1)) / 2 - 0.5)[:, None, None] / 2
        size = BOX_INTEROCULARS * scenes.interocular[:, None, None] / 2
        distance = (places(logits) - centre).abs().amax(-1)
        on_face = (distance <= 0.62 * STRIDE) & scenes.is_face[:, None, None]
        beside = (distance <= 1.15 * STRIDE) & scenes.is_face[:, None, None]
        errors = F.binary_cross_entropy_with_logits(logits, on_face.float(), reduction="none") * (on_face | ~beside)
        misplaced = (heads[..., :2] - centre).abs().sum(-1) / STRIDE + 3 * (heads[..., 2] / size).log().abs()
        return (errors.sum() + 0.3 * (misplaced * beside).sum()) / BATCH

    optimise(finder, "finder", loss, STEPS, course, rate=6e-3)
    return finder
