import shutil

import pandas as pd
import pympi
import pytest
from known_findings import KnownFolder, event, glance
from stored_trips import MARKUP, gpuface, store
from trips import eventful_trip

from gpuface.core.errors import GpufaceError

HEADER = "clip,kind,start_s,end_s,zone,coder"
COUNTS = ["found", "missed", "false"]


@pytest.fixture(autouse=True)
def no_plot(request, monkeypatch):
    """Drawing takes longer than all the rest."""
    if "plot" not in request.node.name:
        monkeypatch.setattr("gpuface.study.coding.coding_plot.plot_bland_altman", lambda *_: None)
        monkeypatch.setattr("gpuface.study.coding.report.Report.write_figure", lambda *_: None)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    known = KnownFolder(tmp_path / "out", monkeypatch)
    glances = [glance(2, 4, "mirror"), glance(6, 7, "centre_stack"), glance(15, 17, "mirror")]
    known.add("P1/a.mp4", [*glances, event("blink", 1, 1.2), event("long_closure", 10, 12)])
    known.add("P1/b.mp4", [glance(1, 2, "mirror")], unseen=(10, 20))
    return known.path


def scores(folder, *files):
    output = folder.parent / "scores"
    gpuface("evaluate", folder, *files, "-o", output)
    return {path.stem.removeprefix("validation-"): pd.read_csv(path) for path in output.glob("*.csv")}


def validate(folder, *rows):
    (folder.parent / "coding.csv").write_text("\n".join([HEADER, *rows]))
    return scores(folder, folder.parent / "coding.csv")


def test_scores_of_one_kind(folder):
    tables = validate(folder, "a,coded,0,10", "a,eyes_off_road,2.5,4.2,Mirror", "a,Glance,8,9,centre stack")
    (row,) = tables["events"].to_dict("records")
    assert (row["kind"], row["coded_s"], row["precision"], row["recall"]) == ("eyes_off_road", 10, 0.5, 0.5)
    assert (row["onset_error_s"], row["offset_error_s"], row["onset_absolute_error_s"]) == (-0.5, -0.2, 0.5)
    # Of 100 frames, both mark 15, the coder alone 12, and gpuface alone 15.
    by_chance = 0.27 * 0.30 + 0.73 * 0.70
    assert row["kappa"] == pytest.approx((0.73 - by_chance) / (1 - by_chance), abs=1e-4)
    assert tables["matches"].outcome.tolist() == ["found", "missed", "false"]
    zones = tables["zones"].set_index("reference_zone").loc[:, "road_s":]
    assert list(zones) == ["road_s", "centre_stack_s", "mirror_s"]
    assert zones.values.tolist() == [[5.8, 1, 0.5], [1, 0, 0], [0.2, 0, 1.5]]
    assert tables["stretches"][["measure", "reference_value", "value"]].values.tolist() == [["eyes_off_road_s", 2.7, 3]]


@pytest.mark.parametrize(
    ("rows", "coded_s", "counts"),
    [
        (["a,coded,0,20", "a,glance,2,4"], 20, [1, 0, 2]),
        (["a,coded,0,5", "a,coded,14,99", "a,glance,2,4"], 11, [1, 0, 1]),
        (["a,glance,2,4", "a,glance,8,9"], 7, [1, 1, 1]),
        (["a,glance,0,2,Forward", "a,glance,2.1,4", "a,eyes on road,14,18"], 8, [1, 0, 1]),
        (["a,coded,0,20", "a,unseen,5,20", "a,glance,2,4"], 5, [1, 0, 0]),
        (["a,coded,0,20", "a,coded_eyes_off_road,5,8"], 3, [0, 0, 1]),
        (["a,coded,0,5", "a,glance,2,4", "b,coded,0,5"], 10, [1, 0, 1]),
    ],
)
def test_only_the_time_that_was_coded_counts(folder, rows, coded_s, counts):
    events = validate(folder, *rows)["events"]
    assert events[["kind", "coded_s", *COUNTS]].values.tolist() == [["eyes_off_road", coded_s, *counts]]


def test_a_span_cut_by_the_edge_of_the_coding_has_no_onset_error(folder):
    events = validate(folder, "a,coded,3,5", "a,glance,3,4.1")["events"]
    assert events.onset_error_s.isna().all() and events.offset_error_s.tolist() == [-0.1]


def test_what_gpuface_could_not_see_is_missed(folder):
    tables = validate(folder, "b,coded,0,8", "b,coded,12,20", "b,glance,1,2,left", "b,glance,14,15,left")
    assert tables["events"][["seen_share", "recall"]].values.tolist() == [[0.5, 0.5]]
    assert tables["zones"].loc[:, "reference_zone":].values.tolist() == [["road", 7, 0, 7], ["left", 0, 1, 1]]
    assert tables["measures"][["stretches", "empty", "bias"]].values.tolist() == [[1, 1, 0]]


