"""The cost and error of `run --epochs` beside a whole run.

    python -m bench.epochs run TRIPS          long videos, as from ffmpeg -stream_loop 59 -i trip.mp4 -c copy
    python -m bench.epochs simulate RESULTS   result folders, of whose frame tables two-hour trips are made up

A simulation decodes nothing: it keeps the rows that `--epochs` would analyse.
An epoch's error is that of its worst share.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd

from gpuface.batch.inputs import EPOCH_MARGIN_S
from gpuface.behaviour.findings import Findings, find
from gpuface.behaviour.measures import measures_of, span_totals
from gpuface.core.columns import Columns
from gpuface.core.event_settings import EventSettings
from gpuface.engine.parts import burst_in, plan_spans
from gpuface.store.tables import read_signals
from gpuface.video import open_video

SHARES = "share|perclos|p80"
CLOSE, FAR = 0.03, 0.15  # errors of a share
TRIP_S, KEY_FRAME_EVERY_S = 7200, 10
KINDS = ("looped", "shuffled", "drifting", "distracted", "knocked", "swapped")
SETTINGS = EventSettings()


def random_starts(duration_s: float, share: float, epoch_s: float, random: np.random.Generator) -> np.ndarray:
    places = int(duration_s / epoch_s) - 1
    return np.sort(epoch_s * (random.choice(places, round(share * places), replace=False) + random.random())).round(1)


def cpu_seconds(*arguments: object) -> float:
    before = os.times()
    subprocess.run([sys.executable, "-m", "gpuface", *map(str, arguments)], check=True, capture_output=True)
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def run(trips: Path, share: float, lengths_s: list[float], folder: Path) -> None:
    whole_s = cpu_seconds("run", trips, "-o", folder / "whole", "--workers", 1)
    print(f"whole trips: {whole_s:.1f} CPU s", flush=True)
    for epoch_s in lengths_s:
        sheet, output, rows = folder / "epochs.csv", folder / f"epochs{epoch_s}", []
        for path in sorted(trips.iterdir()):
            with open_video(path) as video:
                starts = random_starts(video.measure_duration(), share, epoch_s, np.random.default_rng(0))
            rows += [(path.name, start_s, start_s + epoch_s) for start_s in starts]
        pd.DataFrame(rows, columns=["clip", "start_s", "end_s"]).to_csv(sheet, index=False)
        cost_s = cpu_seconds("run", trips, "-o", output, "--workers", 1, "--epochs", sheet)
        measures = []
        for results in (folder / "whole", output):
            cpu_seconds("epochs", results, sheet, "-o", results / "measures.csv")
            measures.append(pd.read_csv(results / "measures.csv", index_col="clip").filter(regex=SHARES))
        error = (measures[1] - measures[0]).abs().max(axis=1)
        by_trip = error.groupby("clip").agg(["mean", "max", lambda errors: (errors <= CLOSE).mean()])
        by_trip.columns = ["mean error", "worst", f"within {CLOSE}"]
        by_trip["flags"] = pd.read_csv(output / "summary.csv", index_col="clip")["flags"]
        print(f"\n{len(error)} epochs of {epoch_s:g} s: {cost_s:.1f} CPU s, {whole_s / cost_s:.1f} times cheaper")
        print(by_trip.round(3).to_string(), flush=True)


def lengthened(table: Columns, random: np.random.Generator | None) -> Columns:
    """Two hours of a table: looped, or with `random`, in random pieces of 3 to 20 s."""
    count, step_s = len(table["time_s"]), np.median(np.diff(table["time_s"]))
    rows = np.arange(round(TRIP_S / step_s))
    times = rows * step_s
    if random:
        piece = np.searchsorted(random.uniform(3, 20, TRIP_S).cumsum(), times)
        rows = rows + random.integers(count, size=TRIP_S)[piece]
    return {name: values[rows % count] for name, values in table.items()} | {"time_s": times}


def made_up_trip(kind: str, table: Columns, other: Columns, epochs: np.ndarray, random: np.random.Generator) -> Columns:
    """`epochs` is (2, E): starts and ends. The `other` driver takes over part way through a swapped trip."""
    trip = lengthened(table, None if kind == "looped" else random)
    times, change_s = trip["time_s"], random.uniform(0.15, 0.85) * TRIP_S
    turn = np.zeros((2, 1))  # yaw and pitch that are added to the head and the gaze
    if kind == "drifting":
        turn = [np.interp(times, np.linspace(0, TRIP_S, 61), wander) for wander in random.normal(0, 2, (2, 61))]
    elif kind == "distracted":  # for 70% of each epoch
        in_epoch = np.searchsorted(epochs[0], times) > np.searchsorted(epochs[1], times)
        turn = np.outer([random.choice([-18, 18]), random.choice([0, 12])], in_epoch & (times % 4 < 2.8))
    elif kind == "knocked":
        bearing = random.uniform(0, 2 * np.pi)
        turn = np.outer([np.cos(bearing), np.sin(bearing)], random.uniform(12, 25) * (times > change_s))
    elif kind == "swapped":
        later = lengthened(other, random)
        trip = {name: np.r_[trip[name][times < change_s], later[name][later["time_s"] > change_s]] for name in trip}
    for prefix, (angle, degrees) in itertools.product(("", "gaze_"), zip(("yaw", "pitch"), turn, strict=True)):
        trip[prefix + angle] = (trip[prefix + angle] + degrees).astype(np.float32)
    return trip


def find_in_sample(trip: Columns, epochs: np.ndarray) -> Findings:
    spans = [(max(start_s - EPOCH_MARGIN_S, 0), end_s + EPOCH_MARGIN_S) for start_s, end_s in epochs.T]
    video = SimpleNamespace(key_frame_before=lambda time_s: time_s - time_s % KEY_FRAME_EVERY_S)
    kept, in_burst = np.zeros((2, len(trip["time_s"])), bool)
    for planned in plan_spans(spans, TRIP_S):
        part = burst_in(planned, video) if planned.calibration_only else planned
        rows = slice(*np.searchsorted(trip["time_s"], (part.start_s, part.stop_s)))
        kept[rows], in_burst[rows] = True, part.calibration_only
    return find({name: values[kept] for name, values in (trip | {"calibration_only": in_burst}).items()}, SETTINGS)


def shares_in(found: Findings, epochs: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(measures_of(span_totals(found.states, found.events, *epochs, SETTINGS))).filter(regex=SHARES)


def simulate(folders: list[Path], share: float, lengths_s: list[float], seed: int) -> None:
    tables = [read_signals(path) for folder in folders for path in sorted(folder.rglob("*.frames.parquet"))]
    random, rows = np.random.default_rng(seed), []
    for number, kind, epoch_s in itertools.product(range(len(tables)), KINDS, lengths_s):
        epochs = random_starts(TRIP_S, share, epoch_s, random) + np.array([[0], [epoch_s]])
        trip = made_up_trip(kind, tables[number], tables[number - 1], epochs, random)
        whole, sampled = find(trip, SETTINGS), find_in_sample(trip, epochs)
        error = shares_in(sampled, epochs) - shares_in(whole, epochs)
        worst = error.abs().max(axis=1)
        rows.append(
            {"kind": kind, "epoch_s": epoch_s, "weak_sample": "weak_sample" in sampled.flags, "trips": 1}
            | {"error": worst.mean(), f"within {CLOSE}": (worst <= CLOSE).mean(), f"over {FAR}": (worst > FAR).mean()}
            | {"off-road bias": error.eyes_off_road_share.mean()}
            | {"false stretch": len(whole.stretches) == 1 < len(sampled.stretches)}
            | {"missed stretch": len(sampled.stretches) == 1 < len(whole.stretches)}
        )
    trips = pd.DataFrame(rows)
    summing = dict.fromkeys(trips.columns[4:], "mean") | {"trips": "sum"}
    for columns in (["kind"], ["weak_sample", "epoch_s"]):
        print(trips.groupby(columns).agg(summing).round(3).to_string(), end="\n\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("mode", choices=["run", "simulate"])
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--share", type=float, default=0.05, help="of each trip that lies in epochs")
    parser.add_argument("--seconds", type=float, nargs="+", default=[30, 6], help="lengths of an epoch")
    parser.add_argument("--seed", type=int, default=0, help="of a simulation")
    options = parser.parse_args()
    if options.mode == "simulate":
        return simulate(options.folders, options.share, options.seconds, options.seed)
    for trips in options.folders:
        with tempfile.TemporaryDirectory() as temporary:
            run(trips, options.share, options.seconds, Path(temporary))


if __name__ == "__main__":
    main()
