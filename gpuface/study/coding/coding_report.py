"""The tables of a validation against coded spans."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gpuface.study.coding.agreement import BlandAltman, cohens_kappa, ratio
from gpuface.study.coding.coding import RATED_KINDS, ROAD, UNSEEN
from gpuface.study.coding.comparison import FALSE, FOUND, MISSED, Comparison, KindTally, MeasurePair
from gpuface.study.coding.report import Report, Row

EVENTS = "validation-events.csv"
MATCHES = "validation-matches.csv"
ZONES = "validation-zones.csv"
MEASURES = "validation-measures.csv"
STRETCHES = "validation-stretches.csv"
PLOT = "validation.png"
PRINTED_EVENT_COLUMNS = ("kind", "coded_s", "found", "missed", "false", "precision", "recall", "kappa")
PRINTED_ERRORS = ("onset_error_s", "offset_error_s")
PRINTED_DECIMALS = 3


def write_coding_report(folder: Path, comparisons: list[Comparison], inputs: Sequence[Path]) -> str:
    """Gives the main figures as text."""
    report = Report(folder, (EVENTS, MATCHES, ZONES, MEASURES, STRETCHES, PLOT), inputs)
    zones = _zone_names(comparisons)
    tables: dict[str, list[Row]] = {name: [] for name in (EVENTS, MATCHES, ZONES, MEASURES, STRETCHES)}
    for comparison in comparisons:
        own = _tables(comparison, zones)
        for name, rows in own.items():
            tables[name] += [{"rater": comparison.rater, "reference": comparison.reference} | row for row in rows]
        _print(report, comparison, own)
    for name, rows in tables.items():
        report.write_table(name, rows)
    if tables[MEASURES]:
        from gpuface.study.coding.coding_plot import plot_bland_altman

        report.write_figure(PLOT, plot_bland_altman(comparisons))
    return report.finish()


def _tables(comparison: Comparison, zones: list[str]) -> dict[str, list[Row]]:
    tallies = {kind: comparison.kinds[kind] for kind in RATED_KINDS if kind in comparison.kinds}
    measures = comparison.measures
    return {
        EVENTS: [{"kind": kind} | _event_scores(tally) for kind, tally in tallies.items()],
        MATCHES: [{"kind": kind} | pair._asdict() for kind, tally in tallies.items() for pair in tally.events],
        ZONES: [_zone_row(comparison, zone, zones) for zone in zones if zone in comparison.zone_seconds],
        MEASURES: [{"measure": name} | _measure_scores(pairs) for name, pairs in measures.items()],
        STRETCHES: [{"measure": name} | pair._asdict() for name, pairs in measures.items() for pair in pairs],
    }


def _print(report: Report, comparison: Comparison, tables: dict[str, list[Row]]) -> None:
    events = [{name: row[name] for name in (*PRINTED_EVENT_COLUMNS, *PRINTED_ERRORS)} for row in tables[EVENTS]]
    report.print_table(events, f"{comparison.rater!r} against {comparison.reference!r}", PRINTED_DECIMALS)
    report.print_table(tables[MEASURES], decimals=PRINTED_DECIMALS)
    report.print_table(tables[ZONES], f"Seconds by the zone that {comparison.rater!r} gave", decimals=1)


def _event_scores(tally: KindTally) -> Row:
    outcomes = Counter(pair.outcome for pair in tally.events)
    found, missed, false = outcomes[FOUND], outcomes[MISSED], outcomes[FALSE]
    scores = {
        "coded_s": tally.coded_s,
        "seen_share": ratio(tally.seen_s, tally.coded_s),
        "found": found,
        "missed": missed,
        "false": false,
        "precision": ratio(found, found + false),
        "recall": ratio(found, found + missed),
        "kappa": cohens_kappa(tally.frames),
    }
    onsets = [pair.onset_error_s for pair in tally.events if pair.onset_error_s is not None]
    offsets = [pair.offset_error_s for pair in tally.events if pair.offset_error_s is not None]
    for edge, errors in (("onset", onsets), ("offset", offsets)):
        scores[f"{edge}_error_s"] = float(np.mean(errors)) if errors else None
        scores[f"{edge}_absolute_error_s"] = float(np.mean(np.abs(errors))) if errors else None
    return scores


def _measure_scores(pairs: list[MeasurePair]) -> Row:
    differences = np.array([pair.value - pair.reference_value for pair in pairs])
    known = differences[np.isfinite(differences)]
    return {"stretches": len(known), "empty": len(pairs) - len(known)} | vars(BlandAltman.of(known))


def _zone_names(comparisons: list[Comparison]) -> list[str]:
    """The same for rows and columns, so that agreement lies on the diagonal."""
    names = set()
    for comparison in comparisons:
        for reference_zone, seconds in comparison.zone_seconds.items():
            names |= {reference_zone, *seconds}
    return sorted(names, key=lambda name: (name != ROAD, name == UNSEEN, name))


def _zone_row(comparison: Comparison, reference_zone: str, zones: list[str]) -> Row:
    seconds = comparison.zone_seconds[reference_zone]
    return {"reference_zone": reference_zone} | {f"{zone}_s": float(seconds.get(zone, 0)) for zone in zones}
