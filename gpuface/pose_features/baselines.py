"""What a trained model has to beat: the default pipeline, and a constant."""

import numpy as np

DEFAULT, DEFAULT_CENTRED = "default pipeline", "default pipeline, offset removed"
OPPOSED = -0.5  # correlation


def opposed(default: np.ndarray, labels: np.ndarray) -> bool:
    """Whether a tracker's `labels` (N,) count an angle the other way round. Either array may hold NaN."""
    both = np.stack([default, labels])[:, np.isfinite(default + labels)]
    return bool(both.size and np.ptp(both, axis=1).all() and np.corrcoef(both)[0, 1] < OPPOSED)


def baselines(default: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
    """Mean absolute errors (angles,) from the pipeline's angles and the `labels`, both (N, angles) with NaN."""
    errors, values = np.ma.masked_invalid(default - labels), np.ma.masked_invalid(labels)
    guesses = {
        DEFAULT: errors,
        DEFAULT_CENTRED: errors - np.ma.median(errors, 0),
        "constant guess": values - np.ma.median(values, 0),
    }
    return {name: np.ma.abs(error).mean(0).filled(np.nan) for name, error in guesses.items()}
