"""Where a batch's workers run Stage 2, and how they reach or start a GPU's server. This does not import torch."""

import hashlib
import logging
import mmap
import os
import pickle
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Client, Connection, answer_challenge, deliver_challenge
from typing import Literal, NamedTuple

import numpy as np

from gpuface.core.config import Config
from gpuface.core.devices import is_auto, resolve_devices, usable_cores, why_no_gpu
from gpuface.core.errors import GpufaceError, VideoError
from gpuface.face.steps import MAX_REQUEST_BYTES, Step

SERVER_MODULE = "gpuface.engine.server"
MAX_STARTS = 3  # in a row that end before the server is ready
MAX_FAULTS = 2  # of a server that had one request to itself; the first may have been chance
START_TIMEOUT_S = 600  # torch loads slowly from a network disk
HANDSHAKE_S = 10
RETRY_S = 0.05
READY = b"ready\n"  # what a server tells the process that started it

# Aids make a server faster. If one of them fails, the next server does without it.
GRAPHS, FAISS = "CUDA graphs", "FAISS"
ALL_AIDS = frozenset({GRAPHS, FAISS})

EMBED: Literal["embed"] = "embed"  # pictures -> their embeddings, for activities
ServerStep = Step | Literal["embed"]

log = logging.getLogger("gpuface")


@dataclass(frozen=True)
class Server:
    """Describes a server. Processes of one machine that have the same `secret` share it."""

    device: str
    config: Config
    secret: bytes = field(repr=False)
    activities: bool = False
    aids: frozenset[str] = ALL_AIDS  # those that it may use

    @property
    def address(self) -> str:
        """An address at which only one process can listen, and which leaves no file behind."""
        # Workers of one cluster may each number the GPUs in their own way.
        kind, _, index = self.device.partition(":")
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        card = visible.split(",")[int(index)].strip() if visible and index else index
        identity = f"{kind} {card} {os.environ.get('SLURM_JOB_ID')}".encode()
        name = f"gpuface-{hashlib.sha256(self.secret + identity).hexdigest()[:24]}"
        return rf"\\.\pipe\{name}" if sys.platform == "win32" else f"\0{name}"


class Greeting(NamedTuple):
    process_id: int
    model_hash: str | None
    refusal: str | None  # why the device cannot be used
    aids: frozenset[str]  # those that it uses, or tried to


class Request(NamedTuple):
    """Its records lie at the start of the shared memory, where its answers replace them."""

    step: ServerStep
    record: np.dtype
    rows: int
    alone: bool  # not to be merged with others, so that a fault shows which request caused it


class Started(NamedTuple):
    """The server has begun a batch that holds this request and no other."""


class Answered(NamedTuple):
    width: int  # of the matrix of answers


class Faulted(NamedTuple):
    reason: str
    suspect: str | None = None  # the aid that may have caused it


class Link:
    """One client's connection. It outlives servers: a request that was lost with one is sent to the next."""

    arithmetic = "float32"

    def __init__(self, server: Server) -> None:
        """Raises GpufaceError with the reason if the device cannot be used."""
        self.server = server
        self._connect()

    def close(self) -> None:
        self._connection.close()

    def on_patches(self, step: ServerStep, records: np.ndarray) -> np.ndarray:
        """As `Runner.on_patches`. Raises VideoError if these records are what makes servers fail."""
        faults, alone = 0, False
        while True:
            if self._connection.closed:
                self._reconnect()
            self._memory[: records.nbytes] = records.view(np.uint8)
            had_it_alone, reply = self._exchange(Request(step, records.dtype, len(records), alone))
            if isinstance(reply, Answered):
                answers = self._memory.view(np.float32)[: len(records) * reply.width]
                return answers.reshape(len(records), reply.width).copy()
            self.close()
            if reply.suspect in self.server.aids:
                log.warning("%s goes on without %s: %s", self.server.device, reply.suspect, reply.reason)
                self.server = replace(self.server, aids=self.server.aids - {reply.suspect})
                continue
            faults, alone = faults + had_it_alone, True
            if faults == MAX_FAULTS:
                raise VideoError(f"{self.server.device} fails on this clip: {reply.reason}")

    def _exchange(self, request: Request) -> tuple[bool, Answered | Faulted]:
        had_it_alone = False
        try:
            self._connection.send(request)
            while isinstance(reply := self._connection.recv(), Started):
                had_it_alone = True
        except (EOFError, OSError):
            return had_it_alone, Faulted("its server died or hung", FAISS if request.step is Step.FIT else None)
        return had_it_alone, reply

    def _reconnect(self) -> None:
        model_hash = self.greeting.model_hash
        try:
            self._connect(model_hash)
        except GpufaceError as error:
            raise VideoError(f"{self.server.device} can no longer be used: {error}") from None

    def _connect(self, model_hash: str | None = None) -> None:
        connection, greeting, memory = _open_session(self.server)
        if greeting.refusal or model_hash not in (None, greeting.model_hash):
            connection.close()
            raise GpufaceError(greeting.refusal or "the model file has changed")
        self._connection, self.greeting, self._memory = connection, greeting, memory
        self.server = replace(self.server, aids=self.server.aids & greeting.aids)


def shake_hands(connection: Connection, secret: bytes, as_server: bool) -> None:
    """Both sides call this before they unpickle anything, as any user of the machine can reach the address.

    Raises PermissionError for another user's process, AuthenticationError for a wrong secret, and EOFError in time.
    """
    with ExitStack() as stack:
        if sys.platform == "linux":
            own_end = stack.enter_context(socket.socket(fileno=os.dup(connection.fileno())))
            own_end.setblocking(True)  # whatever default the program has set for sockets
            if _peer_user(own_end) != os.geteuid():
                raise PermissionError("another user's process is at its server's address")
            timer = threading.Timer(HANDSHAKE_S, own_end.shutdown, [socket.SHUT_RDWR])
            stack.callback(timer.cancel)
            timer.start()
        for challenge in (deliver_challenge, answer_challenge)[:: 1 if as_server else -1]:
            challenge(connection, secret)


