import time
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pympi
import pytest
from hypothesis import given
from hypothesis import strategies as st
from known_findings import KnownFolder, event, glance
from scipy.spatial.transform import Rotation
from stored_trips import MARKUP, gpuface, store
from trips import Trip, eventful_trip

from gpuface import GpufaceError, load
from gpuface.study.exports import gaze_angles, pose_angles

KINDS = ("blink", "long_closure", "yawn", "head_off_road", "eyes_off_road")


@given(st.tuples(st.floats(-100, 100), st.floats(-80, 80), st.floats(-60, 60)))
def test_openface_angles_are_the_same_rotation(angles):
    rx, ry, rz = map(Rotation.from_euler, "xyz", pose_angles(np.array([angles]))[0])
    assert (rx * ry * rz).approx_equal(Rotation.from_euler("YXZ", angles, degrees=True), atol=1e-5)


@given(st.floats(-80, 80), st.floats(-80, 80))
def test_openface_gaze_is_positive_to_the_pictures_right_and_down(yaw, pitch):
    right, down, away = Rotation.from_euler("YXZ", [yaw, pitch, 0], degrees=True).apply([0, 0, -1])
    x, y = gaze_angles(np.array(yaw), np.array(pitch))
    assert (np.tan(x), np.tan(y)) == pytest.approx((right / -away, down / -away), abs=1e-6)
    assert x * yaw <= 0 <= y * pitch


def test_openface_columns(tmp_path):
    columns = Trip(2, forward=(30, 0), noise=0).lose_face(1, 1.2).columns()
    base = store(tmp_path / "out", "a.mp4", columns)
    gpuface("export", tmp_path / "out", "--to", "OpenFace")
    table = pd.read_csv(f"{base}.openface.csv")
    assert ",".join(table).startswith("frame,face_id,timestamp,confidence,success,pose_Rx,pose_Ry,pose_Rz,x_0,x_1,")
    assert list(table)[-3:] == ["y_67", "gaze_angle_x", "gaze_angle_y"] and table.shape == (30, 146)
    assert table.gaze_angle_x[3] == pytest.approx(-np.radians(columns["gaze_yaw"][3]), abs=1e-3)
    assert table.iloc[3, :9].tolist() == [4, 0, 0.2, 0.9, 1, 0, 0.524, 0, columns["x_0"][3]]
    assert table.index[table.success == 0].tolist() == [15, 16, 17]
    assert table.confidence[15] == 0 and table.iloc[15, 5:].isna().all()
    gpuface("export", tmp_path / "out", "--to", "openface", "--spaces")
    assert pd.read_csv(f"{base}.openface.csv")[" success"].sum() == 27


def test_elan_reads_back_with_its_video(tmp_path):
    base = store(tmp_path / "out", MARKUP, eventful_trip().columns())
    gpuface("export", tmp_path / "out", "--to", "elan")
    document, events = pympi.Eaf(f"{base}.eaf"), pd.read_csv(f"{base}.events.csv")
    assert tuple(document.get_tier_names()) == KINDS
    assert set(events.kind) == set(KINDS)
    for row in events.fillna({"direction": ""}).itertuples():
        expected = (round(1000 * row.start_s), round(1000 * row.end_s), row.direction or row.kind)
        assert expected in document.get_annotation_data_for_tier(row.kind)
    (media,) = document.get_linked_files()
    assert media["MEDIA_URL"] == f"file://{tmp_path}/videos/{MARKUP}"
    assert (base.parent / media["RELATIVE_MEDIA_URL"]).resolve() == tmp_path / "videos" / MARKUP


@pytest.mark.parametrize(("zone", "hours"), [("IST-5:30", 5.5), ("NST3:30", -3.5)])
def test_elans_date_holds_in_half_hour_time_zones(tmp_path, zone, hours):
    base = store(tmp_path / "out", "a.mp4", Trip(1).columns())
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", zone)
        time.tzset()
        gpuface("export", tmp_path / "out", "--to", "elan")
    time.tzset()
    date = datetime.fromisoformat(pympi.Eaf(f"{base}.eaf").adocument["DATE"])
    assert date.utcoffset() == timedelta(hours=hours)


