import math

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuface.core.errors import GpufaceError
from gpuface.core.files import atomic_path
from gpuface.sheets.rows import MAX_SHEET_BYTES
from gpuface.sheets.sheet import read_sheet, write_sheet


def sheet_of(tmp_path, text, encoding="utf-8"):
    (tmp_path / "boxes.csv").write_bytes(text.encode(encoding))
    return read_sheet(tmp_path / "boxes.csv", ["image", "x"], ["note"])


@pytest.mark.parametrize(
    "text",
    [
        'image,x\n"a, é.jpg",1200.5\nb.jpg,-3\n',
        '\ufeffImage , X \r\n"a, é.jpg",1200.5\r\n\r\n,\r\n b.jpg ,-3',
        "image;x\ra, é.jpg;1200,5\rb.jpg;−3\r;;\r",
        "sep=;\nMy boxes;;\n;;\nX;other;IMAGE;\n1.2005e3;u;a, é.jpg;\n-3,0;v;b.jpg;\n",
        'image,x,remark\n"a, é.jpg",1200.5,"two\nlines"\nb.jpg\xa0,\xa0-3\n',
        "image\tx\na, é.jpg\t１２００.5\nb.jpg\t-3\n",
        '"image", "x"\n"a, é.jpg", "1200,5"\n"b.jpg", "-3"\n',
    ],
)
def test_a_sheet_reads_the_same_however_it_was_saved(tmp_path, text):
    sheet = sheet_of(tmp_path, text)
    assert (len(sheet), "note" in sheet, "X" in sheet) == (2, False, True)
    assert sheet.text("image") == ["a, é.jpg", "b.jpg"]
    assert sheet.numbers("x").tolist() == [1200.5, -3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("image,y\na,1\n", "no column named x"),
        ("image,x,X\na,1,2\n", "two columns named x"),
        ("image,x\na,1\nb,1,5\n", "line 3: 3 cells under 2"),
        ("image,x\na,1\n\nb,inf\n", "line 4: x is 'inf'"),
        ("image,x\na,1e999\n", "line 2: x is '1e999'"),
        ("image,x\na,\n", "line 2: x is empty"),
        ("image,x\na,1\n```\n", "line 3: x is empty"),
        ("image,x\0\0", "is not text"),
        ('image,x\na,"1,200"\n', "'1,200', which is ambiguous"),
        ("image;x\na;1.200\nb;2,5\n", "'1.200', which is ambiguous"),
        ("image;x\na;1.200,5\n", "x is '1.200,5'"),
        ('image,x\n"a,1\nb,2\n', "line 2: a quote opens"),
        ('image,x,note\na,1\nb,2,"see', "line 3: a quote opens"),
        ('image,x,note\na,1,"see\nb,2\nc,3,"fine"\n', "line 2: a quote opens"),
        ('image,x,note\na,1,"see\nb,2,\nc,3,5"\n', "line 2: a quote opens"),
        ('image,"x\na,1\n', "line 1: a quote opens"),
        ('image,x,note\na,1,"see\n' + "b,2,\n" * 40_000, "line 2: a quote opens"),
    ],
    ids=lambda text: text[:30],
)
def test_a_doubtful_sheet_is_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(GpufaceError, match=f"boxes.csv.*{message}"):
        sheet_of(tmp_path, text).numbers("x")


def test_columns_of_the_users_own_are_all_kept_as_titled(tmp_path):
    sheet = sheet_of(tmp_path, "Image,x,My Id,my id,,\na,1,2,3,4,\n")
    assert list(sheet.titles.values()) == ["Image", "x", "My Id", "my id_4", "column_5"]
    assert [sheet.text(name) for name in sheet.titles] == [["a"], ["1"], ["2"], ["3"], ["4"]]


def test_three_decimals_follow_the_sheets_own_decimal_mark(tmp_path):
    assert sheet_of(tmp_path, "image;x\na;1,125\n").numbers("x").tolist() == [1.125]
    assert sheet_of(tmp_path, "image,x\na,1.125\n").numbers("x").tolist() == [1.125]