def _peer_user(own_end: socket.socket) -> int:
    _, user, _ = struct.unpack("iII", own_end.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII")))
    return user


def _open_session(server: Server) -> tuple[Connection, Greeting, np.ndarray]:
    """Connects, and starts a server if there is none. It gives up after MAX_STARTS servers that never got ready."""
    start_failed: Future[bool] | None = None
    failures, deadline = 0, time.monotonic() + START_TIMEOUT_S
    while time.monotonic() < deadline:
        try:
            connection = Client(server.address)
            shake_hands(connection, server.secret, as_server=False)
        except PermissionError as error:
            raise GpufaceError(str(error)) from None
        except (OSError, EOFError):
            if start_failed is None or start_failed.done():
                failures += bool(start_failed and start_failed.result())
                if failures == MAX_STARTS:
                    break
                start_failed = _start(server)
            time.sleep(RETRY_S)
            continue
        with suppress(EOFError, ConnectionError):
            if connection.poll(max(deadline - time.monotonic(), 0)):
                greeting: Greeting = connection.recv()
                if not greeting.refusal or greeting.aids == server.aids:  # else it is from an earlier attempt
                    return connection, greeting, _shared_memory(connection)
        connection.close()
        time.sleep(RETRY_S)
    raise GpufaceError("its server dies or hangs as it starts")


def _shared_memory(connection: Connection) -> np.ndarray:
    """Maps a temporary file on both sides, and then unlinks it. Containers give /dev/shm too little room."""
    with tempfile.NamedTemporaryFile(prefix="gpuface-") as file:
        file.write(bytes(MAX_REQUEST_BYTES))  # a full disk is an error now, and would be a crash later
        file.flush()
        connection.send(file.name)
        connection.recv()
        return np.frombuffer(mmap.mmap(file.fileno(), 0), np.uint8)


def _start(server: Server) -> Future[bool]:
    """Starts a server. Once it has ended, the future says whether it failed before it was ready.

    It has a session of its own, so that it outlasts the worker that started it, and Ctrl-C is the run's to handle.
    """
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", SERVER_MODULE],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        start_new_session=True,
    )
    failed: Future[bool] = Future()

    def watch() -> None:
        output, _ = process.communicate(pickle.dumps(server))  # other users could read a secret among the arguments
        failed.set_result(process.returncode != 0 and READY not in output)  # 0: it found the address taken

    threading.Thread(target=watch, daemon=True).start()
    return failed


GPU_DECODERS = ("nvdec", "decord")  # their frames are born on the GPU, so their workers need a CUDA context
MAX_CONTEXTS_PER_GPU = 2
WORKERS_PER_CORE = 1.5  # with servers, as a worker is idle while its faces are in a batch


@dataclass(frozen=True)
class Placement:
    places: list[str | Server]  # devices that the workers use themselves, or servers

    def workers(self, asked: int | None = None) -> int:
        """How many to start. Whatever is asked for, the memory used on a GPU stays bounded."""
        if isinstance(self.places[0], Server):
            return asked or int(WORKERS_PER_CORE * usable_cores())
        if self.places == ["cpu"]:
            return asked or usable_cores()
        return min(asked or usable_cores(), MAX_CONTEXTS_PER_GPU * len(self.places))


@contextmanager
def placements(
    config: Config, device: str, decoder: str = "auto", group: str | None = None, activities: bool = False
) -> Iterator[Placement]:
    """Starts a server for each GPU meant, and keeps those that pass their check.

    Processes of one machine that give the same secret `group` share their servers.
    """
    devices = resolve_devices(device)
    if devices == ["cpu"]:
        if is_auto(device):
            log.info("Running on the CPU: %s", why_no_gpu())
        yield Placement(["cpu"])
        return
    secret = hashlib.sha256(group.encode()).digest() if group else new_secret()
    with ExitStack() as links:
        servers = _trusted([Server(name, config, secret, activities) for name in devices], links, is_auto(device))
        log.info("Running on %s", ", ".join(server.device for server in servers) or "the CPU")
        if not servers:
            yield Placement(["cpu"])
        elif decoder in GPU_DECODERS and devices[0].startswith("cuda"):
            links.close()
            yield Placement([server.device for server in servers])
        else:
            yield Placement([*servers])


def new_secret() -> bytes:
    return os.urandom(32)


def _trusted(servers: list[Server], links: ExitStack, may_pass_over: bool) -> list[Server]:
    """Returns the servers that start. An open link keeps each of them running until its workers come."""
    with ThreadPoolExecutor(len(servers)) as pool:
        attempts = [pool.submit(_link, server) for server in servers]
    trusted, refusals = [], []
    for server, attempt in zip(servers, attempts, strict=True):
        try:
            trusted.append(links.enter_context(closing(attempt.result())).server)
        except GpufaceError as error:
            refusals.append(f"{server.device} cannot be used: {error}")
    if refusals and not may_pass_over:
        raise GpufaceError(refusals[0])
    for refusal in refusals:
        log.warning("%s", refusal)
    return trusted


def _link(server: Server) -> Link:
    """If a server does not start, tries it without each aid and then without both."""
    try:
        return Link(server)
    except GpufaceError as error:
        for left_out in ({GRAPHS}, {FAISS}, ALL_AIDS):
            with suppress(GpufaceError):
                link = Link(replace(server, aids=ALL_AIDS - left_out))
                log.warning("%s goes on without %s: %s", server.device, " and ".join(sorted(left_out)), error)
                return link
        raise
