"""Draws a random sample of the analysed time, and corrects each kind's share of all time by the coding of it."""

import heapq
import json
import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gpuface.batch.findings import states_of
from gpuface.core.errors import GpufaceError
from gpuface.core.files import short_hash
from gpuface.core.progress import on_all_cores
from gpuface.core.release import PROVENANCE_SUFFIX
from gpuface.sheets.sheet import Sheet, read_sheet
from gpuface.store.clip import StoredClip
from gpuface.store.folder import ResultFolder
from gpuface.study.coding.files import CODED, CodedSpan
from gpuface.study.coding.ratings import Coding, GpufaceRating, analysed_time
from gpuface.study.coding.statistics import NO_SPANS, Spans, corrected_share
from gpuface.study.epochs import SPAN_COLUMNS, Groups, columns_named, titles_beside
from gpuface.study.outputs import Report, Row, save_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ESTIMATES = "validation-estimates.csv"
GROUP_ESTIMATES = "validation-groups.csv"
ESTIMATES_PLOT = "validation-estimates.png"
MAX_DRIFT = 0.001  # of the analysed time, between drawing a sample and using it
MAX_PLOTTED_GROUPS = 20
PLOTTED = ("gpuface_share", "share", "low", "high")
ALL_TIME = Spans.of([(-np.inf, np.inf, "")])
STUDY = -1  # the number of the group that holds all the time

log = logging.getLogger(__name__)


def write_sample(folder: Path, output: Path, count: int, seconds: float, seed: int) -> str:
    """Cut the analysed time into spans of at most `seconds`, and write `count` of them in random order.

    Each span draws a lot, and the lowest lots win. So a larger sample with the same seed begins with the smaller one.
    """
    if output.suffix.lower() != ".csv":
        raise GpufaceError(f"{output}: the sample's name must end in .csv")

    def draw(clip: StoredClip) -> tuple[float, list[tuple[float, str, float, float]]]:
        spans = analysed_time(clip, states_of(clip)).in_pieces(seconds)
        lots = np.random.default_rng([seed, int(short_hash(clip.name), 16)]).random(len(spans))
        rows = [(lot, clip.name, *span) for lot, span in zip(lots.tolist(), spans.pairs(), strict=True)]
        return float(spans.durations.sum()), heapq.nsmallest(count, rows)

    total_s, drawn = 0.0, []
    for clip_s, rows in on_all_cores(draw, _original_clips(ResultFolder(folder)), "sample"):
        total_s += clip_s
        drawn += rows
        if len(drawn) > 2 * count:
            drawn = heapq.nsmallest(count, drawn)
    spans = [(name, round(start, 3), round(end, 3)) for _, name, start, end in heapq.nsmallest(count, drawn)]
    save_rows(output, [SPAN_COLUMNS, *spans])
    _record_of(output).write_text(json.dumps({"seed": seed, "seconds": seconds, "analysed_s": round(total_s, 3)}))
    sampled_s = sum(end - start for _, start, end in spans)
    return f"Drew {len(spans):,} spans, {sampled_s:,.0f} s of the {total_s:,.0f} s analysed\n{output}"


def _original_clips(results: ResultFolder) -> Iterator[StoredClip]:
    return (clip for clip in results.each() if not results.copy_of(clip))


def _record_of(sample: Path) -> Path:
    return sample.with_name(sample.name + PROVENANCE_SUFFIX)


def read_sample(path: Path, results: ResultFolder) -> list[CodedSpan]:
    """The sample's spans, as rows that say that this time was coded."""
    sheet = read_sheet(path, SPAN_COLUMNS)
    rows = zip(_clips_in(sheet, results), *(times.tolist() for times in sheet.spans()), sheet.lines, strict=True)
    return [CodedSpan(clip, "", CODED, "", start, end, path, f"line {line}") for clip, start, end, line in rows]


def _clips_in(sheet: Sheet, results: ResultFolder) -> Iterator[StoredClip]:
    if not len(sheet):
        raise GpufaceError(f"{sheet.path} has no rows below its header")
    clip_named = cache(results.clip)
    for row, name in enumerate(sheet.text("clip")):
        try:
            yield clip_named(name)
        except GpufaceError as error:
            raise sheet.error(row, str(error)) from None


