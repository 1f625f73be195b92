"""A whole run, from inputs to summary.csv."""

import hashlib
import math
import os
import pkgutil
import sys
import time
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from gpuface.batch.inputs import InputClip, Shard, find_clips
from gpuface.batch.report import Reporter, RunReport
from gpuface.batch.tasks import Failed, Method, Setup, WorkerPool
from gpuface.core.errors import GpufaceError
from gpuface.store import layout
from gpuface.store.place import Place
from gpuface.store.recipe import Recipe
from gpuface.store.summary import check_summary, write_summary

if TYPE_CHECKING:
    from gpuface.core.config import Config

DECODERS = ("auto", "pyav", "decord", "nvdec")  # as in gpuface.video, which takes long to import
FORMATS = ("parquet", "csv")
TIMEOUT_S = 600.0
BYTES_PER_WORKER = 1 << 20  # of video, to be worth starting a worker before any clip's length is known
MAX_OPEN_FILES = 10_240  # macOS allows no more


def run_batch(
    inputs: str | Path | Iterable[str | Path],
    output: str | Path,
    config: "str | Path | Config" = "default",
    *,
    device: str = "auto",
    workers: int | None = None,
    decoder: str = "auto",
    table_format: str = "parquet",
    fps: float | None = None,
    shard: str = "0/1",
    scheduler: str | None = None,
    pose_model: str | Path | None = None,
    timeout_s: float = TIMEOUT_S,
    progress: bool = False,
    method: Method = Method(),  # noqa: B008 (it is frozen)
) -> RunReport:
    """Do what `gpuface run` does. Wrong usage raises GpufaceError; a clip's failure is in the report.

    Notes and failures go to the logger `gpuface`.
    """
    started = time.monotonic()
    decoder = _choice("decoder", decoder, DECODERS)
    table_format = _choice("format", table_format, FORMATS)
    for name, number in {"the number of workers": workers, "the timeout": timeout_s, "--fps": fps}.items():
        if number is not None and not number > 0:
            raise GpufaceError(f"{name} must be above 0")
    if fps == math.inf:
        raise GpufaceError("--fps must be a finite number")
    folder = Path(os.path.realpath(output))
    if folder.exists() and not folder.is_dir():
        raise GpufaceError(f"the output {output} is a file, but must be a folder")
    check_summary(folder)

    own_shard = Shard.parse(shard)
    all_clips = find_clips([inputs] if isinstance(inputs, str | Path) else inputs, folder, fps)
    clips = list(filter(own_shard.holds, all_clips))
    reporter = Reporter(RunReport(len(clips)), progress)
    _allow_many_open_files()
    with closing(_make_pool(method, workers, scheduler, timeout_s)) as pool, closing(reporter):
        # Workers take seconds to import torch, so they start before this process loads anything slow.
        pool.expect(_surely_useful_workers(clips, folder))
        setup = _make_setup(method, config, device, decoder, table_format, pose_model)
        _work(folder, clips, {clip.source for clip in all_clips}, setup, pool, reporter)
    reporter.report.seconds = time.monotonic() - started
    return reporter.report


def _work(
    folder: Path, clips: list[InputClip], all_paths: set[str], setup: Setup, pool: WorkerPool, reporter: Reporter
) -> None:
    from gpuface.batch.schedule import Scheduler
    from gpuface.store.ledger import Ledger

    sources = [clip.as_source() for clip in clips]
    ledger = Ledger(folder, setup.recipe, sources, all_paths)
    unfinished = []
    for source in sources:
        if ledger.is_finished(source):
            reporter.skipped()
        else:
            unfinished.append(source)
    pool.expect(sum(source.stamp is not None for source in unfinished))
    reporter.report.moved = ledger.moved
    if ledger.moved:
        _summarise(folder, reporter.report)
    if unfinished:
        pool.configure(setup)
    try:
        Scheduler(pool, ledger, reporter).run(unfinished)
    finally:
        _summarise(folder, reporter.report)


def _summarise(folder: Path, report: RunReport) -> None:
    try:
        write_summary(folder)
    except OSError as error:
        report.stopped = report.stopped or f"cannot write the summary: {Failed.because(error).reason}"


def _choice(option: str, value: str, allowed: tuple[str, ...]) -> str:
    if value.lower() not in allowed:
        raise GpufaceError(f"{option} is {value!r}, but must be one of {', '.join(allowed)}")
    return value.lower()


def _allow_many_open_files() -> None:
    """Each worker and each clip in progress takes a few, and the usual limit is 256 or 1,024."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < MAX_OPEN_FILES:
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(MAX_OPEN_FILES, hard), hard))


def _make_pool(method: Method, workers: int | None, scheduler: str | None, timeout_s: float) -> WorkerPool:
    if not scheduler:
        from gpuface.batch.local import LocalPool

        return LocalPool(method, workers, timeout_s)
    if workers:
        raise GpufaceError("--workers does not go with --scheduler: the cluster's own workers are used")
    from gpuface.batch.cluster import DaskPool

    return DaskPool(method, scheduler, timeout_s)


def _surely_useful_workers(clips: list[InputClip], folder: Path) -> int:
    """Judged by a few clips that have never been run. The pool starts more as soon as there is work for them."""
    count = 0
    for clip in clips[:256]:
        with suppress(OSError, ValueError):
            if not Place(folder, clip.name).path(layout.STATUS).exists():
                count += max(Path(clip.source).stat().st_size // BYTES_PER_WORKER, 1)
    return count


def _make_setup(
    method: Method,
    config_source: "str | Path | Config",
    device: str,
    decoder: str,
    table_format: str,
    pose_model: str | Path | None,
) -> Setup:
    from gpuface.core.config import load_config

    config = load_config(config_source)
    pose_path = Path(pose_model).absolute() if pose_model else None
    recipe = Recipe(
        config=config.model_dump(mode="json"),
        named_settings=frozenset(config.events.model_fields_set),
        model_hash=pkgutil.resolve_name(method.model_hash)(config.model_path),
        pose_model_hash=_pose_model_hash(pose_path) if pose_path else None,
        table=layout.table_suffix(table_format),
    )
    return Setup(config, recipe, device, decoder, pose_path)


def _pose_model_hash(path: Path) -> str:
    from gpuface.pose_features.model import PoseModel

    PoseModel.load(path)  # a damaged one stops the run here
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16]
