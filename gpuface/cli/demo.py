from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpuface.core.errors import GpufaceError
from gpuface.core.release import DEMO_CLIP

if TYPE_CHECKING:
    from gpuface.store.clip import StoredClip

DEFAULT_FOLDER = Path("gpuface-demo")


def command(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="Folder for the results.")
    ] = DEFAULT_FOLDER,
) -> None:
    """Analyse the bundled clip, and write its overlay and review page."""
    from gpuface.batch.run import run_batch

    print("Analysing the bundled clip. A first run takes longer, as it compiles.", flush=True)
    report = run_batch(DEMO_CLIP, output, workers=1)
    if report.exit_status:
        raise GpufaceError(f"the demo failed: {report.stopped or next(iter(report.failures.values()))}")

    from gpuface.review.overlay import ensure_overlay
    from gpuface.review.site import write_review
    from gpuface.store.folder import ResultFolder

    clip = next(clip for clip in ResultFolder(output).analysed() if clip.source.resolve() == DEMO_CLIP.resolve())
    overlay = ensure_overlay(clip)
    page, _ = write_review(output)
    _print_findings(clip)
    print(f"\nTable    {clip.table}\nOverlay  {overlay}\nReview   {page.resolve().as_uri()}")


def _print_findings(clip: "StoredClip") -> None:
    from gpuface.behaviour.events import BLINK

    measures = clip.measures()
    print(f"{clip.name}: {clip.frame_count} frames, {measures['video_s']:.1f} s, head found in {clip.head_share:.0%}")
    for event in clip.events():
        if event.kind != BLINK:
            print(f"  {event.start_s:5.1f} to {event.end_s:4.1f} s  {event.kind} {event.direction or ''}".rstrip())

    def shown(name: str, template: str) -> str:
        return "unknown" if measures[name] is None else template.format(measures[name])

    blinks, perclos = shown("blinks", "{}"), shown("perclos", "{:.1%}")
    print(f"  blinks {blinks}, PERCLOS {perclos}, eyes off road {shown('eyes_off_road_s', '{:.1f} s')}")
