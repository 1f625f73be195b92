"""Results for a notebook: `load` gives a folder's `Results`, which give each `Clip`."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gpuface.batch.findings import find_in, states_and_events
from gpuface.behaviour.measures import DECIMALS
from gpuface.behaviour.signals import NO_VIDEO, Video
from gpuface.behaviour.states import Event, States, undecided
from gpuface.core.activities import without_embeddings
from gpuface.core.columns import Columns
from gpuface.core.errors import GpufaceError
from gpuface.core.event_settings import EventSettings
from gpuface.store.clip import StoredClip
from gpuface.store.folder import ResultFolder
from gpuface.store.tables import to_arrow
from gpuface.study.epochs import epoch_measures, epoch_totals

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


class Readers(NamedTuple):
    """How a clip gets each of its parts, when that part is first used."""

    frames: Callable[[], Columns]
    events: Callable[[], list[Event]]
    states_and_events: Callable[[], tuple[States, list[Event]]]
    summary: Callable[[], Mapping[str, Any]]
    settings: Callable[[], EventSettings]


class Clip:
    """One clip's results, from `gpuface.load(folder)[name]` or `gpuface.Analyzer().clip(path)`.

    Each table is read when it is first used, and raises a GpufaceError then if its file is damaged.

    Attributes:
        name: The clip's name, as in summary.csv.
    """

    def __init__(self, name: str, readers: Readers) -> None:
        self.name = name
        self._read = readers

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
        """A row for each event, activities included, after corrections."""
        return _events_table(self._read.events())

    @cached_property
    def summary(self) -> pd.Series:
        """The whole clip's status, flags, measures and calibration."""
        return pd.Series(self._read.summary(), name=self.name, dtype=object)

    def measures(self, start_s: ArrayLike = 0, end_s: ArrayLike = math.inf) -> pd.Series | pd.DataFrame:
        """Measures spans of the clip, as `gpuface epochs` does.

        Args:
            start_s: The start of one span in seconds, or the starts of several.
            end_s: The end of each.

        Returns:
            Every measure of one span, or a row for each of several. NaN is what could not be seen.

        Raises:
            GpufaceError: A span does not end after its start.
        """
        starts, ends = _checked_spans(start_s, end_s)
        totals = epoch_totals(*self._states_and_events, starts, ends, self._read.settings())
        is_untimed = "guessed_rate" in (self.summary.get("flags") or "")
        table = pd.DataFrame(epoch_measures(totals, is_untimed)).round(DECIMALS)
        if np.ndim(start_s) == np.ndim(end_s) == 0:
            return table.iloc[0].rename(self.name)
        return table.set_index(pd.MultiIndex.from_arrays([starts, ends], names=["start_s", "end_s"]))

    def plot(self, start_s: float = 0, end_s: float = math.inf) -> "Figure":
        """Plots direction, eyes and events against time.

        Args:
            start_s: The first second to show.
            end_s: The last.

        Returns:
            A Matplotlib figure.

        Raises:
            GpufaceError: The clip has no video in that time.
        """
        from gpuface.study.figures import plot_timeline

        _checked_spans(start_s, end_s)
        return plot_timeline(self.name, *self._states_and_events, start_s, end_s)

    def plot_gaze(self, zones: Mapping[str, Any] | None = None) -> "Figure":
        """Plots where the gaze fell, with a cross for each glance.

        Args:
            zones: Boxes to draw in place of the clip's own, as `{"lap": {"yaw": (-15, 15), "pitch": (10, 40)}}`.

        Returns:
            A Matplotlib figure.

        Raises:
            GpufaceError: A zone is malformed, or the clip has no direction from forward.
        """
        from gpuface.study.figures import plot_gaze

        return plot_gaze(self.name, [self._states_and_events], self._read.settings(), zones)

    def __repr__(self) -> str:
        return f"<Clip {self.name!r}: .frames .states .events .summary .measures() .plot() .plot_gaze()>"

    @cached_property
    def _states_and_events(self) -> tuple[States, list[Event]]:
        return self._read.states_and_events()


