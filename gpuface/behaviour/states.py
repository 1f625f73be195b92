"""What was decided about each frame. Measures, exports and the review page read this, so each rule is written once."""

from dataclasses import dataclass, field, fields
from typing import NamedTuple

import numpy as np

from gpuface.behaviour.events import KINDS
from gpuface.core.columns import Columns

SEEN_SUFFIX = "_seen"


class ActivityStates(NamedTuple):
    doing: np.ndarray
    seen: np.ndarray  # the activity was looked for in this frame


@dataclass(frozen=True)
class States:
    """One value per frame, after corrections. A field is boolean unless its comment gives a unit."""

    time_s: np.ndarray  # float64: when the frame begins
    duration_s: (
        np.ndarray
    )  # float64: until the next frame, or a usual interval where video is missing; 0 if not analysed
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

# Each built-in kind of event has a field of its own name. This is the field that says whether it could have been seen.
SEEN_FIELD = dict(zip(KINDS, ("eyes_seen", "eyes_seen", "mouth_seen", "direction_seen", "glance_seen"), strict=True))
