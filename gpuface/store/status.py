"""A clip's status file: what became of the clip, what it was made from, and which files beside it are gpuface's."""

import json
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from gpuface.core.errors import ForeignFileError
from gpuface.core.files import Checksum, atomic_path
from gpuface.core.release import check_version
from gpuface.store.stamps import Stamp

STATUS_VERSION = 2
DONE, PARTIAL, FAILED = "done", "partial", "failed"
UNFINISHED = "unfinished"  # holds the name of a clip that has no results yet
MAX_STATUS_BYTES = 4 << 20
_OPENING = b'{"gpuface_status": '


@dataclass(frozen=True)
class Status:
    status: str
    reason: str = ""
    source: str = ""
    stamp: Stamp | None = None
    later_failure: str = ""  # why the latest run could not replace these results
    is_copy: bool = False  # the folder held the same video already

    # The frame table, and what it was made with.
    table: str | None = None  # its suffix
    frames: int = 0
    head_share: float | None = None
    info: dict[str, Any] = field(default_factory=dict)
    format_version: int = 0
    model_hash: str = ""
    pose_model_hash: str | None = None
    fps: float | None = None  # given for a folder of frames
    config: dict[str, Any] = field(default_factory=dict)

    # What the events were found with, beside the config. Version 1 has none of these.
    given: dict[str, Any] | None = None
    pooled: dict[str, Any] = field(default_factory=dict)
    corrections: Checksum | None = None

    outputs: dict[str, Checksum | None] = field(default_factory=dict)  # by suffix; version 1 has None until written
    # Only while files change: by suffix, the path in the result folder that is to take its place, or None to delete it.
    arriving: dict[str, str | None] = field(default_factory=dict)

    @property
    def content_id(self) -> str | None:
        """Of the video that the results belong to."""
        return self.stamp.sample_id if self.stamp and self.table else None


def read_status(path: Path) -> Status | None:
    """None if there is no such file. One that a power cut left short counts as unfinished."""
    try:
        with path.open("rb") as file:
            opening = file.read(len(_OPENING))
            if not _OPENING.startswith(opening):
                raise ForeignFileError(path)
            stored = json.loads(opening + file.read(min(path.stat().st_size, MAX_STATUS_BYTES)))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except ValueError:
        return Status(UNFINISHED, "its status file is damaged")
    check_version(path, stored["gpuface_status"], STATUS_VERSION)
    stored["stamp"] = Stamp(*stored["stamp"]) if stored.get("stamp") else None
    return Status(**{key.name: stored[key.name] for key in fields(Status) if key.name in stored})


def write_status(path: Path, status: Status) -> None:
    """The caller holds the clip's lock."""
    with atomic_path(path, token="locked") as temporary:
        temporary.write_text(json.dumps({"gpuface_status": STATUS_VERSION, **vars(status)}) + "\n")
