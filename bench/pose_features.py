"""Refresh the table and the plot of docs/pose-features.md, and print the wall time of each `compare`.

usage: python -m bench.pose_features [--pointing04 FILE]
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from gpuface.pose_features.labels import BOX
from gpuface.pose_features.model import POINT_COLUMNS, POINTS
from gpuface.rendering import sequences
from gpuface.sheets.sheet import Sheet, read_sheet, write_sheet
from gpuface.study.outputs import text_table

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs/pose-features.md"
# The test errors in Table 2 of Anishchenko et al., for yaw, pitch and roll.
PAPER = {
    "angles": "3.4 / 2.5 / 2.3",
    "hog": "3.7 / 2.2 / 2.1",
    "mhog": "2.7 / 2.1 / 2.2",
    "chog": "2.9 / 1.9 / 1.7",
    "cmhog": "2.7 / 1.8 / 1.6",
}
TEST, LEFT_OUT = "test_error_deg", "left_out_error_deg"


def write_pointing04(table: Path, folder: Path) -> Path:
    rows = []
    for face in pq.read_table(table).to_pylist():
        image, marks = f"{face['id']}.jpg", np.reshape(face["landmarks"], (68, 2))
        (folder / image).write_bytes(face["image"])
        pose = (face["nominal_pan"], -face["nominal_tilt"])
        place = (*marks.min(0), *np.ptp(marks, axis=0), *marks[list(POINTS)].ravel())
        rows.append([image, face["person"], face["series"], face["frame"], *pose, *place])
    header = ["image", "person", "sequence", "frame", "yaw", "pitch", *BOX, *POINT_COLUMNS]
    write_sheet(folder / "pointing04.csv", header, rows)
    return folder / "pointing04.csv"


def compare(labels: Path, output: Path, *options: str) -> Sheet:
    """Through the command line, so that the time is what a user waits, imports included."""
    command = [sys.executable, "-m", "gpuface", "pose-features", "compare", labels, "-o", output, *options]
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    print(f"Wall time of compare, {output.name}: {time.perf_counter() - start:.1f} s", flush=True)
    return read_sheet(output / "comparison.csv", ["feature", TEST, LEFT_OUT])


def errors(comparison: Sheet, column: str) -> dict[str, str]:
    """Each feature's "yaw / pitch / roll"."""
    by_feature = defaultdict(list)
    for feature, error in zip(comparison.text("feature"), comparison.text(column), strict=True):
        by_feature[feature].append(error)
    return {feature: " / ".join(angles) for feature, angles in by_feature.items()}


def main(pointing04: Path, scratch: Path) -> None:
    if not pointing04.exists():
        sys.exit(f"there is no {pointing04}")
    sequences(scratch)
    labels = scratch / "labels.csv"
    rendered = compare(labels, scratch / "rendered")
    found = compare(labels, scratch / "found-landmarks", "--landmarks", "gpuface")
    photos = compare(write_pointing04(pointing04, scratch), scratch / "pointing04")
    columns = {
        "The paper, test": PAPER,
        "Rendered, test": errors(rendered, TEST),
        "Rendered, left out": errors(rendered, LEFT_OUT),
        "The same, gpuface's landmarks": errors(found, LEFT_OUT),
        "Pointing'04, left out": errors(photos, LEFT_OUT),
    }
    rows = [[feature, *(column.get(feature) for column in columns.values())] for feature in errors(rendered, TEST)]
    table = text_table(["Feature", *columns], rows)
    text, replaced = re.subn(r"(<!-- errors -->\n\n)(\|.*\n)+", rf"\g<1>{table}\n", PAGE.read_text("utf-8"))
    if replaced != 1:
        sys.exit(f"{PAGE} must have one <!-- errors -->, then an empty line and a table")
    PAGE.write_text(text, "utf-8")
    shutil.copyfile(scratch / "rendered/comparison.png", PAGE.with_suffix(".png"))
    print(f"Refreshed {PAGE}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--pointing04", type=Path, default=ROOT.parent / "shared/data/train/pointing04.parquet")
    with tempfile.TemporaryDirectory() as folder:
        main(parser.parse_args().pointing04, Path(folder))
