"""Running on a Dask cluster: first what runs on its workers, then the run's own side.

A Dask worker hands tasks to worker processes like those of a local run. So a decoder that crashes or hangs fails one
clip, with the same reason as on one machine, and the cluster loses no worker to it.
"""

import logging
import math
import multiprocessing
import os
import queue
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from gpuface.batch.tasks import Failed, Message, Setup, Task
from gpuface.batch.workers import POLL_S, Worker
from gpuface.core.devices import resolve_devices
from gpuface.core.errors import GpufaceError

MAX_IDLE_S = 30  # a run that was killed cannot say that it has ended
CONNECT_TIMEOUT_S = 20
RECOUNT_S = 5

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """What goes to a Dask worker with each task."""

    id: str
    timeout_s: float
    setup: Setup


@dataclass(frozen=True)
class Unable:
    """A Dask worker's answer when it can do none of the run's tasks."""

    address: str
    reason: str


class _Host:
    """What one Dask worker keeps for a run: its share of the GPU servers, and its worker processes."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.problem = ""
        self.tasks_begun = self.tasks_ended = 0
        self.resources = ExitStack()
        self._idle: queue.LifoQueue[Worker] | None = None
        self._placing = threading.Lock()

    def do(self, task: Task) -> list[Message]:
        """Returns nothing if there is a `problem`."""
        if not self.problem and not task.job.draft.folder.is_dir():
            self.problem = f"it cannot see {task.job.draft.folder}: all machines must share the output's file system"
        if self.problem:
            return []
        try:
            with self._placing:
                idle = self._idle = self._idle or self._place_workers()
            worker = idle.get()
            try:
                worker.start()
                return list(worker.do(task))
            finally:
                idle.put(worker)
        except GpufaceError as error:
            self.problem = str(error)
            return []

    def _place_workers(self) -> "queue.LifoQueue[Worker]":
        """One for each thread, as far as the machine's limit on workers allows."""
        from gpuface.engine.link import placements

        setup = self.run.setup
        placing = placements(setup.config, setup.device, setup.decoder, self.run.id, setup.activities)
        plan = self.resources.enter_context(placing)
        numbers = [number for number in own_worker_numbers() if number < plan.workers(number + 1)]
        if not numbers:
            raise GpufaceError(f"its machine's GPUs have all the workers that --decoder {setup.decoder} allows")
        idle: queue.LifoQueue[Worker] = queue.LifoQueue()
        for number in numbers:
            worker = Worker(self.run.timeout_s, partial(lambda n: (setup, plan.places[n % len(plan.places)]), number))
            self.resources.callback(worker.close)
            idle.put(worker)
        return idle


_hosts: dict[str, _Host] = {}  # by run
_hosts_lock = threading.RLock()


def do_task(run: Run, task: Task) -> list[Message] | Unable:
    from distributed import get_worker

    # Python lets no daemon start a process, lest it be left behind. Ours end with their parent.
    multiprocessing.current_process().daemon = False
    with _hosts_lock:
        host = _hosts.setdefault(run.id, _Host(run))
        host.tasks_begun += 1
    try:
        return host.do(task) or Unable(get_worker().address, host.problem)
    finally:
        with _hosts_lock:
            host.tasks_ended += 1
            if host.tasks_ended == host.tasks_begun:
                timer = threading.Timer(MAX_IDLE_S, _end_if_idle, [host, host.tasks_begun])
                timer.daemon = True
                timer.start()


def end_run(run_id: str) -> None:
    """Stops a run's processes, so that none goes on writing or holds a GPU."""
    with _hosts_lock:
        if host := _hosts.pop(run_id, None):
            host.problem = "the run ended"
            host.resources.close()


def _end_if_idle(host: _Host, tasks_begun: int) -> None:
    with _hosts_lock:
        if host.tasks_begun == tasks_begun and _hosts.get(host.run.id) is host:
            end_run(host.run.id)


