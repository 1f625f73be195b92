"""Many perceptrons of one hidden layer, trained side by side on the same inputs.

M counts networks, N frames and D inputs.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from gpuface.pose_features.model import HIDDEN

STOP_ERROR = 0.1  # of the angle's range, for every training frame: the paper's rule
LEARNING_RATE, WEIGHT_DECAY = 0.03, 0.02
STEPS_PER_EPOCH, MIN_BATCH, MAX_BATCH = 16, 64, 4096


class Trained(NamedTuple):
    weights: Tensor  # (M, D + 3, HIDDEN), from raw features to degrees
    epochs: Tensor  # (M,)
    rule_met: Tensor  # (M,) bool


def predict(weights: Tensor, inputs: Tensor) -> Tensor:
    """Returns outputs (M, N) for `inputs` (N, D). Each is the mean of what the hidden units say."""
    hidden_weights, hidden_bias, output_weights, output_bias = _layers(weights)
    outputs = []
    for batch in inputs.split(MAX_BATCH):
        hidden = torch.baddbmm(hidden_bias, batch.expand(len(weights), -1, -1), hidden_weights).tanh()
        outputs.append((output_weights @ hidden.mT).squeeze(1) / HIDDEN + output_bias.mean(2))
    return torch.cat(outputs, 1)


def train_perceptrons(inputs: Tensor, targets: Tensor, used: Tensor, max_epochs: int, seed: int = 0) -> Trained:
    """Trains a network for each row of `targets` (M, N), on the rows of `inputs` (N, D) that `used` (M, N) marks.

    Each network keeps the weights of the epoch at which it first meets the paper's rule.
    """
    # Each network's scales come from its own frames alone, so that nothing leaks from a test fold.
    mean, spread = _input_scales(inputs, used)
    low = targets.where(used, math.inf).amin(1, keepdim=True)
    high = targets.where(used, -math.inf).amax(1, keepdim=True)
    middle, span = (low + high) / 2, (high - low).clamp_min(1e-3)
    wanted = ((targets - middle) / span).where(used, 0)

    random = torch.Generator().manual_seed(seed)
    start = 0.5 * torch.randn(inputs.shape[1] + 3, HIDDEN, generator=random)
    start[-1] = 0
    weights = start.to(inputs.device).repeat(len(targets), 1, 1).requires_grad_()
    optimiser = torch.optim.AdamW([weights], betas=(0.9, 0.99), eps=1e-9, weight_decay=WEIGHT_DECAY, fused=True)
    batch_size = min(max(len(inputs) // STEPS_PER_EPOCH, MIN_BATCH), MAX_BATCH)

    kept = torch.zeros_like(weights)
    epochs = torch.zeros(len(targets), dtype=torch.long, device=inputs.device)
    active = torch.arange(len(targets), device=inputs.device)  # the networks that have not met the rule
    for epoch in range(max_epochs):
        # The rate falls to zero over the last third.
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * min(1, 3 * (1 - epoch / max_epochs))
        scales = mean[active], spread[active]
        own_wanted, own_used = wanted[active], used[active]
        for batch in torch.randperm(len(inputs), generator=random).to(inputs.device).split(batch_size):
            outputs = predict(_for_raw_inputs(weights.index_select(0, active), *scales), inputs[batch])
            errors = (outputs - own_wanted[:, batch]) * own_used[:, batch]
            optimiser.zero_grad()
            (errors.square().sum() / 2).backward()
            optimiser.step()
        kept[active] = _for_raw_inputs(weights.detach()[active], *scales)
        epochs[active] += 1
        errors = (predict(kept[active], inputs) - own_wanted) * own_used
        active = active[errors.abs().amax(1) > STOP_ERROR]
        if not len(active):
            break
    rule_met = torch.ones_like(epochs, dtype=torch.bool).index_fill(0, active, False)
    return Trained(_in_degrees(kept, middle, span), epochs, rule_met)


def _layers(weights: Tensor) -> tuple[Tensor, ...]:
    """Hidden weights (M, D, HIDDEN); then hidden bias, output weights and output bias, each (M, 1, HIDDEN)."""
    return weights.split([weights.shape[1] - 3, 1, 1, 1], 1)


def _input_scales(inputs: Tensor, used: Tensor) -> tuple[Tensor, Tensor]:
    """What to subtract from the inputs and divide them by, each (M, 1, D), to make a frame's vector about 1 long."""
    share = (used.double() / used.sum(1, keepdim=True)).unsqueeze(1)
    mean = share @ inputs.double()
    variance = share @ inputs.double().square() - mean.square()
    spread = variance.clamp_min(0).sqrt()
    floor = 0.05 * spread.mean(2, keepdim=True) + 1e-6  # an input that hardly varies is not blown up
    return mean.float(), (spread + floor).float() * math.sqrt(inputs.shape[1])


def _for_raw_inputs(weights: Tensor, mean: Tensor, spread: Tensor) -> Tensor:
    """Weights for scaled inputs -> weights that give the same outputs for raw ones."""
    hidden_weights, hidden_bias, output_weights, output_bias = _layers(weights)
    hidden_weights = hidden_weights / spread.mT
    return torch.cat([hidden_weights, hidden_bias - mean @ hidden_weights, output_weights, output_bias], 1)


def _in_degrees(weights: Tensor, middle: Tensor, span: Tensor) -> Tensor:
    hidden_weights, hidden_bias, output_weights, output_bias = _layers(weights)
    middle, span = middle.unsqueeze(2), span.unsqueeze(2)
    return torch.cat([hidden_weights, hidden_bias, output_weights * span, output_bias * span + middle], 1)
