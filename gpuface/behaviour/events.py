"""Events and their CSV file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpuface.behaviour.timeline import Timeline
from gpuface.sheets import read_sheet, write_sheet

BLINK, LONG_CLOSURE, YAWN, HEAD_OFF_ROAD = KINDS = ("blink", "long_closure", "yawn", "head_off_road")
DIRECTIONS = ("left", "right", "up", "down")  # the driver's own
EVENT_COLUMNS = ("kind", "start_frame", "end_frame", "start_s", "end_s", "direction", "confidence", "corrected")


@dataclass(frozen=True, slots=True)
class Event:
    kind: str
    start_frame: int
    end_frame: int  # inclusive
    start_s: float
    end_s: float  # when the last frame ends
    direction: str | None = None
    confidence: float | None = None
    corrected: bool = False

    @property
    def frames(self) -> slice:
        return slice(self.start_frame, self.end_frame + 1)


def events_from_runs(
    kind: str,
    timeline: Timeline,
    first: np.ndarray,
    stop: np.ndarray,
    confidence: np.ndarray,
    directions: Sequence[str] | None = None,
) -> list[Event]:
    spans = (first, stop - 1, timeline.starts[first].round(4), timeline.ends[stop - 1].round(4))
    columns = [*(column.tolist() for column in spans), directions or [None] * len(first)]
    return [Event(kind, *row) for row in zip(*columns, confidence.clip(0, 1).round(3).tolist(), strict=True)]


def write_events(path: Path, events: list[Event]) -> None:
    rows = [
        (e.kind, e.start_frame, e.end_frame, e.start_s, e.end_s, e.direction, e.confidence, str(e.corrected).lower())
        for e in events
    ]
    write_sheet(path, EVENT_COLUMNS, rows)


def read_events(path: Path) -> list[Event]:
    sheet = read_sheet(path, EVENT_COLUMNS)
    columns = (
        [kind.lower() for kind in sheet.text("kind")],
        *(sheet.numbers(name).astype(int).tolist() for name in ("start_frame", "end_frame")),
        *(sheet.numbers(name).tolist() for name in ("start_s", "end_s")),
        [direction or None for direction in sheet.text("direction")],
        [None if np.isnan(value) else value for value in sheet.numbers("confidence", allow_empty=True).tolist()],
        [flag.lower() == "true" for flag in sheet.text("corrected")],
    )
    return [Event(*row) for row in zip(*columns, strict=True)]
