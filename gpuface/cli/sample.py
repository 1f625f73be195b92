from pathlib import Path
from typing import Annotated

import typer

from gpuface.core.errors import GpufaceError

MAX_SPANS = 100_000
MIN_SECONDS, MAX_SECONDS = 1, 3600


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Output folder of `gpuface run`.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="SAMPLE.csv", help="Gets clip,start_s,end_s.")],
    count: Annotated[int, typer.Option("-n", metavar="N", min=1, max=MAX_SPANS, help="How many spans.")] = 60,
    seconds: Annotated[float, typer.Option(metavar="S", help="The longest span.")] = 10,
    seed: Annotated[int, typer.Option(metavar="N", min=0, help="The same seed draws the same spans.")] = 0,
) -> None:
    """Draw random spans of the analysed time, to code blind with `gpuface review --code`."""
    if not MIN_SECONDS <= seconds <= MAX_SECONDS:
        raise GpufaceError(f"--seconds must be from {MIN_SECONDS} to {MAX_SECONDS}")

    from gpuface.study.coding.sampling import write_sample

    print(write_sample(folder, output, count, seconds, seed))
