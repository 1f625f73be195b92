"""Reruns lose nothing: results, corrections and settings belong to a video's content."""

import errno
import fcntl
import hashlib
import itertools
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import numpy as np
import pandas as pd
import pytest
from batch_support import (
    Killed,
    LightAnalyzer,
    contents,
    corrections_of,
    drafts,
    file_of,
    killed_after,
    make_clip,
    settings_of,
    summary,
)
from batch_support import run_inline as run
from stored_trips import all_results, gpuface

from gpuface import Config, GpufaceError, load
from gpuface.store import clip_files
from gpuface.store.summary import Index

OUT = Path("out")


@pytest.fixture(autouse=True)
def study(tmp_path, monkeypatch):
    """Two analysed clips, of which x has a correction, a given forward and an export."""
    monkeypatch.chdir(tmp_path)
    make_clip(Path("a/day1/x.mp4"), 20)
    make_clip(Path("a/day2/y.mp4"), 30)
    run("a", OUT)
    Path("corrections.csv").write_text("clip,action,kind,start_s,end_s\nx,add,head_off_road,0,0.5\n")
    gpuface("events", OUT, "--corrections", "corrections.csv", "--forward", -10, 5, "--clip", "x")
    gpuface("export", OUT, "--to", "elan", "--clip", "x")


def clip(name):
    return load(OUT)[name]


def corrections(name):
    return corrections_of(OUT, name)


def settings(name):
    return settings_of(OUT, name)


def has(name, suffix):
    return file_of(OUT, name, suffix).exists()


def has_the_users_work(name):
    events, measures = clip(name).events, clip(name).summary
    work = (events.start_s[events.corrected].tolist() == [0], len(corrections(name)) == 1, measures.forward_yaw == -10)
    assert len(set(work)) == 1
    return work[0]


def results():
    return {name: data for name, data in contents(OUT).items() if not name.endswith((".status.json", "summary.csv"))}


def config(text):
    Path("mine.toml").write_text(text)
    return "mine.toml"


@pytest.mark.parametrize("fault", ["config", "empty", "typo"])
def test_old_results_stay_until_new_ones_are_whole(fault):
    video, stored = Path("a/day1/x.mp4"), Path("out/day1/x.mp4.corrections.csv")
    sound = {path: path.read_bytes() for path in (video, stored)}
    if fault == "empty":
        video.write_bytes(b"")
    if fault == "typo":
        stored.write_text(stored.read_text().replace("add", "ad"))
    before, row = results(), summary(OUT, "frames", "looks_away", "made_with")["day1/x.mp4"]
    assert run(video, OUT, config("[view]\nregion = [0, 0, 99, 99]") if fault == "config" else "fast").failures
    assert results() == before
    status, reason, flags, *cells = summary(OUT, "status", "reason", "flags", "frames", "looks_away", "made_with")[
        "day1/x.mp4"
    ]
    assert (status, tuple(cells)) == ("failed", row)
    assert reason.endswith("the results are those of an earlier run")
    assert "earlier_results" in flags

    for path, data in sound.items():
        path.write_bytes(data)
    assert not run("a", OUT).failures
    assert summary(OUT, "status", "reason")["day1/x.mp4"] == ("done", "")
    assert has_the_users_work("x")
    assert has("x", ".eaf")


def test_rows_made_with_different_configs_can_be_told_apart():
    run("a/day1", OUT, "fast")
    assert len(set(summary(OUT, "made_with").values())) == 2
    assert has_the_users_work("x")
    assert not has("x", ".eaf")


def test_another_recording_at_the_same_path_gets_none_of_the_old_ones_work(caplog):
    before = results()
    Path("a/day1/x.mp4").rename("elsewhere.mp4")
    make_clip(Path("a/day1/x.mp4"), 25)
    run("a", OUT)
    assert not has_the_users_work("x")
    assert "day1/x.mp4 is another video now: the old one's results, settings and corrections are set" in caplog.text
    (aside,) = OUT.glob("set-aside/*")
    for name in ("frames.parquet", "corrections.csv"):
        assert (aside / name).read_bytes() == before[f"day1/x.mp4.{name}"]

    Path("elsewhere.mp4").rename("a/back.mp4")
    run("a", OUT)
    assert has_the_users_work("back")
    assert not aside.parent.exists()