def read_groups(path: Path, by: Sequence[str], results: ResultFolder) -> tuple[Groups, dict[str, dict[int, Spans]]]:
    """The groups of a sheet of epochs or of whole clips, and each group's time in each clip, by the clip's name."""
    sheet = read_sheet(path, SPAN_COLUMNS[:1], SPAN_COLUMNS[1:])
    names = columns_named(sheet, by)
    groups = Groups.of([sheet.titles[name] for name in names], [sheet.text(name) for name in names])
    if ("start_s" in sheet) != ("end_s" in sheet):
        raise GpufaceError(f"{path} needs both start_s and end_s, or neither for whole clips")
    starts, ends = sheet.spans() if "start_s" in sheet else np.tile([[-np.inf], [np.inf]], len(sheet))
    rows: dict[str, dict[int, list[tuple[float, float, str]]]] = defaultdict(lambda: defaultdict(list))
    for clip, group, start, end in zip(_clips_in(sheet, results), groups.of_row.tolist(), starts, ends, strict=True):
        rows[results.copy_of(clip) or clip.name][group].append((start, end, ""))
    return groups, {name: {group: Spans.of(spans) for group, spans in own.items()} for name, own in rows.items()}


@dataclass
class Tally:
    """One group's time, and by kind what gpuface found in it and what the sample shows of it."""

    total_s: float = 0.0
    found_s: dict[str, float] = field(default_factory=dict)  # only the kinds that gpuface looked for
    spans: dict[str, list[list[float]]] = field(default_factory=dict)  # rows as `corrected_share` takes them

    def add(self, other: "Tally") -> None:
        self.total_s += other.total_s
        for kind, seconds in other.found_s.items():
            self.found_s[kind] = self.found_s.get(kind, 0) + seconds
        for kind, rows in other.spans.items():
            self.spans.setdefault(kind, []).extend(rows)

    def estimate(self, kind: str) -> Row:
        spans = np.reshape(self.spans.get(kind, []), (-1, 4))
        found_share = self.found_s[kind] / self.total_s if kind in self.found_s and self.total_s else np.nan
        share, low, high = corrected_share(spans, np.nan_to_num(found_share), self.total_s)
        row = {"kind": kind, "gpuface_share": found_share, "share": share, "low": low, "high": high}
        sampled_s, _, unknown_s, _ = spans.sum(axis=0)
        return row | {"spans": len(spans), "coded_s": sampled_s - unknown_s, "analysed_s": self.total_s}


def report_estimates(
    report: Report,
    results: ResultFolder,
    coding: Coding,
    sample: list[CodedSpan],
    grouped: tuple[Groups, Mapping[str, Mapping[int, Spans]]] | None,
) -> None:
    groups, times = grouped or (Groups([], [], np.zeros(0, int)), {})
    sampled: dict[str, set[tuple[float, float]]] = defaultdict(set)
    for span in sample:
        sampled[span.clip.name].add((span.start_s, span.end_s))
        if guessed := [coder.rater for coder in coding.ratings.get(span.clip, ()) if coder.guessed]:
            raise GpufaceError(f"{span.place}: {guessed[0]!r} coded this clip, but no `coded` row says which time")
    coded_clips = {clip.name: clip for clip in coding.ratings}

    def tally_clip(clip: StoredClip) -> dict[int, Tally]:
        clip = coded_clips.get(clip.name, clip)
        own_times = {STUDY: ALL_TIME, **times.get(clip.name, {})}
        return _tally_clip(clip, coding, sorted(sampled.get(clip.name, ())), own_times)

    tallies: dict[int, Tally] = defaultdict(Tally)
    for of_clip in on_all_cores(tally_clip, _original_clips(results), "estimates"):
        for group, tally in of_clip.items():
            tallies[group].add(tally)
    study = tallies[STUDY]
    _check_same_study(sample[0].file, study.total_s)
    kinds = [kind for kind in coding.kinds if study.spans.get(kind)]
    if not kinds:
        raise GpufaceError(f"the coding times no kind of event in any span of {sample[0].file}")
    if skipped := sum(map(len, sampled.values())) - max(len(study.spans[kind]) for kind in kinds):
        log.warning("Spans that nobody coded: %d. The intervals hold only if chance alone left them out.", skipped)

    estimates = {"All": [study.estimate(kind) for kind in kinds]}
    report.write_table(ESTIMATES, estimates["All"])
    report.print_table(estimates["All"], "Share of all time: as gpuface found it, and corrected, with a 95% interval")
    group_rows = []
    for group, key in enumerate(groups.keys):
        own = [tallies[group].estimate(kind) for kind in kinds]
        titles = titles_beside(groups.titles, own[0])
        group_rows += [dict(zip(titles, key, strict=True)) | row for row in own]
        if len(groups) <= MAX_PLOTTED_GROUPS:
            estimates[", ".join(key) + " "] = own  # the space keeps a group named All apart
    report.write_table(GROUP_ESTIMATES, group_rows)
    report.write_figure(ESTIMATES_PLOT, lambda: _plot_estimates(estimates))


