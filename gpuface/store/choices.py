"""What a user chose with `gpuface events`. It lies over the run's config, and outlasts later runs."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from gpuface.core.errors import GpufaceError
from gpuface.core.event_settings import EventSettings
from gpuface.core.files import atomic_path
from gpuface.store import layout
from gpuface.store.status import Status, read_trip

Values = dict[str, Any]  # by the names of EventSettings, as JSON holds them
CALIBRATION = {"forward", "forward_gaze", "open_gap"}


@dataclass(frozen=True)
class Choices:
    """What was chosen for one clip."""

    given: Values = field(default_factory=dict)
    pooled: Values = field(default_factory=dict)  # fills in the calibration that nobody gave

    def settings(self, config: Values) -> EventSettings:
        """`config` is the run's, whole."""
        values = config.get("events", {}) | self.given
        values |= {name: value for name, value in self.pooled.items() if values.get(name) is None}
        return checked(values)


@dataclass(frozen=True)
class FolderChoices:
    """What was given for whole folders of clips, and so holds for the clips that later runs add to them."""

    given: dict[str, Values]  # by folder, such as "car7/"; "" is the result folder itself
    config: Values  # of the latest run

    def write(self, folder: Path) -> None:
        with atomic_path(folder / layout.FOLDER_CHOICES) as temporary:
            temporary.write_text(json.dumps(vars(self)) + "\n")

    def for_clip(self, name: str) -> Values:
        folders = sorted(filter(name.startswith, self.given))  # from the outermost
        return {key: value for folder in folders for key, value in self.given[folder].items()}

    def with_given(self, folder: str, given: Values, reset: bool, config: Values) -> "FolderChoices":
        """The new values replace those of the same names in the folders below it too."""
        by_folder: dict[str, Values] = {folder: {}} | self.given
        for inner in filter(lambda inner: inner.startswith(folder), by_folder):
            by_folder[inner] = given if reset else by_folder[inner] | given
        return FolderChoices({inner: values for inner, values in by_folder.items() if values}, config)


def stored_choices(status: Status, trip_path: Path) -> Choices:
    if status.given is not None:
        return Choices(status.given, status.pooled)
    # Release 0.1 kept only the settings last used. Pooling wrote both of its values among them.
    last_used = read_trip(trip_path).get("settings")
    if not last_used:
        return Choices()
    of_the_run = event_values(status.config)
    given = {name: value for name, value in event_values({"events": last_used}).items() if value != of_the_run[name]}
    calibration = ("forward", "open_gap")
    if all(name in given and of_the_run[name] is None for name in calibration):
        pooled = {name: given.pop(name) for name in calibration}
        return Choices(given, pooled)
    return Choices(given)


def event_values(config: Values) -> Values:
    """All of a stored config's event settings, under today's names."""
    return checked(config.get("events", {})).model_dump(mode="json")


def checked(values: Values) -> EventSettings:
    try:
        return EventSettings.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        name = ".".join(map(str, problem["loc"])) or "an event setting"
        raise GpufaceError(f"{name} is {problem['input']!r}: {problem['msg']}") from None
