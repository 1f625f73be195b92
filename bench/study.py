"""CPU seconds and peak memory of a study's later steps, in folders of growing size: python -m bench.study [CLIPS...]

Every clip is the bundled one in a loop. The sheets grow with the folder.
"""

import argparse
import csv
import random
import tempfile
from multiprocessing import Process
from pathlib import Path

from bench.store import GPUFACE, fill, measure, name_of

EPOCHS_A_CLIP, EPOCH_S = 100 / 3, 6
CODED_SHARE = 0.1  # of the clips, which two coders code in full
LATE_S = {"A": 0.03, "B": 0.07}  # each coder marks every event, this much late


def write_trip(folder: Path, seconds: int) -> None:
    from bench.clips import write_trips

    write_trips(folder, 1, seconds)


def analysed_trip(scratch: Path, seconds: int) -> Path:
    """What the paths of one analysed trip's files begin with."""
    # In another process, as a command's peak memory starts at that of its parent.
    writer = Process(target=write_trip, args=(scratch / "video", seconds))
    writer.start()
    writer.join()
    (video,) = (scratch / "video").iterdir()
    measure(*GPUFACE, "run", video, "-o", scratch / "one")
    return scratch / "one" / video.name


def write_csv(path: Path, header: str, rows: list[tuple]) -> Path:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header.split(","), *rows])
    return path


def read_csv(path: Path) -> list[dict[str, str]]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def write_epochs(path: Path, clips: int, seconds: int) -> Path:
    rows, draw = [], random.Random(0)
    for _ in range(round(EPOCHS_A_CLIP * clips)):
        name, start_s = name_of(draw.randrange(clips)), draw.randrange(seconds - EPOCH_S)
        rows.append((name, start_s, start_s + EPOCH_S, name.split("/")[0], draw.choice(["baseline", "task"])))
    return write_csv(path, "clip,start_s,end_s,driver,condition", rows)


def write_coding(path: Path, trip: Path, watched: list[tuple[str, float, float]]) -> Path:
    """The coding of these clips, each from a start to an end."""
    events = [(row["kind"], float(row["start_s"]), float(row["end_s"])) for row in read_csv(Path(f"{trip}.events.csv"))]
    rows = []
    for name, first_s, last_s in watched:
        for coder, late_s in LATE_S.items():
            rows.append((name, "coded", first_s, last_s, coder))
            for kind, start_s, end_s in events:
                start_s, end_s = max(start_s + late_s, first_s), min(end_s + late_s, last_s)
                if start_s < end_s:
                    rows.append((name, kind, round(start_s, 4), round(end_s, 4), coder))
    return write_csv(path, "clip,kind,start_s,end_s,coder", rows)


def commands_for(work: Path, trip: Path, clips: int, seconds: int) -> dict[str, tuple]:
    """Fill a folder and write its sheets. Return the commands to time, by title."""
    out, sample, scores = work / "out", work / "sample.csv", ("-o", work / "scores")
    fill(out, trip, clips)
    measure(*GPUFACE, "events", out, "--clip", name_of(0))  # which writes the folder's index, as `run` would have
    measure(*GPUFACE, "sample", out, "-o", sample, "-n", clips)
    sampled = [(row["clip"], float(row["start_s"]), float(row["end_s"])) for row in read_csv(sample)]
    whole = [(name_of(number), 0.0, seconds) for number in range(0, clips, round(1 / CODED_SHARE))]
    of_sample, of_whole = write_coding(work / "spans.csv", trip, sampled), write_coding(work / "whole.csv", trip, whole)
    epochs = write_epochs(work / "epochs.csv", clips, seconds)
    groups = ("--groups", epochs, "--by", "condition")
    load = f"import gpuface; results = gpuface.load({str(out)!r})"
    return {
        "sample": (*GPUFACE, "sample", out, "-o", sample, "-n", clips),
        "evaluate": (*GPUFACE, "evaluate", out, of_whole, *scores),
        "evaluate --sample": (*GPUFACE, "evaluate", out, of_sample, "--sample", sample, *scores),
        "evaluate --sample --groups": (*GPUFACE, "evaluate", out, of_sample, "--sample", sample, *groups, *scores),
        "fit": (*GPUFACE, "fit", out, of_whole, "-o", work / "lab.toml"),
        "fit to the sample": (*GPUFACE, "fit", out, of_sample, "-o", work / "lab.toml"),
        "epochs --by": (*GPUFACE, "epochs", out, epochs, "-o", work / "table.csv", "--by", "driver,condition"),
        "Python: summary and events": ("-c", f"{load}; results.summary, results.events"),
        "Python: each clip's measures": ("-c", f"{load}; [clip.measures(0, 6) for clip in results]"),
        "Python: plot_gaze": ("-c", f"{load}; results.plot_gaze()._repr_png_()"),
        **{f"export {to}": (*GPUFACE, "export", out, "--to", to) for to in ("states", "elan", "openface")},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", nargs="*", type=int, default=[300, 3000])
    parser.add_argument("--minutes", type=int, default=2, help="of each clip")
    parser.add_argument("--only", default="", help="time the commands whose titles begin with this")
    arguments = parser.parse_args()
    seconds = 60 * arguments.minutes
    with tempfile.TemporaryDirectory() as name:
        trip = analysed_trip(Path(name), seconds)
        for clips in arguments.clips:
            for title, command in commands_for(Path(name, str(clips)), trip, clips, seconds).items():
                if title.startswith(arguments.only):
                    print(f"{clips:7,} clips  {title:40}{measure(*command)}", flush=True)


if __name__ == "__main__":
    main()
