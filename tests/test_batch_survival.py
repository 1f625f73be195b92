"""Long clips on many workers, and runs that are killed, starved or doubled."""

import os
import random
import resource
import shutil
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from unittest import mock

import numpy as np
import pebble
import psutil
import pytest
from batch_support import (
    InlinePool,
    alive,
    command_of,
    contents,
    crash,
    drafts,
    listening_addresses,
    local_cluster,
    make_clip,
    notes,
    run,
    run_inline,
    start,
    start_once,
    wait_until,
)
from manual import DEMO_CLIP

import gpuface
from gpuface import GpufaceError
from gpuface.batch import cluster as dask_worker
from gpuface.batch.cluster import own_worker_numbers
from gpuface.core.devices import resolve_devices
from gpuface.engine.link import Placement


@pytest.fixture
def clips(tmp_path):
    for number in range(3):
        make_clip(tmp_path / f"in/{number}.mp4", seed=number)
    (tmp_path / "in/worker.log").touch()
    return tmp_path / "in"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def clean_run(clips):
    assert run_inline(clips, clips.with_name("clean")).exit_status == 0
    return contents(clips.with_name("clean"))


def finished_clips(out):
    results = gpuface.load(out)
    return list(results) if len(results) else []


def test_one_long_clip_is_shared_out_and_gives_the_same_bytes(clips, out):
    # Twelve windows at a variable rate, of which one is empty and one comes in pieces.
    times = [*range(0, 60_000, 100), *range(60_000, 80_000, 2), *range(80_000, 120_000, 100)]
    clip = make_clip(clips / "shared.mkv", times=times + list(range(140_000, 240_000, 100)))
    assert run(clip, out, workers=3).frames == 12_000
    steps = notes(clips)
    assert [what for _, _, what in steps].count("survey") == 1
    assert len({pid for pid, _, _ in steps}) > 1
    assert contents(out) == clean_run(clip)


def test_sharing_analyses_no_window_twice(clips, out):
    run(make_clip(clips / "slow.mp4", 2400), out, workers=3)
    assert sorted(what for _, _, what in notes(clips)) == sorted(["survey", *(f"window{n}" for n in range(6))])


def test_no_more_workers_start_than_there_is_work_for(clips, out, monkeypatch):
    from gpuface.batch import workers as local

    assignments, worker_type = [], local.Worker
    monkeypatch.setattr(local, "Worker", lambda *given: assignments.append(given[-1]) or worker_type(*given))
    monkeypatch.setattr("gpuface.engine.link.placements", lambda *_, **__: nullcontext(Placement(["cuda:0", "cuda:1"])))
    run(clips, out, workers=8, device="cuda")
    assert [assignment()[1] for assignment in assignments] == ["cuda:0", "cuda:1", "cuda:0"]


def test_sigkill_at_random_moments_loses_nothing(clips, out):
    for number in range(3, 60):
        make_clip(clips / f"sub/{number}.mp4", 5, seed=number)
    make_clip(clips / "slow.mp4", 1200)
    expected, moments = clean_run(clips), random.Random(0)
    for attempt in range(4):
        (clips / "worker.log").write_text("")
        process = start(clips, "-o", out, "--workers", 2)
        wait_until(lambda process=process: notes(clips) or process.poll() is not None)
        time.sleep(moments.uniform(0, 0.1))
        if process.poll() is None:
            (os.kill if attempt % 2 else os.killpg)(process.pid, signal.SIGKILL)
        process.communicate()  # which ends only when the workers have closed their pipes too
        visible = {
            name: data for name, data in contents(out).items() if name.endswith(".parquet") and "tmp" not in name
        }
        assert visible.items() <= expected.items()
        assert all(len(clip.frames) and clip.summary.video_s for clip in finished_clips(out))
    assert run_inline(clips, out).exit_status == 0
    assert contents(out) == expected


