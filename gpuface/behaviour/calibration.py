"""What "forward" and "open" mean for one driver and camera: in each stretch of a trip, or in a pool of clips."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gpuface.behaviour.corrections import correct_events
from gpuface.behaviour.signals import Angles, Direction, Signals, Video, signals_from
from gpuface.behaviour.timeline import Timeline, best_path, median, scatter
from gpuface.behaviour.verdicts import Correction
from gpuface.core.columns import HEAD_BOX, Columns
from gpuface.core.event_settings import EventSettings

MIN_EVIDENCE_S = 0.75  # of frames, for any value to be calibrated
MIN_OPEN_GAP = 0.04  # an eye with a smaller gap may be shut
MIN_OPEN_SHARE = 0.4  # and so may one with less than this share of the trip's widest gaps
PLAINLY_OPEN_LOG_ODDS = -3.5
HEAD_SPREAD_DEG = 7  # a head that faces the road wanders by about this much
GAZE_SPREAD_DEG = 4
GAP_SPREAD = 0.1  # of the open gap
SAME_SPREADS = 1.4  # a value within this many spreads of the usual one is still the usual one
MIN_ROAD_SHARE = 0.15  # of the time, for which even a very distracted driver looks at the road
PLAUSIBLE_DEG = 45  # cameras are seldom further off the driver's line of sight
LONG_ABSENCE_S = 6.0  # from the usual value. One of half this length counts for next to nothing
MIN_STRETCH_S = 30.0  # in the middle of a clip; half of it will do at either end
MAX_LOOK_DOWN_S = 300.0  # a gaze that stays lower for longer is another driver's

BIN_CENTRES = np.linspace(-90, 90, 61)  # of both yaw and pitch
NOWHERE = (np.nan, np.nan)


@dataclass(frozen=True)
class Calibration:
    """A value is None where the clip leaves it ambiguous."""

    forward: Direction | None
    forward_gaze: Direction | None
    glance_limits: Direction | None
    open_gap: float | None

    @property
    def numbers(self) -> np.ndarray:
        """The values of `cells`: six angles, then the gap. NaN stands for None."""
        return np.array(list(self.cells().values()), float)

    def cells(self) -> dict[str, float | None]:
        """The values by their names in summary.csv."""
        directions = {"forward": self.forward, "forward_gaze": self.forward_gaze, "glance_limit": self.glance_limits}
        cells: dict[str, float | None] = {}
        for name, direction in directions.items():
            cells[f"{name}_yaw"], cells[f"{name}_pitch"] = direction or (None, None)
        return cells | {"open_gap": self.open_gap}


@dataclass(frozen=True)
class Samples:
    """Frames as calibration sees them, of one clip or of several."""

    seconds: np.ndarray  # for which each counts
    head: Angles
    gaze: Angles
    eye_gap: np.ndarray

    def __getitem__(self, frames: slice | np.ndarray) -> "Samples":
        return Samples(self.seconds[frames], self.head[frames], self.gaze[frames], self.eye_gap[frames])


def samples_of(signals: Signals, settings: EventSettings) -> Samples:
    """Only plainly awake frames count: a yawning or sleeping head says nothing of the road, or of an open eye."""
    yawning = signals.mouth_gap >= settings.yawn_gap
    # Some eyes never look plainly open, so each limit also goes by the trip's most open frames.
    least_gap = max(MIN_OPEN_GAP, MIN_OPEN_SHARE * _near_highest(signals.eye_gap))
    most_log_odds = np.clip(-_near_highest(-signals.lowered_log_odds) - PLAINLY_OPEN_LOG_ODDS, PLAINLY_OPEN_LOG_ODDS, 0)
    maybe_shut = (signals.eye_gap < least_gap) | (signals.lowered_log_odds > most_log_odds)
    awake = signals.pose.seen & ~yawning & ~maybe_shut
    seconds = signals.timeline.durations * _sample_weights(signals) * awake
    return Samples(seconds, signals.pose, signals.gaze, signals.eye_gap)


def calibrate(samples: Samples, settings: EventSettings) -> Calibration:
    """One calibration for all of `samples`. Values given in `settings` stand as they are."""
    forward = settings.forward or _forward(samples.head, samples.seconds, settings)
    turn = samples.head - (forward or NOWHERE)
    facing_road_s = samples.seconds * (turn.reach(settings.away_limits) < 1)
    forward_gaze = settings.forward_gaze or _usual_direction(samples.gaze, facing_road_s, GAZE_SPREAD_DEG, _road_peak)
    gaze = samples.gaze - (forward_gaze or NOWHERE)
    glance_limits = _glance_limits(gaze, samples.seconds, settings) if forward_gaze else None

    # Lids follow the gaze up and down, so only a level head and gaze show the usual gap.
    tilted = np.fmax(np.abs(turn.pitch), gaze.pitch) > settings.looking_down_deg
    open_gap = settings.open_gap or _open_gap(samples.eye_gap, samples.seconds * ~tilted)
    return Calibration(forward, forward_gaze, glance_limits, open_gap)


def _near_highest(values: np.ndarray) -> float:
    known = values[np.isfinite(values)]
    return float(np.partition(known, rank := len(known) * 49 // 50)[rank]) if len(known) else 0.0


def _open_gap(gaps: np.ndarray, seconds: np.ndarray) -> float | None:
    """The median over time, or None with too little to go by."""
    counted = np.isfinite(gaps) & (seconds > 0)
    return round(median(gaps[counted], seconds[counted]), 3) if seconds[counted].sum() >= MIN_EVIDENCE_S else None


def _glance_limits(gaze: Angles, seconds: np.ndarray, settings: EventSettings) -> Direction:
    """The configured limits, widened as far as the head's where the gaze scatters so much on the road."""
    narrowest = np.array(settings.glance_limits)
    limits = 2 * narrowest
    for _ in range(3):
        on_road = (gaze.reach(tuple(limits)) <= 1) & (seconds > 0)
        spreads = [3 * scatter(angle[on_road], seconds[on_road]) for angle in (gaze.yaw, gaze.pitch)]
        limits = np.clip(spreads, narrowest, np.maximum(narrowest, settings.away_limits))
    return round(float(limits[0]), 1), round(float(limits[1]), 1)


