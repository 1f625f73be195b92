"""The command line. Each command is a module with a `command` function that imports its work only when called."""

import gc
import logging
import sys
from importlib import import_module
from typing import Annotated

import typer

from gpuface.core.errors import GpufaceError
from gpuface.core.release import VERSION

# In the order that `--help` lists them.
COMMANDS = (
    "demo", "run", "faces", "preview", "events", "epochs", "review", "overlay", "export", "sample", "evaluate",
    "fit", "train", "doctor",
)  # fmt: skip

app = typer.Typer(
    help="Driver head, landmarks, pose, gaze, eyes and mouth from in-car video.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for name in COMMANDS:
    app.command(name)(import_module(f"gpuface.cli.{name}").command)
app.add_typer(import_module("gpuface.cli.pose_features").app, name="pose-features")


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
    try:
        app()
    except (GpufaceError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    finally:
        gc.freeze()  # spares a last pass over those objects
