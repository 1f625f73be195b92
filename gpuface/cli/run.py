import signal
import sys
from pathlib import Path
from types import FrameType
from typing import Annotated

import typer


def command(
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
    from gpuface import run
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
