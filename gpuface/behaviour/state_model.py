"""The fitted model that tells open eyes, blinks, closures, looking down and yawns apart.

It answers a few questions, each by a logistic regression whose weights are in `state_model.toml`. Two are asked of each
frame: is this a yawn, and are the lids down? Viterbi's algorithm joins those answers into spells. Each long spell of
lids down is then judged whole, by its length too, as a closure or a look down, and each brief dip as a blink or not.
`fitting` learns the weights from a coder's events. Evidence is scaled to about 1, so that one prior suits all weights.
"""

from typing import NamedTuple

import numpy as np

from gpuface.behaviour.calibration import MIN_OPEN_GAP, MIN_OPEN_SHARE, Baseline
from gpuface.behaviour.signals import MAX_LOST_FACE_S, Angles, Signals, probability
from gpuface.behaviour.states import BLINK, LONG_CLOSURE, YAWN, Event, events_from_runs
from gpuface.behaviour.timeline import (
    MAX_BLINK_FRAME_S,
    ROUNDING_S,
    Runs,
    Timeline,
    episodes,
    extremes,
    median,
    scatter,
)
from gpuface.core.event_settings import EventSettings, shipped_weights

BY_GAP = "_by_gap"  # ends the name of a question's weights for tables that lack the eye reader's log odds
SWITCH_COST = 0.3  # in seconds times log odds: what a spell must add up to, and what it takes to break one
MAYBE = 1.5  # log odds within this of even leave room for doubt
MAX_LOG_ODDS = 6.0
AROUND_S = 0.5  # evidence is also averaged over this
LID_TRAVEL_S = 0.2  # a blink's shut frames have open ones this long before and after
MIN_DIP_SCATTERS = 4  # standard deviations by which a blink stands out
YAWN_MARGIN_S = 1.0  # the eyes shut and the chin rises a little before the mouth opens, and come back after it
MAX_YAWN_S = 12.0  # a mouth that hangs open for longer is a sleeper's

Evidence = dict[str, np.ndarray]  # by name, a value for each frame or each candidate


class StateModel:
    """The weights for one clip. For fitting, it keeps each question's weights' name, evidence and candidates."""

    def __init__(self, signals: Signals, settings: EventSettings) -> None:
        self._weights = {name: own | settings.states.get(name, {}) for name, own in shipped_weights().items()}
        self._suffix = "" if np.isfinite(signals.down_log_odds).any() else BY_GAP
        self.asked: dict[str, tuple[str, Evidence, Runs | None]] = {}

    def log_odds(self, question: str, evidence: Evidence, runs: Runs | None = None) -> np.ndarray:
        """The answer for each frame, or for each of the `runs`. It is NaN where any evidence is."""
        name = question + self._suffix if question + self._suffix in self._weights else question
        self.asked.setdefault(question, (name, evidence, runs))
        weights = self._weights[name]
        return np.asarray(weights["bias"] + sum(weights[key] * evidence[key] for key in weights if key != "bias"))


class FaceStates(NamedTuple):
    """What the eyes and the mouth do. Each array has a value per frame."""

    events: list[Event]
    openness: np.ndarray  # the eyelid gap as a share of the open gap
    shut_probability: np.ndarray
    yawning: np.ndarray
    near_yawn: np.ndarray  # in a yawn, or within YAWN_MARGIN_S of one
    blinking: np.ndarray
    long_closure: np.ndarray
    doubtful: np.ndarray  # in a long closure that may well be a look down
    unclear: np.ndarray  # in a spell that was nearly taken for a closure
    looking_down: np.ndarray  # lowered lids hide eyes that look down or aside


