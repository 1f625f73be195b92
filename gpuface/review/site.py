"""Writes the review folder: one page, its scripts, and each clip's data as a script of its own.

A page opened from disk may not fetch files, but it may load scripts.
"""

import heapq
import logging
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain, zip_longest
from pathlib import Path

from gpuface.behaviour.events import DIRECTIONS, KINDS
from gpuface.core.errors import ForeignFileError, GpufaceError, printable
from gpuface.core.files import atomic_path, relative_url, short_hash
from gpuface.review.clip_script import AUDIT_LENGTH, current_digest, write_clip_script
from gpuface.review.page_data import Json, stretch_data, verdict_data, write_call
from gpuface.review.pictures import PageVideo, drawn_picture, present_picture, worth_drawing
from gpuface.review.queue import QueuedSpan
from gpuface.store.clip import StoredClip
from gpuface.store.folder import ResultFolder
from gpuface.store.progress import progress

PAGE = Path(__file__).with_name("page")
INDEX = "index.html"
CLIPS_FOLDER = "clips"
CLIP_FILE = re.compile(r"[0-9a-f]{12}\.(js|json)")
MARK = b'<meta name="generator" content="gpuface">'
MAX_DOUBTFUL = 1000
PUBLISH_EVERY_S = 10
LISTED_MEASURES = (
    *("flags", "video_s", "head_share", "perclos", "blinks_per_min", "long_closures", "yawns"),
    *("looks_away", "away_share", "glances", "eyes_off_road_s", "glance_longest_s"),
)

log = logging.getLogger(__name__)


@dataclass(eq=False)
class ListedClip:
    stored: StoredClip
    row: Json  # in the page's list
    picture: PageVideo = field(default_factory=lambda: PageVideo(None))


class Queue:
    """The stretches of lowest rank across clips."""

    def __init__(self, length: int) -> None:
        self._length = length
        self._entries: list[tuple[QueuedSpan, ListedClip]] = []

    def add(self, stretches: Sequence[QueuedSpan], clip: ListedClip) -> None:
        self._entries += [(stretch, clip) for stretch in stretches]
        if len(self._entries) > 2 * self._length:
            self._entries = self._lowest()

    def clips(self) -> list[ListedClip]:
        return [clip for _, clip in self._lowest()]

    def data(self) -> list[Json]:
        return [stretch_data(stretch) | {"clipId": clip.row["id"]} for stretch, clip in self._lowest()]

    def _lowest(self) -> list[tuple[QueuedSpan, ListedClip]]:
        return heapq.nsmallest(self._length, self._entries, key=lambda entry: entry[0].rank)


