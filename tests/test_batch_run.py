"""Outputs, resuming, and other people's files."""

import io
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from batch_support import contents, make_clip, notes, run_inline, start, summary
from manual import FRAME_COLUMNS, MODEL

import gpuface
from gpuface import GpufaceError

run = run_inline


@pytest.fixture
def clips(tmp_path):
    make_clip(tmp_path / "in/a.mp4")
    make_clip(tmp_path / "in/sub/b.mkv", 30, seed=1)
    (tmp_path / "in/worker.log").touch()
    return tmp_path / "in"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def config(tmp_path, text):
    (tmp_path / "mine.toml").write_text(text)
    return tmp_path / "mine.toml"


def provenance_of(table):
    return json.loads(pq.read_metadata(table).metadata[b"gpuface"])


def test_the_command_says_what_became_of_each_clip(clips, out):
    (clips / "=cmd|x.mp4").touch()
    make_clip(clips / "raises.mp4")
    make_clip(clips / os.fsdecode(b"caf\xe9\n.mp4"))
    whole = make_clip(clips / "cut.mkv", 300).read_bytes()
    (clips / "cut.mkv").write_bytes(whole[: len(whole) // 2])
    os.mkfifo(clips / "pipe.mp4")
    process = start(clips, "-o", out, "--device", "cpu")
    stdout, stderr = process.communicate()
    assert process.returncode == 1
    assert stdout.startswith("7 clips: 3 done, 1 partial, 3 failed;")
    *failures, partial = sorted(stderr.splitlines())
    assert failures == [
        "failed: =cmd|x.mp4: the file is empty",
        "failed: pipe.mp4: not a regular file",
        "failed: raises.mp4: ValueError: a fault of two lines",
    ]
    assert partial.startswith("partial: cut.mkv: the file is cut short")
    rows = summary(out, "status", "reason", "frames", "head_share")
    assert rows["a.mp4"] == ("done", "", "20", "0.7")
    assert rows["=cmd|x.mp4"] == ("failed", "the file is empty", "0", "")
    assert rows["cut.mkv"][0] == "partial"
    assert len(rows) == 7
    assert "\n'=cmd|x.mp4," in (out / "summary.csv").read_text()
    table = pd.read_parquet(out / "sub/b.mkv.frames.parquet")
    assert tuple(table) == FRAME_COLUMNS
    np.testing.assert_array_equal(table["frame"], np.arange(30))
    np.testing.assert_allclose(table["time_s"], np.arange(30) / 10)
    stored = provenance_of(out / "a.mp4.frames.parquet")
    assert {"model_hash", "config"} < set(stored)
    assert (stored["format_version"], stored["gpuface_version"]) == (3, gpuface.__version__)
    assert (stored["video"]["decoder"], stored["video"]["view"]) == ("pyav", {"turn": 0})


@pytest.mark.parametrize(
    "wrong", [["--config", "nope"], ["--device", "cuda:99"], ["--format", "xlsx"], ["--workers", "0"], ["gone.mp4"]]
)
def test_wrong_usage_is_one_line_and_writes_nothing(clips, out, wrong):
    process = start(clips, "-o", out, "--device", "cpu", *wrong)
    assert len(process.communicate()[1].splitlines()) == 1
    assert process.returncode == 2
    assert not out.exists()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda data: data[:-100], "damaged"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "checksum"),
        (lambda data: re.sub(rb'"gpuface":"\d ', b'"gpuface":"9 ', data), "newer"),
    ],
)
def test_a_damaged_or_newer_model_stops_the_run_before_it_writes(clips, out, tmp_path, change, cause):
    (tmp_path / "m.safetensors").write_bytes(change(MODEL.read_bytes()))
    with pytest.raises(GpufaceError, match=cause):
        gpuface.run(clips, out, config(tmp_path, 'model = "m.safetensors"'), workers=1)
    assert not out.exists()


@pytest.mark.parametrize(("name", "limit_mb"), [("mine.toml", 1), ("m.safetensors", 256)])
def test_a_config_or_model_over_its_limit_is_refused(clips, out, tmp_path, name, limit_mb):
    settings = config(tmp_path, 'model = "m.safetensors"')
    with (tmp_path / name).open("ab") as file:
        file.truncate((limit_mb << 20) + 1)
    with pytest.raises(GpufaceError, match=f"over the limit of {limit_mb} MB"):
        gpuface.run(clips, out, settings, workers=1)


