"""gpuface against each coder, and the coders against each other."""

import itertools
import logging
from collections.abc import Sequence

from gpuface.core.errors import GpufaceError, printable
from gpuface.store.progress import progress
from gpuface.study.coding.coding import GPUFACE, CodedSpan, ratings_by_clip
from gpuface.study.coding.comparison import Comparison
from gpuface.study.coding.raters import GpufaceRater, Rater

MAX_OVERRUN_S = 1.0  # of a coded span's start past the clip's end

log = logging.getLogger(__name__)


def validate(spans: Sequence[CodedSpan]) -> list[Comparison]:
    """Those of gpuface come first."""
    ratings = ratings_by_clip(spans)
    last_spans = {span.clip: span for span in sorted(spans, key=lambda span: span.start_s)}
    coded_zones = {span.zone for span in spans if span.zone}

    comparisons: dict[tuple[str, str], Comparison] = {}
    corrected_events = guessed_clips = 0
    for clip in progress(sorted(ratings, key=lambda clip: clip.name), "clips"):
        if not clip.has_results:
            log.warning("%s is left out, as it failed: %s", printable(clip.name), printable(clip.reason))
            continue
        ours = GpufaceRater(clip, coded_zones)
        _check_within(last_spans[clip], ours.end_s)
        coders = sorted(map(Rater, ratings[clip]), key=lambda coder: coder.name)
        for reference, rater in itertools.combinations([*coders, ours], 2):
            names = (rater.name, reference.name)
            comparisons.setdefault(names, Comparison(*names)).add_clip(clip.name, ours.states, rater, reference)
        corrected_events += sum(event.corrected for event in ours.found)
        guessed_clips += any(coder.guessed for coder in coders)

    with_time = [comparison for comparison in comparisons.values() if comparison.kinds]
    if not with_time:
        raise GpufaceError("the coding names no kind of event in any time that was analysed")
    if guessed_clips:
        log.warning(
            "Clips with no `coded` row: %d. In those, only the time from a coder's first span to their last counts.",
            guessed_clips,
        )
    if corrected_events:
        log.warning("Corrected events: %d. These are the scores of gpuface and its reviewer.", corrected_events)
    return sorted(with_time, key=lambda pair: (pair.rater != GPUFACE, pair.reference, pair.rater))


def _check_within(span: CodedSpan, clip_end_s: float) -> None:
    """A damaged clip may end early. In a whole one, such a time is in another unit or from another clock."""
    if span.clip.status != "partial" and span.start_s > clip_end_s + MAX_OVERRUN_S:
        raise GpufaceError(f"{span.place}: it starts at {span.start_s:g} s, but the clip ends at {clip_end_s:.2f} s")