@pytest.mark.parametrize(
    ("number", "send"), [(signal.SIGINT, os.killpg), (signal.SIGTERM, os.kill), (signal.SIGKILL, os.kill)]
)
def test_a_signal_ends_the_run_and_even_a_hung_worker(clips, out, number, send):
    make_clip(clips / "hangs.mp4")
    process = start(clips, "-o", out, "--workers", 2, "--device", "cpu")
    wait_until(lambda: len(notes(clips)) == 8 and len(drafts(out)) == 1)
    send(process.pid, number)
    _, stderr = process.communicate(timeout=20)
    wait_until(lambda: not any(alive(pid) for pid, _, _ in notes(clips)), 5)
    if number != signal.SIGKILL:
        assert (process.returncode, stderr) == (128 + number, "Stopped. Run the same command again to resume.\n")
        assert 'hangs.mp4,failed,"not finished' in (out / "summary.csv").read_text()
        assert not drafts(out)
    (clips / "hangs.cured").touch()
    run_inline(clips, out)
    assert contents(out) == clean_run(clips)


def test_a_worker_that_dies_once_costs_nothing(clips, out):
    make_clip(clips / "dies-once.mp4")
    make_clip(clips / "slow-dies-once-late.mp4", 2400)
    assert run(clips, out, workers=2).done == 5
    assert contents(out) == clean_run(clips)


def test_a_clip_that_kills_or_hangs_its_worker_fails_alone(clips, out):
    make_clip(clips / "hangs.mp4")
    make_clip(clips / "slow-dies-late.mp4", 2400)
    make_clip(clips / "slow-raises-late.mp4", 2400)
    report = run(clips, out, workers=2, timeout_s=1.5)
    assert report.done == 3
    assert report.failures["hangs.mp4"] == "no progress for 1.5 s: the decoder hung"
    assert report.failures["slow-dies-late.mp4"].startswith("its worker died (signal 9")
    assert not any(alive(pid) for pid, _, _ in notes(clips))
    assert not [name for name in contents(out) if "late.mp4.frames" in name] + drafts(out)


def test_workers_that_cannot_start_end_the_run(clips, out):
    with pytest.raises(GpufaceError, match="no worker could start: TypeError"):
        run(clips, out, engine=None)
    with pytest.raises(GpufaceError, match=r"no worker could start: its worker died \(exit status 3"):
        run(clips, out, engine=crash)


def test_a_worker_that_dies_before_its_first_call_reaches_it_is_noticed_at_once(clips, out, monkeypatch):
    others, fates, future = psutil.Process().children(), ["dies"], pebble.pool.process.ProcessFuture

    def late_future():  # Pebble makes it after starting the process, and before it knows of the call
        if fates and fates.pop():
            for child in psutil.Process().children():
                if child not in others and "resource_tracker" not in command_of(child):
                    child.kill()
            time.sleep(0.3)
        return future()

    monkeypatch.setattr(pebble.pool.process, "ProcessFuture", late_future)
    monkeypatch.setattr("gpuface.batch.workers.MIN_START_TIMEOUT_S", 0)
    monkeypatch.setattr("gpuface.batch.workers.START_ATTEMPTS", 1)
    with pytest.raises(GpufaceError, match=r"no worker could start: its worker died \(signal 9"):
        run(clips, out, timeout_s=10)


def test_workers_start_with_the_import_path_that_the_run_began_with(clips, out, monkeypatch, tmp_path):
    (tmp_path / "pebble.py").write_text("raise SystemExit(1)")
    make_clip(clips / "waits.mp4", 100)
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(run, clips, out)
        wait_until(lambda: len(notes(clips)) == 2 or running.done())
        monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])  # as OpenCV does while a thread imports it
        os.kill(int(notes(clips)[0][0]), signal.SIGKILL)
        (clips / "waits.cured").touch()
        assert running.result().done == 4


def test_a_worker_that_cannot_start_leaves_the_work_to_the_others(clips, out, monkeypatch, caplog):
    monkeypatch.setenv("TICKET", str(make_clip(clips.parent / "ticket.mp4")))
    make_clip(clips / "waits.mp4")
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(run, clips, out, workers=2, engine=start_once)
        wait_until(lambda: "the others go on without it" in caplog.text or running.done())
        (clips / "waits.cured").touch()
        assert running.result().done == 4


