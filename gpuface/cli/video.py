"""The commands that run the model on video or pictures, check it, or train it."""

import signal
import sys
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Annotated

import typer

from gpuface import GpufaceError, run
from gpuface.core.release import DEMO_CLIP, MODEL

if TYPE_CHECKING:
    from gpuface.store.clip import StoredClip

DEMO_FOLDER = Path("gpuface-demo")


def run_command(
    inputs: Annotated[
        list[str], typer.Argument(metavar="INPUT...", help="Video files, folders, patterns, or lists (.txt or .csv).")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="Folder for the results.")],
    config: Annotated[
        str, typer.Option(metavar="NAME|FILE", help="default, fast, paper, shrp2, or a TOML file.")
    ] = "default",
    activities: Annotated[
        bool, typer.Option("--activities", help="Also find phones, smoking, drinking and eating.")
    ] = False,
    epochs: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Analyse only this sheet's spans: clip, start_s, end_s.")
    ] = None,
    join: Annotated[bool, typer.Option("--join", help="Take each folder's video files as one trip.")] = False,
    device: Annotated[str, typer.Option(metavar="auto|cpu|cuda[:N]", help="cuda uses every visible GPU.")] = "auto",
    workers: Annotated[
        int | None, typer.Option(metavar="N", help="Worker processes.", show_default="one per core")
    ] = None,
    decoder: Annotated[
        str, typer.Option(metavar="auto|decord|pyav", help="Video decoder; nvdec forces PyAV on the GPU.")
    ] = "auto",
    table_format: Annotated[
        str, typer.Option("--format", metavar="parquet|csv", help="Format of the frame tables.")
    ] = "parquet",
    fps: Annotated[
        float | None, typer.Option(metavar="N", help="Frame rate of folders of numbered pictures and of raw streams.")
    ] = None,
    shard: Annotated[str, typer.Option(metavar="I/N", help="Do only share I of N, counting from 0.")] = "0/1",
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
    pose_model: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Add the angles of a model from `pose-features train`.")
    ] = None,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="Give up on a clip that makes no progress for this long.")
    ] = 600,
) -> None:
    """Analyse clips: a frame table and events for each, and summary.csv. Run it again to resume."""
    from gpuface.batch.inputs import Shard
    from gpuface.store import layout

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    try:
        report = run(
            inputs,
            output,
            config,
            activities=activities,
            epochs=epochs,
            join=join,
            device=device,
            workers=workers,
            decoder=decoder,
            table_format=table_format,
            fps=fps,
            shard=shard,
            scheduler=scheduler,
            pose_model=pose_model,
            timeout_s=timeout,
            progress=True,
        )
    except SystemExit:
        print("Stopped. Run the same command again to resume.", file=sys.stderr)
        raise
    if report.stopped:
        print(f"error: {report.stopped}", file=sys.stderr)
    print(report)
    # Shards would each write all of the pages, at the same time.
    changed = report.moved or report.skipped < report.clips
    if changed and Shard.parse(shard).count == 1 and (output / layout.REVIEW_FOLDER).exists():
        from gpuface.review.site import refresh_review

        refresh_review(output)
    raise typer.Exit(report.exit_status)


def _stop(number: int, _: FrameType | None) -> None:
    raise SystemExit(128 + number)


def demo_command(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="Folder for the results.")
    ] = DEMO_FOLDER,
) -> None:
    """Analyse the bundled clip, and write its overlay and review page."""
    print("Analysing the bundled clip. A first run takes longer, as it compiles.", flush=True)
    report = run(DEMO_CLIP, output, workers=1)
    if report.exit_status:
        raise GpufaceError(f"the demo failed: {report.stopped or next(iter(report.failures.values()))}")

    from gpuface.review.overlay import ensure_overlay
    from gpuface.review.site import write_review
    from gpuface.store.folder import ResultFolder

    clip = next(clip for clip in ResultFolder(output).each() if clip.source.resolve() == DEMO_CLIP.resolve())
    overlay = ensure_overlay(clip)
    page, _ = write_review(output)
    _print_findings(clip)
    print(f"\nTable    {clip.table}\nOverlay  {overlay}\nReview   {page.resolve().as_uri()}")


