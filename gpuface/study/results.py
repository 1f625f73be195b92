"""A result folder for a notebook."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from gpuface.core.errors import GpufaceError
from gpuface.store.clip import StoredClip
from gpuface.store.folder import ResultFolder
from gpuface.study.clip import Clip, Readers, events_frame

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def load(folder: str | Path) -> "Results":
    """Open the output folder of `gpuface run`. Each table is read when it is first used, and nothing is written."""
    results = ResultFolder(Path(folder).expanduser().absolute())
    if not results.clips:
        raise GpufaceError(f"{folder} holds no results: give the output folder of `gpuface run`")
    return Results(results)


class Results:
    """Iterating gives each clip that has results."""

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
        for clip in self._folder.analysed():
            own = clip.events()
            names += [clip.name] * len(own)
            events += own
        table = events_frame(events)
        table.insert(0, "clip", pd.Series(names, dtype=str))
        return table

    def clip(self, name: str) -> Clip:
        """The name may leave out folders and the extension, where only one clip fits."""
        stored = self._folder.clip(name)
        if not stored.has_results:
            raise GpufaceError(f"{stored.name} has no results: {stored.reason}")
        return _clip_of(stored)

    def plot_gaze(self, *names: str, zones: Mapping[str, Any] | None = None) -> "Figure":
        """As a clip's, of all clips or of those and the folders named. The zones are the first clip's."""
        from gpuface.study.gaze_plot import plot_gaze

        clips = self._folder.analysed(names)
        findings = (clip.states_and_events() for clip in clips)
        return plot_gaze(", ".join(names) or self._folder.path.name, findings, clips[0].settings(), zones)

    def __iter__(self) -> Iterator[Clip]:
        return map(_clip_of, self._folder.analysed())

    def __repr__(self) -> str:
        return f"<Results {str(self._folder.path)!r}: .summary .events .clip(name) .plot_gaze()>"


def _clip_of(stored: StoredClip) -> Clip:
    readers = Readers(
        frames=stored.frames,
        events=stored.events,
        states_and_events=stored.states_and_events,
        summary=lambda: {"status": stored.status, "reason": stored.reason} | stored.measures(),
        settings=stored.settings,
    )
    return Clip(stored.name, readers)
