"""Handing a run's clips to workers, recording what comes back, and telling the user how it goes."""

import logging
import sys
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import TYPE_CHECKING

from gpuface.batch.claims import Claim, Claims
from gpuface.batch.tasks import (
    Advanced,
    AnalyseClip,
    CutIntoParts,
    Drafted,
    Failed,
    FindEvents,
    Join,
    Message,
    PartRows,
    Setup,
    Task,
    WorkerPool,
)
from gpuface.core.errors import GpufaceError, printable
from gpuface.core.identity import VideoIdentity
from gpuface.core.progress import log_failure
from gpuface.store.clip_files import BusyError
from gpuface.store.status import PARTIAL

if TYPE_CHECKING:
    from rich.progress import Progress

BYTES_PER_WORKER = 1 << 20  # of video, to be worth starting a worker before any clip's length is known
TASKS_PER_WORKER = 2  # at least, that the work left is cut into
MIN_WORKERS_TO_CUT = 1.25  # each cut decodes some seconds twice, so a little over one worker's share stays whole
RECHECK_S = 0.5  # of a clip that another command holds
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


@dataclass
class _OpenClip:
    claim: Claim
    tasks: int = 1  # queued or with a worker
    fraction_done: float = 0
    parts: list[PartRows] = field(default_factory=list)
    failure: Failed | None = None
    retried: list[Task] = field(default_factory=list)


class Scheduler:
    """A clip waits until a worker is free, is open while it has tasks, and then has its results put in place."""

    def __init__(self, pool: WorkerPool, claims: Claims, shows_progress: bool) -> None:
        self._pool = pool
        self._claims = claims
        self._progress = _Progress(shows_progress)
        self._report = RunReport()
        self._waiting: deque[VideoIdentity] = deque()
        self._held_elsewhere: deque[tuple[float, VideoIdentity]] = deque()  # with the time at which to ask again
        self._has_said_held = False
        self._open: dict[str, _OpenClip] = {}
        self._queue: deque[Task] = deque()
        self._bytes_waiting = self._bytes_finished = 0
        self._frames_so_far = 0  # those of open clips too

    def run(self, videos: list[VideoIdentity], setup: Setup) -> RunReport:
        """Bring these clips' results up to date, and then summary.csv."""
        unfinished = self._claims.unfinished(videos)
        self._report.clips = len(videos)
        self._report.skipped = len(videos) - len(unfinished)
        self._pool.expect(sum(map(_useful_workers, unfinished)))
        if unfinished:
            self._pool.configure(setup)
        try:
            # Largest first, as not every clip can be cut into parts.
            for video in sorted(unfinished, key=lambda video: -video.size):
                if video.stamp:
                    self._wait(video)
                else:
                    self._begin(video)  # this fails it, which needs no worker
            while (self._waiting or self._held_elsewhere or self._open) and not self._report.stopped:
                self._hand_out()
                for task, message in self._pool.poll():
                    self._receive(task, message)
                self._show_progress()
        finally:
            self._close()
        return self._report

    def _close(self) -> None:
        self._pool.close()  # first, so that no worker writes to a clip that has been released
        for clip in self._open.values():
            clip.claim.hold.close()
        self._progress.close()
        self._report.moved = self._claims.matcher.moved
        try:
            self._claims.matcher.write_summary()
        except OSError as error:
            self._report.stopped = self._report.stopped or f"cannot write the summary: {Failed.because(error).reason}"

    def _wait(self, video: VideoIdentity) -> None:
        self._waiting.append(video)
        self._bytes_waiting += video.size

    def _hand_out(self) -> None:
        while self._held_elsewhere and self._held_elsewhere[0][0] < time.monotonic():
            self._wait(self._held_elsewhere.popleft()[1])
        while (self._queue or self._waiting) and self._pool.has_room() and not self._report.stopped:
            if not self._queue:
                video = self._waiting.popleft()
                self._bytes_waiting -= video.size
                self._begin(video)
                continue
            task = self._queue.popleft()
            clip = self._open[task.job.name]
            if clip.failure:
                self._end_task(clip)
            else:
                self._pool.submit(task)
        self._pool.expect(len(self._waiting) + sum(clip.tasks for clip in self._open.values()))

    def _begin(self, video: VideoIdentity) -> None:
        try:
            claim = self._claims.claim(video)
        except BusyError:
            if not self._has_said_held:
                log.info("Another command holds some of these clips: waiting for it to finish them")
            self._has_said_held = True
            self._held_elsewhere.append((time.monotonic() + RECHECK_S, video))
            return
        except (GpufaceError, OSError) as error:
            self._report_failure(video.new_names[0], Failed.because(error))
            return
        if claim is None:
            self._report.skipped += 1
            return
        job = claim.job
        self._progress.began = self._progress.began or time.monotonic()
        self._open[job.name] = _OpenClip(claim)
        self._queue.append(AnalyseClip(job, self._shares(video)) if claim.needs_table else FindEvents(job))

    def _shares(self, video: VideoIdentity) -> int:
        """The number of parts that the clip may be cut into. Only one that is much of the work left gets several."""
        workers = self._pool.size * video.size / max(video.size + self._bytes_waiting, 1)  # its fair share of them
        return int(workers * TASKS_PER_WORKER) if workers > MIN_WORKERS_TO_CUT else 1

    def _receive(self, task: Task, message: Message) -> None:
        clip = self._open[task.job.name]
        match message:
            case Advanced():
                clip.fraction_done = min(clip.fraction_done + message.fraction, 1)
                self._frames_so_far += message.frames
            case CutIntoParts():
                clip.tasks = len(message.tasks)
                self._queue.extend(message.tasks)
            case PartRows():
                clip.parts.append(message)
                self._end_task(clip)
            case Drafted(needs_whole_clip=True):
                log.info("%s is analysed whole, as a sample of it leaves the road in doubt", printable(task.job.name))
                job = replace(task.job, spans=None)
                self._open[job.name] = _OpenClip(replace(clip.claim, job=job))
                self._queue.append(AnalyseClip(job, self._shares(job.video)))
            case Drafted():
                self._finish(clip.claim, message)
            case Failed(worker_lost=True) if task not in clip.retried:
                # Once: the system may have killed the worker for reasons that are not this clip's.
                clip.retried.append(task)
                self._queue.append(task)
            case Failed():
                clip.failure = clip.failure or message
                self._end_task(clip)

    def _end_task(self, clip: _OpenClip) -> None:
        """Nothing is joined or cleared away while another of the clip's tasks may be writing."""
        clip.tasks -= 1
        if clip.tasks:
            return
        if clip.failure:
            self._fail(clip.claim, clip.failure)
        else:
            clip.tasks = 1
            self._queue.appendleft(Join(clip.claim.job, sorted(clip.parts, key=lambda part: part.number)))

    def _finish(self, claim: Claim, drafted: Drafted) -> None:
        try:
            self._claims.finish(claim, drafted)
        except (GpufaceError, OSError) as error:
            self._fail(claim, Failed.because(error))
            return
        del self._open[claim.job.name]
        self._bytes_finished += claim.job.video.size
        if drafted.status is None:
            self._report.updated += 1
            return
        self._report.frames += drafted.status.frames
        if drafted.status.status == PARTIAL:
            self._report.partial += 1
            log.warning("partial: %s: %s", printable(claim.job.name), printable(drafted.status.reason))
        else:
            self._report.done += 1

    def _fail(self, claim: Claim, failure: Failed) -> None:
        del self._open[claim.job.name]
        with suppress(OSError):  # the disk may have no room for the reason either
            self._claims.fail(claim, failure.reason)
        if claim.clip.has_results:
            failure = replace(failure, reason=f"{failure.reason}; its earlier results are kept")
        self._report_failure(claim.job.name, failure)

    def _report_failure(self, name: str, failure: Failed) -> None:
        self._report.failures[name] = failure.reason
        log_failure(name, failure.reason)
        if failure.disk_full:
            self._report.stopped = "the disk is full: free some space and run the same command again"

    def _show_progress(self) -> None:
        """Time left goes by bytes, which are known without opening a clip."""
        if self._progress.is_due():
            sizes = [(clip.claim.job.video.size, clip.fraction_done) for clip in self._open.values()]
            done = self._bytes_finished + sum(size * fraction for size, fraction in sizes)
            left = self._bytes_waiting + sum(size * (1 - fraction) for size, fraction in sizes)
            self._progress.show(self._report, max(self._frames_so_far, self._report.frames), done, left)


