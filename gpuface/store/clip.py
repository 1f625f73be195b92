"""One clip of a result folder. Its files are read, and their libraries imported, only when they are asked for."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuface.core.errors import GpufaceError, VideoError
from gpuface.core.files import short_hash
from gpuface.store import layout
from gpuface.store.layout import Extra
from gpuface.store.place import Place
from gpuface.store.stamps import sample_id_in, stamp_of
from gpuface.store.status import FAILED, UNFINISHED, Status
from gpuface.store.trip import read_trip

if TYPE_CHECKING:
    from gpuface.behaviour.events import Event
    from gpuface.behaviour.findings import Findings
    from gpuface.behaviour.states import States
    from gpuface.behaviour.verdicts import Correction
    from gpuface.core.columns import Columns
    from gpuface.core.event_settings import EventSettings
    from gpuface.store.choices import Choices
    from gpuface.video import Video

CHANGED = "this is not the video that was analysed: run it again"

log = logging.getLogger(__name__)


class StoredClip:
    def __init__(self, place: Place, record: Status) -> None:
        self.place = place
        self.record = record
        self.base = place.path("")  # what the paths of its files begin with
        self.name = place.name.encode(errors="backslashreplace").decode()  # as "a/trip.mp4", and fit for a UTF-8 file
        self.folder = place.folder
        self.source = Path(record.source)
        self.segments = tuple(self.source / part["file"] for part in record.info.get("segments") or ())
        self.frames_fps = record.fps  # of a folder of frames
        self.content_id = record.content_id or short_hash(place.name)

        self.has_results = record.table is not None  # a clip whose latest run failed may have those of an earlier one
        self.status = FAILED if record.status == UNFINISHED else record.status
        self.reason = record.reason
        if record.later_failure:
            self.status = FAILED
            self.reason = f"{record.later_failure}; the results are those of an earlier run"
            self.reason += f" (partial: {record.reason})" if record.reason else ""

        self.frame_count = record.frames
        self.head_share = record.head_share
        self.info = record.info  # the video's width, height, fps and decoder, and the survey's `view`
        self.config = record.config
        self.model_hash = record.model_hash
        self.table_id = short_hash(repr(record.outputs.get(record.table or "")))

    @property
    def table(self) -> Path:
        if not self.record.table:
            raise GpufaceError(f"{self.name} has no results: {self.reason}")
        return self.path(self.record.table)

    def path(self, suffix: str) -> Path:
        return self.place.current(self.record, suffix)

    def frames(self, names: Sequence[str] | None = None, optional: Sequence[str] = ()) -> "Columns":
        """All columns of the frame table, or `names` and those of `optional` that it has."""
        from gpuface.store.tables import read_frames

        return read_frames(self.table, names, optional)

    def signals(self) -> "Columns":
        """The columns that events are found from, with the embeddings if there are any."""
        from gpuface.store.findings import read_signals

        return read_signals(self.table, self.embeddings)

    @property
    def embeddings(self) -> Path | None:
        path = self.path(layout.EMBEDDINGS)
        return path if layout.EMBEDDINGS in self.record.outputs and path.exists() else None

    @property
    def former_ids(self) -> list[str]:
        """The content id that releases before 0.3 gave this video, if it differs."""
        return list({sample_id_in(self.content_id)} - {self.content_id})

    @property
    def video_files(self) -> list[tuple[Path, float]]:
        """Each file that a player can open, with its start on the clip's clock. A folder of frames has none."""
        if self.segments:
            return [(self.source / part["file"], part["start_s"]) for part in self.info["segments"]]
        return [] if self.source.is_dir() else [(self.source, 0.0)]

    def open_video(self) -> "Video":
        """Open the pictures that were analysed."""
        from gpuface.video import open_video

        stream, segments = self.info.get("stream"), self.info.get("segments") or ()
        return open_video(self.source, "pyav", fps=self.frames_fps, stream=stream, segments=segments)

    def is_intact(self, suffix: str) -> bool:
        """Whether that file is there, and as it was written."""
        return self.place.is_intact(self.record, [suffix])

    def stored_states(self) -> "States | None":
        from gpuface.store.findings import read_states

        path = self.path(layout.STATES)
        return read_states(path) if self.has_states and path.exists() else None

    def events(self) -> "list[Event]":
        """As stored, by whichever version."""
        from gpuface.store.findings import read_events

        return read_events(self.path(layout.EVENTS))

    @property
    def has_states(self) -> bool:
        """False for findings of version 1, whose rules were others."""
        return layout.STATES in self.record.outputs

    def states(self) -> "States":
        from gpuface.store.findings import read_states

        path = self.path(layout.STATES)
        return read_states(path) if self.has_states and path.exists() else self.find().states

    def states_and_events(self) -> "tuple[States, list[Event]]":
        """A pair that agrees: as stored, or found again if there are no states or the events were edited by hand."""
        if self.has_states and self.place.is_intact(self.record, [layout.EVENTS]):
            return self.states(), self.events()
        _say_found_again(self.place.folder)
        findings = self.find()
        return findings.states, findings.events

    def measures(self) -> dict[str, Any]:
        """The flags, trip measures and calibration; empty if there are none."""
        return read_trip(self.path(layout.TRIP)).get("measures", {}) if self.has_results else {}

    def choices(self) -> "Choices":
        from gpuface.store.choices import stored_choices

        return stored_choices(self.record, self.path(layout.TRIP))

    def settings(self) -> "EventSettings":
        """Those that the events were found with."""
        return self.choices().settings(self.config)

    def corrections(self) -> "list[Correction]":
        if not (path := self.path(layout.CORRECTIONS)).exists():
            return []
        from gpuface.store.corrections import read_corrections

        return read_corrections(path)

    def find(self, corrections: "Sequence[Correction] | None" = None) -> "Findings":
        """Afresh from the frame table, with the stored corrections or those given."""
        from gpuface.behaviour.findings import find
        from gpuface.store.findings import read_signals

        corrections = self.corrections() if corrections is None else corrections
        return find(read_signals(self.table), self.settings(), corrections, self.info)

    def check_source(self) -> None:
        """Raises if another video has taken its place. A missing one is its reader's to report."""
        if not (self.record.stamp and self.source.exists()):
            return
        if stamp_of(self.source, self.frames_fps, [path.name for path in self.segments]).sample_id != self.content_id:
            raise VideoError(CHANGED)

    @contextmanager
    def held(self) -> Iterator["StoredClip"]:
        """Lock the clip, and give it as it is by now."""
        with self.place.held() as record:
            clip = StoredClip(self.place, record) if record else None
            if clip is None or not clip.has_results or clip.table_id != self.table_id:
                raise GpufaceError("another gpuface command has replaced or moved its results meanwhile")
            yield clip

    @contextmanager
    def writing(self, extra: Extra) -> Iterator[Path]:
        """A temporary path that becomes `path(extra)`. A file there that someone edited is kept."""
        with self.held() as clip:
            draft = self.place.new_draft()
            yield draft.path(f"new{extra}")  # with a stem, as some writers go by the extension
            draft.path(f"new{extra}").replace(draft.path(extra))
            self.record = self.place.commit(clip.record, draft, draft.checksums([extra]))


@cache
def _say_found_again(folder: Path) -> None:
    """Once for each folder."""
    log.warning(
        "Some events in %s are from gpuface 0.1 or were edited by hand, so they are found again by today's rules. "
        "summary.csv will agree after `gpuface events`",
        folder,
    )
