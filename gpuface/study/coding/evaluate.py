"""`gpuface evaluate`: telling coded spans from labelled frames, and scoring either."""

from collections.abc import Sequence
from pathlib import Path

from gpuface.core.errors import GpufaceError, printable
from gpuface.sheets.sheet import Sheet, read_sheet
from gpuface.store.folder import ResultFolder
from gpuface.study.coding import coding_files
from gpuface.study.coding.coding_report import write_coding_report
from gpuface.study.coding.curves import error_curves
from gpuface.study.coding.heads import score_heads
from gpuface.study.coding.label_report import write_label_report
from gpuface.study.coding.labels import LABEL_COLUMNS, pair_frames, pair_pictures
from gpuface.study.coding.validation import validate

KNOWN_COLUMNS = (*LABEL_COLUMNS, *coding_files.SHEET_COLUMNS, *coding_files.OPTIONAL_COLUMNS)


def evaluate(
    results: Path, files: Sequence[Path], output: Path, min_overlap: float, with_steps: bool, device: str
) -> str:
    """`results` is the output folder of `gpuface run`, or a table from `gpuface faces`. Gives the text to print."""
    if not results.exists():
        raise GpufaceError(f"no such file or folder: {results}")
    sheets = {path: _read(path) for path in files if path.suffix.lower() != coding_files.ELAN_SUFFIX}
    frame_labels = [sheet for sheet in sheets.values() if not _is_coding(sheet)]
    if not frame_labels:
        return _score_coding(results, files, sheets, output)
    if len(files) > 1:
        raise GpufaceError(f"{frame_labels[0].path} labels frames, and must be the only file of labels")

    (sheet,) = frame_labels
    if results.is_dir():
        _require(sheet, ("clip", "frame"))
        pairs = pair_frames(ResultFolder(results), sheet)
    else:
        _require(sheet, ("image",))
        pairs = pair_pictures(results, sheet)
    heads = score_heads(pairs, min_overlap, with_steps, device)
    return write_label_report(output, heads, error_curves(pairs), sheet.path)


def _read(path: Path) -> Sheet:
    sheet = read_sheet(path, (), KNOWN_COLUMNS)
    if not len(sheet):
        raise GpufaceError(f"{path} has no rows of labels")
    return sheet


def _require(sheet: Sheet, names: Sequence[str]) -> None:
    if missing := [name for name in names if name not in sheet]:
        present = printable(", ".join(sheet.titles.values()))[:100]
        raise GpufaceError(f"{sheet.path} has no column named {', '.join(missing)}; it has {present}")


def _is_coding(sheet: Sheet) -> bool:
    names_frames = "frame" in sheet or "image" in sheet
    span_columns = [name in sheet for name in ("kind", "start_s", "end_s")]
    return all(span_columns) or (any(span_columns) and not names_frames)


def _score_coding(results: Path, files: Sequence[Path], sheets: dict[Path, Sheet], output: Path) -> str:
    if not results.is_dir():
        raise GpufaceError(f"coded spans need the output folder of `gpuface run`, and {results} is a file")
    folder = ResultFolder(results)
    spans = []
    for path in files:
        if path in sheets:
            _require(sheets[path], coding_files.SHEET_COLUMNS)
            spans += coding_files.spans_of_sheet(sheets[path], folder)
        else:
            spans += coding_files.spans_of_elan(path, folder)
    return write_coding_report(output, validate(spans), files)
