"""Draws a random sample of the analysed time, and corrects each kind's share of all time by the coding of it."""

import heapq
import itertools
import json
import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpuface.batch.findings import states_of
from gpuface.core.errors import GpufaceError
from gpuface.core.files import short_hash
from gpuface.core.progress import on_all_cores
from gpuface.core.release import PROVENANCE_SUFFIX
from gpuface.sheets.sheet import read_sheet
from gpuface.store.clip import StoredClip
from gpuface.store.folder import ResultFolder
from gpuface.study.coding.files import CODED, CodedSpan, clips_in
from gpuface.study.coding.ratings import Coding, GpufaceRating, analysed_time
from gpuface.study.coding.statistics import corrected_share
from gpuface.study.epochs import SPAN_COLUMNS, Groups, columns_named, titles_beside
from gpuface.study.outputs import Report, Row, save_rows
from gpuface.study.spans import NO_SPANS, Spans

ESTIMATE_FILES = ("validation-estimates.csv", "validation-groups.csv", "validation-estimates.png")
ESTIMATES, GROUP_ESTIMATES, PLOT = ESTIMATE_FILES
MAX_DRIFT = 0.001  # of the analysed time, between drawing a sample and using it
MAX_PLOTTED_GROUPS = 20
SHARES = ("gpuface_share", "share", "low", "high")
ALL_TIME = Spans.of([(-np.inf, np.inf)])
STUDY = -1  # the number of the group that holds all the time

log = logging.getLogger(__name__)

GroupTimes = Mapping[int, Spans]  # each group's time in one clip


def write_sample(results: ResultFolder, output: Path, count: int, seconds: float, seed: int) -> str:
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
    for clip_s, rows in on_all_cores(draw, _original_clips(results), "sample"):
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


def read_sample(path: Path | None, results: ResultFolder) -> list[CodedSpan]:
    """The sample's spans, as rows that say that this time was coded."""
    if path is None:
        return []
    sheet = read_sheet(path, SPAN_COLUMNS)
    rows = zip(clips_in(sheet, results), *(times.tolist() for times in sheet.spans()), sheet.lines, strict=True)
    return [CodedSpan(clip, "", CODED, "", start, end, path, f"line {line}") for clip, start, end, line in rows]


def read_groups(path: Path | None, by: Sequence[str], results: ResultFolder) -> tuple[Groups, dict[str, GroupTimes]]:
    """The groups of a sheet of epochs or of whole clips, and their times by the name of each original clip."""
    if path is None:
        return Groups.of({}), {}
    sheet = read_sheet(path, ["clip"], ["start_s", "end_s"])
    groups = Groups.of({sheet.titles[name]: sheet.text(name) for name in columns_named(sheet, by)})
    if ("start_s" in sheet) != ("end_s" in sheet):
        raise GpufaceError(f"{path} needs both start_s and end_s, or neither for whole clips")
    starts, ends = sheet.spans() if "start_s" in sheet else np.tile([[-np.inf], [np.inf]], len(sheet))
    copy_of = cache(results.copy_of)
    rows: dict[str, dict[int, list[tuple[float, float]]]] = defaultdict(lambda: defaultdict(list))
    for clip, group, start, end in zip(clips_in(sheet, results), groups.of_row.tolist(), starts, ends, strict=True):
        rows[copy_of(clip) or clip.name][group].append((start, end))
    return groups, {name: {group: Spans.of(spans) for group, spans in own.items()} for name, own in rows.items()}


class Tally(NamedTuple):
    """One group's time in one clip, and by kind what gpuface found in it and what the sample shows of it."""

    total_s: float
    found_s: dict[str, float]  # only the kinds that gpuface looked for
    spans: dict[str, list[list[float]]]  # rows as `corrected_share` takes them