def _clip_of(stored: StoredClip) -> Clip:
    readers = Readers(
        frames=stored.frames,
        events=stored.events,
        states_and_events=lambda: states_and_events(stored),
        summary=lambda: {"status": stored.status, "reason": stored.reason} | stored.measures(),
        settings=stored.settings,
    )
    return Clip(stored.name, readers)


def clip_in_memory(name: str, columns: Columns, settings: EventSettings, video: Video = NO_VIDEO) -> Clip:
    """The clip of a frame table, which may hold embeddings. `video` is that part of the table's provenance."""
    findings = find_in(columns, settings, (), video)
    outcome = {"status": "partial" if video.get("damage") else "done", "reason": video.get("damage") or ""}
    readers = Readers(
        frames=lambda: without_embeddings(columns),
        events=lambda: findings.events,
        states_and_events=lambda: (findings.states, findings.events),
        summary=lambda: outcome | findings.summary,
        settings=lambda: settings,
    )
    return Clip(name, readers)


def _events_table(events: Sequence[Event]) -> pd.DataFrame:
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


def load(folder: str | Path) -> "Results":
    """Opens a result folder. Each table is read when it is first used, and nothing is written.

    Args:
        folder: The output folder of `gpuface run`.

    Returns:
        Its results.

    Raises:
        GpufaceError: It is not a folder, or holds no results.
    """
    results = ResultFolder(Path(folder).expanduser().absolute())
    if next(results.each(failed=True), None) is None:
        raise GpufaceError(f"{folder} holds no results: give the output folder of `gpuface run`")
    return Results(results)


class Results:
    """A result folder, from `gpuface.load`.

    `results[name]` is one `Clip`. Iterating gives each clip that has results, and `len` counts those.
    """

    def __init__(self, folder: ResultFolder) -> None:
        self._folder = folder

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row per clip, failed ones too, as in summary.csv."""
        header, *rows = self._folder.summary_rows()
        table = pd.DataFrame(rows, columns=header)
        never_seen = table.columns[table.isna().all()]
        return table.astype(dict.fromkeys(never_seen, float))

    @cached_property
    def events(self) -> pd.DataFrame:
        """The events of all clips."""
        names, events = [], []
        for clip in self._folder.each():
            own = clip.events()
            names += [clip.name] * len(own)
            events += own
        table = _events_table(events)
        table.insert(0, "clip", pd.Series(names, dtype=str))
        return table

    def clip(self, name: str) -> Clip:
        """Gives one clip, as `results[name]` does.

        Args:
            name: As in summary.csv. It may leave out folders and the extension, where only one clip fits.

        Returns:
            That clip's results.

        Raises:
            GpufaceError: No clip or several have this name, or the clip failed.
        """
        stored = self._folder.clip(str(name))
        if not stored.has_results:
            raise GpufaceError(f"{stored.name} has no results: {stored.reason}")
        return _clip_of(stored)

    def plot_gaze(self, *names: str, zones: Mapping[str, Any] | None = None) -> "Figure":
        """Plots where the gaze fell in many clips together.

        Args:
            *names: Clips and folders. With none, all clips are plotted.
            zones: Boxes to draw, as for `Clip.plot_gaze`. Without them, the first clip's are drawn.

        Returns:
            A Matplotlib figure.

        Raises:
            GpufaceError: A name is unknown, a zone is malformed, or no clip has a direction from forward.
        """
        from gpuface.study.figures import plot_gaze

        settings = next(self._folder.each(names)).settings()
        findings = map(states_and_events, self._folder.each(names))
        return plot_gaze(", ".join(names) or self._folder.path.name, findings, settings, zones)

    __getitem__ = clip

    def __contains__(self, name: str) -> bool:
        try:
            return self._folder.clip(str(name)).has_results
        except GpufaceError:
            return False

    def __iter__(self) -> Iterator[Clip]:
        return map(_clip_of, self._folder.each())

    def __len__(self) -> int:
        return self._folder.count

    def __repr__(self) -> str:
        return f"<Results {str(self._folder.path)!r}: .summary .events [name] .plot_gaze()>"
