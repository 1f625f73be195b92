"""Measures the range of each layer's inputs, which running in 8 bits needs."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gpuface.core.columns import BOX_INTEROCULARS
from gpuface.core.config import load_config
from gpuface.core.model import Model
from gpuface.face.stage import FaceModel
from gpuface.head.detect import FaceFinder
from gpuface.kernels.layers import Linear
from gpuface.training import finder, refiner
from gpuface.training.corpus import Corpus
from gpuface.training.crops import around
from gpuface.training.optimise import TrainingRun
from gpuface.training.scenes import SceneMaker, pose_weights

BATCHES, MIN_BATCHES, BATCH = 20, 3, 200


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
    for _ in run.progress.track(range(run.share_of(BATCHES, MIN_BATCHES)), description="ranges"):
        detector(F.avg_pool2d(wide.draw(BATCH).pictures[:, None].float(), 2)[:, 0])
        scenes = close.draw(BATCH)
        size = BOX_INTEROCULARS * scenes.interocular
        centre = scenes.centre + 0.15 * size[:, None] * around(BATCH, 2)
        fit = stage.fitter.examine(scenes.pictures, index, centre, size).fit
        stage.meter(scenes.pictures, index, fit)
    return {f"ranges.{name}": extremes for name, extremes in ranges.items()}
