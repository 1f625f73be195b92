"""The one process that uses a GPU. It merges all workers' faces, and their pictures for activities, into large batches.

Any fault ends it, since CUDA does not recover from one. Its clients then start another; see `link`.
"""

import faulthandler
import mmap
import os
import pickle
import queue
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, Listener
from typing import Any, NoReturn

import numpy as np

from gpuface.core.devices import CPU_SERVER, first_line
from gpuface.engine import link
from gpuface.engine.link import Answered, Faulted, Greeting, Request, Server, ServerStep, Started
from gpuface.face.steps import Step

MAX_BATCH_BYTES = 128 << 20  # of patches
MAX_BATCH_S = 120  # after which the device is taken to hang
FIRST_CLIENT_S = 10  # how long a server that is ready waits for one

Runners = dict[ServerStep, Any]  # a `Runner` or a `PictureEmbedder`; importing either would load torch too early


@dataclass(eq=False)
class QueuedRequest:
    request: Request
    connection: Connection
    memory: np.ndarray  # shared with the client

    @property
    def records(self) -> np.ndarray:
        return np.frombuffer(self.memory, self.request.record, self.request.rows)

    def tell(self, message: Started | Answered | Faulted) -> None:
        with suppress(OSError):  # a worker may die at any time
            self.connection.send(message)

    def answer(self, answers: np.ndarray) -> None:
        self.memory.view(np.float32)[: answers.size] = answers.ravel()
        self.tell(Answered(answers.shape[1]))


class Clients:
    """A thread for each client puts its requests in `jobs`. The process ends as the last of them leaves."""

    def __init__(self, listener: Listener, secret: bytes) -> None:
        self.jobs: queue.SimpleQueue[QueuedRequest] = queue.SimpleQueue()
        self._listener, self._secret = listener, secret
        self._connections: set[Connection] = set()
        self._greeting: Greeting | None = None
        self._ready = threading.Event()
        threading.Thread(target=self._accept, daemon=True).start()

    def greet(self, greeting: Greeting) -> None:
        self._greeting = greeting
        self._ready.set()
        threading.Timer(FIRST_CLIENT_S, self._end_if_alone).start()

    def _accept(self) -> None:
        while True:
            with suppress(OSError):
                threading.Thread(target=self._attend, args=[self._listener.accept()], daemon=True).start()

    def _attend(self, connection: Connection) -> None:
        with suppress(OSError, EOFError, AuthenticationError):
            link.shake_hands(connection, self._secret, as_server=True)
            self._connections.add(connection)
            try:
                self._ready.wait()
                connection.send(self._greeting)
                memory = _mapped(connection.recv())
                connection.send(None)
                while True:
                    self.jobs.put(QueuedRequest(connection.recv(), connection, memory))
            finally:
                # It closes once its last job is gone too. Before that, its number must not pass to another client.
                self._connections.remove(connection)
                self._end_if_alone()

    def _end_if_alone(self) -> None:
        if not self._connections:
            os._exit(0)


def _mapped(path: str) -> np.ndarray:
    with os.fdopen(os.open(path, os.O_RDWR | getattr(os, "O_TEMPORARY", 0)), "r+b") as file:  # Windows needs the flag
        return np.frombuffer(mmap.mmap(file.fileno(), 0), np.uint8)


def next_batch(waiting: list[QueuedRequest], max_rows: int) -> list[QueuedRequest]:
    """The oldest job, and those that can go with it."""
    first, *others = waiting
    batch, rows = [first], first.request.rows
    max_rows = min(max_rows, MAX_BATCH_BYTES // first.request.record.itemsize)
    for job in others:
        same_kind = (job.request.step, job.request.record) == (first.request.step, first.request.record)
        may_merge = not (first.request.alone or job.request.alone)
        if same_kind and may_merge and rows + job.request.rows <= max_rows:
            batch.append(job)
            rows += job.request.rows
    return batch


def serve(runners: Runners, jobs: "queue.SimpleQueue[QueuedRequest]") -> NoReturn:
    """No job waits for company: those that come in during one batch make up the next."""
    waiting: list[QueuedRequest] = []
    while True:
        while not waiting or not jobs.empty():
            waiting.append(jobs.get())
        runner = runners[waiting[0].request.step]
        batch = next_batch(waiting, runner.batcher.size)
        waiting = [job for job in waiting if job not in batch]
        _run(runner, batch)


def _run(runner: Any, batch: list[QueuedRequest]) -> None:
    if len(batch) == 1:
        batch[0].tell(Started())
    faulthandler.dump_traceback_later(MAX_BATCH_S, exit=True)
    try:
        answers = runner.on_patches(batch[0].request.step, *(job.records for job in batch))
    except Exception as error:
        for job in batch:
            job.tell(Faulted(first_line(error), link.GRAPHS if type(error).__name__ == "CaptureError" else None))
        print(f"The GPU's server ends, and will be replaced: {first_line(error)}", file=sys.stderr)
        os._exit(1)
    faulthandler.cancel_dump_traceback_later()
    for job in batch:
        job.answer(answers[: job.request.rows])
        answers = answers[job.request.rows :]


def _load(server: Server) -> tuple[Runners, Greeting]:
    import torch

    from gpuface.core.model import load_model
    from gpuface.engine.selfcheck import checked_embedder, checked_runner
    from gpuface.face.exemplars.sift import faiss_reaches

    torch.set_num_threads(1)  # the cores are the workers'
    model = load_model(server.config.model_path)
    device = torch.device("cpu" if server.device == CPU_SERVER else server.device)
    aids = server.aids if device.type == "cuda" else frozenset()
    if link.FAISS in aids and not faiss_reaches(device):
        aids -= {link.FAISS}
    runner = checked_runner(model, server.config.face, device, link.GRAPHS in aids, link.FAISS in aids)
    runners: Runners = dict.fromkeys(Step, runner)
    if server.activities:
        runners[link.EMBED] = checked_embedder(server.config, device)
    return runners, Greeting(os.getpid(), model.hash, None, aids)


def main() -> None:
    server: Server = pickle.load(sys.stdin.buffer)
    try:
        listener = Listener(server.address, backlog=128)
    except OSError:  # another process was first
        return
    clients = Clients(listener, server.secret)  # before the slow start, so that no more processes are started meanwhile
    try:
        runners, greeting = _load(server)
    except Exception as error:
        clients.greet(Greeting(os.getpid(), None, first_line(error), server.aids))
        threading.Event().wait()
    else:
        with suppress(OSError):  # that process may be gone
            os.write(sys.stdout.fileno(), link.READY)
        clients.greet(greeting)
        serve(runners, clients.jobs)


if __name__ == "__main__":
    main()