# Directions. `dwell` and `scores` are seconds by (yaw, pitch) in the bins of BIN_CENTRES, and a peak is one bin.
Peak = tuple[int, int]


def _highest_peak(scores: np.ndarray) -> Peak:
    return divmod(int(scores.argmax()), len(BIN_CENTRES))


def _road_peak(scores: np.ndarray) -> Peak:
    """The highest peak, unless a good one stands well above it: drivers dwell on things below the road, not above."""
    highest = _highest_peak(scores)
    by_pitch = np.pad(scores.max(axis=0), 1)
    is_peak = (by_pitch[1:-1] >= by_pitch[:-2]) & (by_pitch[1:-1] > by_pitch[2:])
    is_above = BIN_CENTRES[highest[1]] - SAME_SPREADS * HEAD_SPREAD_DEG > BIN_CENTRES
    above = scores * (is_peak & is_above)
    is_road = above.max() >= max(MIN_ROAD_SHARE * (above.max() + scores[highest]), LONG_ABSENCE_S / 2)
    return _highest_peak(above) if is_road else highest


def _usual_direction(
    angles: Angles, seconds: np.ndarray, spread_deg: float, choose: Callable[[np.ndarray], Peak] = _highest_peak
) -> Direction | None:
    dwell = _dwell(angles, seconds)
    if dwell.sum() < MIN_EVIDENCE_S:
        return None
    return _centre(dwell, choose(_smoothed(dwell, spread_deg)), spread_deg)


def _forward(head: Angles, seconds: np.ndarray, settings: EventSettings) -> Direction | None:
    """The head's usual direction among plausible ones; None if it is implausible itself or has a close rival."""
    dwell = _dwell(head, seconds)
    if dwell.sum() < MIN_EVIDENCE_S:
        return None
    # This is flat around the camera's axis and falls steeply. A long trip outweighs it: nobody looks away for minutes.
    strictness = 1 / (1 + (dwell.sum() / (2 * MIN_STRETCH_S)) ** 2)
    plausible = np.exp(-strictness * (BIN_CENTRES / PLAUSIBLE_DEG) ** 4)
    scores = _smoothed(dwell * np.outer(plausible, plausible), HEAD_SPREAD_DEG)
    peak = _road_peak(scores)
    plausibility = scores[peak] / _smoothed(dwell, HEAD_SPREAD_DEG)[peak]

    from_peak = Angles(BIN_CENTRES[:, None], BIN_CENTRES) - (BIN_CENTRES[peak[0]], BIN_CENTRES[peak[1]])
    is_rival = (from_peak.reach(settings.away_limits) > 1) & (from_peak.pitch < SAME_SPREADS * HEAD_SPREAD_DEG)
    lead = plausibility - scores[is_rival].max(initial=0) / scores[peak]
    return _centre(dwell, peak, HEAD_SPREAD_DEG) if lead >= MIN_ROAD_SHARE else None


