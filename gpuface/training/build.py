"""Builds the whole model part by part. The last parts are the confidences' weights, and the ranges for 8 bits."""

import math
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn
from torch import Tensor, nn

from gpuface.core.columns import BOX_INTEROCULARS
from gpuface.core.config import load_config
from gpuface.core.errors import GpufaceError
from gpuface.core.files import short_hash
from gpuface.core.geometry import degrees_between
from gpuface.core.model import Model, load_model, model_hash, save_model
from gpuface.face.exemplars.consensus import Consensus
from gpuface.face.fitting import GOOD_LANDMARKS, GOOD_POSE_DEG, SIGNS, Confidence, DoubtSigns, FaceFitter
from gpuface.face.stage import FaceModel
from gpuface.head.detect import FaceFinder
from gpuface.kernels.layers import Linear
from gpuface.training import exemplars, networks
from gpuface.training.corpus import Corpus, load_corpus
from gpuface.training.eyes.reader import train_eye_reader
from gpuface.training.networks import FINDER_SCENES, REFINER_SCENES
from gpuface.training.optimise import TrainingRun
from gpuface.training.rendered import rendered_heads
from gpuface.training.scenes import SceneMaker, Scenes, around

MIN_FACES = 20
UNSEEN_SHARE, MAX_UNSEEN = 0.1, 1500
HEAD_MODEL = "ict_facekit.npz"
BATCH, CONFIDENCE_BATCHES, RANGE_BATCHES, MIN_RANGE_BATCHES = 200, 60, 20, 3
MIN_USES = 6  # of each unseen face, however brief the training: the confidences' weights are always fitted anew


def train(
    folders: Sequence[Path],
    output: Path,
    effort: float = 1.0,
    seed: int = 0,
    start: Path | None = None,
    gaze_bias: tuple[float, float] = (0, 0),
    portraits: bool = False,
    eyes_only: bool = False,
) -> str:
    """Writes the model and returns its hash. An interrupted run goes on from its checkpoints."""
    if output.exists():
        try:
            model_hash(output)
        except GpufaceError:
            raise GpufaceError(f"{output} exists and is not a model; choose another name with -o") from None
    first_model = load_model(start) if start else None
    corpus = load_corpus(*folders)
    _check_corpus(corpus, folders)
    for face in corpus.faces:
        face.gaze = np.subtract(face.gaze, gaze_bias)
    head = next((folder / HEAD_MODEL for folder in folders if (folder / HEAD_MODEL).exists()), None)

    options = (effort, seed, portraits, eyes_only, first_model and first_model.hash)
    checkpoints = output.with_name(f".gpuface-checkpoints-{short_hash(f'{corpus.checksum()} {options}')}")
    checkpoints.mkdir(parents=True, exist_ok=True)
    with Progress(*Progress.get_default_columns(), TimeElapsedColumn(), console=Console(stderr=True)) as progress:
        run = TrainingRun(progress, checkpoints, effort, seed, first_model.tensors if first_model else {})
        tensors = retrain_eyes(corpus, run, portraits) if eyes_only else build_model(corpus, head, run, portraits)
    save_model(tensors, output)
    shutil.rmtree(checkpoints)
    return model_hash(output)


def _check_corpus(corpus: Corpus, folders: Sequence[Path]) -> None:
    names = " and ".join(map(str, folders))
    if len(corpus) < MIN_FACES:
        raise GpufaceError(f"{names} has {len(corpus)} faces, but training needs at least {MIN_FACES}")
    readable = int(corpus.has_readable_eyes.sum())
    if readable < MIN_FACES // 2:
        raise GpufaceError(
            f"{names} has {readable} faces with an eyelid gap and fine landmarks, "
            f"but training needs at least {MIN_FACES // 2}"
        )


