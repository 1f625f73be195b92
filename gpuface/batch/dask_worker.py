"""What runs on a Dask worker.

Each of its threads hands tasks to a worker process like those of a local run. So a decoder that crashes or hangs
fails one clip, with the same reason as on one machine, and the cluster loses no worker to it.
"""

import multiprocessing
import threading
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from gpuface.batch.tasks import Message, Method, Setup, Task
from gpuface.batch.worker import CannotStartError, Worker

MAX_IDLE_S = 30  # a run that was killed cannot say that it has ended


@dataclass(frozen=True)
class Run:
    id: str
    method: Method
    timeout_s: float
    setup: Setup


@dataclass(frozen=True)
class Unable:
    """A Dask worker's answer when it can do none of the run's tasks."""

    address: str
    reason: str


class _Host:
    """What one Dask worker keeps for a run: its share of the GPU servers, and a worker process for each thread."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.problem = ""
        self.tasks_begun = self.tasks_ended = 0
        self.resources = ExitStack()
        self._places: list[Any] = []
        self._workers: dict[int, Worker] = {}
        self._placing = threading.Lock()

    def do(self, task: Task) -> list[Message]:
        """Nothing if there is a `problem`."""
        if not self.problem and not task.job.draft.folder.is_dir():
            self.problem = f"it cannot see {task.job.draft.folder}: all machines must share the output's file system"
        if self.problem:
            return []
        thread = threading.get_ident()
        if thread not in self._workers:
            self._workers[thread] = Worker(self.run.method, self.run.timeout_s, self._assignment)
            self.resources.callback(self._workers[thread].close)
        try:
            self._workers[thread].start()
        except CannotStartError as error:
            self.problem = str(error)
            return []
        return list(self._workers[thread].do(task))

    def _assignment(self) -> tuple[Setup, Any]:
        from gpuface.engine.link import placements

        setup = self.run.setup
        with self._placing:
            if not self._places:
                plan = placements(setup.config, setup.device, setup.decoder, group=self.run.id)
                self._places = list(self.resources.enter_context(plan).places)
        if len(self._places) == 1:
            return setup, self._places[0]
        thread_number = list(self._workers).index(threading.get_ident())
        return setup, self._places[(own_rank() + thread_number) % len(self._places)]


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
    """Stop a run's processes, so that none goes on writing or holds a GPU."""
    with _hosts_lock:
        if host := _hosts.pop(run_id, None):
            host.problem = "the run ended"
            host.resources.close()


def _end_if_idle(host: _Host, tasks_begun: int) -> None:
    with _hosts_lock:
        if host.tasks_begun == tasks_begun and _hosts.get(host.run.id) is host:
            end_run(host.run.id)


def own_rank() -> int:
    from distributed import get_client, get_worker

    return rank_on_host(get_client().scheduler_info(n_workers=-1)["workers"], get_worker().address)


def rank_on_host(workers: dict[str, dict[str, Any]], address: str) -> int:
    """By name, which a worker keeps when it is restarted."""
    own = workers[address]
    names = sorted(str(worker["name"]) for worker in workers.values() if worker["host"] == own["host"])
    return names.index(str(own["name"]))
