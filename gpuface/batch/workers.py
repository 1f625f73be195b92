"""Worker processes on this machine. A decoder that crashes or hangs takes only its own process with it.

The file goes from the inside out: what runs in a worker, one worker as the run sees it, and the pool of them.
A worker imports it before its threads are limited, so it must import neither NumPy nor torch.
"""

import ctypes
import gc
import logging
import os
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, MutableMapping
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module
from multiprocessing import spawn
from multiprocessing.context import SpawnContext, SpawnProcess
from typing import TYPE_CHECKING, Any, TypeVar

from pebble import ProcessExpired, ProcessPool

from gpuface.batch.tasks import Advanced, Failed, Message, Result, Setup, Task
from gpuface.core.devices import usable_cores
from gpuface.core.errors import GpufaceError

if TYPE_CHECKING:
    from gpuface.batch.analysis import Analysis, Steps


STEP_S = 0.5  # of work, after which the run gets news
POLL_S = 0.2
MIN_START_TIMEOUT_S = 600
START_ATTEMPTS = 2
READY = "ready"
THREAD_VARIABLES = (
    "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "NUMBA_NUM_THREADS",
    "OPENCV_FOR_THREADS_NUM", "ARROW_IO_THREADS",
)  # fmt: skip
HUGE_PAGES = "glibc.malloc.hugetlb=1"  # halves a worker's page faults; glibc reads it only as a process starts
PR_SET_PDEATHSIG, M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = 1, -1, -3  # from Linux's and glibc's headers

Answer = TypeVar("Answer")

log = logging.getLogger(__name__)
_starting = threading.Lock()

# Inside a worker process, in the order of their calls.

_analysis: "Analysis"
_steps: "Steps[Result]"


def import_libraries(parent_id: int) -> None:
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))
    if sys.platform == "linux":
        libc = ctypes.CDLL(None)
        libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)  # a hung decoder would not notice that its run has ended
        if os.getppid() != parent_id:
            os._exit(1)
        if hasattr(libc, "mallopt"):  # else glibc hands each batch's tensors back, and pays for new pages in the next
            libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
            libc.mallopt(M_TRIM_THRESHOLD, 128 << 20)
    gc.disable()  # importing torch makes many objects and no garbage
    import_module("gpuface.engine.pipeline")
    from gpuface.store.tables import do_without_pandas

    do_without_pandas()
    with _replaced(sys.modules, "scipy.linalg", None):  # Numba takes 0.1 s to find a BLAS there that no kernel needs
        import_module("numba.np.arraymath")


def load_model(setup: Setup, place: Any) -> None:
    from gpuface.batch.analysis import Analysis
    from gpuface.engine.pipeline import Engine

    global _analysis
    _analysis = Analysis(Engine(setup.config, place, setup.activities), setup)
    gc.freeze()
    gc.set_threshold(100_000)  # the same goes for the kernels, which the first clip loads
    gc.enable()


def begin(task: Task) -> tuple[Advanced, Result | None]:
    global _steps
    _steps = _analysis.do(task)
    return go_on()


def go_on() -> tuple[Advanced, Result | None]:
    """Works for a moment. A task comes in such steps so that a timeout means no progress, whatever a clip's length."""
    frames, fraction = 0, 0.0
    result: Result | None = None
    deadline = time.monotonic() + STEP_S
    try:
        while time.monotonic() < deadline:
            window = next(_steps)
            frames += window.frames
            fraction += window.fraction
    except StopIteration as end:
        result = end.value
    except Exception as error:
        result = replace(Failed.because(error), worker_spoilt=not _analysis.engine.is_sound())
    return Advanced(frames, fraction), result


# In the run's own process.


