from pathlib import Path
from typing import Annotated

import typer


def command(
    corpus: Annotated[
        list[Path], typer.Argument(help="Folders of pictures with .pts files, or of Parquet tables of faces.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="MODEL", help="The .safetensors file to write.")],
    start: Annotated[
        str | None, typer.Option(metavar="shipped|MODEL", help="Go on from this model, as a small corpus needs.")
    ] = None,
    effort: Annotated[float, typer.Option(min=0.0001, max=100, help="Share of the full number of steps.")] = 1.0,
    seed: Annotated[int, typer.Option(min=0, max=2**31 - 1, help="The same seed gives the same model.")] = 0,
    gaze_bias: Annotated[
        tuple[float, float], typer.Option(metavar="YAW PITCH", help="Degrees to subtract from every gaze label.")
    ] = (0, 0),
    portraits: Annotated[
        bool, typer.Option("--portraits", help="The gaze labels are a model's, and many people look at the camera.")
    ] = False,
    eyes_only: Annotated[
        bool, typer.Option("--eyes-only", help="Train the eye reader, and keep all else of the --start model.")
    ] = False,
) -> None:
    """Build a model from labelled faces. Run it again to resume."""
    from gpuface.core.release import MODEL
    from gpuface.training.build import train

    if not all(abs(degrees) <= 90 for degrees in gaze_bias):
        raise typer.BadParameter("must be two angles from -90 to 90", param_hint="--gaze-bias")
    if eyes_only and start is None:
        raise typer.BadParameter("needs --start", param_hint="--eyes-only")
    first_model = None if start is None else MODEL if start.lower() == "shipped" else Path(start)
    checksum = train(corpus, output, effort, seed, first_model, gaze_bias, portraits, eyes_only)
    print(f"Wrote {output}, model {checksum}. Name it as `model` in a config.")
