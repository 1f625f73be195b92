"""The last steps of training: the confidences' weights, and the range of each layer's inputs for 8 bits."""

import math
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gpuface.core.columns import BOX_INTEROCULARS
from gpuface.core.config import load_config
from gpuface.core.geometry import degrees_between
from gpuface.core.model import Model
from gpuface.face.fitting import GOOD_LANDMARKS, GOOD_POSE_DEG, SIGNS, Confidence, DoubtSigns, FaceFitter
from gpuface.face.shape import Fit
from gpuface.face.stage import FaceModel
from gpuface.head.detect import FaceFinder
from gpuface.kernels.layers import Linear
from gpuface.training import finder, refiner
from gpuface.training.corpus import Corpus
from gpuface.training.optimise import TrainingRun
from gpuface.training.rendered import rendered_heads
from gpuface.training.scenes import SceneMaker, Scenes, around, pose_weights

BATCHES, BATCH = 60, 200
MIN_USES = 6  # of each face, however brief the training: these weights are always fitted anew
RECIPE = replace(refiner.RECIPE, faceless=0)


RANGE_BATCHES, MIN_RANGE_BATCHES = 20, 3


def calibrate(tensors: dict[str, Tensor], unseen: Corpus, run: TrainingRun) -> dict[str, Tensor]:
    """The model's `confidence` tensors, given all its others."""
    torch.manual_seed(run.seed)
    blank = {f"confidence.{key}": value for key, value in Confidence().state_dict().items()}
    model = Model(tensors | blank, "")
    default = load_config("default").face
    consensus_only = FaceFitter(model, load_config("paper").face)
    both = FaceFitter(model, default)
    refinement_only = FaceFitter(model, default.model_copy(update={"consensus": False}))
    rng = np.random.default_rng(run.seed)
    maker = SceneMaker(unseen, RECIPE, pose_weights(unseen), rng, rendered_heads(unseen, run).faces)

    tables, agreements = [], []
    batches = run.share_of(BATCHES, minimum=math.ceil(MIN_USES * len(unseen) / BATCH))
    for _ in run.progress.track(range(batches), description="confidence"):
        scenes = maker.draw(BATCH)
        pictures = scenes.pictures, torch.arange(BATCH)
        centre, size, _ = _misplaced(scenes, shift=0.15, change=0.2)
        routes = [  # in the order of confidence.ROUTES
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
    """Centres (B, 2) off by up to `shift` head sizes; sizes (B,) and tilts (B,) off by up to `change`."""
    truth = Fit(scenes.landmarks, scenes.rotation, scenes.interocular)
    size = BOX_INTEROCULARS * scenes.interocular
    centre = truth.centre() + shift * size[:, None] * around(BATCH, 2)
    return centre, size * (change * around(BATCH)).exp(), truth.tilt() + change * around(BATCH)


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
    """The model's `ranges` tensors, given all its others."""
    torch.manual_seed(run.seed)
    model = Model(tensors, "")
    detector, stage = model.fill(FaceFinder(), "finder"), FaceModel(model, load_config("default").face)
    ranges = Ranges()
    ranges.watch(nn.ModuleList([detector, stage]))

    rng = np.random.default_rng(run.seed)
    recipes = (replace(recipe, rendered=0) for recipe in (finder.RECIPE, refiner.RECIPE))
    wide, close = (SceneMaker(corpus, recipe, pose_weights(corpus), rng) for recipe in recipes)
    index = torch.arange(BATCH)
    for _ in run.progress.track(range(run.share_of(RANGE_BATCHES, MIN_RANGE_BATCHES)), description="ranges"):
        detector(F.avg_pool2d(wide.draw(BATCH).pictures[:, None].float(), 2)[:, 0])
        scenes = close.draw(BATCH)
        size = BOX_INTEROCULARS * scenes.interocular
        centre = scenes.centre + 0.15 * size[:, None] * around(BATCH, 2)
        fit = stage.fitter.examine(scenes.pictures, index, centre, size).fit
        stage.meter(scenes.pictures, index, fit)
    return {f"ranges.{name}": extremes for name, extremes in ranges.items()}
