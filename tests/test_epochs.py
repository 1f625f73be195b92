import itertools
import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from known_findings import KnownFolder, event, glance, without_figures
from stored_trips import gpuface, store
from trips import Trip, eventful_trip

from gpuface import Config, GpufaceError


@pytest.fixture
def folder(tmp_path, monkeypatch):
    known = KnownFolder(tmp_path / "out", monkeypatch)
    known.add("P1/drive.mp4", [glance(2, 3), glance(5, 8), event("long_closure", 12, 14)])
    known.add("P2/drive.mp4", [glance(1, 2)], unseen=(4, 10))
    return known.path


def epochs(folder, sheet, *options, status=0):
    (folder.parent / "epochs.csv").write_text(sheet)
    gpuface("epochs", folder, folder.parent / "epochs.csv", "-o", folder.parent / "table.csv", *options, status=status)
    return pd.read_csv(folder.parent / "table.csv")


def test_time_is_cut_at_the_edge_and_so_is_a_glance(folder):
    table = epochs(folder, "clip,start_s,end_s\nP1/drive,6,16\nP2/drive,0,4\nP1/drive,0,6\nP1/drive,6,7\n")
    assert table.eyes_off_road_s.tolist() == [2, 1, 2, 1]
    assert table.glances.tolist() == [1, 1, 2, 1]
    assert table.glance_longest_s.tolist() == [2, 1, 1, 1]
    assert table.glances_cut.tolist() == [1, 0, 1, 1]
    assert table.perclos.fillna(-1).tolist() == [0.2, 0, 0, -1]
    assert set(table.status) == {"done"}


@pytest.mark.parametrize("times", ["5.5;65", "5,5;65,0", "0:05.5;1:05", "00:00:05,5;0:01:05.000"])
def test_times_are_seconds_or_a_clock(folder, times):
    table = epochs(folder, f"My study\n\nClip;Start_S;END_S\nP1/drive;{times}\n")
    assert table.loc[0, ["start_s", "end_s", "eyes_off_road_s"]].tolist() == [5.5, 65, 2.5]


def test_the_users_columns_come_back_as_typed(folder):
    epochs(folder, "Event ID,clip,start_s,end_s,Status,Note\n007,p1/DRIVE,0,6,crash,=1+1\n")
    header, row = (folder.parent / "table.csv").read_text().splitlines()
    assert header.startswith("Event ID,clip,start_s,end_s,Status_given,Note,status,reason,flags,video_s,")
    assert row.startswith("007,p1/DRIVE,0.0,6.0,crash,'=1+1,done,")


def test_what_cannot_be_measured_says_why(folder):
    rows = ["P1/drive,15,30", "P1/drive,-0:02,4", "P1/drive,30,36", "P3/drive,0,6", "drive,0,6", "P2/drive,4,10"]
    table = epochs(folder, "\n".join(["clip,start_s,end_s", *rows]))
    assert table.status.tolist() == ["partial", "partial", "empty", "empty", "empty", "done"]
    assert table.video_s.fillna(-1).tolist() == [5, 4, -1, -1, -1, 6]
    for reason, words in zip(table.reason[:5], ("ends at 20", "before", "ends at 20", "P3", "in full"), strict=True):
        assert words in reason
    assert table.loc[2:4, "video_s":].isna().all(axis=None)
    assert table.loc[5, ["perclos", "glances", "eyes_off_road_s", "glances_cut"]].isna().all()


def test_a_table_of_empty_rows_has_every_column(folder):
    columns = list(epochs(folder, "clip,start_s,end_s\nP1/drive,0,6"))
    assert list(epochs(folder, "clip,start_s,end_s\nnone,0,6", "--by", "clip", status=1)) == columns


def test_no_source_path_is_written(tmp_path):
    store(tmp_path / "out", "P1/a.mp4", eventful_trip().columns())
    (tmp_path / "videos").mkdir()
    (tmp_path / "videos/broken.mp4").write_text("no video")
    gpuface("run", tmp_path / "videos/broken.mp4", "-o", tmp_path / "out", "--workers", "1", status=1)
    names = (tmp_path / "videos/P1/a.mp4", "broken.mp4", tmp_path / "videos/other.mp4")
    table = epochs(tmp_path / "out", "clip,start_s,end_s\n" + "".join(f"{name},0,6\n" for name in names))
    assert table["clip"].tolist() == ["P1/a.mp4", "broken.mp4", "other.mp4"]
    assert table.reason[1].startswith("the clip failed: ")
    assert tmp_path.name not in (tmp_path / "table.csv").read_text()


