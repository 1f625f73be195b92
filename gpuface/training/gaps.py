"""Chooses the eye and mouth patches that serve as exemplars, and trains the network that reads the mouth."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gpuface.core.geometry import landmark_gaps
from gpuface.face.exemplars.openness import (
    COMPONENTS,
    core_weights,
    nearest_patches,
    normalised_cores,
)
from gpuface.face.networks.gap_reader import USUAL_MOUTH_GAP, GapReader
from gpuface.face.shape import Fit, part_patches, part_placements
from gpuface.kernels.crop import placement_at, to_frame
from gpuface.training.corpus import Corpus
from gpuface.training.optimise import TrainingRun, cross_entropy, decided, gap_loss, initialise, optimise
from gpuface.training.scenes import SceneMaker, SceneMix, Scenes

EYES, MOUTH = slice(0, 2), slice(2, 3)  # among the three parts
EXEMPLARS = {"eye": 3072, "mouth": 1024}  # multiples of 64, the twin's block
PROBES = 12000
SEARCH_PX, NEIGHBOURS = 2, 10  # while exemplars are chosen
WIDE_MOUTH = 0.35  # interocular distances
SHUT_LABEL = 0.045  # labelling models leave this much between shut lids
EXEMPLAR_SCENES = SceneMix(
    size=96,
    interocular=(28, 32),
    shift=0,
    tilt_deg=6,
    harsh=0,
    shut_eyes=0.05,
    yawn=0.05,
    glasses=0.05,
    sunglasses=0,
    occluder=0,
    fringe=0,
    cut=0,
)


STEPS, BATCH = 3000, 256
CROPS, POOL = 4, 8192  # a scene is slow to make, so it gives several patches, which a pool mixes with others'
MAX_YAW = 68
MAX_COVER_SEEN, MIN_COVER_HIDDEN = 0.2, 0.55
USUAL_ERROR = 0.03  # interocular distances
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


def misplaced_patches(scenes: Scenes, parts: slice, error: float) -> Tensor:
    """Cuts patches (B, parts, 32, 32) that are off by `error` times as much as the cascade's are."""
    count = len(scenes.pictures)
    exact = part_placements(Fit(scenes.landmarks, scenes.rotation, scenes.interocular))[:, parts].flatten(0, 1)
    noise = error * torch.randn(len(exact), 4) * torch.empty(len(exact), 1).uniform_(0.4, 1.6)
    shift, growth, turn = noise.split([2, 1, 1], 1)
    nudge = placement_at(centre=1.1 * shift, step=(0.04 * growth.flatten()).exp(), tilt=0.06 * turn.flatten())
    linear = to_frame(nudge[..., :2].mT, F.pad(exact[..., :2], (0, 1))).mT
    centre = to_frame(nudge[:, None, :, 2], exact).mT
    placements = torch.cat([linear, centre], 2).unflatten(0, (count, -1))
    return part_patches(scenes.pictures, torch.arange(count), placements)


def build_exemplar_patches(corpus: Corpus, run: TrainingRun) -> dict[str, Tensor]:
    torch.manual_seed(run.seed)
    how_often = (1 + 2 * (corpus.gaps[:, 2] > WIDE_MOUTH)) * corpus.fine + 1e-9
    maker = SceneMaker(corpus, EXEMPLAR_SCENES, how_often, np.random.default_rng(run.seed))
    scenes = maker.draw(min(run.share_of(2 * max(EXEMPLARS.values()), minimum=200), 2 * max(EXEMPLARS.values())))
    probes = maker.draw(min(run.share_of(PROBES, minimum=50), PROBES))
    return _exemplars("eye", EYES, scenes, probes, run) | _exemplars("mouth", MOUTH, scenes, probes, run)


def _exemplars(name: str, parts: slice, scenes: Scenes, probes: Scenes, run: TrainingRun) -> dict[str, Tensor]:
    """Starts from three times as many as are wanted, and drops those that mislead the probes most."""
    patches, gaps = _labelled_patches(scenes, parts, error=0.3)
    probe_patches, truth = _labelled_patches(probes, parts, error=1.5)
    cores = normalised_cores(patches, core_weights(), search=0)[:, 0]
    # The first components are mostly the direction of the light, so they are weighted down.
    variances, components = torch.linalg.eigh(cores.T @ cores / len(cores))
    basis = components[:, -COMPONENTS:] * variances[-COMPONENTS:].clamp_min(1e-9) ** -0.25
    exemplars = F.normalize(cores @ basis, dim=1).T

    def nearest_among(pool: Tensor) -> Tensor:
        return nearest_patches(probe_patches, core_weights(), basis, exemplars[:, pool], SEARCH_PX, NEIGHBOURS)

    pool = torch.arange(3 * EXEMPLARS[name]) % len(gaps)
    for _ in run.progress.track(range(8), description=f"{name} exemplars"):
        least_harmful_first = _harm(nearest_among(pool), gaps[pool], truth).argsort(stable=True)
        pool = pool[least_harmful_first[: -EXEMPLARS[name] // 4]]
    gaps = gaps[pool]
    if name == "eye":
        gaps = gaps * ((gaps - 0.01) / (SHUT_LABEL - 0.01)).clamp(0, 1)
    else:  # a smile and shut lips often look alike, so a gap moves halfway to those of the mouths that it matches
        matched = gaps.scatter_reduce(0, nearest_among(pool).flatten(), truth.repeat_interleave(NEIGHBOURS), "mean")
        gaps = gaps.lerp(matched, 0.5)
    return {f"{name}.basis": basis, f"{name}.exemplars": exemplars[:, pool], f"{name}.gaps": gaps}


def _labelled_patches(scenes: Scenes, parts: slice, error: float) -> tuple[Tensor, Tensor]:
    """Patches (N, 32, 32) and their gaps (N,)."""
    gaps = scenes.gaps[:, parts]
    is_known = gaps.isfinite()
    return misplaced_patches(scenes, parts, error)[is_known], gaps[is_known]


def _harm(nearest: Tensor, gaps: Tensor, truth: Tensor) -> Tensor:
    """Returns how much worse than a guess each exemplar (E,) answered the probes that had it among their nearest.

    Searched over offsets, some exemplars match a brow or a nostril better than any matches the eye or the mouth.
    """
    excess = (gaps[nearest] - truth[:, None]).abs() - (truth - truth.median()).abs()[:, None]
    return torch.zeros(len(gaps)).index_add_(0, nearest.flatten(), excess.flatten())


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
    """Keeps the faces whose mouth shows. A turned face's gap comes from its coarse landmarks."""
    corpus = corpus.subset(np.flatnonzero(np.abs(corpus.angles[:, 0]) < MAX_YAW))
    from_landmarks = landmark_gaps(torch.from_numpy(corpus.landmarks))[:, 2].numpy() / corpus.interocular
    gaps = corpus.gaps.copy()
    gaps[:, 2] = np.where(np.isnan(gaps[:, 2]), from_landmarks, gaps[:, 2])
    return replace(corpus, gaps=gaps)


def _batches(corpus: Corpus, run: TrainingRun) -> Iterator[list[Tensor]]:
    """Patches (B, 32, 32), gaps (B,) and whether they are hidden (B,)."""
    # Wide mouths are rare in photos, and what matters most in a car.
    how_often = 1 + 2 * (corpus.gaps[:, 2] > WIDE_MOUTH) - 0.5 * ~corpus.fine
    maker = SceneMaker(corpus, MOUTH_SCENES, how_often, np.random.default_rng(run.seed))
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