def test_a_rerun_with_nothing_to_do_starts_no_worker_and_loads_nothing_heavy(clips, out):
    run(clips, out)
    before = contents(out)
    program = f"""
import sys
from batch_support import run, workers
workers.Worker = None
report = run({str(clips)!r}, {str(out)!r})
print(report.skipped, *{{"torch", "pandas", "pyarrow"}} & set(sys.modules))"""
    rerun = subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parent, capture_output=True)
    assert rerun.stdout.split() == [b"2"], rerun.stderr
    assert contents(out) == before


def test_a_clip_is_redone_when_its_file_config_model_or_table_changed(clips, out, tmp_path):
    assert run(clips, out).done == 2
    facts = (clips / "a.mp4").stat()
    data = (clips / "a.mp4").read_bytes()
    (clips / "a.mp4").write_bytes(data.replace(b"Lavf", b"LAVF"))
    os.utime(clips / "a.mp4", ns=(facts.st_atime_ns, facts.st_mtime_ns))
    assert (run(clips, out).done, run(clips, out, "fast").done) == (1, 2)
    for weights in ("one", "two"):
        (tmp_path / "m.light").write_text(weights)
        assert run(clips, out, config(tmp_path, 'extends = "fast"\nmodel = "m.light"')).done == 2
    (out / "a.mp4.frames.parquet").unlink()
    assert run(clips, out, tmp_path / "mine.toml").done == 1
    assert not list(out.rglob("*.kept*"))


def test_new_event_settings_or_lost_events_need_no_decoding(clips, out, tmp_path):
    run(clips, out)
    before, steps = contents(out), notes(clips)
    assert run(clips, out, config(tmp_path, "[events]\nyawn_s = 0.2")).updated == 2
    assert json.loads((out / "a.mp4.trip.json").read_text())["settings"]["yawn_s"] == 0.2
    assert run(clips, out, tmp_path / "mine.toml").skipped == 2
    run(clips, out)
    (out / "a.mp4.events.csv").unlink()
    assert run(clips, out).updated == 1
    assert (contents(out), notes(clips)) == (before, steps)


def test_csv_tables_hold_the_same_rows_and_a_stale_table_goes(clips, out):
    run(clips, out)
    as_parquet = gpuface.load(out)["a"].frames
    assert run(clips, out, table_format="csv").done == 2
    (out / "a.mp4.frames.parquet").rename(parquet := out.with_name("a.parquet"))
    pd.testing.assert_frame_equal(gpuface.load(out)["a"].frames, as_parquet, check_exact=True)
    assert json.loads((out / "a.mp4.frames.csv.json").read_text()) == provenance_of(parquet)
    parquet.rename(out / "a.mp4.frames.parquet")
    run(clips, out, "fast", table_format="csv")
    assert not list(out.rglob("*.frames.parquet"))


@pytest.mark.parametrize("suffix", [".frames.parquet", ".events.csv", ".status.json"])
def test_a_file_of_someone_elses_is_never_replaced(clips, out, suffix):
    out.mkdir()
    (out / f"a.mp4{suffix}").write_text("mine")
    for _ in range(2):
        report = run(clips, out)
        assert list(report.failures) == ["a.mp4"]
        assert "was not written by gpuface" in report.failures["a.mp4"]
    assert (out / f"a.mp4{suffix}").read_text() == "mine"
    assert summary(out, "status")["sub/b.mkv"] == ("done",)


def test_a_summary_of_someone_elses_stops_the_run_before_it_starts(clips, out):
    out.mkdir()
    (out / "summary.csv").write_text("driver,age\n")
    with pytest.raises(GpufaceError, match="was not written by gpuface"):
        run(clips, out)
    assert contents(out) == {"summary.csv": b"driver,age\n"}


def test_outputs_edited_by_hand_are_kept(clips, out):
    run(clips, out)
    for name in ("a.mp4.events.csv", "summary.csv"):
        with (out / name).open("a") as file:
            file.write("my note\n")
    assert run(clips, out, "fast").done == 2
    noted = {name for name, data in contents(out).items() if b"my note" in data}
    assert noted == {path.name for path in out.rglob("*.kept*")} == {"a.mp4.events.kept1.csv", "summary.kept1.csv"}


def test_another_video_of_the_same_name_never_replaces_earlier_results(clips, out, tmp_path):
    run(clips / "a.mp4", out)
    other = make_clip(tmp_path / "other/a.mp4", 25)
    (clips / "a.mp4").unlink()
    assert (run(other, out).done, run(other, out).skipped) == (1, 1)
    assert summary(out, "frames") == {"a.mp4": ("20",), "other/a.mp4": ("25",)}


