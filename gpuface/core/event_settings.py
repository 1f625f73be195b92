"""Thresholds for events and measures: the config's [events] and [zones] tables. docs/events.md explains each."""

import re
import tomllib
from functools import cache
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, field_validator

from gpuface.core.activities import ACTIVITY_NAME, Activities
from gpuface.core.columns import FRAME_COLUMNS

Share = Annotated[float, Field(gt=0, lt=1)]
Seconds = Annotated[float, Field(gt=0, le=60)]
Degrees = Annotated[float, Field(gt=0, le=90)]
Direction = Annotated[float, Field(ge=-90, le=90)]
Angle = Annotated[float, Field(ge=-180, le=180)]

OTHER_ZONE = "other"  # of a glance that falls in none of the named zones
MAX_ZONES = 64
ZONE_NAME = re.compile(r"\w[\w -]{0,63}")  # it becomes part of column names
DRIVING_WORDS = ("mirror", "instrument", "speedometer")

# An activity with one of these names would share a column with gpuface's own states, measures or kinds.
OWN_NAME = re.compile(
    r"(blink|look|glance|attend)(_mean|_longest|_min|_empty)?|(eyes|mouth|direction|gaze|head|road|off_road)"
    r"(_shut|_unclear|_only|_centred?|_longest|_(yaw|pitch)_from_forward)?|time|duration|video|frozen|openness|zone|away"
    r"|yawn|long_closure|shut_probability|time_sharing|tracking|audit|coded|.*(_seen|_off_road|_s)"
)

# The state model's weights: for each of its questions, the weight of each piece of evidence.
StateWeights = dict[str, dict[str, float]]
STATE_MODEL = Path(__file__).parents[1] / "behaviour/state_model.toml"


@cache
def shipped_weights() -> StateWeights:
    return tomllib.loads(STATE_MODEL.read_text(encoding="utf-8"))


def check_activity_name(name: str) -> str:
    """Return the name, or raise a ValueError that says why an activity cannot have it."""
    if not ACTIVITY_NAME.fullmatch(name):
        raise ValueError(
            f"the activity name {name!r} must be at most 64 letters, digits and _, and begin with a letter"
        )
    if OWN_NAME.fullmatch(name) or name in ("image", *FRAME_COLUMNS):
        raise ValueError(f"{name!r} cannot name an activity, as gpuface's own columns use it")
    return name


class Zone(BaseModel):
    """A box of gaze angles from forward. Yaw is positive to the driver's right, pitch is positive down."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    yaw: tuple[Angle, Angle]
    pitch: tuple[Angle, Angle]
    driving: bool | None = None  # whether a glance here is part of driving; None goes by the zone's name

    @field_validator("yaw", "pitch")
    @classmethod
    def _low_to_high(cls, limits: tuple[float, float]) -> tuple[float, float]:
        if limits[0] == limits[1]:
            raise ValueError("the two limits must differ")
        return min(limits), max(limits)


class EventSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    # Each of these three is calibrated where it is None.
    forward: tuple[Direction, Direction] | None = None  # the head's yaw and pitch when facing the road
    forward_gaze: tuple[Direction, Direction] | None = None  # the same of the gaze
    open_gap: Annotated[float, Field(ge=0.02, le=0.5)] | None = None  # the usual eyelid gap

    least_pose_confidence: Annotated[float, Field(ge=0, lt=1)] = 0.25  # under it, the whole face counts as lost

    shut_share: Share = 0.2  # of the open gap, for PERCLOS
    blink_share: Share = 0.85  # of the gap around it, which a blink dips below
    long_closure_s: Seconds = 0.5
    looking_down_deg: Degrees = 15

    yawn_gap: Annotated[float, Field(gt=0, le=2)] = 0.4
    yawn_s: Seconds = 1

    away_yaw_deg: Degrees = 25
    away_pitch_deg: Degrees = 20
    away_s: Seconds = 0.3
    road_centre_deg: Degrees = 10
    long_look_s: Seconds = 2

    glance_yaw_deg: Degrees = 12  # these two are widened where a clip's gaze is noisy
    glance_pitch_deg: Degrees = 6
    gaze_centre_deg: Degrees = 8
    zones: Annotated[dict[str, Zone], Field(max_length=MAX_ZONES)] = {}
    states: StateWeights = {}  # these replace the shipped weights of the same names
    activities: Activities = {}
    activity_model: Path | None = None  # a folder that holds the image-text model; None takes it from the hub

    @field_validator("states")
    @classmethod
    def _known_weights(cls, states: StateWeights) -> StateWeights:
        for question, weights in states.items():
            if question not in shipped_weights():
                raise ValueError(f"{question!r} is none of {', '.join(shipped_weights())}")
            if unknown := weights.keys() - shipped_weights()[question].keys():
                raise ValueError(f"{min(unknown)!r} is none of {', '.join(shipped_weights()[question])}")
        return states

    @field_validator("activities")
    @classmethod
    def _free_names(cls, activities: Activities) -> Activities:
        return {check_activity_name(name): activity for name, activity in activities.items()}

    @field_validator("zones")
    @classmethod
    def _plain_names(cls, zones: dict[str, Zone]) -> dict[str, Zone]:
        for name in zones:
            if name == OTHER_ZONE:
                raise ValueError(f"{OTHER_ZONE!r} is kept for glances outside every zone")
            if not ZONE_NAME.fullmatch(name):
                raise ValueError(f"the zone name {name!r} must be at most 64 letters, digits, spaces, - and _")
        return zones

    @property
    def away_limits(self) -> tuple[float, float]:
        return self.away_yaw_deg, self.away_pitch_deg

    @property
    def glance_limits(self) -> tuple[float, float]:
        return self.glance_yaw_deg, self.glance_pitch_deg

    def is_driving_zone(self, name: str) -> bool:
        """Whether a glance to this zone, which may be a reviewer's own, is part of driving."""
        zone = self.zones.get(name)
        if zone is not None and zone.driving is not None:
            return zone.driving
        return any(word in name.lower() for word in DRIVING_WORDS)