def find_face_states(signals: Signals, baseline: Baseline, model: StateModel, settings: EventSettings) -> FaceStates:
    timeline = signals.timeline
    # What is shut against a narrow eye is shut for any driver.
    open_gap = np.nan_to_num(baseline.open_gap, nan=1.5 * MIN_OPEN_GAP)
    openness = signals.eye_gap / open_gap
    evidence = _eye_evidence(signals, baseline, open_gap, settings)

    def spells_of(log_odds: np.ndarray, barred: np.ndarray, min_s: float) -> tuple[Runs, np.ndarray]:
        """The spells of "maybe" that last over `min_s`, and the log odds of each one's surest half second."""
        maybe = np.nan_to_num(log_odds + MAYBE, nan=-MAYBE / 2)
        first, stop = episodes(timeline, np.where(barred | ~signals.head, -np.inf, maybe), SWITCH_COST)
        # At a low frame rate, two shut frames may be two blinks.
        spells = _chosen((first, stop), (timeline.seconds(first, stop) > min_s) & (stop - first > 2))
        return spells, extremes(np.fmax, timeline.average(log_odds, AROUND_S), *spells)

    mouth = model.log_odds(YAWN, _mouth_evidence(signals, evidence, settings))
    gapes, yawn = spells_of(mouth, ~signals.head, settings.yawn_s - ROUNDING_S)
    is_yawn = (yawn > 0) & (timeline.seconds(*gapes) <= max(MAX_YAWN_S, 2 * settings.yawn_s))
    yawns = _chosen(gapes, is_yawn)
    yawning = timeline.mask(*yawns)
    near_yawn = timeline.near(yawning, YAWN_MARGIN_S)

    lids_down = model.log_odds("lids_down", evidence | {"yawning": near_yawn})
    spells, surest = spells_of(lids_down, near_yawn, settings.long_closure_s + ROUNDING_S)
    of_spells = _spell_evidence(signals, evidence, spells, settings) | {"surest": np.fmin(surest / 2, MAYBE)}
    # However the head moves, a closure needs lids that are down at some time.
    closure = np.minimum(model.log_odds(LONG_CLOSURE, of_spells, spells), 2 * surest + MAYBE / 2)
    # In the dark a nod and a look down are much alike, so a closure that rests on darkness alone is in doubt.
    lit = {"bright_darting": of_spells["darting"], "bright_away": of_spells["away"], "dim_sinking": 0 * surest}
    by_day = model.log_odds(LONG_CLOSURE, of_spells | lit)
    is_closure, is_long = closure > 0, timeline.seconds(*spells) >= 2 * AROUND_S
    is_doubtful = is_closure & is_long & ((closure < MAYBE) | (by_day < 0))
    is_unclear = ~is_closure & is_long & (closure > -MAYBE / 2)
    is_look = ~is_closure & (model.log_odds("looking_down", of_spells, spells) > 0)
    long_closure, doubtful, unclear, looking_down = (
        timeline.mask(*_chosen(spells, is_it)) for is_it in (is_closure, is_doubtful, is_unclear, is_look)
    )

    taken = yawning | long_closure | looking_down | unclear
    blinks, blink = _blinks(signals, evidence, taken, model, settings)
    events = events_from_runs(YAWN, timeline, *yawns, probability(yawn[is_yawn]))
    events += events_from_runs(LONG_CLOSURE, timeline, *_chosen(spells, is_closure), probability(closure[is_closure]))
    events += events_from_runs(BLINK, timeline, *blinks, probability(blink))

    # Inside a spell or a blink, the whole of it bears on each frame.
    whole = probability(np.fmax(timeline.by_frame(*spells, closure), timeline.by_frame(*blinks, blink)))
    blinking = timeline.mask(*blinks)
    steady = np.nan_to_num(timeline.average(lids_down, AROUND_S), nan=MAYBE)
    in_blink = lids_down + MAYBE * (1 - evidence["dimness"])  # in the dark, a brief dip is often noise
    in_whole = np.minimum(whole, probability(np.where(blinking, in_blink, steady + MAYBE / 2)))
    shut = np.where(np.isnan(whole) | (np.isnan(lids_down) & ~long_closure), probability(lids_down), in_whole)
    return FaceStates(
        events, openness, shut, yawning, near_yawn, blinking, long_closure, doubtful, unclear, looking_down
    )


def _chosen(runs: Runs, is_chosen: np.ndarray) -> Runs:
    return runs[0][is_chosen], runs[1][is_chosen]


