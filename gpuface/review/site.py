"""The page for correcting a result folder's events: its list of clips, and each clip's picture, signals and items.

An item is a found event, a doubtful stretch, or anything else that a verdict names. Which verdicts are about which
item, and which are disputed, is decided here, so that the page needs no such rules. Times are whole milliseconds.
"""

import heapq
import logging
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np

from gpuface.batch.findings import findings_of
from gpuface.behaviour.corrections import EventIndex, FrameClock, correct_events
from gpuface.behaviour.findings import RULES, Findings
from gpuface.behaviour.states import Event
from gpuface.behaviour.verdicts import AUDIT, TRACKING, Correction, Span, Subject, disagreements, rulings
from gpuface.core.errors import GpufaceError, printable
from gpuface.core.event_settings import EventSettings
from gpuface.core.files import atomic_path, short_hash
from gpuface.core.progress import on_all_cores
from gpuface.core.release import VERSION
from gpuface.review.overlay import browsers_play_source, ensure_overlay, has_overlay, overlay_rows
from gpuface.review.page_folder import MAX_CLIPS, Json, PageFolder, clip_basics, packed
from gpuface.store.clip import StoredClip
from gpuface.store.folder import ResultFolder
from gpuface.store.layout import Extra

TASK = "correcting"
MAX_DOUBTFUL, MAX_DOUBTFUL_PER_CLIP = 1000, 50  # in the queue of all clips
LISTED_MEASURES = (
    *("flags", "video_s", "head_share", "perclos", "blinks_per_min", "long_closures", "yawns"),
    *("looks_away", "away_share", "glances", "eyes_off_road_s", "glance_longest_s"),
)
NOT_DRAWN = "Its overlay is not drawn yet. Reload while gpuface review runs, or run gpuface overlay and then that."
NO_MARKS = "No marks on this video: run gpuface overlay, then gpuface review."
OLDER_PANEL = "The overlay's panel is older than the events here. gpuface review draws it again."
NOT_HANDED_OVER = "It was not drawn when this folder was made. Ask for the folder again."

MAX_DOUBT = 0.5  # of a confident frame or event; doubt is 1 - confidence
# A wrong answer spoils a measure and a missing one only shortens its time, so these rank below the worst answers.
UNCLEAR_DOUBT, NO_FACE_DOUBT, NO_HEAD_DOUBT = 0.7, 0.6, 0.55
MIN_STRETCH_S = 0.25
MAX_BREAK_S = 0.5  # confident frames for no longer than this do not end a doubtful stretch
FULL_WEIGHT_S = 2.0  # a shorter stretch ranks lower, down to half

HUNDREDTHS = 100  # a lane's values are stored as 16-bit hundredths
UNSEEN = -32768
YAW_RANGE, PITCH_RANGE = (-70, 70), (45, -45)  # a lane's bottom and top; down is down

log = logging.getLogger(__name__)


def write_review(
    folder: Path,
    overlay_minutes: float = 30,
    on_ready: Callable[[Path], object] | None = None,
    names: Sequence[str] = (),
    output: Path | None = None,
) -> tuple[Path, int]:
    """Write the page for all clips, or for those that `names` select. Gives it, and how many pictures failed.

    `on_ready` is given the page before the overlays are drawn, which can take hours. With an `output`, that folder
    gets the page and an overlay of every listed clip, and needs nothing outside itself.
    """
    site = Site(ResultFolder(folder), names, output)
    site.folder.check(site.handed_over)
    site.list_all()
    if not site.rows:
        raise GpufaceError(f"{folder} holds no results: give the output folder of `gpuface run`")
    site.write_overview()
    site.folder.write_page()
    site.folder.remove_clips_but({row["id"] for row in site.rows.values()})

    rows = [row for row in site.rows.values() if row["viewable"]]
    if site.is_cut:
        log.warning("The page lists only the first %s clips: choose others with --clip", f"{MAX_CLIPS:,}")
    if any("old_rules" in row["measures"]["flags"] for row in rows):
        log.warning("The page finds events by today's rules, unlike the stored results: run gpuface events first")
    for row in rows:
        if row["picture"].get("sourceLost"):
            log.warning("%s: %s", printable(row["name"]), printable(row["picture"]["note"]))
    if on_ready:
        on_ready(site.folder.index)
    if overlay_minutes or site.handed_over:
        site.draw_overlays(60 * overlay_minutes)
    return site.folder.index, sum("url" not in row["picture"] and row["picture"]["note"] != NOT_DRAWN for row in rows)


