"""One clip's events and measures, and the files that hold them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gpuface.behaviour.calibration import Calibration, calibrate, gather_evidence
from gpuface.behaviour.corrections import Correction, apply_corrections, merged, rejected_spans, stored_corrections
from gpuface.behaviour.events import HEAD_OFF_ROAD, YAWN, Event, write_events
from gpuface.behaviour.eyes import find_closures
from gpuface.behaviour.looks import find_looks
from gpuface.behaviour.measures import Measures, States, measure
from gpuface.behaviour.mouth import find_yawns
from gpuface.behaviour.settings import EventSettings
from gpuface.behaviour.signals import SIGNALS, signals_from
from gpuface.columns import Columns
from gpuface.errors import GpufaceError
from gpuface.files import atomic_path
from gpuface.sheets import write_sheet

__all__ = ["OUTPUT_SUFFIXES", "SIGNALS", "Findings", "find", "read_trip", "read_trip_measures", "write_findings"]

# A clip's stored corrections are not among these: they are the reviewer's, and no run replaces them.
EVENTS_SUFFIX, MINUTES_SUFFIX, TRIP_SUFFIX = OUTPUT_SUFFIXES = (".events.csv", ".minutes.csv", ".trip.json")
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Findings:
    calibration: Calibration
    events: list[Event]
    trip: Measures
    minutes: dict[int, Measures]


def find(columns: Columns, settings: EventSettings, corrections: Sequence[Correction] = ()) -> Findings:
    """`columns` holds at least SIGNALS, for every frame of one clip."""
    corrections = merged(corrections) if len(columns["time_s"]) else []
    signals = signals_from(columns, settings, rejected_spans(corrections))
    calibration = calibrate(gather_evidence(signals, settings), settings)
    eyes, looks = find_closures(signals, calibration, settings), find_looks(signals, calibration, settings)
    states = States(eyes.seen, eyes.shut, np.isfinite(signals.mouth_gap), looks.seen, looks.centred)
    events = eyes.events + find_yawns(signals, settings) + looks.events
    events = apply_corrections(corrections, events, signals.timeline, states)
    events.sort(key=lambda event: (event.start_frame, event.kind))
    for event in events:
        # An event's frames are part of the time that it is counted over, unless nothing else of its kind can be.
        if event.kind == YAWN:
            states.mouth_seen[event.frames] = True
        elif event.kind == HEAD_OFF_ROAD:
            states.direction_seen[event.frames] = calibration.forward is not None
        else:
            states.eyes_seen[event.frames] = calibration.open_gap is not None
    return Findings(calibration, events, *measure(signals.timeline, states, events, settings))


def write_findings(base: Path, signals: Columns, settings: EventSettings) -> None:
    """Write the files of OUTPUT_SUFFIXES beside `base`, with the corrections stored there applied."""
    findings = find(signals, settings, stored_corrections(base))
    write_events(Path(f"{base}{EVENTS_SUFFIX}"), findings.events)
    rows = [(minute, *measures.values()) for minute, measures in findings.minutes.items()]
    write_sheet(f"{base}{MINUTES_SUFFIX}", ("minute", *findings.trip), rows)
    yaw, pitch = findings.calibration.forward or (None, None)
    calibration = {"forward_yaw": yaw, "forward_pitch": pitch, "open_gap": findings.calibration.open_gap}
    record = {
        "format_version": FORMAT_VERSION,
        "measures": findings.trip | calibration,
        "settings": settings.model_dump(mode="json"),
    }
    with atomic_path(f"{base}{TRIP_SUFFIX}") as temporary:
        temporary.write_text(json.dumps(record) + "\n")


def read_trip_measures(base: Path) -> Measures:
    """With the calibration; empty if there are none."""
    return read_trip(base).get("measures", {})


def read_trip(base: Path) -> dict[str, Any]:
    """A clip's `measures` and the `settings` behind them; empty if there are none."""
    path = Path(f"{base}{TRIP_SUFFIX}")
    try:
        record = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return {}  # derived from the frame table, so a damaged one is simply made again
    if not isinstance(record, dict):
        return {}
    if (version := record.get("format_version", 0)) > FORMAT_VERSION:
        raise GpufaceError(f"{path} has format {version}, newer than {FORMAT_VERSION}: upgrade gpuface")
    return record
