"""What gpuface 0.1 stored opens whole in every command."""

import shutil
from pathlib import Path

import av
import pandas as pd
import pytest
from batch_support import contents, corrections_of, run_inline, settings_of, summary
from stored_trips import gpuface

from gpuface import Config, load, run

FIXTURES = Path(__file__).parent / "fixtures/version-1"


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES, tmp_path / "study"))
    return tmp_path / "study"


@pytest.fixture
def videos_in_place(study):
    for status in study.glob("out/car/*.status.json"):
        status.write_text(status.read_text().replace("/tmp/study", study.as_posix()))


def check_the_users_work_is_kept(folder="out"):
    events, settings = load(folder)["trip"].events, settings_of(folder, "trip")
    verdicts = [(row["action"], row["kind"]) for row in corrections_of(folder, "trip")]
    assert verdicts == [("reject", "blink"), ("add", "yawn")]
    assert events.query("corrected")[["kind", "start_s"]].values.tolist() == [["yawn", 6.2]]
    assert events.query("kind == 'blink' and 2 < start_s < 3").empty
    assert (settings["shut_share"], settings["long_closure_s"]) == (0.25, 0.6)
    assert summary(Path(folder), "forward_yaw", "forward_pitch", "open_gap") == {
        "car/short.mp4": ("2.2", "2.1", "0.11"),
        "car/trip.mp4": ("2.2", "2.1", "0.125"),
    }
    assert not list(Path(folder).rglob("*.kept*"))


def test_load_gives_what_was_stored_and_changes_nothing(study):
    results = load("out")
    stored = pd.read_csv("out/summary.csv")
    pd.testing.assert_frame_equal(
        results.summary[["clip", "frames", "perclos"]], stored[["clip", "frames", "perclos"]], check_dtype=False
    )
    assert results.summary["flags"].tolist() == ["old_rules"] * 2
    frames = pd.read_parquet("out/car/trip.mp4.frames.parquet")
    assert results.clip("trip").frames.yaw.tolist() == frames.yaw.tolist()
    assert (len(results.clip("trip").states), len(results.clip("short").frames)) == (120, 18)
    assert contents(study / "out") == contents(FIXTURES / "out")


def test_events_keep_corrections_thresholds_and_calibration(study):
    gpuface("events", "out", "-o", "other")
    assert contents(study / "out") == contents(FIXTURES / "out")
    gpuface("events", "out", "--corrections", "corrections.csv", "--config", "config.toml")
    for folder in ("out", "other"):
        check_the_users_work_is_kept(folder)
        assert summary(Path(folder), "looks_away", "glances")["car/trip.mp4"] == ("1", "1")
    assert (
        contents(study / "out")["car/trip.mp4.frames.parquet"] == contents(FIXTURES)["out/car/trip.mp4.frames.parquet"]
    )


def test_a_threshold_that_the_config_named_stays_until_another_config_is_given(study):
    gpuface("events", "out")
    assert settings_of("out", "trip")["yawn_s"] == 1.5
    gpuface("events", "out", "--config", "default")
    assert settings_of("out", "trip")["yawn_s"] == Config().events.yawn_s


def test_a_run_of_the_moved_archive_keeps_them_too(study):
    report = run_inline("clips", "out", "config.toml")
    assert (report.moved, report.done) == (2, 2)
    check_the_users_work_is_kept()


def test_the_config_and_the_pose_model_run(study):
    assert run("clips/car/trip.mp4", "new", "config.toml", device="cpu", pose_model="pose.safetensors").done == 1
    frames = pd.read_parquet("new/trip.mp4.frames.parquet")
    stored = pd.read_parquet("out/car/trip.mp4.frames.parquet")
    assert (frames.yaw - stored.yaw).abs().median() < 3
    assert (frames.custom_yaw - stored.yaw).abs().median() < 8


def test_exports(study):
    for target in ("openface", "elan", "states"):
        gpuface("export", "out", "--to", target)
    assert [len(pd.read_csv(f"out/car/trip.mp4.{name}.csv")) for name in ("openface", "states")] == [120, 120]
    assert "yawn (corrected)" in Path("out/car/trip.mp4.eaf").read_text()
    gpuface("events", "out")
    check_the_users_work_is_kept()


def test_epochs_and_evaluate(study):
    Path("epochs.csv").write_text("clip,start_s,end_s\ntrip,3,7\nshort,0,1\n")
    gpuface("epochs", "out", "epochs.csv", "-o", "measured.csv")
    measured = pd.read_csv("measured.csv")
    assert measured.video_s.tolist() == pytest.approx([4, 1], abs=0.07)
    assert measured.loc[0, ["looks_away", "yawns"]].tolist() == [1, 1]
    Path("coding.csv").write_text("clip,kind,start_s,end_s\ntrip,head_off_road,3.5,6\n")
    assert "head_off_road" in gpuface("evaluate", "out", "coding.csv", "-o", "evaluation")


def test_overlays_and_review(study, videos_in_place):
    gpuface("overlay", "out", "--anonymous", "--clip", "short")
    gpuface("review", "out")
    for name, frames in {"trip.mp4.overlay.mp4": 120, "short.mp4.anonymous.mp4": 18}.items():
        with av.open(f"out/car/{name}") as video:
            assert video.streams.video[0].frames == frames
    assert Path("out/review/index.html").exists()


def test_a_video_that_was_stored_twice_gets_one_row_with_its_corrections(study, videos_in_place):
    for path in Path("out/car").glob("trip.mp4.*"):
        shutil.copy(path, "out")
    Path("out/car/trip.mp4.corrections.csv").unlink()
    assert run_inline("clips", "out", "config.toml").done == 2
    check_the_users_work_is_kept()
    assert not Path("out/set-aside").exists()