def workbook_of(tmp_path, **tabs):
    workbook = openpyxl.Workbook()
    for title, rows in tabs.items():
        tab = workbook.create_sheet(title)
        for row in rows:
            tab.append(row)
    workbook.save(tmp_path / "Boxes.XLSX")
    return tmp_path / "Boxes.XLSX"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_the_encodings_that_excel_writes_read_alike(tmp_path, encoding):
    sheet = sheet_of(tmp_path, "image\tx\r\nZoë’s €.jpg\t1,5\r\n", encoding)
    assert (sheet.text("image"), sheet.numbers("x").tolist()) == (["Zoë’s €.jpg"], [1.5])


def test_a_workbooks_table_is_found_in_its_tab_below_a_title(tmp_path):
    rows = [["My boxes"], [], [None, "Image", "X"], [None, "é.jpg", 0.1 + 0.2, "beside"], [None, 7, 12.345]]
    sheet = read_sheet(workbook_of(tmp_path, notes=[["about x"]], boxes=rows), ["image", "x"])
    assert (sheet.text("image"), sheet.numbers("x").tolist(), sheet.lines) == (["é.jpg", "7"], [0.3, 12.345], [4, 5])
    assert sheet.text("column_4") == ["beside", ""]


def test_a_workbook_with_two_such_tables_or_with_damage_is_refused(tmp_path):
    path = workbook_of(tmp_path, old=[["image", "x"]], new=[["image", "x", "note"]])
    with pytest.raises(GpufaceError, match="both 'old' and 'new'"):
        read_sheet(path, ["image", "x"], ["note"])
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(GpufaceError, match="damaged"):
        read_sheet(path, ["image", "x"])


def test_a_workbooks_times_mean_what_they_would_in_text(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Start (s)"])
    for row, (seconds, shown_as) in enumerate([(0.7, "mm:ss.0"), (5400, "h:mm"), (90_061, "[h]:mm:ss")], 2):
        workbook.active.cell(row, 1, seconds / 86_400).number_format = shown_as
    workbook.save(tmp_path / "times.xlsx")
    assert read_sheet(tmp_path / "times.xlsx", ["start_s"]).times("start_s").tolist() == [0.7, 90, 90_061]


@pytest.mark.parametrize("heading", ["start_s", "Start (s)", "START[sec]", "Start ( seconds )", "start s"])
def test_a_unit_may_stand_in_brackets(tmp_path, heading):
    (tmp_path / "s.csv").write_text(f"{heading},End (s)\n0:00.7,1:01.1\n")
    assert np.ravel(read_sheet(tmp_path / "s.csv", ["start_s", "end_s"]).spans()).tolist() == [0.7, 61.1]


def test_another_unit_is_not_taken_for_seconds(tmp_path):
    (tmp_path / "s.csv").write_text("Start (ms)\n700\n")
    with pytest.raises(GpufaceError, match="no column named start_s"):
        read_sheet(tmp_path / "s.csv", ["start_s"])


def test_the_users_own_cells_say_nothing_of_the_decimal_mark(tmp_path):
    assert sheet_of(tmp_path, 'image,x,tags\na,12.345,"1,2"\n').numbers("x").tolist() == [12.345]
    assert sheet_of(tmp_path, 'image,x\n"1,2",12.345\nb,1\n').numbers("x").tolist() == [12.345, 1]


def test_an_oversized_file_is_refused(tmp_path):
    with (tmp_path / "boxes.csv").open("wb") as file:
        file.truncate(MAX_SHEET_BYTES + 1)
    with pytest.raises(GpufaceError, match="over the limit"):
        read_sheet(tmp_path / "boxes.csv", ["x"])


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
    path = tmp_path / ("n" * 250 + ".csv")
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_path(path) as temporary:
        temporary.write_text("new")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
