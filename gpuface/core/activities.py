"""Activities as a config describes them, and the columns in which their evidence travels."""

import re
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints, model_validator

from gpuface.core.columns import Columns

SHIPPED_ACTIVITIES = ("phone_call", "phone_in_hand", "smoking", "drinking", "eating")
MAX_ACTIVITIES = 64
MAX_WORDINGS = 16  # of one activity
ACTIVITY_NAME = re.compile(r"[^\W\d]\w{0,63}")  # it becomes part of column names

EMBEDDING = "embedding"  # int8 (N, D): the direction of each picture's embedding, or all zero if there is none
EMBEDDING_ROWS = "embedding_rows"  # (K,): if EMBEDDING is only (K, D), as when it was stored, the rows that it is of
LOG_ODDS = "activity_log_odds:"  # before an activity's name. float32 (N,): NaN in frames that were not looked at
MAX_LOOK_GAP_S = 2.0  # the longest time between two pictures while the driver is in view

Wording = Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True, min_length=1, max_length=200)]


class Activity(BaseModel):
    """Its log odds in a picture are those of its wordings, plus `bias`, plus `weights` times the embedding.

    A config may give the wordings alone. `gpuface fit` writes the rest. An empty list turns the activity off.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    wordings: Annotated[tuple[Wording, ...], Field(max_length=MAX_WORDINGS)] | None = None  # None: the shipped ones
    bias: float = 0
    weights: tuple[float, ...] = ()
    model_hash: str | None = None  # of the model whose embeddings the weights were fitted to

    @model_validator(mode="before")
    @classmethod
    def _from_wordings(cls, given: Any) -> Any:
        if isinstance(given, str):
            return {"wordings": [given]}
        if isinstance(given, list | tuple):
            return {"wordings": given}
        if not isinstance(given, dict | cls):
            raise ValueError('give a list of wordings, such as ["reaching for the radio"], or [] to turn it off')
        return given


def _with_wordings(activities: dict[str, Activity]) -> dict[str, Activity]:
    for name, activity in activities.items():
        if activity.wordings is None and not activity.weights and name not in SHIPPED_ACTIVITIES:
            raise ValueError(f"{name} needs wordings")
    return activities


# The config's [activities]. They are added to the shipped ones, and replace those of the same name.
Activities = Annotated[dict[str, Activity], Field(max_length=MAX_ACTIVITIES), AfterValidator(_with_wordings)]


def probability_of(log_odds: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(log_odds / 2)) / 2


def without_embeddings(columns: Columns) -> Columns:
    return {name: values for name, values in columns.items() if name not in (EMBEDDING, EMBEDDING_ROWS)}


def embeddings_by_row(columns: Columns) -> tuple[np.ndarray, np.ndarray]:
    """The numbers (K,) of the rows that were looked at, and their int8 embeddings (K, D)."""
    if EMBEDDING_ROWS in columns:
        return columns[EMBEDDING_ROWS], columns[EMBEDDING]
    rows = np.flatnonzero(columns[EMBEDDING].any(1))
    return rows, columns[EMBEDDING][rows]
