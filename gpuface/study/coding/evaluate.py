"""`gpuface evaluate`: tells coded spans from labelled frames, and scores either."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from gpuface.core.errors import GpufaceError, printable
from gpuface.sheets.sheet import Sheet
from gpuface.store.folder import ResultFolder
from gpuface.study.coding import report as agreement_report
from gpuface.study.coding import sampling
from gpuface.study.coding.agreement import compare_all
from gpuface.study.coding.files import ELAN_SUFFIX, read_any_sheet, read_coding
from gpuface.study.coding.label_scores import report_labels
from gpuface.study.coding.labels import LABEL_COLUMNS, pair_frames, pair_pictures
from gpuface.study.coding.ratings import Coding
from gpuface.study.outputs import Report

ESTIMATE_FILES = (sampling.ESTIMATES, sampling.GROUP_ESTIMATES, sampling.ESTIMATES_PLOT)


def frame_labels(files: Sequence[Path]) -> Sheet | None:
    """The sheet among these files that labels frames or pictures, or None if they all code spans."""
    for path in files:
        if path.suffix.lower() != ELAN_SUFFIX:
            sheet = read_any_sheet(path, LABEL_COLUMNS)
            if ("frame" in sheet or "image" in sheet) and not ("start_s" in sheet and "kind" in sheet):
                if len(files) > 1:
                    raise GpufaceError(f"{path} labels frames, and must be the only file of labels")
                return sheet
    return None


def score_labels(results: Path, sheet: Sheet, output: Path, min_overlap: float, with_steps: bool, device: str) -> str:
    """`results` is the output folder of `gpuface run`, or a table from `gpuface faces`. Returns the text to print."""
    if missing := [name for name in (("clip", "frame") if results.is_dir() else ("image",)) if name not in sheet]:
        present = printable(", ".join(sheet.titles.values()))[:100]
        raise GpufaceError(f"{sheet.path} has no column named {', '.join(missing)}; it has {present}")
    pairs = pair_frames(ResultFolder(results), sheet) if results.is_dir() else pair_pictures(results, sheet)
    return report_labels(output, pairs, sheet.path, min_overlap, with_steps, device)


def score_coding(
    folder: Path,
    files: Sequence[Path],
    output: Path,
    names: Mapping[str, str],
    sample_path: Path | None = None,
    groups_path: Path | None = None,
    by: Sequence[str] = (),
) -> str:
    """Report agreement, and with a sample the corrected shares. Returns the text to print."""
    if not folder.is_dir():
        raise GpufaceError(f"coded spans need the output folder of `gpuface run`, and {folder} is a file")
    results = ResultFolder(folder)
    inputs = [*files, *filter(None, [sample_path, groups_path])]
    report = Report(output, (*agreement_report.TABLES, agreement_report.PLOT, *ESTIMATE_FILES), inputs)
    spans = read_coding(files, results, names)
    sample = sampling.read_sample(sample_path, results) if sample_path else []
    grouped = sampling.read_groups(groups_path, by, results) if groups_path else None
    coding = Coding(spans, sample)

    comparisons = compare_all(coding)
    if sample:
        sampling.report_estimates(report, results, coding, sample, grouped)
    elif not comparisons:
        raise GpufaceError("the coding names no kind of event that gpuface looked for, in any time that was analysed")
    agreement_report.report_agreement(report, comparisons)
    return report.finish()
