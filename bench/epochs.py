"""The cost and error of `run --epochs` beside a whole run: python -m bench.epochs TRIPS

TRIPS is a folder of long videos. `ffmpeg -stream_loop 59 -i trip.mp4 -c copy long.mp4` makes one of a short trip.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from gpuface.video import open_video


def cpu_seconds(*arguments: object) -> float:
    before = os.times()
    subprocess.run([sys.executable, "-m", "gpuface", *map(str, arguments)], check=True, capture_output=True)
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def random_epochs(trips: Path, share: float, epoch_s: float) -> pd.DataFrame:
    random, rows = np.random.default_rng(0), []
    for path in sorted(trips.iterdir()):
        with open_video(path) as video:
            places = int(video.measure_duration() / epoch_s) - 1
        starts = epoch_s * (random.choice(places, round(share * places), replace=False) + random.random())
        rows += [(path.name, start_s, start_s + epoch_s) for start_s in np.sort(starts).round(1)]
    return pd.DataFrame(rows, columns=["clip", "start_s", "end_s"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trips", type=Path)
    parser.add_argument("--share", type=float, default=0.05, help="of each trip that lies in epochs")
    parser.add_argument("--seconds", type=float, nargs="+", default=[30, 6], help="lengths of an epoch")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        whole_s = cpu_seconds("run", options.trips, "-o", folder / "whole", "--workers", 1)
        print(f"whole trips: {whole_s:.1f} CPU s", flush=True)
        for epoch_s in options.seconds:
            sheet, output = folder / "epochs.csv", folder / f"epochs{epoch_s}"
            random_epochs(options.trips, options.share, epoch_s).to_csv(sheet, index=False)
            cost_s = cpu_seconds("run", options.trips, "-o", output, "--workers", 1, "--epochs", sheet)
            measures = []
            for results in (folder / "whole", output):
                cpu_seconds("epochs", results, sheet, "-o", results / "measures.csv")
                measures.append(
                    pd.read_csv(results / "measures.csv", index_col="clip").filter(regex="share|perclos|p80")
                )
            error = (measures[1] - measures[0]).abs()
            print(f"\n{len(error)} epochs of {epoch_s:g} s: {cost_s:.1f} CPU s, {whole_s / cost_s:.1f} times cheaper")
            print(error.describe(percentiles=[0.95]).T[["count", "mean", "95%", "max"]].round(3))
            print("worst by trip:", error.max(axis=1).groupby("clip").max().round(3).to_dict(), flush=True)


if __name__ == "__main__":
    main()
