"""Locks by name between the commands that work on one result folder. The system frees them when their process dies."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpuface.core.errors import GpufaceError
from gpuface.core.files import short_hash
from gpuface.store import layout

_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524)  # the last is Linux's ENOTSUPP, as on Cray DVS


class BusyError(GpufaceError):
    def __init__(self) -> None:
        super().__init__("another gpuface command is at work on it")


@contextmanager
def locked(folder: Path, name: str, wait: bool = False) -> Iterator[None]:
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
        if error.errno not in _NO_LOCKS:
            raise
    try:
        yield
    finally:
        lock.release()
