import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from known_findings import KnownFolder, glance
from stored_trips import MARKUP, store
from trips import Trip, eventful_trip

from gpuface import GpufaceError, load

ZONES = {"centre_stack": {"yaw": (20, 70), "pitch": (10, 40)}}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("load") / "out"
    store(folder, "P7/drive.mp4", eventful_trip().columns())
    store(folder, MARKUP, Trip(5).lose_head(0, 5).columns(), table=".frames.csv")
    return folder


def test_the_tables_are_those_of_the_files(folder):
    results = load(folder)
    assert results.summary["clip"].tolist() == [clip.name for clip in results] == [MARKUP, "P7/drive.mp4"]
    pd.testing.assert_series_equal(results.summary.perclos, pd.read_csv(folder / "summary.csv").perclos)
    assert len(results) == 2 and "drive" in results and "other" not in results
    clip = results["drive"]
    pd.testing.assert_frame_equal(clip.frames, pd.read_parquet(folder / "P7/drive.mp4.frames.parquet"))
    stored = pd.read_csv(folder / "P7/drive.mp4.events.csv")
    assert clip.events[["kind", "start_s", "end_s"]].equals(stored[["kind", "start_s", "end_s"]])
    pd.testing.assert_frame_equal(results.events.drop(columns="clip"), clip.events)
    measures = clip.measures().drop("glances_cut")
    assert measures.to_dict() == pytest.approx(clip.summary[measures.index].astype(float).to_dict(), nan_ok=True)


def test_measures_of_spans_and_states_leave_out_what_was_not_seen(tmp_path, monkeypatch):
    known = KnownFolder(tmp_path / "out", monkeypatch).add("a.mp4", [glance(2, 5)], unseen=(10, 20))
    clip = load(known.path).clip("a")
    assert clip.measures(0, 4)[["eyes_off_road_s", "glances", "glances_cut"]].tolist() == [2, 1, 1]
    np.testing.assert_array_equal(clip.measures([0, 4, 12], [4, 8, 16]).eyes_off_road_s, [2, 1, np.nan])
    assert clip.states.eyes_off_road.mean() == clip.measures().eyes_off_road_share == 0.3
    for start_s, end_s in ((4, 4), (np.nan, 4), ([1, 2], [3, 4, 5]), ("soon", 4)):
        with pytest.raises(GpufaceError, match="end_s"):
            clip.measures(start_s, end_s)


def test_plots_show_in_a_notebook(folder):
    results = load(folder)
    timeline = results.clip("drive").plot(10, 99)
    assert timeline.axes[0].get_xlim() == pytest.approx((10, 20))
    assert timeline._repr_png_().startswith(b"\x89PNG")
    axes = results.clip("drive").plot_gaze(ZONES).axes[0]
    assert axes.patches[-1].get_bbox().bounds == (20, 10, 50, 30)
    assert axes.yaxis_inverted() and axes.get_xlim()[1] > 70
    assert axes.lines[0].get_xydata().tolist() == [pytest.approx([55, 0], abs=3)]
    assert results.plot_gaze().axes[0].lines[0].get_xydata().shape == (1, 2)


def test_what_cannot_be_plotted_is_named(folder):
    results = load(folder)
    with pytest.raises(GpufaceError, match="no direction"):
        results.clip(MARKUP).plot_gaze()
    with pytest.raises(GpufaceError, match="no video from 30 to 40"):
        results.clip("drive").plot(30, 40)
    with pytest.raises(GpufaceError, match=r"zones\.lap\.pitch"):
        results.clip("drive").plot_gaze({"lap": {"yaw": (0, 9)}})


def test_tables_are_read_on_first_use(tmp_path):
    base = store(tmp_path / "out", "a.mp4", eventful_trip().columns())
    base.with_name("a.mp4.frames.parquet").write_text("damaged")
    clip = load(tmp_path / "out").clip("a")
    assert len(clip.events) and len(clip.states) == 300
    with pytest.raises(GpufaceError, match="cannot read"):
        _ = clip.frames


def test_load_imports_neither_torch_nor_matplotlib(folder):
    script = """
import sys, gpuface
assert gpuface.__version__ and "pandas" not in sys.modules
results = gpuface.load(sys.argv[1])
clip = results.clip("drive")
results.summary, results.events, clip.frames, clip.states, clip.measures(0, 5)
assert not {"torch", "matplotlib"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script, folder], check=True)


def test_the_later_commands_import_neither_torch_nor_pandas(tmp_path):
    store(tmp_path / "out", "a.mp4", eventful_trip().columns())
    (tmp_path / "a.csv").write_text("clip,kind,start_s,end_s\na,yawn,11,14")
    script = """
import sys
from gpuface.cli import app
for command in sys.argv[1:]:
    assert not app(command.split(), standalone_mode=False)
assert not {"torch", "pandas"} & set(sys.modules)
"""
    commands = ["sample out -o s.csv", "epochs out a.csv -o m.csv", "evaluate out a.csv", "fit out a.csv -o a.toml"]
    commands += [f"export out --to {target}" for target in ("states", "openface", "elan")]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    subprocess.run([sys.executable, "-c", script, *commands], cwd=tmp_path, env=environment, check=True)
