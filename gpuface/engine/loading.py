"""Putting Stage 2's model where it was asked for."""

import logging

import torch

from gpuface.core.config import Config
from gpuface.core.devices import CPU_SERVER, is_auto, resolve_devices
from gpuface.core.errors import GpufaceError
from gpuface.core.model import Model
from gpuface.engine.link import Link, Server
from gpuface.engine.placement import new_secret
from gpuface.engine.selfcheck import checked_runner
from gpuface.face.runner import Runner


def stage_2_runner(model: Model, config: Config, place: str | torch.device | Server) -> Runner | Link:
    """A GPU is checked first. If it fails, `auto` says why and goes on to the next, and at last to the CPU."""
    if isinstance(place, Server):
        return _link(place, model)
    for name in resolve_devices(str(place)):
        if name == CPU_SERVER:
            return _link(Server(name, config, new_secret()), model)
        if name == "cpu":
            break
        try:
            return checked_runner(model, config.face, torch.device(name))
        except GpufaceError as error:
            if not is_auto(str(place)):
                raise GpufaceError(f"{name} cannot be used: {error}") from None
            logging.getLogger("gpuface").warning("%s cannot be used: %s", name, error)
    runner = Runner(model, config.face, torch.device("cpu"))
    tune_for_cpu(runner.model, model, config)
    return runner


def tune_for_cpu(network: torch.nn.Module, model: Model, config: Config) -> None:
    if config.eight_bit:
        from gpuface.core.eight_bit import to_eight_bit  # a GPU's process needs no Numba

        to_eight_bit(network, model.part("ranges"))


def _link(server: Server, model: Model) -> Link:
    link = Link(server)
    if link.greeting.model_hash != model.hash:
        link.close()
        raise GpufaceError(f"the server of {server.device} has another model than {server.config.model_path} holds now")
    return link