def _tally_clip(
    clip: StoredClip, coding: Coding, sampled: list[tuple[float, float]], times: Mapping[int, Spans]
) -> dict[int, Tally]:
    """Time that gpuface could not see counts as having no event, which the sample corrects like any other error."""
    ours = GpufaceRating(clip)
    middles = ours.middles
    found = {kind: ours.events.get(kind, NO_SPANS).covers(middles) for kind in coding.kinds}
    coded = {kind: coding.frames(clip, kind, middles) for kind in coding.kinds if sampled}
    in_spans = [slice(*np.searchsorted(middles, span)) for span in sampled]

    tallies = {}
    for group, time in times.items():
        seconds = ours.states.duration_s * time.intersection(ours.analysed).covers(middles)
        tally = tallies[group] = Tally(seconds.sum())
        tally.found_s = {kind: seconds @ found[kind] for kind in coding.kinds if kind in ours.watched}
        for kind, marks in coded.items():
            was_shown = coding.was_shown(clip, kind, middles)
            amounts = np.stack([np.ones(len(marks)), np.nan_to_num(marks), np.isnan(marks), found[kind]])  # (4, frame)
            with_coding = (frames for frames in in_spans if seconds[frames].any() and was_shown[frames].any())
            tally.spans[kind] = [(amounts[:, frames] @ seconds[frames]).tolist() for frames in with_coding]
    return tallies


def _check_same_study(sample: Path, total_s: float) -> None:
    """Time that was added after the sample was drawn had no chance of being in it."""
    try:
        drawn_from_s = float(json.loads(_record_of(sample).read_bytes())["analysed_s"])
    except (OSError, ValueError, KeyError, TypeError):  # a sample that was drawn some other way
        return
    if abs(total_s - drawn_from_s) > MAX_DRIFT * total_s + 1:
        raise GpufaceError(
            f"{sample} was drawn from {drawn_from_s:,.0f} s, but the folder now holds {total_s:,.0f} s: "
            "draw again with the same seed, which keeps what it can of the sample, and code the new spans"
        )


def _plot_estimates(estimates: dict[str, list[Row]]) -> "Figure":
    """A panel for each kind, with the whole study and then each group."""
    from gpuface.study.figures import label_places, literal, new_panels

    by_kind = list(zip(*estimates.values(), strict=True))
    figure, panels = new_panels(len(by_kind), across=3 if len(estimates) <= 3 else 2)
    for axes, rows in zip(panels, by_kind, strict=True):
        found, share, low, high = 100 * np.array([[row[name] for name in PLOTTED] for row in rows]).T
        places = np.arange(len(rows))
        axes.vlines(places, low, high, color="#222222")
        axes.plot(places, share, "o", color="#222222", clip_on=False, label="corrected, with its 95% interval")
        axes.plot(places + 0.15, found, "x", color="#d55e00", clip_on=False, label="as gpuface found it")
        label_places(axes, list(estimates), [f"{row['spans']:,} spans" for row in rows])
        axes.set(title=literal(rows[0]["kind"]), ylabel="% of time", ylim=(0, None))
    figure.legend(handles=panels[0].lines, loc="outside lower center", ncols=2, frameon=False)
    return figure
