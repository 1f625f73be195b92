import shutil

import pandas as pd
import pympi
import pytest
from known_findings import KnownFolder, event, glance, without_figures
from stored_trips import MARKUP, gpuface, store
from trips import eventful_trip

from gpuface import GpufaceError

HEADER = "clip,kind,start_s,end_s,zone,coder"
COUNTS = ["found", "missed", "false"]


@pytest.fixture(autouse=True)
def no_plot(request, monkeypatch):
    if "plot" not in request.node.name:
        without_figures(monkeypatch)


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
    assert "did not look for them: speech" in caplog.text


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
        (["a,blnk,1,2"], "names no kind of event that gpuface looked for"),
        (["a,,1,2"], "line 2: its kind is empty"),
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
    for path, message in ((folder.parent / "text.eaf", "cannot be read"), (unlinked, "no clip"), (no_kinds, "no kind")):
        with pytest.raises(GpufaceError, match=message):
            scores(folder, path)


def test_a_corrections_file_is_refused_by_name(folder):
    path = folder.parent / "corrections-anna.csv"
    path.write_text("clip,action,kind,start_s,end_s\na,reject,eyes_off_road,2,4")
    with pytest.raises(GpufaceError, match=r"corrections-anna\.csv is a corrections file"):
        scores(folder, path)


def test_corrections_do_not_change_gpufaces_scores(tmp_path):
    store(tmp_path / "out", "a.mp4", eventful_trip().columns())
    rows = ("a,coded,0,20", "a,yawn,1,3")
    before = validate(tmp_path / "out", *rows)["events"]
    (tmp_path / "fix.csv").write_text("clip,action,kind,start_s,end_s\na,reject,yawn,11,14\na,add,yawn,1,3\n")
    gpuface("events", tmp_path / "out", "--corrections", tmp_path / "fix.csv")
    assert before[COUNTS].values.tolist() == [[0, 1, 1]]
    pd.testing.assert_frame_equal(validate(tmp_path / "out", *rows)["events"], before)


BORIS = "Observation id,Source,Time offset (s),Subject,Behavior,Modifier #1,Behavior type,Time,Media file name\n"
NESTED_ELAN = """<ANNOTATION_DOCUMENT AUTHOR="" FORMAT="3.0" VERSION="3.0"
xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xsi:noNamespaceSchemaLocation="EAFv3.0.xsd">
<HEADER><MEDIA_DESCRIPTOR MEDIA_URL="file:///D:/my%20lab/P1/a.mp4"/></HEADER><TIME_ORDER>
<TIME_SLOT TIME_SLOT_ID="t1" TIME_VALUE="2500"/><TIME_SLOT TIME_SLOT_ID="t2" TIME_VALUE="4200"/></TIME_ORDER>
<TIER TIER_ID="trial"/><TIER PARENT_REF="trial" TIER_ID="eyes"><ANNOTATION>
<ALIGNABLE_ANNOTATION ANNOTATION_ID="a1" TIME_SLOT_REF1="t1" TIME_SLOT_REF2="t2"><ANNOTATION_VALUE/>
</ALIGNABLE_ANNOTATION></ANNOTATION></TIER><TIER PARENT_REF="eyes" TIER_ID="glance"><ANNOTATION>
<REF_ANNOTATION ANNOTATION_ID="a2" ANNOTATION_REF="a1"><ANNOTATION_VALUE>Mirror</ANNOTATION_VALUE></REF_ANNOTATION>
</ANNOTATION></TIER></ANNOTATION_DOCUMENT>"""
LAYOUTS = {
    "aggregated.csv": "Observation id,Media file,Subject,Behavior,Modifiers,Behavior type,Start (s),Stop (s)\n"
    "o1,D:\\v\\P1\\a.mp4,Driver,glance,mirror,STATE,2.500,4.200\no1,D:\\v\\P1\\a.mp4,child,glance,,STATE,3,9",
    "tabular.csv": BORIS + "o1,player #1:E:/P1/a.mp4,0,,glance,mirror,START,2.500,E:/P1/a.mp4\n"
    "o1,player #1:E:/P1/a.mp4,0,,glance,mirror,STOP,4.200,E:/P1/a.mp4",
    "edited.csv": BORIS
    + "o1,,0E+00,,Glance,Mirror,START,2.5,a\no1,,0E+00,,glance,mirror,STOP,4.2,a\nTotal,,0,,,,,6.7,",
    "old.tsv": "Observation id\to1\n\nMedia file(s)\n\nTime\tMedia file path\tBehavior\tModifier 1\tStatus\n"
    "2.5\tP1/a.mp4\tglance\tmirror\tSTART\n4.2\tP1/a.mp4\tglance\tmirror\tSTOP",
    "observer.txt": "Time_Relative_sf;Duration_sf;Observation;Behavior;Modifier_1;Event_Type\n"
    "2,5;1,7;a;Glance;mirror;State start\n4,2;0;a;Glance;mirror;State stop",
    "datavyu.csv": "file,column,ordinal,onset,offset,target\na.opf,glance,1,2500,4200,mirror",
    "a.csv": "glance.ordinal,glance.onset,glance.offset,glance.code01\n" + "1,00:00:02:500,00:00:04:200,mirror\n" * 2,
    "mapped.csv": "Clip,Behavior,Start (s),End (s)\na,Blick Spiegel,2.5,4.2\na,Ignore me,0,9",
    "page.csv": "clip,kind,start_s,end_s,direction,zone,coder\nP1/a.mp4,eyes_off_road,2.5,4.2,left,mirror,",
    "nested.eaf": NESTED_ELAN,
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_other_tools_files_give_what_our_own_layout_does(folder, name):
    expected = validate(folder, "a,glance,2.5,4.2,mirror")
    (folder.parent / name).write_text(LAYOUTS[name])
    (folder.parent / "lab.toml").write_text('[coding]\n"Blick Spiegel" = "Glance: Mirror"\n"ignore me" = ""')
    tables = scores(folder, folder.parent / name, "--config", folder.parent / "lab.toml")
    assert tables.keys() == expected.keys()
    for title, table in tables.items():
        pd.testing.assert_frame_equal(table, expected[title])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "who,what,when\nme,glance,3",
            "not from BORIS, Observer or Datavyu, and has no columns .{23}$",
        ),
        ("clip,kind,onset,offset\na,glance,2,4", "is not from BORIS"),
        (BORIS + "o1,,0,,glance,,START,2,a.mp4", "line 2: each START needs a STOP"),
        (BORIS + "o1,,#N/A,,blink,,POINT,2,a.mp4", "line 2: the time offset is '#N/A'"),
        (BORIS + "o1,,3.5,,blink,,POINT,2,a.mp4", "time offset"),
        (BORIS + "o1,,0,,blink,,POINT,2,a.mp4\no1,,0,,blink,,POINT,22,b.mp4", "line 3: .* has several"),
        (BORIS + "o1,,0,Ann,blink,,POINT,2,a.mp4\no1,,0,Bo,blink,,POINT,3,a.mp4", "several subjects"),
    ],
)
def test_a_file_that_could_be_misread_is_refused(folder, text, message):
    (folder.parent / "lab.csv").write_text(text)
    with pytest.raises(GpufaceError, match=message):
        scores(folder, folder.parent / "lab.csv")


