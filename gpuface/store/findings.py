"""The files that hold a clip's states, events and measures."""

import csv
import json
import math
from pathlib import Path

import numpy as np

from gpuface.behaviour.events import Event
from gpuface.behaviour.findings import Findings
from gpuface.behaviour.signals import OPTIONAL_SIGNALS, SIGNALS
from gpuface.behaviour.states import States
from gpuface.core.activities import EMBEDDING, EMBEDDING_FRAME
from gpuface.core.columns import Columns
from gpuface.core.event_settings import EventSettings
from gpuface.core.release import FORMAT_VERSION, VERSION
from gpuface.sheets.sheet import read_sheet, write_rows
from gpuface.store import layout
from gpuface.store.clip_files import Draft
from gpuface.store.tables import read_frames, write_table

EVENT_COLUMNS = ("kind", "start_frame", "end_frame", "start_s", "end_s", "direction", "confidence", "corrected", "zone")


def read_signals(table: Path, embeddings: Path | None = None) -> Columns:
    """The columns of a frame table that events are found from, and the embeddings as a sparse table beside them."""
    signals = read_frames(table, SIGNALS, (*OPTIONAL_SIGNALS, *(["frame"] if embeddings else [])))
    if embeddings:
        # They are stored by time, so they outlast a new table whose rows are numbered differently.
        looks = read_frames(embeddings)
        _, rows, kept = np.intersect1d(signals["time_s"], looks["time_s"], return_indices=True)
        signals |= {EMBEDDING_FRAME: signals["frame"][rows], EMBEDDING: looks[EMBEDDING][kept]}
    return signals


def write_findings(draft: Draft, findings: Findings, settings: EventSettings) -> None:
    """Write the files of `layout.FINDINGS`."""
    write_events(draft.path(layout.EVENTS), findings.events)
    minutes = [(minute, *map(measures.get, findings.trip)) for minute, measures in findings.minutes.items()]
    write_rows(draft.path(layout.MINUTES), [("minute", *findings.trip), *minutes])
    write_table(draft.path(layout.STATES), findings.states.to_columns(), {"format_version": FORMAT_VERSION})
    trip = {
        "format_version": FORMAT_VERSION,
        "gpuface_version": VERSION,
        "measures": findings.summary,
        "stretches": findings.stretches,
        "settings": settings.model_dump(mode="json"),
    }
    draft.path(layout.TRIP).write_text(json.dumps(trip) + "\n")


def read_states(path: Path) -> States:
    return States.from_columns(read_frames(path))


def write_events(path: Path, events: list[Event]) -> None:
    def cell(event: Event, name: str) -> object:
        value = getattr(event, name)
        return str(value).lower() if name == "corrected" else value

    write_rows(path, [EVENT_COLUMNS, *([cell(event, name) for name in EVENT_COLUMNS] for event in events)])


def read_events(path: Path) -> list[Event]:
    """Read an events file that is just as gpuface wrote it."""
    with path.open(encoding="utf-8", newline="") as file:
        return [
            Event(
                kind=row["kind"],
                start_frame=int(row["start_frame"]),
                end_frame=int(row["end_frame"]),
                start_s=float(row["start_s"]),
                end_s=float(row["end_s"]),
                direction=row["direction"] or None,
                confidence=float(row["confidence"]) if row["confidence"] else None,
                corrected=row["corrected"] == "true",
                zone=row.get("zone") or None,  # release 0.1 had no zones
            )
            for row in csv.DictReader(file)
        ]


def read_edited_events(path: Path) -> list[Event]:
    """Read one that a spreadsheet may have saved, which takes twice as long."""
    sheet = read_sheet(path, [name for name in EVENT_COLUMNS if name != "zone"], ["zone"])  # version 1 has no zones
    confidences = sheet.numbers("confidence", allow_empty=True).tolist()
    columns = {
        "kind": [kind.lower() for kind in sheet.text("kind")],
        "start_frame": sheet.numbers("start_frame").astype(int).tolist(),
        "end_frame": sheet.numbers("end_frame").astype(int).tolist(),
        "start_s": sheet.numbers("start_s").tolist(),
        "end_s": sheet.numbers("end_s").tolist(),
        "direction": [direction or None for direction in sheet.text("direction")],
        "confidence": [None if math.isnan(value) else value for value in confidences],
        "corrected": [flag.lower() == "true" for flag in sheet.text("corrected")],
    }
    if "zone" in sheet:
        columns["zone"] = [zone or None for zone in sheet.text("zone")]
    return [Event(**dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True)]
