"""`gpuface events --corrections`: merging files into a result folder."""

import io
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from stored_trips import MARKUP, gpuface, store
from trips import Trip

from gpuface import GpufaceError
from gpuface.behaviour.verdicts import Correction
from gpuface.store.corrections import write_corrections

VERSION_1 = "clip,action,kind,start_s,end_s,new_kind,direction\n"
SIGNED = "clip,action,kind,start_s,end_s,reviewer,given_at\n"


def trip(seed=0):
    return Trip(20, seed=seed).close_eyes(2, 2.2).close_eyes(5, 6.5).open_mouth(11, 14).columns()


@pytest.fixture
def base(tmp_path):
    return store(tmp_path / "out", "car/trip.mp4", trip())


def events(base):
    return pd.read_csv(f"{base}.events.csv")


def kinds(base):
    return events(base).kind.tolist()


def summary(base):
    return pd.read_csv(base.parents[1] / "summary.csv").iloc[0]


def content_id(base):
    return json.loads(Path(f"{base}.status.json").read_text())["content_id"]


def correct(base, *texts, status=0, saved_s=None):
    options = []
    for number, text in enumerate(texts):
        (path := base.parents[2] / f"corrections{number}.csv").write_bytes(text.encode())
        if saved_s:
            os.utime(path, (saved_s, saved_s))
        options += ["--corrections", path]
    return gpuface("events", base.parents[1], *options, status=status)


def test_corrections_change_events_and_measures_but_not_the_table(base):
    table = Path(f"{base}.frames.parquet").read_bytes()
    rows = "trip,accept,blink,2,2.267\ntrip,reject,long_closure,5,6.5\ntrip,relabel,yawn,11,14,head_off_road,up\n"
    assert "merged: 4" in correct(base, VERSION_1 + rows + "trip,add,yawn,7,9\n")
    found = events(base)
    assert found.kind.tolist() == ["blink", "yawn", "head_off_road"]
    assert found.corrected.all()
    assert found.loc[1, ["start_frame", "end_frame"]].tolist() == [105, 134]
    assert found.direction[2] == "up"
    assert (summary(base).long_closures, summary(base).looks_away) == (0, 1)
    assert summary(base).perclos < 0.015
    assert Path(f"{base}.frames.parquet").read_bytes() == table


def test_corrections_outlast_new_thresholds_and_can_be_undone(base, tmp_path):
    correct(base, VERSION_1 + "trip,reject,yawn,11,14\n")
    correct(base, VERSION_1 + "trip,add,long_closure,8,9\n")
    (config := tmp_path / "mine.toml").write_text("[events]\nyawn_gap = 0.25\n")
    gpuface("events", base.parents[1], "--config", config)
    assert kinds(base) == ["blink", "long_closure", "long_closure"]
    correct(base, VERSION_1 + "trip,undo,yawn,11,14\n")
    assert kinds(base) == ["blink", "long_closure", "long_closure", "yawn"]


def test_of_files_with_no_times_the_one_merged_last_holds(base):
    accept, reject = VERSION_1 + "trip,accept,yawn,11,14\n", VERSION_1 + "trip,reject,yawn,11,14\n"
    correct(base, accept, reject)
    assert "yawn" not in kinds(base)
    correct(base, accept, saved_s=1e9)
    assert "yawn" in kinds(base)


def test_an_old_file_with_no_times_overrules_no_newer_verdict(base):
    old = VERSION_1 + "trip,reject,yawn,11,14\n"
    correct(base, SIGNED + "trip,accept,yawn,11,14,B,2020-01-01T10:00:00Z\n")
    correct(base, old, saved_s=1e9)
    assert "yawn" in kinds(base)
    assert "merged: 0" in correct(base, old)  # the same rows, copied to a new file
    assert "yawn" in kinds(base)


