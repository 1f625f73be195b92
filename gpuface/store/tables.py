"""Reading and writing tables: frame tables as Parquet or CSV, with how they were made; then states and events."""

import csv
import itertools
import json
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gpuface.behaviour.findings import Findings
from gpuface.behaviour.signals import OPTIONAL_SIGNALS, SIGNALS
from gpuface.behaviour.states import Event
from gpuface.core.activities import EMBEDDING, EMBEDDING_ROWS
from gpuface.core.columns import (
    ANGLES,
    FRAME_COLUMNS,
    GAPS,
    GAZE,
    HEAD_BOX,
    HEAD_SOURCES,
    LANDMARK_X,
    LANDMARK_Y,
    RAW_GAPS,
    Columns,
)
from gpuface.core.errors import GpufaceError
from gpuface.core.event_settings import EventSettings
from gpuface.core.files import atomic_path
from gpuface.core.release import FORMAT_VERSION, PROVENANCE_SUFFIX, VERSION, check_version
from gpuface.sheets.sheet import protect_text, read_sheet, restore_text, write_rows
from gpuface.store import layout
from gpuface.store.clip_files import Draft

METADATA_KEY = b"gpuface"
EVENT_COLUMNS = ("kind", "start_frame", "end_frame", "start_s", "end_s", "direction", "confidence", "corrected", "zone")
_EVENT_NUMBERS = ("start_frame", "end_frame", "start_s", "end_s", "confidence")

# Steps are powers of two, so that the low bits of a float are zero. What events are found from gets fine ones.
LANDMARK_STEP_PX = 1 / 4  # it doubles with each doubling of the distance between the eyes beyond USUAL_FACE_PX
USUAL_FACE_PX = 48
STEPS = (
    dict.fromkeys(HEAD_BOX, 1 / 8) | dict.fromkeys((*ANGLES, *GAZE), 2**-12) | dict.fromkeys(GAPS + RAW_GAPS, 2**-18)
)
SIGNIFICANT_BITS = 13  # of all other measurements
_CSV_TYPES = dict.fromkeys(FRAME_COLUMNS, pa.float32()) | {
    "frame": pa.int64(),
    "time_s": pa.float64(),
    "head_source": pa.string(),
    "image": pa.string(),
    "frozen": pa.bool_(),
    "calibration_only": pa.bool_(),
}


def do_without_pandas() -> None:
    """For a process of gpuface's own. Arrow looks for pandas once, at its first array, and takes 0.3 s to import it."""

    class NoPandas:
        def find_spec(self, name: str, *_: object, **__: object) -> None:
            if name == "pandas":
                raise ImportError(name)

    sys.meta_path.insert(0, finder := NoPandas())
    pa.array([])
    sys.meta_path.remove(finder)


def rounded(columns: Columns) -> Columns:
    """Round a frame table's measurements to steps far below their error, which lets it compress to a quarter."""
    doublings = np.floor(np.log2(np.fmax(columns["interocular_px"] / USUAL_FACE_PX, 1)))
    steps = dict.fromkeys((*LANDMARK_X, *LANDMARK_Y), LANDMARK_STEP_PX * np.exp2(doublings)) | STEPS

    def round_column(name: str, values: np.ndarray) -> np.ndarray:
        if values.dtype != np.float32:
            return values
        if name in steps:
            return np.round(values / steps[name]) * steps[name] + 0  # adding zero turns -0.0 into 0.0
        fraction, exponent = np.frexp(values)  # so that a small confidence never becomes 0
        return np.ldexp(np.round(fraction * 2**SIGNIFICANT_BITS), exponent - SIGNIFICANT_BITS)

    return {name: round_column(name, values) for name, values in columns.items()}


def to_arrow(columns: Columns, metadata: dict[str, Any] | None = None) -> pa.Table:
    """NaN becomes null and `head_source` its names; `metadata` is stored as JSON under the key `gpuface`."""
    arrays = [_to_array(name, np.asarray(values)) for name, values in columns.items()]
    stored = None if metadata is None else {METADATA_KEY: json.dumps(metadata)}
    schema = pa.schema([(name, array.type) for name, array in zip(columns, arrays, strict=True)], stored)
    return pa.Table.from_arrays(arrays, schema=schema)


def to_columns(table: pa.Table) -> Columns:
    """The inverse of `to_arrow`."""
    return {name: _from_array(name, column) for name, column in zip(table.column_names, table.columns, strict=True)}


def write_table(path: str | Path, columns: Columns, metadata: dict[str, Any]) -> None:
    """Write a .parquet or .csv file atomically. A CSV file's metadata goes to a .json file beside it."""
    write_chunks(path, [columns], metadata)


