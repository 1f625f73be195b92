"""One clip of a result folder. Its files are read, and Arrow is imported, only when they are asked for."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuface.core.errors import ForeignFileError, GpufaceError, VideoError
from gpuface.core.event_settings import EventSettings
from gpuface.core.files import checksum, short_hash
from gpuface.core.identity import VideoIdentity, sample_id_in
from gpuface.store import layout
from gpuface.store.choices import CALIBRATION, Choices, FolderChoices, stored_choices
from gpuface.store.clip_files import ClipFiles, names_in
from gpuface.store.layout import Extra
from gpuface.store.status import FAILED, UNFINISHED, Status, read_trip

if TYPE_CHECKING:
    from gpuface.behaviour.states import Event, States
    from gpuface.behaviour.verdicts import Correction
    from gpuface.core.columns import Columns
    from gpuface.video import Video

CHANGED = "this is not the video that was analysed: run it again"


class StoredClip:
    """A clip as its status file described it when it was read. `held` gives it as it is by now."""

    def __init__(self, files: ClipFiles, record: Status) -> None:
        self.files = files
        self.record = record
        self.name = files.name.encode(errors="backslashreplace").decode()  # as "a/trip.mp4", and fit for a UTF-8 file
        self.source = Path(record.source)
        self.frames_fps = record.fps  # the rate that the user gave
        self.content_id = record.content_id or short_hash(files.name)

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

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StoredClip) and self.files == other.files

    def __hash__(self) -> int:
        return hash(self.files)

    def path(self, suffix: str) -> Path:
        return self.files.current(self.record, suffix)

    @property
    def base(self) -> Path:
        """What the paths of its files begin with."""
        return self.files.path("")

    @property
    def table(self) -> Path:
        if not self.record.table:
            raise GpufaceError(f"{self.name} has no results: {self.reason}")
        return self.path(self.record.table)

    @property
    def embeddings(self) -> Path | None:
        path = self.path(layout.EMBEDDINGS)
        return path if layout.EMBEDDINGS in self.record.outputs and path.exists() else None

    def is_of(self, video: VideoIdentity) -> bool:
        """Whether it has results, and they are that video's."""
        return self.has_results and self.record.is_of(video)

    def is_intact(self, suffix: str) -> bool:
        """Whether that file is there, and as it was written."""
        return self.path(suffix).exists() and checksum(self.path(suffix)) == self.record.outputs.get(suffix)

    def frames(self, names: Sequence[str] | None = None, optional: Sequence[str] = ()) -> "Columns":
        """All columns of the frame table, or `names` and those of `optional` that it has."""
        from gpuface.store.tables import read_frames

        return read_frames(self.table, names, optional)

    def signals(self) -> "Columns":
        """The columns that events are found from, with the embeddings if there are any."""
        from gpuface.store.tables import read_signals

        return read_signals(self.table, self.embeddings)

    def events(self) -> "list[Event]":
        """The events as they are stored, by whichever release."""
        from gpuface.store.tables import read_edited_events, read_events

        read = read_events if self.is_intact(layout.EVENTS) else read_edited_events
        return read(self.path(layout.EVENTS))

    def stored_states(self) -> "States | None":
        """Release 0.1 stored none."""
        from gpuface.behaviour.states import States
        from gpuface.store.tables import read_frames

        path = self.path(layout.STATES)
        is_stored = layout.STATES in self.record.outputs and path.exists()
        return States.from_columns(read_frames(path)) if is_stored else None

    def measures(self) -> dict[str, Any]:
        """The flags, trip measures and calibration; empty if there are none."""
        return read_trip(self.path(layout.TRIP)).get("measures", {}) if self.has_results else {}

    def choices(self) -> Choices:
        return stored_choices(self.record, self.path(layout.TRIP))

    def settings(self) -> EventSettings:
        """The settings that the events were found with."""
        return self.choices().settings(self.config)

    def corrections(self) -> "list[Correction]":
        if not (path := self.path(layout.CORRECTIONS)).exists():
            return []
        from gpuface.store.corrections import read_corrections

        return read_corrections(path)

    def predecessors(self) -> "list[StoredClip]":
        """The corrected results of earlier videos at this path, which were set aside and not taken back."""
        earlier = read_clips(self.files.folder, self.record.set_aside)
        return [clip for clip in earlier if clip.path(layout.CORRECTIONS).exists()]

    @property
    def former_ids(self) -> list[str]:
        """The content id that releases before 0.3 gave this video, if it differs."""
        return list({sample_id_in(self.content_id)} - {self.content_id})

    @property
    def video_files(self) -> list[tuple[Path, float]]:
        """Each file that a player can open, with its start on the clip's clock. A folder of frames has none."""
        if segments := self.info.get("segments"):
            return [(self.source / segment["file"], segment["start_s"]) for segment in segments]
        return [] if self.source.is_dir() else [(self.source, 0.0)]

    def open_video(self) -> "Video":
        """Open the pictures that were analysed."""
        from gpuface.video import open_video

        stream, segments = self.info.get("stream"), self.info.get("segments") or ()
        return open_video(self.source, "pyav", fps=self.frames_fps, stream=stream, segments=segments)

    def check_source(self) -> None:
        """Raise VideoError if another video has taken its place. A missing one is its reader's to report."""
        video = self.record.video_now()
        if video.stamp and not self.record.is_of(video):
            raise VideoError(CHANGED)

    @contextmanager
    def held(self) -> Iterator["StoredClip"]:
        """Lock the clip, and give it as it is by now."""
        with self.files.held() as record:
            clip = StoredClip(self.files, record) if record else None
            if clip is None or (clip.content_id, clip.table_id) != (self.content_id, self.table_id):
                raise GpufaceError("another gpuface command has replaced or moved its results meanwhile")
            yield clip

    @contextmanager
    def writing(self, extra: Extra) -> Iterator[Path]:
        """Yield a temporary path that becomes `path(extra)`. A file there that someone edited is kept."""
        with self.held() as clip:
            draft = self.files.new_draft()
            yield draft.path(f"new{extra}")  # with a stem, as some writers go by the extension
            draft.path(f"new{extra}").replace(draft.path(extra))
            self.record = self.files.commit(clip.record, draft, draft.checksums([extra]))


def read_clips(folder: Path, names: Iterable[str]) -> Iterator[StoredClip]:
    """Those of the names that have a status, read one at a time."""
    for name in names:
        files = ClipFiles(folder, name)
        with suppress(ForeignFileError):
            if record := files.status():
                yield StoredClip(files, record)


def folder_choices(folder: Path) -> FolderChoices:
    """Releases before 0.3 kept no record. There, the thresholds that all clips share stand for one."""
    if (folder / layout.FOLDER_CHOICES).exists():
        return FolderChoices(**json.loads((folder / layout.FOLDER_CHOICES).read_bytes()))
    analysed = (clip for clip in read_clips(folder, names_in(folder)) if clip.has_results)
    if (first := next(analysed, None)) is None:
        return FolderChoices({}, {})
    shared = {name: value for name, value in first.choices().given.items() if name not in CALIBRATION}
    while shared and (other := next(analysed, None)):
        given = other.choices().given
        shared = {name: value for name, value in shared.items() if given.get(name) == value}
    return FolderChoices({"": shared} if shared else {}, first.config)