def test_point_events_are_matched_but_not_timed(folder):
    tables = validate(folder, "a,coded,0,20", "a,blink,1.3,1.3", "a,blink,5,5")
    assert tables["events"][COUNTS].values.tolist() == [[1, 1, 0]]
    assert tables["events"][["kappa", "onset_error_s"]].isna().all(axis=None) and "measures" not in tables


@pytest.mark.parametrize("name", ["P01/drive.mp4", "anna/drive.mp4", "drive.mp4"])
def test_another_drivers_video_of_the_same_name_is_not_scored(tmp_path, name):
    folder = tmp_path / "P01/out"
    store(folder, name, eventful_trip().columns())  # its video is in P01/videos
    link = "file:///D:/P02/videos/drive.mp4" if name == "drive.mp4" else "file:///D:/P02/drive.mp4"
    with pytest.raises(GpufaceError, match="was in another folder"):
        scores(folder, write_elan(tmp_path / "drive.eaf", {"yawn": [(11000, 14000, "")]}, link))
    with pytest.raises(GpufaceError, match="was in another folder"):
        validate(folder, f"{link.removeprefix('file:///')},yawn,11,14")


def test_activities_are_scored_and_other_names_are_listed(tmp_path, monkeypatch, caplog):
    known = KnownFolder(tmp_path / "out", monkeypatch).add("a.mp4", [event("phone_call", 2, 8), event("eating", 9, 12)])
    rows = ["a,coded,0,20,,A", "a,coded_eating,0,20,,A", "a,Phone call,3,8,,A", "a,Singing,1,2,,A", "a,singing,1,2,,B"]
    events = validate(known.path, *rows)["events"]
    assert events[["rater", "kind", *COUNTS]].values.tolist() == [
        ["gpuface", "eating", 0, 0, 1],
        ["gpuface", "phone_call", 1, 0, 0],
        ["B", "singing", 1, 0, 0],
    ]
    assert "did not look for them: singing." in caplog.text


def test_intervals_narrow_with_drivers_and_not_with_one_drivers_clips(tmp_path, monkeypatch):
    known = KnownFolder(tmp_path / "out", monkeypatch)
    names = ["P0/b", "P0/c", "P0/a", "P1/a", "P2/a", "P3/a"]
    for name in names:
        known.add(f"{name}.mp4", [glance(1, 2)], seconds=3)
    lows = []
    for chosen in (names[:4], names[2:]):
        (row,) = validate(known.path, *(f"{name},glance,1,2" for name in chosen))["events"].itertuples()
        assert row.recall == row.recall_high == 1
        lows.append((row.drivers, row.recall_low))
    assert lows[0][0] == 2 and lows[0][1] <= 0.025 ** (1 / 2)  # Clopper and Pearson's for two of two
    assert lows[1] == (4, pytest.approx(0.025 ** (1 / 4), abs=0.03))


def test_a_video_of_the_same_name_in_the_next_folder_is_not_scored(folder):
    other = folder.parent / "ben/P1/a.mp4"
    assert validate(folder, "D:/ben/P1/a.mp4,glance,2,4")["events"].found.tolist() == [1]
    other.parent.mkdir(parents=True)
    other.touch()
    with pytest.raises(GpufaceError, match="was in another folder"):
        validate(folder, "D:/ben/P1/a.mp4,glance,2,4")
