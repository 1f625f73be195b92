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
    """The spans, which are sorted and apart, and a burst at a random but repeatable time in each slot of the clip.

    A burst that would touch a span is left out. Each other one is planned with the free time before it in its slot.
    """
    wanted = [Part(start_s, stop_s) for start_s, stop_s in spans if start_s < duration_s]
    slots = int(np.clip(duration_s / MIN_BURST_EVERY_S, 1, BURSTS))
    random, bursts = Random(0), []
    for opens_s, closes_s in pairwise(np.linspace(0, duration_s, slots + 1).tolist()):
        stop_s = random.uniform(opens_s + BURST_S, max(closes_s, opens_s + BURST_S))
        free_from_s = max([opens_s, *(span.stop_s + MARGIN_S for span in wanted if span.start_s - MARGIN_S < stop_s)])
        if free_from_s + BURST_S <= stop_s:
            bursts.append(Part(free_from_s, stop_s, calibration_only=True))
    return sorted(wanted + bursts, key=lambda part: part.start_s)


def burst_in(planned: Part, video: Video) -> Part:
    """The burst at the end of a planned part, or earlier in it if the key frame before is far away.

    Key frames themselves would be cheaper, but are no fair sample, as encoders put them where the picture changes.
    """
    time_s = planned.stop_s - BURST_S
    key_s = min(video.key_frame_before(time_s), time_s)
    start_s = max(key_s + (time_s - key_s) % MAX_LEAD_IN_S, planned.start_s)
    return Part(start_s, min(start_s + BURST_S, planned.stop_s), calibration_only=True)


def numbered(chunks: Iterable[Columns]) -> Iterator[Columns]:
    """A whole clip's rows, in order, with the `frame` column put first."""
    done = 0
    for columns in chunks:
        count = len(columns["time_s"])
        yield {"frame": np.arange(done, done + count)} | columns
        done += count
