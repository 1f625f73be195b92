"""The page for correcting a result folder's events: its list of clips, its queues and each clip's picture."""

import heapq
import logging
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from gpuface.batch.findings import findings_of
from gpuface.behaviour.findings import RULES
from gpuface.core.errors import GpufaceError, printable
from gpuface.core.files import atomic_path, short_hash
from gpuface.core.progress import on_all_cores
from gpuface.core.release import VERSION
from gpuface.review.overlay import browsers_play_source, ensure_overlay, has_overlay, overlay_rows
from gpuface.review.page_folder import (
    MAX_CLIPS,
    Json,
    PageFolder,
    clock_data,
    covered_seconds,
    items_of,
    lanes_of,
    zones_of,
)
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

log = logging.getLogger(__name__)


class Site:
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
        items = items_of(findings, corrections)
        data = clock_data(timeline.starts[rows], timeline.ends[rows], shown_s)
        data |= {"items": items, "lanes": lanes_of(findings, settings, rows), "zones": zones_of(settings)}
        self.folder.write_clip(clip_id, data | {"activities": list(settings.activities)})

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


def _source_problem(clip: StoredClip) -> str | None:
    try:
        clip.check_source()
    except GpufaceError:
        return f"The video {clip.source} is no longer the one that was analysed."
    return None if clip.source.exists() else f"The video {clip.source} is missing."