def _bins(angles: Angles) -> np.ndarray:
    """The bin of each frame that is seen, as an index into a flattened `dwell`."""
    seen, count = angles.seen, len(BIN_CENTRES)
    degrees = np.stack([angles.yaw[seen], angles.pitch[seen]])
    yaw, pitch = np.rint((degrees + 90) * ((count - 1) / 180)).clip(0, count - 1).astype(np.intp)
    return yaw * count + pitch


def _dwell(angles: Angles, seconds: np.ndarray) -> np.ndarray:
    count = len(BIN_CENTRES)
    return np.bincount(_bins(angles), seconds[angles.seen], count**2).reshape(count, count)


@cache
def _kernel(spread_deg: float) -> np.ndarray:
    return np.exp(-0.5 * (np.subtract.outer(BIN_CENTRES, BIN_CENTRES) / spread_deg) ** 2)


def _smoothed(dwell: np.ndarray, spread_deg: float) -> np.ndarray:
    return _kernel(spread_deg) @ dwell @ _kernel(spread_deg)


def _centre(dwell: np.ndarray, peak: Peak, spread_deg: float) -> Direction:
    near = dwell * np.outer(_kernel(spread_deg)[peak[0]], _kernel(spread_deg)[peak[1]])
    yaw, pitch = (round(float(near.sum(axis) @ BIN_CENTRES / near.sum()), 1) for axis in (1, 0))
    return yaw, pitch


# Stretches. A driver keeps coming back to the road, even when busy with a phone. So a value stays the usual one while
# its absences are short. Whatever fills the long ones, as after a knock to the camera, starts a new stretch.

# This takes some frames and the seconds for which each counts, and says which show their usual value.
ShowsUsual = Callable[[slice, np.ndarray], np.ndarray | None]


class Stretch(NamedTuple):
    frames: slice
    calibration: Calibration


class Baseline(NamedTuple):
    """The calibration that holds in each frame; NaN where there is none."""

    forward: Angles
    forward_gaze: Angles
    glance_limits: Angles
    open_gap: np.ndarray


def calibrate_trip(signals: Signals, settings: EventSettings) -> list[Stretch]:
    """The trip's stretches in order. A new one begins where the usual head direction, gaze or eyelid gap changes."""
    timeline, samples = signals.timeline, samples_of(signals, settings)
    trip = calibrate(samples, settings)
    changes = _changes(samples, signals, settings)
    parts = list(pairwise([0, *changes, len(timeline)]))
    calibrations = [calibrate(samples[first:stop], settings) for first, stop in parts] if changes else [trip]
    stretches: list[Stretch] = []
    for (first, stop), own in zip(parts, calibrations, strict=True):
        if changes and timeline.ends[stop - 1] - timeline.starts[first] <= MAX_LOOK_DOWN_S:
            own = next((other for other in calibrations if _only_looks_down(own, other)), own)
        own = replace(own, open_gap=own.open_gap or trip.open_gap)
        if stretches and _is_same(stretches[-1].calibration, own):
            earlier = stretches.pop()
            first, own = earlier.frames.start, earlier.calibration
        stretches.append(Stretch(slice(first, stop), own))
    return stretches


def baseline_of(stretches: list[Stretch]) -> Baseline:
    cells = np.array([stretch.calibration.numbers for stretch in stretches], np.float32)
    lengths = [stretch.frames.stop - stretch.frames.start for stretch in stretches]
    yaw, pitch, gaze_yaw, gaze_pitch, limit_yaw, limit_pitch, open_gap = np.repeat(cells.T, lengths, axis=1)
    return Baseline(Angles(yaw, pitch), Angles(gaze_yaw, gaze_pitch), Angles(limit_yaw, limit_pitch), open_gap)


