"""What was decided about a clip: its events, and the states of each frame.

Measures, exports and the review page only read these, so each rule is written once.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from typing import NamedTuple

import numpy as np

from gpuface.behaviour.timeline import Timeline
from gpuface.core.columns import Columns

# The built-in kinds. Any other kind is an activity, such as a phone call.
KINDS = ("blink", "long_closure", "yawn", "head_off_road", "eyes_off_road")
BLINK, LONG_CLOSURE, YAWN, HEAD_OFF_ROAD, EYES_OFF_ROAD = KINDS
DIRECTIONS = ("left", "right", "up", "down")  # the driver's own

# Each built-in kind has a state of its own name. This is the state that says whether it could have been seen.
SEEN_FIELD = dict(zip(KINDS, ("eyes_seen", "eyes_seen", "mouth_seen", "direction_seen", "glance_seen"), strict=True))
# The same for each other yes or no.
DEPENDS_ON = {
    "eyes_shut": "eyes_seen",
    "head_centred": "direction_seen",
    "head_only": "glance_seen",
    "time_sharing": "glance_seen",
    "gaze_centred": "gaze_seen",
}
SEEN_SUFFIX = "_seen"  # of the column that says so for an activity


@dataclass(frozen=True, slots=True)
class Event:
    """A run of frames in which something happened."""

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


class ActivityStates(NamedTuple):
    doing: np.ndarray
    seen: np.ndarray  # the activity was looked for in this frame


@dataclass(frozen=True)
class States:
    """One value per frame, after corrections. A field is boolean unless its comment gives a unit."""

    time_s: np.ndarray  # float64: when the frame begins
    duration_s: np.ndarray  # float64: as on a `Timeline`; 0 if the frame was not analysed
    frozen: np.ndarray

    eyes_seen: np.ndarray  # open can be told from shut
    eyes_unclear: np.ndarray  # the eyes are in view, but the model cannot tell whether they are shut
    eyes_shut: np.ndarray  # counts for PERCLOS
    shut_probability: np.ndarray  # float32: that the eyes are shut, in a blink or for longer; NaN if unseen
    blink: np.ndarray
    long_closure: np.ndarray
    openness: np.ndarray  # float32: the eyelid gap as a share of the open gap; NaN if unseen

    mouth_seen: np.ndarray
    yawn: np.ndarray

    direction_seen: np.ndarray  # a head toward the road can be told from one turned away
    head_off_road: np.ndarray
    head_centred: np.ndarray
    head_yaw_from_forward: np.ndarray  # float32 degrees; NaN if unseen
    head_pitch_from_forward: np.ndarray

    glance_seen: np.ndarray  # eyes on the road can be told from eyes off it, by gaze or by the head
    head_only: np.ndarray  # and that was told by the head alone
    gaze_seen: np.ndarray
    eyes_off_road: np.ndarray
    zone: np.ndarray  # object: the name of the glance's zone, or ""
    gaze_centred: np.ndarray
    gaze_yaw_from_forward: np.ndarray  # float32 degrees; NaN if unseen
    gaze_pitch_from_forward: np.ndarray

    attend_s: np.ndarray  # float32: the AttenD buffer at the frame's end; NaN unless `glance_seen`
    time_sharing: np.ndarray

    activities: dict[str, ActivityStates] = field(default_factory=dict)  # by name

    def __len__(self) -> int:
        return len(self.time_s)

    @property
    def kinds(self) -> tuple[str, ...]:
        """The built-in kinds of event, then this clip's activities."""
        return *SEEN_FIELD, *self.activities

    def inside(self, kind: str) -> np.ndarray:
        """The frames that lie in an event of any one kind."""
        return getattr(self, kind) if kind in SEEN_FIELD else self._activity(kind).doing

    def seen(self, kind: str) -> np.ndarray:
        """The frames in which an event of this kind could have been found."""
        return getattr(self, SEEN_FIELD[kind]) if kind in SEEN_FIELD else self._activity(kind).seen

    def _activity(self, name: str) -> ActivityStates:
        return self.activities.get(name, ActivityStates(*np.zeros((2, len(self)), bool)))

    def to_columns(self) -> Columns:
        columns = {name: getattr(self, name) for name in STATE_COLUMNS}
        for name, activity in self.activities.items():
            columns |= {name: activity.doing, name + SEEN_SUFFIX: activity.seen}
        return columns

    @classmethod
    def from_columns(cls, columns: Columns) -> "States":
        unknown = np.full(len(columns["time_s"]), np.nan, np.float32)
        columns = {"eyes_unclear": unknown > 0, "shut_probability": unknown} | columns  # format 2 lacks these
        names = [name for name in columns if name not in STATE_COLUMNS and name + SEEN_SUFFIX in columns]
        activities = {name: ActivityStates(columns[name], columns[name + SEEN_SUFFIX]) for name in names}
        return cls(**{name: columns[name] for name in STATE_COLUMNS}, activities=activities)


STATE_COLUMNS = tuple(column.name for column in fields(States) if column.name != "activities")


def undecided(states: States) -> dict[str, np.ndarray]:
    """For each yes or no, the frames in which it could not be told. Users get those empty, so no mean counts them."""
    of_kinds = {kind: ~states.inside(kind) & ~states.seen(kind) for kind in states.kinds}
    return of_kinds | {name: ~getattr(states, name) & ~getattr(states, seen) for name, seen in DEPENDS_ON.items()}


def directions(states: States) -> np.ndarray:
    """Yaw and pitch (frame, 2) from forward: of the gaze, or of the head where glances were judged by it."""
    head = np.stack([states.head_yaw_from_forward, states.head_pitch_from_forward], axis=1)
    gaze = np.stack([states.gaze_yaw_from_forward, states.gaze_pitch_from_forward], axis=1)
    return np.where(states.head_only[:, None], head, gaze)
