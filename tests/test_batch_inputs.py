"""Which clips a run finds, and what it calls them. The files are empty, so each is a failed row of the summary."""

import os
import tempfile
import unicodedata
from pathlib import Path

import openpyxl
import pytest
from batch_support import run_inline, summary
from hypothesis import given
from hypothesis import strategies as st

from gpuface import GpufaceError
from gpuface.batch.inputs import InputClip, Shard

EMPTY = "the file is empty"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def touch(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


def found(column, *inputs, output=None):
    """That column of the summary, by clip. The output folder is new unless one is given."""
    with tempfile.TemporaryDirectory() as new:
        run_inline(inputs, output or new)
        return {name: cell for name, (cell,) in summary(Path(output or new), column).items()}


def names(*inputs, output=None):
    return sorted(found("status", *inputs, output=output))


def test_a_folder_is_mirrored_whatever_its_clips_are_called():
    clips = ["a b/12:30 [1].MP4", "a b/c/運転.Avi", "trip.mkv", "trip.mp4"]
    others = ["notes.txt", "._trip.mp4", ".snapshot/trip.mp4", "trip.mp4.overlay.mp4", "list.m3u8"]
    touch(*(f"in/{name}" for name in clips + others))
    assert names("in") == names("in", output="in") == clips
    assert names("in/a b/12:30 [1].MP4") == ["12:30 [1].MP4"]


def test_an_output_folder_inside_the_input_is_not_searched():
    touch("in/trip.mp4", "in/out/mine.mp4")
    assert names("in", output="in/out") == names("in/**/*.mp4", output="in/out") == ["trip.mp4"]


def test_patterns_take_extensions_in_any_case_below_a_folder_with_brackets():
    touch("in [1]/a/x.mp4", "in [1]/b/y.MP4", "in [1]/b/z.avi", "in [1]/b/notes.txt", "in [1]/b/raw.dat")
    assert names("in [1]/*/*.mp4") == ["a/x.mp4", "b/y.MP4"]
    assert names("in [1]/b/*") == ["y.MP4", "z.avi"]
    assert names("in [1]/b/*.dat") == ["raw.dat"]
    assert names("in [1]/**") == names("in [1]")


def test_shared_names_keep_just_enough_of_their_folders():
    touch("p/day/trip.mp4", "q/day/trip.mp4", "q/night/trip.mp4", "q/night/only.mp4")
    expected = ["night/trip.mp4", "only.mp4", "p/day/trip.mp4", "q/day/trip.mp4"]
    assert names("p/day", "q/day/trip.mp4", "q/night") == names("q/night", "q/day", "p/day", "./p/day/") == expected


@given(st.sets(st.lists(st.sampled_from("ab"), max_size=3).map(tuple), min_size=1), st.randoms())
def test_names_are_distinct_and_independent_of_the_order_of_inputs(tmp_path_factory, folders, random):
    root = tmp_path_factory.mktemp("tree")
    files = [root.joinpath(*folder, "x.mp4") for folder in sorted(folders)]
    touch(*files)
    inputs = [random.choice([file, file.parent]) for file in files]
    sources = found("source", *inputs)
    random.shuffle(inputs)
    assert found("source", *inputs) == sources
    assert len(sources) == len(files)
    assert all(source.endswith(f"/{name}") for name, source in sources.items())


def test_links_are_followed_but_not_in_circles():
    touch("store/abc123", "elsewhere/y.mp4", "in/z.mp4")
    for link, target in {"in/x.mp4": "../store/abc123", "in/more": "../elsewhere", "in/loop": "."}.items():
        Path(link).symlink_to(target)
    assert names("in") == ["more/y.mp4", "x.mp4", "z.mp4"]


@pytest.mark.parametrize(
    ("given_input", "message"),
    [
        ("nothing.mp4", "no such file"),
        ("", "no such file"),
        ("*.mp4", "no video files"),
        (".", "no video files"),
        ("rtsp://127.0.0.1/trip.mp4", "only local files"),
    ],
)
def test_an_input_that_gives_nothing_is_an_error(given_input, message):
    with pytest.raises(GpufaceError, match=message):
        names(given_input)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("l.txt", "clips/a, é.mp4\nclips/b.AVI\n"),
        ("l.TXT", '\ufeffMy clips\r\n\r\n"clips\\a, é.mp4"\r\n# clips/c.mp4\r\n  clips/b.AVI'),
        ("l.txt", unicodedata.normalize("NFD", "clips/a, é.mp4\rclips/b.AVI\r")),
        ("l.txt", "clips\n"),
        ("l.csv", 'clips\n"clips/a, é.mp4"\nclips/b.AVI\n'),
        ("l.csv", "clips/a, é.mp4\nclips/b.AVI\n"),
        ("l.csv", "sep=;\nStudy;;\n;;\nDriver;Aufnahme;Note\nclips;clips/a, é.mp4;x\n;;\nclips;clips/b.AVI;\n"),
        ("l.csv", 'Driver,File,Minutes\n1,"clips/a,\xa0é.mp4",3\n2,clips/b.AVI\xa0,4\n'),
        ("l.tsv", "road\tPath\nroad.mp4\tclips/a, é.mp4\nroad.mp4\tclips/b.AVI\n"),
    ],
)
def test_a_list_gives_the_same_clips_however_it_was_saved(name, text):
    touch("study/clips/a, é.mp4", "study/clips/b.AVI", "study/road.mp4")
    Path("study", name).write_bytes(text.encode())
    assert found("reason", f"study/{name}") == {"a, é.mp4": EMPTY, "b.AVI": EMPTY}