def test_a_zone_that_a_clip_was_not_measured_for_is_empty(tmp_path):
    settings = Config(events={"zones": {"passenger": {"yaw": (20, 90), "pitch": (-30, 30)}}}).events
    store(tmp_path / "out", "zoned.mp4", eventful_trip().columns(), settings=settings)
    store(tmp_path / "out", "plain.mp4", eventful_trip().columns())
    table = epochs(tmp_path / "out", "clip,start_s,end_s\nplain,0,20\nvideos/zoned.mp4,0,20\n")
    assert table["clip"].tolist() == ["plain", "zoned.mp4"]
    assert table.glances.tolist() == [1, 1]
    assert table.glances_passenger.fillna(-1).tolist() == [-1, 1]


def test_epochs_have_the_trips_corrections(tmp_path):
    store(tmp_path / "out", "a.mp4", eventful_trip().columns())
    (tmp_path / "corrections.csv").write_text("clip,action,kind,start_s,end_s\na,reject,long_closure,5,6.5\n")
    assert epochs(tmp_path / "out", "clip,start_s,end_s\na,4,8").perclos[0] > 0.3
    gpuface("events", tmp_path / "out", "--corrections", tmp_path / "corrections.csv")
    assert epochs(tmp_path / "out", "clip,start_s,end_s\na,4,8").perclos[0] == 0


def test_groups_are_weighted_by_the_time_seen(folder):
    rows = ["P1/drive,0,10,A,$task$", "P2/drive,0,10,a,$Task$", "none,0,6,A,$task$", "P1/drive,10,20,A,base"]
    epochs(folder, "\n".join(["clip,start_s,end_s,Driver,Condition", *rows]), "--by", "driver, CONDITION")
    groups = pd.read_csv(folder.parent / "table.groups.csv")
    assert groups.iloc[:, :4].values.tolist() == [["A", "$task$", 2, 1], ["A", "base", 1, 0]]
    assert groups.eyes_off_road_share.tolist() == pytest.approx([(4 + 1) / (10 + 4), 0], abs=1e-4)
    assert groups.glance_mean_s[0] == pytest.approx(5 / 3, abs=1e-4)
    assert (folder.parent / "table.groups.png").read_bytes().startswith(b"\x89PNG")


@pytest.fixture(scope="module")
def trip_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study") / "out"
    store(folder, "a.mp4", eventful_trip().glance(8, 9, yaw=30).lose_face(3, 4).cut(9.5, 10.5).columns())
    return folder


@given(st.sets(st.floats(0.001, 21), max_size=8), st.randoms())
def test_epochs_that_tile_a_trip_add_up_to_it(trip_folder, cuts, random):
    edges = [0, *sorted({round(cut, 3) for cut in cuts}), 22]
    rows = [f"a,{start},{end},all" for start, end in itertools.pairwise(edges)]
    random.shuffle(rows)
    sheet, output = trip_folder.parent / "epochs.csv", trip_folder.parent / "table.csv"
    sheet.write_text("\n".join(["clip,start_s,end_s,part", *rows]))
    with pytest.MonkeyPatch.context() as patch:
        without_figures(patch)
        gpuface("epochs", trip_folder, sheet, "-o", output, "--by", "part")
    table, pooled = pd.read_csv(output), pd.read_csv(output.with_suffix(".groups.csv")).iloc[0]
    trip = pd.read_csv(trip_folder / "summary.csv").iloc[0]
    additive = [name for name in table if name.endswith(("seen_s", "video_s", "off_road_s"))]
    shares = [name for name in table if name.endswith("_share") or name.startswith("perclos")]
    assert trip.glances >= 2 and trip.blinks >= 1
    np.testing.assert_allclose(table[additive].sum(), trip[additive].astype(float), atol=2e-3)
    np.testing.assert_allclose(
        pooled[additive + shares].astype(float), trip[additive + shares].astype(float), atol=2e-4
    )
    assert trip.glances <= table.glances.sum() <= trip.glances + table.glances_cut.sum()
    assert not (table.glance_longest_s > table.eyes_off_road_s + 2e-3).any()


