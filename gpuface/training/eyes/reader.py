"""The eye reader's two training runs: a short one to find the corpus's own glasses, then the real one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from gpuface.core.model import Model, load_model
from gpuface.core.release import MODEL
from gpuface.face.networks.eye_reader import USUAL_GAP_ERROR, USUAL_GAZE_ERROR, EyeReader, EyeReading
from gpuface.training.corpus import Corpus
from gpuface.training.eyes.camera import Camera
from gpuface.training.eyes.eyewear import Eyewear, guess_eyewear, judge_eyewear
from gpuface.training.eyes.gaze_labels import apparent_gaze
from gpuface.training.eyes.photos import EyePhotos, cut_eyes
from gpuface.training.eyes.pose import DROWSY, STRICT, TRUE_LABEL, Shares
from gpuface.training.eyes.scenes import EyeRecipe, EyeSceneMaker, EyeScenes, batches
from gpuface.training.losses import cross_entropy, gap_loss, laplace, mean_where_known
from gpuface.training.optimise import TrainingRun, initialise, optimise
from gpuface.training.scenes import SceneMaker, SceneMix

STEPS, EYEWEAR_STEPS, BATCH = 30000, 1500, 256
USES, POOL_GROUPS = 2, 256  # how often each scene serves, and how many groups of them wait their turn
TEXTURES, TEXTURE_PX = 2048, 56
MIN_FACES_FROM_NOTHING = 20000

LARGE = EyeRecipe(
    Camera((42, 48), blur=0.3, sharpened=0.6),
    Shares(shut=0.1, drooping=0.08, narrowed=0.3),
    STRICT,
    sharp_photos=True,
    infrared=0,
    obstacle=0.06,
)
DAY = EyeRecipe(Camera((26, 38), blur=0.8, sharpened=0.3), Shares(shut=0.17, narrowed=0.08), blinking=0.5)
SOFT = EyeRecipe(
    Camera((24, 34), blur=1.5, sharpened=0.3, exposure=(0.3, 0.7)),
    Shares(shut=0.3, narrowed=0.03, drooping=0.06, winking=0.2),
    blinking=0.6,
    glasses=0.4,
    glare=0.3,
    obstacle=0.04,
)
INFRARED = EyeRecipe(
    Camera((40, 48), blur=0.8, sharpened=0.8, exposure=(0.3, 0.7)),
    Shares(drawn=0.8, narrowed=0.6, shut=0.25),
    STRICT,
    sharp_photos=True,
    infrared=1,
    nod=0.7,
    glasses=0.12,
)
NIGHT = EyeRecipe(
    Camera((21, 32), blur=1.9, sharpened=0.2, exposure=(0.18, 0.55)),
    Shares(drawn=0.1, shifted=0.2, narrowed=0.08, shut=0.22, drooping=0.12, winking=0.06),
    DROWSY,
    side_light=0.8,
    nod=0.4,
    glasses=0.35,
    glare=0.1,
    sunglasses=0.002,
    obstacle=0.04,
)
HARSH = EyeRecipe(
    Camera((17, 34), blur=2.4, sharpened=0, exposure=(0.06, 0.9), harsh=True),
    Shares(narrowed=0.15, shut=0.15),
    side_light=0.4,
)
RECIPES = (LARGE, DAY, NIGHT, INFRARED, NIGHT, LARGE, SOFT, DAY, NIGHT, HARSH)  # taken in turn
EYEWEAR = EyeRecipe(
    Camera((30, 48), blur=0.5, sharpened=0.4),
    Shares(drawn=0, shifted=0, shut=0.1, drooping=0),
    infrared=0,
    glare=0,
    sunglasses=0.2,
    obstacle=0,
    side_light=0.1,
)


def train_eye_reader(corpus: Corpus, run: TrainingRun, portraits: bool = False) -> EyeReader:
    if run.start and not any(key.startswith("eye_reader.") for key in run.start):
        # A model of format 1 has no such reader, and a small corpus cannot teach one from nothing.
        is_small = corpus.has_readable_eyes.sum() < MIN_FACES_FROM_NOTHING
        run = replace(run, start=load_model(MODEL).tensors if is_small else {})
    photos = cut_eyes(corpus)
    backdrops = SceneMaker(corpus, SceneMix(), np.ones(len(corpus)), np.random.default_rng(run.seed))
    textures = torch.from_numpy(np.stack([backdrops.background(TEXTURE_PX) for _ in range(TEXTURES)]))
    eyewear = _find_eyewear(photos, textures, run)
    photos = photos._replace(gaze=apparent_gaze(photos, eyewear.glasses, portraits))
    return _train("eye_reader", _batches(photos, eyewear, textures, RECIPES, run), STEPS, run)


def _train(
    name: str, stream: Iterator[EyeScenes], steps: int, run: TrainingRun, glasses_weight: float = 1
) -> EyeReader:
    reader = EyeReader()
    initialise(reader, "eye_reader", run)

    def loss() -> Tensor:
        with torch.autocast("cpu", enabled=False):
            scenes = next(stream)
        return _loss(reader(scenes.patches.float(), scenes.facing), scenes, glasses_weight)

    optimise(reader, name, loss, steps, run, rate=5e-3)
    return reader


def _batches(
    photos: EyePhotos, eyewear: Eyewear, textures: Tensor, recipes: Sequence[EyeRecipe], run: TrainingRun
) -> Iterator[EyeScenes]:
    # Shut eyes, and eyes or heads that are turned far, are rare in photos, and what matters in a car.
    is_shut = (photos.gap < TRUE_LABEL).all(1)
    eyes_turned = (photos.gaze - photos.facing).norm(dim=1).nan_to_num().clamp(max=0.6)
    head_turned = photos.facing[:, 0].square()
    pictures_of_the_face = torch.bincount(photos.row)[photos.row]
    how_often = (1 + 4 * is_shut + 6 * eyes_turned + 10 * head_turned) / pictures_of_the_face**0.75
    maker = EyeSceneMaker(photos, how_often, eyewear, textures)
    yield from batches(maker, recipes, BATCH, USES, pool_groups=min(run.share_of(POOL_GROUPS), POOL_GROUPS))


def _loss(reading: EyeReading, scenes: EyeScenes, glasses_weight: float) -> Tensor:
    # With a scale of its own, a wrong gaze label or a dark patch counts for less.
    gaze_error = (reading.gaze - scenes.gaze.nan_to_num()).norm(dim=1)
    gaze = mean_where_known(laplace(gaze_error, reading.gaze_error, USUAL_GAZE_ERROR), scenes.gaze[:, 0])
    gap = gap_loss(reading.gap, reading.gap_error, scenes.gap, USUAL_GAP_ERROR)
    shut = cross_entropy(reading.shut_logit, scenes.shut)
    hidden = cross_entropy(reading.hidden_logit, scenes.hidden)
    glasses = cross_entropy(reading.glasses_logit, scenes.glasses)
    return 3 * gaze + 0.7 * gap + 2 * shut + 1.5 * hidden + glasses_weight * glasses


def _find_eyewear(photos: EyePhotos, textures: Tensor, run: TrainingRun) -> Eyewear:
    """By the reader that training starts from, or else by one that is trained briefly for this."""
    if run.start:
        return judge_eyewear(photos, Model(run.start, "").fill(EyeReader(), "eye_reader"))
    stream = _batches(photos, guess_eyewear(photos), textures, [EYEWEAR], run)
    judge = _train("eyewear", stream, EYEWEAR_STEPS, run, glasses_weight=7)
    return judge_eyewear(photos, judge, hidden_bias=2.2)  # it knows only drawn sunglasses, and underrates real ones