@pytest.mark.parametrize(
    ("change", "inputs", "options", "name"),
    [
        (lambda: Path("a").rename("b"), "b", {}, "day1/x.mp4"),
        (lambda: shutil.copytree("a", "b", copy_function=shutil.copy), "b", {}, "day1/x.mp4"),
        (lambda: Path("a/day1/x.mp4").touch(), "a", {}, "day1/x.mp4"),
        (lambda: None, "a", {"table_format": "csv"}, "day1/x.mp4"),
        (lambda: None, "a/day1", {}, "day1/x.mp4"),
        (lambda: None, ".", {}, "a/day1/x.mp4"),
        (lambda: Path("a/day1").rename("a/monday"), "a", {}, "monday/x.mp4"),
        (lambda: Path("a/day1").rename("a/Day1"), "a", {}, "Day1/x.mp4"),
        (lambda: Path("a/day1/x.mp4").rename("a/z.mp4"), "a", {}, "z.mp4"),
    ],
)
def test_results_corrections_and_calibration_follow_their_video(change, inputs, options, name):
    change()
    assert not run(inputs, OUT, **options).failures
    assert len(summary(OUT)) == 2
    assert clip(name).name == name
    assert has_the_users_work(name)
    assert has(name, ".eaf")
    assert not list(OUT.rglob("*.kept*"))


def swap():
    for old, new in itertools.pairwise(["spare", "a/day1/x.mp4", "a/day2/y.mp4", "spare"]):
        Path(new).rename(old)


def test_two_videos_can_swap_names():
    swap()
    report = run("a", OUT)
    assert (report.moved, report.skipped) == (2, 2)
    assert summary(OUT, "frames") == {"day1/x.mp4": ("30",), "day2/y.mp4": ("20",)}
    assert (has_the_users_work("x"), has_the_users_work("y")) == (False, True)


def test_a_copy_is_marked_and_shares_its_originals_corrections():
    shutil.copy2("a/day1/x.mp4", "a/c.mp4")
    run("a", OUT)
    assert summary(OUT, "copy_of") == {"c.mp4": ("day1/x.mp4",), "day1/x.mp4": ("",), "day2/y.mp4": ("",)}
    assert summary(OUT, "flags")["c.mp4"][0].endswith("copy")
    assert has_the_users_work("c")
    Path("corrections.csv").write_text("clip,action,kind,start_s,end_s\nc,add,yawn,0,0.4\n")
    assert "corrections merged: 1" in gpuface("events", OUT, "--corrections", "corrections.csv", "--clip", "c")
    assert len(corrections("x")) == len(corrections("c")) == 2


def test_a_name_stays_when_another_input_joins():
    make_clip(Path("b/day1/x.mp4"), 25)
    run(["a", "b"], OUT)
    run(["a", "b", "."], OUT)
    assert summary(OUT, "frames") == {"day1/x.mp4": ("20",), "day2/y.mp4": ("30",), "b/day1/x.mp4": ("25",)}


def test_a_replaced_video_gets_its_name_in_one_run_of_a_higher_folder():
    make_clip(Path("a/day1/x.mp4"), 25)
    run(".", OUT)
    assert summary(OUT, "frames") == {"a/day1/x.mp4": ("25",), "a/day2/y.mp4": ("30",)}
    assert flagged("corrections_set_aside") == ["a/day1/x.mp4"]


def test_a_run_overrules_a_given_threshold_only_by_naming_a_new_one():
    gpuface("events", OUT, "--config", config("[events]\nyawn_s = 3\naway_s = 1"))
    run("a", OUT, config("[events]\nyawn_s = 2"))
    assert (settings("x")["yawn_s"], settings("x")["away_s"]) == (2, 1)
    assert has_the_users_work("x")


def test_corrections_edited_in_place_count_at_the_next_run():
    path = Path("out/day1/x.mp4.corrections.csv")
    path.write_text(path.read_text().splitlines()[0])
    assert run("a", OUT).updated == 1
    assert not clip("x").events.corrected.any()


@pytest.mark.parametrize(
    ("change", "command"),
    [
        (swap, lambda: run("a", OUT)),
        (lambda: make_clip(Path("a/day1/x.mp4"), 25), lambda: run("a", OUT)),
        (lambda: None, lambda: gpuface("events", OUT, "--open-gap", 0.3, "--clip", "x")),
    ],
)
def test_a_kill_at_any_step_leaves_whole_results_and_a_rerun_ends_the_same(change, command):
    change()
    shutil.copytree(OUT, "before")
    command()
    expected = contents(OUT)
    for steps in itertools.count():
        shutil.rmtree(OUT)
        shutil.copytree("before", OUT)
        try:
            with killed_after(steps):
                command()
            break
        except Killed:
            pass
        stored = all_results(OUT)
        assert len(stored) == 2 or (len(stored), len(load(OUT).summary)) == (3, 2)
        assert {20, 30} <= {one.frame_count for one in stored}
        for one in stored:
            assert all(map(one.is_intact, one.record.outputs))
            assert len(one.corrections()) == (one.frame_count == 20)
        command()
        assert contents(OUT) == expected
    assert steps > 5
    assert not drafts(OUT)


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.ENOSYS, 524])
def test_shards_need_no_locks(monkeypatch, number):
    def flock(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", flock)
    make_clip(Path("a/z.mp4"))
    for index in range(2):
        run("a", OUT, shard=f"{index}/2")
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: Index(OUT).write_summary(), range(20)))
    assert len(summary(OUT)) == 3
    assert not list(OUT.rglob("*.kept*"))