def test_a_fault_that_spoils_a_worker_fails_only_the_clip_that_caused_it(clips, out):
    make_clip(clips / "spoils.mp4", 100)  # the largest, and so the first
    report = run(clips, out)
    assert (report.done, list(report.failures)) == (3, ["spoils.mp4"])


def test_a_full_disk_stops_the_run_until_there_is_space(clips, out):
    make_clip(clips / "nospace-once.mp4", 100)
    report = run(clips, out)
    assert (report.exit_status, report.failures) == (1, {"nospace-once.mp4": "No space left on device"})
    assert "the disk is full" in report.stopped
    assert "3 left" in str(report)
    run_inline(clips, out)
    assert contents(out) == clean_run(clips)


@pytest.mark.parametrize("limit", [100, 5_000, 30_000])  # reached in the status, the rows, the table
def test_a_write_that_fails_halfway_leaves_no_part_of_a_file(clips, out, limit):
    process = start(clips, "-o", out, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)))
    _, stderr = process.communicate()
    assert (process.returncode, stderr.count(".mp4: File too large")) == (1, 3), stderr
    assert all(name.endswith((".status.json", "summary.csv")) for name in contents(out))
    run_inline(clips, out)
    assert contents(out) == clean_run(clips)


def test_two_runs_on_one_folder_do_each_clip_once(clips, out):
    for number in range(10):
        make_clip(clips / f"slow{number}.mp4", seed=number)
    runs = [start(clips, "-o", out, "--workers", 1) for _ in range(2)]
    assert [(process.communicate() and process.returncode) for process in runs] == [0, 0]
    assert sum(what == "survey" for _, _, what in notes(clips)) == 13
    assert contents(out) == clean_run(clips)


def test_dask_survives_a_killed_worker_and_a_clip_that_crashes(clips, out, caplog):
    caplog.set_level("INFO", "gpuface")
    for number in range(10):
        make_clip(clips / f"slow{number}.mp4", 600, seed=number)
    make_clip(clips / "dies.mp4")
    with local_cluster(2, out.parent) as cluster, ThreadPoolExecutor(1) as thread:
        assert listening_addresses() == {"127.0.0.1"}
        with cluster.get_client() as client:
            ranks = [client.submit(own_worker_numbers, workers=[name], pure=False).result() for name in cluster.workers]
        assert sorted(map(list, ranks)) == [[0], [1]]
        running = thread.submit(run, clips, out, device="auto", scheduler=cluster.scheduler_address)
        wait_until(lambda: len({pid for pid, _, _ in notes(clips)}) == 2 or running.done())
        os.kill(cluster.workers[0].pid, signal.SIGKILL)
        report = running.result(120)
        wait_until(lambda: not any(alive(pid) for pid, _, _ in notes(clips)), 5)
    assert (report.done, list(report.failures)) == (13, ["dies.mp4"])
    assert "its worker died" in report.failures["dies.mp4"]
    assert ("Running on the CPU" in caplog.text) == (resolve_devices("auto") == ["cpu"])
    (clips / "dies.cured").touch()
    assert run_inline(clips, out).skipped == 13
    assert contents(out) == clean_run(clips)


def test_dask_cuts_a_long_clip_and_goes_on_without_a_worker_that_cannot_start(clips, out, monkeypatch, caplog):
    monkeypatch.setenv("TICKET", str(make_clip(clips.parent / "ticket.mp4")))
    clip = make_clip(clips / "shared.mp4", 2400)
    with local_cluster(2, out.parent) as cluster:
        assert run(clip, out, scheduler=cluster.scheduler_address).done == 1
        assert len({pid for pid, _, _ in notes(clips)}) == 2
        assert run(clips, out, scheduler=cluster.scheduler_address, engine=start_once).done == 3
        assert "is left out: No such file" in caplog.text
        with pytest.raises(GpufaceError, match="no Dask worker could start"):
            run(clips, out.with_name("other"), scheduler=cluster.scheduler_address, engine=start_once)
    assert contents(out) == clean_run(clips)


