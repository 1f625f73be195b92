"""`gpuface evaluate`: tells coded spans from labelled frames, and writes the tables and plots of agreement.

Compares gpuface with each coder, and the coders with each other, over the time that both watched.
"""

import itertools
import logging
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpuface.behaviour.states import BLINK, EYES_OFF_ROAD, LONG_CLOSURE
from gpuface.core.errors import GpufaceError, printable
from gpuface.core.progress import progress
from gpuface.sheets.sheet import Sheet
from gpuface.store.folder import ResultFolder
from gpuface.study.coding import sampling
from gpuface.study.coding.files import BUILT_IN, ELAN_SUFFIX, EYES_SHUT, ROAD, UNSEEN, read_any_sheet, read_coding
from gpuface.study.coding.labels import LABEL_COLUMNS, pair_frames, pair_pictures, report_labels
from gpuface.study.coding.ratings import EYES_OFF_ROAD_S, GPUFACE, Coding, GpufaceRating, Rating
from gpuface.study.coding.statistics import (
    BlandAltman,
    Estimate,
    Spans,
    count_frames,
    kappa_of_drivers,
    match_events,
    ratio,
    success_rate,
)
from gpuface.study.epochs import drivers_of
from gpuface.study.outputs import Report, Row

FOUND, MISSED, FALSE = "found", "missed", "false"
NO_ZONE = "off_road"
MAX_STRETCH_S = 60  # longer coded time is cut up, to give a Bland-Altman plot its points
EDGE_S = 0.002  # ELAN rounds times to milliseconds
# The kinds from which a coder's value of each measure comes: the first choice that was coded in full.
MEASURED_FROM: dict[str, list[tuple[str, ...]]] = {
    EYES_OFF_ROAD_S: [(EYES_OFF_ROAD,)],
    "perclos": [(EYES_SHUT,), (BLINK, LONG_CLOSURE)],
    "perclos_slow": [(LONG_CLOSURE,)],
}

log = logging.getLogger(__name__)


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
    """One rater against a reference, gathered clip by clip."""

    def __init__(self, rater: str, reference: str) -> None:
        self.rater = rater
        self.reference = reference
        self.kinds: dict[str, KindTally] = defaultdict(KindTally)
        self.zone_seconds: dict[str, Counter[str]] = defaultdict(Counter)  # by the reference's zone, then the rater's
        self.measures: dict[str, list[MeasurePair]] = defaultdict(list)

    def add_clip(self, clip: str, driver: str, ours: GpufaceRating, rater: Rating, reference: Rating) -> None:
        """`ours` gives the clip's frames, whoever the two raters are."""
        middles, durations = ours.middles, ours.states.duration_s
        timed = {}
        for kind in filter(rater.watched.__contains__, reference.watched):
            time = reference.watched[kind].intersection(rater.watched[kind]).intersection(ours.analysed)
            if not len(time):
                continue
            counted = time.covers(middles)
            tally = self.kinds[kind]
            pairs = _pair_events(clip, kind, rater, reference, time)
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
                    self.zone_seconds[reference_zone][zone] += duration

        for measure, choices in MEASURED_FROM.items():
            if kinds := next((kinds for kinds in choices if timed.keys() >= set(kinds)), None):
                stretches = timed[kinds[0]].intersection(timed[kinds[-1]]).in_pieces(MAX_STRETCH_S)
                values = [rating.measure(measure, kinds, stretches) for rating in (reference, rater)]
                rows = np.stack([stretches.starts, stretches.ends, *values], axis=1).tolist()
                self.measures[measure] += [MeasurePair(clip, *row) for row in rows]


