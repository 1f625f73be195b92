from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from gpuface.core.errors import GpufaceError

MAX_RATE_HZ = 1000


class Target(StrEnum):
    STATES = "states"
    OPENFACE = "openface"
    ELAN = "elan"


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Output folder of `gpuface run`.")],
    to: Annotated[
        Target,
        typer.Option(
            case_sensitive=False, help="Each frame's decisions and angles, OpenFace 2's CSV, or an ELAN file of events."
        ),
    ],
    rate: Annotated[
        float | None, typer.Option(metavar="HZ", help="Rows of states a second.", show_default="one per frame")
    ] = None,
    spaces: Annotated[
        bool, typer.Option("--spaces", help="A space after each comma, for OpenFace scripts that read ' confidence'.")
    ] = False,
    clip: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this clip or folder. Repeatable.")
    ] = None,
) -> None:
    """Write each clip's results for another tool, beside its frame table."""
    if rate is not None and to != Target.STATES:
        raise GpufaceError("--rate goes with --to states")
    if rate is not None and not 0 < rate <= MAX_RATE_HZ:
        raise GpufaceError(f"--rate must be above 0 and at most {MAX_RATE_HZ}")

    from gpuface.study.exports import export_all

    failed, count, suffix = export_all(folder, clip or (), to, rate, spaces)
    print(f"Exported {count - failed:,} of {count:,} clips as *{suffix} under {folder}")
    raise typer.Exit(1 if failed else 0)
