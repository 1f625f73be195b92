"""What passes between a run and its workers: the setup, tasks, and messages back. Importing this is cheap."""

import errno
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from gpuface.core.errors import GpufaceError
from gpuface.core.files import Checksum
from gpuface.core.identity import Spans, VideoIdentity

if TYPE_CHECKING:
    from gpuface.behaviour.verdicts import Correction
    from gpuface.core.columns import Columns
    from gpuface.core.config import Config
    from gpuface.core.event_settings import EventSettings
    from gpuface.store.clip import StoredClip
    from gpuface.store.clip_files import Draft
    from gpuface.store.status import Status
    from gpuface.video import Video


class ExtraColumns(Protocol):
    """Adds columns to a clip's frame table, as a pose model does. It is pickled for the workers."""

    hash: str  # identifies what it adds

    def add(self, windows: "Iterable[Columns]", video: "Video", device: Any) -> "Iterator[Columns]":
        """`windows` are all of the clip's rows, in order."""


@dataclass(frozen=True)
class Setup:
    """What all clips of a run are analysed with."""

    config: "Config"
    model_hash: str
    table: str  # the frame table's suffix
    device: str
    decoder: str
    pose_model: ExtraColumns | None = None
    activity_model: str | None = None  # the hash of the model that embeds pictures, if the run looks for activities

    @property
    def activities(self) -> bool:
        return self.activity_model is not None


@dataclass(frozen=True)
class Job:
    """All that a worker needs to know of one clip."""

    name: str
    video: VideoIdentity
    draft: "Draft"
    settings: "EventSettings"
    corrections: "list[Correction]"
    spans: Spans  # those asked for, together with those analysed before
    earlier: "StoredClip | None"  # this video's results, if this run would make their rows no differently
    earlier_embeddings: Path | None  # those stored for this video and this driver


@dataclass(frozen=True)
class AnalyseClip:
    """Survey a clip. Then cut it into parts for up to `shares` workers if it is long, or else do all of it."""

    job: Job
    shares: int


@dataclass(frozen=True)
class AnalysePart:
    job: Job
    number: int
    plan: bytes = field(repr=False)  # pickled, so that the run can pass it on without importing torch


@dataclass(frozen=True)
class PartRows:
    """The rows of one part, in a temporary file of the clip's draft."""

    number: int
    path: Path
    fields: list[tuple[str, str, tuple[int, ...]]]  # NumPy's description of a row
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


Task = AnalyseClip | AnalysePart | Join | FindEvents


@dataclass(frozen=True)
class Advanced:
    frames: int
    fraction: float  # of the clip


@dataclass(frozen=True)
class CutIntoParts:
    tasks: list[AnalysePart]


@dataclass(frozen=True)
class Drafted:
    """A clip's new files, whole but not yet in place."""

    checksums: dict[str, Checksum]  # by suffix
    rules: str  # that the findings were made by
    status: "Status | None" = None  # says what the new frame table was made from; None if only the findings are new
    needs_whole_clip: bool = False  # its epochs and bursts leave the calibration to chance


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


Result = CutIntoParts | PartRows | Drafted | Failed  # ends a task
Message = Advanced | Result


class WorkerPool(Protocol):
    """Workers on this machine, or on a Dask cluster."""

    size: int  # how many there can be

    def configure(self, setup: Setup) -> None: ...

    def expect(self, tasks: int) -> None:
        """Learns how many tasks are running or waiting, and may start workers for them."""

    def has_room(self) -> bool: ...

    def submit(self, task: Task) -> None: ...

    def poll(self) -> Iterator[tuple[Task, Message]]:
        """Waits a moment, and yields any news of the tasks."""

    def close(self) -> None: ...
