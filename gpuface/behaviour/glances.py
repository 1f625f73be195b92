"""Looks away from the road by the head, glances by the gaze, and the published rules of distraction built on them."""

from typing import NamedTuple

import numpy as np

from gpuface.behaviour.calibration import Baseline
from gpuface.behaviour.signals import MAX_LOST_FACE_S, Angles, Signals, probability
from gpuface.behaviour.state_model import LID_TRAVEL_S, FaceStates, StateModel
from gpuface.behaviour.states import DIRECTIONS, EYES_OFF_ROAD, HEAD_OFF_ROAD, Event, events_from_runs
from gpuface.behaviour.timeline import ROUNDING_S, Runs, Timeline, clamped_sum, episodes
from gpuface.core.event_settings import OTHER_ZONE, EventSettings

# A direction's "reach" is its distance from forward, which is 1 at the limits of a look or a glance.
CERTAIN_REACH = 0.25  # this far past a boundary a frame counts in full, so that a wild one weighs no more
MIN_EVIDENCE_S = 0.18  # of such frames, to make a glance or to break one
HIDDEN_EVIDENCE = -0.6
MIN_MOVING_SPEED = 2.0  # reach a second

# AttenD and Euro NCAP's time-sharing both go by the unbroken time off the road, however many targets it visits.
ATTEND_BUFFER_S = 2.0
ATTEND_REFILL_DELAY_S = 0.1
ATTEND_GRACE_S = 1.0  # for mirrors and instruments
SHARING_OFF_ROAD_S = 10.0
SHARING_WINDOW_S = 30.0


class Glances(NamedTuple):
    """Looks and glances. Each array has a value per frame."""

    events: list[Event]
    gaze: Angles  # from forward, where it can be trusted
    head_seen: np.ndarray  # a head toward the road can be told from one turned away
    by_eyes: np.ndarray  # more than the head tells whether the eyes are on the road


def find_glances(
    signals: Signals, baseline: Baseline, face: FaceStates, model: StateModel, settings: EventSettings
) -> Glances:
    timeline = signals.timeline
    turn = _carried(_level_in_yawns(signals.pose - baseline.forward, face), signals, baseline, settings)
    head_reach = turn.reach(settings.away_limits)
    looks = _looks(signals, head_reach, settings)
    in_look = timeline.mask(*looks)

    # Lids on their way down read as a look down.
    lids_move = face.blinking | face.long_closure | face.yawning
    readable = (signals.gaze_confidence >= settings.least_pose_confidence) & ~lids_move
    gaze = (signals.gaze - baseline.forward_gaze).where(readable)
    judged_gaze = _level_in_yawns(gaze, face)
    gaze_reach = judged_gaze.reach(baseline.glance_limits)
    reach = np.where(gaze.seen, gaze_reach, head_reach)

    # Through a blink's length the gaze is waited for, and after it the head is asked.
    dropout = timeline.bridged(gaze.seen, settings.long_closure_s + LID_TRAVEL_S, across=signals.head) & ~gaze.seen
    waiting = dropout & (face.blinking | ~in_look)
    looking_down = face.looking_down & turn.seen
    # Each line overrules those before it.
    evidence = np.where(turn.seen, -1.0, HIDDEN_EVIDENCE)
    evidence[in_look] = 1
    evidence[waiting] = -ROUNDING_S
    evidence[gaze.seen] = np.clip((gaze_reach[gaze.seen] - 1) / CERTAIN_REACH, -1, 1)
    evidence[looking_down] = 1
    evidence[face.long_closure | signals.frozen] = -np.inf
    off_road = _through_lost_faces(episodes(timeline, evidence, MIN_EVIDENCE_S), signals, face.long_closure)
    off_road = _from_move_to_move(timeline, *off_road, np.where(face.long_closure | waiting, np.nan, reach))

    # The head turns less than the eyes, so it names the zone only where a time off the road mostly lacks gaze.
    target = judged_gaze.where(gaze_reach >= 1)
    has_gaze = timeline.by_frame(*off_road, timeline.mean(*off_road, 1.0 * target.seen)) > 0.5
    zone = _zones(target.where(target.seen, turn.where(~has_gaze)), settings)
    lowered = Angles(turn.yaw, np.maximum(turn.pitch, settings.looking_down_deg))
    target = target.where(target.seen, lowered.where(looking_down, turn))
    glances = _by_target(timeline, off_road, target, zone, settings)

    def events(kind: str, runs: Runs, angles: Angles, reach: np.ndarray, zones: list[str] | None) -> list[Event]:
        # A face that is lost counts as far off.
        evidence = {
            "reach": np.log(timeline.mean(*runs, np.fmax(np.fmin(reach, 3), 1 / 3))),
            "head_reach": timeline.mean(*runs, np.fmin(head_reach, 2)),
            "length": np.log(timeline.seconds(*runs).clip(MIN_EVIDENCE_S, settings.long_look_s)),
        }
        confidence = probability(model.log_odds(kind, evidence, runs))
        directions = [DIRECTIONS[index] for index in _direction(angles.mean(timeline, *runs), settings)]
        return events_from_runs(kind, timeline, *runs, confidence, directions, zones)

    names = [OTHER_ZONE, *settings.zones]
    zone_s = [timeline.seconds(*glances, zone == index) for index in range(len(names))] if settings.zones else None
    zones = None if zone_s is None else [names[index] for index in np.argmax(zone_s, axis=0)]
    found = events(HEAD_OFF_ROAD, looks, turn, head_reach, None)
    found += events(EYES_OFF_ROAD, glances, target, np.where(looking_down, np.fmax(reach, 2), reach), zones)
    by_eyes = gaze.seen | waiting | ((face.long_closure | looking_down) & baseline.forward_gaze.seen)
    return Glances(found, gaze, turn.seen, by_eyes)


