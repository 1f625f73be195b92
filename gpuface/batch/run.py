"""A whole run, from inputs to summary.csv."""

import math
import os
import sys
import time
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from gpuface.batch.inputs import Shard, find_clips, with_epochs
from gpuface.batch.tasks import ExtraColumns, Setup, WorkerPool
from gpuface.core.errors import GpufaceError
from gpuface.store.layout import check_output

if TYPE_CHECKING:
    from gpuface.batch.schedule import RunReport
    from gpuface.core.config import Config

DECODERS = ("auto", "pyav", "decord", "nvdec")  # as in gpuface.video, which takes long to import
FORMATS = ("parquet", "csv")
TIMEOUT_S = 600.0
MAX_OPEN_FILES = 10_240  # macOS allows no more


def run_batch(
    inputs: str | Path | Iterable[str | Path],
    output: str | Path,
    config: "str | Path | Config" = "default",
    *,
    activities: bool = False,
    epochs: str | Path | None = None,
    join: bool = False,
    device: str = "auto",
    workers: int | None = None,
    decoder: str = "auto",
    table_format: str = "parquet",
    fps: float | None = None,
    shard: str = "0/1",
    scheduler: str | None = None,
    pose_model: ExtraColumns | None = None,
    timeout_s: float = TIMEOUT_S,
    progress: bool = False,
) -> "RunReport":
    """Does the work of `gpuface.run`, which describes the arguments. Here `pose_model` is loaded already."""
    started = time.monotonic()
    decoder = _choice("decoder", decoder, DECODERS)
    table_format = _choice("format", table_format, FORMATS)
    for name, number in {"the number of workers": workers, "the timeout": timeout_s, "--fps": fps}.items():
        if number is not None and not number > 0:
            raise GpufaceError(f"{name} must be above 0")
    if fps == math.inf:
        raise GpufaceError("--fps must be a finite number")
    if pose_model and (join or epochs):
        raise GpufaceError("--pose-model reads whole files, so it goes with neither --join nor --epochs")
    folder = Path(os.path.realpath(output))
    check_output(folder)

    own_shard = Shard.parse(shard)
    given = [inputs] if isinstance(inputs, str | Path) else inputs
    all_clips = find_clips(given, folder, fps, join, has_epochs=epochs is not None)
    clips = list(filter(own_shard.holds, all_clips if epochs is None else with_epochs(all_clips, Path(epochs))))
    _allow_many_open_files()
    with closing(_make_pool(workers, scheduler, timeout_s)) as pool:
        if not folder.exists() and not activities:
            pool.expect(len(clips))  # every clip is new, so workers can import torch while this process imports these
        from gpuface.activity.model import prepare
        from gpuface.batch.claims import Claims
        from gpuface.batch.schedule import Scheduler
        from gpuface.core.config import load_config
        from gpuface.core.model import model_hash

        config = load_config(config)
        setup = Setup(
            config=config,
            model_hash=model_hash(config.model_path),
            table=f".frames.{table_format}",
            device=device,
            decoder=decoder,
            pose_model=pose_model,
            activity_model=prepare(config.events) if activities else None,
        )
        claims = Claims(folder, setup, {clip.source for clip in all_clips})
        report = Scheduler(pool, claims, progress).run([clip.identify() for clip in clips], setup)
    report.seconds = time.monotonic() - started
    return report


def _choice(option: str, value: str, allowed: tuple[str, ...]) -> str:
    if value.lower() not in allowed:
        raise GpufaceError(f"{option} is {value!r}, but must be one of {', '.join(allowed)}")
    return value.lower()


def _allow_many_open_files() -> None:
    """Raises the usual limit of 256 or 1,024 open files, as each worker and each clip in progress takes a few."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < MAX_OPEN_FILES:
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(MAX_OPEN_FILES, hard), hard))


def _make_pool(workers: int | None, scheduler: str | None, timeout_s: float) -> WorkerPool:
    if not scheduler:
        from gpuface.batch.workers import LocalPool

        return LocalPool(workers, timeout_s)
    if workers:
        raise GpufaceError("--workers does not go with --scheduler: the cluster's own workers are used")
    from gpuface.batch.cluster import DaskPool

    return DaskPool(scheduler, timeout_s)