def _useful_workers(video: VideoIdentity) -> int:
    """How many a clip will probably keep busy. One that started only after the survey would come seconds late."""
    if video.stamp is None:
        return 0
    return max(video.size // BYTES_PER_WORKER, 1) if video.spans is None else 1


class _Progress:
    """A bar on a terminal, or else a line in the log now and then."""

    def __init__(self, is_wanted: bool) -> None:
        self._is_wanted = is_wanted
        self.began: float | None = None  # the first clip, so that the workers' start does not lower the rate
        self._shown = time.monotonic()
        self._bar: Progress | None = None

    def is_due(self) -> bool:
        every_s = BAR_EVERY_S if sys.stderr.isatty() else LINE_EVERY_S
        return self._is_wanted and time.monotonic() - self._shown >= every_s

    def show(self, report: RunReport, frames: int, bytes_done: float, bytes_left: float) -> None:
        self._shown = time.monotonic()
        text = f"{report.settled:,}/{report.clips:,} clips"
        if bytes_done and self.began:
            elapsed_s = self._shown - self.began
            left = timedelta(seconds=round(bytes_left * elapsed_s / bytes_done))
            text += f", {frames / elapsed_s:,.0f} frames/s, {left} left"
        if not sys.stderr.isatty():
            log.info("%s", text)
            return
        bar = self._bar = self._bar or _start_bar()
        bar.update(bar.task_ids[0], description=text, completed=bytes_done, total=bytes_done + bytes_left, refresh=True)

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
