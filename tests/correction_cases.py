"""Cases of corrections, written and random."""

import json
from pathlib import Path

import numpy as np
from hypothesis import strategies as st

from gpuface.behaviour.states import DIRECTIONS, KINDS, Event
from gpuface.behaviour.timeline import Timeline
from gpuface.behaviour.verdicts import ACTIONS, RELABEL, STRETCH_KINDS, UNDO, Correction

FPS = 10
TIMELINE = Timeline(np.arange(20 * FPS) / FPS)
_FILE = json.loads(Path(__file__).with_suffix(".json").read_text())
CASES = _FILE["cases"]


def _event(text):
    kind, start, end, direction, zone = [*text.split(), None, None][:5]
    start_s, end_s = float(start), float(end)
    return Event(kind, round(FPS * start_s), round(FPS * end_s) - 1, start_s, end_s, direction, 0.8, zone=zone)


FOUND = [_event(text) for text in _FILE["found"]]


def rows_of(case):
    return [
        Correction("trip", action, kind, start, end, reviewer=reviewer, **{"given_ms": number} | dict(*more))
        for number, (reviewer, action, kind, start, end, *more) in enumerate(case["rows"], 1)
    ]


def expected_of(case):
    kept = [text for text in _FILE["found"] if f"- {text}" not in case["changes"]]
    return sorted(kept + [change[2:] for change in case["changes"] if change.startswith("+")])


def described(kind, start_s, end_s, direction, zone, corrected):
    return " ".join(filter(None, (kind, f"{start_s:.1f}", f"{end_s:.1f}", direction, zone, "*" * corrected)))


def describe_all(events):
    return sorted(described(e.kind, e.start_s, e.end_s, e.direction, e.zone, e.corrected) for e in events)


@st.composite
def random_rows(draw, reviewers=("A", "B", "")):
    """Rows on few subjects, at or near the found events, so that they meet often."""
    nudges = st.sampled_from([0, 0, 0, -0.05, 0.13, 0.2])
    subjects = []
    for event in draw(st.lists(st.sampled_from(FOUND), min_size=1, max_size=4)):
        kind = draw(st.sampled_from([event.kind] * 8 + [*KINDS, *STRETCH_KINDS, "tracking"]))
        subjects.append((kind, event.start_s + draw(nudges), event.end_s + draw(nudges) + 0.01))
    rows = []
    for number in range(1, draw(st.integers(1, 10)) + 1):
        kind, start_s, end_s = draw(st.sampled_from(subjects))
        action = draw(st.sampled_from(["accept", "reject", UNDO] if kind in STRETCH_KINDS else ACTIONS))
        more = {"final": draw(st.booleans())}
        if action == RELABEL:
            more["new_kind"] = draw(st.sampled_from(KINDS))
        if action == UNDO:
            more["undoes_ms"] = draw(st.none() | st.integers(1, number))
        elif action != "reject" and kind in KINDS:
            more["direction"] = draw(st.sampled_from(["", *DIRECTIONS]))
            more["zone"] = draw(st.sampled_from(["", "lap", "Phone holder"]))
            more["new_start_s"] = draw(st.none() | st.floats(0, start_s))
            more["new_end_s"] = draw(st.none() | st.floats(start_s + 0.001, 20))
        reviewer = draw(st.sampled_from(reviewers))
        rows.append(Correction("trip", action, kind, start_s, end_s, reviewer=reviewer, given_ms=number, **more))
    return rows
