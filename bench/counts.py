"""What Stage 2 would ask of a GPU, counted on its torch definitions without one."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from unittest import mock

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from gpuface.core.config import Config
from gpuface.core.model import load_model
from gpuface.engine.selfcheck import bundled_faces
from gpuface.face.exemplars import sift as words
from gpuface.face.stage import FaceStage, Runner
from gpuface.kernels.running import definitions_only

NO_KERNEL = {"empty", "empty_like", "new_empty", "empty_strided", "_unsafe_view", "lift_fresh", "scalar_tensor"}
WRITE_ONLY = {"zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full", "fill_", "zero_"}
GATHERS = {"index", "take", "gather", "index_select"}  # they read what they write, not all of their source
SCATTERS = {"scatter_add_", "scatter_", "index_put_", "index_copy_"}
WAITS = {"_local_scalar_dense", "nonzero", "masked_select", "_unique2", "equal", "bincount"}
SEVERAL_KERNELS = {"convolution": 2, "sort": 4, "topk": 2, "median": 2, "cumsum": 2}  # a bias, or passes


@dataclass
class Counts:
    launches: int = 0
    traffic_bytes: int = 0  # every operand read or written once; a cache would spare some
    waits: int = 0
    batches: int = 0


class Counter(TorchDispatchMode):
    def __init__(self, counts: Counts) -> None:
        super().__init__()
        self.counts = counts

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        keywords = keywords or {}
        with self:
            result = operation.decompose(*arguments, **keywords)
        if result is NotImplemented:
            result = operation(*arguments, **keywords)
            if not operation.is_view:
                self.count(operation.overloadpacket.__name__, _tensors((arguments, keywords)), _tensors(result))
        return result

    def count(self, name: str, inputs: list[Tensor], outputs: list[Tensor]) -> None:
        if name in NO_KERNEL:
            return
        self.counts.waits += name in WAITS
        self.counts.launches += len(inputs[0]) if name == "im2col" else SEVERAL_KERNELS.get(name, 1)
        if name in GATHERS:
            inputs = [*outputs, *inputs[1:]]
        elif name in SCATTERS:
            inputs, outputs = [*inputs[1:], inputs[-1]], inputs[-1:]
        elif name in WRITE_ONLY:
            inputs = []
        self.counts.traffic_bytes += sum(map(_bytes, inputs + outputs))


def _tensors(values: object) -> list[Tensor]:
    return [value for value in tree_leaves(values) if isinstance(value, Tensor)]


def _bytes(tensor: Tensor) -> int:
    """A broadcast axis is read once."""
    return tensor.itemsize * math.prod(size for size, step in zip(tensor.shape, tensor.stride(), strict=True) if step)


@contextmanager
def counted(runner: Runner) -> Iterator[Counts]:
    """Words are looked up as on a GPU without faiss-gpu, since FAISS's own kernels cannot be seen from here."""
    counts = Counts()
    download, forward = Tensor.cpu, runner.model.forward

    def wait(tensor: Tensor) -> Tensor:
        counts.waits += 1
        return download(tensor)

    def batch(*arguments: object) -> Tensor:
        counts.batches += 1
        return forward(*arguments)

    with (
        definitions_only(),
        mock.patch.object(words, "faiss_reaches", return_value=False),
        mock.patch.object(runner, "holds", return_value=False),
        mock.patch.object(runner.model, "forward", batch),
        mock.patch.object(Tensor, "cpu", wait),
        Counter(counts),
    ):
        yield counts


def stage_2_counts(config: Config, faces: int) -> dict[str, Counts]:
    """For the two batches that a face is in. They start from patches, as a server's do."""
    settings = config.face.model_copy(update={"batch_size": faces})
    runner = Runner(load_model(config.model_path), settings, torch.device("cpu"))
    stage, sample = FaceStage(settings, runner), bundled_faces()
    index = np.zeros(faces, int)
    for _ in range(2):  # the first makes the constants
        with counted(runner) as fitting:
            fitted = stage.fit(sample.frames, index, sample.heads[index])
        with counted(runner) as reading:
            stage.read_parts(sample.frames, index, fitted)
    return {"fit the face": fitting, "read its parts": reading}
