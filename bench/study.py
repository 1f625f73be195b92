"""CPU time of the commands that follow `run`, at a usual size and at ten times that: python -m bench.study"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import gpuface
from gpuface.core.release import DEMO_CLIP
from gpuface.store.tables import to_columns
from tests.stored_trips import store

DEMO_S = 20
EPOCHS_A_TRIP = 100
EPOCH_S = 6


def stored_trip(folder: Path, demo: dict[str, np.ndarray], minutes: int) -> Path:
    """The bundled clip's frame table, repeated."""
    repeats = 60 * minutes // DEMO_S
    columns = {name: np.tile(values, repeats) for name, values in demo.items()}
    columns["frame"] = np.arange(len(columns["frame"]))
    columns["time_s"] += np.repeat(DEMO_S * np.arange(repeats), len(demo["frame"]))
    store(folder, "P0/drive.mp4", columns)
    return folder


def with_copies(folder: Path, trips: int) -> list[str]:
    names = [f"P{number}/drive.mp4" for number in range(trips)]
    for name in names:
        if not (folder / name).parent.exists():
            shutil.copytree(folder / "P0", (folder / name).parent, copy_function=os.link)
    return names


def write_epochs(path: Path, clips: list[str], minutes: int) -> Path:
    random = np.random.default_rng(0)
    names = random.permutation(np.repeat(clips, EPOCHS_A_TRIP))
    starts = random.uniform(0, 60 * minutes - EPOCH_S, len(names)).round(1)
    conditions = random.choice(["baseline", "task"], len(names))
    table = pd.DataFrame({"clip": names, "start_s": starts, "end_s": starts + EPOCH_S, "condition": conditions})
    table.to_csv(path, index=False)
    return path


def write_coding(path: Path, folder: Path, clips: list[str]) -> Path:
    """Two coders, who each mark every event a little late."""
    events = gpuface.load(folder).clip(clips[0]).events
    coded = [
        pd.DataFrame(
            {"clip": clip, "kind": events.kind, "start_s": events.start_s + late_s, "end_s": events.end_s + late_s}
        ).assign(coder=coder)
        for clip in clips
        for coder, late_s in (("A", 0.03), ("B", 0.07))
    ]
    pd.concat(coded).to_csv(path, index=False)
    return path


def report(title: str, *arguments: object) -> None:
    """The whole process, with its start."""
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{title} failed")
    print(f"{title:62}{usage.ru_utime + usage.ru_stime:6.1f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=30, help="of a usual trip")
    minutes = parser.parse_args().minutes
    demo = to_columns(gpuface.Analyzer(device="cpu").video(DEMO_CLIP))
    command = ("-m", "gpuface")
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        for length in (minutes, 10 * minutes):
            folder = stored_trip(work / f"out{length}", demo, length)
            report(
                f"export --to states --rate 10, {length} min", *command, "export", folder, "--to=states", "--rate=10"
            )
            script = f"import gpuface; clip = gpuface.load({str(folder)!r}).clip('drive'); clip.measures(0, 6)"
            report(f"load and one span's measures, {length} min", "-c", script)
            report("  and both plots", "-c", f"{script}; clip.plot()._repr_png_(); clip.plot_gaze()._repr_png_()")

        folder = work / f"out{minutes}"
        for trips in (3, 30):
            coding = write_coding(work / "coding.csv", folder, with_copies(folder, trips))
            title = f"evaluate, {trips} trips coded in full by two"
            report(title, *command, "evaluate", folder, coding, "-o", work / "scores")
            title = f"fit, {trips} trips coded in full by two"
            report(title, *command, "fit", folder, coding, "-o", work / "lab.toml")
        for trips in (100, 1000):
            epochs = write_epochs(work / "epochs.csv", with_copies(folder, trips), minutes)
            title = f"epochs --by, {EPOCHS_A_TRIP * trips:,} in {trips:,} trips"
            report(title, *command, "epochs", folder, epochs, "-o", work / "table.csv", "--by", "clip,condition")


if __name__ == "__main__":
    main()