def test_both_verdicts_are_kept_and_the_difference_is_listed(base):
    first = SIGNED + "trip,reject,yawn,11,14,A,2020-01-01T10:00:00Z\ntrip,reject,blink,2,2.2,A,2020-01-01T10:00:01Z\n"
    second = SIGNED + "trip,accept,yawn,11,14,=B,2020-01-01T12:00:00+01:00\n"
    assert "merged: 3; disagreements: 1" in correct(base, second, first)
    assert kinds(base) == ["long_closure", "yawn"]
    assert len(pd.read_csv(f"{base}.corrections.csv")) == 3
    listed = pd.read_csv(base.parents[1] / "disagreements.csv")
    assert listed[["disagreement", "reviewer", "action", "stands"]].to_numpy().tolist() == [
        [1, "A", "reject", False],
        [1, "'=B", "accept", True],
    ]
    correct(base, "clip,action,kind,start_s,end_s,reviewer,final\ntrip,reject,yawn,11,14,C,yes\n")
    assert kinds(base) == ["long_closure"]
    assert pd.read_csv(base.parents[1] / "disagreements.csv").empty


def test_rows_that_match_nothing_are_said_and_not_counted(base, caplog):
    assert "merged: 1" in correct(
        base, VERSION_1 + "trip,reject,yawn,1,4\ntrip,undo,blink,7,8\ntrip,reject,yawn,11,14\n"
    )
    assert "reject of yawn at 1 to 4 s matches no event" in caplog.text
    assert "undo of blink at 7 to 8 s matches no verdict" in caplog.text


def test_rows_follow_the_video_and_not_its_name(base, caplog):
    video = content_id(base)
    rows = f"renamed.mp4,reject,yawn,11,14,{video}\ncar/trip.mp4,reject,blink,2,2.2,1-0\n"
    assert "merged: 1, left out: 1" in correct(base, "clip,action,kind,start_s,end_s,video\n" + rows, status=1)
    assert kinds(base) == ["blink", "long_closure"]
    assert "does not hold their video: car/trip.mp4" in caplog.text


def test_rejected_tracking_becomes_unseen_and_an_audit_does_not(base):
    before = summary(base)
    correct(base, VERSION_1 + "trip,reject,audit,10,15\n")
    assert (summary(base).direction_seen_s, kinds(base)) == (before.direction_seen_s, ["blink", "long_closure", "yawn"])
    correct(base, VERSION_1 + "trip,reject,tracking,10,15\n")
    assert (summary(base).direction_seen_s, kinds(base)) == (15, ["blink", "long_closure"])


def test_a_zone_takes_the_configs_spelling_or_is_the_reviewers_own(base, tmp_path):
    (config := tmp_path / "mine.toml").write_text("[zones]\ncentre_stack = { yaw = [20, 50], pitch = [10, 40] }\n")
    gpuface("events", base.parents[1], "--config", config)
    rows = "trip,add,eyes_off_road,8,9,Centre stack\ntrip,add,eyes_off_road,16,18,phone\n"
    correct(base, "clip,action,kind,start_s,end_s,zone\n" + rows)
    assert events(base).zone.dropna().tolist() == ["centre_stack", "phone"]
    assert (summary(base).eyes_off_road_s_centre_stack, summary(base).eyes_off_road_s_phone) == (1, 2)


def test_a_stored_file_of_version_1_applies_and_takes_more_rows(base):
    header = VERSION_1.replace("\n", ",format_version\n")
    rows = [f"car/trip.mp4,{action},yawn,11.0,14.0,,,1\n" for action in ("reject", "undo", "reject")]
    Path(f"{base}.corrections.csv").write_text(header + "".join(rows))
    correct(base, SIGNED + "trip,reject,blink,2,2.2,A,2020-01-01T10:00:00Z\n")
    assert kinds(base) == ["long_closure"]


def page_file(base, reviewer="01"):
    """As the page saves it: in one second the yawn is rejected, accepted and rejected, and a verdict is undone."""
    video = content_id(base)
    yawn = Correction("car/trip.mp4", "reject", "yawn", 11, 14, reviewer=reviewer, video=video)
    closure = replace(yawn, kind="long_closure", start_s=5, end_s=6.533)
    rows = [yawn, replace(yawn, action="accept"), yawn, closure]
    rows.append(replace(closure, action="undo", undoes_ms=1_600_000_012_104))
    rows.append(replace(yawn, action="add", kind="phone_call", start_s=16, end_s=18.25))
    path = base.parents[2] / "page.csv"
    write_corrections(path, [replace(row, given_ms=1_600_000_012_101 + place) for place, row in enumerate(rows)])
    return path.read_text()


