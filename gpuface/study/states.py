"""Views of a clip's states that tables, figures and fitting share."""

import numpy as np

from gpuface.behaviour.states import States

# Each decision that is no kind of event, and the field that says whether it could be made.
DEPENDS_ON = {
    "eyes_shut": "eyes_seen",
    "head_centred": "direction_seen",
    "head_only": "glance_seen",
    "time_sharing": "glance_seen",
    "gaze_centred": "gaze_seen",
}


def undecided(states: States) -> dict[str, np.ndarray]:
    """For each yes or no, the frames in which it could not be told. Users get those empty, so no mean counts them."""
    of_kinds = {kind: ~states.inside(kind) & ~states.seen(kind) for kind in states.kinds}
    return of_kinds | {name: ~getattr(states, name) & ~getattr(states, seen) for name, seen in DEPENDS_ON.items()}


def directions(states: States) -> np.ndarray:
    """Yaw and pitch (frame, 2) from forward: of the gaze, or of the head where glances were judged by it."""
    head = np.stack([states.head_yaw_from_forward, states.head_pitch_from_forward], axis=1)
    gaze = np.stack([states.gaze_yaw_from_forward, states.gaze_pitch_from_forward], axis=1)
    return np.where(states.head_only[:, None], head, gaze)
