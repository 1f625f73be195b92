"""The commands that learn head pose for one camera."""

from pathlib import Path
from typing import Annotated

import typer

from gpuface.core.errors import GpufaceError
from gpuface.pose_features import FEATURES

MAX_EPOCHS = 300

app = typer.Typer(help="Learn head pose for your own camera from a head tracker's labels.", no_args_is_help=True)

LabelsFile = Annotated[
    Path, typer.Argument(metavar="LABELS.csv", help="Columns: clip or image, frame, sequence, and yaw, pitch or roll.")
]
Landmarks = Annotated[str, typer.Option(metavar="auto|file|gpuface", help="auto takes the file's if it has any.")]
Grid = Annotated[str, typer.Option(metavar="ROWSxCOLUMNS", help="Cells of mhog and cmhog.")]
Delay = Annotated[int, typer.Option(metavar="FRAMES", help="Length of the landmark angles' delay line.")]
Align = Annotated[bool, typer.Option("--align", help="Offset each sequence's labels to agree with the first one's.")]
Pairs = Annotated[int | None, typer.Option(min=1, metavar="N", help="Align by N pairs of similar frames, not by one.")]
Epochs = Annotated[int, typer.Option(min=1, metavar="N", help="Stop here if the 10% rule is not yet met.")]
Seed = Annotated[int, typer.Option(min=0, max=2**32, metavar="N", help="Seed for folds and first weights.")]
Config = Annotated[str, typer.Option(metavar="NAME|FILE", help="Config of the pipeline that finds the landmarks.")]
Device = Annotated[str, typer.Option(metavar="auto|cpu|cuda[:N]", help="Where to compute.")]


@app.command()
def compare(
    labels: LabelsFile,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="Folder for comparison.csv and comparison.png.")
    ] = Path("pose-features"),
    features: Annotated[
        str | None, typer.Option(metavar="LIST", help=f"Any of {', '.join(FEATURES)}.", show_default="all that apply")
    ] = None,
    folds: Annotated[int, typer.Option(min=2, max=50, metavar="N", help="Folds of the cross-validation.")] = 10,
    landmarks: Landmarks = "auto",
    grid: Grid = "2x2",
    delay: Delay = 9,
    align: Align = False,
    pairs: Pairs = None,
    max_epochs: Epochs = MAX_EPOCHS,
    seed: Seed = 0,
    config: Config = "default",
    device: Device = "auto",
) -> None:
    """Cross-validate the five features, beside the default pipeline's error on the same frames."""
    from gpuface.pose_features.labels import read_labels
    from gpuface.pose_features.model import parse_features

    chosen = parse_features(",".join(FEATURES) if features is None else features, grid, delay)
    frames = read_labels(labels)  # before torch is imported, so that a mistake is named at once
    from gpuface.engine.pipeline import Engine
    from gpuface.pose_features import study

    options = study.Options(landmarks.lower(), pairs or int(align), max_epochs, seed)
    skip_colour = features is None  # they were not asked for by name
    print(study.compare(frames, chosen, Engine(config, device), options, folds, skip_colour, output))


@app.command()
def train(
    labels: LabelsFile,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The model to write.")] = Path(
        "pose-model.safetensors"
    ),
    feature: Annotated[str, typer.Option(metavar="NAME", help=f"One of {', '.join(FEATURES)}.")] = "mhog",
    landmarks: Landmarks = "gpuface",
    grid: Grid = "2x2",
    delay: Delay = 9,
    align: Align = False,
    pairs: Pairs = None,
    max_epochs: Epochs = MAX_EPOCHS,
    seed: Seed = 0,
    config: Config = "default",
    device: Device = "auto",
) -> None:
    """Train a model on one feature, for `gpuface run --pose-model FILE`."""
    from gpuface.pose_features.labels import read_labels
    from gpuface.pose_features.model import PoseModel, parse_features

    chosen, *others = parse_features(feature, grid, delay)
    if others:
        raise GpufaceError(f"feature is {feature!r}, but a model uses only one")
    if output.exists():
        try:
            PoseModel.load(output)
        except GpufaceError:
            raise GpufaceError(f"{output} exists and is not a pose model: choose another name with -o") from None
    frames = read_labels(labels)
    from gpuface.engine.pipeline import Engine
    from gpuface.pose_features import study

    options = study.Options(landmarks.lower(), pairs or int(align), max_epochs, seed)
    study.train(frames, chosen, Engine(config, device), options).save(output)
    print(f"Wrote {output}. Use it with: gpuface run CLIPS -o DIR --pose-model {output}")
