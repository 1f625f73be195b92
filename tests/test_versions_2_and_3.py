"""What gpuface 0.2 and 0.3 stored opens whole in every command."""

import shutil
from pathlib import Path

import av
import pandas as pd
import pytest
from batch_support import contents, corrections_of, make_clip, run_inline, settings_of, summary
from stored_trips import gpuface

from gpuface import load

FIXTURES = Path(__file__).parent / "fixtures"
FLAGS = {2: ["old_rules; own_settings", "old_rules"], 3: ["corrections_set_aside; own_settings", ""]}
POOLED_OPEN_GAP = {2: "0.131", 3: "0.127"}


@pytest.fixture(params=[2, 3])
def version(request):
    return request.param


@pytest.fixture(autouse=True)
def study(version, tmp_path, monkeypatch):
    """That version's files, beside the clips that both were made from."""
    study = shutil.copytree(FIXTURES / "version-2", tmp_path / "study", ignore=shutil.ignore_patterns("out"))
    monkeypatch.chdir(shutil.copytree(FIXTURES / f"version-{version}", study, dirs_exist_ok=True))
    return study


@pytest.fixture
def videos_in_place(study):
    for status in study.rglob("*status.json"):
        status.write_text(status.read_text().replace("/tmp/study", study.as_posix()))


def check_the_users_work_is_kept(version, folder="out"):
    events, settings = load(folder)["trip"].events, settings_of(folder, "trip")
    verdicts = [(row["reviewer"], row["action"], row["kind"]) for row in corrections_of(folder, "trip")]
    assert verdicts[:3] == [("A", "reject", "blink"), ("A", "add", "yawn"), ("A", "reject", "blink")]
    assert verdicts[3] == ("B", "accept", "blink")
    corrected = events.query("corrected")[["kind", "start_s"]].round(1).values.tolist()
    assert corrected[:2] == [["yawn", 6.2], ["blink", 6.9]]
    assert events.query("kind == 'blink' and 2 < start_s < 3").empty
    assert (settings["long_closure_s"], *settings["zones"]) == (0.6, "mirror")
    rows = summary(Path(folder), "forward_yaw", "forward_pitch", "open_gap")
    assert rows["car/short.mp4"] == ("2.0", "1.7", "0.11")
    assert rows["car/trip.mp4"] == ("2.0", "1.7", POOLED_OPEN_GAP[version])
    assert len(pd.read_csv(f"{folder}/disagreements.csv")) == 2
    assert not list(Path(folder).rglob("*.kept*"))


def test_load_gives_what_was_stored_and_changes_nothing(study, version):
    results, stored = load("out"), pd.read_csv("out/summary.csv")
    columns = stored.columns.drop(["reason", "flags", "copy_of", "made_with"])
    pd.testing.assert_frame_equal(results.summary[columns], stored[columns], check_dtype=False)
    assert results.summary["flags"].tolist() == FLAGS[version]
    trip = results.clip("trip")
    pd.testing.assert_frame_equal(trip.frames, pd.read_parquet("out/car/trip.mp4.frames.parquet"))
    assert trip.states.blink.tolist() == pd.read_parquet("out/car/trip.mp4.states.parquet").blink.tolist()
    assert trip.events.start_s.tolist() == pd.read_csv("out/car/trip.mp4.events.csv").start_s.tolist()
    assert len(results.clip("short").frames) == 18
    assert contents(study / "out") == contents(FIXTURES / f"version-{version}/out")


def test_events_keep_verdicts_thresholds_and_calibration(study, version):
    gpuface("events", "out", "-o", "other")
    assert contents(study / "out") == contents(FIXTURES / f"version-{version}/out")
    assert "corrections merged: 0" in gpuface("events", "out", "--corrections", "corrections.csv", status=1)
    gpuface("events", "out")
    for folder in ("out", "other"):
        check_the_users_work_is_kept(version, folder)
        assert summary(Path(folder), "looks_away")["car/trip.mp4"] == ("1",)
        assert "old_rules" not in Path(folder, "summary.csv").read_text()


def test_a_run_of_the_moved_archive_keeps_them_and_gives_new_clips_the_folders_thresholds(version):
    make_clip(Path("clips/car/new.mp4"))
    report = run_inline("clips", "out")
    assert (report.moved, report.done) == (2, 3)
    check_the_users_work_is_kept(version)
    settings = settings_of("out", "new")
    assert (settings["long_closure_s"], *settings["zones"], settings["open_gap"]) == (0.6, "mirror", None)
    assert "corrections merged: 1" in gpuface("events", "out", "--corrections", "unmerged.csv")
    assert load("out")["trip"].events.kind.iloc[-1] == "long_closure"


def test_what_was_set_aside_returns_with_its_video(videos_in_place):
    run_inline("clips", "out")
    assert "corrections_set_aside" in summary(Path("out"), "flags")["car/short.mp4"][0]
    Path("replaced.mp4").replace("clips/car/short.mp4")
    run_inline("clips", "out")
    assert len(load("out")["short"].frames) == 15
    assert [row["kind"] for row in corrections_of("out", "short")] == ["yawn"]


def test_exports(version):
    for target in ("openface", "elan", "states"):
        gpuface("export", "out", "--to", target)
    assert [len(pd.read_csv(f"out/car/trip.mp4.{name}.csv")) for name in ("openface", "states")] == [120, 120]
    assert "yawn (corrected)" in Path("out/car/trip.mp4.eaf").read_text()
    check_the_users_work_is_kept(version)
    gpuface("events", "out")
    check_the_users_work_is_kept(version)


def test_epochs_sample_and_evaluate():
    Path("epochs.csv").write_text("clip,start_s,end_s\ntrip,3,7\nshort,0,1\n")
    gpuface("epochs", "out", "epochs.csv", "-o", "measured.csv")
    measured = pd.read_csv("measured.csv")
    assert measured.video_s.tolist() == pytest.approx([4, 1], abs=0.07)
    assert measured.loc[0, ["looks_away", "yawns"]].tolist() == [1, 1]
    gpuface("sample", "out", "-o", "sample.csv", "-n", 2, "--seconds", 1)
    assert len(pd.read_csv("sample.csv")) == 2
    Path("coding.csv").write_text("clip,kind,start_s,end_s\ntrip,head_off_road,3.5,6\n")
    assert "head_off_road" in gpuface("evaluate", "out", "coding.csv", "-o", "evaluation")


def test_overlays_and_review(version, videos_in_place):
    gpuface("overlay", "out", "--clip", "short")
    gpuface("review", "out")
    with av.open("out/car/short.mp4.overlay.mp4") as video:
        assert video.streams.video[0].frames == 18
    assert Path("out/review/index.html").exists()
    check_the_users_work_is_kept(version)
    gpuface("events", "out")
    check_the_users_work_is_kept(version)


def test_fit_and_its_config(version):
    coded = "trip,blink,0.93,1.13\ntrip,blink,2.33,2.53\ntrip,blink,6.93,7.13\ntrip,coded,0,8\n"
    Path("coding.csv").write_text(f"clip,kind,start_s,end_s\n{coded}")
    gpuface("fit", "out", "coding.csv", "-o", "lab.toml")
    gpuface("events", "out", "--config", "lab.toml")
    check_the_users_work_is_kept(version)
