"""The commands by which people check gpuface's findings, and correct or teach it."""

from pathlib import Path
from typing import Annotated

import typer

from gpuface.cli.results import Clips, Folder, open_results
from gpuface.core.errors import GpufaceError

MAX_SPANS = 100_000
MIN_SECONDS, MAX_SECONDS = 1, 3600
EVALUATION_FOLDER = Path("gpuface-evaluation")


def review_command(
    folder: Folder,
    code: Annotated[
        Path | None,
        typer.Option(
            metavar="SPANS.csv", help="Code these spans blind, as from `gpuface sample`, and correct nothing."
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FOLDER", help="Write the page and its video here, to hand over."),
    ] = None,
    clip: Clips = None,
    overlay_minutes: Annotated[
        float,
        typer.Option(
            metavar="N",
            min=0,
            help="Draw overlays on up to N minutes of video, for the clips that come first in the queue. "
            "The rest show their own video, or get an overlay too if browsers cannot play it. "
            "0 draws none, and -o draws all.",
        ),
    ] = 30,
) -> None:
    """Write a page for correcting events by eye, or for coding spans blind. It works offline, from disk."""

    def announce(page: Path) -> None:
        print(f"Open {page.resolve().as_uri()}", flush=True)

    if code and clip:
        raise typer.BadParameter("--code takes its clips from the sheet, so leave out --clip")
    if code:
        from gpuface.review.blind import write_coding_page

        page, failed = write_coding_page(folder, code, output)
        announce(page)
    else:
        from gpuface.review.site import write_review

        _, failed = write_review(folder, overlay_minutes, announce, clip or (), output)
    raise typer.Exit(1 if failed else 0)


def sample_command(
    folder: Folder,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="SAMPLE.csv", help="Gets clip,start_s,end_s.")],
    count: Annotated[int, typer.Option("-n", metavar="N", min=1, max=MAX_SPANS, help="How many spans.")] = 60,
    seconds: Annotated[float, typer.Option(metavar="S", help="The longest span.")] = 10,
    seed: Annotated[int, typer.Option(metavar="N", min=0, help="The same seed draws the same spans.")] = 0,
) -> None:
    """Draw random spans of the analysed time, to code blind with `gpuface review --code`."""
    if not MIN_SECONDS <= seconds <= MAX_SECONDS:
        raise GpufaceError(f"--seconds must be from {MIN_SECONDS} to {MAX_SECONDS}")

    from gpuface.study.coding.sampling import write_sample

    print(write_sample(open_results(folder), output, count, seconds, seed))


def evaluate_command(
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
    ] = EVALUATION_FOLDER,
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
    if bool(groups) != bool(by) or (groups and not sample):
        raise GpufaceError("--groups and --by go together, and with --sample")
    if not results.exists():
        raise GpufaceError(f"no such file or folder: {results}")

    from gpuface.core.config import load_config
    from gpuface.study.coding.evaluate import score_coding
    from gpuface.study.coding.files import open_coding
    from gpuface.study.coding.labels import LABEL_COLUMNS, frame_labels, score_labels

    files = open_coding(labels, LABEL_COLUMNS)
    sheet = frame_labels(files)
    if sheet is None:
        if not results.is_dir():
            raise GpufaceError(f"coded spans need the output folder of `gpuface run`, and {results} is a file")
        names = load_config(config).coding if config else {}
        print(score_coding(open_results(results), files, output, names, sample, groups, by or ()))
    elif sample:
        raise GpufaceError(f"--sample needs coded spans, and {sheet.path} labels frames")
    else:
        print(score_labels(results, sheet, output, overlap, steps, device))


def fit_command(
    folder: Folder,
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

    print(fit(open_results(folder), coding, output, load_config(config) if config else None, sample))
