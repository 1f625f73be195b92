"""What passes between a run and its workers. Importing this is cheap."""

import errno
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from gpuface.core.errors import GpufaceError

if TYPE_CHECKING:
    from gpuface.behaviour.verdicts import Correction
    from gpuface.core.config import Config
    from gpuface.core.event_settings import EventSettings
    from gpuface.store.place import Draft
    from gpuface.store.recipe import Drafted, Recipe


@dataclass(frozen=True)
class Method:
    """The analysis that workers run, by importable names, so that the run itself need not import torch."""

    engine: str = "gpuface.engine.pipeline:Engine"
    model_hash: str = "gpuface.core.model:model_hash"


@dataclass(frozen=True)
class Setup:
    """What all clips of a run have in common."""

    config: "Config"
    recipe: "Recipe"
    device: str
    decoder: str
    pose_model: Path | None


@dataclass(frozen=True)
class Job:
    """One clip."""

    name: str
    source: Path
    fps: float | None
    draft: "Draft"
    settings: "EventSettings"
    corrections: "list[Correction]"


@dataclass(frozen=True)
class AnalyseClip:
    """Gives `CutIntoParts` if the clip can be cut, and otherwise does all of it."""

    job: Job
    shares: int


@dataclass(frozen=True)
class AnalysePart:
    job: Job
    number: int
    plan: bytes = field(repr=False)  # the survey and the part, pickled: the run only passes them on


@dataclass(frozen=True)
class PartRows:
    """Those of one part, in a file of the draft."""

    number: int
    path: Path
    fields: list[tuple[str, str]]  # NumPy's description of a row
    frames: int
    damage: str | None
    info: dict[str, Any]  # of the video and its survey


@dataclass(frozen=True)
class Join:
    """Write a clip's table and findings from the rows of its parts."""

    job: Job
    parts: list[PartRows]


@dataclass(frozen=True)
class FindEvents:
    """Write a clip's findings again from its stored table."""

    job: Job
    table: Path


Task = AnalyseClip | AnalysePart | Join | FindEvents


@dataclass(frozen=True)
class Advanced:
    frames: int
    fraction: float  # of the clip


@dataclass(frozen=True)
class CutIntoParts:
    tasks: list[AnalysePart]


@dataclass(frozen=True)
class Written:
    drafted: "Drafted"


@dataclass(frozen=True)
class Failed:
    reason: str
    worker_lost: bool = False  # it died or hung, which need not be the clip's fault
    worker_spoilt: bool = False  # it lives, but can do no more
    disk_full: bool = False

    @classmethod
    def because(cls, error: Exception) -> "Failed":
        if isinstance(error, OSError) and error.strerror:
            where = f": {error.filename}" if error.filename else ""
            return cls(error.strerror + where, disk_full=error.errno in (errno.ENOSPC, errno.EDQUOT))
        text = " ".join(str(error).split())[:500]
        return cls(text if isinstance(error, GpufaceError) else f"{type(error).__name__}: {text}")


Result = CutIntoParts | PartRows | Written | Failed  # ends a task
Message = Advanced | Result


class WorkerPool(Protocol):
    """Workers on this machine, or on a Dask cluster."""

    size: int  # how many there can be

    def configure(self, setup: Setup) -> None: ...

    def expect(self, tasks: int) -> None:
        """Say how many tasks are running or waiting."""

    def has_room(self) -> bool: ...

    def submit(self, task: Task) -> None: ...

    def poll(self) -> Iterator[tuple[Task, Message]]:
        """Wait a moment for news of the tasks."""

    def close(self) -> None: ...