def compare_all(coding: Coding) -> list[Comparison]:
    """A comparison for each two raters who watched some time for the same kind. Those of gpuface come first."""
    comparisons: dict[tuple[str, str], Comparison] = {}
    drivers = drivers_of(coding.ratings)
    looked_for: set[str] = set()
    for clip, coders in progress(list(coding.ratings.items()), "clips"):
        ours = coding.gpuface_rating(clip)
        looked_for.update(ours.watched)
        for reference, rater in itertools.combinations([*coders, ours], 2):
            names = (rater.rater, reference.rater)
            comparisons.setdefault(names, Comparison(*names)).add_clip(clip.name, drivers[clip], ours, rater, reference)

    if unknown := [kind for kind in coding.kinds if kind not in looked_for]:
        log.warning(
            "Not scored, as gpuface did not look for them: %s. A config's [coding] maps your names to its kinds.",
            printable(", ".join(unknown))[:500],
        )
    coding.warn_of_guesses(looked_for)
    with_time = [comparison for comparison in comparisons.values() if comparison.kinds]
    return sorted(with_time, key=lambda pair: (pair.rater != GPUFACE, pair.reference, pair.rater))


def _zones(rater: Rating, frame_middles: np.ndarray) -> np.ndarray:
    zones = rater.events[EYES_OFF_ROAD].labels_at(frame_middles, elsewhere=ROAD)
    zones[zones == ""] = NO_ZONE
    zones[(zones == ROAD) & ~rater.seen(EYES_OFF_ROAD)] = UNSEEN
    return zones


def _pair_events(clip: str, kind: str, rater: Rating, reference: Rating, time: Spans) -> list[EventPair]:
    """Pair the events of which any part lies in `time`."""
    time = time[time.durations > 2 * EDGE_S]
    inside = Spans.unlabelled(time.starts + EDGE_S, time.ends - EDGE_S)
    true_events = reference.events[kind][reference.events[kind].touches(inside)]
    rated_events = rater.events[kind][rater.events[kind].touches(inside)]
    # A span that ends where the coding ends was cut there, unless the coding was taken to end with that span.
    edges_are_true = kind in reference.guessed
    is_timed = kind not in reference.points | rater.points
    has_onset = is_timed & (edges_are_true | inside.covers(true_events.starts))
    has_offset = is_timed & (edges_are_true | inside.covers(true_events.ends))

    true_spans, rated_spans = true_events.pairs(), rated_events.pairs()
    partners = dict(match_events(true_events, rated_events))
    pairs = []
    for i, (true_start, true_end) in enumerate(true_spans):
        if i not in partners:
            pairs.append(EventPair(clip, MISSED, true_start, true_end))
            continue
        start, end = rated_spans[partners[i]]
        onset_error = start - true_start if has_onset[i] else None
        offset_error = end - true_end if has_offset[i] else None
        pairs.append(EventPair(clip, FOUND, true_start, true_end, start, end, onset_error, offset_error))
    matched = set(partners.values())
    for j, (start, end) in enumerate(rated_spans):
        if j not in matched:
            pairs.append(EventPair(clip, FALSE, start_s=start, end_s=end))
    return pairs


if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

EVENTS = "validation-events.csv"
MATCHES = "validation-matches.csv"
ZONES = "validation-zones.csv"
MEASURES = "validation-measures.csv"
STRETCHES = "validation-stretches.csv"
PLOT = "validation.png"
TABLES = (EVENTS, MATCHES, ZONES, MEASURES, STRETCHES)
ESTIMATE_FILES = (sampling.ESTIMATES, sampling.GROUP_ESTIMATES, sampling.ESTIMATES_PLOT)
SCORES = ("precision", "recall", "kappa")
PRINTED_COLUMNS = ("kind", "coded_s", "drivers", "found", "missed", "false", *SCORES, "onset_error_s", "offset_error_s")
PRINTED_DECIMALS = 3
# Each measure's title and unit, and the factor that gives that unit.
PANELS = {
    EYES_OFF_ROAD_S: ("Eyes-off-road time", "s", 1),
    "perclos": ("PERCLOS", "%", 100),
    "perclos_slow": ("PERCLOS without blinks", "%", 100),
}
MAX_PLOTTED_PAIRS = 10  # of raters; the tables hold the rest


def frame_labels(files: Sequence[Path]) -> Sheet | None:
    """The sheet among these files that labels frames or pictures, or None if they all code spans."""
    for path in files:
        if path.suffix.lower() != ELAN_SUFFIX:
            sheet = read_any_sheet(path, LABEL_COLUMNS)
            if ("frame" in sheet or "image" in sheet) and not ("start_s" in sheet and "kind" in sheet):
                if len(files) > 1:
                    raise GpufaceError(f"{path} labels frames, and must be the only file of labels")
                return sheet
    return None


