"""A folder that holds the page: index.html with its script, an overview, and a script for each clip.

A page opened from disk may not fetch files, but it may load scripts, so its data is written as calls.

What the review page is told about one clip: its frames' times, its signals, and the items to judge.

An item is a found event, a doubtful stretch, or anything else that a verdict names. Which verdicts are about which
item, and which are disputed, is decided here, so that the page needs no such rules. Times are whole milliseconds.
"""

import base64
import json
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gpuface.behaviour.corrections import EventIndex, FrameClock, correct_events
from gpuface.behaviour.findings import Findings
from gpuface.behaviour.states import DIRECTIONS, KINDS, Event
from gpuface.behaviour.verdicts import AUDIT, TRACKING, Correction, Span, Subject, disagreements, rulings
from gpuface.core.activities import SHIPPED_ACTIVITIES
from gpuface.core.errors import ForeignFileError, GpufaceError
from gpuface.core.event_settings import OTHER_ZONE, OWN_NAME, EventSettings
from gpuface.core.files import atomic_path, relative_url
from gpuface.store.corrections import BUILT_IN_NAME

MAX_DOUBT = 0.5  # of a confident frame or event; doubt is 1 - confidence
# A wrong answer spoils a measure and a missing one only shortens its time, so these rank below the worst answers.
UNCLEAR_DOUBT, NO_FACE_DOUBT, NO_HEAD_DOUBT = 0.7, 0.6, 0.55
MIN_STRETCH_S = 0.25
MAX_BREAK_S = 0.5  # confident frames for no longer than this do not end a doubtful stretch
FULL_WEIGHT_S = 2.0  # a shorter stretch ranks lower, down to half

HUNDREDTHS = 100  # a lane's values are stored as 16-bit hundredths
UNSEEN = -32768
YAW_RANGE, PITCH_RANGE = (-70, 70), (45, -45)  # a lane's bottom and top; down is down

Json = dict[str, Any]


def clock_data(starts_s: np.ndarray, ends_s: np.ndarray, shown_s: np.ndarray) -> Json:
    """When each frame begins and ends in the clip, and when it begins in the video that the page plays."""
    times = {"starts": starts_s, "ends": ends_s}
    if not np.array_equal(starts_s, shown_s):
        times["shown"] = shown_s
    return {name: _packed(np.rint(1000 * seconds), "<u4") for name, seconds in times.items()}


def zones_of(settings: EventSettings) -> list[str]:
    """The config's zones. The last is that of glances outside all the others."""
    return [*settings.zones, OTHER_ZONE] if settings.zones else []


def lanes_of(findings: Findings, settings: EventSettings, rows: np.ndarray) -> list[Json]:
    """The signals that are drawn under the events, at these rows of the table."""

    def lane(name: str, values: np.ndarray, limits: tuple[float, float], guide: float, unit: str = "") -> Json:
        hundredths = np.rint(HUNDREDTHS * values[rows]).clip(UNSEEN + 1, -UNSEEN - 1)
        packed = _packed(np.nan_to_num(hundredths, nan=UNSEEN), "<i2")
        bottom, top = limits
        return {"name": name, "bottom": bottom, "top": top, "guide": guide, "unit": unit, "hundredths": packed}

    states, signals = findings.states, findings.signals
    lanes = [
        lane("eyes open", states.openness, (0, 1.5), guide=1),
        lane("mouth gap", signals.mouth_gap, (0, 1), guide=settings.yawn_gap),
        lane("head yaw", states.head_yaw_from_forward, YAW_RANGE, guide=0, unit="°"),
        lane("head pitch", states.head_pitch_from_forward, PITCH_RANGE, guide=0, unit="°"),
    ]
    if states.gaze_seen.any():
        lanes.append(lane("gaze yaw", states.gaze_yaw_from_forward, YAW_RANGE, guide=0, unit="°"))
        lanes.append(lane("gaze pitch", states.gaze_pitch_from_forward, PITCH_RANGE, guide=0, unit="°"))
    confidence = np.where(signals.pose_confidence > 0, signals.pose_confidence, np.nan)
    return [*lanes, lane("confidence", confidence, (0, 1), guide=1 - MAX_DOUBT)]


