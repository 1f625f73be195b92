"""A bank of rendered heads, for the angles that photographers avoid: above all a head that drops toward the lap."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuface.core.files import atomic_path
from gpuface.training.corpus import Corpus
from gpuface.training.optimise import TrainingRun
from gpuface.training.portrait import STORED_PX, Portrait
from gpuface.training.rendering.bust import Bust
from gpuface.training.scenes import SceneMaker, SceneMix

HEADS = 16000  # at full effort, and no more than the corpus has faces
FACING_AWAY = 0.1  # the share of them that show no face
MAX_PHOTO_YAW, MAX_PHOTO_PITCH = 20, 22  # degrees; a photo must show both cheeks to lend its texture
_LOOKING_AHEAD = SceneMix(shut_eyes=0.1, yawn=0.25)
_LOOKING_DOWN = replace(_LOOKING_AHEAD, shut_eyes=0.6, yawn=0)  # from above, lowered lids hide the eyes


class RenderedHeads(NamedTuple):
    faces: list[Portrait]
    facing_away: list[np.ndarray]  # pictures of a crown or the back of a head


def rendered_heads(corpus: Corpus, run: TrainingRun) -> RenderedHeads:
    """Made once for each corpus of a training run, and kept with its checkpoints."""
    path = run.checkpoints / f"rendered-{len(corpus)}.npz"
    if not path.exists():
        heads = _render(corpus, run)
        with atomic_path(path) as temporary, temporary.open("wb") as file:
            np.savez(file, **{name: [getattr(head, name) for head in heads] for name in Portrait._fields})  # type: ignore[arg-type]
    with np.load(path) as columns:
        heads = [Portrait(*fields) for fields in zip(*(columns[name] for name in Portrait._fields), strict=True)]
    away = int(FACING_AWAY * len(heads))
    return RenderedHeads(heads[away:], [head.picture for head in heads[:away]])


def _render(corpus: Corpus, run: TrainingRun) -> list[Portrait]:
    """Those that face away come first."""
    yaw, pitch, _ = np.abs(corpus.angles).T
    frontal = np.flatnonzero(corpus.fine & (yaw < MAX_PHOTO_YAW) & (pitch < MAX_PHOTO_PITCH))
    if not len(frontal):
        return []
    rng, bust = np.random.default_rng(run.seed), Bust()
    ahead, down = (SceneMaker(corpus, recipe, np.ones(len(corpus)), rng) for recipe in (_LOOKING_AHEAD, _LOOKING_DOWN))
    count = min(round(HEADS * min(run.effort, 1)), len(corpus))
    rows = np.resize(rng.permutation(frontal), count)
    heads: list[Portrait] = []
    for row in run.progress.track(rows, description="rendered heads"):
        is_away = len(heads) < int(FACING_AWAY * count)
        angles = _facing_away(rng) if is_away else _facing_camera(rng)
        maker = down if angles[1] > 30 else ahead
        backdrop, cloth = (maker.background(STORED_PX) * rng.uniform(0.2, 1) ** 2 for _ in range(2))
        heads.append(bust.render(maker.portrait(row), angles, backdrop, cloth, rng))
    return heads


def _facing_camera(rng: np.random.Generator) -> np.ndarray:
    """Yaw, pitch and roll. Some are mild, or a network would read a steep pitch from the rendered look alone."""
    kind = rng.random()
    if kind < 0.52:
        return np.array([rng.normal(0, 22), rng.uniform(25, 70), 0])
    if kind < 0.6:
        return np.array([rng.normal(0, 22), rng.uniform(-50, -20), 0])
    if kind < 0.8:  # a look over the shoulder
        return np.array([rng.choice((-1, 1)) * rng.uniform(60, 115), rng.uniform(-20, 30), 0])
    return np.array([rng.uniform(-65, 65), rng.uniform(-25, 30), 0])


def _facing_away(rng: np.random.Generator) -> np.ndarray:
    if rng.random() < 0.5:
        return np.array([rng.normal(0, 22), rng.uniform(92, 120), 0])
    return np.array([rng.uniform(140, 220), rng.uniform(-10, 30), 0])
