"""Trains three of the networks on whole scenes: the face detector, the refinement cascade and the mouth reader."""

from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import repeat
from typing import NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gpuface.core.columns import BOX_INTEROCULARS
from gpuface.core.geometry import degrees_between, landmark_gaps
from gpuface.face.exemplars.consensus import Consensus
from gpuface.face.exemplars.sift import gradient_cells
from gpuface.face.networks.gap_reader import USUAL_MOUTH_GAP, GapReader
from gpuface.face.networks.refine import LocalStep, Refiner, Uncertainty, described
from gpuface.face.shape import Fit
from gpuface.head.detect import STRIDE, FaceFinder, places
from gpuface.kernels.crop import ALIGNED_INTEROCULAR, CROP, placement_at, warp
from gpuface.training.corpus import WIDE_MOUTH, Corpus
from gpuface.training.optimise import TrainingRun, cross_entropy, decided, gap_loss, optimise
from gpuface.training.portraits import STORED_INTEROCULAR, STORED_PX
from gpuface.training.rendered import rendered_heads
from gpuface.training.scenes import MOUTH, SceneMaker, SceneMix, Scenes, around, misplaced_patches, rough_cells

BATCH, FINDER_BATCH = 256, 128
FINDER_STEPS, REFINER_STEPS, MOUTH_STEPS = 2500, 8000, 3000

