"""`gpuface evaluate` on coded spans: compares gpuface with each coder, and the coders with each other."""

import itertools
import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpuface.behaviour.states import BLINK, EYES_OFF_ROAD, LONG_CLOSURE
from gpuface.core.errors import GpufaceError, printable
from gpuface.core.progress import progress
from gpuface.sheets.sheet import Sheet
from gpuface.store.folder import ResultFolder
from gpuface.study.coding.files import BUILT_IN, EYES_SHUT, ROAD, UNSEEN, path_of, read_coding
from gpuface.study.coding.ratings import EYES_OFF_ROAD_S, GPUFACE, Coding, GpufaceRating, Rating
from gpuface.study.coding.sampling import ESTIMATE_FILES, read_groups, read_sample, report_estimates
from gpuface.study.coding.statistics import BlandAltman, Estimate, count_frames, kappa_of_drivers, ratio, success_rate
from gpuface.study.epochs import drivers_of
from gpuface.study.outputs import Report, Row
from gpuface.study.spans import Spans, match_events

OUTCOMES = FOUND, MISSED, FALSE = "found", "missed", "false"
NO_ZONE = "off_road"
MAX_STRETCH_S = 60  # longer coded time is cut up, to give a Bland-Altman plot its points
EDGE_S = 0.002  # ELAN rounds times to milliseconds
# The kinds from which a coder's value of each measure comes: the first choice that was coded in full.
MEASURED_FROM: dict[str, list[tuple[str, ...]]] = {
    EYES_OFF_ROAD_S: [(EYES_OFF_ROAD,)],
    "perclos": [(EYES_SHUT,), (BLINK, LONG_CLOSURE)],
    "perclos_slow": [(LONG_CLOSURE,)],
}

TABLES = [f"validation-{name}.csv" for name in ("events", "matches", "zones", "measures", "stretches")]
EVENTS, MATCHES, ZONES, MEASURES, STRETCHES = TABLES
PLOT = "validation.png"
SCORES = ("precision", "recall", "kappa")
PRINTED_COLUMNS = ("kind", "coded_s", "drivers", *OUTCOMES, *SCORES, "onset_error_s", "offset_error_s")
# Each measure's title and unit, and the factor that gives that unit.
PANELS = {
    EYES_OFF_ROAD_S: ("Eyes-off-road time", "s", 1),
    "perclos": ("PERCLOS", "%", 100),
    "perclos_slow": ("PERCLOS without blinks", "%", 100),
}
MAX_PLOTTED_PAIRS = 10  # of raters; the tables hold the rest

log = logging.getLogger(__name__)


def score_coding(
    results: ResultFolder,
    files: Sequence[Sheet | Path],
    output: Path,
    names: Mapping[str, str],
    sample_path: Path | None,
    groups_path: Path | None,
    by: Sequence[str],
) -> str:
    """Report agreement, and with a sample the corrected shares. Return the text to print."""
    inputs = [*map(path_of, files), *filter(None, [sample_path, groups_path])]
    report = Report(output, (*TABLES, PLOT, *ESTIMATE_FILES), inputs)
    spans = read_coding(files, results, names)
    sample = read_sample(sample_path, results)
    groups, times = read_groups(groups_path, by, results)
    coding = Coding(spans, sample)

    comparisons = _compare_all(coding)
    if sample:
        report_estimates(report, results, coding, sample, groups, times)
    elif not comparisons:
        raise GpufaceError("the coding names no kind of event that gpuface looked for, in any time that was analysed")
    _report_agreement(report, comparisons)
    return report.finish()


class EventPair(NamedTuple):
    """A missed event has no times from the rater, and a false one none from the reference."""

    clip: str
    outcome: str
    reference_start_s: float | None = None
    reference_end_s: float | None = None
    start_s: float | None = None
    end_s: float | None = None
    onset_error_s: float | None = None
    offset_error_s: float | None = None


class MeasurePair(NamedTuple):
    """A value is NaN where the rater saw too little."""

    clip: str
    start_s: float
    end_s: float
    reference_value: float
    value: float


