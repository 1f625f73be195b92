"""One clip's results for a notebook."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gpuface.behaviour.events import Event
from gpuface.behaviour.findings import find
from gpuface.behaviour.measures import DECIMALS
from gpuface.behaviour.states import States
from gpuface.core.columns import Columns
from gpuface.core.errors import GpufaceError
from gpuface.core.event_settings import EventSettings
from gpuface.store.tables import to_arrow
from gpuface.study.decisions import undecided
from gpuface.study.epoch_measures import epoch_measures, epoch_totals

if TYPE_CHECKING:
    from matplotlib.figure import Figure

EVENT_TYPES = {
    "kind": "str",
    "start_frame": "int64",
    "end_frame": "int64",
    "start_s": "float64",
    "end_s": "float64",
    "duration_s": "float64",
    "direction": "object",
    "zone": "object",
    "confidence": "float64",
    "corrected": "bool",
}


@dataclass(frozen=True)
class Readers:
    """How a clip gets each of its parts, when that part is first used."""

    frames: Callable[[], Columns]
    events: Callable[[], list[Event]]
    states_and_events: Callable[[], tuple[States, list[Event]]]
    summary: Callable[[], Mapping[str, Any]]
    settings: Callable[[], EventSettings]


class Clip:
    """What `gpuface.load(folder).clip(name)` and `gpuface.Analyzer().clip(path)` give."""

    def __init__(self, name: str, readers: Readers) -> None:
        self.name = name
        self._read = readers

    @classmethod
    def from_frames(cls, name: str, frames: Columns, settings: EventSettings, damage: str | None = None) -> "Clip":
        """`damage` says why only part of the video could be read."""
        findings = find(frames, settings)
        outcome = {"status": "partial" if damage else "done", "reason": damage or ""}
        readers = Readers(
            frames=lambda: frames,
            events=lambda: findings.events,
            states_and_events=lambda: (findings.states, findings.events),
            summary=lambda: outcome | findings.summary,
            settings=lambda: settings,
        )
        return cls(name, readers)

    @cached_property
    def frames(self) -> pd.DataFrame:
        """The frame table: what was measured in each frame."""
        return to_arrow(self._read.frames()).to_pandas()

    @cached_property
    def states(self) -> pd.DataFrame:
        """What was decided about each frame, and its angles from forward."""
        states, _ = self._states_and_events
        table = pd.DataFrame({"frame": np.arange(len(states))} | states.to_columns())
        for name, is_undecided in undecided(states).items():
            table[name] = table[name].astype("boolean").mask(is_undecided)
        table["zone"] = table["zone"].mask(table["zone"] == "")
        return table

    @cached_property
    def events(self) -> pd.DataFrame:
        return events_frame(self._read.events())

    @cached_property
    def summary(self) -> pd.Series:
        """The whole clip's status, flags, measures and calibration."""
        return pd.Series(self._read.summary(), name=self.name, dtype=object)

    def measures(self, start_s: ArrayLike = 0, end_s: ArrayLike = math.inf) -> pd.Series | pd.DataFrame:
        """Every measure of one span, or a row for each of several. NaN is what could not be seen."""
        starts, ends = _checked_spans(start_s, end_s)
        states, events = self._states_and_events
        totals = epoch_totals(states, events, starts, ends, self._read.settings())
        table = pd.DataFrame(epoch_measures(totals)).round(DECIMALS)
        if np.ndim(start_s) == np.ndim(end_s) == 0:
            return table.iloc[0].rename(self.name)
        return table.set_index(pd.MultiIndex.from_arrays([starts, ends], names=["start_s", "end_s"]))

    def plot(self, start_s: float = 0, end_s: float = math.inf) -> "Figure":
        """A timeline of direction, eyes and events."""
        from gpuface.study.timeline_plot import plot_timeline

        _checked_spans(start_s, end_s)
        states, events = self._states_and_events
        return plot_timeline(self.name, states, events, start_s, end_s)

    def plot_gaze(self, zones: Mapping[str, Any] | None = None) -> "Figure":
        """Where the gaze fell, with the clip's zones or those given, as {"name": {"yaw": (a, b), "pitch": (c, d)}}."""
        from gpuface.study.gaze_plot import plot_gaze

        return plot_gaze(self.name, [self._states_and_events], self._read.settings(), zones)

    def __repr__(self) -> str:
        return f"<Clip {self.name!r}: .frames .states .events .summary .measures() .plot() .plot_gaze()>"

    @cached_property
    def _states_and_events(self) -> tuple[States, list[Event]]:
        return self._read.states_and_events()


def events_frame(events: Sequence[Event]) -> pd.DataFrame:
    columns = {name: [getattr(event, name) for event in events] for name in EVENT_TYPES}
    return pd.DataFrame(columns).astype(EVENT_TYPES).round({"duration_s": DECIMALS})


def _checked_spans(start_s: ArrayLike, end_s: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    try:
        starts, ends = np.broadcast_arrays(np.array(start_s, float, ndmin=1), np.array(end_s, float, ndmin=1))
    except (TypeError, ValueError):
        raise GpufaceError("start_s and end_s must be seconds: two numbers, or two lists of one length") from None
    if starts.ndim > 1 or not (starts < ends).all():
        raise GpufaceError("each end_s must be a number after its start_s")
    return starts, ends