def test_a_clip_that_another_command_holds_is_left_alone(caplog):
    with clip_files.locked(OUT, "day1/x.mp4"):
        assert "1 of 2" in gpuface("events", OUT, status=1)
    assert "another gpuface command is at work on it" in caplog.text


def test_clips_are_found_as_people_name_them():
    make_clip(Path("a/day2/x.mp4"), 25)
    run("a", OUT)
    spellings = ("y", "Y.MP4", "day2\\y", "./day2/y.mp4", "../a/day2/y.mp4", str(Path("a/day2/y.mp4").resolve()))
    assert {clip(name).name for name in spellings} == {"day2/y.mp4"}
    assert "2 of 2" in gpuface("export", OUT, "--to", "states", "--clip", "Day2/", "--clip", "y")
    assert [has(name, ".states.csv") for name in ("day2/x", "y")] == [True, True]
    with pytest.raises(GpufaceError, match="is ambiguous"):
        clip("x")
    with pytest.raises(GpufaceError, match="no analysed clip is named 'day'"):
        gpuface("events", OUT, "--clip", "day")


def test_a_video_replaced_by_one_of_the_same_size_is_noticed(caplog):
    video = Path("a/day1/x.mp4")
    video.write_bytes(video.read_bytes().replace(b"Lavf", b"LAVF"))
    gpuface("overlay", OUT, "--clip", "x", status=1)
    assert "not the video that was analysed" in caplog.text


def test_a_result_folder_inside_another_is_left_alone():
    shutil.copytree(OUT, "backup", ignore=shutil.ignore_patterns(".*"))
    Path("backup").rename("out/backup")
    run("a", OUT / "fast", "fast")
    Path("corrections.csv").write_text("clip,action,kind,start_s,end_s\ny,add,yawn,0,0.4\n")
    gpuface("events", OUT / "fast", "--corrections", "corrections.csv")
    before = contents(OUT)
    assert run("a", OUT).skipped == 2
    assert contents(OUT) == before
    assert len(summary(OUT)) == 2
    assert not corrections("y")


def test_a_clip_is_not_written_into_another_result_folder():
    run("a/day1", OUT / "fast")
    before = contents(OUT / "fast")
    make_clip(Path("a/fast/z.mp4"), 25)
    assert run("a", OUT).done == 1
    assert clip("z").name == "a/fast/z.mp4"
    assert contents(OUT / "fast") == before


def test_files_copied_into_a_folder_of_the_users_own_stay_there():
    shutil.copytree("out/day1", "out/backup")
    before = contents(OUT / "backup")
    assert not run("a", OUT, "fast").failures
    assert contents(OUT / "backup") == before


def make_twin(path, level):
    """Twins have the same size, date and samples, as uncompressed videos that open and end in black do."""
    with av.open(path, "w") as container:
        stream = container.add_stream("rawvideo", 10, width=32, height=32, pix_fmt="gray")
        for number in range(80):
            picture = np.full((32, 32), level if 12 <= number < 30 else 0, np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "gray")))
    os.utime(path, (1e9, 1e9))


def level(name):
    return round(255 * np.nanmax(clip(name).frames.yaw))


def content_id(name):
    return json.loads(file_of(OUT, name, ".status.json").read_text())["content_id"]


def correct(name):
    Path("corrections.csv").write_text(f"clip,action,kind,start_s,end_s\n{name},add,yawn,0,0.4\n")
    return gpuface("events", OUT, "--corrections", "corrections.csv")


