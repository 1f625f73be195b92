"""Sheets as people save them. `gpuface epochs` writes back what it read, and so stands for every command."""

import csv
import math

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from stored_trips import gpuface, store
from trips import Trip

from gpuface import GpufaceError
from gpuface.sheets.sheet import read_sheet, write_sheet


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sheets") / "out"
    store(folder, "b.mp4", Trip(2).columns())
    return folder


@pytest.fixture
def echo(folder, tmp_path):
    """A function from a sheet, or its text, to its columns as they were understood. One row must be of the clip b."""

    def run(sheet, encoding="utf-8"):
        if isinstance(sheet, str):
            (tmp_path / "mine.csv").write_bytes(sheet.encode(encoding))
            sheet = tmp_path / "mine.csv"
        gpuface("epochs", folder, sheet, "-o", tmp_path / "table.csv")
        with (tmp_path / "table.csv").open(encoding="utf-8", newline="") as file:
            header, *rows = csv.reader(file)
        return {title: [row[place] for row in rows] for place, title in enumerate(header[: header.index("status")])}

    return run


@pytest.mark.parametrize(
    "text",
    [
        'clip,start_s,end_s\n"a, é.mp4",1200.5,1300\nb.mp4,-3,1\n',
        '\ufeffClip , Start_S ,End_S\r\n"a, é.mp4",1200.5,1300\r\n\r\n,,\r\n b.mp4 ,-3,1',
        "clip;start_s;end_s\ra, é.mp4;1200,5;1300\rb.mp4;−3;1\r;;\r",
        "sep=;\nMy epochs;;\n;;\nSTART_S;other;CLIP;end_s;\n1.2005e3;u;a, é.mp4;1300;\n-3,0;v;b.mp4;1;\n",
        'clip,start_s,end_s,remark\n"a, é.mp4",1200.5,1300,"two\nlines"\nb.mp4\xa0,\xa0-3,1\n',
        "clip\tstart_s\tend_s\na, é.mp4\t１２００.5\t1300\nb.mp4\t-3\t1\n",
        '"clip", "start_s", "end_s"\n"a, é.mp4", "1200,5", "1300"\n"b.mp4", "-3", "1"\n',
    ],
)
def test_a_sheet_reads_the_same_however_it_was_saved(echo, text):
    columns = echo(text)
    assert columns.keys() - {"other", "remark"} == {"clip", "start_s", "end_s"}
    assert (columns["clip"], columns["start_s"]) == (["a, é.mp4", "b.mp4"], ["1200.5", "-3.0"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("clip,end_s,y\na,9,1\n", "no column named start_s"),
        ("clip,end_s,Start (ms)\na,9,700\n", "no column named start_s"),
        ("clip,end_s,start_s,START_S\na,9,1,2\n", "two columns named start_s"),
        ("clip,end_s,start_s\na,9,1\nb,9,1,5\n", "line 3: 4 cells under 3"),
        ("clip,end_s,start_s\na,9,1\n\nb,9,inf\n", "line 4: start_s is 'inf'"),
        ("clip,end_s,start_s\na,9,1e999\n", "line 2: start_s is '1e999'"),
        ("clip,end_s,start_s\na,9,\n", "line 2: start_s is empty"),
        ("clip,end_s,start_s\na,9,1\n```\n", "line 3: start_s is empty"),
        ("clip,end_s,start_s\0\0", "is not text"),
        ('clip,end_s,start_s\na,9,"1,200"\n', "'1,200', which is ambiguous"),
        ("clip;end_s;start_s\na;9;1.200\nb;9;2,5\n", "'1.200', which is ambiguous"),
        ("clip;end_s;start_s\na;9;1.200,5\n", "start_s is '1.200,5'"),
        ('clip,end_s,start_s\n"a,9,1\nb,9,2\n', "line 2: a quote opens"),
        ('clip,end_s,start_s,note\na,9,1\nb,9,2,"see', "line 3: a quote opens"),
        ('clip,end_s,start_s,note\na,9,1,"see\nb,9,2\nc,9,3,"fine"\n', "line 2: a quote opens"),
        ('clip,end_s,start_s,note\na,9,1,"see\nb,9,2,\nc,9,3,5"\n', "line 2: a quote opens"),
        ('clip,end_s,"start_s\na,9,1\n', "line 1: a quote opens"),
        ('clip,end_s,start_s,note\na,9,1,"see\n' + "b,9,2,\n" * 40_000, "line 2: a quote opens"),
    ],
    ids=lambda text: text[12:42],
)
def test_a_doubtful_sheet_is_refused_with_the_cause(echo, text, message):
    with pytest.raises(GpufaceError, match=f"mine.csv.*{message}"):
        echo(text)


def test_columns_of_the_users_own_are_all_kept_as_titled(echo):
    columns = echo("Clip,start_s,end_s,My Id,my id,,\nb,0,1,2,3,4,\n")
    assert list(columns.items())[3:] == [("My Id", ["2"]), ("my id_5", ["3"]), ("column_6", ["4"])]