@pytest.mark.parametrize(
    ("sheet", "options", "message"),
    [
        ("clip,start_s,end_s\na,6,6", (), "line 2: end_s is 6 s, but must be after"),
        ("clip,start_s,end_s\na,0,6\na,,6", (), "line 3: start_s is empty"),
        ("clip,start_s,end_s\na,0,1:75", (), "line 2: end_s is '1:75', but must be seconds"),
        ("clip,start_s,end_s\na,0,0:00:01:12", (), "h:mm:ss.s"),
        ("clip,start,end\na,0,6", (), "no column named start_s"),
        ("clip,start_s,end_s\n", (), "no rows"),
        ("clip,start_s,end_s\na,0,6", ("--by", "driver"), "no column named 'driver'"),
    ],
)
def test_a_wrong_sheet_is_named(folder, sheet, options, message):
    with pytest.raises(GpufaceError, match=message):
        epochs(folder, sheet, *options)


def test_only_an_earlier_table_is_written_over(folder):
    epochs(folder, "clip,start_s,end_s\nP1/drive,0,6")
    table = folder.parent / "table.csv"
    with pytest.raises(GpufaceError, match="would be lost"):
        gpuface("epochs", folder, table, "-o", table)
    for precious in (folder.parent / "epochs.csv", folder / "summary.csv"):
        with pytest.raises(GpufaceError, match="would be lost"):
            gpuface("epochs", folder, table, "-o", precious)


@pytest.mark.parametrize("place", [1, 999])
def test_a_table_with_a_column_added_is_kept(folder, place):
    sheet = "clip,start_s,end_s\nP1/drive,0,6"
    epochs(folder, "clip,start_s,end_s\nP1/drive,0,9")
    table = epochs(folder, sheet)
    assert not list(folder.parent.glob("*kept*"))
    table.insert(min(place, table.shape[1]), "note", "mine")
    table.to_csv(folder.parent / "table.csv", index=False)
    assert "note" not in epochs(folder, sheet)
    assert pd.read_csv(folder.parent / "table.kept1.csv").note.tolist() == ["mine"]


def test_activities_are_measured_and_plotted_where_they_were_looked_for(tmp_path, monkeypatch):
    known = KnownFolder(tmp_path / "out", monkeypatch).add("a.mp4", [event("phone_call", 2, 8)]).add("b.mp4")
    table = epochs(known.path, "clip,start_s,end_s,part\na,0,4,x\nb,0,4,x", "--by", "part")
    assert table.phone_call_s.fillna(-1).tolist() == [2, -1]
    assert pd.read_csv(tmp_path / "table.groups.csv").phone_call_share.tolist() == [0.5]


def test_a_copy_is_marked_and_a_number_that_may_have_been_shortened_is_ambiguous(tmp_path, monkeypatch):
    without_figures(monkeypatch)
    for name in ("3.1.mp4", "3.10.mp4"):
        store(tmp_path / "out", name, Trip(4).columns(), "libx264")
    shutil.copy(tmp_path / "videos/3.1.mp4", tmp_path / "videos/again.mp4")
    gpuface("run", tmp_path / "videos/again.mp4", "-o", tmp_path / "out", "--workers", "1")
    table = epochs(tmp_path / "out", "clip,start_s,end_s,part\n3.1.mp4,0,4,x\nagain,0,4,x\n3.1,0,4,x", "--by", "part")
    assert table["flags"].fillna("").str.contains("copy").tolist() == [False, True, False]
    assert table.status[2] == "empty" and "3.10" in table.reason[2]
    assert pd.read_csv(tmp_path / "table.groups.csv").copied_epochs.tolist() == [1]
    assert "4 s of the 8 s" in gpuface("sample", tmp_path / "out", "-o", tmp_path / "sample.csv", "-n", 1)


def test_time_that_was_not_analysed_or_not_timed_gives_no_seconds(tmp_path):
    columns = eventful_trip().columns()
    store(tmp_path / "out", "raw.h264", columns, info={"guessed_rate": True})
    columns["calibration_only"] = columns["time_s"] >= 10
    store(tmp_path / "out", "part.mp4", columns, info={"spans": [[0, 10]]})
    table = epochs(tmp_path / "out", "clip,start_s,end_s\nraw,0,10\npart,0,10\npart,12,18")
    assert table.perclos[0] == pytest.approx(table.perclos[1], abs=0.02)
    assert table.blinks_per_min.notna().tolist() == [False, True, False]
    assert table.reason[2].startswith("not analysed")
