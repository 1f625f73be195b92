"""The commands that work on a result folder's stored tables."""

import itertools
from collections.abc import Callable
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gpuface.core.errors import GpufaceError, printable

if TYPE_CHECKING:
    from gpuface.store.folder import ResultFolder

MAX_RATE_HZ = 1000

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="Output folder of `gpuface run`.")]
Clips = Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this clip, or this folder's. Repeatable.")]


def open_results(folder: Path) -> "ResultFolder":
    from gpuface.store.folder import ResultFolder
    from gpuface.store.tables import do_without_pandas

    do_without_pandas()
    return ResultFolder(folder)


def events_command(
    folder: Folder,
    # A Typer option has exactly one value, so the level after --pool and further corrections arrive as arguments.
    more: Annotated[list[str] | None, typer.Argument(metavar="", hidden=True)] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="DIR", help="Write a new result folder, and leave DIR as it is."),
    ] = None,
    corrections: Annotated[
        list[Path] | None, typer.Option(metavar="FILE...", help="Merge the files saved from the review page.")
    ] = None,
    config: Annotated[
        str | None, typer.Option(metavar="NAME|FILE", help="Take the thresholds and zones that this config names.")
    ] = None,
    forward: Annotated[
        tuple[float, float] | None, typer.Option(metavar="YAW PITCH", help="Head direction when facing the road.")
    ] = None,
    forward_gaze: Annotated[
        tuple[float, float] | None, typer.Option(metavar="YAW PITCH", help="Gaze direction when looking at the road.")
    ] = None,
    open_gap: Annotated[
        float | None, typer.Option(metavar="GAP", help="The usual eyelid gap, in interocular distances.")
    ] = None,
    pool: Annotated[
        bool,
        typer.Option(
            "--pool",
            help="Calibrate the clips of each folder together, as one vehicle's. "
            "--pool 1 takes each top folder with all below it, --pool 2 each at the second level.",
        ),
    ] = False,
    reset: Annotated[
        bool, typer.Option("--reset", help="First forget the thresholds and calibration given or pooled so far.")
    ] = False,
    take_back: Annotated[
        bool, typer.Option("--take-back", help="Apply the corrections that were set aside when --clip's video changed.")
    ] = False,
    clip: Clips = None,
) -> None:
    """Find events and measures again from the stored frame tables. Only the settings that you name change."""
    from gpuface.batch.events import Changes, update_events
    from gpuface.store.tables import do_without_pandas

    do_without_pandas()
    level = None
    for word in more or ():
        if pool and level is None and word.isdecimal():
            level = int(word)
        elif corrections:
            corrections.append(Path(word))
        else:
            raise typer.BadParameter(
                f"{word} must be a level that follows --pool, or a file that follows --corrections"
            )
    given = _named_in(config) if config else {}
    by_hand = {"forward": forward, "forward_gaze": forward_gaze, "open_gap": open_gap}
    given |= {name: value for name, value in by_hand.items() if value is not None}
    report = update_events(folder, Changes(given, reset, pool, level, take_back), corrections or (), clip or (), output)

    line = f"Events written for {report.clips - report.failed:,} of {report.clips:,} clips"
    if corrections:
        line += f"; corrections merged: {report.merged:,}"
    if report.left_out:
        line += f", left out: {report.left_out:,}"
    if report.disagreements:
        line += f"; disagreements: {report.disagreements:,} (see {report.results.disagreements_path})"
    print(line)
    if report.results.review_folder.exists():
        from gpuface.review.site import refresh_review

        refresh_review(report.results.path, report.names)
    raise typer.Exit(1 if report.failed or report.left_out else 0)


def _named_in(config: str) -> dict[str, Any]:
    """The event settings that a file spells out. A shipped config stands for all of its thresholds."""
    from gpuface.core.config import load_config
    from gpuface.core.release import CONFIGS

    settings = load_config(config).events
    if config.lower() in (path.stem for path in CONFIGS.glob("*.toml")):
        return settings.model_dump(mode="json", exclude_none=True, exclude={"zones", "activities"})
    return settings.model_dump(mode="json", include=settings.model_fields_set)


def epochs_command(
    folder: Folder,
    epochs: Annotated[
        Path, typer.Argument(metavar="EPOCHS.csv", help="clip,start_s,end_s and any columns of your own.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE.csv", help="A row of measures per epoch.")],
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN,...", help="Also pool the epochs by these columns, into a table and a plot."),
    ] = None,
) -> None:
    """Measure spans of the analysed clips, such as the seconds before a near-crash and their baselines."""
    from gpuface.study.epochs import write_epoch_tables

    text, measured_any = write_epoch_tables(open_results(folder), epochs, output, by or ())
    print(text)
    raise typer.Exit(0 if measured_any else 1)


def overlay_command(
    folder: Folder,
    clip: Clips = None,
    anonymous: Annotated[
        bool, typer.Option("--anonymous", help="Draw the marks with no video, as CLIP.anonymous.mp4.")
    ] = False,
) -> None:
    """Write each clip as a video with its landmarks, pose and gaze, and what was decided about each frame."""
    from gpuface.core.progress import for_each
    from gpuface.review.overlay import ensure_overlay
    from gpuface.store.clip import StoredClip
    from gpuface.store.folder import ResultFolder

    def draw(stored: StoredClip) -> None:
        print(printable(str(ensure_overlay(stored, anonymous))))

    failed = for_each(list(ResultFolder(folder).each(clip or ())), "overlays", draw)
    raise typer.Exit(1 if failed else 0)


class Target(StrEnum):
    STATES = "states"
    OPENFACE = "openface"
    ELAN = "elan"


def export_command(
    folder: Folder,
    to: Annotated[
        Target,
        typer.Option(
            case_sensitive=False, help="Each frame's decisions and angles, OpenFace 2's CSV, or an ELAN file of events."
        ),
    ],
    rate: Annotated[
        float | None, typer.Option(metavar="HZ", help="Rows of states a second.", show_default="one per frame")
    ] = None,
    spaces: Annotated[
        bool, typer.Option("--spaces", help="A space after each comma, for OpenFace scripts that read ' confidence'.")
    ] = False,
    clip: Clips = None,
) -> None:
    """Write each clip's results for another tool, beside its frame table."""
    if rate is not None and to != Target.STATES:
        raise GpufaceError("--rate goes with --to states")
    if rate is not None and not 0 < rate <= MAX_RATE_HZ:
        raise GpufaceError(f"--rate must be above 0 and at most {MAX_RATE_HZ}")

    from gpuface.core.progress import for_each
    from gpuface.store.layout import Extra
    from gpuface.study.exports import export_elan, export_openface, export_states

    exporters: dict[Target, Callable[..., None]] = {
        Target.STATES: partial(export_states, rate=rate),
        Target.OPENFACE: partial(export_openface, spaces=spaces),
        Target.ELAN: export_elan,
    }
    counter = itertools.count()  # as a large folder's clips are not held in a list
    clips = (stored for stored, _ in zip(open_results(folder).each(clip or ()), counter, strict=False))
    failed, count = for_each(clips, to, exporters[to]), next(counter)
    print(f"Exported {count - failed:,} of {count:,} clips as *{Extra[to.name]} under {folder}")
    raise typer.Exit(1 if failed else 0)