def write_chunks(path: str | Path, chunks: Iterable[Columns], metadata: dict[str, Any]) -> None:
    """As `write_table`, holding one of the chunks (there is at least one) in memory at a time."""
    path = Path(path)
    as_csv = _is_csv(path)
    tables = (to_arrow(_protected(chunk) if as_csv else chunk, metadata) for chunk in chunks)
    first = next(tables)
    with atomic_path(path) as temporary:
        with temporary.open("wb", buffering=1 << 18) as file, _writer(file, first.schema, as_csv) as writer:
            for table in itertools.chain([first], tables):
                writer.write_table(table)
        if as_csv:
            with atomic_path(f"{path}{PROVENANCE_SUFFIX}") as beside:
                beside.write_text(json.dumps(metadata, indent=2) + "\n")


def read_frames(path: str | Path, names: Sequence[str] | None = None, optional: Sequence[str] = ()) -> Columns:
    """All columns of a table, or `names` and those of `optional` that it has. Null becomes NaN."""
    path = Path(path)
    try:
        table = _read_csv(path, names, optional) if _is_csv(path) else _read_parquet(path, names, optional)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise _unreadable(path, error) from None
    columns = to_columns(table)
    if missing := [name for name in names or () if name not in columns]:
        raise GpufaceError(f"{path} has no column named {missing[0]}")
    if _is_csv(path) and "image" in columns:
        columns["image"] = np.array([restore_text(cell) for cell in columns["image"]], object)
    return columns


def read_provenance(path: str | Path) -> dict[str, Any]:
    """The metadata that a table was written with; empty for a table from elsewhere."""
    path = Path(path)
    try:
        if _is_csv(path):
            beside = Path(f"{path}{PROVENANCE_SUFFIX}")
            return _parsed_provenance(path, beside.read_bytes() if beside.exists() else None)
        with path.open("rb") as file:
            return _parsed_provenance(path, (pq.read_metadata(file).metadata or {}).get(METADATA_KEY))
    except (pa.ArrowException, OSError, ValueError) as error:
        raise _unreadable(path, error) from None


def check_replaceable(path: Path) -> None:
    """Raises unless a table can be written to `path` without losing a file that gpuface did not write."""
    _is_csv(path)
    if path.exists() and "model_hash" not in read_provenance(path):
        raise GpufaceError(f"{path} exists and is not a table from gpuface; choose another name with -o")


def _read_parquet(path: Path, names: Sequence[str] | None, optional: Sequence[str]) -> pa.Table:
    with path.open("rb") as file:
        parquet = pq.ParquetFile(file, pre_buffer=False)
        _parsed_provenance(path, (parquet.metadata.metadata or {}).get(METADATA_KEY))
        return parquet.read(names and [*names, *optional], use_threads=False)  # it passes over those that it lacks


def _read_csv(path: Path, names: Sequence[str] | None, optional: Sequence[str]) -> pa.Table:
    from pyarrow import csv

    read_provenance(path)
    with path.open("rb") as file:
        header = file.readline().decode("utf-8-sig").strip().replace('"', "").split(",")
        file.seek(0)
        wanted = [*names, *filter(header.__contains__, optional)] if names else []
        options = csv.ConvertOptions(column_types=_CSV_TYPES, include_columns=wanted)
        return csv.read_csv(file, csv.ReadOptions(use_threads=False), convert_options=options)


def _parsed_provenance(path: Path, text: bytes | None) -> dict[str, Any]:
    metadata = json.loads(text or "{}")
    check_version(path, metadata.get("format_version", FORMAT_VERSION), FORMAT_VERSION)
    return metadata


def _unreadable(path: Path, error: Exception) -> GpufaceError:
    cause = getattr(error, "strerror", None) or str(error).partition("\n")[0][:200]
    return GpufaceError(f"cannot read the table {path}: {cause}")


def _is_csv(path: Path) -> bool:
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise GpufaceError(f"{path}: a table's name must end in .parquet or .csv")
    return path.suffix.lower() == ".csv"


def _writer(file: Any, schema: pa.Schema, as_csv: bool) -> Any:
    if as_csv:
        from pyarrow import csv

        return csv.CSVWriter(file, schema)
    floats = [field.name for field in schema if pa.types.is_floating(field.type)]
    return pq.ParquetWriter(
        file,
        schema,
        compression="zstd",
        compression_level=3,
        use_byte_stream_split=floats,  # a float's high bytes change slowly, and its low ones are zero
        use_dictionary=["head_source", "zone", "embedding.list.element"],
        write_statistics=["frame", "time_s"],
    )