def build_model(corpus: Corpus, head: Path | None, run: TrainingRun, portraits: bool) -> dict[str, Tensor]:
    """A model to start from keeps its exemplars, words and votes, and only its networks go on learning."""
    order = np.random.default_rng(run.seed).permutation(len(corpus))
    count = min(int(UNSEEN_SHARE * len(corpus)), MAX_UNSEEN)
    seen, unseen = corpus.subset(np.sort(order[count:])), corpus.subset(np.sort(order[:count]))
    tensors = _without_eye_reader(run.start)
    if not tensors:
        tensors["exemplars"] = torch.from_numpy(exemplars.build_exemplars(seen, head, seed=run.seed))
        tensors |= exemplars.build_votes(seen, run)
        tensors |= exemplars.build_exemplar_patches(seen, run)
    consensus = Consensus(tensors, hypotheses=128, top=25, descriptor_every=2)  # between the configs' own
    finder = networks.train_finder(seen, run)
    tensors |= _named("finder", finder)
    tensors |= _named("refiner", networks.train_refiner(seen, consensus, tensors["exemplars"], finder, run))
    tensors |= _named("eye_reader", train_eye_reader(seen, run, portraits))
    tensors |= _named("readers.mouth", networks.train_mouth_reader(seen, run))
    tensors |= calibrate(tensors, unseen, run)
    return tensors | measure_ranges(tensors, seen, run)


def retrain_eyes(corpus: Corpus, run: TrainingRun, portraits: bool) -> dict[str, Tensor]:
    """Keeps all else of the model that it starts from, so that heads, landmarks and poses stay the same to the bit."""
    kept = _without_eye_reader(run.start)
    tensors = kept | _named("eye_reader", train_eye_reader(corpus, run, portraits))
    return tensors | measure_ranges(tensors, corpus, run) | kept


