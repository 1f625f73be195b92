from pathlib import Path
from typing import Annotated

import typer

from gpuface.core.errors import GpufaceError

DEFAULT_OUTPUT = Path("gpuface-evaluation")


def command(
    results: Annotated[
        Path, typer.Argument(metavar="RESULTS", help="Output folder of `gpuface run`, or a table from `gpuface faces`.")
    ],
    labels: Annotated[
        list[Path],
        typer.Argument(
            metavar="CODING...",
            help="Files from the coding page, ELAN, BORIS, Observer or Datavyu, or sheets of clip,kind,start_s,end_s. "
            "Or one sheet of labelled frames: clip,frame or image, then boxes, angles, gaps or landmarks.",
        ),
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="Folder for tables and plots.")
    ] = DEFAULT_OUTPUT,
    sample: Annotated[
        Path | None,
        typer.Option(metavar="SAMPLE.csv", help="The spans of `gpuface sample`: estimate each kind's share of time."),
    ] = None,
    groups: Annotated[
        Path | None,
        typer.Option(metavar="SHEET", help="Estimate for groups too: clip, perhaps start_s,end_s, and your columns."),
    ] = None,
    by: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN,...", help="The columns of --groups that make the groups.")
    ] = None,
    config: Annotated[
        str | None, typer.Option(metavar="FILE", help="A config that maps your names for behaviours to kinds.")
    ] = None,
    overlap: Annotated[
        float, typer.Option(metavar="IOU", min=0.01, max=1, help="A box with this overlap is on the labelled head.")
    ] = 0.3,
    steps: Annotated[
        bool, typer.Option(help="Score labelled boxes after each step of finding the head too. This needs the videos.")
    ] = True,
    device: Annotated[str, typer.Option(metavar="auto|cpu|cuda[:N]", help="For the steps.")] = "auto",
) -> None:
    """Score results against your own coded events, or against labelled frames."""
    columns = [name for listed in by or () for name in listed.split(",")]
    if bool(groups) != bool(columns) or (groups and not sample):
        raise GpufaceError("--groups and --by go together, and with --sample")
    if not results.exists():
        raise GpufaceError(f"no such file or folder: {results}")

    from gpuface.core.config import load_config
    from gpuface.study.coding.evaluate import frame_labels, score_coding, score_labels

    sheet = frame_labels(labels)
    if sheet is None:
        names = load_config(config).coding if config else {}
        print(score_coding(results, labels, output, names, sample, groups, columns))
    elif sample:
        raise GpufaceError(f"--sample needs coded spans, and {sheet.path} labels frames")
    else:
        print(score_labels(results, sheet, output, overlap, steps, device))