def report_estimates(
    report: Report,
    results: ResultFolder,
    coding: Coding,
    sample: list[CodedSpan],
    groups: Groups,
    times: Mapping[str, GroupTimes],
) -> None:
    sampled: dict[str, set[tuple[float, float]]] = defaultdict(set)
    for span in sample:
        sampled[span.clip.name].add((span.start_s, span.end_s))
        if guessed := [coder.rater for coder in coding.ratings.get(span.clip, ()) if coder.guessed]:
            raise GpufaceError(f"{span.place}: {guessed[0]!r} coded this clip, but no `coded` row says which time")

    def tally_clip(clip: StoredClip) -> dict[int, Tally]:
        own_times = {STUDY: ALL_TIME, **times.get(clip.name, {})}
        return _tally_clip(clip, coding, sorted(sampled.get(clip.name, ())), own_times)

    tallies: dict[int, list[Tally]] = defaultdict(list)
    for of_clip in on_all_cores(tally_clip, _original_clips(results), "estimates"):
        for group, tally in of_clip.items():
            tallies[group].append(tally)
    _check_same_study(sample[0].file, sum(tally.total_s for tally in tallies[STUDY]))
    of_study = [row for kind in coding.kinds if (row := _estimate(kind, tallies[STUDY]))["spans"]]
    if not of_study:
        raise GpufaceError(f"the coding times no kind of event in any span of {sample[0].file}")
    if skipped := sum(map(len, sampled.values())) - max(row["spans"] for row in of_study):
        log.warning("Spans that nobody coded: %d. The intervals hold only if chance alone left them out.", skipped)
    report.write_table(ESTIMATES, of_study)
    report.print_table(of_study, "Share of all time: as gpuface found it, and corrected, with a 95% interval")

    plotted, group_rows = [("All", of_study)], []
    titles = titles_beside(groups.titles, of_study[0])
    for group, key in enumerate(groups.keys):
        own = [_estimate(row["kind"], tallies[group]) for row in of_study]
        group_rows += [dict(zip(titles, key, strict=True)) | row for row in own]
        if len(groups) <= MAX_PLOTTED_GROUPS:
            plotted.append((", ".join(key), own))
    report.write_table(GROUP_ESTIMATES, group_rows)
    _plot_estimates(report, *zip(*plotted, strict=True))


def _tally_clip(
    clip: StoredClip, coding: Coding, sampled: list[tuple[float, float]], times: GroupTimes
) -> dict[int, Tally]:
    """Time that gpuface could not see counts as having no event, which the sample corrects like any other error."""
    ours = GpufaceRating(clip)
    in_spans = [slice(*np.searchsorted(ours.middles, span)) for span in sampled]
    analysed_s = ours.states.duration_s * ours.analysed.covers(ours.middles)
    found = {kind: ours.events.get(kind, NO_SPANS).covers(ours.middles) for kind in coding.kinds}
    coded = defaultdict(list)  # by kind, for each span that a coder was shown: its frames, and amounts (4, frame)
    for kind, frames in itertools.product(coding.kinds, in_spans):
        marks, was_shown = coding.marks(clip, kind, ours.middles[frames])
        if was_shown.any():
            amounts = np.stack([np.ones(len(marks)), np.nan_to_num(marks), np.isnan(marks), found[kind][frames]])
            coded[kind].append((frames, amounts))

    tallies = {}
    for group, time in times.items():
        seconds = analysed_s * time.covers(ours.middles)
        found_s = {kind: float(seconds @ found[kind]) for kind in coding.kinds if kind in ours.watched}
        spans = {
            kind: [(amounts @ seconds[frames]).tolist() for frames, amounts in own if seconds[frames].any()]
            for kind, own in coded.items()
        }
        tallies[group] = Tally(float(seconds.sum()), found_s, spans)
    return tallies


def _estimate(kind: str, tallies: list[Tally]) -> Row:
    total_s = float(sum(tally.total_s for tally in tallies))
    found_s = [tally.found_s[kind] for tally in tallies if kind in tally.found_s]
    found_share = sum(found_s) / total_s if found_s and total_s else np.nan
    spans = np.reshape([row for tally in tallies for row in tally.spans.get(kind, ())], (-1, 4))
    estimate = corrected_share(spans, np.nan_to_num(found_share), total_s)
    sampled_s, _, unknown_s, _ = spans.sum(axis=0)
    row = {"kind": kind} | dict(zip(SHARES, (found_share, *estimate), strict=True))
    return row | {"spans": len(spans), "coded_s": sampled_s - unknown_s, "analysed_s": total_s}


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


def _plot_estimates(report: Report, names: Sequence[str], estimates: Sequence[list[Row]]) -> None:
    """A panel for each kind, with the whole study and then each group."""
    from gpuface.study.figures import label_places, literal, new_panels

    by_kind = list(zip(*estimates, strict=True))
    figure, panels = new_panels(len(by_kind), across=3 if len(estimates) <= 3 else 2)
    for axes, rows in zip(panels, by_kind, strict=True):
        found, share, low, high = 100 * np.array([[row[name] for name in SHARES] for row in rows]).T
        places = np.arange(len(rows))
        axes.vlines(places, low, high, color="#222222")
        axes.plot(places, share, "o", color="#222222", clip_on=False, label="corrected, with its 95% interval")
        axes.plot(places + 0.15, found, "x", color="#d55e00", clip_on=False, label="as gpuface found it")
        label_places(axes, names, [f"{row['spans']:,} spans" for row in rows])
        axes.set(title=literal(rows[0]["kind"]), ylabel="% of time", ylim=(0, None))
    figure.legend(handles=panels[0].lines, loc="outside lower center", ncols=2, frameon=False)
    report.write_figure(PLOT, figure)
