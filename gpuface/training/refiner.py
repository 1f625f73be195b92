"""Trains the refinement cascade, both passes at once, each on the mistakes of the step before."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gpuface.core.geometry import degrees_between
from gpuface.face.exemplars.consensus import Consensus
from gpuface.face.exemplars.sift import gradient_cells
from gpuface.face.networks.refine import LocalStep, Refiner, Uncertainty, described
from gpuface.face.shape import Fit
from gpuface.head.detect import FaceFinder
from gpuface.kernels.crop import ALIGNED_INTEROCULAR, CROP, placement_at, warp
from gpuface.training.corpus import Corpus
from gpuface.training.finder import find_lookalikes
from gpuface.training.optimise import TrainingRun, initialise, optimise
from gpuface.training.rendered import rendered_heads
from gpuface.training.scenes import SceneMaker, SceneMix, Scenes, around, batches, pose_weights, rough_cells

STEPS, BATCH = 8000, 256
RECIPE = SceneMix(
    faceless=0.13,
    rendered=0.16,
    infrared=0.15,
    shut_eyes=0.04,
    yawn=0.08,
    nod=0.14,
    sunglasses=0.02,
    mask=0.09,
    hat=0.05,
    cigarette=0.03,
    occluder=0.15,
    cut=0.08,
)
STEP_WEIGHTS = (0.4, 0.6, 0.5, 0.5, 1)  # two steps of the first pass, then three of the second
COARSE_WEIGHT = 0.6  # of landmarks that do not follow lids and lips
MISFIT = 0.3  # mean landmark error, in interocular distances, at which a fit is not of the face
HINTED = 96  # faces of a batch that get the consensus; the cascade must also work without it
_LANDMARK_WEIGHTS = torch.ones(68).index_fill(0, torch.arange(17), 0.5)  # the jaw's labels are the least sure


class _Errors(NamedTuple):
    landmarks: Tensor  # (B,) mean, in interocular distances
    pose: Tensor  # (B,) degrees
    size: Tensor  # (B,) log ratio

    @classmethod
    def of(cls, fit: Fit, truth: Scenes) -> "_Errors":
        distances = (fit.landmarks - truth.landmarks).norm(dim=-1) / truth.interocular[:, None]
        pose = degrees_between(fit.rotation * 0.9999, truth.rotation)  # at exactly 180° the gradient is infinite
        size = (fit.interocular / truth.interocular).log().abs()
        return cls((distances * _LANDMARK_WEIGHTS).mean(1), pose, size)


def train_refiner(
    corpus: Corpus, consensus: Consensus, exemplars: Tensor, finder: FaceFinder, run: TrainingRun
) -> Refiner:
    refiner = Refiner()
    refiner.mean_face.copy_(exemplars.mean(0)[:, :2])
    for step in refiner.modules():
        if isinstance(step, LocalStep):
            nn.init.normal_(step.per_anchor, std=0.2, generator=torch.Generator().manual_seed(run.seed))
    initialise(refiner, "refiner", run)
    stream = _batches(corpus, finder, run)
    trust = torch.from_numpy(np.where(corpus.fine, 1, COARSE_WEIGHT)).float()

    def loss() -> Tensor:
        scenes = next(stream)
        fits, uncertainty = _both_passes(refiner, consensus, scenes)
        errors = [_Errors.of(fit, scenes) for fit in fits]
        total = _uncertainty_loss(uncertainty, errors[-1], scenes)
        for error, weight in zip(errors, STEP_WEIGHTS, strict=True):
            misfit = 12 * error.landmarks * trust[scenes.row] + error.pose / 10 + 3 * error.size
            total = total + weight * (misfit * scenes.is_face).mean()
        return total

    optimise(refiner, "refiner", loss, STEPS, run, rate=2.5e-3)
    return refiner


def _batches(corpus: Corpus, finder: FaceFinder, run: TrainingRun) -> Iterator[Scenes]:
    """Does its slow preparation only when the first batch is wanted, which a finished checkpoint spares."""
    rendered = rendered_heads(corpus, run)
    rng = np.random.default_rng(run.seed)
    maker = SceneMaker(corpus, RECIPE, pose_weights(corpus), rng, rendered.faces)
    maker.lookalikes = find_lookalikes(finder, maker.backgrounds, run) + rendered.facing_away
    yield from batches(maker, BATCH)


def _both_passes(refiner: Refiner, consensus: Consensus, scenes: Scenes) -> tuple[list[Fit], Uncertainty]:
    """The fit after each step, in the scenes' pixels."""
    is_far_off = torch.rand(BATCH) < 0.05
    cells, rough = rough_cells(scenes, error=torch.where(is_far_off, 2.2, 1))
    hints = described(consensus(cells[-HINTED:]).fit())
    hints = F.pad(hints, (0, 0, BATCH - HINTED, 0))
    first_pass = [fit.moved(rough) for fit in refiner.locate(cells, hints)]

    aligned = _nudged(Fit(*(part.detach() for part in first_pass[-1])))
    crops = warp(scenes.pictures, torch.arange(BATCH), aligned, CROP, CROP)
    second_pass, uncertainty = refiner.settle(gradient_cells(crops))
    return first_pass + [fit.moved(aligned) for fit in second_pass], uncertainty


def _nudged(fit: Fit) -> Tensor:
    """Aligned placements, a quarter of them off by as much as a neighbouring frame's fit may be."""
    amount = torch.where(torch.rand(BATCH) < 0.25, 1.0, 0.2)
    shift = (0.3 * amount * fit.interocular)[:, None] * around(BATCH, 2)
    zoom = (0.12 * amount * around(BATCH)).exp()
    tilt = fit.tilt() + 0.2 * amount * around(BATCH)
    return placement_at(fit.centre() + shift, zoom * fit.interocular / ALIGNED_INTEROCULAR, tilt)


def _uncertainty_loss(uncertainty: Uncertainty, errors: _Errors, scenes: Scenes) -> Tensor:
    """Teaches the cascade whether it has fitted a face, and how far off it is."""
    is_fitted = scenes.is_face & (errors.landmarks < MISFIT)
    misjudged = F.binary_cross_entropy_with_logits(uncertainty.face_logit, is_fitted.float(), reduction="none")
    total = 1.5 * (misjudged * scenes.can_be_judged).mean()
    for expected, error in ((uncertainty.pose_error, errors.pose), (uncertainty.landmark_error, errors.landmarks)):
        surprise = error.detach() / expected + expected.log()  # least when the expected error is the mean one
        total = total + 0.25 * (surprise * scenes.is_face).mean()
    return total