def _level_in_yawns(from_forward: Angles, face: FaceStates) -> Angles:
    """A chin that rises in a yawn is no look up."""
    return Angles(from_forward.yaw, np.where(face.near_yawn, np.maximum(from_forward.pitch, 0), from_forward.pitch))


def _carried(turn: Angles, signals: Signals, baseline: Baseline, settings: EventSettings) -> Angles:
    """Carry a turn on while the head is tracked with no face. A face lost head-on is behind a hand: that is unseen."""
    timeline, lost = signals.timeline, signals.head & ~signals.pose.seen
    first, stop = timeline.runs(lost)
    toward_profile = np.abs(signals.pose.yaw) > np.abs(baseline.forward.yaw)
    leaving = (toward_profile & (np.abs(turn.yaw) >= settings.away_yaw_deg)) | (turn.pitch >= settings.away_pitch_deg)
    left_before, left_after = timeline.edges(leaving, first, stop, False)

    # Each lost frame takes the turn of the last face before it, or else of the first one after.
    run = np.repeat(np.arange(len(first)), stop - first)
    times = timeline.starts[lost]
    from_before = left_before[run] & (times - timeline.starts[first][run] <= MAX_LOST_FACE_S)
    from_after = left_after[run] & (timeline.starts[stop - 1][run] - times <= MAX_LOST_FACE_S)
    source = np.arange(len(timeline))
    source[lost] = np.select([from_before, from_after], [first[run] - 1, stop[run]], source[lost])
    return turn[source]


def _looks(signals: Signals, reach: np.ndarray, settings: EventSettings) -> Runs:
    """A look begins and ends a little inside the limits, and lies outside them for `away_s`."""
    timeline = signals.timeline
    evidence = np.nan_to_num(np.clip((reach - 1) / CERTAIN_REACH + 1, -1, 1), nan=HIDDEN_EVIDENCE)
    evidence[signals.frozen] = -np.inf
    turned = episodes(timeline, evidence, min(MIN_EVIDENCE_S / 2, settings.away_s))
    first, stop = _through_lost_faces(turned, signals, signals.frozen)
    is_look = timeline.seconds(first, stop, reach >= 1) >= settings.away_s - ROUNDING_S
    return first[is_look], stop[is_look]


def _through_lost_faces(runs: Runs, signals: Signals, barred: np.ndarray) -> Runs:
    """Join two times off the road between which the face is all but lost, as when the head ducks out of view."""
    timeline, away = signals.timeline, signals.timeline.mask(*runs)
    first, stop = timeline.runs(~away & ~barred & ~signals.frozen)
    length_s, face_s = timeline.seconds(first, stop), timeline.seconds(first, stop, signals.pose.seen)
    is_lost = (face_s <= np.minimum(length_s / 2, 2 * MIN_EVIDENCE_S)) & (length_s <= MAX_LOST_FACE_S)
    joins = is_lost & np.logical_and(*timeline.edges(away, first, stop, False))
    return timeline.runs(away | timeline.mask(first[joins], stop[joins]))


def _from_move_to_move(timeline: Timeline, first: np.ndarray, stop: np.ndarray, reach: np.ndarray) -> Runs:
    """ISO 15007's timing: a glance holds the move to its target, and ends as the move back begins."""
    if not len(first):
        return first, stop
    step = np.append(0, np.where(timeline.joined, np.diff(reach), 0))  # into each frame
    min_step = MIN_MOVING_SPEED * np.append(np.inf, timeline.durations[:-1])

    def start_of_move(moving: np.ndarray, frames: np.ndarray) -> np.ndarray:
        after_rest = np.where(moving, 0, np.arange(1, len(moving) + 1))
        return np.append(0, np.maximum.accumulate(after_rest))[frames]

    # A frame on the road stays between two times off it.
    new_first = start_of_move((step > min_step) & np.append(timeline.joined, False), first)
    new_first = np.minimum(np.maximum(new_first, np.append(0, stop[:-1] + 1)), first)
    # The eyes often lead the head back and then wait for it, so one slower frame does not begin a new move.
    returning = np.minimum(step, (step + np.append(0, step[:-1])) / 2) < -min_step
    return new_first, np.maximum(start_of_move(returning & (step < 0), stop), first + 1)