def test_moved_archives_and_copied_results_are_not_analysed_again(clips, out, tmp_path):
    run(clips, out)
    moved, copied = clips.rename(tmp_path / "moved"), shutil.copytree(out, tmp_path / "copy", copy_function=shutil.copy)
    report = run(moved, copied)
    assert report.skipped == 2
    assert gpuface.load(copied).summary.source.tolist() == [str(moved / "a.mp4"), str(moved / "sub/b.mkv")]


def test_a_clip_that_broke_or_is_away_keeps_its_results(clips, out):
    (clips / "list.txt").write_text("a.mp4\nsub/b.mkv\n")
    run(clips / "list.txt", out)
    (clips / "a.mp4").write_bytes(b"")
    (clips / "sub/b.mkv").unlink()
    assert set(run(clips / "list.txt", out).failures) == {"a.mp4", "b.mkv"}
    assert summary(out, "status", "reason", "frames") == {
        "a.mp4": ("failed", "the file is empty; the results are those of an earlier run", "20"),
        "b.mkv": ("done", "", "30"),
    }


def test_a_status_cut_short_is_redone_and_a_newer_one_is_left_alone(clips, out):
    run(clips, out)
    before = contents(out)
    (out / "a.mp4.status.json").write_bytes(before["a.mp4.status.json"][:50])
    assert run(clips, out).done == 1
    assert contents(out).items() >= before.items()
    (out / "a.mp4.status.json").write_text('{"gpuface_status": 4}')
    with pytest.raises(GpufaceError, match="upgrade"):
        run(clips, out)
    assert (out / "a.mp4.frames.parquet").read_bytes() == before["a.mp4.frames.parquet"]


def test_shards_at_once_add_up_to_one_run(clips, out, tmp_path):
    for number in range(10):
        make_clip(clips / f"{number}.mp4", seed=number)
    shards = [start(clips, "-o", out, "--workers", 1, "--shard", f"{index}/3") for index in range(3)]
    assert sum(int(shard.communicate()[0].split()[0]) for shard in shards) == 12
    run(clips, tmp_path / "whole")
    assert contents(out) == contents(tmp_path / "whole")


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_the_rate_and_the_time_left(clips, out, monkeypatch, caplog, terminal):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("gpuface.batch.schedule.BAR_EVERY_S", 0)
    monkeypatch.setattr("gpuface.batch.schedule.LINE_EVERY_S", 0)
    with caplog.at_level("INFO"):
        run(clips, out, progress=True)
    shown = screen.getvalue() if terminal else caplog.text
    assert "2/2 clips, " in shown
    assert " frames/s, 0:00:00 left" in shown


def test_a_script_needs_no_main_guard(clips, out, tmp_path):
    (tmp_path / "script.py").write_text(f"""
import sys
sys.path.append({str(Path(__file__).parent)!r})
from batch_support import run
print("begun")
print(run({str(clips)!r}, {str(out)!r}).done, "torch" in sys.modules)""")
    script = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True)
    assert (script.stdout.split(), script.stderr) == (["begun", "2", "False"], "")


def test_folders_of_numbered_frames_are_clips_at_the_rate_given(out, tmp_path):
    for folder, numbers in {"P01/a": range(8, 12), "P02": (1, 2, 4)}.items():
        (tmp_path / "in" / folder).mkdir(parents=True)
        for number in numbers:
            (tmp_path / "in" / folder / f"f{number}.pgm").write_bytes(b"P5 32 32 255 " + bytes([20 * number] * 1024))
    with pytest.raises(GpufaceError, match="give their frame rate with --fps"):
        run(tmp_path / "in", out)
    run(tmp_path / "in", out, fps=10)
    assert summary(out, "status", "frames") == {"P01/a": ("done", "4"), "P02": ("partial", "3")}
    np.testing.assert_allclose(
        pd.read_parquet(out / "P01/a.frames.parquet")["yaw"], np.arange(8, 12) * 20 / 255, atol=2**-13
    )
    assert run(tmp_path / "in", out, fps=10).skipped == 2
    assert run(tmp_path / "in/P02", out, fps=20).partial == 1
    assert pd.read_parquet(out / "P02.frames.parquet")["time_s"].tolist() == pytest.approx([0, 0.05, 0.15])
    assert len(list(out.glob("set-aside/*"))) == 1  # corrections at 10 frames/s would be wrong at 20
    (tmp_path / "in/P02/f3.pgm").write_bytes((tmp_path / "in/P02/f2.pgm").read_bytes())
    assert run(tmp_path / "in/P02", out, fps=20).done == 1


def test_every_decoder_can_be_asked_for(clips, out):
    from gpuface.video import DECODERS

    with pytest.raises(GpufaceError, match=f"must be one of {', '.join(DECODERS)}$"):
        run(clips, out, decoder="other")
