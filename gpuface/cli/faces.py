from pathlib import Path
from typing import Annotated

import typer


def command(
    boxes: Annotated[Path, typer.Argument(metavar="BOXES.csv", help="Columns image, x, y, w, h: one face a row.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="A .parquet or .csv table.")],
    config: Annotated[str, typer.Option(metavar="NAME|FILE", help="default, paper, or a TOML file.")] = "default",
    device: Annotated[str, typer.Option(metavar="auto|cpu|cuda[:N]")] = "auto",
) -> None:
    """Landmarks, pose and gaps of the faces in still images."""
    from gpuface.batch.stills import analyse_stills

    count, problems = analyse_stills(boxes, output, config, device)
    for problem in problems:
        typer.echo(problem, err=True)
    print(
        f"Wrote {count} rows to {output}" + (f"; {len(problems)} are empty for want of a picture" if problems else "")
    )
    raise typer.Exit(bool(problems))
