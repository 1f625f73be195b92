"""A clip's status file says what became of it, what it was made from, and which files beside it are gpuface's."""

import json
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from gpuface.core.errors import ForeignFileError
from gpuface.core.files import Checksum, atomic_path
from gpuface.core.identity import Spans, Stamp, VideoIdentity
from gpuface.core.release import FORMAT_VERSION, check_version

DONE, PARTIAL, FAILED = "done", "partial", "failed"
UNFINISHED = "unfinished"  # holds the name of a clip that has no results yet
_OPENING = b'{"gpuface_status": '


@dataclass(frozen=True)
class Status:
    status: str
    reason: str = ""
    source: str = ""
    stamp: Stamp | None = None
    content_id: str = ""  # of the video that the results belong to; before 0.3, its sample id
    later_failure: str = ""  # why the latest run could not replace these results
    is_copy: bool = False  # the folder held the same video already
    set_aside: list[str] = field(default_factory=list)  # where the results of earlier videos at this path went

    # The frame table, and what it was made with.
    table: str | None = None  # its suffix
    frames: int = 0
    head_share: float | None = None
    info: dict[str, Any] = field(default_factory=dict)
    spans: Spans = None
    format_version: int = 0
    model_hash: str = ""
    pose_model_hash: str | None = None
    activity_model: str | None = None
    arithmetic: str = ""
    fps: float | None = None  # given by the user
    config: dict[str, Any] = field(default_factory=dict)

    # What the events were found with, beside the config.
    rules: str = ""  # empty before 0.3
    given: dict[str, Any] | None = None  # None in 0.1
    pooled: dict[str, Any] = field(default_factory=dict)
    corrections: Checksum | None = None

    outputs: dict[str, Checksum | None] = field(default_factory=dict)  # by suffix; 0.1 has None until written
    # Only while files change: by suffix, the path in the result folder that is to take its place, or None to delete it.
    arriving: dict[str, str | None] = field(default_factory=dict)

    def video_now(self) -> VideoIdentity:
        """Whatever is at the source path by now."""
        segments = tuple(segment["file"] for segment in self.info.get("segments") or ())
        return VideoIdentity(self.source, (), 0, None, fps=self.fps, segments=segments).restamped()

    def is_of(self, video: VideoIdentity, has_same_name: bool = False) -> bool:
        """Whether these results are of that video. It is read whole only where the stamps leave that in doubt."""
        if not (self.stamp and video.stamp) or self.stamp.sample_id != video.stamp.sample_id:
            return False
        is_same_path = self.source == video.path
        if self.stamp == video.stamp or (is_same_path and self.stamp.is_unchanged(video.stamp)):
            return True
        if self.content_id not in ("", self.stamp.sample_id):
            return self.content_id == video.content_id()
        # With no digest stored, the original speaks for itself if it is untouched. Else its path, name or date must.
        if not is_same_path and self.stamp.is_unchanged((original := self.video_now()).stamp):
            return original.content_id() == video.content_id()
        return is_same_path or has_same_name or self.stamp.modified_ns == video.stamp.modified_ns


_FIELDS = [one.name for one in fields(Status)]


def row_settings(config: dict[str, Any]) -> dict[str, Any]:
    """The settings that a frame table depends on. The model counts by its hash, wherever it lies."""
    return {key: value for key, value in config.items() if key not in ("events", "model", "coding")}


def read_status(path: Path) -> Status | None:
    """Return None if there is no such file. One that a power cut left short counts as unfinished."""
    try:
        with path.open("rb") as file:
            opening = file.read(len(_OPENING))
            if not _OPENING.startswith(opening):
                raise ForeignFileError(path)
            stored = json.loads(opening + file.read())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except ValueError:
        return Status(UNFINISHED, "its status file is damaged")
    check_version(path, stored["gpuface_status"], FORMAT_VERSION)
    stored["stamp"] = Stamp(*stored["stamp"]) if stored.get("stamp") else None
    if stored["stamp"] and stored.get("table"):
        stored.setdefault("content_id", stored["stamp"].sample_id)
    return Status(**{name: stored[name] for name in _FIELDS if name in stored})


def write_status(path: Path, status: Status) -> None:
    """The caller holds the clip's lock."""
    with atomic_path(path, token="locked") as temporary:
        temporary.write_text(json.dumps({"gpuface_status": FORMAT_VERSION, **vars(status)}) + "\n")


def read_trip(path: Path) -> dict[str, Any]:
    """Read a clip's trip file. It is empty if missing or damaged, as `gpuface events` can make it again."""
    try:
        trip = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
    if not isinstance(trip, dict):
        return {}
    check_version(path, trip.get("format_version", 0), FORMAT_VERSION)
    return trip
