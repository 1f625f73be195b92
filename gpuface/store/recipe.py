"""What goes into a run and what comes out of it, in the terms that the result folder keeps."""

from dataclasses import dataclass
from typing import Any

from gpuface.core.files import Checksum
from gpuface.store.stamps import Stamp


@dataclass(frozen=True, slots=True)
class VideoIdentity:
    """A video, and the names that it may have in the result folder."""

    path: str  # absolute
    names: tuple[str, ...]  # from the shortest; results under any of these stay there
    preferred: int  # the first of `names` that new results may take
    stamp: Stamp | None
    problem: str = ""  # why there is no stamp
    fps: float | None = None  # of a folder of frames

    @property
    def size(self) -> int:
        return self.stamp.size if self.stamp else 0

    @property
    def new_names(self) -> tuple[str, ...]:
        return self.names[self.preferred :]


@dataclass(frozen=True)
class Recipe:
    """What all clips of a run are analysed with."""

    config: dict[str, Any]  # as JSON holds it
    named_settings: frozenset[str]  # those of its event settings that are no defaults
    model_hash: str
    pose_model_hash: str | None
    table: str  # the frame table's suffix


@dataclass(frozen=True)
class TableFacts:
    frames: int
    head_share: float
    damage: str | None
    info: dict[str, Any]  # of the video and its survey


@dataclass(frozen=True)
class Drafted:
    """A clip's new files, whole but not yet in place."""

    checksums: dict[str, Checksum]  # by suffix
    table: TableFacts | None  # None if only the findings are new


def row_settings(config: dict[str, Any]) -> dict[str, Any]:
    """Those that a frame table depends on. The model counts by its hash, wherever it lies."""
    return {key: value for key, value in config.items() if key not in ("events", "model")}
