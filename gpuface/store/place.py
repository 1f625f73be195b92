"""The files under one clip's name, and how they change all together or not at all.

New files are written as a draft. Then one write of the status file makes them the clip's, by listing them as
`arriving`, and they are renamed into place. After a kill, readers follow that list and the next writer completes it.
"""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from gpuface.core.errors import ForeignFileError
from gpuface.core.files import Checksum, checksum, keep_if_edited, short_hash
from gpuface.store import layout
from gpuface.store.locks import locked
from gpuface.store.status import Status, read_status, write_status


@dataclass(frozen=True)
class Draft:
    """A private folder for a clip's next files."""

    folder: Path

    def path(self, suffix: str) -> Path:
        return self.folder / suffix.removeprefix(".")

    def checksums(self, suffixes: Iterable[str]) -> dict[str, Checksum]:
        return {suffix: checksum(self.path(suffix)) for suffix in suffixes}


@dataclass(frozen=True)
class Place:
    """Methods that write are for use inside `held`."""

    folder: Path  # the result folder
    name: str

    def path(self, suffix: str) -> Path:
        return self.folder / f"{self.name}{suffix}"

    def status(self) -> Status | None:
        return read_status(self.path(layout.STATUS))

    def write_status(self, status: Status) -> None:
        write_status(self.path(layout.STATUS), status)

    def current(self, status: Status, suffix: str) -> Path:
        """Where the file of that suffix is now, even if its writer was killed before it was in place."""
        if suffix not in status.arriving:
            return self.path(suffix)
        origin = status.arriving[suffix]
        if origin is None:
            return Draft(self._drafts).path(suffix)  # no file is ever there
        return self.folder / origin if (self.folder / origin).exists() else self.path(suffix)

    def is_intact(self, status: Status, suffixes: Iterable[str]) -> bool:
        """Whether these files are there, and as they were written."""
        paths = {suffix: self.current(status, suffix) for suffix in suffixes}
        return all(path.exists() and checksum(path) == status.outputs.get(suffix) for suffix, path in paths.items())

    @contextmanager
    def held(self) -> Iterator[Status | None]:
        """Lock the name, and give its status. Raises BusyError if another command has it."""
        with locked(self.folder, self.name):
            status = self._tidy()
            try:
                yield status
            finally:
                with suppress(OSError):  # then the next holder does it
                    self._tidy()

    def new_draft(self) -> Draft:
        """Each has a folder of its own, as a lost worker may still be writing to an earlier one."""
        draft = Draft(self._drafts / os.urandom(4).hex())
        draft.folder.mkdir(parents=True)
        return draft

    def commit(
        self, status: Status, draft: Draft, written: Mapping[str, Checksum], dropped: Iterable[str] = ()
    ) -> Status:
        """Put the `written` files in place and delete the `dropped` ones. `status.outputs` tells what is there now."""
        arriving: dict[str, str | None] = dict.fromkeys(dropped)
        arriving |= {suffix: self._inside(draft.path(suffix)) for suffix in written}
        for suffix in arriving:
            # Corrections that were written by hand or by version 1 have no checksum, and live on in the new file.
            if suffix != layout.CORRECTIONS or suffix in status.outputs:
                old_and_new = [status.outputs.get(suffix), written.get(suffix)]
                keep_if_edited(self.path(suffix), old_and_new.__contains__)
        kept = {suffix: known for suffix, known in status.outputs.items() if suffix not in arriving}
        status = replace(status, outputs=kept | dict(written), arriving=arriving)
        self.write_status(status)
        return self._complete(status)

    def move(self, status: Status, target: "Place") -> None:
        """Both places are held, and `target` has no status."""
        suffixes = [suffix for suffix in {*status.outputs, layout.CORRECTIONS} if self.path(suffix).exists()]
        target.check_free(suffixes)
        target.path(layout.STATUS).parent.mkdir(parents=True, exist_ok=True)
        status = replace(status, arriving={suffix: self._inside(self.path(suffix)) for suffix in suffixes})
        self.write_status(status)
        self.path(layout.STATUS).replace(target.path(layout.STATUS))
        target._complete(status)
        self._remove_empty_folders()

    def remove(self, status: Status) -> None:
        self.commit(replace(status, table=None), self.new_draft(), {}, {*status.outputs, layout.CORRECTIONS})
        self.path(layout.STATUS).unlink()
        self._remove_empty_folders()

    def check_free(self, suffixes: Iterable[str]) -> None:
        for path in map(self.path, suffixes):
            if os.path.lexists(path):
                raise ForeignFileError(path)

    @property
    def _drafts(self) -> Path:
        return self.folder / layout.PRIVATE_FOLDER / "drafts" / short_hash(self.name.casefold())

    def _inside(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix()

    def _complete(self, status: Status) -> Status:
        for suffix, origin in status.arriving.items():
            if origin is None:
                self.path(suffix).unlink(missing_ok=True)
            elif (self.folder / origin).exists():
                (self.folder / origin).replace(self.path(suffix))
        status = replace(status, arriving={})
        self.write_status(status)
        return status

    def _tidy(self) -> Status | None:
        status = self.status()
        if status and status.arriving:
            status = self._complete(status)
        shutil.rmtree(self._drafts, ignore_errors=True)
        return status

    def _remove_empty_folders(self) -> None:
        with suppress(OSError):  # the first that is not empty
            for parent in Path(self.name).parents[:-1]:
                (self.folder / parent).rmdir()


def places_in(folder: Path) -> Iterator[tuple[Place, Status]]:
    """Folder by folder, in order of name. A result folder inside this one is not entered."""
    for parent, folders, files in os.walk(folder):
        if Path(parent) != folder and _is_result_folder(Path(parent)):
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if name != layout.PRIVATE_FOLDER)
        inner = Path(parent).relative_to(folder)
        for name in sorted(file.removesuffix(layout.STATUS) for file in files if file.endswith(layout.STATUS)):
            place = Place(folder, (inner / name).as_posix())
            with suppress(ForeignFileError):
                if status := place.status():
                    yield place, status


def _is_result_folder(folder: Path) -> bool:
    """A copy that was made without hidden files is known by its summary."""
    with suppress(OSError), (folder / layout.SUMMARY).open("rb") as file:
        if b"head_share" in file.readline(1 << 16):
            return True
    return (folder / layout.PRIVATE_FOLDER).is_dir()