def _changes(samples: Samples, signals: Signals, settings: EventSettings) -> list[int]:
    """The frames at which stretches begin, after the first. What the user gave does not change."""
    timeline, durations = signals.timeline, signals.timeline.durations
    if durations.sum() < MIN_STRETCH_S / 2:
        return []
    if signals.in_burst.any():
        epochs_share = durations @ ~signals.in_burst / signals.trip_s
        durations = durations * np.where(signals.in_burst, BURST_PACE, max(epochs_share, MIN_EPOCH_PACE))
    counted = samples.seconds > 0

    def steadied(values: np.ndarray) -> np.ndarray:
        return timeline.average(np.where(counted, values, np.nan), MIN_EVIDENCE_S)

    def of_direction(angles: Angles, spread_deg: float) -> ShowsUsual:
        def shows_usual(frames: slice, seconds: np.ndarray) -> np.ndarray | None:
            usual = _usual_direction(angles[frames], seconds, spread_deg)
            return None if usual is None else (angles[frames] - usual).reach() <= SAME_SPREADS * spread_deg

        return shows_usual

    def shows_usual_gap(frames: slice, seconds: np.ndarray) -> np.ndarray | None:
        usual = _open_gap(gaps[frames], seconds)
        return None if usual is None else np.abs(gaps[frames] / usual - 1) <= SAME_SPREADS * GAP_SPREAD

    whole, found = slice(0, len(timeline)), []
    if not settings.forward:
        found += _split(whole, durations, of_direction(samples.head.where(counted), HEAD_SPREAD_DEG))
    if not (settings.forward or settings.forward_gaze):
        gaze = Angles(steadied(samples.gaze.yaw), steadied(samples.gaze.pitch))
        found += _split(whole, durations, of_direction(gaze, GAZE_SPREAD_DEG))
    if not settings.open_gap:
        gaps = steadied(samples.eye_gap)
        found += _split(whole, durations, shows_usual_gap)

    # Changes that lie close together are one. The head tells the moment best, so its changes came first.
    elapsed_s = durations.cumsum()
    apart_s = MIN_STRETCH_S if signals.in_burst.any() else LONG_ABSENCE_S  # a sample tells moments only roughly
    changes: list[int] = []
    for change in found:
        if (np.abs(elapsed_s[changes] - elapsed_s[change]) > apart_s).all():
            changes.append(change)
    return sorted(changes)


def _split(frames: slice, all_durations: np.ndarray, shows_usual: ShowsUsual) -> list[int]:
    """Cut where the frames pass between their usual value and the one in its long absences, then cut each part."""
    durations = all_durations[frames]

    def absence_s(present: np.ndarray) -> np.ndarray:
        absence = np.cumsum(present)
        return ~present * np.bincount(absence, durations * ~present)[absence]

    def counted_s(absence_s: np.ndarray) -> np.ndarray:
        # Short absences only settle where exactly a change lies.
        return durations * np.interp(absence_s, (LONG_ABSENCE_S / 2, LONG_ABSENCE_S), (0.005, 1))

    if (is_usual := shows_usual(frames, durations)) is None:
        return []
    usual_away_s = absence_s(is_usual)
    cost_s = counted_s(usual_away_s)
    if cost_s.sum() < MIN_STRETCH_S / 2 or (is_rival := shows_usual(frames, cost_s)) is None:
        return []

    # A frame speaks for whichever of the two has been away for less time.
    rival_away_s = absence_s(is_rival)
    longer_s = np.maximum(usual_away_s, rival_away_s)
    preference = (usual_away_s - rival_away_s) / np.where(longer_s > 0, longer_s, 1)
    rival_holds = best_path(preference * counted_s(longer_s), MIN_STRETCH_S, free_ends=True)
    cuts = (frames.start + np.flatnonzero(np.diff(rival_holds)) + 1).tolist()
    parts = map(slice, [frames.start, *cuts], [*cuts, frames.stop]) if cuts else ()
    return cuts + [cut for part in parts for cut in _split(part, all_durations, shows_usual)]


