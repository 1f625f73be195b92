"""Fits the shipped state model to the evaluation cases, and finds their events again with each driver left out.

    python -m bench.state_model CASES RESULTS OLDER_RESULTS [--write] [--left-out FOLDER]

RESULTS holds a result folder for each of SETS; a missing "poor_blink" is made and run. OLDER_RESULTS is the same from
release 0.2, for the weights of tables without the eye reader's log odds. FOLDER gets what the scoring scripts read.
The shipped weights choose the candidates, so write them twice after a change to the evidence.
"""

import argparse
import re
import subprocess
import sys
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd

from gpuface.behaviour.findings import find
from gpuface.behaviour.fitting import Cases, cases_of, fit_state_model
from gpuface.behaviour.timeline import Timeline
from gpuface.core.event_settings import STATE_MODEL, EventSettings, shipped_weights
from gpuface.store.tables import read_signals
from tests.trips import EYES, Trip

SETS = ("night", "cabin", "variations", "blink", "poor_blink", "glance", "infrared")
WEIGHTS = {"cabin": 0.4, "variations": 0.4, "night": 2}  # each cabin clip comes a dozen times
FOLDS = 13
MADE_UP_WEIGHT = 0.7
# The blink set is filmed in good light. These FFmpeg filters make "poor_blink" of it.
POOR_FILTERS = {
    "dark": "lut=y=val*0.35,noise=alls=6:allf=t:all_seed=1",
    "small": "scale=trunc(iw*0.35)*2:-2:flags=area,noise=alls=8:allf=t:all_seed=1",
}
UNCLEAR_EDGE_S = 0.2  # times read off contact sheets are no better than this
HEADING = "# The weights of state_model.py, fitted by bench/state_model.py. The model card says on what.\n"


@dataclass
class Example:
    columns: dict[str, np.ndarray]
    coded: dict[str, np.ndarray]
    weight: float  # less for each of several copies of one drive

    @cached_property
    def cases(self) -> dict[str, Cases]:
        unweighted = cases_of(self.columns, EventSettings(), self.coded)
        return {name: cases._replace(counts=self.weight * cases.counts) for name, cases in unweighted.items()}


def driver_of(clip: str) -> str:
    """The blink set has a few clips of each person in a row, and an infrared clip's letter is its cab."""
    name, number = re.match(r"([a-z]+)(\d+)", clip).groups()
    return {"blink": f"blink{int(number) // 8}", "lids": name}.get(name, name if len(name) == 1 else name + number)


def coding(cases: Path, name: str, clip: str, times: np.ndarray) -> dict[str, np.ndarray]:
    """What the truth of the set `name` says of each frame of a clip."""
    never = np.zeros(len(times))

    def rows(file: str) -> pd.DataFrame:
        return _table(cases / file).query("clip == @own", local_dict={"own": clip.split("_")[0]})

    def by_frame(table: pd.DataFrame, values: pd.Series) -> np.ndarray:
        return values.astype(float).set_axis(table.frame).reindex(range(len(times))).to_numpy()

    if name == "night":
        truth = rows("night_frames.csv")
        return {kind: by_frame(truth, truth.state == state) for kind, state in NIGHT_STATES.items()}
    if name == "infrared":
        truth = rows("infrared_frames.csv")
        return {"eyes_shut": by_frame(truth, truth.eyes != "open")}
    if name.endswith("blink"):
        truth = rows("blink_frames.csv")
        shut = by_frame(truth, truth.closed.where((truth.closed == 1) | (truth.blink < 0)))
        still = dict.fromkeys(("yawn", "head_off_road", "eyes_off_road"), never)
        return {"blink": by_frame(truth, truth.blink >= 0)} | still | ({"eyes_shut": shut} if name == "blink" else {})
    if name == "glance":
        away = never.copy()
        for glance in rows("glances.csv").itertuples():
            away[glance.start_frame : glance.end_frame + 1] = 1
        return {"eyes_off_road": away} | dict.fromkeys(("blink", "long_closure", "yawn"), never)

    spans = pd.concat([rows("cabin_spans.csv"), rows("lids_spans.csv")])
    coded = {kind: never.copy() for kind in ("long_closure", "yawn", "eyes_off_road")}
    for span in spans.itertuples():
        depth_s = np.minimum(times - span.start_s, span.end_s - times)
        coded[span.kind][depth_s > -UNCLEAR_EDGE_S] = np.nan
        coded[span.kind][depth_s > UNCLEAR_EDGE_S] = 1
    # Not every glance is listed, but one driver is known to make none.
    if not clip.startswith("cabin04"):
        coded["eyes_off_road"][coded["eyes_off_road"] == 0] = np.nan
    if len(pose := rows("cabin_frames.csv").dropna()):
        turn = pose[["yaw", "pitch"]] - pose[["yaw", "pitch"]].iloc[:10].median()
        turned = np.hypot(*(turn.to_numpy() / EventSettings().away_limits).T) > 1
        coded["head_off_road"] = np.interp(times, pose.frame / 15, turned).round()
    return coded


