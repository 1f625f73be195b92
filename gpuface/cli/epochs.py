from pathlib import Path
from typing import Annotated

import typer


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Output folder of `gpuface run`.")],
    epochs: Annotated[
        Path, typer.Argument(metavar="EPOCHS.csv", help="clip,start_s,end_s and any columns of your own.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE.csv", help="A row of measures per epoch.")],
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN,...", help="Also pool the epochs by these columns, into a table and a plot."),
    ] = None,
) -> None:
    """Measure spans of the analysed clips, such as the seconds before a near-crash and their baselines."""
    from gpuface.study.epochs import write_epoch_tables

    columns = [name for listed in by or () for name in listed.split(",")]
    text, measured_any = write_epoch_tables(folder, epochs, output, columns)
    print(text)
    raise typer.Exit(0 if measured_any else 1)