def score_labels(results: Path, sheet: Sheet, output: Path, min_overlap: float, with_steps: bool, device: str) -> str:
    """`results` is the output folder of `gpuface run`, or a table from `gpuface faces`. Returns the text to print."""
    if missing := [name for name in (("clip", "frame") if results.is_dir() else ("image",)) if name not in sheet]:
        present = printable(", ".join(sheet.titles.values()))[:100]
        raise GpufaceError(f"{sheet.path} has no column named {', '.join(missing)}; it has {present}")
    pairs = pair_frames(ResultFolder(results), sheet) if results.is_dir() else pair_pictures(results, sheet)
    return report_labels(output, pairs, sheet.path, min_overlap, with_steps, device)


def score_coding(
    folder: Path,
    files: Sequence[Path],
    output: Path,
    names: Mapping[str, str],
    sample_path: Path | None = None,
    groups_path: Path | None = None,
    by: Sequence[str] = (),
) -> str:
    """Report agreement, and with a sample the corrected shares. Returns the text to print."""
    if not folder.is_dir():
        raise GpufaceError(f"coded spans need the output folder of `gpuface run`, and {folder} is a file")
    results = ResultFolder(folder)
    inputs = [*files, *filter(None, [sample_path, groups_path])]
    report = Report(output, (*TABLES, PLOT, *ESTIMATE_FILES), inputs)
    spans = read_coding(files, results, names)
    sample = sampling.read_sample(sample_path, results) if sample_path else []
    grouped = sampling.read_groups(groups_path, by, results) if groups_path else None
    coding = Coding(spans, sample)

    comparisons = compare_all(coding)
    if sample:
        sampling.report_estimates(report, results, coding, sample, grouped)
    elif not comparisons:
        raise GpufaceError("the coding names no kind of event that gpuface looked for, in any time that was analysed")
    report_agreement(report, comparisons)
    return report.finish()


def report_agreement(report: Report, comparisons: list[Comparison]) -> None:
    zones = _zone_names(comparisons)
    tables: dict[str, list[Row]] = {name: [] for name in TABLES}
    for comparison in comparisons:
        own = _tables(comparison, zones)
        for name, rows in own.items():
            tables[name] += [{"rater": comparison.rater, "reference": comparison.reference} | row for row in rows]
        title = f"{comparison.rater!r} against {comparison.reference!r}, with 95% intervals over drivers"
        report.print_table(list(map(_printed, own[EVENTS])), title, PRINTED_DECIMALS)
        report.print_table(own[MEASURES], decimals=PRINTED_DECIMALS)
        report.print_table(own[ZONES], f"Seconds by the zone that {comparison.rater!r} gave", decimals=1)
    for name, rows in tables.items():
        report.write_table(name, rows)
    if tables[MEASURES]:
        report.write_figure(PLOT, lambda: _plot_bland_altman(comparisons))


def _tables(comparison: Comparison, zones: list[str]) -> dict[str, list[Row]]:
    kinds = sorted(comparison.kinds, key=lambda kind: ((*BUILT_IN, kind).index(kind), kind))
    tallies, measures = {kind: comparison.kinds[kind] for kind in kinds}, comparison.measures
    return {
        EVENTS: [{"kind": kind} | _event_scores(tally) for kind, tally in tallies.items()],
        MATCHES: [{"kind": kind} | pair._asdict() for kind, tally in tallies.items() for pair in tally.events],
        ZONES: [_zone_row(comparison, zone, zones) for zone in zones if zone in comparison.zone_seconds],
        MEASURES: [{"measure": name} | _measure_scores(pairs) for name, pairs in measures.items()],
        STRETCHES: [{"measure": name} | pair._asdict() for name, pairs in measures.items() for pair in pairs],
    }