NIGHT_STATES = {"long_closure": "microsleep", "yawn": "yawning"}
_table = cache(pd.read_csv)


def briefly_lowered(columns: dict[str, np.ndarray]) -> np.ndarray:
    """Frames in which the lids are low for under a second. The cabin clips' truth does not list such closures."""
    timeline, gap = Timeline(columns["time_s"]), np.fmin(columns["right_eye_gap"], columns["left_eye_gap"])
    first, stop = timeline.runs(gap < np.quantile(np.nan_to_num(gap), 0.9) / 2)
    is_brief = timeline.seconds(first, stop) < 1
    return timeline.mask(first[is_brief], stop[is_brief])


def make_poor_blinks(cases: Path, folder: Path) -> None:
    folder.mkdir(parents=True)
    for path in (cases / "blink").iterdir():
        for name, filters in POOR_FILTERS.items():
            options = f"-v error -vf format=gray,{filters},format=yuv420p -preset veryfast -crf 26 -threads 1".split()
            subprocess.run(["ffmpeg", "-i", path, *options, folder / f"{path.stem}_{name}.mp4"], check=True)


def examples_in(cases: Path, results: Path) -> dict[tuple[str, str], Example]:
    examples = {}
    for name in SETS:
        for path in sorted((results / name).glob("*.frames.parquet")):
            columns, file = read_signals(path), path.name.removesuffix(".frames.parquet")
            coded = coding(cases, name, file.split(".")[0], columns["time_s"])
            if name in ("cabin", "variations"):
                coded["long_closure"][(coded["long_closure"] == 0) & briefly_lowered(columns)] = np.nan
            if name == "poor_blink":  # at half the frame rate, too
                columns, coded = ({key: values[::2] for key, values in part.items()} for part in (columns, coded))
            examples[name, file] = Example(columns, coded, WEIGHTS.get(name, 1))
    return examples


def made_up_examples(reader: bool) -> list[Example]:
    """Made-up signals for what the footage lacks, such as laughter, noise, a hand at the mouth and long sleep."""
    examples = []
    for seed, (fps, open_gap, noise) in enumerate([(15, 0.1, 1), (30, 0.06, 1), (25, 0.13, 0.4)]):
        trip = partial(Trip, fps=fps, open_gap=open_gap, noise=noise, seed=seed, reader=reader)
        droop, low = 0.5 * open_gap, 0.1 * open_gap
        scenes = [
            (trip(240).set(EYES[:1], 0, 240).talk(0, 240), {}),
            (trip().talk(0, 20, widest=0.45), {}),
            (trip(60).laugh(5, 12).laugh(20, 23).laugh(30, 36).laugh(45, 52), {}),
            (trip().open_mouth(5, 9, to=0.3), {}),
            (trip().talk(0, 20).set(["mouth_gap"], 5, 8).set(["mouth_gap"], 12, 15), {}),
            (trip().open_mouth(5, 8).open_mouth(12, 13.2, to=0.7), {"yawn": [(5, 8), (12, 13.2)]}),
            (trip().open_mouth(5, 8).set(["mouth_gap"], 5.3, 8), {"yawn": [(5, 8)]}),
            (
                trip().open_mouth(5, 6, to=0.1).set(["mouth_gap"], 5.5, 8).close_eyes(5.5, 8, droop),
                {"yawn": [(5.5, 8)]},
            ),
            (trip().close_eyes(5, 5.15).close_eyes(8, 8.4), {"blink": [(4.95, 5.2), (7.95, 8.45)]}),
            (trip(30).close_eyes(5, 10, to=droop), {}),
            (trip().cast_down(5, 8, low).turn(5, 8, pitch=38), {"eyes_off_road": [(5, 8)]}),
            (trip().cast_down(5, 7, low).turn(5, 7, yaw=15), {"eyes_off_road": [(5, 7)]}),
            (trip().cast_down(5, 7, 0.4 * open_gap).turn(5, 7, pitch=28), {"eyes_off_road": [(5, 7)]}),
            (
                trip().close_eyes(3, 3.7).close_eyes(8, 9.5).close_eyes(13, 16),
                {"long_closure": [(3, 3.7), (8, 9.5), (13, 16)]},
            ),
            (trip().cast_down(5, 8).turn(5, 8, ramp=1, pitch=25), {"eyes_off_road": [(5, 8)]}),
            (trip().close_eyes(4, 9).turn(5, 8.8, pitch=38), {"long_closure": [(4, 9)]}),
            (trip(40).close_eyes(15, 30).turn(15, 30, yaw=15), {"long_closure": [(15, 30)]}),
            (
                trip().open_mouth(5, 6, to=0.25).set(["mouth_gap"], 5.5, 8).close_eyes(5, 8).turn(5.6, 8, pitch=24),
                {"long_closure": [(5, 8)]},
            ),
        ]
        if reader:
            slumped = trip(50).set(["dimness"], 0, 50, 1).close_eyes(30, 50).turn(30, 50, yaw=-35, pitch=-10)
            # Behind a rim, the reader can take a look for shut eyes, and shut eyes for a look.
            for length_s, angles in (
                (1.2, {"pitch": 34}),
                (2, {"yaw": 10, "pitch": 35}),
                (3.5, {"yaw": -55, "pitch": 45}),
            ):
                looking = trip().set(["glasses"], 0, 20, 1).close_eyes(5, 5 + length_s, 2 * low)
                scenes.append(
                    (looking.turn(5, 5 + length_s, ramp=0.5, **angles), {"eyes_off_road": [(5, 5 + length_s)]})
                )
            dozing = trip().set(["glasses"], 0, 20, 1).cast_down(5, 9, 3 * low).turn(6.5, 9, ramp=2, pitch=22)
            scenes.append((dozing, {"long_closure": [(5, 9)]}))
            scenes.append((slumped, {"long_closure": [(30, 50)]}))
            scenes.append((trip(40).cast_down(15, 25).turn(15, 25, pitch=30), {"eyes_off_road": [(15, 25)]}))
        else:
            for length_s, pitch in ((0.8, 38), (1.5, 32), (3, 44)):
                looking = trip().close_eyes(4.9, 5 + length_s).turn(5, 5 + length_s, pitch=pitch)
                scenes.append((looking, {"eyes_off_road": [(5, 5 + length_s)]}))
        for scene, spans in scenes:
            coded = {kind: np.zeros(len(scene.times)) for kind in ("blink", "long_closure", "yawn", "eyes_off_road")}
            for kind, own in spans.items():
                coded[kind] += sum(scene.during(*span) for span in own)
            examples.append(Example(scene.columns(), coded, MADE_UP_WEIGHT))
    return examples


