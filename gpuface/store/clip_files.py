"""The files under one clip's name, and how they change all together or not at all.

New files are written as a draft. Then one write of the status file makes them the clip's, by listing them as
`arriving`, and they are renamed into place. After a kill, readers follow that list and the next writer completes it.
"""

import errno
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from gpuface.core.errors import ForeignFileError, GpufaceError
from gpuface.core.files import Checksum, checksum, keep_if_edited, short_hash
from gpuface.store import layout
from gpuface.store.status import Status, read_status, write_status

NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524)  # the last is Linux's ENOTSUPP, as on Cray DVS


class BusyError(GpufaceError):
    def __init__(self) -> None:
        super().__init__("another gpuface command is at work on it")


@contextmanager
def locked(folder: Path, name: str, wait: bool = False) -> Iterator[None]:
    """Lock a name against the other commands that work on this result folder."""
    from filelock import FileLock, Timeout

    path = folder / layout.PRIVATE_FOLDER / "locks" / short_hash(name.casefold())
    # A marker file in place of a lock would outlive a killed node, and block its clips for ever.
    lock = FileLock(path, blocking=wait, fallback_to_soft=False)
    try:
        lock.acquire()
    except Timeout:
        raise BusyError from None
    except OSError as error:
        # Some cluster file systems have no locks. Shards never share a clip, so they still work there.
        if error.errno not in NO_LOCKS:
            raise
    try:
        yield
    finally:
        lock.release()


@dataclass(frozen=True)
class Draft:
    """A private folder for a clip's next files."""

    folder: Path

    def path(self, suffix: str) -> Path:
        return self.folder / suffix.removeprefix(".")

    def checksums(self, suffixes: Iterable[str]) -> dict[str, Checksum]:
        return {suffix: checksum(self.path(suffix)) for suffix in suffixes}


