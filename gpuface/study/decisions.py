"""States as users get them: a yes or no that could not be told is empty, so that no mean counts it as a no."""

import numpy as np

from gpuface.behaviour.states import SEEN_FIELD, States

# Each decision, and the field that says whether it could be made.
DEPENDS_ON = SEEN_FIELD | {
    "eyes_shut": "eyes_seen",
    "head_centred": "direction_seen",
    "head_only": "glance_seen",
    "time_sharing": "glance_seen",
    "gaze_centred": "gaze_seen",
}


def undecided(states: States) -> dict[str, np.ndarray]:
    """For each decision, the frames in which it was not made."""
    return {name: ~getattr(states, name) & ~getattr(states, seen) for name, seen in DEPENDS_ON.items()}
