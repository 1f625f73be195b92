"""A light analysis for batch tests: rows come from the pixels, and a clip's name can make it misbehave."""

import csv
import errno
import hashlib
import itertools
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from fractions import Fraction
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import av
import numpy as np
from manual import FACE_COLUMNS, HEAD_COLUMNS

import gpuface
from gpuface.batch import workers
from gpuface.batch.tasks import Failed
from gpuface.core.errors import VideoError
from gpuface.sheets.sheet import read_sheet
from gpuface.video import open_video, window_seconds

IMPORT_LIBRARIES = workers.import_libraries
FPS = 10
ROWS_AT_ONCE = 800  # a crowded window comes in pieces, as from gpuface.video.windows


def model_hash(path):
    return hashlib.sha256(path.read_bytes() if path.suffix == ".light" else b"").hexdigest()[:12]


class LightAnalyzer:
    watcher = None

    def __init__(self, config, place, activities=False):
        self.config, self.device, self.model_hash = config, "cpu", model_hash(config.model_path)
        self.place, self.sound = place, True

    def open(self, path, decoder, fps, stream, segments):
        return open_video(path, decoder, "cpu", fps, stream=stream, segments=segments)

    def survey(self, video):
        note(video.path, "survey")
        if self.config.view.region:
            raise VideoError("the region does not fit")
        return {"turn": 0}

    def rows(self, video, survey, part):
        if not self.sound or "spoils" in video.path.name:
            self.sound = False
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        seconds = window_seconds(video.info)
        for number, frames in itertools.groupby(
            video.frames(None, part.start_s, part.stop_s), lambda frame: frame[0] // seconds
        ):
            times, levels = zip(*((time_s, picture.mean()) for time_s, picture in frames), strict=True)
            note(video.path, f"window{number:.0f}")
            misbehave(video.path, number)
            for first in range(0, len(times), ROWS_AT_ONCE):
                yield rows(times[first : first + ROWS_AT_ONCE], levels[first : first + ROWS_AT_ONCE])

    def provenance(self):
        from gpuface.core.config import provenance

        return provenance(self.config, self.model_hash)

    def describe(self, video, survey):
        return vars(video.info) | {"view": survey}

    def is_sound(self):
        return self.sound


def crash(*_):
    os._exit(3)


def start_once(config, place, activities):
    """Only the first worker to take the ticket can start, as when a machine has memory for one."""
    Path(os.environ["TICKET"]).unlink()
    return LightAnalyzer(config, place)


def import_stand_in(engine, parent_id):
    """What a worker runs first, so that it takes `engine` for the real one."""
    sys.modules["gpuface.engine.pipeline"] = SimpleNamespace(Engine=engine)
    IMPORT_LIBRARIES(parent_id)


def stand_in_for_good(engine):
    workers.import_libraries = partial(import_stand_in, engine)


@contextmanager
def stand_in(engine=LightAnalyzer):
    with (
        mock.patch.object(workers, "import_libraries", partial(import_stand_in, engine)),
        mock.patch("gpuface.core.model.model_hash", model_hash),
    ):
        yield


class InlinePool:
    """Does each task at once in this process, for tests that are not about processes."""

    size = 1

    def __init__(self):
        self.news = []

    def configure(self, setup):
        from gpuface.batch.analysis import Analysis

        self.analysis = Analysis(LightAnalyzer(setup.config, "cpu"), setup)

    def has_room(self):
        return not self.news

    def submit(self, task):
        steps = self.analysis.do(task)
        try:
            while True:
                self.news.append((task, next(steps)))
        except StopIteration as end:
            self.news.append((task, end.value))
        except Exception as error:
            self.news.append((task, Failed.because(error)))

    def poll(self):
        news, self.news = self.news, []
        return news

    def expect(self, tasks):
        pass

    def close(self):
        pass


def rows(times, levels):
    levels = np.array(levels, np.float32)
    values = np.where(levels > 40, levels / 255, np.nan).astype(np.float32)
    columns = {"time_s": np.array(times)} | dict.fromkeys((*HEAD_COLUMNS, *FACE_COLUMNS), values)
    return columns | {"head_source": (levels > 40).astype(np.int8), "frozen": np.zeros(len(times), bool)}


def note(clip, what):
    if (log := clip.parent / "worker.log").exists():
        with log.open("a", errors="replace") as file:
            file.write(f"{os.getpid()} {clip.name} {what}\n")


def notes(folder):
    """(process id, clip, what) for each step, in a folder that was given an empty worker.log."""
    return [tuple(line.split()) for line in (folder / "worker.log").read_text().splitlines()]


