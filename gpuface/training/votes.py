"""Builds the vocabulary of visual words and the inverted index of their votes."""

import math

import faiss
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gpuface.core.columns import LANDMARKS
from gpuface.face.exemplars.sift import DESCRIPTORS, STEP, descriptors
from gpuface.face.exemplars.vote import REACH
from gpuface.face.exemplars.words import BRANCHES, DIMENSIONS, WORDS, Vocabulary, nearest_words
from gpuface.kernels.crop import inverse, to_frame
from gpuface.training.corpus import Corpus
from gpuface.training.crops import rough_cells
from gpuface.training.optimise import TrainingRun
from gpuface.training.scenes import SceneMaker, SceneMix

VOTES_PER_WORD = 64
VOCABULARY_BATCHES, VOTE_BATCHES, BATCH = 60, 500, 100
RECIPE = SceneMix(interocular=(26, 34), tilt_deg=8, harsh=0.15, occluder=0, cut=0, glasses=0.08, sunglasses=0)
RARE_WORD = 50  # sightings at which a word's votes count half
_SPAN = 2 * REACH + 1


def build_votes(corpus: Corpus, run: TrainingRun) -> dict[str, Tensor]:
    torch.manual_seed(run.seed)
    maker = SceneMaker(corpus, RECIPE, _even_over_yaw(corpus), np.random.default_rng(run.seed))
    projection, branches, leaves = _vocabulary(maker, run)
    histograms, variances = _offsets_of_words(maker, Vocabulary(projection, branches, leaves), run)
    strongest = [_strongest(*part) for part in zip(histograms.split(256), variances.split(256), strict=True)]
    weights, bins = (torch.cat(parts) for parts in zip(*strongest, strict=True))
    return {
        "words.projection": projection,
        "words.branches": branches,
        "words.leaves": leaves,
        "votes.bins": bins.short(),
        "votes.weights": weights / weights.max(),
    }


def _even_over_yaw(corpus: Corpus) -> np.ndarray:
    """How often to draw each face: every yaw equally, as in the paper's Multi-PIE, or turned heads are outvoted."""
    band = (np.abs(corpus.angles[:, 0]) // 10).astype(int).clip(max=8)
    faces_in_band = np.bincount(band).clip(min=len(corpus) / 100)
    return np.where(corpus.person < 0, 1, 0.5) / faces_in_band[band]


def _offsets_of_words(maker: SceneMaker, vocabulary: Vocabulary, run: TrainingRun) -> tuple[Tensor, Tensor]:
    """Where each landmark lies from each word, in cells: histograms (W, 15, 15, 68) and variances (W, 68)."""
    counts = torch.zeros(WORDS * _SPAN * _SPAN * LANDMARKS)
    seen = torch.zeros(WORDS)
    sums, squares = torch.zeros(2, WORDS, LANDMARKS, 2)
    steps = torch.arange(DESCRIPTORS) - (DESCRIPTORS - 1) / 2
    sites = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), -1).flatten(0, 1)
    for _ in run.progress.track(range(run.share_of(VOTE_BATCHES)), description="votes"):
        scenes = maker.draw(BATCH)
        cells, placement = rough_cells(scenes, error=0.6)
        words = nearest_words(cells, vocabulary, 1).flatten()
        landmarks = to_frame(scenes.landmarks, inverse(placement)) / STEP
        offsets = (landmarks[:, None] - sites[:, None]).flatten(0, 1)  # (B × 529, 68, 2)
        seen += words.bincount(minlength=WORDS)
        sums.index_add_(0, words, offsets)
        squares.index_add_(0, words, offsets.square())
        x, y = (offsets + REACH).round().int().unbind(-1)
        places = (words.int()[:, None] * _SPAN + y) * _SPAN + x
        bins = places * LANDMARKS + torch.arange(LANDMARKS, dtype=torch.int)
        bins = bins[(x >= 0) & (x < _SPAN) & (y >= 0) & (y < _SPAN)]
        counts.index_add_(0, bins, torch.ones(len(bins)))
    times = seen.clamp_min(1)[:, None, None]
    variances = (squares / times - (sums / times).square()).sum(-1)
    histograms = counts.view(WORDS, _SPAN, _SPAN, LANDMARKS).div_((seen + RARE_WORD)[:, None, None, None])
    return histograms, variances


def _strongest(shares: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
    """Offset histograms (W, 15, 15, 68) and variances (W, 68) -> each word's weights and bins (W, V)."""
    taps = torch.tensor([1.0, 2, 1])
    kernel = taps.outer(taps).expand(LANDMARKS, 1, 3, 3)
    smooth = F.conv2d(shares.permute(0, 3, 1, 2), kernel, padding=1, groups=LANDMARKS)
    # Like votes are merged into their mode. One at the rim is only the slope towards a mode out of reach.
    is_mode = smooth == F.max_pool2d(smooth, 3, stride=1, padding=1)
    modes = F.pad((smooth * is_mode)[..., 1:-1, 1:-1], (1, 1, 1, 1))
    steps = torch.arange(_SPAN) - float(REACH)
    # The root keeps the commonest pose from drowning the others.
    weights = modes.sqrt() / (torch.hypot(steps[:, None], steps) + 6) / (variance[..., None, None] + 40)
    best = weights.permute(0, 2, 3, 1).flatten(1).topk(VOTES_PER_WORD)
    bins, order = best.indices.sort(1)  # neighbours in memory vote together
    return best.values.gather(1, order), bins


def _vocabulary(maker: SceneMaker, run: TrainingRun) -> tuple[Tensor, Tensor, Tensor]:
    samples = []
    for _ in run.progress.track(range(run.share_of(VOCABULARY_BATCHES, minimum=3)), description="words"):
        # Descriptors near the middle lie on the face; those at the rim mostly on the background.
        cells, _ = rough_cells(maker.draw(BATCH), error=0.6)
        described = descriptors(cells).unflatten(1, (DESCRIPTORS, DESCRIPTORS))
        inner = described[:, 2:-2, 2:-2].flatten(0, 2)
        samples.append(inner[torch.randperm(len(inner))[: len(inner) // 3]])
    sample = torch.cat(samples)
    projection = torch.linalg.eigh(sample.T.cov()).eigenvectors[:, -DIMENSIONS:].contiguous()
    sample = sample @ projection

    def centres(points: Tensor) -> Tensor:
        clusters = faiss.Kmeans(DIMENSIONS, BRANCHES, niter=15, seed=run.seed, min_points_per_centroid=1)
        copies = math.ceil(BRANCHES / len(points))  # k-means needs a point for each centre
        clusters.train(points.repeat(copies, 1).numpy())
        return torch.from_numpy(clusters.centroids)

    branches = centres(sample)
    branch = torch.cdist(sample, branches).argmin(1)
    leaves = [centres(torch.cat([sample[branch == b], branches[b, None]])) for b in range(BRANCHES)]
    return projection, branches, torch.cat(leaves)
