"""The training loop and the losses that the networks share. A label of NaN teaches nothing."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from rich.progress import Progress
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from gpuface.core.files import atomic_path
from gpuface.core.model import Network
from gpuface.kernels.layers import Linear, cpu_has_bfloat16

CHECKPOINT_STEPS = 200
WARM_UP_STEPS = 40
DECAY_SHARE = 0.7  # of the steps, at the end, over which the learning rate falls to 0
FINE_TUNING_RATE = 0.3  # share of the learning rate, for a network that is already trained


@dataclass(frozen=True)
class TrainingRun:
    progress: Progress
    checkpoints: Path  # a folder
    effort: float  # share of the full number of steps
    seed: int
    start: dict[str, Tensor]  # a model's tensors to go on from; empty for random weights

    def share_of(self, count: int, minimum: int = 1) -> int:
        return max(round(count * self.effort), minimum)

    def part_of(self, count: int, minimum: int = 1) -> int:
        """As `share_of`, for what does not grow with an effort above 1."""
        return min(self.share_of(count, minimum), count)


def optimise(
    network: Network,
    name: str,
    loss_of: Callable[[Network, Any], Tensor],
    batches: Iterator[Any],
    steps: int,
    run: TrainingRun,
    rate: float,
) -> Network:
    """Trains the model's part of that `name`. It goes on from a checkpoint if an interrupted run left one."""
    _initialise(network, name, run)
    steps, done = run.share_of(steps, minimum=2), 0
    checkpoint = run.checkpoints / f"{name}-{run.seed}.safetensors"
    if checkpoint.exists():
        saved = load_file(checkpoint)
        done = int(saved.pop("steps"))
        network.load_state_dict(saved)
    optimisers = _optimisers(network)
    mixed_precision = torch.autocast("cpu", torch.bfloat16, enabled=cpu_has_bfloat16())
    task = run.progress.add_task(name, total=steps, completed=done)
    average = None
    for step, batch in zip(range(done, steps), batches, strict=False):
        warm_up = (step - done + 1) / WARM_UP_STEPS
        decay = (1 - step / steps) / DECAY_SHARE
        share = min(warm_up, 1, decay) * (FINE_TUNING_RATE if run.start else 1)
        with mixed_precision:
            loss = loss_of(network, batch)
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 5)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = rate * share
            optimiser.step()
            optimiser.zero_grad()
        average = loss.item() if average is None else 0.98 * average + 0.02 * loss.item()
        run.progress.update(task, advance=1, description=f"{name}, loss {average:.3f}")
        if (step + 1) % CHECKPOINT_STEPS == 0 or step + 1 == steps:
            with atomic_path(checkpoint) as path:
                save_file(network.state_dict() | {"steps": torch.tensor(step + 1)}, path)
    return network


def _initialise(network: nn.Module, name: str, run: TrainingRun) -> None:
    """Sets the first weights, and seeds torch so that each network's training is independent of earlier ones."""
    torch.manual_seed(run.seed)
    for layer in network.modules():
        if isinstance(layer, Linear):
            gain = 0.1 if layer.last else 1.4
            nn.init.normal_(layer.weight, std=gain / layer.weight.shape[1] ** 0.5)
            nn.init.zeros_(layer.bias)
    if run.start:
        network.load_state_dict({key: run.start[f"{name}.{key}"] for key in network.state_dict()})


def _optimisers(network: nn.Module) -> list[torch.optim.Optimizer]:
    # Muon needs about half the samples that Adam does, and samples are what is slow to make.
    hidden = [layer.weight for layer in network.modules() if isinstance(layer, Linear) and not layer.last]
    others = [parameter for parameter in network.parameters() if not any(parameter is weight for weight in hidden)]
    return [
        torch.optim.Muon(hidden, weight_decay=0.05, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, betas=(0.9, 0.98), weight_decay=0.05, fused=True),
    ]


def mean_where_known(losses: Tensor, labels: Tensor) -> Tensor:
    return (losses * labels.isfinite()).mean()


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    losses = F.binary_cross_entropy_with_logits(logits, labels.nan_to_num(), reduction="none")
    return mean_where_known(losses, labels)


def laplace(error: Tensor, expected: Tensor, usual: float) -> Tensor:
    """A loss that is least where `expected` is the mean of `error`."""
    return error / expected + (expected / usual).log()


def gap_loss(gap: Tensor, expected_error: Tensor, labels: Tensor, usual_error: float) -> Tensor:
    error = (gap - labels.nan_to_num()).abs()
    fit = F.smooth_l1_loss(error / usual_error, torch.zeros_like(error), reduction="none", beta=0.5)
    return mean_where_known(fit + 0.2 * laplace(error.detach(), expected_error, usual_error), labels)


def decided(value: Tensor, max_no: float, min_yes: float) -> Tensor:
    """Makes a label: 0 below `max_no`, 1 above `min_yes`, and NaN between them."""
    return torch.where(value > min_yes, 1, torch.where(value < max_no, 0, torch.nan))
