"""Agreement between two raters, estimates of a share of time, and the 95% intervals of both."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

LIMITS_SD = 1.96  # Bland and Altman's limits hold 95% of the differences, if those are normal
TAIL = 0.025  # the chance left beyond each end of an interval
DRAWS, DRAWS_AT_ONCE = 4000, 250


class Estimate(NamedTuple):
    """A value and its 95% interval. Each is NaN if it is unknown."""

    value: float = np.nan
    low: float = np.nan
    high: float = np.nan


class BlandAltman(NamedTuple):
    """The mean difference of paired values, and the limits of agreement around it. One pair has no limits."""

    bias: float | None = None
    lower_limit: float | None = None
    upper_limit: float | None = None

    @classmethod
    def of(cls, differences: np.ndarray) -> "BlandAltman":
        if len(differences) < 2:
            return cls(*differences.tolist())
        bias, half_width = float(differences.mean()), LIMITS_SD * float(differences.std(ddof=1))
        return cls(bias, bias - half_width, bias + half_width)


def ratio(part: np.ndarray | float, whole: np.ndarray | float) -> np.ndarray:
    """NaN where the whole is 0."""
    return part / np.where(whole > 0, whole, np.nan)


def count_frames(reference: np.ndarray, rated: np.ndarray) -> np.ndarray:
    """How many frames were marked by neither, by the rater alone, by the reference alone, and by both."""
    return np.bincount(2 * reference + rated, minlength=4)


def cohens_kappa(counts: np.ndarray) -> np.ndarray:
    """Of counts (..., 4) as `count_frames` gives them. It is NaN where chance alone gives full agreement."""
    neither, rater, reference, both = np.moveaxis(counts.astype(float), -1, 0)
    chance_of_differing = (both + rater) * (rater + neither) + (both + reference) * (reference + neither)
    return ratio(2 * (both * neither - rater * reference), chance_of_differing)


def success_rate(successes: np.ndarray, failures: np.ndarray) -> Estimate:
    """Precision or recall, from each driver's counts of events."""
    drivers = np.stack([successes, failures], axis=1)[successes + failures > 0]
    if not len(drivers):
        return Estimate()
    counts = drivers.sum(axis=1)
    usual = np.average(counts, weights=counts)  # the count of the driver that a usual event belongs to
    low = _bound(drivers, [0, usual], _first_of_sum, TAIL)
    high = _bound(drivers, [usual, 0], _first_of_sum, 1 - TAIL)
    return Estimate(float(_first_of_sum(drivers.sum(axis=0))), low, high)


def kappa_of_drivers(drivers: np.ndarray) -> Estimate:
    """Cohen's kappa, from each driver's counts of frames (driver, 4)."""
    kappa = float(cohens_kappa(drivers.sum(axis=0)))
    if np.isnan(kappa):
        return Estimate()
    telling = drivers[drivers[:, 1:].any(axis=1)].mean(axis=0)  # a usual driver among those with any event
    unmarked, marked = telling[0], telling[1:].sum()
    low = _bound(drivers, [unmarked, marked / 2, marked / 2, 0], cohens_kappa, TAIL)
    high = _bound(drivers, [unmarked, 0, 0, marked], cohens_kappa, 1 - TAIL)
    return Estimate(kappa, min(low, kappa), max(high, kappa))


def corrected_share(spans: np.ndarray, found_share: float, total_s: float) -> Estimate:
    """A kind's share of all time, by prediction-powered inference (Angelopoulos et al., 2023).

    `spans` (span, 4) is a random sample of `total_s` seconds. It holds each span's length, and the seconds of it that
    the coder marked, that the coder could not judge, and that gpuface marked. `found_share` is gpuface's of all time.
    """
    length_s, coded_s, unknown_s, found_s = spans.T
    if unknown_s.sum() >= length_s.sum():
        return Estimate(np.nan, 0, 1) if len(spans) else Estimate()
    trust = _trust(coded_s / length_s, found_s / length_s)

    def bound(weight: float, marked_s: np.ndarray, imagined_error: float, quantile: float) -> float:
        errors = np.stack([marked_s - weight * found_s, length_s], axis=1)  # (span, 2)
        mean = float(_first_by_second(errors.sum(axis=0)))
        far = _bound(errors, [imagined_error * length_s.mean(), length_s.mean()], _first_by_second, quantile)
        left_to_guess = np.sqrt(max(1 - length_s.sum() / total_s, 0))
        return weight * found_share + mean + left_to_guess * (far - mean)

    # Time that the coder could not judge may have held no event, or nothing else.
    high = bound(trust, coded_s + unknown_s, 1, 1 - TAIL)
    # Time that gpuface invented is unknown too, but it cannot take away what the coder saw.
    low = min(max(bound(trust, coded_s, -trust, TAIL), bound(0, coded_s, 0, TAIL)), high)
    as_the_rest = coded_s.sum() / (length_s - unknown_s).sum()
    value = as_the_rest + trust * (found_share - found_s.sum() / length_s.sum())
    return Estimate(*np.clip([np.clip(value, low, high), low, high], 0, 1).tolist())


def _trust(coded: np.ndarray, found: np.ndarray) -> float:
    """The weight of gpuface's findings, from 0 to 1: the slope of the coder's shares on them."""
    deviations = found - found.mean()
    if np.allclose(deviations, 0):
        return 0.0 if found.any() else 1.0
    return float(np.clip(deviations @ coded / (deviations @ deviations), 0, 1))


def _bound(
    units: np.ndarray, imagined: list[float], statistic: Callable[[np.ndarray], np.ndarray], quantile: float
) -> float:
    """One end of an interval for a statistic of the sums of independent `units` (unit, K).

    This is a Bayesian bootstrap with one more unit, `imagined`, that is as extreme as a unit can be. So the interval
    allows for what the sample happened to miss. For units that are a yes or a no, it is Clopper and Pearson's.
    """
    units = np.vstack([units, imagined])
    random = np.random.default_rng(0)
    sums = [random.standard_exponential((DRAWS_AT_ONCE, len(units))) @ units for _ in range(DRAWS // DRAWS_AT_ONCE)]
    return float(np.quantile(statistic(np.vstack(sums)), quantile))


def _first_of_sum(sums: np.ndarray) -> np.ndarray:
    return sums[..., 0] / sums.sum(axis=-1)


def _first_by_second(sums: np.ndarray) -> np.ndarray:
    return sums[..., 0] / sums[..., 1]
