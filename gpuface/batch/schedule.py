"""Hands clips to workers and records what comes back.

Telling the user how a run goes: a bar on a terminal, a line now and then in a log.
"""

import logging
import sys
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from gpuface.batch.ledger import Claim, Ledger
from gpuface.batch.tasks import (
    Advanced,
    AnalyseClip,
    CutIntoParts,
    Failed,
    FindEvents,
    Job,
    Join,
    Message,
    PartRows,
    Setup,
    Task,
    WorkerPool,
    Written,
    useful_workers,
)
from gpuface.core.errors import GpufaceError, printable
from gpuface.core.identity import VideoIdentity
from gpuface.store.clip_files import BusyError
from gpuface.store.status import PARTIAL, Status

if TYPE_CHECKING:
    from rich.progress import Progress

BAR_EVERY_S = 0.2
LINE_EVERY_S = 30

log = logging.getLogger(__name__)


@dataclass
class RunReport:
    """What one run did. Each clip counts once."""

    clips: int = 0
    done: int = 0
    partial: int = 0
    updated: int = 0  # only their events were found again
    skipped: int = 0  # finished before
    moved: int = 0  # of all these, those whose results followed their video to a new path or name
    failures: dict[str, str] = field(default_factory=dict)  # name: reason
    frames: int = 0  # analysed by this run
    seconds: float = 0
    stopped: str = ""  # why the run gave up on the remaining clips

    @property
    def exit_status(self) -> int:
        return 1 if self.failures or self.stopped else 0

    @property
    def settled(self) -> int:
        return self.done + self.partial + self.updated + self.skipped + len(self.failures)

    def __str__(self) -> str:
        counts = {
            "done": self.done,
            "partial": self.partial,
            "with events found again": self.updated,
            "finished before": self.skipped,
            "failed": len(self.failures),
            "left": self.clips - self.settled,
        }
        text = f"{self.clips:,} clip{'s' * (self.clips != 1)}"
        text += ": " * bool(self.clips) + ", ".join(f"{count:,} {label}" for label, count in counts.items() if count)
        if self.moved:
            text += f"; results that followed their video: {self.moved:,}"
        if self.frames:
            text += f"; {self.frames:,} frames in {self.seconds:.1f} s ({self.frames / self.seconds:,.0f} frames/s)"
        return text


class Reporter:
    """Fills in the report and shows progress. Time left goes by bytes, which are known without opening a clip."""

    def __init__(self, report: RunReport, progress: bool) -> None:
        self.report, self._progress = report, progress
        self._bytes_total = self._bytes_done = 0.0
        self._open: dict[str, tuple[int, float]] = {}  # name: size and the fraction done
        self._frames = 0
        self._noted: set[str] = set()
        self._started: float | None = None
        self._shown = time.monotonic()
        self._bar: Progress | None = None

    def note(self, text: str) -> None:
        """Logs a note, once in a run."""
        if text not in self._noted:
            self._noted.add(text)
            log.info("%s", text)

    def expect(self, size: int) -> None:
        self._bytes_total += size

    def skipped(self, expected_size: int = 0) -> None:
        self.report.skipped += 1
        self._bytes_total -= expected_size

    def began(self, name: str, size: int) -> None:
        self._started = self._started or time.monotonic()
        self._open[name] = size, 0

    def advanced(self, name: str, frames: int, fraction: float) -> None:
        size, before = self._open[name]
        self._open[name] = size, min(before + fraction, 1)
        self._frames += frames

    def finished(self, name: str, status: Status, events_only: bool) -> None:
        self._bytes_done += self._open.pop(name)[0]
        if events_only:
            self.report.updated += 1
            return
        self.report.frames += status.frames
        if status.status == PARTIAL:
            self.report.partial += 1
            log.warning("partial: %s: %s", printable(name), printable(status.reason))
        else:
            self.report.done += 1

    def failed(self, name: str, failure: Failed, expected_size: int) -> None:
        self._open.pop(name, None)
        self._bytes_total -= expected_size
        self.report.failures[name] = failure.reason
        log.error("failed: %s: %s", printable(name), printable(failure.reason))
        if failure.disk_full:
            self.report.stopped = "the disk is full: free some space and run the same command again"

    def refresh(self) -> None:
        now, on_terminal = time.monotonic(), sys.stderr.isatty()
        if not self._progress or now - self._shown < (BAR_EVERY_S if on_terminal else LINE_EVERY_S):
            return
        self._shown = now
        done = self._bytes_done + sum(size * fraction for size, fraction in self._open.values())
        text = f"{self.report.settled:,}/{self.report.clips:,} clips"
        if done and self._started:
            elapsed = now - self._started
            left = timedelta(seconds=round(max(self._bytes_total - done, 0) * elapsed / done))
            text += f", {max(self._frames, self.report.frames) / elapsed:,.0f} frames/s, {left} left"
        if not on_terminal:
            log.info("%s", text)
            return
        if self._bar is None:
            self._bar = _start_bar()
        self._bar.update(self._bar.task_ids[0], description=text, completed=done, total=self._bytes_total, refresh=True)

    def close(self) -> None:
        if self._bar:
            self._bar.stop()


