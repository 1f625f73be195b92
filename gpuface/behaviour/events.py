"""Events: stretches of frames in which something happened."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from gpuface.behaviour.timeline import Timeline

# The built-in kinds. Any other kind is an activity, such as a phone call.
KINDS = ("blink", "long_closure", "yawn", "head_off_road", "eyes_off_road")
BLINK, LONG_CLOSURE, YAWN, HEAD_OFF_ROAD, EYES_OFF_ROAD = KINDS
DIRECTIONS = ("left", "right", "up", "down")  # the driver's own


@dataclass(frozen=True, slots=True)
class Event:
    kind: str
    start_frame: int
    end_frame: int  # inclusive
    start_s: float
    end_s: float  # when the last frame ends
    direction: str | None = None
    confidence: float | None = None
    corrected: bool = False
    zone: str | None = None

    @property
    def frames(self) -> slice:
        return slice(self.start_frame, self.end_frame + 1)

    @property
    def duration_s(self) -> float:
        return self.end_s - self.start_s


def events_from_runs(
    kind: str,
    timeline: Timeline,
    first: np.ndarray,
    stop: np.ndarray,
    confidence: np.ndarray,
    directions: Sequence[str | None] | None = None,
    zones: Sequence[str | None] | None = None,
) -> list[Event]:
    times = timeline.starts[first].round(4).tolist(), timeline.ends[stop - 1].round(4).tolist()
    unnamed, uncorrected = [None] * len(first), [False] * len(first)
    described = directions or unnamed, confidence.clip(0, 1).round(3).tolist(), uncorrected, zones or unnamed
    return [Event(kind, *row) for row in zip(first.tolist(), (stop - 1).tolist(), *times, *described, strict=True)]


def frames_in(events: Iterable[Event], kind: str, frame_count: int) -> np.ndarray:
    """Which frames lie in an event of this kind."""
    inside = np.zeros(frame_count, bool)
    for event in events:
        if event.kind == kind:
            inside[event.frames] = True
    return inside