class Site:
    def __init__(self, results: ResultFolder) -> None:
        self.results = results
        self.folder = results.review_folder
        self.index = self.folder / INDEX
        self.clips: list[ListedClip] = []
        self.doubtful, self.audit = Queue(MAX_DOUBTFUL), Queue(AUDIT_LENGTH)

    def write(self, reuse: bool) -> None:
        """All but new overlays. With `reuse`, clips whose table and settings are unchanged keep their scripts."""
        header, *rows = self.results.summary_rows()
        summaries = {row[0]: dict(zip(header, row, strict=True)) for row in rows}
        for stored in progress(self.results.clips, "timelines"):
            clip = ListedClip(stored, _plain_row(stored))
            self.clips.append(clip)
            if not (stored.has_results and stored.frame_count and stored.name in summaries):
                continue
            try:
                self._add_results(clip, summaries[stored.name], reuse)
            except GpufaceError as error:
                log.warning("%s: %s", printable(stored.name), printable(str(error)))
                clip.row |= {"status": "failed", "reason": str(error)}
        self._write_overview()
        # The index goes last, so that it never names a script that is not there.
        for asset in sorted(PAGE.iterdir(), key=lambda path: path.name == INDEX):
            with atomic_path(self.folder / asset.name) as temporary:
                temporary.write_bytes(asset.read_bytes())

    def remove_unlisted_scripts(self) -> None:
        """Those of clips that have been renamed, replaced or removed."""
        listed = {clip.row["id"] for clip in self.clips}
        for path in (self.folder / CLIPS_FOLDER).glob("*"):
            if CLIP_FILE.fullmatch(path.name) and path.stem not in listed:
                path.unlink(missing_ok=True)

    def draw_overlays(self, budget_s: float) -> None:
        """For the clips that a reviewer meets first."""
        by_turns = chain.from_iterable(zip_longest(self.doubtful.clips(), self.audit.clips()))
        clips = [clip for clip in dict.fromkeys([*by_turns, *self.clips]) if clip and clip.row["viewable"]]
        lengths_s = [clip.row["measures"]["video_s"] or 0 for clip in clips]
        places = worth_drawing([clip.picture for clip in clips], lengths_s, budget_s)
        published = time.monotonic()
        try:
            for clip in progress([clips[place] for place in places], "overlays"):
                clip.picture = drawn_picture(clip.stored)
                if time.monotonic() - published > PUBLISH_EVERY_S:
                    self._write_overview()
                    published = time.monotonic()
        finally:
            self._write_overview()

    def _add_results(self, clip: ListedClip, summary: Json, reuse: bool) -> None:
        stored = clip.stored
        script = self.folder / CLIPS_FOLDER / f"{clip.row['id']}.js"
        digest = current_digest(stored, script) if reuse else None
        digest = digest or write_clip_script(stored, script)
        clip.picture = present_picture(stored, digest.uneven_rate)
        clip.row |= {
            "measures": {name: summary.get(name) for name in LISTED_MEASURES} | {"doubtful_s": digest.doubtful_s},
            "merged": [verdict_data(correction) for correction in stored.corrections()],
            "viewable": True,
        }
        if not summary["copy_of"]:  # a copy would be judged, and counted, twice
            self.doubtful.add(digest.doubtful, clip)
            self.audit.add(digest.audit, clip)

    def _write_overview(self) -> None:
        path = self.results.path.resolve()
        overview = {
            "title": path.name,
            "version1Key": f"gpuface-review-1:{short_hash(str(path))}",  # where that page kept its verdicts
            "kinds": KINDS,
            "directions": DIRECTIONS,
            "clips": [clip.row | self._picture_data(clip.picture) for clip in self.clips],
            "doubtful": self.doubtful.data(),
            "audit": self.audit.data(),
        }
        write_call(self.folder / "overview.js", "overviewLoaded", overview)

    def _picture_data(self, picture: PageVideo) -> Json:
        url = None
        if picture.path:
            # The time keeps a browser from showing its cached copy of an overlay that was drawn again.
            url = f"{relative_url(picture.path, self.folder)}?{picture.path.stat().st_mtime_ns}"
        return {"pictureUrl": url, "pictureNote": picture.note}


def write_review(
    folder: Path, overlay_minutes: float = 30, on_ready: Callable[[Path], object] | None = None
) -> tuple[Path, int]:
    """Gives the page, and the number of analysed clips that it has no picture for.

    Clips get overlays in the queues' order while `overlay_minutes` last, and always if browsers cannot play them.
    `on_ready` is given the page before those are drawn, which can take hours.
    """
    site = Site(ResultFolder(folder))
    if not site.results.clips:
        raise GpufaceError(f"{folder} holds no results: give the output folder of `gpuface run`")
    if site.index.exists() and not _is_ours(site.index):
        raise ForeignFileError(site.index)
    site.write(reuse=False)
    site.remove_unlisted_scripts()
    if any(clip.has_results and not clip.has_states for clip in site.results.clips):
        log.warning("The page finds events by today's rules, unlike the stored results: run gpuface events first")
    for clip in site.clips:
        if clip.picture.source_lost:
            log.warning("%s: %s", printable(clip.stored.name), printable(clip.picture.note))
    if on_ready:
        on_ready(site.index)
    site.draw_overlays(60 * overlay_minutes)
    return site.index, sum(clip.stored.has_results and clip.picture.path is None for clip in site.clips)


def refresh_review(folder: Path, changed: Sequence[str] | None = None) -> None:
    """Bring a folder's page up to date with its results, if it has one. This draws no overlay."""
    site = Site(ResultFolder(folder))
    if site.index.exists() and _is_ours(site.index):
        site.write(reuse=True)


def _is_ours(index: Path) -> bool:
    return MARK in index.read_bytes()


def _plain_row(clip: StoredClip) -> Json:
    return {
        "id": short_hash(f"{clip.name} {clip.content_id}"),
        "name": clip.name,
        "video": clip.content_id,
        "status": clip.status,
        "reason": clip.reason,
        "viewable": False,
        "measures": {},
        "merged": [],
    }