@dataclass(frozen=True)
class ClipFiles:
    """Methods that write are for use inside `held`."""

    folder: Path  # the result folder
    name: str  # that of results set aside ends in a slash, and their files are named by the suffix alone

    def path(self, suffix: str) -> Path:
        return self.folder / (self.name + (suffix[1:] if self.is_set_aside else suffix))

    @property
    def is_set_aside(self) -> bool:
        return self.name.endswith("/")

    def checksum(self, suffix: str) -> Checksum | None:
        return checksum(self.path(suffix)) if self.path(suffix).exists() else None

    def status(self) -> Status | None:
        return read_status(self.path(layout.STATUS))

    def write_status(self, status: Status) -> None:
        (self.folder / layout.INDEX).unlink(missing_ok=True)  # so that no command trusts it if this one is killed
        write_status(self.path(layout.STATUS), status)

    def current(self, status: Status, suffix: str) -> Path:
        """Where the file of that suffix is now, even if its writer was killed before it was in place."""
        if suffix not in status.arriving:
            return self.path(suffix)
        origin = status.arriving[suffix]
        if origin is None:
            return Draft(self._drafts).path(suffix)  # no file is ever there
        replaces_own = origin.startswith(layout.PRIVATE_FOLDER) or not self.path(suffix).exists()
        return self.folder / origin if replaces_own and (self.folder / origin).exists() else self.path(suffix)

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
        """Each draft has a folder of its own, as a lost worker may still be writing to an earlier one."""
        draft = Draft(self._drafts / os.urandom(4).hex())
        draft.folder.mkdir(parents=True)
        return draft

    def commit(
        self, status: Status, draft: Draft, written: Mapping[str, Checksum], dropped: Iterable[str] = ()
    ) -> Status:
        """Put the `written` files in place, and delete the `dropped` ones and the exports that become untrue.

        `status.outputs` tells what is there now.
        """
        arriving: dict[str, str | None] = dict.fromkeys(sorted(dropped))
        if any(written[suffix] != status.outputs.get(suffix) for suffix in written.keys() & layout.DECISIONS):
            arriving |= {suffix: None for suffix in layout.SHOWING_DECISIONS if suffix in status.outputs}
        arriving |= {suffix: self._inside(draft.path(suffix)) for suffix in written}
        for suffix in arriving:
            # Corrections that were written by hand or by 0.1 have no checksum, and live on in the new file.
            if suffix != layout.CORRECTIONS or suffix in status.outputs:
                old_and_new = [status.outputs.get(suffix), written.get(suffix)]
                keep_if_edited(self.path(suffix), old_and_new.__contains__)
        kept = {suffix: known for suffix, known in status.outputs.items() if suffix not in arriving}
        status = replace(status, outputs=kept | dict(written), arriving=arriving)
        self.write_status(status)
        return self._complete(status)

    def move(self, status: Status, target: "ClipFiles") -> None:
        """Both names are held. Until the status itself has moved, the next writer would bring the files back."""
        suffixes = [suffix for suffix in sorted({*status.outputs, layout.CORRECTIONS}) if self.path(suffix).exists()]
        target.check_free(suffixes)
        status = replace(status, arriving={suffix: self._inside(target.path(suffix)) for suffix in suffixes})
        self.write_status(status)
        target.path(layout.STATUS).parent.mkdir(parents=True, exist_ok=True)
        for suffix in (*suffixes, layout.STATUS):
            self.path(suffix).replace(target.path(suffix))
        target._complete(status)
        self._remove_empty_folders()

    def set_aside(self, status: Status) -> "ClipFiles":
        """Move the results to a new folder, where `names_set_aside` finds them."""
        assert status.stamp
        aside = ClipFiles(self.folder, f"{layout.SET_ASIDE_FOLDER}/{status.stamp.sample_id}/")
        with locked(self.folder, aside.name, wait=True):
            if any((self.folder / aside.name).glob("*")):
                aside = replace(aside, name=f"{aside.name}{os.urandom(4).hex()}/")
            self.move(status, aside)
        return aside

    def remove(self, status: Status) -> None:
        """Delete results that the folder now holds under another name, or a status that has none."""
        if status.table:
            self.commit(replace(status, table=None), Draft(self._drafts), {}, {*status.outputs, layout.CORRECTIONS})
        self.path(layout.STATUS).unlink()
        self._remove_empty_folders()

    def check_free(self, suffixes: Iterable[str]) -> None:
        for path in map(self.path, suffixes):
            if os.path.lexists(path):
                raise ForeignFileError(path)

    def is_in_other_results(self) -> bool:
        return any(_is_result_folder(self.folder / parent) for parent in Path(self.name).parents[:-1])

    @property
    def _drafts(self) -> Path:
        return self.folder / layout.PRIVATE_FOLDER / "drafts" / short_hash(self.name.casefold())

    def _inside(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix()

    def _complete(self, status: Status) -> Status:
        for suffix, origin in status.arriving.items():
            if origin is None:
                self.path(suffix).unlink(missing_ok=True)
            elif (current := self.current(status, suffix)) != self.path(suffix):
                current.replace(self.path(suffix))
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
            for parent in Path(f"{self.name}{layout.STATUS}").parents[:-1]:
                (self.folder / parent).rmdir()


def names_set_aside(folder: Path, sample_id: str = "") -> list[str]:
    """The names of the results that were set aside for videos with these samples, or for any, newest first."""
    top = folder / layout.SET_ASIDE_FOLDER / sample_id
    found = {}
    for path in top.rglob(layout.STATUS[1:]) if top.exists() else ():
        with suppress(FileNotFoundError):  # another shard has just taken it back
            found[f"{path.parent.relative_to(folder).as_posix()}/"] = path.stat().st_mtime_ns
    return sorted(found, key=lambda name: -found[name])


def names_in(folder: Path, suffix: str = layout.STATUS, below: str = "") -> Iterator[str]:
    """The names that have a file of that suffix, folder by folder. A result folder inside this one is not entered."""
    names, folders = [], []
    with suppress(FileNotFoundError, PermissionError), os.scandir(folder / below) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                folders.append(entry.name)
            elif entry.name.endswith(suffix):
                names.append(below + entry.name.removesuffix(suffix))
    yield from sorted(names)
    for name in sorted(folders):
        if name != layout.PRIVATE_FOLDER and not _is_result_folder(folder / below / name):
            yield from names_in(folder, suffix, f"{below}{name}/")


def _is_result_folder(folder: Path) -> bool:
    """A copy that was made without hidden files is known by its summary."""
    with suppress(OSError), (folder / layout.SUMMARY).open("rb") as file:
        if b"head_share" in file.readline(1 << 16):
            return True
    return os.path.lexists(folder / layout.PRIVATE_FOLDER / "locks")
