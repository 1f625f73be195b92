"""Turns a picture's embedding into the log odds of each activity, and learns an activity from a lab's coding.

An activity is a few wordings. They compete for the picture, in one softmax, with the wordings of the shipped
activities and of harmless things that look like them. `python -m gpuface.activity.wordings` embeds the shipped ones.
"""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from gpuface.activity.model import embed_sentences, model_folder, model_hash
from gpuface.core.activities import Activity, probability_of
from gpuface.core.errors import GpufaceError
from gpuface.core.event_settings import EventSettings
from gpuface.core.files import atomic_path, short_hash
from gpuface.core.release import ASSETS

SENTENCES = (
    "a photo of a person {}.",
    "a photo of a driver {}.",
    "a black and white photo of a person {}.",
    "a person {}.",
)
SHIPPED = {
    "phone_call": ("talking on a phone", "holding a phone to the ear", "making a call on a mobile phone"),
    "phone_in_hand": ("holding a phone in the hand", "looking at a phone", "texting on a phone"),
    "smoking": ("smoking a cigarette", "with a cigarette in the mouth", "holding a cigarette"),
    "drinking": ("drinking from a bottle", "drinking from a cup", "drinking from a can"),
    "eating": ("eating food", "eating a snack", "taking a bite of a sandwich"),
}
HARMLESS = (
    "driving a car",
    "looking ahead",
    "looking to the side",
    "looking down",
    "with closed eyes",
    "talking",
    "smiling",
    "yawning",
    "touching the face",
    "resting the head on a hand",
    "adjusting glasses",
    "wearing sunglasses",
    "wearing a face mask",
    "wearing a seat belt",
)
# The model is slow to name a phone. These logits are added so that about one ordinary picture in a hundred passes.
PRIORS = {"phone_call": 2.5, "phone_in_hand": 3.7}
SHARPNESS = 2  # without it, an ordinary picture would get a probability of 0.1
SHIPPED_VECTORS = ASSETS / "activities.safetensors"
# Spreads of a fit's prior. The wordings' directions carry over to other drivers far better than arbitrary ones,
# which mostly tell who is in the picture.
SPREAD = 4.0  # of each weight, and of the bias
WORDING_SPREAD = 0.3  # of the share of each wording's vector in the weights


def activities_of(settings: EventSettings) -> dict[str, Activity]:
    """Returns the activities to look for: the shipped ones, with the config's laid over them."""
    named = dict.fromkeys(SHIPPED, Activity()) | settings.activities
    for name, activity in named.items():
        if activity.wordings is None:
            named[name] = activity.model_copy(update={"wordings": SHIPPED.get(name, ())})
    return {name: activity for name, activity in named.items() if activity.wordings or activity.weights}


def unit_length(embeddings: np.ndarray) -> np.ndarray:
    embeddings = embeddings.astype(np.float32)
    return embeddings / np.linalg.norm(embeddings, axis=-1, keepdims=True)


def log_odds(embeddings: np.ndarray, settings: EventSettings, identity: str) -> dict[str, np.ndarray]:
    """Embeddings (K, D) from the model whose hash is `identity` -> each activity's log odds (K,)."""
    pictures = unit_length(embeddings)
    match = {wording: pictures @ vector for wording, vector in remember(settings, identity).items()}

    def strength(name: str, wordings: Iterable[str]) -> np.ndarray:
        return SHARPNESS * (np.logaddexp.reduce([match[wording] for wording in wordings]) + PRIORS.get(name, 0))

    shipped = {name: strength(name, wordings) for name, wordings in SHIPPED.items()}
    found = {}
    for name, activity in activities_of(settings).items():
        found[name] = np.full(len(pictures), activity.bias, np.float32)
        if activity.wordings:
            # A lab's own activities are no one's rivals, so adding one changes no other result.
            rivals = [values for other, values in shipped.items() if other != name]
            rivals.append(strength("", (wording for wording in HARMLESS if wording not in activity.wordings)))
            found[name] += strength(name, activity.wordings) - np.logaddexp.reduce(rivals)
        if activity.weights:
            if activity.model_hash != identity or len(activity.weights) != pictures.shape[1]:
                raise GpufaceError(f"the activity {name} was fitted with another image-text model: fit it again")
            found[name] += pictures @ np.array(activity.weights, np.float32)
    return found


def fit_activity(
    name: str, embeddings: np.ndarray, labels: np.ndarray, settings: EventSettings, model_hash: str
) -> Activity:
    """Fits a ridge logistic regression, on top of any wordings, to int8 embeddings (K, D) and their labels (K,)."""
    from scipy.optimize import minimize  # slow to import, and a run's workers need none of it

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


def remember(settings: EventSettings, identity: str) -> dict[str, np.ndarray]:
    """Returns each wording's vector (D,), and caches it. Only a new wording needs the model."""
    own = [wording for activity in settings.activities.values() for wording in activity.wordings or ()]
    keys = {wording: _key(wording, identity) for wording in (*_shipped_wordings(), *own)}
    known = _known_vectors()
    for key in keys.values() - known.keys():
        with suppress(OSError, ValueError, EOFError):
            known[key] = np.load(_cache_file(key))
    if new := [wording for wording, key in keys.items() if key not in known]:
        folder = model_folder(settings.activity_model)
        if model_hash(folder) != identity:
            raise GpufaceError(f"the embeddings were made by another model than that in {folder}: set activity_model")
        for wording, vector in zip(new, _embed(folder, new), strict=True):
            known[keys[wording]] = vector
            with suppress(OSError), atomic_path(_cache_file(keys[wording])) as path:  # the home may be read-only
                np.save(path, vector)
    return {wording: known[key].astype(np.float32) for wording, key in keys.items()}


def _embed(folder: Path, wordings: Sequence[str]) -> list[np.ndarray]:
    """Each vector is the mean over SENTENCES, scaled so that its product with a unit embedding is a logit."""
    embeddings, scale = embed_sentences(folder, [text.format(wording) for wording in wordings for text in SENTENCES])
    means = unit_length(embeddings).reshape(len(wordings), len(SENTENCES), -1).mean(1)
    return list((scale * unit_length(means)).astype(np.float16))


def _shipped_wordings() -> list[str]:
    return [*HARMLESS, *(wording for wordings in SHIPPED.values() for wording in wordings)]


def _key(wording: str, identity: str) -> str:
    return short_hash(repr((identity, SENTENCES, wording)))


@cache
def _known_vectors() -> dict[str, np.ndarray]:
    """The shipped ones, to which `remember` adds."""
    return load_file(SHIPPED_VECTORS)


def _cache_file(key: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "gpuface", "wordings", f"{key}.npy")


if __name__ == "__main__":
    folder, wordings = model_folder(None), _shipped_wordings()
    keys = [_key(wording, model_hash(folder)) for wording in wordings]
    save_file(dict(zip(keys, _embed(folder, wordings), strict=True)), SHIPPED_VECTORS)
