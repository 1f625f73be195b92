"""`python -m gpuface.rendering demo|sequences|head` remakes what is rendered or bundled."""

from pathlib import Path
from typing import Annotated

import typer

from gpuface.core.release import ASSETS
from gpuface.training.rendering.demo import write_demo
from gpuface.training.rendering.head import bundle_head
from gpuface.training.rendering.sequences import write_sequences

app = typer.Typer(no_args_is_help=True, add_completion=False)


@app.command()
def demo(folder: Annotated[Path, typer.Argument()] = ASSETS) -> None:
    """Render demo.mp4 with demo_truth.csv and demo_events.csv."""
    folder.mkdir(parents=True, exist_ok=True)
    write_demo(folder)


@app.command()
def sequences(folder: Path) -> None:
    """Render six clips and their labels.csv, for `gpuface pose-features`."""
    print(write_sequences(folder))


@app.command()
def head(ict_facekit_npz: Path) -> None:
    """Cut the bundled head.safetensors from the full ICT-FaceKit model."""
    bundle_head(ict_facekit_npz)


if __name__ == "__main__":
    app()