def test_videos_with_the_same_samples_are_not_copies():
    make_twin("a/p.avi", 100)
    run("a", OUT)
    correct("p")
    make_twin("a/q.avi", 200)
    run("a", OUT)
    (sample_id,) = {content_id(name).rpartition("-")[0] for name in "pq"}  # all that release 0.2 knew them by
    assert set(summary(OUT, "copy_of").values()) == {("",)}
    assert [len(corrections(name)) for name in "pq"] == [1, 0]
    Path("old.csv").write_text(f"clip,action,kind,start_s,end_s,video\np,add,blink,1,1.2,{sample_id}\n")
    assert "merged: 0, left out: 1" in gpuface("events", OUT, "--corrections", "old.csv", status=1)

    for old, new in itertools.pairwise(["spare", "a/p.avi", "a/q.avi", "spare"]):
        Path(new).rename(old)
    assert run("a", OUT).moved == 2
    assert [(level(name), len(corrections(name))) for name in "pq"] == [(200, 0), (100, 1)]


@pytest.mark.parametrize("second", ["p", "q"])
def test_a_video_with_the_same_samples_takes_nothing_from_one_that_is_gone(second):
    make_twin("a/p.avi", 100)
    run("a", OUT)
    correct("p")
    first, table = content_id("p"), Path("out/p.avi.frames.parquet").read_bytes()
    Path("a/p.avi").unlink()
    make_twin(f"a/{second}.avi", 200)
    run("a", OUT)
    assert (level(second), corrections(second)) == (200, [])
    (kept,) = (path for path in OUT.rglob("*status.json") if first in path.read_text())
    stem = str(kept).removesuffix("status.json")
    assert Path(f"{stem}frames.parquet").read_bytes() == table
    assert len(Path(f"{stem}corrections.csv").read_text().splitlines()) == 2


@pytest.mark.parametrize("during", ["long.mp4", "y.mp4"])
def test_results_belong_to_the_bytes_that_were_decoded(monkeypatch, during):
    make_clip(Path("a/long.mp4"), 60)
    survey = LightAnalyzer.survey

    def swapping(self, video):
        if video.path.name == during:
            swap()
            monkeypatch.setattr(LightAnalyzer, "survey", survey)
        return survey(self, video)

    monkeypatch.setattr(LightAnalyzer, "survey", swapping)
    assert list(run("a", OUT, "fast").failures) == ["day2/y.mp4"] * (during == "y.mp4")
    done = {name: frames for name, (status, frames) in summary(OUT, "status", "frames").items() if status == "done"}
    assert done.items() <= {"long.mp4": "60", "day1/x.mp4": "30", "day2/y.mp4": "20"}.items()
    run("a", OUT, "fast")
    assert (len(clip("x").frames), len(clip("y").frames)) == (30, 20)
    assert (has_the_users_work("x"), has_the_users_work("y")) == (False, True)


def test_a_moved_or_touched_video_is_not_analysed_again_and_an_untouched_one_is_not_read(monkeypatch):
    Path("a/day1/x.mp4").touch()
    assert run("a", OUT).skipped == 2
    monkeypatch.setattr(hashlib, "file_digest", None)
    Path("a").rename("b")
    assert (run("b", OUT).moved, run("b", OUT).skipped) == (2, 2)


def flagged(flag):
    return [name for name, (flags,) in summary(OUT, "flags").items() if flag in flags.split("; ")]


def test_what_was_chosen_for_a_folder_holds_for_new_clips():
    gpuface(
        "events", OUT, "--config", config("[events]\nyawn_s = 3\n[zones]\nradio = {yaw = [9, 50], pitch = [9, 40]}")
    )
    gpuface("events", OUT, "--open-gap", 0.2, "--clip", "Day2")
    make_clip(Path("a/new.mp4"), 21)
    make_clip(Path("a/day2/later.mp4"), 22)
    run("a", OUT)
    assert [(settings(name)["yawn_s"], *settings(name)["zones"]) for name in ("new", "later")] == [(3, "radio")] * 2
    assert [settings(name)["open_gap"] for name in ("new", "later")] == [None, 0.2]
    assert settings("new")["forward"] is None
    assert flagged("own_settings") == ["day1/x.mp4", "day2/later.mp4", "day2/y.mp4"]

    gpuface("events", OUT, "--reset")
    make_clip(Path("a/day2/last.mp4"), 23)
    run("a", OUT)
    assert settings("last") == Config().events.model_dump(mode="json")
    assert not flagged("own_settings")


def test_a_new_clip_takes_the_threshold_that_a_run_newly_names():
    gpuface("events", OUT, "--config", config("[events]\nyawn_s = 3"))
    make_clip(Path("a/new.mp4"), 21)
    run("a/new.mp4", OUT, config("[events]\nyawn_s = 2"))
    assert [settings(name)["yawn_s"] for name in ("new", "y")] == [2, 3]
    assert len(set(summary(OUT, "made_with").values())) == 2
    assert flagged("own_settings")


