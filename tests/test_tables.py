import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from gpuface import Config, GpufaceError
from gpuface.core.config import provenance
from gpuface.store.tables import read_frames, read_provenance, rounded, to_arrow, write_chunks, write_table

FORMATS = ["parquet", "csv"]


def columns_of(yaw):
    frame = np.arange(len(yaw))
    return {"frame": frame, "time_s": frame / 15, "head_source": (frame % 3).astype(np.int8), "yaw": yaw}


@pytest.mark.parametrize("kind", FORMATS)
@given(yaw=arrays(np.float32, st.integers(0, 40)), cut=st.integers(0, 40))
def test_a_table_written_in_chunks_is_read_back_exactly(tmp_path_factory, kind, yaw, cut):
    path, columns = tmp_path_factory.getbasetemp() / f"table.{kind}", columns_of(yaw)
    write_chunks(path, [{name: values[part] for name, values in columns.items()} for part in np.s_[:cut, cut:]], {})
    found = read_frames(path)
    assert list(found) == list(columns)
    for name, values in columns.items():
        np.testing.assert_array_equal(found[name], values, strict=True)


@pytest.mark.parametrize("kind", FORMATS)
def test_other_tools_see_nulls_and_names_and_provenance_is_kept(tmp_path, kind):
    path, columns = tmp_path / f"t.{kind}", columns_of(np.array([np.nan, 0, 2.5], np.float32))
    write_table(path, columns, provenance(Config("fast"), "abc"))
    assert to_arrow(columns)["yaw"].to_pylist() == [None, 0, 2.5]
    table = getattr(pd, f"read_{kind}")(path)
    assert list(table.head_source) == ["none", "detected", "tracked"]
    assert list(table.yaw.isna()) == [True, False, False]
    stored = read_provenance(path)
    assert (stored["format_version"], stored["model_hash"]) == (3, "abc")
    assert stored["config"] == Config("fast").model_dump(mode="json")
    assert list(read_frames(path, ["yaw"])) == ["yaw"]
    with pytest.raises(GpufaceError, match="pitch"):
        read_frames(path, ["pitch"])


@given(values=arrays(np.float32, 8, elements=st.floats(0, 4096, width=32) | st.just(np.nan)))
def test_rounding_keeps_nulls_and_small_confidences_and_stays_within_half_a_step(values):
    exact = dict.fromkeys(("x_0", "yaw", "mouth_gap", "gaze_confidence"), values)
    exact |= {"interocular_px": np.float32([np.nan, 10, 30, 48, 95, 96, 191, 192]), "time_s": values / np.float64(3)}
    found = rounded(exact)
    limits = {"x_0": np.array([1, 1, 1, 1, 1, 2, 2, 4]) / 8, "yaw": 2**-13, "mouth_gap": 2**-19, "time_s": 0}
    for name, limit in (limits | {"gaze_confidence": values * 2**-13}).items():
        assert found[name].dtype == exact[name].dtype
        assert (np.isnan(found[name]) == np.isnan(values)).all()
        assert not (np.abs(found[name] - exact[name]) > limit).any()


@pytest.mark.parametrize("count", [0, 200])
def test_embeddings_take_a_byte_for_each_number(tmp_path, count):
    embeddings = np.random.default_rng(0).integers(-127, 128, (count, 768), np.int8)
    write_table(tmp_path / "t.parquet", {"embedding": embeddings}, {})
    np.testing.assert_array_equal(read_frames(tmp_path / "t.parquet")["embedding"], embeddings, strict=True)
    assert (tmp_path / "t.parquet").stat().st_size < 800 * count + 2000


def test_an_image_named_like_a_formula_stays_text_in_csv(tmp_path):
    write_table(tmp_path / "t.csv", {"image": np.array(["=a.jpg", "007"])}, {})
    assert "'=a.jpg" in (tmp_path / "t.csv").read_text()
    assert read_frames(tmp_path / "t.csv")["image"].tolist() == ["=a.jpg", "007"]


def test_newer_damaged_and_misnamed_tables_get_a_clear_error(tmp_path):
    path, columns = tmp_path / "t.parquet", columns_of(np.zeros(2, np.float32))
    write_table(path, columns, {"format_version": 4})
    with pytest.raises(GpufaceError, match="upgrade gpuface"):
        read_frames(path)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(GpufaceError, match="cannot read the table"):
        read_frames(path)
    with pytest.raises(GpufaceError, match=r"must end in \.parquet or \.csv"):
        write_table(tmp_path / "t.xlsx", columns, {})


def test_tables_can_be_written_and_read_without_importing_pandas(tmp_path):
    program = """
import sys, numpy as np
from gpuface.store.tables import do_without_pandas, read_frames, write_table
do_without_pandas()
for name in ("t.csv", "t.parquet"):
    write_table(name, {"head_source": np.zeros(1, np.int8), "yaw": np.full(1, np.nan), "image": np.array(["a"])}, {})
    read_frames(name)
sys.exit("pandas" in sys.modules)"""
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path).returncode == 0
