"""A clip cut into parts that workers can analyse side by side. Importing this does not import torch."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gpuface.core.columns import Columns
from gpuface.video import VideoInfo, window_seconds


@dataclass(frozen=True)
class Part:
    """The frames with start_s <= time < stop_s."""

    start_s: float = 0.0
    stop_s: float = math.inf


WHOLE_CLIP = Part()


def plan_parts(info: VideoInfo, shares: int) -> list[Part]:
    """Each part is one of so many `shares` of what is left. As they dwindle, all workers end at about the same time.

    They end where windows do, so their rows are the whole clip's.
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


def numbered(chunks: Iterable[Columns]) -> Iterator[Columns]:
    """A whole clip's rows, in order, with the `frame` column put first."""
    done = 0
    for columns in chunks:
        count = len(columns["time_s"])
        yield {"frame": np.arange(done, done + count)} | columns
        done += count
