"""Whole processes, timed from start to exit."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # peak resident memory of the largest process


def timed(*command: object) -> Cost:
    started, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen(list(map(str, command)), stdout=log, stderr=log)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, *(each.memory_info().rss for each in (process, *process.children())))
            with suppress(psutil.TimeoutExpired):
                process.wait(0.25)
        if process.returncode:
            log.seek(0)
            raise subprocess.SubprocessError(log.read()[-500:].strip())
    return Cost(time.perf_counter() - started, peak / 1e6)


def gpuface(*arguments: object) -> Cost:
    return timed(sys.executable, "-m", "gpuface", *arguments)


def run(clips: Path, *options: object) -> Cost:
    with tempfile.TemporaryDirectory() as output:
        return gpuface("run", clips, "-o", output, *options)


def mediapipe(clips: Path, python: Path) -> Cost:
    return timed(python, Path(__file__).with_name("mediapipe_peer.py"), clips)