def items_of(findings: Findings, corrections: Sequence[Correction]) -> list[Json]:
    """A clip's items, from its `findings` without corrections. `review/page/items.js` lists their fields."""
    clock = FrameClock(findings.signals.timeline)
    subjects = {event: Subject(event.kind, clock.span(event.start_frame, event.end_frame)) for event in findings.events}
    items: dict[Subject, Json] = {one: _event_item(one, event) | {"found": True} for event, one in subjects.items()}
    for subject, reason, doubt in _doubtful_stretches(findings, clock):
        items[subject] = _item(subject) | {"found": True, "reason": reason, "doubt": doubt}
    for event, subject in subjects.items():
        if event.confidence is not None and 1 - event.confidence > MAX_DOUBT:
            items[subject]["doubt"] = round(1 - event.confidence, 3)

    corrections = [row for row in corrections if row.kind != AUDIT and row.start_s < clock.ends_ms[-1] / 1000]
    index = EventIndex(findings.events)
    unseen = correct_events(corrections, [], clock.timeline).unseen
    item_of = dict(items)  # also by the other times that reviewers have given for an item
    for ruling in rulings(corrections):
        named = [opinion.subject for opinion in ruling.opinions]
        subject = next((one for one in named if one in items), ruling.verdict.subject)
        if subject not in items:  # it was added, typed by hand, or found with other thresholds
            originals = index.taken_by(ruling.verdict, clock.frames(subject.span))
            longest = max(originals, key=lambda event: event.duration_s, default=None)
            items[subject] = _event_item(subject, longest) if longest else _item(subject)
            for event in originals:
                if not unseen[event.frames].any():  # or else the verdict may be on one piece of it
                    items[subjects[event]].setdefault("replacedBy", []).append(_item(subject))
        item_of |= dict.fromkeys(named, items[subject])

    for row in corrections:
        if row.subject not in item_of:
            item_of[row.subject] = items[row.subject] = _item(row.subject)
        item_of[row.subject].setdefault("rows", []).append(_row_data(row))
    for sides in disagreements(corrections):
        for ruling in sides:
            rivals = [_row_data(other.verdict) for other in sides if other is not ruling]
            item_of[ruling.verdict.subject].setdefault("rivals", []).extend(rivals)
    return list(items.values())


def covered_seconds(items: Sequence[Json]) -> float:
    """The time that the items cover. Time in which several overlap counts once."""
    total_ms = reached_ms = 0
    for start_ms, end_ms in sorted((item["start"], item["end"]) for item in items):
        total_ms += max(end_ms - max(start_ms, reached_ms), 0)
        reached_ms = max(reached_ms, end_ms)
    return total_ms / 1000


def _doubtful_stretches(findings: Findings, clock: FrameClock) -> list[tuple[Subject, str, float]]:
    """Each stretch in which the tracking or the eyes are in doubt, with its main reason and how doubtful it is."""
    signals, timeline = findings.signals, clock.timeline
    has_face = signals.pose_confidence > 0
    unanswered = np.where(signals.head, NO_FACE_DOUBT, NO_HEAD_DOUBT)
    doubt = np.where(has_face, 1 - signals.pose_confidence, unanswered)
    causes = {
        "low confidence": has_face & (doubt > MAX_DOUBT),
        "eyes unclear": findings.states.eyes_unclear,
        "head with no face": signals.head & ~has_face,
        "no head": ~signals.head,
    }
    doubt = np.maximum(doubt, UNCLEAR_DOUBT * findings.states.eyes_unclear)

    first, stop = timeline.runs(timeline.bridged(doubt > MAX_DOUBT, MAX_BREAK_S))
    long_enough = timeline.seconds(first, stop) >= MIN_STRETCH_S
    first, stop = first[long_enough], stop[long_enough]
    length_s = timeline.seconds(first, stop)
    weight = np.minimum(0.5 + 0.5 * length_s / FULL_WEIGHT_S, 1)
    doubts = (weight * timeline.seconds(first, stop, doubt) / length_s).round(3).tolist()
    main_cause = np.argmax([timeline.seconds(first, stop, frames) for frames in causes.values()], axis=0)
    reasons = list(causes)
    return [
        (Subject(TRACKING, clock.span(first[i], stop[i] - 1)), reasons[main_cause[i]], doubts[i])
        for i in range(len(first))
    ]