@dataclass
class KindTally:
    """How two raters agree on one kind. The counts are kept by driver, as intervals need them."""

    events: list[EventPair] = field(default_factory=list)
    outcomes: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    frames: dict[str, np.ndarray] = field(default_factory=lambda: defaultdict(lambda: np.zeros(4, int)))
    coded_s: float = 0.0
    seen_s: float = 0.0  # the part of it that the rater could see


class Comparison:
    """One rater against a reference, gathered clip by clip over the time that both watched."""

    def __init__(self, rater: str, reference: str) -> None:
        self.rater = rater
        self.reference = reference
        self.kinds: dict[str, KindTally] = defaultdict(KindTally)
        self.zone_seconds: dict[tuple[str, str], float] = defaultdict(float)  # by the reference's zone and the rater's
        self.measures: dict[str, list[MeasurePair]] = defaultdict(list)

    def add_clip(self, driver: str, ours: GpufaceRating, rater: Rating, reference: Rating) -> None:
        """`ours` gives the clip's frames, whoever the two raters are."""
        clip, middles, durations = ours.clip.name, ours.middles, ours.states.duration_s
        timed = {}
        for kind in filter(rater.watched.__contains__, reference.watched):
            time = reference.watched[kind].intersection(rater.watched[kind]).intersection(ours.analysed)
            if not len(time):
                continue
            counted = time.covers(middles)
            tally = self.kinds[kind]
            pairs = list(_pair_events(clip, kind, rater, reference, time))
            tally.events += pairs
            tally.outcomes[driver].update(pair.outcome for pair in pairs)
            tally.coded_s += durations[counted].sum()
            tally.seen_s += durations[counted & rater.seen(kind)].sum()
            if kind in reference.points | rater.points:
                continue
            timed[kind] = time
            marked = (rating.events[kind].covers(middles[counted]) for rating in (reference, rater))
            tally.frames[driver] += count_frames(*marked)
            if kind == EYES_OFF_ROAD:
                zones = (_zones(rating, middles)[counted] for rating in (reference, rater))
                for reference_zone, zone, duration in zip(*zones, durations[counted].tolist(), strict=True):
                    self.zone_seconds[reference_zone, zone] += duration

        for measure, choices in MEASURED_FROM.items():
            if kinds := next((kinds for kinds in choices if timed.keys() >= set(kinds)), None):
                stretches = timed[kinds[0]].intersection(timed[kinds[-1]]).in_pieces(MAX_STRETCH_S)
                values = [rating.measure(measure, kinds, stretches) for rating in (reference, rater)]
                rows = np.stack([stretches.starts, stretches.ends, *values], axis=1).tolist()
                self.measures[measure] += [MeasurePair(clip, *row) for row in rows]


def _compare_all(coding: Coding) -> list[Comparison]:
    """A comparison for each two raters who watched some time for the same kind. Those of gpuface come first."""
    comparisons: dict[tuple[str, str], Comparison] = {}
    drivers = drivers_of(coding.ratings)
    looked_for: set[str] = set()
    for clip, coders in progress(coding.ratings.items(), "clips"):
        ours = GpufaceRating(clip, coding.zones)
        coding.check_clock(ours)
        looked_for.update(ours.watched)
        for reference, rater in itertools.combinations([*coders, ours], 2):
            names = (rater.rater, reference.rater)
            comparisons.setdefault(names, Comparison(*names)).add_clip(drivers[clip], ours, rater, reference)

    if unknown := printable(", ".join(kind for kind in coding.kinds if kind not in looked_for)):
        advice = "A config's [coding] maps your names to its kinds."
        log.warning("Not scored, as gpuface did not look for them: %s. %s", unknown[:500], advice)
    coding.warn_of_guesses(looked_for)
    with_time = [comparison for comparison in comparisons.values() if comparison.kinds]
    return sorted(with_time, key=lambda pair: (pair.rater != GPUFACE, pair.reference, pair.rater))


