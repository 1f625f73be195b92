"""Learning an activity from a lab's coding: a ridge logistic regression on the embeddings, on top of its wordings."""

import numpy as np
from scipy.optimize import minimize

from gpuface.activity.wordings import activities_of, log_odds, remember, unit_length
from gpuface.core.activities import Activity, probability_of
from gpuface.core.errors import GpufaceError
from gpuface.core.event_settings import EventSettings

# Spreads of the prior. The directions of the wordings carry over to other drivers far better than arbitrary ones,
# which mostly tell who is in the picture.
SPREAD = 4.0  # of each weight, and of the bias
WORDING_SPREAD = 0.3  # of the share of each wording's vector in the weights


def fit_activity(
    name: str, embeddings: np.ndarray, labels: np.ndarray, settings: EventSettings, model_hash: str
) -> Activity:
    """Fits to int8 embeddings (K, D) and whether each shows the activity (K,). It need not have wordings."""
    if labels.all() or not labels.any():
        raise GpufaceError(f"{name} cannot be learned: the coded time must hold pictures with it and without it")
    worded = Activity(wordings=activities_of(settings).get(name, Activity()).wordings or ())
    alone = settings.model_copy(update={"activities": {name: worded}})
    from_wordings = log_odds(embeddings, alone, model_hash).get(name, 0)
    pictures = unit_length(embeddings)
    usual = pictures.mean(0)
    wordings = np.array(list(remember(alone, model_hash).values()))
    directions = np.r_[SPREAD * np.eye(len(usual), dtype=np.float32), WORDING_SPREAD * (wordings - wordings.mean(0))]
    features = np.c_[(pictures - usual) @ directions.T, np.full(len(pictures), SPREAD, np.float32)]

    def cost(shares: np.ndarray) -> tuple[float, np.ndarray]:
        odds = (from_wordings + features @ shares.astype(np.float32)).astype(float)
        surprise = np.sum(np.logaddexp(0, odds) - labels * odds)
        slope = (probability_of(odds) - labels).astype(np.float32) @ features
        return surprise + shares @ shares / 2, slope + shares

    shares = minimize(cost, np.zeros(features.shape[1]), jac=True, method="L-BFGS-B").x
    weights = (shares[:-1] @ directions).round(2)
    bias = round(float(SPREAD * shares[-1] - usual @ weights), 3)
    return Activity(wordings=worded.wordings, bias=bias, weights=tuple(weights.tolist()), model_hash=model_hash)
