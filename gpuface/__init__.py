"""Driver head, landmarks, pose, gaze, eyes, mouth and activities from in-car video."""

from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuface.core.errors import GpufaceError
from gpuface.core.release import VERSION as __version__

if TYPE_CHECKING:
    from gpuface.analyzer import Analyzer
    from gpuface.batch.schedule import RunReport
    from gpuface.core.config import Config
    from gpuface.study.results import Clip, Results, load

__all__ = ["Analyzer", "Clip", "Config", "GpufaceError", "Results", "__version__", "load", "run"]

# Imported on first use, since `gpuface --help` and a batch's parent process need neither torch nor pandas.
_DEFINED_IN = {
    "Analyzer": "gpuface.analyzer",
    "Clip": "gpuface.study.results",
    "Config": "gpuface.core.config",
    "Results": "gpuface.study.results",
    "load": "gpuface.study.results",
}


def run(
    inputs: str | Path | Iterable[str | Path],
    output: str | Path,
    config: "str | Path | Config" = "default",
    *,
    pose_model: str | Path | None = None,
    **options: Any,
) -> "RunReport":
    """Analyses clips into a result folder, as `gpuface run` does. Calling it again resumes.

    Args:
        inputs: One or several video files, folders, patterns or lists.
        output: The result folder.
        config: A shipped config's name, a TOML file, or a `Config`.
        activities: Also look for phones, smoking, drinking and eating. This needs `gpuface[activities]`.
        epochs: A sheet with the columns clip, start_s and end_s. Only those spans are analysed.
        join: Take each folder's video files, in natural order, as one trip.
        device: "auto", "cpu", "cuda" or "cuda:N".
        workers: The number of worker processes. The default is one per core.
        decoder: "auto", "pyav", "nvdec" or "decord".
        table_format: "parquet" or "csv".
        fps: The rate of folders of numbered pictures, and of raw streams that state none.
        shard: "I/N" does only share I of N, counting from 0.
        scheduler: The address of a Dask cluster to run on.
        pose_model: A model from `gpuface pose-features train`, whose angles are added to the frame tables.
        timeout_s: A clip fails if it makes no progress for this long.
        progress: Show a bar on a terminal, or else log a line now and then.

    Returns:
        How many clips were done, partial and skipped, and in `failures` why each failed one did. A clip's failure
        raises nothing. Notes and failures also go to the logger `gpuface`.

    Raises:
        GpufaceError: An argument, the config, a model or a sheet is wrong, or no worker can start.
    """
    from gpuface.batch.run import run_batch

    if pose_model:
        from gpuface.pose_features.model import PoseModel

        options["pose_model"] = PoseModel.load(pose_model)
    return run_batch(inputs, output, config, **options)


def __getattr__(name: str) -> Any:
    if name not in _DEFINED_IN:
        raise AttributeError(f"module 'gpuface' has no attribute {name!r}")
    return getattr(import_module(_DEFINED_IN[name]), name)


def __dir__() -> list[str]:
    return __all__