def own_worker_numbers() -> range:
    """Numbers a machine's threads from 0, going round its Dask workers by name, which outlasts a restart."""
    from distributed import get_client, get_worker

    dask_workers = get_client().scheduler_info(n_workers=-1)["workers"]
    own = dask_workers[get_worker().address]
    names = sorted(str(other["name"]) for other in dask_workers.values() if other["host"] == own["host"])
    return range(names.index(str(own["name"])), len(names) * own["nthreads"], len(names))


class DaskPool:
    """The run's side of a cluster, which may grow and shrink during a run."""

    def __init__(self, address: str, timeout_s: float) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise GpufaceError("--scheduler needs Dask: pip install 'gpuface[dask]'") from None
        try:
            self._client = Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
        except (OSError, ValueError, RuntimeError) as error:
            raise GpufaceError(f"no Dask scheduler answers at {address}: {error}") from None
        self.size = 0
        self._id = os.urandom(8).hex()
        self._timeout_s = timeout_s
        self._tasks: dict[Any, Task] = {}  # by future
        self._finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._able: list[str] | None = None  # the addresses of Dask workers, once they are counted
        self._unable: dict[str, str] = {}  # the reason, by address
        self._counted = -math.inf

    def configure(self, setup: Setup) -> None:
        self._run = Run(self._id, self._timeout_s, setup)
        self._count_workers()

    def expect(self, tasks: int) -> None:
        if self._able is not None and time.monotonic() - self._counted > RECOUNT_S:
            self._count_workers()

    def has_room(self) -> bool:
        return len(self._tasks) < 2 * self.size

    def submit(self, task: Task) -> None:
        where = {"workers": self._able, "allow_other_workers": True} if self._unable else {}
        future = self._client.submit(do_task, self._run, task, key=f"gpuface-{os.urandom(8).hex()}", **where)
        self._tasks[future] = task
        future.add_done_callback(self._finished.put)

    def poll(self) -> Iterator[tuple[Task, Message]]:
        try:
            future = self._finished.get(timeout=POLL_S)
        except queue.Empty:
            return
        task = self._tasks.pop(future)
        if future.cancelled():
            raise GpufaceError("lost the Dask scheduler, or it cancelled the run")
        try:
            answer = future.result()
        except Exception as error:
            answer = [Failed(f"Dask: {Failed.because(error).reason}", worker_lost=True)]
        if isinstance(answer, Unable):
            self._leave_out(answer)
            self.submit(task)
        else:
            yield from ((task, message) for message in answer)

    def close(self) -> None:
        if self._client.status == "running":
            with suppress(Exception):  # the cluster may be gone
                self._client.cancel(list(self._tasks))
                self._client.run(end_run, self._id, on_error="ignore", callback_timeout=5)
        self._client.close()

    def _count_workers(self) -> None:
        try:
            threads = self._client.nthreads()
        except Exception as error:
            raise GpufaceError(f"lost the Dask scheduler: {error}") from None
        before, self._able = self._able, [address for address in threads if address not in self._unable]
        self.size = sum(threads[address] for address in self._able)
        self._counted = time.monotonic()
        if threads and not self._able:
            raise GpufaceError(f"no Dask worker could start: {self._unable[next(iter(threads))]}")
        if not threads and before != []:
            log.info("The Dask cluster has no workers: waiting for some")
        if threads and not before and self._run.setup.device.lower() == "auto":
            devices = list(self._client.run(resolve_devices, "auto", on_error="ignore").values())
            if on_cpu := devices.count(["cpu"]):
                log.info("Running on the CPU on %d of %d Dask workers: they see no GPU", on_cpu, len(devices))

    def _leave_out(self, worker: Unable) -> None:
        if worker.address not in self._unable:
            self._unable[worker.address] = worker.reason
            self._count_workers()
            log.warning("The Dask worker %s is left out: %s", worker.address, worker.reason)
