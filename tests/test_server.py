"""The server and its clients as real processes, with a CPU in the GPU's place."""

import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Listener

import light_server
import numpy as np
import psutil
import pytest

from gpuface import Config
from gpuface.core import devices
from gpuface.core.errors import GpufaceError, VideoError
from gpuface.engine import link
from gpuface.engine.link import FAISS, GRAPHS, Link, Server, new_secret, placements
from gpuface.face.steps import Step, record_type

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="sends signals to servers")


@pytest.fixture
def light(monkeypatch):
    monkeypatch.setattr(link, "SERVER_MODULE", "light_server")


@pytest.fixture
def connect(light):
    server = Server("cuda:0", Config(), new_secret())
    with ExitStack() as links:
        yield lambda: links.enter_context(closing(Link(server)))


def ask(client, *levels, side=128):
    """Rows of level, size of the batch and the server's process id."""
    records = np.zeros(len(levels), record_type(Step.FIT, side))
    records["patch"] = np.reshape(levels, (-1, 1, 1))
    return client.on_patches(Step.FIT, records).astype(int)


def together(connect, *requests):
    """Each from a client of its own, while the server is busy, so that they all wait for one batch."""
    busy, *clients = (connect() for _ in range(1 + len(requests)))
    with ThreadPoolExecutor(1 + len(requests)) as pool:
        pool.submit(ask, busy, light_server.SLOW)
        time.sleep(0.1)
        return [pool.submit(ask, client, *levels) for client, levels in zip(clients, requests, strict=True)]


def has_ended(process_id):
    with suppress(psutil.NoSuchProcess):
        deadline = time.monotonic() + 20
        while psutil.Process(process_id).status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.02)
    return True


def test_clients_share_one_server_and_one_batch_and_get_their_own_answers(connect):
    answers = [future.result() for future in together(connect, [1, 2], [3], [4, 5, 6])]
    assert [rows[:, 0].tolist() for rows in answers] == [[1, 2], [3], [4, 5, 6]]
    assert set(np.concatenate(answers)[:, 1]) == {6}


def test_clients_that_come_at_once_end_up_with_one_server_which_leaves_with_them(connect):
    with ThreadPoolExecutor(3) as pool:
        clients = list(pool.map(lambda _: connect(), range(3)))
    [process_id] = {client.greeting.process_id for client in clients}
    for client in clients:
        assert ask(client, 7)[0, 2] == process_id
        client.close()
    assert has_ended(process_id)


def test_a_killed_server_is_replaced_and_nothing_is_lost(connect):
    client = connect()
    for level in range(3):
        killed = client.greeting.process_id
        os.kill(killed, signal.SIGKILL)
        [(found, _, process_id)] = ask(client, level)
        assert found == level and process_id != killed


@pytest.mark.parametrize(
    ("fault", "reason"),
    [(light_server.RAISES, "access was encountered$"), (light_server.CRASHES, "died"), (light_server.HANGS, "hung")],
)
def test_a_fault_fails_only_the_request_that_caused_it(connect, fault, reason):
    before, guilty, after = together(connect, [1, 2], [3, fault], [4])
    assert (before.result()[:, 0].tolist(), after.result()[:, 0].tolist()) == ([1, 2], [4])
    with pytest.raises(VideoError, match=reason):
        guilty.result()


def test_servers_that_die_once_they_are_ready_are_no_failed_starts(connect, monkeypatch):
    def killing(connection):
        if len(killed) <= link.MAX_STARTS:
            [server] = (child for child in psutil.Process().children() if child not in others + killed)
            server.kill()
            killed.append(server)
        return shared_memory(connection)

    others, killed, shared_memory = psutil.Process().children(), [], link._shared_memory
    monkeypatch.setattr(link, "_shared_memory", killing)
    assert ask(connect(), 5)[0, 0] == 5


def test_a_client_goes_on_after_its_own_fault(connect):
    client = connect()
    with pytest.raises(VideoError):
        ask(client, light_server.RAISES)
    assert ask(client, 5, side=256)[0, 0] == 5


def test_only_those_who_know_the_secret_are_served(connect):
    client = connect()
    with pytest.raises(AuthenticationError):
        Client(client.server.address, authkey=b"wrong")
    assert ask(client, 5)[0, 0] == 5


def test_a_silent_connection_holds_nobody_up_and_is_closed(connect):
    first = connect()
    with socket.socket(socket.AF_UNIX) as silent:
        silent.connect(first.server.address)
        assert ask(connect(), 5)[0, 2] == first.greeting.process_id
        silent.settimeout(30)
        assert b"#CHALLENGE#" in silent.makefile("rb").read()  # which returns when the server hangs up


