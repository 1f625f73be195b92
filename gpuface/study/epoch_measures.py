"""Measures of the spans that a user asks for, which also say how many glances their edges cut."""

from collections.abc import Sequence

import numpy as np

from gpuface.behaviour.events import Event
from gpuface.behaviour.measures import measures_of
from gpuface.behaviour.states import States
from gpuface.behaviour.totals import Totals, glances_cut, span_totals
from gpuface.core.event_settings import EventSettings

GLANCES_CUT = "glances_cut"


def epoch_totals(
    states: States, events: Sequence[Event], starts: np.ndarray, ends: np.ndarray, settings: EventSettings
) -> Totals:
    return span_totals(states, events, starts, ends, settings) | {GLANCES_CUT: glances_cut(events, starts, ends)}


def epoch_measures(totals: Totals) -> dict[str, np.ndarray]:
    measures = measures_of(totals)
    measures[GLANCES_CUT] = np.where(np.isnan(measures["glances"]), np.nan, totals[GLANCES_CUT])
    return measures