def _without_eye_reader(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    prefixes = ("eye_reader.", "ranges.eye_reader.", "readers.eye.")  # the last is format 1's
    return {key: value for key, value in tensors.items() if not key.startswith(prefixes)}


def _named(name: str, network: nn.Module) -> dict[str, Tensor]:
    return {f"{name}.{key}": value for key, value in network.state_dict().items()}


def calibrate(tensors: dict[str, Tensor], unseen: Corpus, run: TrainingRun) -> dict[str, Tensor]:
    """Fits the model's `confidence` tensors, given all its others."""
    torch.manual_seed(run.seed)
    blank = {f"confidence.{key}": value for key, value in Confidence().state_dict().items()}
    model = Model(tensors | blank, "")
    default = load_config("default").face
    consensus_only = FaceFitter(model, load_config("paper").face)
    both = FaceFitter(model, default)
    refinement_only = FaceFitter(model, default.model_copy(update={"consensus": False}))
    maker = SceneMaker(unseen, replace(REFINER_SCENES, faceless=0), run.seed, rendered_heads(unseen, run).faces)

    tables, agreements = [], []
    batches = run.share_of(CONFIDENCE_BATCHES, minimum=math.ceil(MIN_USES * len(unseen) / BATCH))
    for _ in run.progress.track(range(batches), description="confidence"):
        scenes = maker.draw(BATCH)
        pictures = scenes.pictures, torch.arange(BATCH)
        centre, size, _ = _misplaced(scenes, shift=0.15, change=0.2)
        routes = [  # in the order of fitting.ROUTES
            consensus_only.examine(*pictures, centre, size),
            both.examine(*pictures, centre, size),
            refinement_only.examine(*pictures, centre, size),
            both.examine_aligned(*pictures, *_misplaced(scenes, shift=0.05, change=0.05)),
        ]
        tables.append(torch.stack([_signs_and_errors(evidence, scenes) for evidence in routes]))
        if agreement := routes[0].agreement:
            agreements.append(agreement)
    weights = [_regress(*table.split([SIGNS, 1, 1], 1)) for table in torch.cat(tables, 1)]
    return {
        "confidence.weights": torch.stack(weights),
        "confidence.most_spread": torch.cat([each.spread for each in agreements]).quantile(0.95, dim=0),
        "confidence.most_support": torch.cat([each.support for each in agreements]).quantile(0.99),
    }


def _misplaced(scenes: Scenes, shift: float, change: float) -> tuple[Tensor, Tensor, Tensor]:
    """Returns centres (B, 2) that are off by up to `shift` head sizes, and sizes and tilts (B,) by up to `change`."""
    size = BOX_INTEROCULARS * scenes.interocular
    centre = scenes.fit.centre() + shift * size[:, None] * around(BATCH, 2)
    return centre, size * (change * around(BATCH)).exp(), scenes.fit.tilt() + change * around(BATCH)


def _signs_and_errors(evidence: DoubtSigns, scenes: Scenes) -> Tensor:
    """Returns the signs of doubt, the pose error and the inner landmarks' error, as columns (B, SIGNS + 2)."""
    pose_error = degrees_between(evidence.fit.rotation, scenes.rotation)
    distances = (evidence.fit.landmarks - scenes.landmarks).norm(dim=-1)
    landmark_error = distances[:, 17:].mean(1) / scenes.interocular
    return torch.column_stack([evidence.signs(), pose_error, landmark_error])


def _regress(signs: Tensor, pose_error: Tensor, landmark_error: Tensor) -> Tensor:
    """Fits weights (SIGNS, 3): a gamma regression for the mean error, and logistic ones for the confidences."""
    is_good = torch.cat([pose_error <= GOOD_POSE_DEG, landmark_error <= GOOD_LANDMARKS], 1).float()
    weights = torch.zeros(SIGNS, 3, requires_grad=True)
    optimiser = torch.optim.LBFGS([weights], max_iter=200, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        log_error, log_odds = (signs @ weights).split([1, 2], 1)
        gamma = (pose_error * (-log_error).exp() + log_error).mean()
        logistic = 2 * F.binary_cross_entropy_with_logits(log_odds, is_good)
        ridge = weights[1:].square().sum() / len(signs)
        total = gamma + logistic + ridge
        total.backward()
        return total

    optimiser.step(loss)
    return weights.detach()


class Ranges(dict[str, Tensor]):
    """The lowest and the highest input (2,) so far, by the layer's name."""

    def watch(self, network: nn.Module) -> None:
        for layer in network.modules():
            if isinstance(layer, Linear) and not layer.last:
                layer.register_forward_pre_hook(self._widen)

    def _widen(self, layer: Linear, inputs: tuple[Tensor]) -> None:
        extremes = torch.stack(inputs[0].aminmax())
        self[layer.name] = torch.stack(torch.cat([extremes, self.get(layer.name, extremes)]).aminmax())


@torch.no_grad()
def measure_ranges(tensors: dict[str, Tensor], corpus: Corpus, run: TrainingRun) -> dict[str, Tensor]:
    """Measures the model's `ranges` tensors, given all its others."""
    torch.manual_seed(run.seed)
    model = Model(tensors, "")
    detector, stage = model.fill(FaceFinder(), "finder"), FaceModel(model, load_config("default").face)
    ranges = Ranges()
    ranges.watch(nn.ModuleList([detector, stage]))

    rng = np.random.default_rng(run.seed)
    wide, close = (SceneMaker(corpus, recipe, rng) for recipe in (FINDER_SCENES, REFINER_SCENES))
    index = torch.arange(BATCH)
    for _ in run.progress.track(range(run.share_of(RANGE_BATCHES, MIN_RANGE_BATCHES)), description="ranges"):
        detector(F.avg_pool2d(wide.draw(BATCH).pictures[:, None].float(), 2)[:, 0])
        scenes = close.draw(BATCH)
        size = BOX_INTEROCULARS * scenes.interocular
        centre = scenes.centre + 0.15 * size[:, None] * around(BATCH, 2)
        fit = stage.fitter.examine(scenes.pictures, index, centre, size).fit
        stage.meter(scenes.pictures, index, fit)
    return {f"ranges.{name}": extremes for name, extremes in ranges.items()}
