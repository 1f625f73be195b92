"""The page for correcting a result folder's events: its list of clips, its queues and each clip's picture."""

import heapq
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from gpuface.batch.findings import findings_of
from gpuface.behaviour.findings import RULES
from gpuface.core.errors import GpufaceError, printable
from gpuface.core.files import short_hash
from gpuface.core.release import VERSION
from gpuface.review.clip_data import Json, clock_data, covered_seconds, items_of, lanes_of, zones_of
from gpuface.review.overlay import browsers_play_source, ensure_overlay, export_overlay, has_overlay, overlay_rows
from gpuface.review.page_folder import MAX_CLIPS, PageFolder
from gpuface.store.clip import StoredClip
from gpuface.store.folder import ResultFolder
from gpuface.store.layout import Extra
from gpuface.store.progress import on_all_cores, progress

TASK = "correcting"
MAX_DOUBTFUL, MAX_DOUBTFUL_PER_CLIP = 1000, 50  # in the queue of all clips
PUBLISH_EVERY_S = 10
LISTED_MEASURES = (
    *("video_s", "head_share", "perclos", "blinks_per_min", "long_closures", "yawns"),
    *("looks_away", "away_share", "glances", "eyes_off_road_s", "glance_longest_s"),
)
NOT_DRAWN = "Its overlay is not drawn yet. Reload while gpuface review runs, or run gpuface overlay and then that."
NO_MARKS = "No marks on this video: run gpuface overlay, then gpuface review."
OLDER_PANEL = "The overlay's panel is older than the events here. gpuface review draws it again."
NOT_HANDED_OVER = "It was not drawn when this folder was made. Ask for the folder again."

log = logging.getLogger(__name__)


@dataclass
class Listing:
    """One clip's part of the overview."""

    row: Json  # in the list of clips
    doubtful: list[Json] = field(default_factory=list)  # its items in the queue of all clips


class Site:
    def __init__(self, results: ResultFolder, output: Path | None = None) -> None:
        self.results = results
        self.handed_over = output is not None
        self.folder = PageFolder(output or results.review_folder)
        self.names: Sequence[str] = ()  # as --clip gave them
        self.listings: dict[str, Listing] = {}  # by the clip's name
        self.is_cut = False  # there are more clips than a page can list

    def read(self) -> bool:
        """Take up the page as it was written. False if an earlier release wrote it."""
        overview = self.folder.read_overview()
        if overview.get("task") != TASK:
            return False
        self.names, self.is_cut = overview["names"], overview["isCut"]
        self.listings = {row["name"]: Listing(row) for row in overview["clips"]}
        by_id = {listing.row["id"]: listing for listing in self.listings.values()}
        for item in overview["doubtful"]:
            by_id[item["clipId"]].doubtful.append(item)
        return True

    def list_all(self) -> list[StoredClip]:
        clips = list(islice(self.results.each(self.names, failed=not (self.names or self.handed_over)), MAX_CLIPS + 1))
        self.is_cut = len(clips) > MAX_CLIPS
        del clips[MAX_CLIPS:]
        self.listings = self.listings_of(clips)
        return clips

    def listings_of(self, clips: list[StoredClip]) -> dict[str, Listing]:
        listings = on_all_cores(lambda place: self._listing(clips[place]), range(len(clips)), "timelines")
        return {clip.name: listing for clip, listing in zip(clips, listings, strict=True)}

    def write_overview(self) -> None:
        path = self.results.path.resolve()
        self.folder.write_overview(
            {
                "task": TASK,
                "title": path.name,
                "names": list(self.names),
                "isCut": self.is_cut,
                "version1Key": f"gpuface-review-1:{short_hash(str(path))}",  # where that page kept its verdicts
                "clips": [listing.row for listing in self.listings.values()],
                "doubtful": self._doubtful(),
            }
        )

    def draw_overlays(self, clips: list[StoredClip], budget_s: float) -> None:
        """Draw for the clips that a reviewer meets first while the budget lasts, and for all that show nothing."""
        by_id = {self.listings[clip.name].row["id"]: clip for clip in clips}
        chosen = []
        for clip_id in dict.fromkeys([*(item["clipId"] for item in self._doubtful()), *by_id]):
            row = self.listings[by_id[clip_id].name].row
            if not row["viewable"] or row["picture"].get("sourceLost"):
                continue
            length_s = row["measures"]["video_s"] or 0
            fits = length_s < budget_s
            if fits:
                budget_s -= length_s
            if "url" not in row["picture"] or (fits and row["picture"].get("note")):
                chosen.append((by_id[clip_id], row))

        published = time.monotonic()
        try:
            for clip, row in progress(chosen, "overlays"):
                row["picture"] = self._drawn_picture(clip, row["id"])
                if time.monotonic() - published > PUBLISH_EVERY_S:
                    self.write_overview()
                    published = time.monotonic()
        finally:
            self.write_overview()

    def _doubtful(self) -> list[Json]:
        items = (item for listing in self.listings.values() for item in listing.doubtful)
        return heapq.nlargest(MAX_DOUBTFUL, items, key=lambda item: item["doubt"])

    def _listing(self, clip: StoredClip) -> Listing:
        """List a clip, and write its script unless the one there was made from the same results."""
        row: Json = {"id": short_hash(f"{clip.name} {clip.content_id}"), "name": clip.name, "video": clip.content_id}
        row |= {"formerIds": clip.former_ids, "status": clip.status, "reason": clip.reason}
        row |= {"viewable": False, "measures": {}}
        if not (clip.has_results and clip.frame_count):
            return Listing(row)
        try:
            made_from = f"{VERSION} {RULES} {clip.table_id} {clip.settings().model_dump_json()} {clip.corrections()}"
            made_from = short_hash(f"{made_from} {row['id']}")
            listing = self.listings.get(clip.name)
            if not (listing and listing.row.get("madeFrom") == made_from and self.folder.script(row["id"]).exists()):
                listing = self._write_script(clip, row["id"])
            measures = clip.measures() | {"head_share": clip.head_share}
            row = listing.row | row | {"viewable": True, "madeFrom": made_from, "flags": self.results.flags(clip)}
            row["measures"] = {name: measures.get(name) for name in LISTED_MEASURES}
            row["picture"] = {"note": NOT_HANDED_OVER} if self.handed_over else self._present_picture(clip)
        except GpufaceError as error:
            log.warning("%s: %s", printable(clip.name), printable(str(error)))
            return Listing(row | {"status": "failed", "reason": str(error), "viewable": False})
        if self.results.copy_of(clip):  # it would be judged twice
            return Listing(row | {"disputed": [], "doubtfulCount": 0})
        return Listing(row, listing.doubtful)

    def _write_script(self, clip: StoredClip, clip_id: str) -> Listing:
        findings, settings, corrections = findings_of(clip, corrections=()), clip.settings(), clip.corrections()
        timeline = findings.signals.timeline
        rows, shown_s = overlay_rows(clip, findings.states)
        items = items_of(findings, corrections)
        data = clock_data(timeline.starts[rows], timeline.ends[rows], shown_s)
        data |= {"items": items, "lanes": lanes_of(findings, settings, rows), "zones": zones_of(settings)}
        self.folder.write_clip(clip_id, data | {"activities": list(settings.activities)})

        doubtful = sorted((item for item in items if "doubt" in item), key=lambda item: -item["doubt"])
        row = {
            "doubtfulCount": len(doubtful),
            "doubtfulSeconds": covered_seconds(doubtful),
            "disputed": [item for item in items if "rivals" in item],
            "merged": sorted({correction.given_ms or 0 for correction in corrections}),
        }
        return Listing(row, [item | {"clipId": clip_id} for item in doubtful[:MAX_DOUBTFUL_PER_CLIP]])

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

    def _drawn_picture(self, clip: StoredClip, clip_id: str) -> Json:
        try:
            if not self.handed_over:
                return {"url": self.folder.url_of(ensure_overlay(clip))}
            export_overlay(clip, self.folder.video(clip_id))
            return {"url": self.folder.url_of(self.folder.video(clip_id))}
        except GpufaceError as error:
            log.warning("%s has no picture: %s", printable(clip.name), printable(f"{clip.source}: {error}"))
            return {"note": NOT_HANDED_OVER if self.handed_over else f"{clip.source}: {error}"}


