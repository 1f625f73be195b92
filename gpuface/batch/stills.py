"""Still pictures, from a folder or from a list of boxes, to a table."""

import logging
import math
import os
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gpuface.activity.model import prepare
from gpuface.core.columns import Columns
from gpuface.core.config import load_config
from gpuface.core.devices import usable_cores
from gpuface.core.errors import GpufaceError, printable
from gpuface.core.pictures import PICTURE_SUFFIXES, read_picture
from gpuface.core.progress import progress
from gpuface.sheets.sheet import Sheet, read_sheet
from gpuface.store.tables import check_replaceable, write_table

if TYPE_CHECKING:
    from gpuface.engine.pipeline import Engine

BOX = ("x", "y", "w", "h")
MIN_SIDE_PX = 2
ROWS_AT_ONCE = 256  # in one thread
MAX_THREADS = 8  # more would mostly wait for Python's lock

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Stills:
    names: list[str]  # as the table's `image` column gives them
    paths: list[Path]
    boxes: np.ndarray | None = None  # (N, 4); None where the face is to be found
    sheet: Sheet | None = None


@dataclass(frozen=True)
class StillsReport:
    rows: int
    faces: int
    unusable: int  # rows whose picture could not be used


def analyse_stills(source: Path, output: Path, config: str, device: str, activities: bool = False) -> StillsReport:
    """Writes a row for each picture or box. It is null if there is no face, or if the picture cannot be used."""
    settings, stills = load_config(config), _list_stills(source)
    check_replaceable(output)
    if activities:
        prepare(settings.events)

    from gpuface.engine.pipeline import Engine  # only now, so that a mistake is named before torch loads

    engine = Engine(settings, device, activities)
    count = len(stills.paths)
    threads = min(usable_cores(), MAX_THREADS) if engine.runs_on_the_cpu else 1
    at_once = ROWS_AT_ONCE // 8 if activities else ROWS_AT_ONCE  # so that the progress bar keeps moving
    chunks = np.array_split(np.arange(count), threads * math.ceil(max(count, 1) / (threads * at_once)))
    tables, unusable = [], 0
    pool = ThreadPoolExecutor(threads, initializer=_compute_on_one_core)
    try:
        for table, problems in progress(pool.map(partial(_measure, engine, stills), chunks), "faces", len(chunks)):
            tables.append(table)
            unusable += len(problems)
            for problem in problems:
                log.error("%s", printable(problem))
    finally:
        pool.shutdown(cancel_futures=True)  # after Ctrl-C, no more chunks are begun
    columns = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
    write_table(output, {"image": np.array(stills.names, object)} | columns, engine.provenance())
    return StillsReport(count, int(np.isfinite(columns["yaw"]).sum()), unusable)


def _compute_on_one_core() -> None:
    """Keeps torch from threading each small step, which is slower than a thread for each chunk of pictures."""
    import torch

    torch.set_num_threads(1)


def _measure(engine: "Engine", stills: Stills, rows: np.ndarray) -> tuple[Columns, list[str]]:
    """Returns these rows of the table, and a message for each whose picture cannot be used."""
    problems: dict[int, str] = {}
    read = lru_cache(1)(read_picture)  # the faces of one photo follow each other

    def picture_of(row: int) -> np.ndarray:
        try:
            picture = read(stills.paths[row])
            _check(picture, stills.paths[row], None if stills.boxes is None else stills.boxes[row])
        except GpufaceError as error:
            problems[row] = str(stills.sheet.error(row, str(error)) if stills.sheet else error)
            return np.zeros((MIN_SIDE_PX, MIN_SIDE_PX), np.uint8)
        return picture

    columns = engine.face_columns(map(picture_of, rows.tolist()), None if stills.boxes is None else stills.boxes[rows])
    is_unusable = np.isin(rows, list(problems))
    for values in columns.values():
        values[is_unusable] = np.nan
    return columns, list(problems.values())


def _list_stills(source: Path) -> Stills:
    if source.is_dir():
        folder, paths = source, _pictures_below(source)
    elif source.suffix.lower() in PICTURE_SUFFIXES and source.exists():
        folder, paths = source.parent, [source]
    else:
        return _read_boxes(source)
    return Stills([path.relative_to(folder).as_posix() for path in paths], paths)


def _read_boxes(path: Path) -> Stills:
    sheet = read_sheet(path, ["image", *BOX])
    x, y, width, height = (sheet.numbers(name) for name in BOX)
    is_flat = (width <= 0) | (height <= 0)
    if is_flat.any():
        raise sheet.error(int(is_flat.argmax()), "w and h must be above 0")
    names = sheet.text("image")
    paths = [path.parent / name.replace("\\", "/") for name in names]
    return Stills(names, paths, np.column_stack([x, y, width, height]), sheet)


def _pictures_below(folder: Path) -> list[Path]:
    """Lists the pictures in the folder and its subfolders, but no hidden ones."""
    files, visited = [], set()
    for parent, subfolders, names in os.walk(folder, onerror=_stop, followlinks=True):
        visited.add(Path(parent).resolve())
        subfolders[:] = [
            name for name in sorted(subfolders) if name[0] != "." and Path(parent, name).resolve() not in visited
        ]
        files += [Path(parent, name) for name in names if name[0] != "."]
    pictures = [path for path in files if path.suffix.lower() in PICTURE_SUFFIXES]
    if not pictures:
        raise GpufaceError(f"{folder} holds no pictures: their names must end in {', '.join(PICTURE_SUFFIXES)}")
    if other_kinds := sorted({path.suffix.lower() for path in files} - {*PICTURE_SUFFIXES, ""}):
        log.info("Passing over files that end in %s", printable(", ".join(other_kinds)))
    return sorted(pictures, key=_natural_order)


def _stop(error: OSError) -> None:
    raise GpufaceError(f"cannot read {error.filename}: {error.strerror}")


def _natural_order(path: Path) -> tuple[str, str]:
    """Sorts 2.png before 10.png."""
    name = path.as_posix()
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), name), name


def _check(picture: np.ndarray, path: Path, box: np.ndarray | None) -> None:
    height, width = picture.shape
    if min(height, width) < MIN_SIDE_PX:
        raise GpufaceError(f"{path} is only {width}×{height} pixels")
    if box is not None:
        x, y, w, h = box
        if not (0 <= x + w / 2 <= width and 0 <= y + h / 2 <= height):
            raise GpufaceError(f"the box lies outside the {width}×{height} picture")