def without_ids(text):
    """The same file in format 2."""
    table = pd.read_csv(io.StringIO(text), dtype=str).drop(columns=["id", "edit_of"]).assign(format_version="2")
    return table.to_csv(index=False).replace("v1600000012104", "2020-09-13T12:26:52.104Z")


def stored(base):
    return Path(f"{base}.corrections.csv").read_text()


@pytest.mark.parametrize(("reviewer", "mangled"), [("01", "1"), ("1-2", "02-Jan"), ("anna", "Anna")])
@pytest.mark.parametrize("time", ["2020-09-13 12:26:52", "9/13/20 12:26"])
def test_a_spreadsheet_that_cuts_times_and_changes_names_changes_no_row(base, reviewer, mangled, time):
    text = page_file(base, reviewer)
    assert "merged: 6" in correct(base, re.sub(rf",{reviewer},2020[^,]*", f",{mangled},{time}", text))
    assert kinds(base) == ["blink", "long_closure", "phone_call"]
    rows = stored(base)
    assert "merged: 0" in correct(base, text)
    assert stored(base) == rows and mangled not in pd.read_csv(io.StringIO(rows), dtype=str).reviewer.tolist()


def test_a_file_survives_libreoffice(base, tmp_path):
    office = shutil.which("soffice") or pytest.skip("needs LibreOffice on PATH")
    text = page_file(base)
    # With special numbers detected, so that it takes the times for dates and saves them as it shows them.
    convert = ["--infilter=CSV:44,34,76,1,,1033,false,true", "--convert-to", "csv", "--outdir", tmp_path / "saved"]
    profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    subprocess.run([office, "--headless", profile, *convert, tmp_path / "page.csv"], check=True, capture_output=True)
    saved = (tmp_path / "saved/page.csv").read_text()
    assert pd.read_csv(io.StringIO(saved), dtype=str).reviewer[0] == "1"
    assert "merged: 6" in correct(base, saved)
    assert kinds(base) == ["blink", "long_closure", "phone_call"]
    assert "merged: 0" in correct(base, text)


@pytest.mark.parametrize("page_first", [True, False])
def test_an_edit_in_a_spreadsheet_replaces_the_row_for_good(base, caplog, page_first):
    def call():
        return events(base).query("kind == 'phone_call'")[["start_s", "end_s"]].round().to_numpy().tolist()

    text = page_file(base)
    longer, shorter = (text.replace(",16,18.25,", f",16,{end_s},") for end_s in (19, 17))
    if page_first:
        correct(base, text)
    correct(base, longer)
    assert call() == [[16, 19]]
    assert "merged: 1" in correct(base, shorter)
    assert "merged: 0" in correct(base, text, longer, shorter)
    assert call() == [[16, 17]]
    assert "add of phone_call at 16 to 18.25 s was changed in a spreadsheet" in caplog.text


def test_a_row_copied_in_a_spreadsheet_is_one_more(base):
    text = page_file(base)
    copied = text + text.splitlines()[-1].replace(",16,18.25,", ",8,9,")
    assert "merged: 7" in correct(base, copied)
    assert "merged: 0" in correct(base, copied, text)
    assert kinds(base).count("phone_call") == 2


def test_a_file_of_format_2_means_the_same_and_its_rows_are_known_again_by_their_ids(base):
    text = page_file(base)
    assert "merged: 6" in correct(base, without_ids(text).replace(",add,phone_call,", ",add,yawn,"))
    assert kinds(base) == ["blink", "long_closure", "yawn"]
    assert "merged: 0" in correct(base, text[: text.rindex("car/trip")])


def test_an_edit_of_a_file_of_format_2_outlasts_the_pages_next_file(base):
    text = "".join(page_file(base).splitlines(keepends=True)[:2])
    correct(base, without_ids(text).replace(",reject,", ",accept,"))
    correct(base, text)
    assert "yawn" in kinds(base)


def test_a_file_of_format_2_with_its_times_cut_adds_no_copies_or_is_refused(base):
    text = page_file(base)
    cut = re.sub(r"\.\d{3}Z", "Z", without_ids(text))
    with pytest.raises(GpufaceError, match=r"line 3: .*save the file from the page again"):
        correct(base, cut)
    lines = cut.splitlines(keepends=True)
    correct(base, lines[0] + lines[4])
    assert "long_closure" not in kinds(base)
    correct(base, text)  # which undoes that rejection
    assert "long_closure" in kinds(base)


