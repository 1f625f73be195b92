"""The eye and mouth patches of training scenes, and the choice of those that serve as exemplars."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gpuface.face.exemplars.openness import (
    COMPONENTS,
    core_weights,
    nearest_patches,
    normalised_cores,
    part_patches,
    part_placements,
)
from gpuface.face.networks.refine import Fit
from gpuface.kernels.crop import placement_at, to_frame
from gpuface.training.corpus import Corpus
from gpuface.training.optimise import TrainingRun
from gpuface.training.scenes import SceneMaker, SceneMix, Scenes

EYES, MOUTH = slice(0, 2), slice(2, 3)  # among the three parts
EXEMPLARS = {"eye": 3072, "mouth": 1024}  # multiples of 64, the twin's block
PROBES = 12000
SEARCH_PX, NEIGHBOURS = 2, 10  # while exemplars are chosen
WIDE_MOUTH = 0.35  # interocular distances
SHUT_LABEL = 0.045  # labelling models leave this much between shut lids
RECIPE = SceneMix(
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


def misplaced_patches(scenes: Scenes, parts: slice, error: float) -> Tensor:
    """(B, parts, 32, 32), off by `error` times as much as the cascade's are."""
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
    maker = SceneMaker(corpus, RECIPE, how_often, np.random.default_rng(run.seed))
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
    """(E,): how much worse than guessing each exemplar answered the probes (P,) that had it among their nearest (P, k).

    Searched over offsets, some exemplars match a brow or a nostril better than any matches the eye or the mouth.
    """
    excess = (gaps[nearest] - truth[:, None]).abs() - (truth - truth.median()).abs()[:, None]
    return torch.zeros(len(gaps)).index_add_(0, nearest.flatten(), excess.flatten())