# The detector's scenes are made at twice the size and halved, as frames are.
FINDER_SCENES = SceneMix(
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

REFINER_SCENES = SceneMix(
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

MOUTH_SCENES = SceneMix(
    size=96,
    interocular=(18, 40),
    shift=0,
    tilt_deg=6,
    harsh=0.42,
    infrared=0.12,
    shut_eyes=0,
    yawn=0.14,
    glasses=0,
    sunglasses=0,
    mask=0.09,
    fringe=0,
    cigarette=0.05,
    occluder=0.36,
    cut=0.04,
)
CROPS, POOL = 4, 8192  # a scene is slow to make, so it gives several patches, which a pool mixes with others'
MAX_YAW = 68
MAX_COVER_SEEN, MIN_COVER_HIDDEN = 0.2, 0.55
USUAL_ERROR = 0.03  # interocular distances


def train_finder(corpus: Corpus, run: TrainingRun) -> FaceFinder:
    maker = SceneMaker(corpus, FINDER_SCENES, run.seed, rendered_heads(corpus, run).faces)
    batches = map(maker.draw, repeat(FINDER_BATCH))
    return optimise(FaceFinder(), "finder", _finder_loss, batches, FINDER_STEPS, run, rate=6e-3)


def _finder_loss(finder: FaceFinder, scenes: Scenes) -> Tensor:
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
    return (misjudged * (on_face | ~near_face) + 0.3 * misplaced * near_face).sum() / FINDER_BATCH


def train_refiner(
    corpus: Corpus, consensus: Consensus, exemplars: Tensor, finder: FaceFinder, run: TrainingRun
) -> Refiner:
    """Trains both passes at once, each step on the mistakes of the one before."""
    refiner = Refiner()
    refiner.mean_face.copy_(exemplars.mean(0)[:, :2])
    for step in refiner.modules():
        if isinstance(step, LocalStep):
            nn.init.normal_(step.per_anchor, std=0.2, generator=torch.Generator().manual_seed(run.seed))
    trust = torch.from_numpy(np.where(corpus.fine, 1, COARSE_WEIGHT)).float()
    loss = partial(_refiner_loss, consensus=consensus, trust=trust)
    return optimise(refiner, "refiner", loss, _refiner_batches(corpus, finder, run), REFINER_STEPS, run, rate=2.5e-3)


def _refiner_batches(corpus: Corpus, finder: FaceFinder, run: TrainingRun) -> Iterator[Scenes]:
    """Each scene comes twice, some steps apart, as a new crop of it is far cheaper than a new scene."""
    rendered = rendered_heads(corpus, run)
    maker = SceneMaker(corpus, REFINER_SCENES, run.seed, rendered.faces)
    maker.lookalikes = _lookalikes(finder, corpus.backgrounds, run) + rendered.facing_away
    earlier = deque(maker.draw(BATCH // 2) for _ in range(16))
    while True:
        old, new = earlier.popleft(), maker.draw(BATCH // 2)
        earlier.append(new)
        yield Scenes(*(torch.cat(halves) for halves in zip(old, new, strict=True)))


@torch.no_grad()
def _lookalikes(finder: FaceFinder, backgrounds: list[np.ndarray], run: TrainingRun) -> list[np.ndarray]:
    """Cuts out what the detector likes best in photos without a face, for the cascade to learn to reject."""
    hits = []  # a score, a photo and the matrix that cuts it
    count = run.share_of(len(backgrounds))
    for background in run.progress.track(backgrounds[:count], description="lookalikes"):
        for quarter_turns, zoom in enumerate(LOOKALIKE_ZOOMS):
            photo = np.rot90(background, quarter_turns)
            height, width = (max(round(side * zoom), STRIDE) for side in photo.shape)
            small = cv2.resize(photo, (width, height), interpolation=cv2.INTER_AREA)
            scores, heads = finder.best(torch.from_numpy(small)[None].float(), 2)
            for score, (*centre, size) in zip(scores[0].tolist(), (heads[0] / zoom).tolist(), strict=True):
                scale = STORED_INTEROCULAR * BOX_INTEROCULARS / size
                hits.append((score, photo, np.c_[scale * np.eye(2), STORED_PX / 2 - scale * np.array(centre)]))
    best = sorted((hit for hit in hits if hit[0] < MAX_LOOKALIKE_SCORE), key=lambda hit: -hit[0])[: len(hits) // 3]
    return [cv2.warpAffine(photo, matrix, (STORED_PX,) * 2, borderMode=cv2.BORDER_REFLECT) for _, photo, matrix in best]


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


def _refiner_loss(refiner: Refiner, scenes: Scenes, consensus: Consensus, trust: Tensor) -> Tensor:
    """`trust` (N,) weighs the landmarks of each face in the corpus."""
    fits, uncertainty = _both_passes(refiner, consensus, scenes)
    errors = [_Errors.of(fit, scenes) for fit in fits]
    total = _uncertainty_loss(uncertainty, errors[-1], scenes)
    for error, weight in zip(errors, STEP_WEIGHTS, strict=True):
        misfit = 12 * error.landmarks * trust[scenes.row] + error.pose / 10 + 3 * error.size
        total = total + weight * (misfit * scenes.is_face).mean()
    return total


def _both_passes(refiner: Refiner, consensus: Consensus, scenes: Scenes) -> tuple[list[Fit], Uncertainty]:
    """Returns the fit after each step, in the scenes' pixels."""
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
    """Returns aligned placements, a quarter of them off by as much as a neighbouring frame's fit may be."""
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


def train_mouth_reader(corpus: Corpus, run: TrainingRun) -> GapReader:
    corpus = corpus.subset(np.flatnonzero(np.abs(corpus.angles[:, 0]) < MAX_YAW))
    # A turned face's gap comes from its coarse landmarks.
    from_landmarks = landmark_gaps(torch.from_numpy(corpus.landmarks))[:, 2].numpy() / corpus.interocular
    corpus.gaps[:, 2] = np.where(np.isnan(corpus.gaps[:, 2]), from_landmarks, corpus.gaps[:, 2])
    # Wide mouths are rare in photos, and what matters most in a car.
    how_often = 1 + 2 * (corpus.gaps[:, 2] > WIDE_MOUTH) - 0.5 * ~corpus.fine
    batches = _mouth_batches(SceneMaker(corpus, MOUTH_SCENES, run.seed, weights=how_often), run)
    return optimise(GapReader(USUAL_MOUTH_GAP), "readers.mouth", _mouth_loss, batches, MOUTH_STEPS, run, rate=4e-3)


def _mouth_batches(maker: SceneMaker, run: TrainingRun) -> Iterator[list[Tensor]]:
    pool = _mouths(maker, run.part_of(POOL, minimum=BATCH))
    while True:
        chosen = torch.randperm(len(pool[0]))[:BATCH]
        yield [field[chosen] for field in pool]
        for field, fresh in zip(pool, _mouths(maker, BATCH), strict=True):
            field[chosen] = fresh


def _mouths(maker: SceneMaker, count: int) -> list[Tensor]:
    """Returns patches (B, 32, 32), their gaps (B,) and whether they are hidden (B,)."""
    scenes = maker.draw(count // CROPS)
    patches = torch.cat([misplaced_patches(scenes, MOUTH, error=1.2)[:, 0] for _ in range(CROPS)])
    hidden = decided(scenes.covered[:, 2], MAX_COVER_SEEN, MIN_COVER_HIDDEN)
    gaps = scenes.gaps[:, 2].where(hidden == 0, torch.nan)
    return [patches, gaps.repeat(CROPS), hidden.repeat(CROPS)]


def _mouth_loss(reader: GapReader, batch: list[Tensor]) -> Tensor:
    patches, gaps, hidden = batch
    reading = reader(patches)
    return gap_loss(reading.gap, reading.error, gaps, USUAL_ERROR) + 2 * cross_entropy(reading.hidden_logit, hidden)