def test_made_with_covers_the_rules_and_the_arithmetic(monkeypatch):
    provenance = LightAnalyzer.provenance
    monkeypatch.setattr(LightAnalyzer, "provenance", lambda self: provenance(self) | {"arithmetic": "int8"})
    run(make_clip(Path("a/z.mp4"), 25), OUT)
    made_with = summary(OUT, "made_with")
    assert made_with["day1/x.mp4"] == made_with["day2/y.mp4"] != made_with["z.mp4"]
    for package in ("behaviour", "batch"):
        monkeypatch.setattr(f"gpuface.{package}.findings.RULES", "later")
    assert run("a/day1", OUT).updated == 1
    assert len(set(summary(OUT, "made_with").values())) == 3


def test_no_export_outlasts_the_events_that_it_shows():
    for target in ("states", "elan", "openface"):
        gpuface("export", OUT, "--to", target)
    gpuface("events", OUT)
    assert len(list(OUT.rglob("*.eaf"))) == len(list(OUT.rglob("*.states.csv"))) == 2
    Path("corrections.csv").write_text("clip,action,kind,start_s,end_s\nx,reject,head_off_road,0,0.5\n")
    assert "1 of 1 clips" in gpuface("events", OUT, "--corrections", "corrections.csv")
    exports = (".states.csv", ".eaf", ".openface.csv")
    assert [has(name, extra) for name in "xy" for extra in exports] == [False, False] + [True] * 4


def test_corrections_that_were_set_aside_are_flagged_until_they_are_taken_back():
    make_clip(Path("a/day1/x.mp4"), 25)  # as when a copy finishes
    run("a", OUT)
    make_clip(Path("a/day1/x.mp4"), 26)
    run("a", OUT, "fast")
    gpuface("events", OUT)
    assert flagged("corrections_set_aside") == ["day1/x.mp4"]
    for wrong in ([], ["--clip", "y"]):
        with pytest.raises(GpufaceError, match="--clip"):
            gpuface("events", OUT, "--take-back", *wrong)
    gpuface("events", OUT, "--take-back", "--clip", "x")
    assert has_the_users_work("x")
    assert not flagged("corrections_set_aside")
    assert run("a", OUT, "fast").skipped == 2


def test_a_video_moved_over_a_corrected_one_is_flagged_too():
    Path("a/day2/y.mp4").replace("a/day1/x.mp4")
    assert run("a", OUT).moved == 1
    assert summary(OUT, "frames") == {"day1/x.mp4": ("30",)}
    assert flagged("corrections_set_aside") == ["day1/x.mp4"]


def test_a_number_that_a_spreadsheet_may_have_shortened_is_ambiguous():
    for frames, name in enumerate(("3.1", "3.10", "007", "30"), 21):
        make_clip(Path(f"a/{name}.mp4"), frames)
    run("a", OUT)
    with pytest.raises(GpufaceError, match=r"'3\.1\.mp4' or '3\.10\.mp4'"):
        clip("3.1")
    names = [clip(name).name for name in ("3.1.mp4", "./3.1", "3.10", "7", "007", "30")]
    assert names == ["3.1.mp4", "3.1.mp4", "3.10.mp4", "007.mp4", "007.mp4", "30.mp4"]


def test_work_on_one_clip_reads_no_others_and_leaves_the_same_summary(monkeypatch):
    monkeypatch.setattr("gpuface.store.summary.MIN_INDEXED_CLIPS", 30)
    for number in range(40):  # identical blank segments, and enough of them for all cores
        shutil.copy("a/day2/y.mp4", f"a/day2/blank{number}.mp4")
    run("a", OUT)
    assert "42 of 42" in gpuface("events", OUT, "--config", config("[events]\nyawn_s = 3"))
    read, read_status = set(), clip_files.read_status
    with monkeypatch.context() as watching:
        watching.setattr(clip_files, "read_status", lambda path: read.add(path.name) or read_status(path))
        correct("x")
        assert run(make_clip(Path("a/new.mp4"), 21), OUT).done == 1
        assert (len(load(OUT)), clip("X").name) == (43, "day1/x.mp4")
        Path("epochs.csv").write_text("clip,start_s,end_s\nX,0,1\n")
        gpuface("epochs", OUT, "epochs.csv", "-o", "measured.csv")
        assert pd.read_csv("measured.csv")["flags"][0].endswith("own_settings")
    assert {name[0].lower() for name in read} == {"x", "n"}
    updated = contents(OUT)
    Index(OUT).write_summary()
    assert contents(OUT) == updated
    assert len(flagged("copy")) == 40
