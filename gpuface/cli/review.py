from pathlib import Path
from typing import Annotated

import typer


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Output folder of `gpuface run`.")],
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
    clip: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this clip, or this folder's. Repeatable.")
    ] = None,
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