def _event_scores(tally: KindTally) -> Row:
    drivers: list[Counter[str]] = list(tally.outcomes.values())
    found, missed, false = (np.array([driver[outcome] for driver in drivers]) for outcome in (FOUND, MISSED, FALSE))
    kappa = kappa_of_drivers(np.stack(list(tally.frames.values()))) if tally.frames else Estimate()
    estimates = dict(zip(SCORES, (success_rate(found, false), success_rate(found, missed), kappa), strict=True))
    scores: Row = {"coded_s": tally.coded_s, "seen_share": float(ratio(tally.seen_s, tally.coded_s))}
    scores |= {"found": found.sum(), "missed": missed.sum(), "false": false.sum()}
    scores |= {name: estimate.value for name, estimate in estimates.items()}

    onsets = [pair.onset_error_s for pair in tally.events if pair.onset_error_s is not None]
    offsets = [pair.offset_error_s for pair in tally.events if pair.offset_error_s is not None]
    for edge, errors in (("onset", onsets), ("offset", offsets)):
        scores[f"{edge}_error_s"] = float(np.mean(errors)) if errors else None
        scores[f"{edge}_absolute_error_s"] = float(np.mean(np.abs(errors))) if errors else None
    scores["drivers"] = len(drivers)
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


def _zone_names(comparisons: list[Comparison]) -> list[str]:
    """Rows and columns have the same zones, so that agreement lies on the diagonal."""
    names = set()
    for comparison in comparisons:
        for reference_zone, seconds in comparison.zone_seconds.items():
            names |= {reference_zone, *seconds}
    return sorted(names, key=lambda name: (name != ROAD, name == UNSEEN, name))


def _zone_row(comparison: Comparison, reference_zone: str, zones: list[str]) -> Row:
    seconds = comparison.zone_seconds[reference_zone]
    return {"reference_zone": reference_zone} | {f"{zone}_s": float(seconds.get(zone, 0)) for zone in zones}


def _plot_bland_altman(comparisons: list[Comparison]) -> "Figure":
    """A row of panels for each two raters, and a column for each measure."""
    from gpuface.study.figures import literal, new_figure

    shown = [comparison for comparison in comparisons if comparison.measures][:MAX_PLOTTED_PAIRS]
    measures = [name for name in PANELS if any(name in comparison.measures for comparison in shown)]
    figure = new_figure(max(4.4 * len(measures), 6), 3.5 * len(shown) + 0.3)
    grid = figure.subplots(len(shown), len(measures), sharey="col", squeeze=False, gridspec_kw={"hspace": 0.08})
    for row, comparison in zip(grid, shown, strict=True):
        difference = f"{literal(comparison.rater, 15)} − {literal(comparison.reference, 15)}"
        for axes, measure in zip(row, measures, strict=True):
            title, unit, factor = PANELS[measure]
            axes.set(title=title, xlabel=f"Mean of the two, {unit}", ylabel=f"{difference}, {unit}")
            _draw(axes, comparison.measures.get(measure, []), factor)
    figure.supxlabel("A dot for each coded stretch. Lines: the bias, and its limits of agreement.", fontsize="medium")
    return figure


def _draw(axes: "Axes", pairs: list[MeasurePair], factor: float) -> None:
    reference_values = factor * np.array([pair.reference_value for pair in pairs])
    values = factor * np.array([pair.value for pair in pairs])
    differences = values - reference_values
    agreement = BlandAltman.of(differences[np.isfinite(differences)])
    axes.axhline(0, color="lightgray", linewidth=1)
    axes.plot((values + reference_values) / 2, differences, "o", markersize=4, alpha=0.6)
    for height, style in ((agreement.bias, "-"), (agreement.lower_limit, "--"), (agreement.upper_limit, "--")):
        if height is not None:
            axes.axhline(height, color="#222222", linestyle=style, linewidth=1)
    if agreement.lower_limit is not None:
        figures = f"bias {agreement.bias:.2f}, limits {agreement.lower_limit:.2f} to {agreement.upper_limit:.2f}"
        axes.set_title(f"{axes.get_title()}\n{figures}".replace(" -", " −"))
    axes.margins(0.1)
