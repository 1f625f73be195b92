from pathlib import Path
from typing import Annotated

import typer


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Output folder of `gpuface run`.")],
    coding: Annotated[list[Path], typer.Argument(metavar="CODING...", help="Coded spans, as for `gpuface evaluate`.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="LAB.toml", help="A config for `gpuface events` or `run`.")
    ],
    sample: Annotated[
        Path | None, typer.Option(metavar="SAMPLE.csv", help="The time watched, if the coding does not say it.")
    ] = None,
    config: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="A config to start from, and that maps your names for behaviours to kinds."),
    ] = None,
) -> None:
    """Learn eye states, zones and activities from your own coding, and keep what helps on drivers left out."""
    from gpuface.core.config import load_config
    from gpuface.study.coding.fit import fit

    print(fit(folder, coding, output, load_config(config) if config else None, sample))
