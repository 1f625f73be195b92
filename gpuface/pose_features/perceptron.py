"""Many perceptrons of one hidden layer, trained side by side on the same inputs."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from gpuface.pose_features.settings import HIDDEN

STOP_ERROR = 0.1  # of the angle's range, for every training frame: the paper's rule
RATE, DECAY = 0.03, 0.02
STEPS_PER_EPOCH, MIN_BATCH, MAX_BATCH = 16, 64, 4096
PRUNE_EPOCHS = 10  # how often finished networks leave the batch, which makes the host wait for the device


@dataclass(frozen=True)
class Trained:
    weights: Tensor  # (M, inputs + 3, HIDDEN), from raw features to degrees
    epochs: Tensor  # (M,)
    rule_met: Tensor  # (M,) bool


def predict(weights: Tensor, inputs: Tensor) -> Tensor:
    """(M, N) outputs for `inputs` (N, D).

    The rows of `weights` (M, D + 3, HIDDEN) are the hidden weights, the hidden bias, and each hidden unit's output
    weight and output bias; the output is the mean over the units.
    """
    return torch.cat([_forward(weights, part)[1] for part in inputs.split(MAX_BATCH)], 1)


def backpropagate(weights: Tensor, inputs: Tensor, targets: Tensor, used: Tensor) -> Tensor:
    """Gradient of half the summed squared error on `inputs` (M, B, D), for the `used` (M, B) `targets` (M, B).

    Written out because autograd cannot run on the fake CUDA tensors that check this code without a GPU.
    """
    hidden, outputs = _forward(weights, inputs)
    errors = ((outputs - targets) * used).unsqueeze(2)
    back = errors * _layers(weights)[2] * (1 - hidden.square()) / HIDDEN
    offset = errors.sum(1, keepdim=True).expand(-1, 1, HIDDEN)
    return torch.cat([inputs.mT @ back, back.sum(1, keepdim=True), errors.mT @ hidden / HIDDEN, offset / HIDDEN], 1)


def train_perceptrons(inputs: Tensor, targets: Tensor, used: Tensor, max_epochs: int, seed: int = 0) -> Trained:
    """One network for each row of `targets` (M, N), from the rows of `inputs` (N, D) that it may use: `used` (M, N).

    Steps are Adam's. Each network keeps the weights of the epoch at which it first meets the paper's rule.
    """
    (count, size), device = inputs.shape, inputs.device
    # Each network's scales come from its own frames alone, so that nothing leaks from a test fold.
    share = (used.double() / used.sum(1, keepdim=True)).unsqueeze(1)
    mean = share @ inputs.double()  # (M, 1, D)
    spread = (share @ inputs.double().square() - mean.square()).clamp_min(0).sqrt()
    mean, spread = mean.float(), (spread + 0.05 * spread.mean(2, keepdim=True) + 1e-6).float() * size**0.5
    low, high = targets.where(used, math.inf).amin(1, True), targets.where(used, -math.inf).amax(1, True)
    middle, span = (low + high) / 2, (high - low).clamp_min(1e-3)
    wanted = ((targets - middle) / span).where(used, 0)

    random = torch.Generator().manual_seed(seed)
    start = torch.randn(size + 3, HIDDEN, generator=random, device="cpu") * 0.5
    start[-1] = 0
    weights = start.to(device).repeat(len(targets), 1, 1)
    speed, power, kept = (torch.zeros_like(weights) for _ in range(3))
    rows, step = torch.arange(len(targets), device=device), 0  # the networks still in the batch
    epochs, met = torch.zeros_like(rows), torch.zeros_like(rows, dtype=torch.bool)
    batch_size = min(max(count // STEPS_PER_EPOCH, MIN_BATCH), MAX_BATCH)
    for epoch in range(1, max_epochs + 1):
        rate = RATE * min(1, 3 * (1 - (epoch - 1) / max_epochs))
        for batch in torch.randperm(count, generator=random, device="cpu").to(device).split(batch_size):
            standard = (inputs.index_select(0, batch) - mean) / spread
            gradient = backpropagate(weights, standard, wanted.index_select(1, batch), used.index_select(1, batch))
            step += 1
            speed, power = speed.lerp(gradient, 0.1), power.lerp(gradient.square(), 0.01)
            change = speed / (1 - 0.9**step) / ((power / (1 - 0.99**step)).sqrt() + 1e-9)
            weights = weights * (1 - rate * DECAY) - rate * change
        hidden, bias, output, offset = _layers(weights)
        hidden = hidden / spread.mT
        now, done = torch.cat([hidden, bias - mean @ hidden, output, offset], 1), met.index_select(0, rows)
        worst = ((predict(now, inputs) - wanted).abs() * used).amax(1)
        kept.index_copy_(0, rows, kept.index_select(0, rows).where(done.view(-1, 1, 1), now))
        epochs.index_add_(0, rows, (~done).long())
        met.index_copy_(0, rows, done | (worst <= STOP_ERROR))
        if epoch % PRUNE_EPOCHS == 0:
            state, going = (rows, weights, speed, power, mean, spread, wanted, used), ~met[rows]
            rows, weights, speed, power, mean, spread, wanted, used = (values[going] for values in state)
            if not len(rows):
                break
    hidden, bias, output, offset = _layers(kept)
    span, middle = span.unsqueeze(2), middle.unsqueeze(2)
    return Trained(torch.cat([hidden, bias, output * span, offset * span + middle], 1), epochs, met)


def _forward(weights: Tensor, inputs: Tensor) -> tuple[Tensor, Tensor]:
    """The hidden units (M, B, HIDDEN) and the outputs (M, B)."""
    first, bias, output, offset = _layers(weights)
    hidden = (inputs @ first).add_(bias).tanh_()
    return hidden, (hidden @ output.mT).squeeze(2) / HIDDEN + offset.mean(2)


def _layers(weights: Tensor) -> tuple[Tensor, ...]:
    return weights.split([weights.shape[1] - 3, 1, 1, 1], 1)
