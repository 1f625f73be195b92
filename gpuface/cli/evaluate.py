from pathlib import Path
from typing import Annotated

import typer

DEFAULT_OUTPUT = Path("gpuface-evaluation")


def command(
    results: Annotated[
        Path, typer.Argument(metavar="RESULTS", help="Output folder of `gpuface run`, or a table from `gpuface faces`.")
    ],
    labels: Annotated[
        list[Path],
        typer.Argument(
            metavar="CODING...",
            help="ELAN files, or sheets of clip,kind,start_s,end_s and perhaps zone,coder. "
            "Or one sheet of labelled frames: clip,frame or image, then boxes, angles, gaps or landmarks.",
        ),
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="Folder for tables and plots.")
    ] = DEFAULT_OUTPUT,
    overlap: Annotated[
        float, typer.Option(metavar="IOU", min=0.01, max=1, help="A box with this overlap is on the labelled head.")
    ] = 0.3,
    steps: Annotated[
        bool, typer.Option(help="Score labelled boxes after each step of finding the head too. This needs the videos.")
    ] = True,
    device: Annotated[str, typer.Option(metavar="auto|cpu|cuda[:N]", help="For the steps.")] = "auto",
) -> None:
    """Score results against your own coded events, or against labelled frames."""
    from gpuface.study.coding.evaluate import evaluate

    print(evaluate(results, labels, output, overlap, steps, device))