class _Process(SpawnProcess):
    """A fresh interpreter, as FAISS and CUDA don't survive a fork."""

    inherits: dict[str, Any]  # from this process, as `spawn.get_preparation_data` gives it

    def start(self) -> None:
        with (
            _starting,
            _replaced(vars(spawn), "get_preparation_data", lambda _: self.inherits),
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
        # Taken now, as other threads start the processes, perhaps while an import of OpenCV has changed sys.path.
        with _starting:
            inherits = spawn.get_preparation_data("worker")
        # Python would run the caller's script again in each, and most scripts have no guard against it.
        self._inherits = {key: value for key, value in inherits.items() if not key.startswith("init_main")}

    def Process(self, **arguments: Any) -> _Process:  # type: ignore[override]
        process = _Process(**arguments)
        process.inherits = self._inherits
        self.processes.append(process)
        return process


class Worker:
    """One worker process. One thread at a time uses it, and any may close it.

    It is a Pebble pool of one, as all steps of a task need the same process.
    """

    def __init__(self, timeout_s: float, assignment: Callable[[], tuple[Setup, Any]]) -> None:
        """`assignment` gives the setup and this worker's device. It may take its time, while torch is imported."""
        self._timeout_s = timeout_s
        self._assignment = assignment
        self._pool: ProcessPool | None = None
        self._context = _Context()
        self._lock = threading.Lock()
        self._closed: Future[Any] = Future()

    def start(self) -> None:
        """Returns once it is ready for a task. Raises GpufaceError if it cannot start."""
        if self._pool:
            return
        timeout_s = max(self._timeout_s, MIN_START_TIMEOUT_S)
        for attempts_left in reversed(range(START_ATTEMPTS)):
            try:
                self._call(timeout_s, import_libraries, os.getpid())
                self._call(timeout_s, load_model, *self._assignment())
                return
            except CancelledError:
                raise
            except Exception as error:
                self._kill()
                if not attempts_left:
                    raise GpufaceError(_failure(error, timeout_s).reason) from None

    def do(self, task: Task) -> Iterator[Message]:
        """Yields the task's progress, then its result. If the process is lost, `start` gives it a new one."""
        timeout_s = self._timeout_s + STEP_S
        try:
            if self._pool and not self._pool.active:  # it died while idle, which is no fault of this task's
                self._kill()
                self.start()
            advanced, result = self._call(timeout_s, begin, task)
            while result is None:
                yield advanced
                advanced, result = self._call(timeout_s, go_on)
            yield advanced
        except CancelledError:
            raise
        except Exception as error:
            result = _failure(error, self._timeout_s)
        if isinstance(result, Failed) and (result.worker_lost or result.worker_spoilt):
            self._kill()
        yield result

    def close(self) -> None:
        """Kills the process. The thread that uses it then gets a CancelledError."""
        with self._lock:
            if not self._closed.done():
                self._closed.set_result(None)
        self._kill()

    def _call(self, timeout_s: float, function: Callable[..., Answer], *arguments: Any) -> Answer:
        with self._lock:
            if self._closed.done():
                raise CancelledError
            self._pool = self._pool or ProcessPool(1, context=self._context)
            answer: Future[Any] = self._pool.schedule(function, arguments)
            process = self._context.processes[0]
        # Polls are counted, as the clock would also count the time for which the job was suspended.
        waited_s = 0.0
        while not wait([answer, self._closed], POLL_S, FIRST_COMPLETED).done and process.exitcode is None:
            if (waited_s := waited_s + POLL_S) > timeout_s:
                raise TimeoutError
        if self._closed.done():
            raise CancelledError
        if process.exitcode is not None:  # Pebble never answers a call that it was given just as the process died
            raise ProcessExpired("", process.exitcode)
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


class LocalPool:
    """Up to `size` workers, started as work calls for them and spread evenly over the devices. A thread serves each."""

    def __init__(self, size: int | None, timeout_s: float) -> None:
        self.size = size or usable_cores()
        self._size_asked = size
        self._timeout_s = timeout_s
        self._workers: list[Worker] = []
        self._idle = 0
        self._given_up = 0
        self._setup: Future[tuple[Setup, list[Any]]] = Future()
        self._tasks: queue.SimpleQueue[Task | None] = queue.SimpleQueue()
        self._news: queue.SimpleQueue[tuple[Task, Message] | Exception | str] = queue.SimpleQueue()
        self._servers = ExitStack()

    def configure(self, setup: Setup) -> None:
        from gpuface.engine.link import placements

        plan = self._servers.enter_context(
            placements(setup.config, setup.device, setup.decoder, activities=setup.activities)
        )
        self.size = plan.workers(self._size_asked)
        for worker in self._workers[self.size :]:
            worker.close()
        self._setup.set_result((setup, list(plan.places)))

    def expect(self, tasks: int) -> None:
        """Workers import their libraries at once, and need `configure` only after that."""
        while len(self._workers) < min(tasks, self.size):
            worker = Worker(self._timeout_s, partial(self._assignment, len(self._workers)))
            self._workers.append(worker)
            threading.Thread(target=self._serve, args=[worker], daemon=True).start()

    def has_room(self) -> bool:
        return self._idle > 0

    def submit(self, task: Task) -> None:
        self._idle -= 1
        self._tasks.put(task)

    def poll(self) -> Iterator[tuple[Task, Message]]:
        try:
            news = self._news.get(timeout=POLL_S)
        except queue.Empty:
            return
        if isinstance(news, str):
            self._idle += 1
        elif isinstance(news, Exception):
            self._give_up_on_one(news)
        else:
            yield news

    def close(self) -> None:
        self._setup.cancel()
        for worker in self._workers:
            worker.close()
            self._tasks.put(None)
        self._servers.close()

    def _assignment(self, number: int) -> tuple[Setup, Any]:
        setup, places = self._setup.result()
        return setup, places[number % len(places)]

    def _serve(self, worker: Worker) -> None:
        try:
            while True:
                worker.start()
                self._news.put(READY)
                if (task := self._tasks.get()) is None:
                    return
                for message in worker.do(task):
                    self._news.put((task, message))
        except CancelledError:
            pass
        except Exception as error:
            self._news.put(error)

    def _give_up_on_one(self, error: Exception) -> None:
        if not isinstance(error, GpufaceError):
            raise error
        self._given_up += 1
        if self._given_up >= min(len(self._workers), self.size):
            raise GpufaceError(f"no worker could start: {error}")
        log.warning("A worker could not start, and the others go on without it: %s", error)
