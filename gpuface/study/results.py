"""A result folder for a notebook."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from gpuface.batch.findings import states_and_events
from gpuface.core.errors import GpufaceError
from gpuface.store.clip import StoredClip
from gpuface.store.folder import ResultFolder
from gpuface.study.clip import Clip, Readers, events_frame

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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
        table = events_frame(events)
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

    def __getitem__(self, name: str) -> Clip:
        return self.clip(name)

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


def _clip_of(stored: StoredClip) -> Clip:
    readers = Readers(
        frames=stored.frames,
        events=stored.events,
        states_and_events=lambda: states_and_events(stored),
        summary=lambda: {"status": stored.status, "reason": stored.reason} | stored.measures(),
        settings=stored.settings,
    )
    return Clip(stored.name, readers)
