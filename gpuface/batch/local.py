"""Workers on this machine. A thread looks after each."""

import logging
import queue
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack
from functools import partial
from typing import Any

from gpuface.batch.tasks import Message, Method, Setup, Task
from gpuface.batch.worker import CannotStartError, Worker
from gpuface.core.devices import usable_cores
from gpuface.core.errors import GpufaceError

POLL_S = 0.2
READY = "ready"

log = logging.getLogger(__name__)


class LocalPool:
    """Up to `size` workers, started as work calls for them and spread evenly over the devices."""

    def __init__(self, method: Method, size: int | None, timeout_s: float) -> None:
        self.size = size or usable_cores()
        self._size_asked = size
        self._method = method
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

        plan = self._servers.enter_context(placements(setup.config, setup.device, setup.decoder))
        self.size = plan.workers(self._size_asked)
        for worker in self._workers[self.size :]:
            worker.close()
        self._setup.set_result((setup, list(plan.places)))

    def expect(self, tasks: int) -> None:
        """Workers import their libraries at once, and need `configure` only after that."""
        while len(self._workers) < min(tasks, self.size):
            worker = Worker(self._method, self._timeout_s, partial(self._assignment, len(self._workers)))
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
        if not isinstance(error, CannotStartError):
            raise error
        self._given_up += 1
        if self._given_up >= min(len(self._workers), self.size):
            raise GpufaceError(f"no worker could start: {error}")
        log.warning("A worker could not start, and the others go on without it: %s", error)
