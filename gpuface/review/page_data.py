"""Clips, events and verdicts in the form that the page's scripts read. Their times are whole milliseconds."""

import base64
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gpuface.behaviour.corrections import FrameClock
from gpuface.behaviour.events import Event
from gpuface.behaviour.findings import Findings
from gpuface.behaviour.verdicts import Correction, Span
from gpuface.core.event_settings import OTHER_ZONE, EventSettings
from gpuface.core.files import atomic_path
from gpuface.review.queue import MAX_DOUBT, QueuedSpan

HUNDREDTHS = 100  # a lane's values are stored as 16-bit hundredths
UNSEEN = -32768
YAW_RANGE, PITCH_RANGE = (-70, 70), (45, -45)  # a lane's bottom and top; down is down

Json = dict[str, Any]


def write_call(path: Path, function: str, data: Json) -> None:
    """A script that hands `data` to one of the page's functions."""
    with atomic_path(path) as temporary:
        temporary.write_text(f"{function}({json.dumps(data, separators=(',', ':'))});\n")


def clip_data(findings: Findings, settings: EventSettings) -> Json:
    """`findings` are without corrections: the page applies those itself."""
    return events_data(findings.events, FrameClock(findings.signals.timeline)) | {
        "lanes": _lanes(findings, settings),
        "zones": [*settings.zones, OTHER_ZONE] if settings.zones else [],
    }


def events_data(events: Sequence[Event], clock: FrameClock) -> Json:
    return {
        "starts": _packed(clock.starts_ms, "<u4"),
        "ends": _packed(clock.ends_ms, "<u4"),
        "events": [_event_data(event) for event in events],
    }


def verdict_data(correction: Correction) -> Json:
    span, new_span = correction.subject.span, Span.of_seconds(*correction.new_span_s)
    return {
        "action": correction.action,
        "kind": correction.kind,
        "start": span.start_ms,
        "end": span.end_ms,
        "newKind": correction.new_kind or correction.kind,
        "newStart": new_span.start_ms,
        "newEnd": new_span.end_ms,
        "direction": correction.direction,
        "zone": correction.zone,
        "reviewer": correction.reviewer,
        "given": correction.given_ms or 0,
        "final": correction.final,
        "undoes": correction.undoes_ms,
    }


def stretch_data(stretch: QueuedSpan) -> Json:
    return {
        "kind": stretch.kind,
        "start": stretch.span.start_ms,
        "end": stretch.span.end_ms,
        "reason": stretch.reason,
        "confidence": stretch.confidence,
    }


def _event_data(event: Event) -> Json:
    return {
        "kind": event.kind,
        "first": event.start_frame,
        "last": event.end_frame,
        "direction": event.direction or "",
        "zone": event.zone or "",
        "confidence": event.confidence,
    }


def _lanes(findings: Findings, settings: EventSettings) -> list[Json]:
    states, signals = findings.states, findings.signals
    lanes = [
        _lane("eyes open", states.openness, (0, 1.5), guide=1),
        _lane("mouth gap", signals.mouth_gap, (0, 1), guide=settings.yawn_gap),
        _lane("head yaw", states.head_yaw_from_forward, YAW_RANGE, guide=0, unit="°"),
        _lane("head pitch", states.head_pitch_from_forward, PITCH_RANGE, guide=0, unit="°"),
    ]
    if states.gaze_seen.any():
        lanes.append(_lane("gaze yaw", states.gaze_yaw_from_forward, YAW_RANGE, guide=0, unit="°"))
        lanes.append(_lane("gaze pitch", states.gaze_pitch_from_forward, PITCH_RANGE, guide=0, unit="°"))
    confidence = np.where(signals.pose_confidence > 0, signals.pose_confidence, np.nan)
    lanes.append(_lane("confidence", confidence, (0, 1), guide=1 - MAX_DOUBT))
    return lanes


def _lane(name: str, values: np.ndarray, limits: tuple[float, float], guide: float, unit: str = "") -> Json:
    hundredths = np.rint(HUNDREDTHS * values).clip(UNSEEN + 1, -UNSEEN - 1)
    packed = _packed(np.nan_to_num(hundredths, nan=UNSEEN), "<i2")
    bottom, top = limits
    return {"name": name, "bottom": bottom, "top": top, "guide": guide, "unit": unit, "hundredths": packed}


def _packed(values: np.ndarray, dtype: str) -> str:
    return base64.b64encode(values.astype(dtype).tobytes()).decode()
