"""Trains the eye reader: the kinds of footage that it is shown, and its loss."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle, islice
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.optim.swa_utils import AveragedModel

from gpuface.core.model import Model, load_model
from gpuface.core.release import MODEL
from gpuface.face.networks.eyes import OUTPUTS, USUAL_GAP_ERROR, USUAL_GAZE_ERROR, EyeReader, EyeReading
from gpuface.training.corpus import Corpus, Lids
from gpuface.training.eyes.lids import DROWSY, PLAINLY_DOWN, STRICT, Shares
from gpuface.training.eyes.photos import apparent_gaze, cut_eyes, judge_eyewear
from gpuface.training.eyes.scenes import GROUP, Camera, EyeRecipe, EyeSceneMaker, EyeScenes
from gpuface.training.optimise import TrainingRun, cross_entropy, gap_loss, laplace, mean_where_known, optimise

STEPS, ROUND_STEPS, BATCH = 30000, 2400, 256
USES, POOL_GROUPS = 2, 256  # how often each scene serves, and how many groups of them wait their turn
TEXTURES, TEXTURE_PX = 2048, 56
MIN_FACES_FROM_NOTHING = 20000
ALONE, PAIRED = 2.5, 2.5  # weights of the two losses for gaze

LARGE = EyeRecipe(
    Camera((42, 48), blur=0.3, sharpened=0.6),
    Shares(drawn=0.2, shifted=0.5, shut=0.08, drooping=0.04, narrowed=0.25),
    STRICT,
    sharp_photos=True,
    infrared=0,
    glasses=0.45,
    obstacle=0.04,
    lowered=0.1,
)
DAY = EyeRecipe(
    Camera((26, 38), blur=0.8, sharpened=0.3),
    Shares(shifted=0.4, shut=0.15, drooping=0.06, narrowed=0.08),
    blinking=0.5,
    glasses=0.35,
    obstacle=0.08,
)
SOFT = EyeRecipe(
    Camera((24, 34), blur=1.5, sharpened=0.3, exposure=(0.3, 0.7)),
    Shares(shut=0.3, narrowed=0.03, drooping=0.06, winking=0.2),
    blinking=0.6,
    glasses=0.4,
    glare=0.3,
    obstacle=0.04,
    lowered=0.2,
)
INFRARED = EyeRecipe(
    Camera((40, 48), blur=0.8, sharpened=0.8, exposure=(0.3, 0.7)),
    Shares(drawn=0.8, narrowed=0.6, shut=0.25),
    STRICT,
    sharp_photos=True,
    infrared=1,
    nod=0.7,
    glasses=0.12,
    lowered=0.06,
)
SOFT_INFRARED = EyeRecipe(
    Camera((22, 40), blur=1.2, sharpened=0.5, exposure=(0.25, 0.7)),
    Shares(drawn=0.4, narrowed=0.2, shut=0.35, drooping=0.05),
    STRICT,
    infrared=0.8,
    nod=0.6,
    glasses=0.75,
    glare=0.25,
    obstacle=0.03,
    lowered=0.1,
)
NIGHT = EyeRecipe(
    Camera((21, 32), blur=1.9, sharpened=0.2, exposure=(0.18, 0.55)),
    Shares(drawn=0.1, shifted=0.2, narrowed=0.08, cast_down=0.02, shut=0.22, drooping=0.12, winking=0.06),
    DROWSY,
    side_light=0.8,
    nod=0.4,
    glasses=0.35,
    glare=0.1,
    sunglasses=0.002,
    obstacle=0.04,
    overlay=0.03,
    lowered=0.08,
)
HARSH = EyeRecipe(
    Camera((17, 34), blur=2.4, sharpened=0, exposure=(0.06, 0.9), harsh=True),
    Shares(narrowed=0.15, shut=0.15),
    side_light=0.4,
    lowered=0.08,
)
# They are taken in turn.
RECIPES = (LARGE, DAY, NIGHT, INFRARED, LARGE, SOFT, NIGHT, DAY, SOFT_INFRARED, LARGE, NIGHT, INFRARED, HARSH)


def train_eye_reader(corpus: Corpus, run: TrainingRun, portraits: bool = False) -> EyeReader:
    has_reader = any(key.startswith("eye_reader.") for key in run.start)
    judge = Model(run.start, "") if has_reader else load_model(MODEL)
    if run.start and not has_reader:
        # A model of format 1 has no such reader, and a small corpus cannot teach one from nothing.
        run = replace(run, start=judge.tensors if corpus.has_readable_eyes.sum() < MIN_FACES_FROM_NOTHING else {})
    torch.manual_seed(run.seed)
    photos = cut_eyes(corpus)
    rng = np.random.default_rng(run.seed)
    textures = torch.from_numpy(np.stack([corpus.background(TEXTURE_PX, rng) for _ in range(TEXTURES)]))
    eyewear = judge_eyewear(photos, EyeReader.of(judge))
    photos = photos._replace(gaze=apparent_gaze(photos, eyewear.glasses, portraits))
    batches = _batches(EyeSceneMaker(photos, eyewear, textures), run)

    # One long run learns the drawn scenes' quirks. The mean of several short ones does better on real footage.
    rounds = math.ceil(run.share_of(STEPS) / ROUND_STEPS) if run.start else 1
    run = replace(run, start=_with_cast_down(run.start))
    mean = AveragedModel(EyeReader())
    for seed in range(run.seed, run.seed + rounds):
        own_run = replace(run, seed=seed)
        mean.update_parameters(optimise(EyeReader(), "eye_reader", _loss, batches, STEPS // rounds, own_run, rate=5e-3))
    return cast(EyeReader, mean.module)


def _with_cast_down(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """A reader of format 2 takes cast-down eyes for shut, so its new output starts as a copy of that one."""
    last = {key: value for key, value in tensors.items() if key.startswith("eye_reader.answer.2.")}
    return tensors | {key: torch.cat([value, value[2:3]])[:OUTPUTS] for key, value in last.items()}


def _batches(maker: EyeSceneMaker, run: TrainingRun) -> Iterator[EyeScenes]:
    """Yields batches from a pool that is renewed as it goes, so that cameras mix and each scene serves a few times."""
    groups = map(maker.draw, cycle(RECIPES))
    first_groups = islice(groups, run.part_of(POOL_GROUPS))
    pool = EyeScenes(*map(torch.cat, zip(*first_groups, strict=True)))
    oldest_rows = cycle(range(0, len(pool.patches), GROUP))
    while True:
        pairs = torch.randint(len(pool.patches) // 2, (BATCH // 2, 1))
        chosen = (2 * pairs + torch.arange(2)).flatten()
        yield EyeScenes(*(field[chosen] for field in pool))
        for group in islice(groups, BATCH // (USES * GROUP)):
            oldest = next(oldest_rows)
            for field, fresh in zip(pool, group, strict=True):
                field[oldest : oldest + GROUP] = fresh


def _loss(reader: EyeReader, scenes: EyeScenes) -> Tensor:
    reading = reader(scenes.patches.float(), scenes.facing)
    gap = gap_loss(reading.gap, reading.gap_error, scenes.gap, USUAL_GAP_ERROR)
    logits = torch.stack([torch.zeros_like(reading.shut_logit), reading.down_logit, reading.shut_logit], 2)
    lids = (logits.logsumexp(2) - logits.masked_fill(~scenes.may_be, -torch.inf).logsumexp(2)).mean()
    hidden = cross_entropy(reading.hidden_logit, scenes.hidden)
    glasses = cross_entropy(reading.glasses_logit, scenes.glasses)
    return _gaze_loss(reading, scenes) + 0.7 * gap + 2.5 * lids + 1.5 * hidden + glasses


def _gaze_loss(reading: EyeReading, scenes: EyeScenes) -> Tensor:
    # With a scale of its own, a wrong gaze label or a dark patch counts for less.
    errors = reading.gaze - scenes.gaze.nan_to_num()
    alone = mean_where_known(laplace(errors.norm(dim=1), reading.gaze_error, USUAL_GAZE_ERROR), scenes.gaze[:, 0])
    # Two scenes of one photo share their label's error, so the difference between them is known far better.
    scale = reading.gaze_error.detach().view(-1, 2).mean(1)
    differences = (errors[::2] - errors[1::2]).norm(dim=1) / scale
    paired = mean_where_known(differences, scenes.gaze[::2, 0] + scenes.gaze[1::2, 0])
    is_down = (scenes.may_be == (torch.arange(len(Lids)) == Lids.DOWN)).flatten(1).all(1)
    too_high = (is_down * (PLAINLY_DOWN - reading.gaze[:, 1]).relu()).mean() / USUAL_GAZE_ERROR
    return ALONE * alone + PAIRED * paired + too_high