def refresh_review(folder: Path, changed: Sequence[str] | None = None) -> None:
    """Bring a folder's page up to date, if it has one: for the clips that have `changed`, or else for all."""
    site = Site(ResultFolder(folder))
    if not site.folder.has_page():
        return
    overview = site.folder.read_overview()
    if overview.get("task") == TASK:  # which the pages of earlier releases do not state
        site.names, site.is_cut = overview["names"], overview["isCut"]
        site.rows = {row["name"]: row for row in overview["clips"]}
    with suppress(GpufaceError):  # the clips that --clip named are gone
        if site.rows and changed is not None:
            site.rows |= site.rows_of([site.results.clip(name) for name in changed if name in site.rows])
        else:
            site.list_all()
    site.write_overview()
    site.folder.write_page()


class Site:
    """The page of one result folder, as it is written or brought up to date."""

    def __init__(self, results: ResultFolder, names: Sequence[str] = (), output: Path | None = None) -> None:
        self.results = results
        self.names = names  # as --clip gave them
        self.handed_over = output is not None
        self.folder = PageFolder(output or results.review_folder)
        self.rows: dict[str, Json] = {}  # of the page's list, by the clip's name
        self.is_cut = False  # there are more clips than a page can list

    def list_all(self) -> None:
        clips = list(islice(self.results.each(self.names, failed=not self.handed_over), MAX_CLIPS + 1))
        self.is_cut = len(clips) > MAX_CLIPS
        self.rows = self.rows_of(clips[:MAX_CLIPS])

    def rows_of(self, clips: list[StoredClip]) -> dict[str, Json]:
        return {row["name"]: row for row in on_all_cores(self._row, clips, "timelines")}

    def write_overview(self) -> None:
        """Write the list of clips. Of their doubtful items it keeps only those that are in the queue of all clips."""
        doubtful = [(item, row) for row in self.rows.values() for item in row.pop("doubtful", [])]
        for item, row in heapq.nlargest(MAX_DOUBTFUL, doubtful, key=lambda pair: pair[0]["doubt"]):
            row.setdefault("doubtful", []).append(item)
        path = self.results.path.resolve()
        overview = {"task": TASK, "title": path.name, "names": list(self.names), "isCut": self.is_cut}
        overview["version1Key"] = f"gpuface-review-1:{short_hash(str(path))}"  # where that page kept its verdicts
        self.folder.write_overview(overview | {"clips": list(self.rows.values())})

    def draw_overlays(self, budget_s: float) -> None:
        """Draw for the clips that a reviewer meets first while the budget lasts, and for all that show nothing."""
        rows = [row for row in self.rows.values() if row["viewable"] and not row["picture"].get("sourceLost")]
        chosen = []
        for row in sorted(rows, key=lambda row: -row["doubtful"][0]["doubt"] if "doubtful" in row else 0):
            length_s = row["measures"]["video_s"] or 0
            fits = length_s < budget_s
            if fits:
                budget_s -= length_s
            if "url" not in row["picture"] or (fits and row["picture"]["note"]):
                chosen.append(row)
        pictures = on_all_cores(self._drawn_picture, chosen, "overlays", per_task=1)
        for number, (row, picture) in enumerate(zip(chosen, pictures, strict=True), 1):
            row["picture"] = picture
            if number == len(chosen) or number % (1 + len(self.rows) // 100) == 0:  # a long list is dear to write
                self.write_overview()

    def _row(self, clip: StoredClip) -> Json:
        """List a clip, and write its script unless the one there was made from the same results."""
        clip_id = short_hash(f"{clip.name} {clip.content_id}")
        row: Json = {"id": clip_id, "name": clip.name, "video": clip.content_id, "formerIds": clip.former_ids}
        row |= {"status": clip.status, "reason": clip.reason, "viewable": False, "measures": {}}
        if not (clip.has_results and clip.frame_count):
            return row
        try:
            summary = clip.measures() | {"head_share": clip.head_share, "flags": self.results.flags(clip)}
            is_copy = bool(self.results.copy_of(clip))
            inputs = (VERSION, RULES, clip.table_id, clip.settings(), clip.corrections(), is_copy)
            made_from = short_hash(repr(inputs))
            scripted = self.rows.get(clip.name, {})
            if scripted.get("madeFrom") != made_from or not self.folder.script(clip_id).exists():
                scripted = self._write_script(clip, clip_id) | {"madeFrom": made_from}
            picture = {"note": NOT_HANDED_OVER} if self.handed_over else self._present_picture(clip)
        except GpufaceError as error:
            log.warning("%s: %s", printable(clip.name), printable(str(error)))
            return row | {"status": "failed", "reason": str(error)}
        if is_copy:  # its items would be judged twice
            scripted |= {"doubtful": [], "doubtfulCount": 0, "disputed": []}
        measures = {name: summary.get(name) for name in LISTED_MEASURES}
        return scripted | row | {"viewable": True, "measures": measures, "picture": picture}

    def _write_script(self, clip: StoredClip, clip_id: str) -> Json:
        """Write the clip's script, and give what the list and the queues of all clips need of it."""
        findings, settings, corrections = findings_of(clip, corrections=()), clip.settings(), clip.corrections()
        timeline = findings.signals.timeline
        rows, shown_s = overlay_rows(clip, findings.states)
        items = _items(findings, corrections)
        data = clip_basics(timeline.starts[rows], timeline.ends[rows], shown_s, settings)
        data |= {"items": items, "lanes": _lanes(findings, settings, rows), "activities": list(settings.activities)}
        self.folder.write_clip(clip_id, data)

        doubtful = sorted((item for item in items if "doubt" in item), key=lambda item: -item["doubt"])
        return {
            "doubtful": doubtful[:MAX_DOUBTFUL_PER_CLIP],
            "doubtfulCount": len(doubtful),
            "doubtfulSeconds": covered_seconds(doubtful),
            "disputed": sorted((item for item in items if "rivals" in item), key=lambda item: item["start"]),
            "merged": sorted({correction.given_ms or 0 for correction in corrections}),
        }

    def _present_picture(self, clip: StoredClip) -> Json:
        """The best video that can be shown with nothing drawn, with a note for the reviewer if something is amiss."""
        overlay = clip.path(Extra.OVERLAY)
        if problem := _source_problem(clip):
            if not overlay.exists():
                return {"note": problem, "sourceLost": True}
            note = f"{problem} This is the overlay drawn earlier."
            return {"url": self.folder.url_of(overlay), "note": note, "sourceLost": True}
        if has_overlay(clip, any_states=True):
            return {"url": self.folder.url_of(overlay), "note": "" if has_overlay(clip) else OLDER_PANEL}
        if browsers_play_source(clip):
            return {"url": self.folder.url_of(clip.source), "note": NO_MARKS}
        return {"note": NOT_DRAWN}

    def _drawn_picture(self, row: Json) -> Json:
        clip, handed_copy = self.results.clip(row["name"]), self.folder.video(row["id"])
        try:
            overlay = ensure_overlay(clip)
        except GpufaceError as error:
            log.warning("%s has no picture: %s", printable(clip.name), printable(f"{clip.source}: {error}"))
            return {"note": NOT_HANDED_OVER if self.handed_over else f"{clip.source}: {error}"}
        if self.handed_over:
            with atomic_path(handed_copy) as temporary:
                shutil.copyfile(overlay, temporary)
        return {"url": self.folder.url_of(handed_copy if self.handed_over else overlay)}


def _source_problem(clip: StoredClip) -> str | None:
    try:
        clip.check_source()
    except GpufaceError:
        return f"The video {clip.source} is no longer the one that was analysed."
    return None if clip.source.exists() else f"The video {clip.source} is missing."


def _lanes(findings: Findings, settings: EventSettings, rows: np.ndarray) -> list[Json]:
    """The signals that are drawn under the events, at these rows of the table."""

    def lane(name: str, values: np.ndarray, limits: tuple[float, float], guide: float, unit: str = "") -> Json:
        hundredths = np.rint(HUNDREDTHS * values[rows]).clip(UNSEEN + 1, -UNSEEN - 1)
        levels = packed(np.nan_to_num(hundredths, nan=UNSEEN), "<i2")
        bottom, top = limits
        return {"name": name, "bottom": bottom, "top": top, "guide": guide, "unit": unit, "hundredths": levels}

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


def _items(findings: Findings, corrections: Sequence[Correction]) -> list[Json]:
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
