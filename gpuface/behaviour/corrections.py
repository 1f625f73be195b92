"""What the standing verdicts do to a clip's events.

Verdicts act on events after they are found, never on the finding, so a verdict changes no event but its own.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuface.behaviour.states import EYES_OFF_ROAD, Event
from gpuface.behaviour.timeline import Timeline, runs
from gpuface.behaviour.verdicts import (
    ACCEPT,
    ADD,
    DIRECTED_KINDS,
    REJECT,
    RELABEL,
    STRETCH_KINDS,
    TRACKING,
    Correction,
    Span,
    family,
    rulings,
)

MIN_REMAINDER_MS = 500  # less of an event than this, left beside rejected tracking, is no event


class Corrected(NamedTuple):
    events: list[Event]  # in order of start
    unseen: np.ndarray  # (frames,) whether the tracking was rejected
    unmatched: list[Correction]  # rejections and relabellings of events that are not there


class FrameClock:
    """Converts between frames and spans of whole milliseconds."""

    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline
        self.starts_ms = np.rint(1000 * timeline.starts).astype(np.int64)
        self.ends_ms = np.rint(1000 * timeline.ends).astype(np.int64)
        self._middles_ms = (self.starts_ms + self.ends_ms) / 2

    def frames(self, span: Span) -> range:
        """The frames whose middles lie in the span, or the next frame if none does."""
        first, stop = np.searchsorted(self._middles_ms, span).tolist()
        first = min(first, len(self.timeline) - 1)
        return range(first, max(stop, first + 1))

    def span(self, first: int, last: int) -> Span:
        start_ms = int(self.starts_ms[first])
        return Span(start_ms, max(int(self.ends_ms[last]), start_ms + 1))

    def moved(self, event: Event, frames: range) -> Event:
        return replace(
            event,
            start_frame=frames[0],
            end_frame=frames[-1],
            start_s=round(float(self.timeline.starts[frames[0]]), 4),
            end_s=round(float(self.timeline.ends[frames[-1]]), 4),
            corrected=True,
        )


def correct_events(corrections: Sequence[Correction], found: Sequence[Event], timeline: Timeline) -> Corrected:
    """`corrections` is every row stored for the clip, of all reviewers."""
    unseen = np.zeros(len(timeline), bool)
    if not corrections or not len(timeline):
        return Corrected(_in_order(found), unseen, [])
    clock = FrameClock(timeline)
    verdicts = [one.verdict for one in rulings(corrections) if one.verdict.subject.span.start_ms < clock.ends_ms[-1]]
    for verdict in verdicts:
        if verdict.kind == TRACKING and verdict.action == REJECT:
            frames = clock.frames(verdict.subject.span)
            unseen[frames.start : frames.stop] = True
    seen_events = [piece for event in found for piece in _seen_pieces(event, unseen, clock)]

    seen_index, found_index = EventIndex(seen_events), EventIndex(found)
    stated_subjects = {row.subject for row in corrections if row.action in (ACCEPT, ADD)}
    taken: set[Event] = set()
    stated, unmatched = [], []
    for verdict in (one for one in verdicts if one.kind not in STRETCH_KINDS):
        frames = clock.frames(verdict.subject.span)
        originals = seen_index.taken_by(verdict, frames) or found_index.taken_by(verdict, frames)
        taken.update(originals)
        if verdict.outcome:
            event = _stated_event(verdict, verdict.outcome.kind, originals)
            stated.append(clock.moved(event, clock.frames(verdict.outcome.span)))
        was_there = originals or verdict.subject in stated_subjects
        if verdict.action in (REJECT, RELABEL) and not was_there:
            unmatched.append(verdict)

    untouched = [event for event in seen_events if event not in taken]
    return Corrected(_in_order(_joined(stated + untouched, clock)), unseen, unmatched)


def _seen_pieces(event: Event, unseen: np.ndarray, clock: FrameClock) -> list[Event]:
    """What is left of an event outside rejected tracking."""
    if not unseen[event.frames].any():
        return [event]
    pieces = []
    for first, stop in (event.start_frame + np.transpose(runs(~unseen[event.frames]))).tolist():
        span = clock.span(first, stop - 1)
        if span.end_ms - span.start_ms >= MIN_REMAINDER_MS:
            pieces.append(clock.moved(event, range(first, stop)))
    return pieces


class EventIndex:
    """Finds the events that a verdict is about."""

    def __init__(self, events: Sequence[Event]) -> None:
        self._by_family = _by_family(events)

    def taken_by(self, verdict: Correction, frames: range) -> list[Event]:
        """The events that a verdict on these frames removes, or stands in place of."""
        events = self._by_family[family(verdict.kind)]
        first = bisect_left(events, frames[0], key=lambda event: event.end_frame)
        stop = bisect_right(events, frames[-1], key=lambda event: event.start_frame)
        if verdict.action not in (REJECT, RELABEL):
            return events[first:stop]
        # A rejected moment does not take with it a much longer event that new thresholds have made.
        return [event for event in events[first:stop] if 3 * _shared_frames(event, frames) >= _frame_count(event)]


def _stated_event(verdict: Correction, kind: str, originals: list[Event]) -> Event:
    """The event that a reviewer says is there, but for its times. What the verdict leaves open is as it was found."""
    blank = Event(kind, 0, 0, 0, 0)
    original = max(originals, key=_frame_count, default=blank)
    return replace(
        blank,
        direction=(verdict.direction or original.direction) if kind in DIRECTED_KINDS else None,
        zone=(verdict.zone or original.zone) if kind == EYES_OFF_ROAD else None,
        confidence=original.confidence if original.kind == kind else None,
    )


def _joined(events: list[Event], clock: FrameClock) -> list[Event]:
    """Events of one family that share a frame become one, named after the longest."""
    joined = []
    for its_events in _by_family(events).values():
        groups: list[list[Event]] = []
        reached = -1
        for event in its_events:
            if event.start_frame > reached:
                groups.append([])
            groups[-1].append(event)
            reached = max(reached, event.end_frame)
        joined += [_one_event(group, clock) for group in groups]
    return joined


def _one_event(group: list[Event], clock: FrameClock) -> Event:
    if len(group) == 1:
        return group[0]
    last_frame = max(event.end_frame for event in group)
    return clock.moved(max(group, key=_frame_count), range(group[0].start_frame, last_frame + 1))


def _by_family(events: Sequence[Event]) -> dict[str, list[Event]]:
    by_family = defaultdict(list)
    for event in _in_order(events):
        by_family[family(event.kind)].append(event)
    return by_family


def _in_order(events: Sequence[Event]) -> list[Event]:
    return sorted(events, key=lambda event: (event.start_frame, event.kind))


def _frame_count(event: Event) -> int:
    return event.end_frame - event.start_frame + 1


def _shared_frames(event: Event, frames: range) -> int:
    return min(event.end_frame + 1, frames.stop) - max(event.start_frame, frames.start)
