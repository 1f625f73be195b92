"""One worker process, as the run sees it. A decoder that crashes or hangs takes only this process with it."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, MutableMapping
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import contextmanager
from dataclasses import replace
from multiprocessing.context import SpawnContext, SpawnProcess
from types import ModuleType
from typing import Any, TypeVar

from pebble import ProcessExpired, ProcessPool

from gpuface.batch import child
from gpuface.batch.tasks import Failed, Message, Method, Setup, Task
from gpuface.core.errors import GpufaceError

MIN_START_TIMEOUT_S = 600
START_ATTEMPTS = 2
HUGE_PAGES = "glibc.malloc.hugetlb=1"  # halves a worker's page faults; glibc reads it only as a process starts

Answer = TypeVar("Answer")
_starting = threading.Lock()


class CannotStartError(GpufaceError):
    pass


class _Process(SpawnProcess):
    """A fresh interpreter, as FAISS and CUDA don't survive a fork."""

    def start(self) -> None:
        # Python would run the caller's script again in the new process, and most scripts have no guard against it.
        with (
            _starting,
            _replaced(sys.modules, "__main__", ModuleType("__main__")),
            _replaced(os.environ, "GLIBC_TUNABLES", os.environ.get("GLIBC_TUNABLES", HUGE_PAGES)),
        ):
            super().start()


@contextmanager
def _replaced(mapping: MutableMapping[str, Any], key: str, value: object) -> Iterator[None]:
    before, mapping[key] = mapping.get(key), value
    try:
        yield
    finally:
        if before is None:
            del mapping[key]
        else:
            mapping[key] = before


class _Context(SpawnContext):
    """Remembers its processes, so that they can be killed without waiting for torch's slow teardown."""

    def __init__(self) -> None:
        self.processes: list[_Process] = []

    def Process(self, **arguments: Any) -> _Process:  # type: ignore[override]
        self.processes.append(_Process(**arguments))
        return self.processes[-1]


class Worker:
    """One thread uses it, and any may close it. It is a pool of one, as the steps of a task need the same process."""

    def __init__(self, method: Method, timeout_s: float, assignment: Callable[[], tuple[Setup, Any]]) -> None:
        """`assignment` gives the setup and this worker's device. It may take its time, while torch is imported."""
        self._method = method
        self._timeout_s = timeout_s
        self._assignment = assignment
        self._pool: ProcessPool | None = None
        self._context = _Context()
        self._lock = threading.Lock()
        self._closed: Future[Any] = Future()

    def start(self) -> None:
        """Return once it is ready for a task. Raises CannotStartError."""
        if self._pool:
            return
        timeout_s = max(self._timeout_s, MIN_START_TIMEOUT_S)
        for attempts_left in reversed(range(START_ATTEMPTS)):
            try:
                self._call(timeout_s, child.import_libraries, self._method.engine, os.getpid())
                self._call(timeout_s, child.load_model, self._method.engine, *self._assignment())
                return
            except CancelledError:
                raise
            except Exception as error:
                self._kill()
                if not attempts_left:
                    raise CannotStartError(_failure(error, timeout_s).reason) from None

    def do(self, task: Task) -> Iterator[Message]:
        """Its progress, then its result. If the process is lost, `start` gives it a new one."""
        timeout_s = self._timeout_s + child.STEP_S
        try:
            if self._pool and not self._pool.active:  # it died while idle, which is no fault of this task's
                self._kill()
                self.start()
            advanced, result = self._call(timeout_s, child.begin, task)
            while result is None:
                yield advanced
                advanced, result = self._call(timeout_s, child.go_on)
            yield advanced
        except CancelledError:
            raise
        except Exception as error:
            result = _failure(error, self._timeout_s)
        if isinstance(result, Failed) and (result.worker_lost or result.worker_spoilt):
            self._kill()
        yield result

    def close(self) -> None:
        """Its thread then gets a CancelledError."""
        with self._lock:
            if not self._closed.done():
                self._closed.set_result(None)
        self._kill()

    def _call(self, timeout_s: float, function: Callable[..., Answer], *arguments: Any) -> Answer:
        with self._lock:
            if self._closed.done():
                raise CancelledError
            self._pool = self._pool or ProcessPool(1, context=self._context)
            answer: Future[Any] = self._pool.schedule(function, arguments, timeout=timeout_s)
        wait([answer, self._closed], return_when=FIRST_COMPLETED)
        if self._closed.done():
            raise CancelledError
        return answer.result()

    def _kill(self) -> None:
        with self._lock:
            pool, self._pool = self._pool, None
            if pool is None:
                return
            pool.stop()
            while self._context.processes:
                if (process := self._context.processes.pop()).pid:
                    process.kill()
                    process.join(5)
            # Its threads are slow to notice. The program must wait for them, or it may end as they free a semaphore.
            threading.Thread(target=pool.join, daemon=False).start()


def _failure(error: Exception, timeout_s: float) -> Failed:
    if isinstance(error, TimeoutError):
        return Failed(f"no progress for {timeout_s:g} s: the decoder hung", worker_lost=True)
    if isinstance(error, ProcessExpired):
        code = error.exitcode
        ending = f"exit status {code}" if code >= 0 else f"signal {-code}, {signal.strsignal(-code)}"
        return Failed(f"its worker died ({ending})", worker_lost=True)
    return replace(Failed.because(error), worker_lost=True)