def _only_looks_down(own: Calibration, other: Calibration) -> bool:
    """Whether a stretch is spent on something like a phone. A knocked camera would move head and gaze alike."""
    if not (own.forward and own.forward_gaze and other.forward and other.forward_gaze):
        return False
    gaze_drop_deg, head_drop_deg = own.forward_gaze[1] - other.forward_gaze[1], own.forward[1] - other.forward[1]
    return gaze_drop_deg - max(head_drop_deg, 0) > SAME_SPREADS * HEAD_SPREAD_DEG


def _is_same(one: Calibration, other: Calibration) -> bool:
    tolerances = [GAZE_SPREAD_DEG] * 6 + [GAP_SPREAD * (one.open_gap or 0)]
    return bool(np.isclose(one.numbers, other.numbers, rtol=0, atol=tolerances, equal_nan=True).all())


# `run --epochs` analyses the epochs, and bursts of frames between them. Epochs are often chosen for being unusual.
BURST_WEIGHT = 3  # of a frame, against one in an epoch; more if the epochs would outweigh the bursts by more than this
MAX_EPOCH_EXCESS = 2  # a direction that fills this many times more of the epochs than of the bursts is discounted
# Toward a new stretch a burst counts for more than its length and an epoch for less, so that it takes several of them.
BURST_PACE, MIN_EPOCH_PACE = 2.0, 0.5
RESAMPLES, RESAMPLED_PIECE_S = 16, 10.0
MIN_BURSTS_S = 20.0  # of awake frames in a stretch's bursts, for them to overrule its epochs
MAX_RESAMPLING_DEG = 1.5  # by which a calibration may move with the luck of the sample


def _sample_weights(signals: Signals) -> np.ndarray:
    """Epochs add detail to the thin bursts, but a direction that is common only in them must not become the road."""
    in_burst, durations = signals.in_burst, signals.timeline.durations
    bursts_s, epochs_s = durations @ in_burst, durations @ ~in_burst
    weights = np.ones(len(in_burst))
    if not (bursts_s and epochs_s):
        return weights
    for angles in (signals.pose, signals.gaze):
        of_bursts = _smoothed(_dwell(angles, durations * in_burst), GAZE_SPREAD_DEG) / bursts_s
        of_epochs = _smoothed(_dwell(angles, durations * ~in_burst), GAZE_SPREAD_DEG) / epochs_s
        by_bin = MAX_EPOCH_EXCESS * of_bursts / np.maximum(of_epochs, 1e-12)
        weights[angles.seen] = np.minimum(weights[angles.seen], by_bin.flat[_bins(angles)])

    # No epoch counts for less than its true share of the trip.
    between_s = signals.trip_s - epochs_s
    weighted_s = min(max(BURST_WEIGHT * bursts_s, epochs_s / BURST_WEIGHT), between_s)
    return np.where(in_burst, weighted_s / bursts_s, np.maximum(weights, weighted_s / between_s))


