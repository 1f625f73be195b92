"""A result folder, as the commands after `run` see it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpuface.core.errors import GpufaceError
from gpuface.core.identity import sample_id_in
from gpuface.store import layout
from gpuface.store.clip import StoredClip, read_clips
from gpuface.store.clip_files import ClipFiles, names_in
from gpuface.store.layout import ClipNames, as_number, backwards, loose, without_climb
from gpuface.store.summary import Index

LAST_LETTER = "\U0010ffff"


class ResultFolder:
    """Whatever concerns one clip costs about the same in a folder of any size."""

    def __init__(self, path: str | Path, to_update: bool = False) -> None:
        self.path = Path(path)
        if not self.path.is_dir():
            raise GpufaceError(f"{path} is not a folder")
        self.index = Index(self.path, to_update)
        self.disagreements_path = self.path / layout.DISAGREEMENTS
        self.review_folder = self.path / layout.REVIEW_FOLDER

    def clip(self, name: str) -> StoredClip:
        """The clip that a user means by this name. Raises GpufaceError if there is none, or more than one."""
        may_be_exact = as_number(name) != name and not {"", ".", ".."} & set(name.split("/"))
        with suppress(OSError, ValueError):  # no file can have that name
            if may_be_exact and not ClipFiles(self.path, name).is_in_other_results():
                for clip in read_clips(self.path, [name]):
                    return clip
        typed = without_climb(loose(name))
        names = self.index.names("number = ?", typed)
        for ending in {typed[::-1], backwards(typed)}:  # the last dot may not begin an extension
            for key in ("name_backwards", "source_backwards"):
                where = f"{key} = ?1 OR {key} BETWEEN ?1 || '/' AND ?1 || '/{LAST_LETTER}'"
                names += self.index.names(where, ending)
        candidates = {clip.name: clip for clip in read_clips(self.path, sorted(set(names)))}
        return candidates[ClipNames({own: clip.record.source for own, clip in candidates.items()}).find(name)]

    def each(self, names: Sequence[str] = (), failed: bool = False) -> Iterator[StoredClip]:
        """Yield all clips folder by folder, or those named and those in the folders named, holding none of them.

        Without `failed` it yields only those that have results, and raises if there is none.
        """
        chosen = dict.fromkeys(own for name in names for own in self._select(name)) if names else names_in(self.path)
        is_empty = True
        for clip in read_clips(self.path, chosen):
            if clip.has_results or failed:
                is_empty = False
                yield clip
        if is_empty and not failed:
            raise GpufaceError(f"{self.path} holds no frame tables: give the output folder of `gpuface run`")

    @property
    def count(self) -> int:
        """The number of clips that have results."""
        return self.index.count()

    def below(self, folder: str) -> list[str]:
        """The names of the clips with results that lie below the folder of that name, in any letter case."""
        where = f"loose_name BETWEEN ?1 || '/' AND ?1 || '/{LAST_LETTER}' AND originality NOT NULL ORDER BY +position"
        return self.index.names(where, loose(folder))

    def with_content(self, content_id: str) -> list[StoredClip]:
        """A video and its copies. An id from before 0.3 is a sample id, and counts where one video alone has it."""
        sample_id = sample_id_in(content_id)
        where = "content_id BETWEEN ? AND ? AND originality NOT NULL ORDER BY +position"
        clips = self.index.clips(where, content_id, content_id) or self.index.clips(where, sample_id, sample_id)
        if not clips and content_id == sample_id:
            clips = self.index.clips(where, f"{sample_id}-", f"{sample_id}-{LAST_LETTER}")
        is_one_video = len({clip.content_id for clip in clips}) == 1
        return clips if is_one_video and sample_id_in(clips[0].content_id) == sample_id else []

    def summary_rows(self) -> Iterator[Sequence[Any]]:
        """The header and rows of summary.csv, made from the clips as they are now."""
        return Index(self.path, afresh=True).rows()

    def flags(self, clip: StoredClip) -> str:
        """The clip's flags, as in summary.csv."""
        return self.index.flags_and_original(clip)[0]

    def copy_of(self, clip: StoredClip) -> str:
        """The name of the clip that this one is a copy of, or an empty string."""
        return self.index.flags_and_original(clip)[1]

    def _select(self, name: str) -> list[str]:
        if below := self.below(name):
            return self.index.names("loose_name = ?", loose(name)) + below  # a folder of frames is a clip itself
        clip = self.clip(name)
        if not clip.has_results:
            raise GpufaceError(f"{clip.name} has no results: {clip.reason}")
        return [clip.files.name]