def _print_findings(clip: "StoredClip") -> None:
    from gpuface.behaviour.states import BLINK

    measures = clip.measures()
    print(f"{clip.name}: {clip.frame_count} frames, {measures['video_s']:.1f} s, head found in {clip.head_share:.0%}")
    for event in clip.events():
        if event.kind != BLINK:
            print(f"  {event.start_s:5.1f} to {event.end_s:4.1f} s  {event.kind} {event.direction or ''}".rstrip())

    def shown(name: str, template: str) -> str:
        return "unknown" if measures[name] is None else template.format(measures[name])

    blinks, perclos = shown("blinks", "{}"), shown("perclos", "{:.1%}")
    print(f"  blinks {blinks}, PERCLOS {perclos}, eyes off road {shown('eyes_off_road_s', '{:.1f} s')}")


def faces_command(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="FOLDER|BOXES.csv",
            help="Pictures, for the largest face in each; or a list with columns image, x, y, w, h: one face a row.",
        ),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="A .parquet or .csv table.")],
    config: Annotated[str, typer.Option(metavar="NAME|FILE", help="default, paper, or a TOML file.")] = "default",
    device: Annotated[str, typer.Option(metavar="auto|cpu|cuda[:N]", help="Where to compute.")] = "auto",
    activities: Annotated[
        bool, typer.Option("--activities", help="Add each activity's probability, such as phone_call.")
    ] = False,
) -> None:
    """Landmarks, pose, gaze and gaps of the faces in still images."""
    from gpuface.batch.stills import analyse_stills
    from gpuface.store.tables import do_without_pandas

    do_without_pandas()
    report = analyse_stills(source, output, config, device, activities)
    summary = f"Wrote {report.rows:,} rows to {output}, {report.faces:,} with a face"
    if report.unusable:
        summary += f"; {report.unusable:,} are empty for want of a picture"
    print(summary)
    raise typer.Exit(1 if report.unusable else 0)


def preview_command(
    clip: Annotated[Path, typer.Argument(help="A video file, or a folder of numbered frames.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The PNG to write; by default CLIP's name + .preview.png, here."),
    ] = None,
    config: Annotated[str, typer.Option(help="A shipped config's name, or a TOML file.")] = "default",
    time: Annotated[float, typer.Option(min=0, help="Seconds into the clip of the frame to draw on.")] = 0.0,
    fps: Annotated[float | None, typer.Option(help="The frame rate of a folder of frames.")] = None,
) -> None:
    """Draw the view and the driver's seat that `run` would use on one frame, with the upright view beside it."""
    from gpuface.engine.preview import write_preview

    output = output or Path(f"{clip.name}.preview.png")
    print(write_preview(clip, output, config, time, fps))
    print(f"Wrote {output}")


def doctor_command() -> None:
    """Report devices, decoders and FAISS, and check each GPU against the CPU on the bundled clip."""
    from gpuface.engine.doctor import examine

    healthy = True
    for finding in examine():
        print(f"{finding.subject:14}{finding.text}", flush=True)
        healthy &= finding.in_order
    raise typer.Exit(not healthy)


def train_command(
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
    from gpuface.training.build import train

    if not all(abs(degrees) <= 90 for degrees in gaze_bias):
        raise typer.BadParameter("must be two angles from -90 to 90", param_hint="--gaze-bias")
    if eyes_only and start is None:
        raise typer.BadParameter("needs --start", param_hint="--eyes-only")
    first_model = None if start is None else MODEL if start.lower() == "shipped" else Path(start)
    checksum = train(corpus, output, effort, seed, first_model, gaze_bias, portraits, eyes_only)
    print(f"Wrote {output}, model {checksum}. Name it as `model` in a config.")
