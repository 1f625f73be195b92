"""Learning the state model's weights from a coder's events."""

import numpy as np
import pytest
from trip_results import spans
from trips import Trip, near

from gpuface import Config, GpufaceError
from gpuface.behaviour.fitting import cases_of, fit_state_model

STARTS = range(5, 120, 10)


def slight_yawner(seed):
    trip = Trip(120, seed=seed)
    for start in STARTS:
        trip.open_mouth(start, start + 3, to=0.25)
    return trip


def test_a_labs_coding_teaches_what_the_shipped_weights_miss_and_nothing_else():
    trip = slight_yawner(seed=0)
    yawning = sum(1.0 * trip.during(start, start + 3) for start in STARTS)
    weights = fit_state_model([cases_of(trip.columns(), Config().events, {"yawn": yawning})])
    assert list(weights) == ["yawn"]
    assert spans(slight_yawner(seed=1), "yawn") == []
    assert spans(slight_yawner(seed=1), "yawn", states=weights) == near(*((start, start + 3) for start in STARTS))


def test_coding_that_says_only_no_or_nothing_keeps_the_prior():
    columns, prior = Trip().columns(), {"yawn": {"bias": -5.0}}
    examples = [cases_of(columns, Config().events, {"yawn": np.full(300, answer)}) for answer in (0.0, np.nan)]
    assert fit_state_model(examples, prior) == prior


@pytest.mark.parametrize("states", [{"sneeze": {"bias": 1}}, {"yawn": {"nose": 1}}, {"yawn": {"bias": float("nan")}}])
def test_unknown_or_impossible_weights_are_refused(states):
    with pytest.raises(GpufaceError):
        Config(events={"states": states})
