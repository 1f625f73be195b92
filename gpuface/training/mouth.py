"""Trains the network that reads the mouth's gap, and whether the mouth is covered."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from gpuface.core.geometry import landmark_gaps
from gpuface.face.exemplars.openness import GapReader
from gpuface.face.gaps import USUAL_MOUTH_GAP
from gpuface.training.corpus import Corpus
from gpuface.training.gap_patches import MOUTH, WIDE_MOUTH, misplaced_patches
from gpuface.training.losses import cross_entropy, decided, gap_loss
from gpuface.training.optimise import TrainingRun, initialise, optimise
from gpuface.training.scenes import SceneMaker, SceneMix

STEPS, BATCH = 3000, 256
CROPS, POOL = 4, 8192  # a scene is slow to make, so it gives several patches, which a pool mixes with others'
MAX_YAW = 68
MAX_COVER_SEEN, MIN_COVER_HIDDEN = 0.2, 0.55
USUAL_ERROR = 0.03  # interocular distances
RECIPE = SceneMix(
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


def train_mouth_reader(corpus: Corpus, run: TrainingRun) -> GapReader:
    reader = GapReader(USUAL_MOUTH_GAP)
    initialise(reader, "readers.mouth", run)
    stream = _batches(_with_mouth_in_view(corpus), run)

    def loss() -> Tensor:
        patches, gaps, hidden = next(stream)
        reading = reader(patches)
        return gap_loss(reading.gap, reading.error, gaps, USUAL_ERROR) + 2 * cross_entropy(reading.hidden_logit, hidden)

    optimise(reader, "mouth_reader", loss, STEPS, run, rate=4e-3)
    return reader


def _with_mouth_in_view(corpus: Corpus) -> Corpus:
    """In a turned face, the gap comes from the coarse landmarks."""
    corpus = corpus.subset(np.flatnonzero(np.abs(corpus.angles[:, 0]) < MAX_YAW))
    from_landmarks = landmark_gaps(torch.from_numpy(corpus.landmarks))[:, 2].numpy() / corpus.interocular
    gaps = corpus.gaps.copy()
    gaps[:, 2] = np.where(np.isnan(gaps[:, 2]), from_landmarks, gaps[:, 2])
    return replace(corpus, gaps=gaps)


def _batches(corpus: Corpus, run: TrainingRun) -> Iterator[list[Tensor]]:
    """Patches (B, 32, 32), gaps (B,) and whether they are hidden (B,)."""
    # Wide mouths are rare in photos, and what matters most in a car.
    how_often = 1 + 2 * (corpus.gaps[:, 2] > WIDE_MOUTH) - 0.5 * ~corpus.fine
    maker = SceneMaker(corpus, RECIPE, how_often, np.random.default_rng(run.seed))
    pool = _examples(maker, min(run.share_of(POOL, minimum=BATCH), POOL))
    while True:
        chosen = torch.randperm(len(pool[0]))[:BATCH]
        yield [field[chosen] for field in pool]
        for field, fresh in zip(pool, _examples(maker, BATCH), strict=True):
            field[chosen] = fresh


def _examples(maker: SceneMaker, count: int) -> list[Tensor]:
    scenes = maker.draw(count // CROPS)
    patches = torch.cat([misplaced_patches(scenes, MOUTH, error=1.2)[:, 0] for _ in range(CROPS)])
    hidden = decided(scenes.covered[:, 2], MAX_COVER_SEEN, MIN_COVER_HIDDEN)
    gaps = scenes.gaps[:, 2].where(hidden == 0, torch.nan)
    return [patches, gaps.repeat(CROPS), hidden.repeat(CROPS)]
