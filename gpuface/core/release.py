"""What belongs to a release: its number, the files that ship with it, and the format of what it stores."""

from pathlib import Path

from gpuface.core.errors import GpufaceError

VERSION = "0.3.0"

CONFIGS = Path(__file__).parents[1] / "configs"
ASSETS = Path(__file__).parents[1] / "assets"
MODEL = ASSETS / "model.safetensors"
DEMO_CLIP = ASSETS / "demo.mp4"

FORMAT_VERSION = 3  # of the result tables; 2 lacks the eye evidence, and 1 also the gaze and `frozen`
PROVENANCE_SUFFIX = ".json"  # added to the name of a CSV table, which has no place for metadata


def check_version(what: object, found: float, newest: int) -> None:
    """Refuse a file, named by `what`, that a later release wrote."""
    if found > newest:
        raise GpufaceError(f"{what} has format {found:g}, newer than {newest}: upgrade gpuface")