def _start_bar() -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn

    columns = (BarColumn(), TaskProgressColumn(), "{task.description}")
    bar = Progress(*columns, console=Console(stderr=True, soft_wrap=True), auto_refresh=False, transient=True)
    bar.add_task("")
    bar.start()
    return bar


RECHECK_S = 0.5
TASKS_PER_WORKER = 2  # at least, that the work left is cut into


def run_clips(
    folder: Path, sources: list[VideoIdentity], all_paths: set[str], setup: Setup, pool: WorkerPool, reporter: Reporter
) -> None:
    """Bring these clips' results up to date, and then summary.csv. `all_paths` include those of other shards."""
    ledger = Ledger(folder, setup.recipe, all_paths)
    unfinished = ledger.unfinished(sources)
    reporter.report.skipped += len(sources) - len(unfinished)
    pool.expect(sum(map(useful_workers, unfinished)))
    if unfinished:
        pool.configure(setup)
    try:
        Scheduler(pool, ledger, reporter).run(unfinished)
    finally:
        reporter.report.moved = ledger.catalogue.moved
        try:
            ledger.write_summary()
        except OSError as error:
            reason = f"cannot write the summary: {Failed.because(error).reason}"
            reporter.report.stopped = reporter.report.stopped or reason


@dataclass
class _OpenClip:
    claim: Claim
    tasks: int = 1  # queued or with a worker
    parts: list[PartRows] = field(default_factory=list)
    failure: Failed | None = None
    retried: list[Task] = field(default_factory=list)


