"""Stored clips whose findings are dictated, so that a test's right answer does not rest on the rules for events."""

from dataclasses import replace

import numpy as np
from stored_trips import store
from trips import Trip

from gpuface.behaviour.findings import find
from gpuface.behaviour.states import EYES_OFF_ROAD, KINDS, ActivityStates, Event, frames_in
from gpuface.core.event_settings import EventSettings
from gpuface.store.clip import StoredClip

FPS = 10
SEEN = ("eyes_seen", "mouth_seen", "direction_seen", "glance_seen", "gaze_seen")


def event(kind, start_s, end_s, zone=None):
    direction = "left" if kind.endswith("off_road") else None
    return Event(kind, round(FPS * start_s), round(FPS * end_s) - 1, start_s, end_s, direction, 0.9, zone=zone)


def without_figures(monkeypatch):
    """Drawing takes longer than all the rest of a command."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda figure, path: path.touch())


def glance(start_s, end_s, zone=None):
    return event(EYES_OFF_ROAD, start_s, end_s, zone)


class KnownFolder:
    def __init__(self, path, monkeypatch):
        self.path = path
        self.findings = {}
        monkeypatch.setattr(StoredClip, "stored_states", lambda clip: self.findings[clip.name][0])
        monkeypatch.setattr(StoredClip, "events", lambda clip: self.findings[clip.name][1])

    def add(self, name, events=(), seconds=20, unseen=(0, 0)):
        """The eyes are shut throughout each closure."""
        trip = Trip(seconds, FPS, noise=0)
        store(self.path, name, trip.columns())
        states = find(trip.columns(), EventSettings()).states
        fields = {kind: frames_in(events, kind, len(states)) for kind in KINDS}
        fields["eyes_shut"] = fields["blink"] | fields["long_closure"]
        fields["zone"] = np.full(len(states), "", object)
        for found in events:
            if found.zone:
                fields["zone"][found.frames] = found.zone
        fields |= dict.fromkeys(SEEN, ~trip.during(*unseen))
        others = sorted({found.kind for found in events} - {*KINDS})
        fields["activities"] = {
            kind: ActivityStates(frames_in(events, kind, len(states)), fields["eyes_seen"]) for kind in others
        }
        self.findings[name] = replace(states, **fields), list(events)
        return self
