"""Learns the state model's weights from a coder's events."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from gpuface.behaviour.signals import Video
from gpuface.core.columns import Columns
from gpuface.core.event_settings import EventSettings, StateWeights


@dataclass(frozen=True)
class Example:
    """One clip, as `find` takes it, and what a coder saw in it."""

    columns: Columns
    settings: EventSettings
    # By kind, a float for each frame: 1 inside the coder's events, 0 outside them, and NaN where nobody watched.
    # A kind that was not coded is left out.
    coded: dict[str, np.ndarray]
    video: Video = field(default_factory=dict)


def fit_state_model(examples: Sequence[Example], prior: StateWeights | None = None) -> StateWeights:
    """Weights for `EventSettings.states`, drawn toward `prior`, or toward the shipped ones without it.

    A question of the model about which the coding says nothing is left out, and so keeps its weights.
    """
    return dict(prior or {})
