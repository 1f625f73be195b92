"""`gpuface events`: thresholds, calibration by hand or pooled, and a second output folder."""

import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from batch_support import contents, settings_of
from stored_trips import gpuface, store
from trips import Trip, eventful_trip

from gpuface import Config, GpufaceError, load
from gpuface.batch.findings import find_in


@pytest.fixture
def out(tmp_path):
    store(tmp_path / "out", "car/trip.mp4", eventful_trip().columns())
    return tmp_path / "out"


def clip(folder, name="car/trip.mp4"):
    return load(folder)[name]


def config(folder, text):
    (path := folder.parent / "mine.toml").write_text(text)
    return path


def test_the_stored_findings_are_those_found(out):
    table = pd.read_csv(out / "car/trip.mp4.events.csv")
    assert " ".join(table) == "kind start_frame end_frame start_s end_s direction confidence corrected zone"
    assert (table.end_s * 15 - 1).tolist() == pytest.approx(table.end_frame.tolist(), abs=0.01)
    found = find_in(eventful_trip().columns(), Config().events)
    stored = clip(out).events.drop(columns="duration_s").astype(object)
    assert stored.where(stored.notna(), None).to_dict("records") == [
        {name: getattr(event, name) for name in stored} for event in found.events
    ]
    states = pd.read_parquet(out / "car/trip.mp4.states.parquet")
    pd.testing.assert_frame_equal(states, pd.DataFrame(found.states.to_columns()))


def test_only_what_is_named_changes(out):
    store(out, "car/asleep.mp4", Trip(5).close_eyes(-1, 6).columns())
    gpuface("events", out, "--pool")
    gpuface("events", out, "--config", config(out, "[events]\nlong_closure_s = 2"))
    gpuface("events", out, "--config", config(out, "[events]\nyawn_s = 5"))
    gpuface("events", out)
    assert [clip(out).summary[name] for name in ("long_closures", "yawns")] == [0, 0]
    assert settings_of(out, "asleep")["open_gap"] == pytest.approx(0.1, abs=0.005)
    gpuface("events", out, "--config", "default")
    assert [clip(out).summary[name] for name in ("long_closures", "yawns")] == [1, 1]
    assert settings_of(out, "asleep")["open_gap"]
    gpuface("events", out, "--reset")
    assert settings_of(out, "asleep") == Config().events.model_dump(mode="json")
    assert not list(out.rglob("*kept*"))


def test_pooling_never_overrules_a_value_that_was_given(out):
    store(out, "car/by-run.mp4", Trip(5).columns(), settings=Config(events={"forward": (1, 2)}).events)
    store(out, "car/by-hand.mp4", Trip(5).columns())
    gpuface("events", out, "--config", config(out, "[events]\nforward = [3, 4]"), "--clip", "by-hand")
    gpuface("events", out, "--pool")
    forwards = [settings_of(out, name)["forward"] for name in ("by-run", "by-hand", "trip")]
    assert forwards == [[1, 2], [3, 4], pytest.approx((-20, 10), abs=1.5)]


def test_pooling_takes_a_folder_level_and_names_the_clips_left_out(tmp_path, caplog):
    out = tmp_path / "out"
    store(out, "P01/t1/face.mp4", Trip(30).columns())
    store(out, "P01/t2/face.mp4", Trip(5, forward=(25, 10)).columns(), table=".frames.csv")
    store(out, "P01/t3/face.mp4", Trip(5).set(["head_x", "head_y"], 0, 5, 400).columns())
    store(out, "P02/t1/face.mp4", Trip(5, forward=(25, 10)).columns())
    with pytest.raises(GpufaceError, match=r"nothing to pool.*--pool 1"):
        gpuface("events", out, "--pool")
    gpuface("events", out, "--pool", 1)
    assert [clip(out, name).summary["away_share"] for name in ("t2/face", "P02/t1/face")] == [1, 0]
    assert "P01/t3/face.mp4 is left out of the pool of P01" in caplog.text
    assert "P02/t1/face.mp4 is alone in its folder" in caplog.text
    assert settings_of(out, "t3/face")["forward"] is None


