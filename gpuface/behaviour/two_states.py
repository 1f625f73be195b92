"""The one model over time that every decision uses: a hidden Markov model with two states, off and on.

Each frame gives evidence for "on", such as log odds, which counts for as long as the frame lasts. Changing state has
a price, so the best path holds an episode only if the evidence in it adds up to `min_evidence_s`, and breaks one only
where the evidence against does. As all of it is in seconds, the frame rate does not matter.
"""

import numpy as np

from gpuface.behaviour.timeline import Runs, Timeline

TIE_S = 1e-6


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
