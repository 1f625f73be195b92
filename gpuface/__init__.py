"""Driver head, landmarks, pose, gaze, eyes, mouth and activities from in-car video."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gpuface.core.errors import GpufaceError
from gpuface.core.release import VERSION as __version__

if TYPE_CHECKING:
    from gpuface.analyzer import Analyzer
    from gpuface.batch.run import run_batch as run
    from gpuface.core.config import Config
    from gpuface.study.clip import Clip
    from gpuface.study.results import Results, load

__all__ = ["Analyzer", "Clip", "Config", "GpufaceError", "Results", "__version__", "load", "run"]

# Imported on first use, since `gpuface --help` and a batch's parent process need neither torch nor pandas.
_DEFINED_AT = {
    "Analyzer": ("gpuface.analyzer", "Analyzer"),
    "Clip": ("gpuface.study.clip", "Clip"),
    "Config": ("gpuface.core.config", "Config"),
    "Results": ("gpuface.study.results", "Results"),
    "load": ("gpuface.study.results", "load"),
    "run": ("gpuface.batch.run", "run_batch"),
}


def __getattr__(name: str) -> Any:
    if name not in _DEFINED_AT:
        raise AttributeError(f"module 'gpuface' has no attribute {name!r}")
    module, attribute = _DEFINED_AT[name]
    return getattr(import_module(module), attribute)


def __dir__() -> list[str]:
    return __all__
