"""What goes into a run and what comes out of it. Importing this is cheap."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuface.core.files import Checksum
from gpuface.store.identity import Spans

if TYPE_CHECKING:
    from gpuface.behaviour.verdicts import Correction
    from gpuface.core.event_settings import EventSettings
    from gpuface.store.clip_files import Draft


@dataclass(frozen=True)
class Recipe:
    """What all clips of a run are analysed with."""

    config: dict[str, Any]  # as JSON holds it
    named_settings: frozenset[str]  # the event settings that the config spells out
    model_hash: str
    pose_model_hash: str | None
    table: str  # the frame table's suffix
    activity_model: str | None = None  # identifies the model that embeds pictures, if the run looks for activities


@dataclass(frozen=True)
class Job:
    """All that a worker needs to know of one clip."""

    name: str
    source: Path
    fps: float | None
    draft: "Draft"
    settings: "EventSettings"
    corrections: "list[Correction]"
    segments: tuple[Path, ...] = ()
    spans: Spans = None  # those asked for, together with those analysed before
    earlier_table: Path | None = None  # the stored table, if it is of this video and by this method
    earlier_embeddings: Path | None = None  # those stored for this video
    earlier_info: dict[str, Any] = field(default_factory=dict)  # what was stored of the video and its survey


@dataclass(frozen=True)
class TableFacts:
    frames: int
    head_share: float
    damage: str | None
    info: dict[str, Any]  # of the video and its survey
    content_id: str
    arithmetic: str  # as the engine names it


@dataclass(frozen=True)
class Drafted:
    """A clip's new files, whole but not yet in place."""

    checksums: dict[str, Checksum]  # by suffix
    rules: str  # that the findings were made by
    table: TableFacts | None  # None if only the findings are new