def _zones(rater: Rating, frame_middles: np.ndarray) -> np.ndarray:
    zones = rater.events[EYES_OFF_ROAD].labels_at(frame_middles, elsewhere=ROAD)
    zones[zones == ""] = NO_ZONE
    zones[(zones == ROAD) & ~rater.seen(EYES_OFF_ROAD)] = UNSEEN
    return zones


def _pair_events(clip: str, kind: str, rater: Rating, reference: Rating, time: Spans) -> Iterator[EventPair]:
    """Pair the events of which any part lies in `time`."""
    time = time[time.durations > 2 * EDGE_S]
    inside = Spans.between(time.starts + EDGE_S, time.ends - EDGE_S)
    true_events = reference.events[kind][reference.events[kind].touches(inside)]
    rated_events = rater.events[kind][rater.events[kind].touches(inside)]
    # A span that ends where the coding ends was cut there, unless the coding was taken to end with that span.
    edges_are_true = kind in reference.guessed
    is_timed = kind not in reference.points | rater.points
    has_onset = is_timed & (edges_are_true | inside.covers(true_events.starts))
    has_offset = is_timed & (edges_are_true | inside.covers(true_events.ends))

    unmatched = dict(enumerate(rated_events.pairs()))
    partners = dict(match_events(true_events, rated_events))
    for i, (true_start, true_end) in enumerate(true_events.pairs()):
        if i in partners:
            start, end = unmatched.pop(partners[i])
            onset_error = start - true_start if has_onset[i] else None
            offset_error = end - true_end if has_offset[i] else None
            yield EventPair(clip, FOUND, true_start, true_end, start, end, onset_error, offset_error)
        else:
            yield EventPair(clip, MISSED, true_start, true_end)
    for start, end in unmatched.values():
        yield EventPair(clip, FALSE, start_s=start, end_s=end)


def _report_agreement(report: Report, comparisons: list[Comparison]) -> None:
    # Rows and columns have the same zones, so that agreement lies on the diagonal.
    named = {zone for comparison in comparisons for both in comparison.zone_seconds for zone in both}
    zones = sorted(named, key=lambda zone: (zone != ROAD, zone == UNSEEN, zone))
    tables: dict[str, list[Row]] = {name: [] for name in TABLES}
    for comparison in comparisons:
        own = _tables(comparison, zones)
        for name, rows in own.items():
            tables[name] += [{"rater": comparison.rater, "reference": comparison.reference} | row for row in rows]
        title = f"{comparison.rater!r} against {comparison.reference!r}, with 95% intervals over drivers"
        report.print_table(list(map(_printed, own[EVENTS])), title, decimals=3)
        report.print_table(own[MEASURES], decimals=3)
        report.print_table(own[ZONES], f"Seconds by the zone that {comparison.rater!r} gave", decimals=1)
    for name, rows in tables.items():
        report.write_table(name, rows)
    if with_measures := [comparison for comparison in comparisons if comparison.measures]:
        _plot_bland_altman(report, with_measures[:MAX_PLOTTED_PAIRS])


def _tables(comparison: Comparison, zones: list[str]) -> dict[str, list[Row]]:
    kinds = sorted(comparison.kinds, key=lambda kind: ((*BUILT_IN, kind).index(kind), kind))
    tallies, measures, seconds = comparison.kinds, comparison.measures, comparison.zone_seconds
    return {
        EVENTS: [{"kind": kind} | _event_scores(tallies[kind]) for kind in kinds],
        MATCHES: [{"kind": kind} | pair._asdict() for kind in kinds for pair in tallies[kind].events],
        ZONES: [
            {"reference_zone": true_zone} | {f"{zone}_s": seconds.get((true_zone, zone), 0.0) for zone in zones}
            for true_zone in sorted({true_zone for true_zone, _ in seconds}, key=zones.index)
        ],
        MEASURES: [{"measure": name} | _measure_scores(pairs) for name, pairs in measures.items()],
        STRETCHES: [{"measure": name} | pair._asdict() for name, pairs in measures.items() for pair in pairs],
    }