def _protected(columns: Columns) -> Columns:
    return {
        name: np.array([protect_text(str(cell)) for cell in values], object)
        if np.asarray(values).dtype.kind in "OUT"
        else values
        for name, values in columns.items()
    }


def _to_array(name: str, values: np.ndarray) -> pa.Array:
    if name == "head_source":
        return pa.DictionaryArray.from_arrays(values, pa.array(HEAD_SOURCES))
    if values.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(pa.array(values.ravel()), values.shape[1])
    if values.dtype.kind not in "OUT":
        return pa.array(values, from_pandas=True)  # which is what makes NaN null
    try:
        return pa.array(values.tolist(), pa.string())
    except UnicodeEncodeError:  # a file name that is not UTF-8
        return pa.array([text.encode(errors="backslashreplace").decode() for text in values], pa.string())


def _from_array(name: str, column: pa.ChunkedArray) -> np.ndarray:
    if name == "head_source":
        sources = np.zeros(len(column), np.int8)
        names = column.to_numpy()
        for index, source in enumerate(HEAD_SOURCES):
            sources[names == source] = index
        return sources
    if pa.types.is_fixed_size_list(column.type):
        return np.array(column.combine_chunks().flatten()).reshape(len(column), column.type.list_size)
    if pa.types.is_null(column.type):
        return np.full(len(column), np.nan, np.float32)
    return np.array(column.to_numpy())  # a copy, as Arrow's memory is read-only


# A clip's signals, states, events and measures.


def read_signals(table: Path, embeddings: Path | None = None) -> Columns:
    """The columns of a frame table that events are found from, and the embeddings of the rows that have one."""
    signals = read_frames(table, SIGNALS, OPTIONAL_SIGNALS)
    if embeddings:
        # They are stored by time, so they outlast a new table whose rows are numbered differently.
        looks = read_frames(embeddings)
        _, rows, kept = np.intersect1d(signals["time_s"], looks["time_s"], return_indices=True)
        signals |= {EMBEDDING_ROWS: rows, EMBEDDING: looks[EMBEDDING][kept]}
    return signals


def write_findings(draft: Draft, findings: Findings, settings: EventSettings) -> None:
    """Write the files of `layout.FINDINGS`."""
    write_rows(draft.path(layout.EVENTS), [EVENT_COLUMNS, *map(_event_cells, findings.events)])
    minutes = [(minute, *map(measures.get, findings.trip)) for minute, measures in findings.minutes.items()]
    write_rows(draft.path(layout.MINUTES), [("minute", *findings.trip), *minutes])
    write_table(draft.path(layout.STATES), findings.states.to_columns(), {"format_version": FORMAT_VERSION})
    trip = {
        "format_version": FORMAT_VERSION,
        "gpuface_version": VERSION,
        "measures": findings.summary,
        "stretches": findings.stretches,
        "settings": settings.model_dump(mode="json"),
    }
    draft.path(layout.TRIP).write_text(json.dumps(trip) + "\n")


def read_events(path: Path) -> list[Event]:
    """Read an events file that is just as gpuface wrote it."""
    with path.open(encoding="utf-8", newline="") as file:
        return list(map(_event_in, csv.DictReader(file)))


def read_edited_events(path: Path) -> list[Event]:
    """Read one that a spreadsheet may have saved, which takes twice as long."""
    sheet = read_sheet(path, [name for name in EVENT_COLUMNS if name != "zone"], ["zone"])
    columns = {name: sheet.text(name) for name in EVENT_COLUMNS if name in sheet}
    columns["kind"] = [kind.lower() for kind in columns["kind"]]
    columns |= {name: sheet.numbers(name, allow_empty=name == "confidence").tolist() for name in _EVENT_NUMBERS}
    return [_event_in(dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True)]


def _event_cells(event: Event) -> list[object]:
    return [str(event.corrected).lower() if name == "corrected" else getattr(event, name) for name in EVENT_COLUMNS]


def _event_in(row: Mapping[str, Any]) -> Event:
    confidence = math.nan if row["confidence"] == "" else float(row["confidence"])
    return Event(
        kind=row["kind"],
        start_frame=int(row["start_frame"]),
        end_frame=int(row["end_frame"]),
        start_s=float(row["start_s"]),
        end_s=float(row["end_s"]),
        direction=row["direction"] or None,
        confidence=None if math.isnan(confidence) else confidence,
        corrected=row["corrected"].lower() == "true",
        zone=row.get("zone") or None,  # release 0.1 had no zones
    )
