"""Working through many clips on all cores, with a bar on a terminal."""

import itertools
import logging
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any, TypeVar

from gpuface.core.devices import usable_cores
from gpuface.core.errors import GpufaceError, printable

MIN_TASKS = 4  # fewer are not worth starting workers for

log = logging.getLogger(__name__)
Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
_inherited: dict[str, Callable[[Any], Any]] = {}  # in a worker, its work


def on_all_cores(
    work: Callable[[Item], Outcome], items: Iterable[Item], doing: str = "", per_task: int = 8
) -> Iterator[Outcome]:
    """Yield `work(item)` for each item in order, holding only a few at a time. `doing` labels the progress bar.

    Workers are forked, so `work` may be a closure, but its changes to memory are lost. Items and outcomes are pickled.
    """
    outcomes = _outcomes(work, iter(items), per_task)
    return iter(progress(outcomes, doing, len(items) if isinstance(items, Sized) else None)) if doing else outcomes


def for_each(clips: Iterable[Any], doing: str, work: Callable[[Any], object]) -> int:
    """Do the work on all cores. One clip's failure is logged and the rest go on. Return the number that failed."""

    def fails(clip: Any) -> bool:
        try:
            work(clip)
        except GpufaceError as error:
            log_failure(clip.name, error)
            return True
        return False

    return sum(on_all_cores(fails, clips, doing))


def log_failure(name: str, reason: object) -> None:
    log.error("failed: %s: %s", printable(name), printable(str(reason)))


def progress(items: Iterable[Item], doing: str, total: int | None = None) -> Iterable[Item]:
    """The items, with a bar on a terminal."""
    if not sys.stderr.isatty():
        return items
    from rich.console import Console
    from rich.progress import track

    # Without a thread to redraw it, as a fork must not copy a lock that another thread holds.
    return track(items, doing, total, auto_refresh=False, console=Console(stderr=True), transient=True)


def _outcomes(work: Callable[[Item], Outcome], items: Iterator[Item], per_task: int) -> Iterator[Outcome]:
    first = list(itertools.islice(items, MIN_TASKS * per_task))
    items = itertools.chain(first, items)
    cores = usable_cores()
    if len(first) < MIN_TASKS * per_task or cores == 1 or sys.platform != "linux":
        yield from map(work, items)
        return
    from concurrent.futures import Future, ProcessPoolExecutor
    from multiprocessing import get_context

    yield work(next(items))  # here, so that the workers inherit its imports
    with ProcessPoolExecutor(cores, get_context("fork"), _start_worker, (work,)) as pool:
        running: deque[Future[list[Outcome]]] = deque()
        while task := list(itertools.islice(items, per_task)):
            running.append(pool.submit(_do_task, task))
            if len(running) > 2 * cores:
                yield from running.popleft().result()
        while running:
            yield from running.popleft().result()


def _start_worker(work: Callable[[Any], Any]) -> None:
    from multiprocessing import parent_process

    def end_with_parent() -> None:
        if parent := parent_process():
            parent.join()
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    _inherited["work"] = work


def _do_task(items: list[Any]) -> list[Any]:
    return list(map(_inherited["work"], items))