@pytest.mark.parametrize("last_rows", ["Total,1,3,", "SUM:,,,\nMean,0.5,0:01.5,", ",,3,Grand total"])
def test_totals_below_the_table_are_left_out_with_a_note(echo, caplog, last_rows):
    assert echo(f"clip,start_s,end_s,part\nb,0,1,total\nb,1,2,total\n{last_rows}")["clip"] == ["b", "b"]
    assert "line 4 is left out" in caplog.text
    assert echo("part,clip,start_s,end_s\ntotal,b,0,1")["part"] == ["total"]


def test_three_decimals_follow_the_sheets_own_decimal_mark(echo):
    assert echo("clip;start_s;end_s\nb;1,125;2\n")["start_s"] == ["1.125"]
    assert echo("clip,start_s,end_s\nb,1.125,2\n")["start_s"] == ["1.125"]


def test_the_users_own_cells_say_nothing_of_the_decimal_mark(echo):
    assert echo('clip,start_s,end_s,tags\nb,0,12.345,"1,2"\n')["end_s"] == ["12.345"]
    assert echo('clip,start_s,end_s\n"1,2",0,12.345\nb,0,1\n')["end_s"] == ["12.345", "1.0"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_the_encodings_that_excel_writes_read_alike(echo, encoding):
    columns = echo("clip\tstart_s\tend_s\tnote\r\nb\t1,5\t2\tZoë’s €\r\n", encoding)
    assert (columns["note"], columns["start_s"]) == (["Zoë’s €"], ["1.5"])


@pytest.mark.parametrize("heading", ["start_s", "Start (s)", "START[sec]", "Start ( seconds )", "start s"])
def test_a_unit_may_stand_in_brackets(echo, heading):
    assert echo(f"clip,{heading},End (s)\nb,0:00.7,1:01.1\n") == {"clip": ["b"], "start_s": ["0.7"], "end_s": ["61.1"]}


def workbook_of(tmp_path, **tabs):
    workbook = openpyxl.Workbook()
    for title, rows in tabs.items():
        tab = workbook.create_sheet(title)
        for row in rows:
            tab.append(row)
    workbook.save(tmp_path / "Mine.XLSX")
    return tmp_path / "Mine.XLSX"


def test_a_workbooks_table_is_found_in_its_tab_below_a_title(echo, tmp_path):
    rows = [["My epochs"], [], [None, "Clip", "Start_s", "End_s"], [None, "b", 0.1 + 0.2, 1, "é"], [None, 7, 0, 12.345]]
    assert echo(workbook_of(tmp_path, notes=[["about clip"]], epochs=rows)) == {
        "clip": ["b", "7"],
        "start_s": ["0.3", "0.0"],
        "end_s": ["1.0", "12.345"],
        "column_5": ["é", ""],
    }
    with pytest.raises(GpufaceError, match="line 6: end_s is 'soon'"):
        echo(workbook_of(tmp_path, epochs=[*rows, [None, "b", 0, "soon"]]))


def test_a_workbook_with_two_such_tables_or_with_damage_is_refused(echo, tmp_path):
    path = workbook_of(tmp_path, old=[["clip", "start_s", "end_s"]], new=[["clip", "start_s", "end_s", "note"]])
    with pytest.raises(GpufaceError, match="both 'old' and 'new'"):
        echo(path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(GpufaceError, match="damaged"):
        echo(path)


def test_a_workbooks_times_mean_what_they_would_in_text(echo, tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["clip", "Start (s)", "End (s)"])
    for row, (seconds, shown_as) in enumerate([(0.7, "mm:ss.0"), (5400, "h:mm"), (90_061, "[h]:mm:ss")], 2):
        workbook.active.append(["b", 0, seconds / 86_400])
        workbook.active.cell(row, 3).number_format = shown_as
    workbook.save(tmp_path / "times.xlsx")
    assert echo(tmp_path / "times.xlsx")["end_s"] == ["0.7", "90.0", "90061.0"]


def test_an_oversized_file_is_refused(echo, tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate((256 << 20) + 1)
    with pytest.raises(GpufaceError, match="over the limit"):
        echo(tmp_path / "huge.csv")


def test_formulas_are_written_as_text_and_numbers_as_numbers(tmp_path):
    rows = [("=1+1", -1.5), ("@x", None), ("-a", math.nan), (" +b", np.float32(0.1))]
    write_sheet(tmp_path / "s.csv", ["image", "x"], rows)
    assert (tmp_path / "s.csv").read_text().splitlines()[1:] == ["'=1+1,-1.5", "'@x,", "'-a,", "' +b,0.1"]


@given(
    st.lists(
        st.tuples(st.text("'=+-@,;\t\"a1é ").map(lambda text: text.strip() + "b"), st.floats(allow_infinity=False)),
        max_size=5,
    )
)
def test_what_is_written_is_read_back(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "round-trip.csv"
    write_sheet(path, ["image", "x"], rows)
    sheet = read_sheet(path, ["image", "x"])
    assert sheet.text("image") == [text for text, _ in rows]
    np.testing.assert_array_equal(sheet.numbers("x", allow_empty=True), [number for _, number in rows])


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    def interrupted_rows():
        yield ["new"]
        raise KeyboardInterrupt

    path = tmp_path / ("n" * 250 + ".csv")
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_sheet(path, ["image"], interrupted_rows())
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
