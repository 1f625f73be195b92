from pathlib import Path
from typing import Annotated

import typer


def command(
    results: Annotated[
        Path, typer.Argument(metavar="RESULTS", help="Output folder of `gpuface run`, or a table from `gpuface faces`.")
    ],
    labels: Annotated[
        Path,
        typer.Argument(
            metavar="LABELS.csv", help="clip,frame or image, then any of x,y,w,h, yaw, the three gaps, x_0 to y_67."
        ),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="Folder for tables and plots.")] = Path(
        "gpuface-evaluation"
    ),
    overlap: Annotated[
        float, typer.Option(metavar="IOU", min=0.01, max=1, help="A box with this overlap is on the labelled head.")
    ] = 0.3,
    steps: Annotated[bool, typer.Option(help="Score the head after each step too. This needs the videos.")] = True,
    device: Annotated[str, typer.Option(metavar="auto|cpu|cuda[:N]", help="For the steps.")] = "auto",
) -> None:
    """Score results against your own labels: head precision and recall, and errors of yaw and of the gaps."""
    from gpuface.evaluation.labels import pair_up
    from gpuface.evaluation.report import write_report
    from gpuface.evaluation.scores import error_curves, score_heads

    pairs = pair_up(results, labels)
    print(write_report(output, score_heads(pairs, overlap, steps, device), error_curves(pairs)))
