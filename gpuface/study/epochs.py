"""Measures of epochs: spans of stored clips that a user lists in a sheet."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import numpy as np

from gpuface.behaviour.timeline import ROUNDING_S
from gpuface.behaviour.totals import Totals, merge_totals, stack_totals
from gpuface.core.errors import GpufaceError
from gpuface.sheets.sheet import Sheet, read_sheet
from gpuface.sheets.times import read_spans
from gpuface.store.clip import StoredClip
from gpuface.store.folder import ResultFolder
from gpuface.store.progress import progress
from gpuface.store.summary import EARLIER_RUN
from gpuface.study.epoch_measures import epoch_totals

REQUIRED = ("clip", "start_s", "end_s")
DONE, PARTIAL, EMPTY = "done", "partial", "empty"
MIN_MISSING_S = 0.05  # less than this is a time that was rounded


@dataclass(frozen=True)
class Epochs:
    """The sheet, and each of its rows' span in seconds."""

    sheet: Sheet
    starts: np.ndarray
    ends: np.ndarray


@dataclass(frozen=True)
class Measured:
    """Everything has a value for each epoch."""

    clip: np.ndarray  # as typed, but never a source path
    status: np.ndarray
    reason: np.ndarray  # why an epoch is partial or empty
    flags: np.ndarray  # its clip's
    totals: Totals  # zero where there is no video


def read_epochs(path: Path) -> Epochs:
    sheet = read_sheet(path, REQUIRED)
    if not len(sheet):
        raise GpufaceError(f"{path} has no rows of epochs")
    return Epochs(sheet, *read_spans(sheet))


def measure_epochs(results: ResultFolder, epochs: Epochs) -> Measured:
    """Reads each clip once. An epoch that cannot be measured is empty, and stops none of the others."""
    results.analysed()  # refuses a folder that holds no results at all
    count = len(epochs.sheet)
    status = np.full(count, EMPTY, object)
    reason = np.full(count, "", object)
    flags = np.full(count, "", object)
    names = np.array(epochs.sheet.text("clip"), object)

    rows_by_clip: dict[StoredClip, list[int]] = defaultdict(list)
    for name, rows in _rows_by_name(epochs.sheet).items():
        try:
            clip = results.clip(name)
        except GpufaceError as error:
            shown = _shareable(name, None)
            names[rows] = shown
            reason[rows] = str(error).replace(repr(name[:200]), repr(shown))
            continue
        names[rows] = _shareable(name, clip)
        rows_by_clip[clip] += rows

    parts: list[Totals] = []
    measured_rows: list[int] = []
    for clip, rows in progress(list(rows_by_clip.items()), "epochs"):
        starts, ends = epochs.starts[rows], epochs.ends[rows]
        try:
            totals, clip_end_s = _clip_totals(clip, starts, ends)
            flags[rows] = _flags(clip)
        except GpufaceError as error:
            reason[rows] = _without_paths(str(error), clip)
            continue
        status[rows], reason[rows] = _coverage(starts, ends, totals["video"], clip_end_s)
        parts.append(totals)
        measured_rows += rows
    if not parts:
        parts = [_no_totals(results)]
    in_sheet_order = merge_totals(stack_totals(parts), np.array(measured_rows, int), count)
    return Measured(names, status, reason, flags, in_sheet_order)


def _shareable(typed: str, clip: StoredClip | None) -> str:
    """A sheet may name a clip by its video's path, which must not reach a table that is shared."""
    path = PureWindowsPath(typed)  # which knows both kinds of slash
    if clip is None:
        return path.name if path.anchor else typed
    says_more = len(path.parts) > len(PureWindowsPath(clip.name).parts)
    return clip.name if says_more else typed


def _flags(clip: StoredClip) -> str:
    """Results of 0.1 are measured by today's rules, and so get today's flags."""
    summary = clip.measures() if clip.has_states else clip.find().summary
    flags = [summary.get("flags"), EARLIER_RUN if clip.status == "failed" else ""]
    return "; ".join(filter(None, flags))


def _rows_by_name(sheet: Sheet) -> dict[str, list[int]]:
    rows = defaultdict(list)
    for row, name in enumerate(sheet.text("clip")):
        rows[name].append(row)
    return rows


def _clip_totals(clip: StoredClip, starts: np.ndarray, ends: np.ndarray) -> tuple[Totals, float]:
    """With the time at which the clip ends."""
    if not clip.has_results:
        raise GpufaceError(f"the clip failed: {clip.reason}")
    states, events = clip.states_and_events()
    totals = epoch_totals(states, events, starts, ends, clip.settings())
    return totals, float(states.time_s[-1] + states.duration_s[-1])


def _no_totals(results: ResultFolder) -> Totals:
    """The names alone, so that a table of empty rows still has every column."""
    totals, _ = _clip_totals(results.analysed()[0], np.empty(0), np.empty(0))
    return totals


def _coverage(
    starts: np.ndarray, ends: np.ndarray, video_s: np.ndarray, clip_end_s: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each epoch's status and reason."""
    is_empty = video_s < ROUNDING_S
    is_whole = ~is_empty & (video_s > ends - starts - MIN_MISSING_S)
    status = np.select([is_empty, is_whole], [EMPTY, DONE], PARTIAL)
    reasons = {
        "": is_whole,
        f"the clip ends at {clip_end_s:.2f} s": ends > clip_end_s,
        "it starts before the clip": starts < 0,
    }
    return status, np.select(list(reasons.values()), list(reasons), "video is missing")


def _without_paths(message: str, clip: StoredClip) -> str:
    message = message.replace(str(clip.source), clip.name)
    return message.replace(str(clip.base), clip.name)