def _event_scores(tally: KindTally) -> Row:
    found, missed, false = (np.array([driver[outcome] for driver in tally.outcomes.values()]) for outcome in OUTCOMES)
    kappa = kappa_of_drivers(np.stack(list(tally.frames.values()))) if tally.frames else Estimate()
    estimates = dict(zip(SCORES, (success_rate(found, false), success_rate(found, missed), kappa), strict=True))
    scores: Row = {"coded_s": tally.coded_s, "seen_share": float(ratio(tally.seen_s, tally.coded_s))}
    scores |= {FOUND: found.sum(), MISSED: missed.sum(), FALSE: false.sum()}
    scores |= {name: estimate.value for name, estimate in estimates.items()}

    onsets = [pair.onset_error_s for pair in tally.events if pair.onset_error_s is not None]
    offsets = [pair.offset_error_s for pair in tally.events if pair.offset_error_s is not None]
    for edge, errors in (("onset", onsets), ("offset", offsets)):
        scores[f"{edge}_error_s"] = float(np.mean(errors)) if errors else None
        scores[f"{edge}_absolute_error_s"] = float(np.mean(np.abs(errors))) if errors else None
    scores["drivers"] = len(tally.outcomes)
    for name, estimate in estimates.items():
        scores |= {f"{name}_low": estimate.low, f"{name}_high": estimate.high}
    return scores


def _printed(scores: Row) -> Row:
    row = {name: scores[name] for name in PRINTED_COLUMNS}
    for name in SCORES:
        if np.isfinite(scores[name]):
            row[name] = f"{scores[name]:.2f} ({scores[f'{name}_low']:.2f} to {scores[f'{name}_high']:.2f})"
    return row


def _measure_scores(pairs: list[MeasurePair]) -> Row:
    differences = np.array([pair.value - pair.reference_value for pair in pairs])
    known = differences[np.isfinite(differences)]
    return {"stretches": len(known), "empty": len(pairs) - len(known)} | BlandAltman.of(known)._asdict()


def _plot_bland_altman(report: Report, comparisons: list[Comparison]) -> None:
    """A row of panels for each two raters, and a column for each measure."""
    from gpuface.study.figures import literal, new_figure

    measures = [name for name in PANELS if any(name in comparison.measures for comparison in comparisons)]
    figure = new_figure(max(4.4 * len(measures), 6), 3.5 * len(comparisons) + 0.3)
    grid = figure.subplots(len(comparisons), len(measures), sharey="col", squeeze=False, gridspec_kw={"hspace": 0.08})
    for axes, (comparison, measure) in zip(grid.flat, itertools.product(comparisons, measures), strict=True):
        title, unit, factor = PANELS[measure]
        pairs = [(pair.reference_value, pair.value) for pair in comparison.measures.get(measure, ())]
        reference_values, values = factor * np.reshape(pairs, (-1, 2)).T
        differences = values - reference_values
        bias, lower, upper = BlandAltman.of(differences[np.isfinite(differences)])
        axes.axhline(0, color="lightgray", linewidth=1)
        axes.plot((values + reference_values) / 2, differences, "o", markersize=4, alpha=0.6)
        for height, style in ((bias, "-"), (lower, "--"), (upper, "--")):
            if height is not None:
                axes.axhline(height, color="#222222", linestyle=style, linewidth=1)
        if lower is not None:
            title += f"\nbias {bias:.2f}, limits {lower:.2f} to {upper:.2f}".replace(" -", " −")
        difference = f"{literal(comparison.rater, 15)} − {literal(comparison.reference, 15)}"
        axes.set(title=title, xlabel=f"Mean of the two, {unit}", ylabel=f"{difference}, {unit}")
        axes.margins(0.1)
    figure.supxlabel("A dot for each coded stretch. Lines: the bias, and its limits of agreement.", fontsize="medium")
    report.write_figure(PLOT, figure)
