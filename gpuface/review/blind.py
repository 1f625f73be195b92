"""The page for coding spans blind. Its folder holds a plain excerpt for each span, and nothing that gpuface found."""

import logging
from collections import defaultdict
from pathlib import Path

from gpuface.behaviour.timeline import Timeline
from gpuface.behaviour.verdicts import Span
from gpuface.core.errors import GpufaceError, printable
from gpuface.core.files import short_hash
from gpuface.core.progress import on_all_cores
from gpuface.review.overlay import write_excerpt
from gpuface.review.page_folder import MAX_CLIPS, Json, PageFolder, clip_basics
from gpuface.sheets.sheet import read_sheet
from gpuface.store.clip import StoredClip
from gpuface.store.folder import ResultFolder

TASK = "coding"
MARGIN_S = 1  # shown on both sides, so that an event at a span's edge can be told for what it is

log = logging.getLogger(__name__)
SpanToCode = tuple[Span, int]  # with its place in the sheet, whose order the page keeps


def write_coding_page(folder: Path, spans_path: Path, output: Path | None = None) -> tuple[Path, int]:
    """Write the page, in `output` or else below the folder's review page. Gives it, and how many pictures failed."""
    results = ResultFolder(folder)
    page = PageFolder(output or results.review_folder / TASK)
    page.check(handed_over=output is not None)
    by_clip = _read_spans(spans_path, results)
    page.write_page()

    def write_clip(name: str) -> dict[int, Json]:
        return _write_spans(results.clip(name), by_clip[name], page)

    by_place = {place: row for one in on_all_cores(write_clip, by_clip, "excerpts", 1) for place, row in one.items()}
    rows = [by_place[place] for place in sorted(by_place)]
    settings = [results.clip(name).settings() for name in by_clip]
    overview = {"task": TASK, "title": spans_path.stem, "longClosureSeconds": settings[0].long_closure_s}
    activities = sorted({name for one in settings for name in one.activities})
    page.write_overview(overview | {"studyActivities": activities, "clips": rows})
    page.remove_clips_but({row["id"] for row in rows})
    return page.index, sum(not row["viewable"] for row in rows)


def _read_spans(path: Path, results: ResultFolder) -> dict[str, list[SpanToCode]]:
    """Each clip's spans in order of time, by its name. Those that overlap are joined, so no time is coded twice."""
    sheet = read_sheet(path, ("clip", "start_s", "end_s"))
    if not 0 < len(sheet) <= MAX_CLIPS:
        raise GpufaceError(f"{path} has {len(sheet):,} spans, but must have 1 to {MAX_CLIPS:,}")
    listed = defaultdict(list)
    for row, (name, start_s, end_s) in enumerate(zip(sheet.text("clip"), *sheet.spans(), strict=True)):
        try:
            clip = results.clip(name)
            if not clip.has_results:
                raise GpufaceError(f"{clip.name!r} has no results: {clip.reason}")
        except GpufaceError as error:
            raise sheet.error(row, str(error)) from None
        listed[clip.name].append((Span.of_seconds(max(start_s, 0), end_s), row))

    by_clip: dict[str, list[SpanToCode]] = {}
    for name, spans in listed.items():
        length_ms = round(1000 * Timeline(results.clip(name).frames(["time_s"])["time_s"]).ends.max(initial=0))
        joined = by_clip[name] = []
        for (start_ms, end_ms), place in sorted(spans):
            if start_ms >= length_ms:
                raise sheet.error(place, f"the span is past the end of {name!r}, which lasts {length_ms / 1000} s")
            if joined and start_ms < joined[-1][0].end_ms:
                (start_ms, last_end_ms), last_place = joined.pop()
                end_ms, place = max(end_ms, last_end_ms), min(place, last_place)
            joined.append((Span(start_ms, min(end_ms, length_ms)), place))
    return by_clip


def _write_spans(clip: StoredClip, spans: list[SpanToCode], page: PageFolder) -> dict[int, Json]:
    """Write each span's excerpt and script. Gives their rows in the page's list, by their places."""
    rows: dict[int, Json] = {}
    for (start_ms, end_ms), place in spans:
        key = f"{clip.content_id} {start_ms} {end_ms}"  # under which a browser keeps the coding
        rows[place] = {"id": short_hash(f"{clip.name} {key}"), "name": clip.name, "video": key, "viewable": False}
        rows[place] |= {"start": start_ms, "end": end_ms}
    try:
        with clip.open_video() as video:
            clip.check_source()
            for row in rows.values():
                start_s, stop_s = max(row["start"] / 1000 - MARGIN_S, 0), row["end"] / 1000 + MARGIN_S
                timeline = Timeline(write_excerpt(clip, video, start_s, stop_s, page.video(row["id"])))
                shown_s = timeline.starts - timeline.starts[0]
                data = clip_basics(timeline.starts, timeline.ends, shown_s, clip.settings())
                page.write_clip(row["id"], data | {"items": [], "lanes": []})
                row |= {"viewable": True, "picture": {"url": page.url_of(page.video(row["id"]))}}
    except GpufaceError as error:
        log.warning("%s has no picture: %s", printable(clip.name), printable(f"{clip.source}: {error}"))
    return rows
