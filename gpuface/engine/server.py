"""The one process that uses a GPU. It merges all workers' faces into large batches for Stage 2.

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
from typing import TYPE_CHECKING, NoReturn

import numpy as np

from gpuface.core.devices import CPU_SERVER, first_line
from gpuface.engine.link import READY, Answered, Faulted, Greeting, Request, Server, Started
from gpuface.face.steps import record_type

if TYPE_CHECKING:
    from gpuface.face.stage import Runner

MAX_BATCH_BYTES = 128 << 20  # of patches
MAX_BATCH_S = 120  # after which the device is taken to hang
FIRST_CLIENT_S = 10  # how long a server that is ready waits for one


@dataclass(eq=False)
class QueuedRequest:
    request: Request
    connection: Connection
    memory: np.ndarray  # shared with the client

    @property
    def records(self) -> np.ndarray:
        return np.frombuffer(self.memory, record_type(self.request.step, self.request.side), self.request.faces)

    def tell(self, message: Started | Answered | Faulted) -> None:
        with suppress(OSError):  # a worker may die at any time
            self.connection.send(message)

    def answer(self, answers: np.ndarray) -> None:
        self.memory.view(np.float32)[: answers.size] = answers.ravel()
        self.tell(Answered(answers.shape[1]))


class Clients:
    """A thread for each client puts its requests in `jobs`. The process ends as the last of them leaves."""

    def __init__(self, listener: Listener) -> None:
        self.jobs: queue.SimpleQueue[QueuedRequest] = queue.SimpleQueue()
        self._listener = listener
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
            with suppress(OSError, EOFError, AuthenticationError):
                connection = self._listener.accept()
                self._connections.add(connection)
                threading.Thread(target=self._attend, args=(connection,), daemon=True).start()

    def _attend(self, connection: Connection) -> None:
        try:
            with suppress(OSError, EOFError):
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


def next_batch(waiting: list[QueuedRequest], max_faces: int) -> list[QueuedRequest]:
    """The oldest job, and those that can go with it."""
    first, *others = waiting
    batch, faces = [first], first.request.faces
    max_faces = min(max_faces, MAX_BATCH_BYTES // first.request.side**2)
    for job in others:
        same_kind = (job.request.step, job.request.side) == (first.request.step, first.request.side)
        may_merge = not (first.request.alone or job.request.alone)
        if same_kind and may_merge and faces + job.request.faces <= max_faces:
            batch.append(job)
            faces += job.request.faces
    return batch


def serve(runner: "Runner", jobs: "queue.SimpleQueue[QueuedRequest]") -> NoReturn:
    """No job waits for company: those that come in during one batch make up the next."""
    waiting: list[QueuedRequest] = []
    while True:
        while not waiting or not jobs.empty():
            waiting.append(jobs.get())
        batch = next_batch(waiting, runner.batcher.size)
        waiting = [job for job in waiting if job not in batch]
        _run(runner, batch)


def _run(runner: "Runner", batch: list[QueuedRequest]) -> None:
    if len(batch) == 1:
        batch[0].tell(Started())
    faulthandler.dump_traceback_later(MAX_BATCH_S, exit=True)
    try:
        answers = runner.on_patches(batch[0].request.step, *(job.records for job in batch))
    except Exception as error:
        for job in batch:
            job.tell(Faulted(first_line(error)))
        print(f"The server of {runner.device} ends, and will be replaced: {first_line(error)}", file=sys.stderr)
        os._exit(1)
    faulthandler.cancel_dump_traceback_later()
    for job in batch:
        job.answer(answers[: job.request.faces])
        answers = answers[job.request.faces :]


def _load(server: Server) -> tuple["Runner", str]:
    import torch

    from gpuface.core.model import load_model
    from gpuface.engine.selfcheck import checked_runner

    torch.set_num_threads(1)  # the cores are the workers'
    model = load_model(server.config.model_path)
    device = torch.device("cpu" if server.device == CPU_SERVER else server.device)
    return checked_runner(model, server.config.face, device, server.replays and device.type == "cuda"), model.hash


def main() -> None:
    server: Server = pickle.load(sys.stdin.buffer)
    try:
        listener = Listener(server.address, backlog=128, authkey=server.secret)
    except OSError:  # another process was first
        return
    clients = Clients(listener)  # before the slow start, so that no more processes are started meanwhile
    try:
        runner, model_hash = _load(server)
    except Exception as error:
        clients.greet(Greeting(os.getpid(), None, refusal=first_line(error)))
        threading.Event().wait()
    else:
        with suppress(OSError):  # that process may be gone
            os.write(sys.stdout.fileno(), READY)
        clients.greet(Greeting(os.getpid(), model_hash, refusal=None))
        serve(runner, clients.jobs)


if __name__ == "__main__":
    main()