def is_weakly_sampled(signals: Signals, stretches: list[Stretch], settings: EventSettings) -> bool:
    """Whether other bursts and epochs might well have given another calibration."""
    if not signals.in_burst.any():
        return False
    samples, random = samples_of(signals, settings), np.random.default_rng(0)

    def moves_deg(seconds: np.ndarray) -> np.ndarray:
        """How far each stretch's angles move at most if the frames count for these `seconds` instead."""
        reweighted = replace(samples, seconds=seconds)
        moves = [calibrate(reweighted[frames], settings).numbers - own.numbers for frames, own in stretches]
        return np.nanmax(np.abs(moves)[:, :-1], axis=1, initial=0)

    _, piece = np.unique(signals.timeline.starts // RESAMPLED_PIECE_S, return_inverse=True)
    draws = random.exponential(size=(RESAMPLES, piece[-1] + 1))  # the Bayesian bootstrap
    by_luck_deg = np.mean([moves_deg(samples.seconds * draw[piece]) for draw in draws], axis=0)
    # The bootstrap never draws a look that the bursts missed, and thin bursts miss some. The weights then hide it.
    awake_s = signals.timeline.durations * (samples.seconds > 0)
    is_thin = np.array([awake_s[frames] @ signals.in_burst[frames] < MIN_BURSTS_S for frames, _ in stretches])
    by_weights_deg = moves_deg(awake_s) * is_thin
    return bool(max(by_luck_deg.max(), by_weights_deg.max()) > MAX_RESAMPLING_DEG)


# Pools: one calibration for several clips of one vehicle and driver.
CALIBRATED_SETTINGS = ("forward", "forward_gaze", "open_gap")
MAX_SAMPLES = 500  # of a clip's frames, so that a pool's memory grows with its clips and not with their length
OTHER_CAMERA = 1.6  # a head so many heads from where the others sit, or so many times their size, had another camera


class Evidence(NamedTuple):
    """What one clip brings to a pool."""

    samples: Samples
    seat: np.ndarray  # the head's usual x, y and height, in pixels; NaN with no head
    is_recalibrated: bool


class PooledCalibration(NamedTuple):
    calibration: dict[str, Any]  # CALIBRATED_SETTINGS, to lay over the settings of each clip that is not left out
    left_out: dict[str, str]  # the reason, by clip name


def clip_evidence(
    columns: Columns, settings: EventSettings, corrections: Sequence[Correction], video: Video
) -> Evidence:
    rejected = correct_events(corrections, [], Timeline(columns["time_s"])).unseen
    signals = signals_from(columns, settings, video, ignored=rejected)
    samples = samples_of(signals, settings)
    counted = np.flatnonzero(samples.seconds)
    step = len(counted) // MAX_SAMPLES + 1
    thinned = replace(samples[counted[::step]], seconds=step * samples.seconds[counted[::step]])
    has_seat = len(counted) and all(name in columns for name in HEAD_BOX)
    x, y, width, height = (np.median(columns[name][counted]) if has_seat else np.nan for name in HEAD_BOX)
    seat = np.array([x + width / 2, y + height / 2, height])
    return Evidence(thinned, seat, len(calibrate_trip(signals, settings)) > 1)


def pool(evidence: Mapping[str, Evidence], settings: EventSettings) -> PooledCalibration:
    """`evidence` is by clip name. Values given in `settings` stand as they are."""
    left_out = {name: "its calibration changes part way" for name, clip in evidence.items() if clip.is_recalibrated}

    def members() -> dict[str, Evidence]:
        return {name: clip for name, clip in evidence.items() if name not in left_out}

    if seated := {name: clip for name, clip in members().items() if clip.seat[2] > 0}:
        seats = np.array([clip.seat for clip in seated.values()])
        seconds = [clip.samples.seconds.sum() for clip in seated.values()]
        middle = np.quantile(seats, 0.5, axis=0, weights=seconds, method="inverted_cdf")
        usual_x, usual_y, usual_size = seats[np.abs(seats - middle).sum(axis=1).argmin()]
        for name, (x, y, size) in zip(seated, seats, strict=True):
            if max(max(np.hypot(x - usual_x, y - usual_y), size) / usual_size, usual_size / size) > OTHER_CAMERA:
                left_out[name] = "the head has another place or size in the picture"

    forward = None if settings.forward else _calibrate_together(list(members().values()), settings).forward
    for name, (samples, _, _) in members().items():
        # A short clip may well be one look from start to end.
        if forward and samples.seconds.sum() > LONG_ABSENCE_S:
            facing = (samples.head - forward).reach() <= 2 * HEAD_SPREAD_DEG
            if samples.seconds[facing].sum() < MIN_ROAD_SHARE * samples.seconds.sum():
                left_out[name] = "the head hardly ever faces the way that it does in the other clips"

    together = _calibrate_together(list(members().values()), settings)
    return PooledCalibration({name: getattr(together, name) for name in CALIBRATED_SETTINGS}, left_out)


def _calibrate_together(clips: list[Evidence], settings: EventSettings) -> Calibration:
    arrays = [
        [one.seconds, one.head.yaw, one.head.pitch, one.gaze.yaw, one.gaze.pitch, one.eye_gap] for one, *_ in clips
    ]
    seconds, yaw, pitch, gaze_yaw, gaze_pitch, eye_gap = np.hstack([np.zeros((6, 0)), *arrays])
    return calibrate(Samples(seconds, Angles(yaw, pitch), Angles(gaze_yaw, gaze_pitch), eye_gap), settings)