def test_a_list_may_be_a_workbook():
    touch("clips/a.mp4")
    book = openpyxl.Workbook()
    for row in (["Driver", "File"], [7, "clips/a.mp4"]):
        book.active.append(row)
    book.save("l.xlsx")
    assert names("l.xlsx") == ["a.mp4"]


def test_a_lists_bad_entries_become_failed_clips():
    touch("a.mp4")
    Path("l.txt").write_text("gone.mp4\na.mp4\nhttp://127.0.0.1/b.mp4\n")
    assert found("reason", "l.txt") == {
        "a.mp4": EMPTY,
        "gone.mp4": "no such file (l.txt, line 1)",
        "b.mp4": "only local files are read, not URLs (l.txt, line 3)",
    }


def test_the_times_of_an_epoch_sheet_are_not_passed_over_in_silence(caplog):
    touch("a.mp4")
    Path("l.csv").write_text("clip,start_s,end_s\na.mp4,1,2\na.mp4,5,6\n")
    assert names("l.csv") == ["a.mp4"]
    assert "whole clips are analysed. For its spans alone, give it to --epochs" in caplog.text


def test_a_missing_folder_at_the_top_of_a_list_never_vanishes(caplog):
    touch("day2/a.mp4")
    Path("l.csv").write_text("Study\nfolder\nday1\nday2\n")
    assert found("reason", "l.csv") == {"day1": "no such file (l.csv, line 3)", "a.mp4": EMPTY}
    Path("l.txt").write_text("day1\nday2\n")
    with caplog.at_level("INFO"):
        assert names("l.txt") == ["a.mp4"]
    assert "line 1: taking 'day1' for a title" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("/gone/day1\nonly.mp4\n", "line 1: no such file or folder"),
        ("face,road\nonly.mp4,road.mp4\n", "several columns"),
        ('only.mp4\n"road.mp4\nboth.mp4\n', "line 2: a quote opens"),
        ('id;path;note\n1;only.mp4;"dark\n2;road.mp4;\n', "line 2: a quote opens"),
        ("both.mp4\n", "both beside the list and here"),
        ("path\ngone.mp4\n", "no file that exists, such as 'gone.mp4' on line 2"),
        ("", "l.csv is empty"),
    ],
)
def test_an_ambiguous_list_is_refused(text, message):
    touch("study/only.mp4", "study/road.mp4", "study/both.mp4", "both.mp4")
    Path("study/l.csv").write_text(text)
    with pytest.raises(GpufaceError, match=message):
        names("study/l.csv")


def test_shards_cover_each_clip_once_evenly_and_never_change():
    clips = [InputClip(f"/in/{number}.mp4", f"/in/{number}.mp4", 1) for number in range(1000)]
    owners = [[index for index in range(4) if Shard(index, 4).holds(clip)] for clip in clips]
    assert all(len(owner) == 1 for owner in owners)
    assert all(200 < owners.count([index]) < 300 for index in range(4))
    assert [owner[0] for owner in owners[:8]] == [3, 3, 0, 0, 1, 2, 1, 0]


@pytest.mark.parametrize("text", ["4/4", "-1/4", "0/0", "1", "a/b"])
def test_a_wrong_shard_is_refused(text):
    with pytest.raises(GpufaceError, match="from 0 to N-1"):
        run_inline(".", "out", shard=text)


def test_a_name_too_long_for_its_suffixes_is_shortened():
    touch(*(f"in/{'é' * 100}{middle}{'x' * 45}.mp4" for middle in "ab"))
    assert len(set(shortened := names("in"))) == 2
    assert all(len(os.fsencode(name)) <= 225 and name.endswith(".mp4") for name in shortened)
