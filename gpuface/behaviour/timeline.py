"""Frames as stretches of time, so that rules are written in seconds and hold at any frame rate.

Decisions over time use one hidden Markov model, with the states off and on. Each frame gives evidence for "on", such as
log odds, which counts for as long as the frame lasts. Changing state has a price, so the best path holds an episode
only if the evidence in it adds up to `min_evidence_s`, and breaks one only where the evidence against does.
"""

from copy import copy

import numpy as np

LONE_FRAME_S = 1 / 15  # a clip of one frame has no interval to measure
MIN_MISSING_S = 0.15  # a shorter interval is never missing video
MAX_FRAME_S = 2.0  # and a longer one always is
MISSING_RATIO = 2.5  # of the intervals nearby
MAX_BLINK_FRAME_S = 0.21  # below 5 frames a second, most blinks fall between frames
ROUNDING_S = 1e-4  # so that fifteen frames at 30 a second are not "over 0.5 s"
TIE_S = 1e-6  # evidence this close to a limit has reached it

Runs = tuple[np.ndarray, np.ndarray]  # `first` and `stop`


class Timeline:
    """A frame lasts until the next one, or for a usual interval where video is missing after it.

    A run is a stretch of frames, `first` up to but not including `stop`, that never spans missing video.
    """

    def __init__(self, times: np.ndarray) -> None:
        self.starts = np.maximum.accumulate(np.asarray(times, np.float64))
        steps = np.diff(self.starts)
        usual = min(median(steps), MAX_FRAME_S) if len(steps) else LONE_FRAME_S
        # Against its neighbours and not the whole clip, since phones lower their frame rate in the dark.
        padded = np.concatenate([[usual] * 2, steps, [usual] * 2])
        pairs = np.minimum(padded[:-1], padded[1:])
        nearby = np.maximum(pairs[: len(steps)], pairs[3:])
        missing = steps > np.clip(MISSING_RATIO * nearby, MIN_MISSING_S, MAX_FRAME_S)
        self.joined = ~missing  # (N-1,) whether each frame runs straight into the next
        steps = np.where(missing, np.minimum(nearby, usual), steps)
        self.durations = np.append(steps, usual)[: len(self.starts)]
        self.ends = self.starts + self.durations
        self._windows: dict[float, Runs] = {}

    def without(self, skipped: np.ndarray) -> "Timeline":
        """The same frames, of which the `skipped` ones take no time and join no others."""
        timeline = copy(self)
        timeline.durations = self.durations * ~skipped
        timeline.ends = self.starts + timeline.durations
        timeline.joined = self.joined & ~skipped[:-1] & ~skipped[1:]
        return timeline

    def __len__(self) -> int:
        return len(self.starts)

    def runs(self, mask: np.ndarray, cut: np.ndarray | None = None) -> Runs:
        """`first` and `stop` of each run of true frames. `cut` (N-1,) ends a run after the frames that it marks."""
        return runs(mask, self.joined if cut is None else self.joined & ~cut)

    def seconds(self, first: np.ndarray, stop: np.ndarray, where: np.ndarray | None = None) -> np.ndarray:
        """Length of each run, or its integral of `where`."""
        if where is None:
            return self.ends[stop - 1] - self.starts[first]
        if not len(first):
            return np.zeros(0)
        totals = np.concatenate([[0], np.cumsum(self.durations * where)])
        return totals[stop] - totals[first]

    def mean(self, first: np.ndarray, stop: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Each run's mean over time of the values that are not NaN; NaN if all are."""
        known = np.isfinite(values)
        known_s = self.seconds(first, stop, known)
        return self.seconds(first, stop, np.where(known, values, 0)) / np.where(known_s > 0, known_s, np.nan)

    def average(self, values: np.ndarray, window_s: float) -> np.ndarray:
        """The mean of the values around each frame."""
        if window_s not in self._windows:
            first = np.searchsorted(self.starts, self.starts - window_s / 2)
            self._windows[window_s] = first, np.searchsorted(self.starts, self.starts + window_s / 2, "right")
        return self.mean(*self._windows[window_s], values)

    def shifted(self, values: np.ndarray, offset_s: float) -> np.ndarray:
        """The value at `offset_s` from each frame."""
        return np.interp(self.starts + offset_s, self.starts, values) if len(self) else values

    def widened(self, first: np.ndarray, stop: np.ndarray, margin_s: float) -> Runs:
        """Each run with the frames that lie wholly within `margin_s` of it."""
        earliest = self.starts[first] - margin_s - ROUNDING_S
        latest = self.ends[stop - 1] + margin_s + ROUNDING_S
        return np.searchsorted(self.starts, earliest), np.searchsorted(self.ends, latest, "right")

    def mask(self, first: np.ndarray, stop: np.ndarray) -> np.ndarray:
        """Which frames lie in a run."""
        edges = np.bincount(first, minlength=len(self) + 1) - np.bincount(stop, minlength=len(self) + 1)
        return edges.cumsum()[:-1] > 0

    def near(self, marked: np.ndarray, reach_s: float) -> np.ndarray:
        """Which frames lie within `reach_s` of a marked one."""
        return self.mask(*self.widened(*self.runs(marked), reach_s))

    def by_frame(self, first: np.ndarray, stop: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Each run's value in all of its frames, and NaN outside the runs."""
        spread = np.full(len(self), np.nan)
        spread[self.mask(first, stop)] = np.repeat(values, stop - first)
        return spread

    def edges(self, values: np.ndarray, first: np.ndarray, stop: np.ndarray, missing: float) -> list[np.ndarray]:
        """The values just before and just after each run; `missing` where there is no video."""
        before = np.concatenate([[missing], np.where(self.joined, values[:-1], missing)])
        after = np.concatenate([np.where(self.joined, values[1:], missing), [missing]])
        return [before[first], after[stop - 1]]

    def bridged(self, mask: np.ndarray, longest_s: float, across: np.ndarray | None = None) -> np.ndarray:
        """`mask` with its brief interruptions filled; with `across`, only those made of such frames."""
        first, stop = self.runs(~mask if across is None else across & ~mask)
        before, after = self.edges(mask, first, stop, False)
        fill = before & after & (self.seconds(first, stop) <= longest_s + ROUNDING_S)
        return mask | self.mask(first[fill], stop[fill])


def runs(mask: np.ndarray, joined: np.ndarray | bool = True) -> Runs:
    """`first` and `stop` of each run of true frames. A run also ends at a frame that is not `joined` to the next."""
    continues = mask[:-1] & mask[1:] & joined
    opens, closes = mask.copy(), mask.copy()
    opens[1:] &= ~continues
    closes[:-1] &= ~continues
    return opens.nonzero()[0], closes.nonzero()[0] + 1


def median(values: np.ndarray, weights: np.ndarray | None = None) -> float:
    """The upper median. NumPy's own spends longer on checks than a short clip's data takes."""
    if weights is None or weights.max() < 2 * weights.min():
        return float(np.partition(values, len(values) // 2)[len(values) // 2])
    order = np.argsort(values)
    below = weights[order].cumsum()
    return float(values[order[np.searchsorted(below, below[-1] / 2)]])


def scatter(deviations: np.ndarray, weights: np.ndarray | None = None) -> float:
    """The standard deviation about 0, taken from the median so that outliers do not count."""
    return 1.483 * median(np.abs(deviations), weights) if len(deviations) else 0.0


def extremes(extreme: np.ufunc, values: np.ndarray, first: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """`np.fmin` or `np.fmax` of each `values[first:stop]`; NaN for an empty range."""
    # `reduceat` also visits what lies between ranges, which in this order is each value once at most.
    order = np.argsort(first)
    bounds = np.stack([first[order], stop[order]], axis=1).ravel()
    found = np.empty(len(first))
    found[order] = extreme.reduceat(np.append(values, np.nan), bounds)[::2]
    return np.where(stop > first, found, np.nan)


def episodes(timeline: Timeline, evidence: np.ndarray, min_evidence_s: float) -> Runs:
    """`first` and `stop` of each run of "on". Evidence of -inf forces "off", and so does missing video."""
    seconds = np.maximum(evidence * np.maximum(timeline.durations, TIE_S), -min_evidence_s)
    after_missing = np.flatnonzero(~timeline.joined) + 1
    is_on = best_path(np.insert(seconds, after_missing, -min_evidence_s), min_evidence_s)
    return timeline.runs(np.delete(is_on, after_missing + np.arange(len(after_missing))))


def best_path(evidence_s: np.ndarray, min_evidence_s: float, free_ends: bool = False) -> np.ndarray:
    """Which steps are "on", by Viterbi's algorithm. The path begins and ends "off" unless its ends are free.

    With two states, the forward pass is a clamped running sum: the lead of the best path that is now "on". At either
    limit the state is settled whatever follows, and the backward pass gives it to the unsettled steps before.
    """
    if not len(evidence_s):
        return np.zeros(0, bool)
    lead = clamped_sum(evidence_s, min_evidence_s, start=min_evidence_s / 2 if free_ends else 0)
    is_on = lead >= min_evidence_s - TIE_S
    settled = is_on | (lead <= TIE_S)
    is_on[-1] |= free_ends and lead[-1] > min_evidence_s / 2
    settled[-1] = True
    steps = np.flatnonzero(settled)
    return np.repeat(is_on[steps], np.diff(steps, prepend=-1))


def clamped_sum(changes: np.ndarray, limit: float, start: float) -> np.ndarray:
    """A running sum that is held between 0 and `limit`."""
    if not len(changes):
        return np.zeros(0)
    # Within a run of one sign the sum moves one way, so only the level at each run's start needs a loop.
    rising = changes > 0
    first = np.flatnonzero(np.append(True, rising[1:] != rising[:-1]))
    level, levels = start, [start]
    for change in np.add.reduceat(changes, first)[:-1].tolist():
        level += change
        levels.append(level := 0 if level < 0 else limit if level > limit else level)
    total = changes.cumsum()
    total_before = total[first] - changes[first]
    offsets = np.repeat(levels - total_before, np.diff(first, append=len(changes)))
    return np.clip(total + offsets, 0, limit)
