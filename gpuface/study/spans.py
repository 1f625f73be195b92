"""Stretches of a clip's time, with the set arithmetic that says which time was coded, and the pairing of events."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuface.behaviour.states import States
from gpuface.behaviour.timeline import ROUNDING_S, runs

PIECE_SLACK = 1e-4  # of a piece's length, so that a rounded time makes no further piece


@dataclass(frozen=True)
class Spans:
    """Spans in seconds, in the order of their starts. Each holds its start but not its end."""

    starts: np.ndarray
    ends: np.ndarray
    labels: np.ndarray  # of str: a glance's zone, or ""

    @classmethod
    def of(cls, rows: Iterable[Sequence[Any]]) -> "Spans":
        """From (start, end) or (start, end, label), in any order."""
        ordered = sorted((*row, "")[:3] for row in rows)
        starts, ends, labels = np.array(ordered, object).reshape(-1, 3).T
        return cls(starts.astype(float), ends.astype(float), labels)

    @classmethod
    def between(cls, starts: np.ndarray, ends: np.ndarray) -> "Spans":
        return cls(starts, ends, np.full(len(starts), "", object))

    @classmethod
    def of_frames(cls, states: States, chosen: np.ndarray) -> "Spans":
        """The runs of chosen frames. Missing video ends a run."""
        frame_ends = states.time_s + states.duration_s
        first, stop = runs(chosen, joined=states.time_s[1:] <= frame_ends[:-1] + ROUNDING_S)
        return cls.between(states.time_s[first], frame_ends[stop - 1])

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, chosen: np.ndarray) -> "Spans":
        return Spans(self.starts[chosen], self.ends[chosen], self.labels[chosen])

    @property
    def durations(self) -> np.ndarray:
        return self.ends - self.starts

    def pairs(self) -> list[tuple[float, float]]:
        return list(zip(self.starts.tolist(), self.ends.tolist(), strict=True))

    def covers(self, times: np.ndarray) -> np.ndarray:
        """Whether each time lies in any span."""
        started = self.starts.searchsorted(times, "right")
        ended = np.sort(self.ends).searchsorted(times, "right")
        return started > ended

    def touches(self, other: "Spans") -> np.ndarray:
        """Whether each of these spans shares some time with the others."""
        started = np.searchsorted(other.starts, self.ends, "left")
        ended = np.searchsorted(np.sort(other.ends), self.starts, "right")
        return started > ended

    def labels_at(self, times: np.ndarray, elsewhere: str) -> np.ndarray:
        labels = np.full(len(times), elsewhere, object)
        covered = self.covers(times)
        labels[covered] = self.labels[np.searchsorted(self.starts, times[covered], "right") - 1]
        return labels

    def union(self, other: "Spans") -> "Spans":
        return self._combine(other, np.logical_or)

    def intersection(self, other: "Spans") -> "Spans":
        return self._combine(other, np.logical_and)

    def without(self, other: "Spans") -> "Spans":
        return self._combine(other, lambda mine, theirs: mine & ~theirs)

    def _combine(self, other: "Spans", keep: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> "Spans":
        """The result's spans neither overlap nor meet."""
        edges = np.unique(np.concatenate([self.starts, self.ends, other.starts, other.ends]))
        kept_from_edge = keep(self.covers(edges), other.covers(edges))
        changes = edges[np.diff(kept_from_edge, prepend=False)]
        return Spans.between(changes[0::2], changes[1::2])

    def bridged(self, max_gap_s: float) -> "Spans":
        """Joined across brief gaps."""
        joined = self.union(NO_SPANS)
        gaps = Spans.between(joined.ends[:-1], joined.starts[1:])
        return joined.union(gaps[gaps.durations <= max_gap_s])

    def seconds_in(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """How much of each of these stretches the spans cover."""
        joined = self.union(NO_SPANS)
        if not len(joined):
            return np.zeros(len(starts))
        by_end = joined.durations.cumsum()
        edges = np.stack([joined.starts, joined.ends], axis=1).ravel()
        covered_by_edge = np.stack([by_end - joined.durations, by_end], axis=1).ravel()
        return np.interp(ends, edges, covered_by_edge) - np.interp(starts, edges, covered_by_edge)

    def in_pieces(self, max_s: float) -> "Spans":
        """Each span cut into equal pieces of at most `max_s`."""
        rows: list[tuple[float, float]] = []
        for start, end in self.pairs():
            edges = np.linspace(start, end, math.ceil((end - start) / max_s - PIECE_SLACK) + 1)
            rows += itertools.pairwise(edges.tolist())
        return Spans.of(rows)


NO_SPANS = Spans.of([])


def match_events(reference: Spans, rated: Spans) -> list[tuple[int, int]]:
    """Pair the indices of events that overlap. Each is in one pair at most, and longer overlaps are paired first."""
    firsts = np.searchsorted(np.maximum.accumulate(rated.ends), reference.starts, "right")
    stops = np.searchsorted(rated.starts, reference.ends, "left")
    candidates = []
    for i, (first, stop) in enumerate(zip(firsts.tolist(), stops.tolist(), strict=True)):
        for j in range(first, stop):
            overlap = min(reference.ends[i], rated.ends[j]) - max(reference.starts[i], rated.starts[j])
            if overlap > 0:
                candidates.append((-overlap, i, j))

    partners: dict[int, int] = {}
    taken: set[int] = set()
    for _, i, j in sorted(candidates):
        if i not in partners and j not in taken:
            partners[i] = j
            taken.add(j)
    return sorted(partners.items())
