"""The command line. Each command imports its work only when it is called."""

import gc
import io
import logging
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from gpuface.cli import coding, pose_features, results, video
from gpuface.core.errors import GpufaceError
from gpuface.core.release import VERSION

# In the order that `--help` lists them.
COMMANDS: dict[str, Callable[..., None]] = {
    "demo": video.demo_command,
    "run": video.run_command,
    "faces": video.faces_command,
    "preview": video.preview_command,
    "events": results.events_command,
    "epochs": results.epochs_command,
    "review": coding.review_command,
    "overlay": results.overlay_command,
    "export": results.export_command,
    "sample": coding.sample_command,
    "evaluate": coding.evaluate_command,
    "fit": coding.fit_command,
    "train": video.train_command,
    "doctor": video.doctor_command,
}

app = typer.Typer(
    help="Driver head, landmarks, pose, gaze, eyes, mouth and activities from in-car video.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for name, command in COMMANDS.items():
    app.command(name)(command)
app.add_typer(pose_features.app, name="pose-features")


class _PlainLines(logging.Handler):
    """Looks up sys.stderr for each line, as a progress bar replaces it to keep lines above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr, flush=True)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"gpuface {VERSION}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version and exit.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    logger = logging.getLogger("gpuface")
    logger.setLevel(logging.INFO)
    logger.handlers = [_PlainLines()]


def main() -> None:
    gc.set_threshold(100_000)  # importing torch or pandas makes many objects and no garbage
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the locale cannot spell is no reason to fail
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except (GpufaceError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    finally:
        gc.freeze()  # spares a last pass over those objects