def test_forward_and_open_gap_can_be_given_for_a_folder(out):
    store(out, "van/trip.mp4", Trip(5).columns())
    gpuface("events", out, "--forward", "-60", "10", "--open-gap", "0.12", "--clip", "car")
    assert [clip(out).summary[name] for name in ("forward_yaw", "open_gap", "away_share")] == [-60, 0.12, 1]
    assert settings_of(out, "van/trip")["forward"] is None
    with pytest.raises(GpufaceError, match=r"open_gap is 3\.0"):
        gpuface("events", out, "--open-gap", "3")


def test_the_summary_has_every_clips_zones(out):
    store(out, "van/trip.mp4", Trip(20).glance(5, 6, yaw=30, pitch=20).columns())
    gpuface(
        "events", out, "--clip", "van", "--config", config(out, "[zones]\nradio = {yaw = [-50, 50], pitch = [10, 40]}")
    )
    assert pd.read_csv(out / "summary.csv").glances_radio.fillna(-1).tolist() == [-1, 1]


def test_another_output_is_a_result_folder_and_the_first_stays_as_it_was(out):
    before, other = contents(out), out.with_name("strict")
    gpuface("events", out, "-o", other, "--config", config(out, "[events]\nyawn_s = 5"))
    (corrections := out.with_name("c.csv")).write_text("clip,action,kind,start_s,end_s\ntrip,add,blink,8,8.2\n")
    gpuface("events", other, "--corrections", corrections)
    assert (clip(other).summary["yawns"], clip(other).summary["blinks"]) == (0, 2)
    gpuface("events", out, "-o", other)
    assert pd.read_csv(other / "summary.csv")[["yawns", "blinks"]].values.tolist() == [[1, 2]]
    assert contents(out) == before
    assert not list(other.rglob("*kept*"))
    with pytest.raises(GpufaceError, match="inside each other"):
        gpuface("events", out, "-o", out / "strict")


def test_several_corrections_files_follow_one_option_and_disagreements_outlast_other_merges(out):
    store(out, "van/other.mp4", Trip(5).columns())
    rows = {"a": "trip,add,yawn,1,2,A", "b": "trip,reject,yawn,1,2,B", "c": "other,add,yawn,1,2,A"}
    for name, row in rows.items():
        out.with_name(name).write_text(f"clip,action,kind,start_s,end_s,reviewer\n{row}\n")
    assert "disagreements: 1" in gpuface("events", out, "--corrections", out.with_name("a"), out.with_name("b"))
    line = gpuface("events", out, "--corrections", out.with_name("c"))
    assert "1 of 1 clips; corrections merged: 1; disagreements: 1" in line
    gpuface("events", out, out.with_name("a"), status=2)


def test_events_edited_by_hand_are_kept_but_not_used(out):
    events, measures = clip(out).events, clip(out).measures()
    Path(out, "car/trip.mp4.events.csv").write_text("my notes")
    pd.testing.assert_series_equal(clip(out).measures(), measures, check_exact=True)
    gpuface("events", out)
    assert Path(out, "car/trip.mp4.events.kept1.csv").read_text() == "my notes"
    pd.testing.assert_frame_equal(clip(out).events, events, check_exact=True)


def test_a_damaged_table_fails_alone(out, caplog):
    store(out, "car/a.mp4", Trip().columns())
    Path(out, "car/a.mp4.frames.parquet").write_bytes(b"PAR1")
    assert "1 of 2" in gpuface("events", out, "--pool", status=1)
    assert "car/a.mp4: cannot read the table" in caplog.text


def test_events_need_no_slow_import(out):
    code = "import sys; from gpuface.cli import app; app(sys.argv[1:], standalone_mode=False); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, "events", out], text=True).split()
    assert not {"torch", "pandas", "av", "cv2"} & {*modules}
