from pathlib import Path
from typing import Annotated

import typer


def command(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="FOLDER|BOXES.csv",
            help="Pictures, for the largest face in each; or a list with columns image, x, y, w, h: one face a row.",
        ),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="A .parquet or .csv table.")],
    config: Annotated[str, typer.Option(metavar="NAME|FILE", help="default, paper, or a TOML file.")] = "default",
    device: Annotated[str, typer.Option(metavar="auto|cpu|cuda[:N]", help="Where to compute.")] = "auto",
    activities: Annotated[
        bool, typer.Option("--activities", help="Add each activity's probability, such as phone_call.")
    ] = False,
) -> None:
    """Landmarks, pose, gaze and gaps of the faces in still images."""
    from gpuface.batch.stills import analyse_stills
    from gpuface.store.tables import do_without_pandas

    do_without_pandas()
    report = analyse_stills(source, output, config, device, activities)
    summary = f"Wrote {report.rows:,} rows to {output}, {report.faces:,} with a face"
    if report.unusable:
        summary += f"; {report.unusable:,} are empty for want of a picture"
    print(summary)
    raise typer.Exit(1 if report.unusable else 0)
