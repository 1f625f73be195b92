"""From one clip's frame table to its states, events, measures and flags. `find` takes the steps in their order."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gpuface.behaviour.calibration import (
    MIN_STRETCH_S,
    Baseline,
    Stretch,
    baseline_of,
    calibrate_trip,
    is_weakly_sampled,
)
from gpuface.behaviour.corrections import correct_events
from gpuface.behaviour.glances import Glances, attend_buffer, find_glances, time_sharing
from gpuface.behaviour.measures import Measures, measure_rows, measures_of, span_totals, without_time
from gpuface.behaviour.signals import CONDITIONS, NO_VIDEO, Signals, Video, signals_from
from gpuface.behaviour.state_model import FaceStates, StateModel, find_face_states
from gpuface.behaviour.states import (
    BLINK,
    EYES_OFF_ROAD,
    HEAD_OFF_ROAD,
    KINDS,
    LONG_CLOSURE,
    YAWN,
    ActivityStates,
    Event,
    States,
    events_from_runs,
    frames_in,
)
from gpuface.behaviour.timeline import MAX_BLINK_FRAME_S, ROUNDING_S, Timeline, best_path, episodes, median
from gpuface.behaviour.verdicts import Correction
from gpuface.core.activities import LOG_ODDS, MAX_LOOK_GAP_S, probability_of
from gpuface.core.columns import Columns
from gpuface.core.event_settings import STATE_MODEL, EventSettings

# This identifies the rules and the shipped weights. Raise the number when the rules change.
RULES = f"4-{zlib.crc32(STATE_MODEL.read_text(encoding='utf-8').encode()):08x}"
WEAK_SAMPLE = "weak_sample"  # the flag on which a run of epochs goes on to analyse the whole clip
FLAGGED_SHARE = 0.1  # of the time, with a low frame rate or a small face
FLAGGED_UNCLEAR_SHARE = 0.02  # of the time with the eyes in view


@dataclass(frozen=True)
class Findings:
    """All that is stored or shown of a clip, after corrections."""

    signals: Signals
    stretches: list[dict[str, float | None]]  # start_s, end_s and the calibration of each
    states: States
    events: list[Event]
    trip: Measures
    minutes: dict[int, Measures]  # those that have video
    flags: list[str]
    summary: dict[str, Any]  # the clip's cells in summary.csv
    unmatched: list[Correction]  # rejections that met no event


class FoundActivities(NamedTuple):
    events: list[Event]
    seen: dict[str, np.ndarray]  # bool (N,) for each activity that was looked for


class Decisions(NamedTuple):
    """What gpuface made of a clip, before any correction."""

    signals: Signals
    stretches: list[Stretch]
    calibration_flags: dict[str, bool]
    baseline: Baseline
    model: StateModel
    face: FaceStates
    glances: Glances
    activities: FoundActivities


def find(
    columns: Columns, settings: EventSettings, corrections: Sequence[Correction] = (), video: Video = NO_VIDEO
) -> Findings:
    """`columns` holds SIGNALS, and whichever OPTIONAL_SIGNALS the table has, for every frame of one clip."""
    decided = decide(columns, settings, video)
    timeline = decided.signals.timeline
    found = decided.face.events + decided.glances.events + decided.activities.events
    corrected = correct_events(corrections, found, timeline)
    states = _states(decided, corrected.events, ~corrected.unseen, settings)

    minutes = np.unique((states.time_s[states.duration_s > 0] + ROUNDING_S) // 60)
    start_s, end_s = np.append(0, 60 * minutes), np.append(np.inf, 60 * (minutes + 1))
    measures = measures_of(span_totals(states, corrected.events, start_s, end_s, settings, whole_events=True))
    trip, *by_minute = measure_rows(without_time(measures) if video.get("guessed_rate") else measures)

    longest = max(decided.stretches, key=lambda stretch: timeline.durations[stretch.frames].sum())
    conditions = {name: _rounded_median(columns.get(name, np.zeros(0))) for name in CONDITIONS}
    flags = _flags(decided, states, video)
    return Findings(
        signals=decided.signals,
        stretches=[_described(stretch, timeline) for stretch in decided.stretches if len(timeline)],
        states=states,
        events=corrected.events,
        trip=trip,
        minutes=dict(zip(minutes.astype(int).tolist(), by_minute, strict=True)),
        flags=flags,
        summary={"flags": "; ".join(flags)} | trip | longest.calibration.cells() | conditions,
        unmatched=corrected.unmatched,
    )


def decide(columns: Columns, settings: EventSettings, video: Video) -> Decisions:
    signals = signals_from(columns, settings, video)
    stretches = calibrate_trip(signals, settings)
    calibration_flags = _calibration_flags(signals, stretches, settings)
    if (skipped := signals.in_burst).any():  # bursts serve calibration alone
        signals = signals_from(columns, settings, video, ignored=skipped)
        signals = replace(signals, timeline=signals.timeline.without(skipped), frozen=signals.frozen & ~skipped)

    baseline, model = baseline_of(stretches), StateModel(signals, settings)
    face = find_face_states(signals, baseline, model, settings)
    glances = find_glances(signals, baseline, face, model, settings)
    usable = (signals.timeline.durations > 0) & ~signals.frozen & (signals.head | ~signals.small_face)
    activities = _find_activities(columns, signals.timeline, signals.head, usable)
    return Decisions(signals, stretches, calibration_flags, baseline, model, face, glances, activities)


def _states(decided: Decisions, events: list[Event], kept: np.ndarray, settings: EventSettings) -> States:
    """States that agree with the corrected `events`. Frames whose estimates a reviewer rejected are not `kept`."""
    signals, baseline, face, glances = decided.signals, decided.baseline, decided.face, decided.glances
    timeline, looked_for = signals.timeline, decided.activities.seen
    kinds = dict.fromkeys([*KINDS, *looked_for, *sorted({event.kind for event in events})])
    inside = {kind: frames_in(events, kind, len(timeline)) for kind in kinds}
    zone, in_driving_zone = np.full(len(timeline), "", object), np.zeros(len(timeline), bool)
    for event in events:
        if event.kind == EYES_OFF_ROAD and event.zone:
            zone[event.frames], in_driving_zone[event.frames] = event.zone, settings.is_driving_zone(event.zone)

    # An event's frames are part of the time that it is counted over, unless nothing else of its kind can be.
    openness = np.where(kept, face.openness, np.nan)
    closing = inside[BLINK] | inside[LONG_CLOSURE]
    eyes_seen = (np.isfinite(openness) & ~face.looking_down & ~face.unclear) | closing
    eyes_away = inside[EYES_OFF_ROAD] | inside[LONG_CLOSURE]
    has_forward = baseline.forward.seen | baseline.forward_gaze.seen
    glance_seen = ((glances.by_eyes | glances.head_seen) & kept) | (eyes_away & has_forward)
    activities = {
        name: ActivityStates(doing, (looked_for[name] & kept) | doing if name in looked_for else np.zeros_like(doing))
        for name, doing in inside.items()
        if name not in KINDS
    }

    # Lids that meet count for PERCLOS, but not in a yawn, or in a closure that a reviewer rejected.
    excused = inside[YAWN] | face.near_yawn | face.long_closure | face.blinking
    lids_meet = (openness <= settings.shut_share) & eyes_seen & (closing | ~excused)
    head = (signals.pose - baseline.forward).where(kept)
    gaze = glances.gaze.where(kept)
    buffer = attend_buffer(timeline, inside[EYES_OFF_ROAD], in_driving_zone, inside[LONG_CLOSURE], glance_seen)
    return States(
        time_s=timeline.starts,
        duration_s=timeline.durations,
        frozen=signals.frozen,
        eyes_seen=eyes_seen,
        eyes_unclear=face.unclear & kept & ~closing,
        eyes_shut=lids_meet | inside[LONG_CLOSURE],
        shut_probability=np.where(kept, face.shut_probability, np.nan).astype(np.float32),
        blink=inside[BLINK],
        long_closure=inside[LONG_CLOSURE],
        openness=openness.astype(np.float32),
        mouth_seen=(np.isfinite(signals.mouth_gap) & kept) | inside[YAWN],
        yawn=inside[YAWN],
        direction_seen=(glances.head_seen & kept) | (inside[HEAD_OFF_ROAD] & baseline.forward.seen),
        head_off_road=inside[HEAD_OFF_ROAD],
        head_centred=(head.reach() <= settings.road_centre_deg) & ~inside[HEAD_OFF_ROAD],
        head_yaw_from_forward=head.yaw.astype(np.float32),
        head_pitch_from_forward=head.pitch.astype(np.float32),
        glance_seen=glance_seen,
        head_only=glance_seen & ~glances.by_eyes,
        gaze_seen=gaze.seen,
        eyes_off_road=inside[EYES_OFF_ROAD],
        zone=zone,
        gaze_centred=(gaze.reach() <= settings.gaze_centre_deg) & ~inside[EYES_OFF_ROAD],
        gaze_yaw_from_forward=gaze.yaw.astype(np.float32),
        gaze_pitch_from_forward=gaze.pitch.astype(np.float32),
        attend_s=np.where(glance_seen, buffer, np.nan).astype(np.float32),
        time_sharing=time_sharing(timeline, inside[EYES_OFF_ROAD]),
        activities=activities,
    )


def _calibration_flags(signals: Signals, stretches: list[Stretch], settings: EventSettings) -> dict[str, bool]:
    is_given = settings.forward is not None and settings.open_gap is not None
    return {
        "short_clip": signals.trip_s < MIN_STRETCH_S and not is_given,
        WEAK_SAMPLE: is_weakly_sampled(signals, stretches, settings),
        "recalibrated": len(stretches) > 1,
        "no_forward": any(stretch.calibration.forward is None for stretch in stretches),
        "no_open_gap": any(stretch.calibration.open_gap is None for stretch in stretches),
    }


def _flags(decided: Decisions, states: States, video: Video) -> list[str]:
    """What a researcher should know before using the clip's row."""

    def exceeds(frames: np.ndarray, share: float, among: np.ndarray | bool = True) -> bool:
        return bool(states.duration_s @ frames > share * (states.duration_s * among).sum())

    signals = decided.signals
    in_doubt = states.eyes_unclear | (decided.face.doubtful & states.long_closure)
    raised = decided.calibration_flags | {
        "frozen_video": states.frozen.any(),
        "eyes_seldom_seen": exceeds(~states.eyes_seen, 1 / 2),
        "eyes_unclear": exceeds(in_doubt, FLAGGED_UNCLEAR_SHARE, states.eyes_seen | states.eyes_unclear),
        "glances_by_head": exceeds(states.head_only, 1 / 2, states.glance_seen),
        "low_frame_rate": exceeds(states.duration_s > MAX_BLINK_FRAME_S / 2, FLAGGED_SHARE),
        "small_face": exceeds(signals.small_face, FLAGGED_SHARE, signals.head | signals.small_face),
        "second_person": video.get("view", {}).get("second_person"),
        "guessed_rate": video.get("guessed_rate"),
        "epochs_only": video.get("spans"),
    }
    return [flag for flag, is_raised in raised.items() if is_raised]