def misbehave(clip, window):
    cured = clip.with_suffix(".cured")
    if "slow" in clip.name:
        time.sleep(0.1)
    if "shared" in clip.name:  # or else, on a busy machine, one worker does all parts before the next has started
        wait_until(lambda: len({pid for pid, name, _ in notes(clip.parent) if name == clip.name}) > 1 or cured.exists())
    if "waits" in clip.name:
        wait_until(cured.exists)
    if cured.exists() or ("late" in clip.name and window != 4):
        return
    if "once" in clip.name:
        cured.touch()
    if "dies" in clip.name:
        os.kill(os.getpid(), signal.SIGKILL)
    if "hangs" in clip.name:
        sum(range(10**14))  # in C, with the interpreter's lock held
    if "raises" in clip.name:
        raise ValueError("a fault\nof two lines")
    if "nospace" in clip.name:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def make_clip(path, frames=20, seed=0, times=None):
    """Flat gray frames, each of another level. `times` are in milliseconds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    times = range(0, frames * 1000 // FPS, 1000 // FPS) if times is None else times
    with path.open("wb") as file, av.open(file, "w", "matroska" if path.suffix == ".mkv" else "mp4") as container:
        container.metadata["title"] = ascii(path.name)  # so that no clip is a copy of another
        stream = container.add_stream("mpeg4", FPS, width=32, height=32)
        stream.codec_context.time_base = Fraction(1, 1000)
        for number, time_ms in enumerate(times):
            frame = av.VideoFrame.from_ndarray(np.full((32, 32), (seed * 31 + number * 7) % 256, np.uint8), "gray")
            frame.pts = time_ms
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def run(inputs, output, config="default", engine=LightAnalyzer, **options):
    if "scheduler" in options:
        from distributed import Client

        with Client(options["scheduler"], set_as_default=False) as client:
            client.register_worker_callbacks(lambda: stand_in_for_good(engine))
    else:
        options.setdefault("workers", 1)
    with stand_in(engine):
        return gpuface.run(inputs, output, config, **{"device": "cpu", **options})


def run_inline(inputs, output, config="default", **options):
    with mock.patch("gpuface.batch.run._make_pool", lambda *_: InlinePool()):
        return run(inputs, output, config, **options)


class Killed(BaseException):
    pass


@contextmanager
def killed_after(steps):
    """After so many renames and deletions this process changes nothing more, not even to tidy up."""
    left = itertools.count(steps, -1)

    def mortal(function):
        def call(*arguments, **options):
            if next(left) <= 0:
                raise Killed
            return function(*arguments, **options)

        return call

    with mock.patch.multiple(os, **{name: mortal(getattr(os, name)) for name in ("replace", "rename", "unlink")}):
        yield


def start(*arguments, **options):
    """The real command line around the light analysis, in a process group of its own."""
    command = [sys.executable, __file__, "run", *map(str, arguments)]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True, start_new_session=True, **options)


def local_cluster(workers, folder):
    import pytest

    return pytest.importorskip("distributed").LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},  # else its HTTP server takes 8787
        local_directory=str(folder / "dask"),
    )


def contents(folder):
    """Every file of an output folder but gpuface's private ones."""
    files = (path for path in folder.rglob("*") if path.is_file() and ".gpuface" not in path.parts)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def drafts(folder):
    return list(folder.glob(".gpuface/drafts/*"))


def summary(folder, *columns):
    sheet = read_sheet(folder / "summary.csv", ["clip"])
    return {name: tuple(row) for name, *row in zip(*map(sheet.text, ("clip", *columns)), strict=True)}


def file_of(folder, name, suffix):
    """`name` may be as short as `load` allows."""
    return Path(folder, gpuface.load(folder)[name].name + suffix)


def settings_of(folder, name):
    """Those that the clip's events were found with."""
    return json.loads(file_of(folder, name, ".trip.json").read_text())["settings"]


def corrections_of(folder, name):
    path = file_of(folder, name, ".corrections.csv")
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines())) if path.exists() else []


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


def alive(pid):
    import psutil

    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def command_of(process):
    import psutil

    try:
        return " ".join(process.cmdline())
    except psutil.NoSuchProcess:
        return ""


def listening_addresses():
    import psutil

    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return {link.laddr.ip for process in family for link in process.net_connections() if link.status == "LISTEN"}


if __name__ == "__main__":
    import batch_support  # by its own name, under which workers can import it

    from gpuface.cli import main

    with batch_support.stand_in():
        main()