def test_perclos_and_its_plot(folder):
    tables = validate(folder, "a,coded,0,9", "a,coded,10,20", "a,blink,1,1.2", "a,long closure,10,13")
    measures = tables["measures"].set_index("measure")
    assert measures.bias.to_dict() == {"perclos": -0.05, "perclos_slow": -0.05}
    assert measures.upper_limit.perclos == pytest.approx(-0.05 + 1.96 * 0.1 / 2**0.5, abs=1e-4)
    assert (folder.parent / "scores/validation.png").read_bytes().startswith(b"\x89PNG")


def test_shut_eyes_may_be_coded_without_their_kind(folder):
    tables = validate(folder, "a,coded,0,20", "a,eyes closed,1,1.2", "a,eyes_shut,10,12")
    assert tables["events"][["kind", "found", "kappa"]].values.tolist() == [["eyes_shut", 2, 1]]
    assert tables["stretches"][["reference_value", "value"]].values.tolist() == [[0.11, 0.11]]


def test_coders_agreement_stands_beside_ours(folder):
    rows = ["a,coded,0,10,,A", "a,coded,0,5,,B", "a,glance,2,4,,A", "a,glance,8,9,,a", "a,glance,2.2,4,,B"]
    events = validate(folder, *rows)["events"]
    assert events[["rater", "reference", "coded_s", *COUNTS, "onset_error_s"]].values.tolist() == [
        ["gpuface", "A", 10, 1, 1, 1, 0],
        ["gpuface", "B", 5, 1, 0, 0, -0.2],
        ["B", "A", 5, 1, 0, 0, 0.2],
    ]


def write_elan(path, tiers, video, origin=None):
    document = pympi.Eaf()
    document.add_linked_file(video, mimetype="video/mp4", time_origin=origin)
    for tier, annotations in tiers.items():
        document.add_tier(tier)
        for annotation in annotations:
            document.add_annotation(tier, *annotation)
    document.to_file(str(path))
    return path


def test_elan_gives_what_the_same_sheet_does(folder, caplog):
    expected = validate(folder, "a,coded,1,10", "a,glance,2.5,4.2,mirror,A", "a,blink,1,1.2,,A", "b,glance,1,3,,A")
    tiers = {
        "Coded": [(0, 9000, "")],
        "glances@A": [(1500, 3200, "Mirror")],
        "eyes@A": [(0, 200, "Blink")],
        "speech": [(0, 500, "hello")],
    }
    first = write_elan(folder.parent / "first.EAF", tiers, "file:///D:/lab/P1/a.mp4", origin=1000)
    second = write_elan(folder.parent / "b.mp4.eaf", {"glance@A": [(1000, 3000, "")]}, "file:///copy.mp4")
    for name, table in scores(folder, first, second).items():
        pd.testing.assert_frame_equal(table, expected[name])
    assert "1 in 'speech'" in caplog.text


def test_the_time_coded_in_an_elan_file_is_its_own_coders(folder):
    files = [
        write_elan(
            folder.parent / f"{coder}.eaf", {"coded": [(0, ms, "")], f"blink@{coder}": [(1000, 1200, "")]}, "a.mp4"
        )
        for coder, ms in (("A", 9000), ("B", 5000))
    ]
    assert scores(folder, *files)["events"].coded_s.tolist() == [9, 5, 5]


def test_our_own_elan_file_agrees_in_full(tmp_path):
    base = store(tmp_path / "out", MARKUP, eventful_trip().columns())
    gpuface("export", tmp_path / "out", "--to", "elan")
    events = scores(tmp_path / "out", shutil.copy(f"{base}.eaf", tmp_path / "renamed.eaf"))["events"]
    assert len(events) == 5 and set(events.reference) == {"gpuface export"}
    assert (events[["precision", "recall", "kappa"]] == 1).all(axis=None)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["c,blink,1,2"], "line 2: no analysed clip is named 'c'"),
        (["a,blnk,1,2"], "line 2: kind is 'blnk', but must be one of blink"),
        (["a,blink,2,1"], "line 2: end_s is 1 s"),
        (["a,blink,1000,1200"], "line 2: it starts at 1000 s, but the clip ends at 20"),
        (["a,yawn,1,4", "a,yawn,2,5"], "line 3: this yawn overlaps another .*line 2"),
        (["a,coded,0,20"], "names no kind of event"),
        (["a,yawn,1,4,,A", "a,yawn,2,5,,B", "b,coded,0,5"], "line 4: name the coder"),
    ],
)
def test_wrong_coding_is_named(folder, rows, message):
    with pytest.raises(GpufaceError, match=message):
        validate(folder, *rows)


def test_wrong_elan_files_are_named(folder):
    (folder.parent / "text.eaf").write_text("no XML")
    unlinked = write_elan(folder.parent / "other.eaf", {"blink": [(0, 200, "")]}, "file:///c.mp4")
    no_kinds = write_elan(folder.parent / "a.eaf", {"speech": [(0, 200, "hello")]}, "file:///a.mp4")
    for path, message in ((folder.parent / "text.eaf", "cannot be read"), (unlinked, "no clip"), (no_kinds, "blink")):
        with pytest.raises(GpufaceError, match=message):
            scores(folder, path)