def _eye_evidence(signals: Signals, baseline: Baseline, open_gap: np.ndarray, settings: EventSettings) -> Evidence:
    timeline, posed = signals.timeline, signals.pose.seen
    turn = signals.pose - baseline.forward
    if posed.any() and not baseline.forward.seen.all():
        usual = median(signals.pose.yaw[posed]), median(signals.pose.pitch[posed])
        turn = turn.where(baseline.forward.seen, signals.pose - usual)

    closed = 1 - np.minimum(signals.eye_gap / open_gap, 1)
    narrow = np.where(np.isnan(signals.raw_gap), closed, 1 - np.minimum(signals.raw_gap / open_gap, 1))
    lowered = np.clip(signals.lowered_log_odds / MAX_LOG_ODDS, -1, 1)
    plainest = lowered if np.isfinite(signals.down_log_odds).any() else closed
    sinking = np.clip(timeline.average(turn.pitch, AROUND_S) / settings.looking_down_deg, -1, 1)
    dimness = np.nan_to_num(signals.dimness)
    plain_view = (1 - dimness) * (1 - signals.glasses)  # in the dark or behind a rim, shut eyes look cast down too
    before, after = timeline.shifted(plainest, -LID_TRAVEL_S), timeline.shifted(plainest, LID_TRAVEL_S)
    briefly = np.fmax(plainest - np.maximum(before, after), 0)
    return {
        "open_gap": open_gap,
        "closed": closed,
        "narrow": narrow,
        "narrow_around": timeline.average(narrow, AROUND_S),
        "lowered": lowered,
        "briefly": briefly,
        "dim_briefly": dimness * briefly,
        "cast_down": 2 * probability(signals.lowered_log_odds) * np.tanh(signals.down_log_odds / 2) * plain_view,
        "away": np.minimum(Angles(turn.yaw, np.fmax(turn.pitch, 0)).reach(settings.away_limits), 2),
        "sinking": sinking,
        "turning": np.minimum(np.abs(turn.yaw) / settings.away_yaw_deg, 2),
        "dimness": dimness,
        "dim_sinking": dimness * sinking,
    }


def _spell_evidence(signals: Signals, frames: Evidence, spells: Runs, settings: EventSettings) -> Evidence:
    """In a look the head darts off as the lids fall. A sleeper's lids fall first, and stay down."""
    timeline, first = signals.timeline, spells[0]
    names = ("cast_down", "sinking", "turning", "away", "dimness", "dim_sinking")
    evidence = {name: timeline.mean(*spells, frames[name]) for name in names}
    earlier, later = timeline.widened(first, first + 1, LID_TRAVEL_S + AROUND_S / 4)
    at_onset = signals.pose.mean(timeline, first + 1, later)
    dart = at_onset - signals.pose.mean(timeline, earlier, first + 1)
    evidence["darting"] = np.minimum(2 * np.hypot(dart.yaw, np.fmax(dart.pitch, 0)) / settings.looking_down_deg, 2)
    nod_deg = timeline.mean(*spells, signals.pose.pitch) - at_onset.pitch
    evidence["nodding"] = np.clip(2 * nod_deg / settings.looking_down_deg, -1, 1)
    evidence |= {f"bright_{name}": (1 - evidence["dimness"]) * evidence[name] for name in ("darting", "away")}
    evidence["lasting"] = np.clip(3 * timeline.seconds(*spells) / MAX_LOST_FACE_S - 1, 0, 3)
    return {name: np.nan_to_num(values) for name, values in evidence.items()}