def _item(subject: Subject) -> Json:
    return {"kind": subject.kind, "start": subject.span.start_ms, "end": subject.span.end_ms}


def _event_item(subject: Subject, event: Event) -> Json:
    fields = {"direction": event.direction, "zone": event.zone, "confidence": event.confidence}
    return _item(subject) | {name: value for name, value in fields.items() if value is not None}


def _row_data(row: Correction) -> Json:
    new_start_ms, new_end_ms = Span.of_seconds(*row.new_span_s)
    said = {name: getattr(row, name) for name in ("action", "direction", "zone", "reviewer", "final")}
    outcome = {"newKind": row.new_kind or row.kind, "newStart": new_start_ms, "newEnd": new_end_ms}
    return _item(row.subject) | said | outcome | {"given": row.given_ms or 0, "undoes": row.undoes_ms}


def _packed(values: np.ndarray, dtype: str) -> str:
    return base64.b64encode(values.astype(dtype).tobytes()).decode()


PAGE = Path(__file__).with_name("page")
SCRIPTS = ("common", "logbook", "items", "coding", "player", "view", "timelines", "panels", "list", "commands")
MAX_CLIPS = 10_000  # on one page, which keeps its overview to a few megabytes
CLIP_FILE = re.compile(r"[0-9a-f]{12}\.(js|json|mp4)")
MARK = b'<meta name="generator" content="gpuface">'


class PageFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.index = path / "index.html"

    def has_page(self) -> bool:
        return self.index.is_file() and MARK in self.index.read_bytes()

    def check(self, handed_over: bool) -> None:
        """Refuse to replace someone else's page, or to hand over a folder that holds other things."""
        if self.has_page():
            return
        if self.index.exists():
            raise ForeignFileError(self.index)
        if handed_over and self.path.exists() and (self.path.is_file() or any(self.path.iterdir())):
            raise GpufaceError(f"{self.path} holds something else: give -o a new or empty folder")

    def write_page(self) -> None:
        scripts = ['"use strict";\n', *((PAGE / f"{name}.js").read_text("utf-8") for name in SCRIPTS)]
        texts = {name: (PAGE / name).read_text("utf-8") for name in ("review.css", self.index.name)}
        for name, text in ({"page.js": "\n".join(scripts)} | texts).items():  # the index last, as it needs the rest
            with atomic_path(self.path / name) as temporary:
                temporary.write_text(text, "utf-8")

    def script(self, clip_id: str) -> Path:
        return self.path / "clips" / f"{clip_id}.js"

    def video(self, clip_id: str) -> Path:
        return self.path / "clips" / f"{clip_id}.mp4"

    def url_of(self, video: Path) -> str:
        # The time keeps a browser from showing its cached copy of a video that was drawn again.
        return f"{relative_url(video, self.path)}?{video.stat().st_mtime_ns}"

    def write_clip(self, clip_id: str, data: Json) -> None:
        _write_call(self.script(clip_id), "clipLoaded", data | {"id": clip_id})

    def write_overview(self, overview: Json) -> None:
        vocabulary: Json = {"kinds": KINDS, "activities": SHIPPED_ACTIVITIES, "directions": DIRECTIONS}
        vocabulary["takenNames"] = f"{OWN_NAME.pattern}|{BUILT_IN_NAME.pattern}"
        _write_call(self.path / "overview.js", "overviewLoaded", vocabulary | overview)

    def read_overview(self) -> Json:
        """The overview as it was written, or {} if there is none."""
        try:
            text = (self.path / "overview.js").read_text()
            return json.loads(text.removeprefix("overviewLoaded(").removesuffix(");\n"))
        except (FileNotFoundError, ValueError):
            return {}

    def remove_clips_but(self, clip_ids: Collection[str]) -> None:
        for path in self.path.glob("clips/*"):
            if CLIP_FILE.fullmatch(path.name) and path.stem not in clip_ids:
                path.unlink(missing_ok=True)


def _write_call(path: Path, function: str, data: Json) -> None:
    with atomic_path(path) as temporary:
        temporary.write_text(f"{function}({json.dumps(data, separators=(',', ':'))});\n")
