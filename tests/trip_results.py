"""What gpuface finds in a made-up trip, as a user reads it from the result folder."""

import json
import tempfile
from functools import cached_property
from pathlib import Path

import pandas as pd
from stored_trips import store

import gpuface


class Found:
    """`settings` are the config's [events], and `video` is what the run recorded of the clip."""

    def __init__(self, columns, settings, video):
        self._temporary = tempfile.TemporaryDirectory()
        self.folder = Path(self._temporary.name, "out")
        self._base = store(
            self.folder, "trip.mp4", columns, settings=gpuface.Config(events=settings).events, info=video
        )
        stored = json.loads(Path(f"{self._base}.trip.json").read_text())
        self.trip, self.stretches = stored["measures"], stored["stretches"]
        self.flags = self.trip["flags"].split("; ") if self.trip["flags"] else []

    def __del__(self):
        self._temporary.cleanup()

    @cached_property
    def clip(self):
        return gpuface.load(self.folder)["trip"]

    @cached_property
    def events(self):
        return list(with_none(self.clip.events).itertuples())

    @cached_property
    def states(self):
        return pd.read_parquet(f"{self._base}.states.parquet")

    @cached_property
    def minutes(self):
        return with_none(pd.read_csv(f"{self._base}.minutes.csv", index_col="minute")).to_dict("index")

    @property
    def kinds(self):
        return [event.kind for event in self.events]

    def spans(self, kind):
        return [(event.start_s, event.end_s) for event in self.events if event.kind == kind]

    def direction(self, name="forward"):
        return self.trip[f"{name}_yaw"], self.trip[f"{name}_pitch"]


def with_none(table):
    return table.astype(object).where(table.notna(), None)


def findings(trip, video=None, **settings):
    """`trip` is a Trip or its columns."""
    return Found(trip if isinstance(trip, dict) else trip.columns(), settings, video)


def kinds(trip, **settings):
    return findings(trip, **settings).kinds


def spans(trip, kind, **settings):
    return findings(trip, **settings).spans(kind)