def test_a_server_says_nothing_to_another_user(light, monkeypatch):
    monkeypatch.setenv("PEER_USER", str(os.geteuid() + 1))  # what the light server takes its peers for
    server, others = Server("cuda:0", Config(), new_secret()), psutil.Process().children()
    link._start(server)
    [process] = (child for child in psutil.Process().children() if child not in others)
    try:
        with socket.socket(socket.AF_UNIX) as stranger:
            while stranger.connect_ex(server.address) and process.is_running():
                time.sleep(0.05)
            assert stranger.recv(100) == b""
    finally:
        process.kill()


def test_a_client_reads_nothing_from_another_users_server(monkeypatch):
    monkeypatch.setattr(link, "_peer_user", lambda _: os.geteuid() + 1)
    server = Server("cuda:0", Config(), new_secret())
    with Listener(server.address), pytest.raises(GpufaceError, match="another user"):
        Link(server)


def test_a_client_does_not_wait_for_ever_on_a_silent_server(monkeypatch):
    monkeypatch.setattr(link, "HANDSHAKE_S", 0.1)
    server = Server("cuda:0", Config(), new_secret())
    with Listener(server.address), Client(server.address) as connection, pytest.raises(EOFError):
        link.shake_hands(connection, server.secret, as_server=False)


@pytest.mark.parametrize(
    ("level", "lost", "kept"),
    [(light_server.NEEDS_NO_GRAPHS, GRAPHS, FAISS), (light_server.NEEDS_NO_FAISS, FAISS, GRAPHS)],
)
def test_an_aid_that_fails_is_the_only_thing_lost(light, caplog, level, lost, kept):
    server = Server(light_server.GPU_WITH_AIDS, Config(), new_secret())
    with closing(Link(server)) as client:
        assert ask(client, level)[0, 0] == level
        with closing(Link(server)) as newcomer:
            assert newcomer.greeting == client.greeting
            assert newcomer.server.aids == {kept}
    assert f"goes on without {lost}" in caplog.text


def test_a_gpu_on_which_faiss_dies_at_the_start_is_used_without_it(light, monkeypatch):
    monkeypatch.setattr(devices, "gpu_count", lambda: 3)
    monkeypatch.setattr(link, "MAX_STARTS", 1)
    with placements(Config(), light_server.GPU_WITHOUT_FAISS) as placement:
        assert placement.places[0].aids == {GRAPHS}


def test_a_server_that_cannot_start_is_given_up(monkeypatch):
    monkeypatch.setattr(link, "SERVER_MODULE", "no_such_module")
    with pytest.raises(GpufaceError, match="dies or hangs as it starts"):
        Link(Server("cuda:0", Config(), new_secret()))


def test_one_card_has_one_address_however_it_is_numbered(monkeypatch):
    first = Server("cuda:0", Config(), b"secret")
    second = replace(first, device="cuda:1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3")
    addresses = [first.address, second.address]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,2")
    assert [second.address, first.address] == addresses
    assert len({*addresses, replace(first, secret=b"another run's").address}) == 3


def test_auto_passes_over_a_bad_gpu_and_cuda_stops(light, monkeypatch, caplog):
    monkeypatch.setattr(devices, "gpu_count", lambda: 2)
    with placements(Config(), "auto") as placement:
        assert [place.device for place in placement.places] == ["cuda:0"]
        assert placement.workers(100) == 100
    assert "cuda:1 cannot be used: the card is too old" in caplog.text
    with pytest.raises(GpufaceError, match="cuda:1 cannot be used: the card"), placements(Config(), "cuda"):
        pass
    monkeypatch.setattr("gpuface.engine.link.resolve_devices", lambda name: [light_server.BAD_GPU])
    with placements(Config(), "auto") as placement:
        assert placement.places == ["cpu"]


def test_workers_that_decode_on_the_gpu_are_few(light, monkeypatch):
    monkeypatch.setattr(devices, "gpu_count", lambda: 1)
    with placements(Config(), "cuda", "nvdec") as placement:
        assert (placement.places, placement.workers(100)) == (["cuda:0"], 2)


def test_a_group_shares_its_servers(light):
    with (
        placements(Config(), "cpu-server", group="run") as first,
        placements(Config(), "cpu-server", group="run") as second,
    ):
        assert first.places[0].address == second.places[0].address


def test_the_parent_of_a_run_imports_no_torch():
    code = "import sys, gpuface.engine.link, gpuface.engine.parts; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
