"""A result folder, as the commands after `run` see it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from gpuface.core.errors import GpufaceError
from gpuface.store import layout
from gpuface.store.clip import StoredClip
from gpuface.store.names import ClipIndex
from gpuface.store.place import places_in
from gpuface.store.summary import replacing, summary_rows


class ResultFolder:
    """The clips are listed once, when first asked for."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        if not self.path.is_dir():
            raise GpufaceError(f"{path} is not a folder")
        self.summary_path = self.path / layout.SUMMARY
        self.disagreements_path = self.path / layout.DISAGREEMENTS
        self.review_folder = self.path / layout.REVIEW_FOLDER

    @cached_property
    def clips(self) -> list[StoredClip]:
        """Failed ones too, folder by folder in order of name."""
        return [StoredClip(place, record) for place, record in places_in(self.path)]

    def clip(self, name: str) -> StoredClip:
        """Raises UnknownClipError or AmbiguousClipError."""
        return self._index.find(name)

    def with_content(self, content_id: str) -> list[StoredClip]:
        """A video and its copies."""
        return self._by_content.get(content_id, [])

    def analysed(self, names: Sequence[str] = ()) -> list[StoredClip]:
        """The clips that have results: all of them, or those named and those in the folders named."""
        clips = [clip for clip in self.clips if clip.has_results]
        if not clips:
            raise GpufaceError(f"{self.path} holds no frame tables: give the output folder of `gpuface run`")
        if not names:
            return clips
        index = ClipIndex(clips)
        return list(dict.fromkeys(clip for name in names for clip in index.select(name)))

    def each(self, names: Sequence[str] = (), failed: bool = False) -> Iterator[StoredClip]:
        return iter(self.clips if failed else self.analysed(names))

    @property
    def count(self) -> int:
        return sum(clip.has_results for clip in self.clips)

    def summary_row(self, clip: StoredClip) -> dict[str, Any]:
        return self._rows[clip.name]

    def copy_of(self, clip: StoredClip) -> str:
        return self.summary_row(clip)["copy_of"]

    def flags(self, clip: StoredClip) -> str:
        return self.summary_row(clip)["flags"]

    def made_with(self, clip: StoredClip) -> str:
        return self.summary_row(clip)["made_with"]

    @contextmanager
    def replacing(self, path: Path) -> Iterator[Path]:
        with replacing(self.path, path) as temporary:
            yield temporary

    @cached_property
    def _rows(self) -> dict[str, dict[str, Any]]:
        header, *rows = self.summary_rows()
        return {row[0]: dict(zip(header, row, strict=True)) for row in rows}

    def summary_rows(self) -> list[Sequence[Any]]:
        """The header and rows of summary.csv, made from the clips as they are now."""
        return list(summary_rows(self.path))

    @cached_property
    def _index(self) -> ClipIndex:
        return ClipIndex(self.clips)

    @cached_property
    def _by_content(self) -> dict[str, list[StoredClip]]:
        groups: dict[str, list[StoredClip]] = {}
        for clip in self.clips:
            if clip.has_results:
                groups.setdefault(clip.content_id, []).append(clip)
        return groups