@pytest.mark.parametrize(
    ("places", "expected"),
    [
        (["cpu"], [["cpu"] * 2] * 5),
        (["cuda:0"], [["cuda:0"], ["cuda:0"], [], [], []]),
        (["cuda:0", "cuda:1", "cuda:2"], [["cuda:0", "cuda:2"], ["cuda:1"], ["cuda:2"], ["cuda:0"], ["cuda:1"]]),
    ],
)
def test_a_machines_dask_workers_take_its_gpus_in_turn_and_at_most_twice(places, expected, monkeypatch):
    cluster = {f"{host}:{n}": {"host": host, "name": n, "nthreads": 2} for host in "ab" for n in (2, 0, 4, 1, 3)}
    monkeypatch.setattr("gpuface.engine.link.placements", lambda *_: nullcontext(Placement(places)))
    monkeypatch.setitem(sys.modules, "distributed", distributed := mock.Mock())
    distributed.get_client().scheduler_info.return_value = {"workers": cluster}
    for name, wanted in enumerate(expected):
        distributed.get_worker().address = f"b:{name}"
        with mock.patch.object(dask_worker, "Worker") as worker_type:
            worker_type.return_value.do.return_value = ["done"]
            answer = dask_worker.do_task(dask_worker.Run("run", 60, mock.Mock()), mock.Mock())
            dask_worker.end_run("run")
        assert [call.args[1]()[1] for call in worker_type.call_args_list] == wanted
        assert answer == ["done"] if wanted else "have all the workers" in answer.reason


def test_a_suspended_job_is_not_taken_for_a_hung_decoder(clips, out):
    make_clip(clips / "waits.mp4", 100)
    process = start(clips, "-o", out, "--workers", 1, "--timeout", 1)
    wait_until(lambda: len(notes(clips)) == 2)
    os.killpg(process.pid, signal.SIGSTOP)
    time.sleep(2)
    os.killpg(process.pid, signal.SIGCONT)
    time.sleep(0.3)
    (clips / "waits.cured").touch()
    assert process.communicate()[0].startswith("4 clips: 4 done")
    assert len({pid for pid, _, _ in notes(clips)}) == 1  # so nothing was tried twice


def test_a_dask_worker_ends_the_processes_of_a_run_that_was_killed(clips, out, monkeypatch):
    class Vanishing(InlinePool):
        def configure(self, setup):
            self.run = dask_worker.Run("killed", 60, setup)

        def submit(self, task):
            self.news = [(task, message) for message in dask_worker.do_task(self.run, task)]

    monkeypatch.setitem(sys.modules, "distributed", mock.Mock())
    monkeypatch.setattr("gpuface.batch.run._make_pool", lambda *_: Vanishing())
    monkeypatch.setattr(dask_worker, "own_worker_numbers", lambda: [0])
    monkeypatch.setattr(dask_worker, "MAX_IDLE_S", 0.3)
    assert run(clips, out).done == 3
    wait_until(lambda: not any(alive(pid) for pid, _, _ in notes(clips)), 10)


def test_the_real_analysis_survives_the_death_of_its_worker_and_of_its_server(tmp_path, out):
    def own_processes(word):
        return [child for child in psutil.Process().children(recursive=True) if word in command_of(child)]

    (tmp_path / "in").mkdir()
    for number in range(5):
        shutil.copy(DEMO_CLIP, tmp_path / f"in/{number}.mp4")
    others = own_processes("")
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(gpuface.run, tmp_path / "in", out, "fast", device="cpu-server", workers=1)
        for done, word in enumerate(["spawn_main", "gpuface.engine.server"], 1):
            wait_until(lambda done=done: len(list(out.glob("*.trip.json"))) >= done or running.done(), 300)
            (victim,) = (process for process in own_processes(word) if process not in others)
            victim.kill()
        assert running.result().done == 5
    yaws = [clip.frames.yaw for clip in gpuface.load(out)]
    np.testing.assert_allclose(yaws, [yaws[0]] * 5, atol=0.01)