def write_review(
    folder: Path,
    overlay_minutes: float = 30,
    on_ready: Callable[[Path], object] | None = None,
    names: Sequence[str] = (),
    output: Path | None = None,
) -> tuple[Path, int]:
    """Write the page for all clips, or for those that `names` select. Gives it, and how many pictures failed.

    Clips get overlays in the queue's order while `overlay_minutes` last. Unless those are 0, so do all that browsers
    cannot play. `on_ready` is given the page before the overlays are drawn, which can take hours.
    With an `output`, that folder gets the page and an overlay of every listed clip, and needs nothing outside itself.
    """
    site = Site(ResultFolder(folder), output)
    site.names = names
    site.folder.check(site.handed_over)
    clips = site.list_all()
    if not clips:
        raise GpufaceError(f"{folder} holds no results: give the output folder of `gpuface run`")
    site.write_overview()
    site.folder.write_page()
    rows = [listing.row for listing in site.listings.values()]
    site.folder.remove_clips_but({row["id"] for row in rows})

    if site.is_cut:
        log.warning("The page lists only the first %s clips: choose others with --clip", f"{MAX_CLIPS:,}")
    if any(clip.has_results and not clip.has_states for clip in clips):
        log.warning("The page finds events by today's rules, unlike the stored results: run gpuface events first")
    for row in rows:
        if row.get("picture", {}).get("sourceLost"):
            log.warning("%s: %s", printable(row["name"]), printable(row["picture"]["note"]))
    if on_ready:
        on_ready(site.folder.index)
    if overlay_minutes or site.handed_over:
        site.draw_overlays(clips, 60 * overlay_minutes)
    pictures = [row.get("picture", {}) for clip, row in zip(clips, rows, strict=True) if clip.has_results]
    return site.folder.index, sum("url" not in one and one.get("note") != NOT_DRAWN for one in pictures)


def refresh_review(folder: Path, changed: Sequence[str] | None = None) -> None:
    """Bring a folder's page up to date, if it has one: for the clips that have `changed`, or else for all."""
    site = Site(ResultFolder(folder))
    if not site.folder.has_page():
        return
    if site.read() and changed is not None:
        site.listings |= site.listings_of([site.results.clip(name) for name in changed if name in site.listings])
    else:
        try:
            site.list_all()
        except GpufaceError:  # the clips that the page was made for are gone
            return
    site.write_overview()
    site.folder.write_page()


def _source_problem(clip: StoredClip) -> str | None:
    if not clip.source.exists():
        return f"The video {clip.source} is missing."
    try:
        clip.check_source()
    except GpufaceError:
        return f"The video {clip.source} is no longer the one that was analysed."
    return None
