"""Which video each clip's page shows: its overlay, or its source where browsers can play that."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np

from gpuface.core.errors import GpufaceError, printable
from gpuface.review.overlay import ensure_overlay, has_overlay
from gpuface.store.clip import StoredClip
from gpuface.store.layout import Extra
from gpuface.video.container import open_stream

MAX_EVEN_RATIO = 1.25  # of the longest interval between frames to the shortest
NOT_DRAWN = "Its overlay is not drawn yet. Reload while gpuface review runs, or run that again."
NO_MARKS = "No marks on this video: run gpuface overlay, then gpuface review."
OLDER_PANEL = "The overlay's panel is older than the events here. gpuface review draws it again."

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PageVideo:
    path: Path | None
    note: str = ""  # for the reviewer: why there is none, or what is amiss
    source_lost: bool = False
    is_current_overlay: bool = False


def present_picture(clip: StoredClip, uneven_rate: bool) -> PageVideo:
    """The best that can be shown with nothing drawn."""
    overlay = clip.path(Extra.OVERLAY)
    if problem := _source_problem(clip):
        if overlay.exists():
            return PageVideo(overlay, f"{problem} This is the overlay drawn earlier.", source_lost=True)
        return PageVideo(None, problem, source_lost=True)
    if has_overlay(clip):
        return PageVideo(overlay, is_current_overlay=True)
    if has_overlay(clip, any_states=True):
        return PageVideo(overlay, OLDER_PANEL)
    if _browsers_play(clip, uneven_rate):
        return PageVideo(clip.source, NO_MARKS)
    return PageVideo(None, NOT_DRAWN)


def drawn_picture(clip: StoredClip) -> PageVideo:
    try:
        return PageVideo(ensure_overlay(clip), is_current_overlay=True)
    except GpufaceError as error:
        log.warning("%s has no picture: %s", printable(clip.name), printable(f"{clip.source}: {error}"))
        return PageVideo(None, f"{clip.source}: {error}")


def worth_drawing(pictures: Sequence[PageVideo], lengths_s: Sequence[float], budget_s: float) -> list[int]:
    """The places of the clips to draw overlays on: the first that fit the budget, and all that show nothing."""
    places = []
    for place, (picture, length_s) in enumerate(zip(pictures, lengths_s, strict=True)):
        if picture.source_lost:
            continue
        fits = length_s < budget_s
        if fits:
            budget_s -= length_s
        if picture.path is None or (fits and not picture.is_current_overlay):
            places.append(place)
    return places


def has_uneven_rate(times_s: np.ndarray) -> bool:
    intervals = np.diff(times_s)
    return len(intervals) > 0 and bool(intervals.max() > MAX_EVEN_RATIO * intervals.min())


def _source_problem(clip: StoredClip) -> str | None:
    if not clip.source.exists():
        return f"The video {clip.source} is missing."
    try:
        clip.check_source()
    except GpufaceError:
        return f"The video {clip.source} is no longer the one that was analysed."
    return None


def _browsers_play(clip: StoredClip, uneven_rate: bool) -> bool:
    """Whether the source is 8-bit H.264 in MP4, in which a browser finds each frame at its time in the table."""
    if clip.source.suffix.lower() not in (".mp4", ".m4v"):
        return False
    with suppress(av.FFmpegError, OSError, GpufaceError), open_stream(clip.source.absolute())[0] as container:
        stream = container.streams.video[0]
        # Chromium finds key frames by decoding time. With B-frames at an uneven rate, it overshoots by a frame or two.
        overshoots = stream.codec_context.has_b_frames and uneven_rate
        return (
            "mp4" in container.format.name
            and stream.codec_context.name == "h264"
            and stream.codec_context.pix_fmt in ("yuv420p", "yuvj420p")
            and len(container.streams.video) == 1
            and not stream.start_time
            and not overshoots
        )
    return False