def _direction(angles: Angles, settings: EventSettings) -> np.ndarray:
    """Indexes into DIRECTIONS."""
    is_sideways = np.abs(angles.yaw) / settings.away_yaw_deg >= np.abs(angles.pitch) / settings.away_pitch_deg
    return np.where(is_sideways, angles.yaw > 0, 2 + (angles.pitch > 0))


def _zones(angles: Angles, settings: EventSettings) -> np.ndarray:
    """The number, from 1, of the first zone that holds each frame; 0 outside all of them, and -1 if unseen."""
    zone = np.where(angles.seen, 0, -1)
    for number, box in reversed(list(enumerate(settings.zones.values(), 1))):
        (left, right), (top, bottom) = box.yaw, box.pitch
        zone[(left <= angles.yaw) & (angles.yaw <= right) & (top <= angles.pitch) & (angles.pitch <= bottom)] = number
    return zone


def _by_target(timeline: Timeline, off_road: Runs, target: Angles, zone: np.ndarray, settings: EventSettings) -> Runs:
    """Cut each time off the road into glances: where the gaze leaves one target, to dwell on another well apart."""
    inside = timeline.mask(*off_road)
    label = np.where(zone > 0, -zone, _direction(target, settings))
    first, stop = timeline.runs(inside & target.seen, cut=np.diff(label) != 0)
    dwells = timeline.seconds(first, stop) >= settings.away_s - ROUNDING_S
    first, stop = first[dwells], stop[dwells]

    mean = target.mean(timeline, first, stop)
    move, earlier, later = mean[1:] - mean[:-1], label[first[:-1]], label[first[1:]]
    has_zone = np.minimum(earlier, later) < 0
    is_apart = np.where(has_zone, move.reach(settings.glance_limits), move.reach(settings.away_limits)) >= 1
    is_unbroken = np.diff(np.searchsorted(off_road[0], first, "right")) == 0
    cut = np.zeros(len(timeline), bool)
    cut[stop[:-1][(earlier != later) & is_apart & is_unbroken] - 1] = True
    return timeline.runs(inside, cut=cut[:-1])


def attend_buffer(
    timeline: Timeline, off_road: np.ndarray, in_driving_zone: np.ndarray, shut: np.ndarray, seen: np.ndarray
) -> np.ndarray:
    """Seconds left at the end of each frame. The buffer starts full, and stands still in unseen time."""
    first, stop = timeline.runs(off_road)
    left_road_s = np.where(off_road, timeline.by_frame(first, stop, timeline.starts[first]), np.inf)
    drains_from = np.where(shut, -np.inf, left_road_s + ATTEND_GRACE_S * in_driving_zone)
    drained = np.clip(timeline.ends - drains_from, 0, timeline.durations)

    last_away = np.maximum.accumulate(np.where(off_road | shut, timeline.ends, -np.inf))
    refilled = np.clip(timeline.ends - last_away - ATTEND_REFILL_DELAY_S, 0, timeline.durations)
    return clamped_sum(refilled * seen - drained, ATTEND_BUFFER_S, start=ATTEND_BUFFER_S)


def time_sharing(timeline: Timeline, off_road: np.ndarray) -> np.ndarray:
    """Frames from the glance that brings a series to 10 s off road within 30 s, to the end of that series.

    A series ends with as long on the road as fills AttenD's buffer, which is gpuface's own choice.
    """
    first, stop = timeline.runs(off_road)
    if len(first) < 2:
        return np.zeros(len(timeline), bool)
    starts, ends = timeline.starts[first], timeline.ends[stop - 1]
    opens_series = np.append(True, starts[1:] - ends[:-1] >= ATTEND_BUFFER_S - ROUNDING_S)
    series = opens_series.cumsum() - 1

    off_road_by_end = np.cumsum(ends - starts)
    edges = np.stack([starts, ends], axis=1).ravel()
    off_road_by_edge = np.stack([off_road_by_end - (ends - starts), off_road_by_end], axis=1).ravel()
    window_starts = np.maximum(ends - SHARING_WINDOW_S, starts[opens_series][series])
    in_window = off_road_by_end - np.interp(window_starts, edges, off_road_by_edge)

    # One glance alone, however long, is a long distraction and shares nothing.
    reached = np.flatnonzero((in_window >= SHARING_OFF_ROAD_S - ROUNDING_S) & ~opens_series)
    last_of_series = np.searchsorted(series, series[reached], "right") - 1
    return timeline.mask(first[reached], stop[last_of_series])
