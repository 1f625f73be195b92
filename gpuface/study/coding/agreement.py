"""Statistics of agreement between two raters, be they people or programs."""

from dataclasses import dataclass

import numpy as np

from gpuface.study.coding.spans import Spans

LIMITS_SD = 1.96  # Bland and Altman's limits hold 95% of the differences, if those are normal


def ratio(part: float, whole: float) -> float | None:
    return part / whole if whole > 0 else None


def match_events(reference: Spans, rated: Spans) -> list[tuple[int, int]]:
    """Places of events that overlap, each in one pair at most. Longer overlaps are paired first."""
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


def count_frames(reference: np.ndarray, rated: np.ndarray) -> np.ndarray:
    """Frames (2, 2) by the reference's no or yes, then by the other rater's."""
    return np.bincount(2 * reference + rated, minlength=4).reshape(2, 2)


def cohens_kappa(counts: np.ndarray) -> float | None:
    """Of a square table of counts. None where chance alone gives full agreement."""
    if not counts.any():
        return None
    shares = counts / counts.sum()
    observed = float(np.trace(shares))
    by_chance = float(shares.sum(axis=1) @ shares.sum(axis=0))
    return ratio(observed - by_chance, 1 - by_chance)


@dataclass(frozen=True)
class BlandAltman:
    """The mean difference of paired values, and the limits of agreement around it. One pair has no limits."""

    bias: float | None
    lower_limit: float | None
    upper_limit: float | None

    @classmethod
    def of(cls, differences: np.ndarray) -> "BlandAltman":
        if not len(differences):
            return cls(None, None, None)
        bias = float(differences.mean())
        if len(differences) < 2:
            return cls(bias, None, None)
        half_width = LIMITS_SD * float(differences.std(ddof=1))
        return cls(bias, bias - half_width, bias + half_width)