def _mouth_evidence(signals: Signals, eyes: Evidence, settings: EventSettings) -> Evidence:
    timeline = signals.timeline
    width = np.minimum(signals.mouth_gap / settings.yawn_gap, 1.5)
    bobbing = np.abs(width - timeline.shifted(width, -LID_TRAVEL_S / 2))  # as in talk and laughter

    # Behind a hand for a few seconds, the mouth is taken to be as wide as it was seen on either side.
    first, stop = timeline.runs(signals.head & np.isnan(width))
    is_brief = timeline.seconds(first, stop) <= MAX_YAWN_S / 2
    first, stop = first[is_brief], stop[is_brief]
    widest = np.nan_to_num(extremes(np.fmax, width, *timeline.widened(first, stop, AROUND_S)))
    covered = timeline.mask(first, stop)
    width = np.where(covered, timeline.by_frame(first, stop, widest), width)
    # A mouth that only began to open there is yawning if the eyes join in, unless the head nods off.
    joining_in = np.minimum(4 * widest, 1) * timeline.mean(first, stop, eyes["closed"])
    return {
        "mouth": width,
        "mouth_around": timeline.average(width, 2 * AROUND_S),
        "mouth_closed_eyes": np.minimum(width, 1) * np.nan_to_num(eyes["narrow_around"]),
        "bobbing": np.nan_to_num(4 * timeline.average(bobbing, 2 * AROUND_S)) * ~covered,
        "covered_closed": np.nan_to_num(timeline.by_frame(first, stop, 2 * joining_in)),
        "covered_sinking": covered * np.fmax(2 * eyes["sinking"] - 1, 0),
    }


def _blinks(
    signals: Signals, eyes: Evidence, taken: np.ndarray, model: StateModel, settings: EventSettings
) -> tuple[Runs, np.ndarray]:
    """The blinks and their log odds. A candidate is a brief dip of the gap that touches no `taken` frame."""
    timeline, gap, visible = signals.timeline, signals.eye_gap, np.isfinite(signals.eye_gap)
    level = _open_level(timeline, gap).clip(min=MIN_OPEN_SHARE * eyes["open_gap"])
    # Glare, gaze and noise move the gap too. The more they do in this clip, the deeper a dip must be.
    noise = MIN_DIP_SCATTERS * scatter((level - gap)[visible])
    dipped = gap < np.minimum(settings.blink_share * level, np.maximum(level - noise, level / 2))
    dipped = timeline.bridged(dipped, LID_TRAVEL_S, across=signals.head & ~visible)
    dips = timeline.runs(dipped & (timeline.durations <= MAX_BLINK_FRAME_S))
    is_brief = timeline.seconds(*dips) <= settings.long_closure_s + LID_TRAVEL_S
    # With no open eye on either side, it may be a glimpse of a longer closure.
    is_free = np.logical_or(*timeline.edges(visible, *dips, False)) & (timeline.seconds(*dips, taken) == 0)
    first, stop = dips = _chosen(dips, is_brief & is_free)

    earlier, later = timeline.widened(first, stop, LID_TRAVEL_S)
    reopened = np.fmin(extremes(np.fmax, gap, earlier, first), extremes(np.fmax, gap, stop, later))
    lowest = extremes(np.fmin, gap / level, *dips)
    evidence = {
        "depth": 1 - lowest,
        "briefly": extremes(np.fmax, eyes["briefly"], *dips),
        "lingering": lowest * timeline.seconds(*dips) / LID_TRAVEL_S,
        "noisy": np.minimum(noise * AROUND_S / timeline.seconds(*dips, np.nan_to_num(level - gap)), 20) / 2,
    }
    log_odds = model.log_odds(BLINK, evidence, dips)
    is_blink = (log_odds > 0) & ~(extremes(np.fmin, gap, *dips) > settings.blink_share * reopened)
    return _chosen(dips, is_blink), log_odds[is_blink]


def _open_level(timeline: Timeline, gap: np.ndarray) -> np.ndarray:
    """The usual gap in the second before each frame or after it, whichever is lower.

    So lids that sink and stay down do not blink. A grid of seen time makes it cost the same at any frame rate.
    """
    visible, steps = np.isfinite(gap), 10
    if not visible.any():
        return gap
    clock = np.cumsum(timeline.durations * visible)
    grid = np.arange(0, clock[-1] + 1 / steps, 1 / steps)
    samples = np.pad(np.interp(grid, clock[visible], gap[visible]), steps, mode="reflect")
    upper_third = np.sort(np.lib.stride_tricks.sliding_window_view(samples, steps))[:, 2 * steps // 3]
    before, after = upper_third[: len(grid)], upper_third[-len(grid) :]
    return np.interp(clock, grid, np.minimum(before, after))
