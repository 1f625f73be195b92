"""A clip's trip file: its cells in summary.csv, and the settings behind them. Importing this is cheap."""

import json
from pathlib import Path
from typing import Any

from gpuface.core.release import VERSION, check_version

TRIP_VERSION = 3  # also that of the events, minutes and states written with it


def write_trip(path: Path, **content: Any) -> None:
    path.write_text(json.dumps({"format_version": TRIP_VERSION, "gpuface_version": VERSION, **content}) + "\n")


def read_trip(path: Path) -> dict[str, Any]:
    """Empty if it is missing or damaged: `gpuface events` makes it again from the frame table."""
    try:
        trip = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
    if not isinstance(trip, dict):
        return {}
    check_version(path, trip.get("format_version", 0), TRIP_VERSION)
    return trip