class Scheduler:
    def __init__(self, pool: WorkerPool, ledger: Ledger, reporter: Reporter) -> None:
        self._pool = pool
        self._ledger = ledger
        self._reporter = reporter
        self._waiting: deque[VideoIdentity] = deque()
        self._bytes_waiting = 0
        self._held_elsewhere: deque[tuple[float, VideoIdentity]] = deque()  # with the time at which to ask again
        self._queue: deque[Task] = deque()
        self._open: dict[str, _OpenClip] = {}

    def run(self, sources: list[VideoIdentity]) -> None:
        # Largest first, as not every clip can be cut into parts.
        for source in sorted(sources, key=lambda source: -source.size):
            if source.stamp is None:
                self._begin(source)  # this fails it, which needs no worker
            else:
                self._reporter.expect(source.size)
                self._wait(source)
        try:
            while (self._waiting or self._held_elsewhere or self._open) and not self._reporter.report.stopped:
                while self._held_elsewhere and self._held_elsewhere[0][0] < time.monotonic():
                    self._wait(self._held_elsewhere.popleft()[1])
                self._hand_out()
                self._pool.expect(len(self._waiting) + sum(clip.tasks for clip in self._open.values()))
                for task, message in self._pool.poll():
                    self._receive(task, message)
                self._reporter.refresh()
        finally:
            self._pool.close()
            for clip in self._open.values():
                clip.claim.hold.close()

    def _wait(self, source: VideoIdentity) -> None:
        self._waiting.append(source)
        self._bytes_waiting += source.size

    def _hand_out(self) -> None:
        while (self._queue or self._waiting) and self._pool.has_room() and not self._reporter.report.stopped:
            if not self._queue:
                source = self._waiting.popleft()
                self._bytes_waiting -= source.size
                self._begin(source)
                continue
            task = self._queue.popleft()
            clip = self._open[task.job.name]
            if clip.failure:
                self._end_task(task.job, clip)
            else:
                self._pool.submit(task)

    def _begin(self, source: VideoIdentity) -> None:
        try:
            claim = self._ledger.claim(source)
        except BusyError:
            self._reporter.note("Another command holds some of these clips: waiting for it to finish them")
            self._held_elsewhere.append((time.monotonic() + RECHECK_S, source))
            return
        except (GpufaceError, OSError) as error:
            self._reporter.failed(source.new_names[0], Failed.because(error), source.size)
            return
        if claim is None:
            self._reporter.skipped(source.size)
            return
        job = claim.job
        self._open[job.name] = _OpenClip(claim)
        self._reporter.began(job.name, source.size)
        self._queue.append(AnalyseClip(job, self._shares(source)) if claim.needs_table else FindEvents(job))

    def _shares(self, source: VideoIdentity) -> int:
        """Only a clip that is a large share of the work left is cut."""
        if self._pool.size < 2:
            return 1
        share = source.size / max(source.size + self._bytes_waiting, 1)
        return max(int(share * self._pool.size * TASKS_PER_WORKER), 1)

    def _receive(self, task: Task, message: Message) -> None:
        job = task.job
        clip = self._open[job.name]
        match message:
            case Advanced():
                self._reporter.advanced(job.name, message.frames, message.fraction)
            case CutIntoParts():
                clip.tasks = len(message.tasks)
                self._queue.extend(message.tasks)
            case PartRows():
                clip.parts.append(message)
                self._end_task(job, clip)
            case Written():
                self._finish(job, clip, message)
            case Failed(worker_lost=True) if task not in clip.retried:
                # Once: the system may have killed the worker for reasons that are not this clip's.
                clip.retried.append(task)
                self._queue.append(task)
            case Failed():
                clip.failure = clip.failure or message
                self._end_task(job, clip)

    def _end_task(self, job: Job, clip: _OpenClip) -> None:
        """Nothing is joined or cleared away while another of the clip's tasks may be writing."""
        clip.tasks -= 1
        if clip.tasks:
            return
        if clip.failure:
            self._fail(job, clip, clip.failure)
        else:
            clip.tasks = 1
            self._queue.appendleft(Join(job, sorted(clip.parts, key=lambda part: part.number)))

    def _finish(self, job: Job, clip: _OpenClip, written: Written) -> None:
        try:
            status = self._ledger.finish(clip.claim, written.drafted)
        except (GpufaceError, OSError) as error:
            self._fail(job, clip, Failed.because(error))
            return
        del self._open[job.name]
        self._reporter.finished(job.name, status, events_only=written.drafted.table is None)

    def _fail(self, job: Job, clip: _OpenClip, failure: Failed) -> None:
        del self._open[job.name]
        with suppress(OSError):  # the disk may have no room for the reason either
            self._ledger.fail(clip.claim, failure.reason)
        if clip.claim.old.table:
            failure = replace(failure, reason=f"{failure.reason}; its earlier results are kept")
        self._reporter.failed(job.name, failure, clip.claim.video.size)
