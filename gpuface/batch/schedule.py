"""Hands clips to workers and records what comes back."""

import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpuface.batch.ledger import Claim, Ledger
from gpuface.batch.report import Reporter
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
from gpuface.core.errors import GpufaceError
from gpuface.core.identity import VideoIdentity
from gpuface.store.clip_files import BusyError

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
