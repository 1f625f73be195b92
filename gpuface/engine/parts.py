"""The parts of a clip that are analysed: all of it, cut up for several workers, or only some spans and a sample.

Importing this does not import torch.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from random import Random

import numpy as np

from gpuface.core.columns import Columns
from gpuface.video import Video, VideoInfo, window_seconds

MARGIN_S = 1.0  # of overlap on each side of a window

# Outside the spans, short bursts of frames tell what is usual for the driver.
BURSTS = 30
BURST_S = 2.0
MIN_BURST_EVERY_S = 5.0
MAX_LEAD_IN_S = 10.0  # decoded before a burst, from the key frame on


@dataclass(frozen=True)
class Part:
    """The frames with start_s <= time < stop_s."""

    start_s: float = 0.0
    stop_s: float = math.inf
    calibration_only: bool = False

    @property
    def margin_s(self) -> float:
        """The video on each side that is read too. It would cost more than a burst itself."""
        return 0.0 if self.calibration_only else MARGIN_S


WHOLE_CLIP = Part()


def plan_parts(info: VideoInfo, shares: int) -> list[Part]:
    """Cuts a whole clip. Each part is one of so many `shares` of what is left, so all workers end at about one time.

    The parts end where windows do, so their rows are the whole clip's.
    """
    if not info.seekable or not info.duration_s:
        return [WHOLE_CLIP]
    window_s = window_seconds(info)
    window_count = round(info.duration_s / window_s)
    cuts, done = [], 0
    while (done := done + math.ceil((window_count - done) / shares)) < window_count:
        cuts.append(done * window_s)
    # The duration is only an estimate, so the last part runs to whatever end there is.
    return [Part(start_s, stop_s) for start_s, stop_s in pairwise([0.0, *cuts, math.inf])]


def plan_spans(spans: Sequence[Sequence[float]], duration_s: float) -> list[Part]:
    """The spans, which are sorted and apart, and between them the slots that each give a burst for calibration."""
    every_s = max(duration_s / BURSTS, MIN_BURST_EVERY_S)
    parts, gap_start_s = [], 0.0
    for start_s, stop_s in [*spans, (math.inf, math.inf)]:
        gap_stop_s = min(start_s - MARGIN_S, duration_s)
        slots = max(round((gap_stop_s - gap_start_s) / every_s), 0)
        edges = np.linspace(gap_start_s, gap_stop_s, slots + 1).tolist()
        parts += [Part(*slot, calibration_only=True) for slot in pairwise(edges)]
        if start_s >= duration_s:
            break
        parts.append(Part(start_s, stop_s))
        gap_start_s = stop_s + MARGIN_S
    return parts or [Part(0, duration_s, calibration_only=True)]


def burst_in(slot: Part, video: Video) -> Part:
    """Picks a burst at a random but repeatable time in the slot.

    Key frames would be cheaper, but are no fair sample, as encoders put them where the picture changes.
    """
    time_s = Random(slot.start_s).uniform(slot.start_s, max(slot.stop_s - BURST_S, slot.start_s))
    key_s = min(video.key_frame_before(time_s), time_s)
    start_s = max(key_s + (time_s - key_s) % MAX_LEAD_IN_S, slot.start_s)
    return Part(start_s, min(start_s + BURST_S, slot.stop_s), calibration_only=True)


def numbered(chunks: Iterable[Columns]) -> Iterator[Columns]:
    """A whole clip's rows, in order, with the `frame` column put first."""
    done = 0
    for columns in chunks:
        count = len(columns["time_s"])
        yield {"frame": np.arange(done, done + count)} | columns
        done += count