def _rounded_median(values: np.ndarray) -> float | None:
    known = values[np.isfinite(values)]
    return round(median(known), 2) if len(known) else None


def _described(stretch: Stretch, timeline: Timeline) -> dict[str, float | None]:
    start_s, end_s = float(timeline.starts[stretch.frames][0]), float(timeline.ends[stretch.frames][-1])
    return {"start_s": round(start_s, 4), "end_s": round(end_s, 4), **stretch.calibration.cells()}


# Activities as events, from the log odds of the few frames that the image-text model looked at.
MAX_HEADLESS_S = 30.0  # a hand or a cup hides the face for less than this, so after it the seat may be empty
MAX_PICTURE_S = 1.0  # that one picture counts for, however far off the next is
MIN_EVIDENCE_S = 0.6  # of certain pictures, to make an event: more than one wild picture gives
MIN_EVIDENCE_S_OF = {"drinking": 1.5, "eating": 1.5}  # any hand at the mouth looks like these for a moment
MAX_PAUSE_S = 3.0  # within one event, as a cigarette or a phone keeps leaving the picture
EDGE_S = 0.2  # added at each end, where the moving hand is a blur that the model does not recognise
CALL, IN_HAND = "phone_call", "phone_in_hand"


def _find_activities(columns: Columns, timeline: Timeline, has_head: np.ndarray, usable: np.ndarray) -> FoundActivities:
    """Decides on each activity that has a column of log odds. Only `usable` frames (N,) can count as seen."""
    probabilities = {
        name.removeprefix(LOG_ODDS): probability_of(values) for name, values in columns.items() if LOG_ODDS in name
    }
    if not probabilities:
        return FoundActivities([], {})
    looked = np.isfinite(next(iter(probabilities.values())))
    seen = usable & timeline.near(looked, MAX_LOOK_GAP_S) & timeline.near(has_head, MAX_HEADLESS_S)
    found = FoundActivities([], dict.fromkeys(probabilities, seen))
    if not seen.any():
        return found

    def in_every_frame(values: np.ndarray) -> np.ndarray:
        return np.interp(timeline.starts, timeline.starts[looked], values[looked])

    spacing_s = np.gradient(timeline.starts[looked]) if looked.sum() > 1 else np.zeros(1)
    spacing_s = spacing_s.clip(MAX_PICTURE_S, MAX_LOOK_GAP_S)
    weight = MAX_PICTURE_S / np.interp(timeline.starts, timeline.starts[looked], spacing_s)

    def decide(probability: np.ndarray, min_evidence_s: float = MIN_EVIDENCE_S) -> np.ndarray:
        evidence = np.where(seen, weight * (2 * in_every_frame(probability) - 1), -np.inf)
        doing = timeline.mask(*timeline.widened(*episodes(timeline, evidence, min_evidence_s), EDGE_S))
        return timeline.bridged(doing & seen, MAX_PAUSE_S, across=seen)

    doing = {
        name: decide(values, MIN_EVIDENCE_S_OF.get(name, MIN_EVIDENCE_S)) for name, values in probabilities.items()
    }
    if CALL in doing and IN_HAND in doing:
        # A phone may be plain to see while the way it is held is not, so that neither kind alone would pass.
        call, in_hand = probabilities[CALL], probabilities[IN_HAND]
        probabilities[CALL] = probabilities[IN_HAND] = np.minimum(call + in_hand, 1)
        on_phone = decide(probabilities[CALL])
        at_ear, for_ear_s = np.zeros_like(on_phone), in_every_frame(call - in_hand) * timeline.durations
        for first, stop in zip(*timeline.runs(on_phone), strict=True):
            at_ear[first:stop] = best_path(for_ear_s[first:stop], MIN_EVIDENCE_S, free_ends=True)
        doing[CALL], doing[IN_HAND] = on_phone & at_ear, on_phone & ~at_ear
    for name, probability in probabilities.items():
        first, stop = timeline.runs(doing[name])
        confidence = timeline.mean(first, stop, in_every_frame(probability))
        found.events.extend(events_from_runs(name, timeline, first, stop, confidence))
    return found