def test_work_done_in_elan_is_not_overwritten(tmp_path):
    base = store(tmp_path / "out", "a.mp4", eventful_trip().columns())
    for _ in range(2):
        gpuface("export", tmp_path / "out", "--to", "elan")
    Path(f"{base}.eaf").write_text("annotated")
    gpuface("export", tmp_path / "out", "--to", "elan")
    assert [path.read_text() for path in base.parent.glob("*kept*")] == ["annotated"]


def test_states_are_one_zero_or_empty(tmp_path, monkeypatch):
    known = KnownFolder(tmp_path / "out", monkeypatch)
    known.add("a.mp4", [glance(2, 3, "=mirror"), event("blink", 5, 5.2)], unseen=(10, 15))
    gpuface("export", known.path, "--to", "states")
    states = pd.read_csv(known.path / "a.mp4.states.csv")
    assert states.frame.tolist() == list(range(200))
    assert states.index[states.eyes_off_road == 1].tolist() == list(range(20, 30))
    assert states.zone.dropna().tolist() == ["'=mirror"] * 10
    assert states.index[states.eyes_shut.isna()].tolist() == list(range(100, 150))
    assert states.eyes_shut.mean() == 2 / 150
    assert not [name for name in states if name.startswith(("x_", "y_", "source"))]


@pytest.mark.parametrize("rate", [0.5, 10, 15, 100])
def test_states_at_a_rate_hold_the_frame_on_show(tmp_path, rate):
    columns = eventful_trip().cut(8, 10).columns()
    base = store(tmp_path / "out", "a.mp4", columns)
    gpuface("export", tmp_path / "out", "--to", "states")
    by_frame = pd.read_csv(f"{base}.states.csv").drop(columns=["time_s", "duration_s"])
    gpuface("export", tmp_path / "out", "--to", "states", "--rate", rate)
    states = pd.read_csv(f"{base}.states.csv")
    times = states.pop("time_s")
    assert times.tolist() == pytest.approx(np.arange(20 * rate) / rate, abs=1e-6)
    in_gap = times.between(8, 10, "left")
    assert states[in_gap].isna().all(axis=None)
    on_show = np.floor(15 * times[~in_gap] + 1e-3).astype(int) - 30 * (times[~in_gap] >= 10)
    pd.testing.assert_frame_equal(states[~in_gap], by_frame.loc[on_show].set_index(on_show.index), check_dtype=False)


@pytest.mark.parametrize("options", [("elan", "10"), ("states", "0"), ("states", "nan"), ("states", "1e9")])
def test_a_wrong_rate_is_refused(tmp_path, options):
    with pytest.raises(GpufaceError, match="--rate"):
        gpuface("export", tmp_path, "--to", options[0], "--rate", options[1])


def test_elan_shows_a_joined_trip_by_its_overlay_and_names_its_files(tmp_path):
    segments = [{"file": f"{number}.mp4", "start_s": 2 * number, "duration_s": 2} for number in range(2)]
    base = store(tmp_path / "out", "trip", Trip(4).columns(), info={"segments": segments})
    gpuface("export", tmp_path / "out", "--to", "elan")
    document = pympi.Eaf(f"{base}.eaf")
    assert [media["RELATIVE_MEDIA_URL"] for media in document.get_linked_files()] == ["./trip.overlay.mp4"]
    assert document.get_annotation_data_for_tier("file") == [(0, 2000, "0.mp4"), (2000, 4000, "1.mp4")]


def test_activities_are_exported_and_plotted(tmp_path, monkeypatch):
    known = KnownFolder(tmp_path / "out", monkeypatch).add("a.mp4", [event("eating", 2, 5)], unseen=(10, 20))
    for target in ("states", "elan"):
        gpuface("export", known.path, "--to", target)
    assert pd.read_csv(known.path / "a.mp4.states.csv").eating.mean() == 0.3
    assert pympi.Eaf(str(known.path / "a.mp4.eaf")).get_annotation_data_for_tier("eating") == [(2000, 5000, "eating")]
    assert load(known.path)["a"].plot().axes[-1].get_yticklabels()[-1].get_text() == "eating"
