"""Telling the user how a run goes: a bar on a terminal, a line now and then in a log."""

import logging
import sys
import time
from dataclasses import dataclass, field
from datetime import timedelta
from typing import TYPE_CHECKING

from gpuface.batch.tasks import Failed
from gpuface.core.errors import printable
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