def fit(examples: list[Example]) -> dict[str, dict[str, float]]:
    prior = {name: dict.fromkeys(own, 0.0) for name, own in shipped_weights().items()}
    return fit_state_model((example.cases for example in examples), prior)


def weights_without(taught: list[tuple[str, Example]]):
    """A function from a driver to weights that were fitted without that driver's fold."""
    folds = {driver: index % FOLDS for index, driver in enumerate(sorted({driver for driver, _ in taught} - {""}))}
    without = cache(lambda fold: fit([example for driver, example in taught if folds.get(driver) != fold]))
    return lambda driver: without(folds[driver])


def write_findings(results: Path, folder: Path, examples: dict[tuple[str, str], Example], weights_for) -> None:
    summaries = {name: [] for name, _ in examples}
    for (name, file), example in examples.items():
        found = find(example.columns, EventSettings(states=weights_for(driver_of(file))))
        base = folder / name / file
        base.parent.mkdir(parents=True, exist_ok=True)
        columns = ["kind", "start_frame", "end_frame", "start_s", "end_s", "direction", "confidence"]
        pd.DataFrame(found.events).reindex(columns=columns).to_csv(f"{base}.events.csv", index=False)
        pd.DataFrame({"shut_probability": found.states.shut_probability}).to_parquet(f"{base}.states.parquet")
        if not (frames := Path(f"{base}.frames.parquet")).exists():
            frames.symlink_to((results / name / frames.name).resolve())
        summaries[name].append({"clip": file} | found.summary)
    for name, rows in summaries.items():
        pd.DataFrame(rows).to_csv(folder / name / "summary.csv", index=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", type=Path)
    parser.add_argument("results", type=Path, nargs="+")
    parser.add_argument("--write", action="store_true", help="replace the shipped weights")
    parser.add_argument("--left-out", type=Path)
    args = parser.parse_args()

    if not (args.results[0] / "poor_blink").exists():
        make_poor_blinks(args.cases, clips := args.results[0] / "poor_blink_clips")
        subprocess.run(
            [sys.executable, "-m", "gpuface", "run", clips, "-o", args.results[0] / "poor_blink"], check=True
        )
    newest, *older = (examples_in(args.cases, results) for results in args.results)
    taught = [(driver_of(file), example) for part in (newest, *older) for (_, file), example in part.items()]
    taught += [("", example) for reader in (False, True) for example in made_up_examples(reader)]
    text = "".join(
        f"\n[{name}]\n" + "".join(f"{key} = {value}\n" for key, value in weights.items())
        for name, weights in fit([example for _, example in taught]).items()
    )
    print(text)
    if args.write:
        STATE_MODEL.write_text(HEADING + text)
    if args.left_out:
        write_findings(args.results[0], args.left_out, newest, weights_without(taught))


if __name__ == "__main__":
    main()
