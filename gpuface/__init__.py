"""Driver head, landmarks, pose, eyes and mouth from in-car video."""

from typing import TYPE_CHECKING, Any

from gpuface.core.errors import GpufaceError
from gpuface.core.release import VERSION as __version__

if TYPE_CHECKING:
    from gpuface.analyzer import Analyzer
    from gpuface.study.results import load

__all__ = ["Analyzer", "GpufaceError", "__version__", "load"]


def __getattr__(name: str) -> Any:
    # On first use: `gpuface --help` and a batch's parent process need neither torch nor pandas.
    if name == "Analyzer":
        from gpuface.analyzer import Analyzer

        return Analyzer
    if name == "load":
        from gpuface.study.results import load

        return load
    raise AttributeError(f"module 'gpuface' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
