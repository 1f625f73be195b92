"""The rules in their order: calibration, yawns, closures, blinks, looks, glances. Then the states that follow."""

from dataclasses import dataclass

import numpy as np

from gpuface.behaviour.attention import attend_buffer, time_sharing
from gpuface.behaviour.blinks import find_blinks
from gpuface.behaviour.calibration import Baseline
from gpuface.behaviour.closures import Closures, find_closures
from gpuface.behaviour.events import BLINK, EYES_OFF_ROAD, HEAD_OFF_ROAD, KINDS, LONG_CLOSURE, YAWN, Event, frames_in
from gpuface.behaviour.glances import Glances, find_glances
from gpuface.behaviour.looks import Looks, find_looks
from gpuface.behaviour.mouth import Yawns, find_yawns
from gpuface.behaviour.signals import Signals
from gpuface.behaviour.states import ActivityStates, States
from gpuface.core.event_settings import EventSettings

NARROW_OPEN_GAP = 0.06  # stands in for an unknown open gap: what is shut against it is shut for any driver


@dataclass(frozen=True)
class Decisions:
    """What the rules made of a clip, before any correction."""

    signals: Signals
    baseline: Baseline
    openness: np.ndarray  # the eyelid gap as a share of the open gap
    yawns: Yawns
    closures: Closures
    blinks: list[Event]
    looks: Looks
    glances: Glances

    @property
    def events(self) -> list[Event]:
        return self.yawns.events + self.closures.events + self.blinks + self.looks.events + self.glances.events


def decide(signals: Signals, baseline: Baseline, settings: EventSettings) -> Decisions:
    open_gap = np.nan_to_num(baseline.open_gap, nan=NARROW_OPEN_GAP)
    openness = signals.eye_gap / open_gap
    yawns = find_yawns(signals, openness, settings)
    closures = find_closures(signals, openness, baseline, yawns, settings)
    blinks = find_blinks(signals, open_gap, yawns.inside | closures.shut | closures.looking_away, settings)
    looks = find_looks(signals, baseline, yawns, settings)
    blinking = frames_in(blinks, BLINK, len(openness))
    glances = find_glances(signals, baseline, yawns, closures, blinking, looks, settings)
    return Decisions(signals, baseline, openness, yawns, closures, blinks, looks, glances)


def states_of(
    decisions: Decisions,
    events: list[Event],
    looked_for: dict[str, np.ndarray],
    rejected: np.ndarray,
    settings: EventSettings,
) -> States:
    """States that agree with the corrected `events`. `rejected` marks frames whose estimates a reviewer rejected."""
    signals, baseline, timeline = decisions.signals, decisions.baseline, decisions.signals.timeline
    kept = ~rejected
    inside = {kind: frames_in(events, kind, len(timeline)) for kind in KINDS}
    glances = [event for event in events if event.kind == EYES_OFF_ROAD]
    zone = np.full(len(timeline), "", object)
    for glance in glances:
        zone[glance.frames] = glance.zone or ""

    # An event's frames are part of the time that it is counted over, unless nothing else of its kind can be.
    openness = np.where(kept, decisions.openness, np.nan)
    closing = inside[BLINK] | inside[LONG_CLOSURE]
    eyes_seen = (np.isfinite(openness) & ~decisions.closures.looking_away) | closing
    mouth_seen = (np.isfinite(signals.mouth_gap) & kept) | inside[YAWN]
    direction_seen = (decisions.looks.turn.seen & kept) | (inside[HEAD_OFF_ROAD] & baseline.forward.seen)
    eyes_away = inside[EYES_OFF_ROAD] | inside[LONG_CLOSURE]
    has_forward = baseline.forward.seen | baseline.forward_gaze.seen
    glance_seen = (decisions.glances.seen & kept) | (eyes_away & has_forward)

    found_closing = decisions.closures.shut | frames_in(decisions.blinks, BLINK, len(timeline))
    yawning = inside[YAWN] | decisions.yawns.around
    lids_meet = (openness <= settings.shut_share) & eyes_seen & (closing | ~(yawning | found_closing))

    head = (signals.pose - baseline.forward).where(kept)
    gaze = decisions.glances.gaze.where(kept)
    buffer = attend_buffer(timeline, glances, inside[LONG_CLOSURE], glance_seen, settings)
    activities = {}
    for name in dict.fromkeys([*looked_for, *sorted({event.kind for event in events} - {*KINDS})]):
        doing = frames_in(events, name, len(timeline))
        seen = (looked_for[name] & kept) | doing if name in looked_for else np.zeros_like(doing)
        activities[name] = ActivityStates(doing, seen)
    return States(
        time_s=timeline.starts,
        duration_s=timeline.durations,
        frozen=signals.frozen,
        eyes_seen=eyes_seen,
        eyes_unclear=np.zeros(len(timeline), bool),
        shut_probability=np.where(eyes_seen, np.interp(openness, (0, 2 * settings.shut_share), (1, 0)), np.nan).astype(
            np.float32
        ),
        eyes_shut=lids_meet | inside[LONG_CLOSURE],
        blink=inside[BLINK],
        long_closure=inside[LONG_CLOSURE],
        openness=openness.astype(np.float32),
        mouth_seen=mouth_seen,
        yawn=inside[YAWN],
        direction_seen=direction_seen,
        head_off_road=inside[HEAD_OFF_ROAD],
        head_centred=(head.reach() <= settings.road_centre_deg) & ~inside[HEAD_OFF_ROAD],
        head_yaw_from_forward=head.yaw.astype(np.float32),
        head_pitch_from_forward=head.pitch.astype(np.float32),
        glance_seen=glance_seen,
        head_only=glance_seen & ~decisions.glances.by_eyes,
        gaze_seen=gaze.seen,
        eyes_off_road=inside[EYES_OFF_ROAD],
        zone=zone,
        gaze_centred=(gaze.reach() <= settings.gaze_centre_deg) & ~inside[EYES_OFF_ROAD],
        gaze_yaw_from_forward=gaze.yaw.astype(np.float32),
        gaze_pitch_from_forward=gaze.pitch.astype(np.float32),
        attend_s=np.where(glance_seen, buffer, np.nan).astype(np.float32),
        time_sharing=time_sharing(glances, len(timeline)),
        activities=activities,
    )