def test_an_activity_of_ones_own_is_named_and_times_can_be_a_players(base, caplog):
    correct(base, VERSION_1 + "trip,add,Reaching back,0:00.7,0:02\ntrip,add,phone call,16,18\n")
    assert "activities of your own: reaching_back" in caplog.text
    assert events(base).query("corrected")[["kind", "start_frame"]].to_numpy().tolist() == [
        ["reaching_back", 10],
        ["phone_call", 240],
    ]
    assert pd.isna(summary(base).phone_call_share)  # nobody looked for it in the rest of the clip


def test_a_glance_added_where_none_could_be_seen_is_no_total(tmp_path):
    base = store(tmp_path / "out", "car/trip.mp4", Trip(20).lose_head(0, 20).columns())
    correct(base, VERSION_1 + "trip,add,eyes_off_road,2,4\n")
    assert kinds(base) == ["eyes_off_road"]
    assert summary(base)[["glances", "eyes_off_road_s", "glance_longest_s"]].isna().all()


def test_several_files_can_follow_one_option(base, tmp_path):
    for name, row in (("a", "yawn,11,14"), ("b", "blink,2,2.2")):
        (tmp_path / f"corrections-{name}.csv").write_text(f"{VERSION_1}trip,reject,{row}\n")
    gpuface("events", base.parents[1], "--corrections", *sorted(tmp_path.glob("corrections-*.csv")))
    assert kinds(base) == ["long_closure"]


def test_a_spreadsheets_version_gives_the_same(base):
    header = "\ufeffMy checks\r\n\r\nClip;Action;Kind;Start s;End s\r\n;;;;\r\n"
    correct(base, header + "CAR\\Trip.mp4;Add;Long closure;8,2;9\r\n")
    assert events(base).query("corrected")[["kind", "start_s"]].to_numpy().tolist() == [["long_closure", 8.2]]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("other,add,yawn,1,2", "no analysed clip is named 'other'"),
        ("trip,remove,yawn,1,2", "action is 'remove'"),
        ("trip,add,glance,1,2", "kind is 'glance', which means something else"),
        ("trip,add,=A1,1,2", "kind is '=a1'"),
        ("trip,add,yawn,2,1", "must run forward"),
        ("trip,add,yawn,150,180", "past the end"),
        ("trip,relabel,yawn,1,2", "needs a new_kind"),
        ("trip,add,tracking,1,2", "accepted or rejected"),
        ("trip,accept,yawn,1,2,0.5", "new_end_s is 1 to 0.5"),
        ("trip,accept,yawn,1,2,99", "past the end"),
        ("trip,reject,yawn,1,2,3", "takes a new_start_s"),
        ("trip,add,yawn,1,2,,3/1/26 14:30", "must be a time such as"),
        ("trip,add,eyes_off_road,1,2,,,=A1", "zone is '=A1'"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_merged(base, row, message):
    with pytest.raises(GpufaceError, match=f"line 3: .*{message}"):
        correct(base, f"clip,action,kind,start_s,end_s,new_end_s,given_at,zone\ntrip,reject,blink,2,2.2\n{row}\n")
    assert not Path(f"{base}.corrections.csv").exists()


def test_a_name_that_fits_two_clips_is_refused(base):
    store(base.parents[1], "van/trip.mp4", trip(seed=1))
    with pytest.raises(GpufaceError, match="give its name in full"):
        correct(base, VERSION_1 + "trip.mp4,add,yawn,1,2\n")


def test_corrections_of_a_newer_format_are_refused(base):
    with pytest.raises(GpufaceError, match="upgrade"):
        correct(base, "clip,action,kind,start_s,end_s,format_version\ntrip,add,yawn,1,2,4\n")


def test_a_formula_for_a_name_is_stored_as_text(base):
    marked = store(base.parents[1], MARKUP, trip(seed=1))
    correct(base, VERSION_1 + '"{}",add,yawn,1,2\n'.format(MARKUP.replace('"', '""')))
    assert pd.read_csv(f"{marked}.corrections.csv")["clip"].tolist() == [f"'{MARKUP}"]
