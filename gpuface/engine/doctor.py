"""What this installation can use, and whether it gives the right answers."""

import platform
from collections.abc import Iterator
from typing import NamedTuple

import faiss
import numpy as np
import torch

from gpuface.core.columns import Columns
from gpuface.core.config import load_config
from gpuface.core.devices import resolve_devices, usable_cores, why_no_gpu
from gpuface.core.errors import GpufaceError
from gpuface.core.release import DEMO_CLIP, VERSION
from gpuface.engine.link import Server, placements
from gpuface.engine.pipeline import Engine
from gpuface.engine.selfcheck import compare
from gpuface.video import available_decoders

MIN_FOUND_SHARE = 0.95  # of the bundled clip's frames, all of which show the face


class Finding(NamedTuple):
    subject: str
    text: str
    in_order: bool = True


def examine() -> Iterator[Finding]:
    yield Finding("gpuface", f"{VERSION}, Python {platform.python_version()}, torch {torch.__version__}")
    yield Finding("cpu", f"{usable_cores()} cores, {torch.backends.cpu.get_cpu_capability()}")
    on_gpu = "searches on the GPU" if faiss.get_num_gpus() else "CPU build; on a GPU a matrix product stands in"
    yield Finding("faiss", f"{faiss.__version__}, {on_gpu}")
    yield check_cpu()

    gpus = [device for device in resolve_devices("auto") if device != "cpu"]
    if not gpus:
        yield Finding("gpu", f"none: {why_no_gpu()}")
    usable = []
    for gpu in gpus:
        yield (finding := check_gpu(gpu))
        if finding.in_order:
            usable.append(gpu)
    for name, problem in available_decoders(usable[0] if usable else "cpu").items():
        yield Finding(name, problem or "works", in_order=name != "pyav" or not problem)


def check_cpu() -> Finding:
    engine = Engine(device="cpu")
    share = np.isfinite(engine.clip_columns(DEMO_CLIP)["yaw"]).mean()
    text = f"model {engine.model_hash} finds the face in {share:.0%} of the bundled clip"
    return Finding("cpu check", text, share > MIN_FOUND_SHARE)


def check_gpu(gpu: str) -> Finding:
    """The bundled clip, through the GPU's server as in a run."""
    config = load_config().model_copy(update={"eight_bit": False})

    def table(place: str | Server) -> Columns:
        return Engine(config, place).clip_columns(DEMO_CLIP)

    try:
        with placements(config, gpu) as placement:
            return Finding(gpu, *compare(table(placement.places[0]), table("cpu")))
    except GpufaceError as error:
        return Finding(gpu, str(error), in_order=False)
