"""What each coder, and gpuface itself, says of a clip, in one form so that any two are compared alike."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from gpuface.batch.findings import find_in, states_and_events
from gpuface.behaviour.measures import MIN_SEEN_S, measures_of, span_totals
from gpuface.behaviour.states import BLINK, DIRECTIONS, EYES_OFF_ROAD, States
from gpuface.core.columns import Columns
from gpuface.core.errors import GpufaceError, printable
from gpuface.core.event_settings import EventSettings
from gpuface.store.clip import StoredClip
from gpuface.study.coding.files import (
    BUILT_IN,
    CODED,
    CODED_FOR,
    EYES_ON_ROAD,
    EYES_SHUT,
    UNSEEN,
    CodedSpan,
    plain_name,
)
from gpuface.study.coding.statistics import ratio
from gpuface.study.spans import NO_SPANS, Spans

GPUFACE, UNNAMED_CODER = "gpuface", "coder"
EYES_OFF_ROAD_S = "eyes_off_road_s"
SLACK_S = 0.15  # spans that are meant to meet may miss or overlap by a frame
POINT_REACH_S = 0.25  # a point event matches what lies this near to it
MAX_OVERRUN_S = 1.0  # of a coded span's start past the clip's end
MAX_KINDS = 200

log = logging.getLogger(__name__)


@dataclass
class Rating:
    """What one coder says of one clip. It holds only the kinds that they looked for."""

    rater: str
    events: dict[str, Spans] = field(default_factory=dict)
    watched: dict[str, Spans] = field(default_factory=dict)  # without what they could not see
    unseen: Spans = NO_SPANS
    guessed: set[str] = field(default_factory=set)  # the kinds whose time watched runs from the first span to the last
    points: set[str] = field(default_factory=set)  # the kinds that they marked by instants, and so did not time

    def seen(self, kind: str) -> np.ndarray | np.bool_:
        """The frames in which this kind could be seen."""
        return np.True_

    def measure(self, name: str, kinds: Sequence[str], stretches: Spans) -> np.ndarray:
        """For each stretch, the time in events of these kinds: in seconds, or as a share for PERCLOS."""
        spans = self.events[kinds[0]].union(self.events[kinds[-1]])
        seconds = spans.seconds_in(stretches.starts, stretches.ends)
        if name == EYES_OFF_ROAD_S:
            return seconds
        return np.where(stretches.durations >= MIN_SEEN_S, seconds / stretches.durations, np.nan)


class GpufaceRating(Rating):
    """gpuface's own events, without corrections. Glances are named to suit `coded_zones`, the coders' names."""

    def __init__(
        self, clip: StoredClip, coded_zones: Sequence[str] = (), anew: tuple[Columns, EventSettings] | None = None
    ) -> None:
        """With `anew`, the events are found again from those signals and settings."""
        super().__init__(GPUFACE)
        self.settings = anew[1] if anew else clip.settings()
        if anew or clip.corrections():
            findings = find_in(anew[0] if anew else clip.signals(), self.settings, (), clip.info)
            self.states, self.found = findings.states, findings.events
        else:
            self.states, self.found = states_and_events(clip)
        self.clip = clip
        self.analysed = analysed_time(clip, self.states)
        self.middles = self.states.time_s + self.states.duration_s / 2
        self._measures: dict[tuple[tuple[float, float], ...], Columns] = {}  # by the stretches

        by_direction = set(coded_zones) <= set(DIRECTIONS)
        rows: dict[str, list[tuple[float, float, str]]] = defaultdict(list)
        for event in self.found:
            zone = event.direction if by_direction or event.zone is None else event.zone
            label = plain_name(zone or "") if event.kind == EYES_OFF_ROAD and coded_zones else ""
            rows[event.kind].append((event.start_s, event.end_s, label))
        self.events = {kind: Spans.of(rows[kind]) for kind in self.states.kinds}
        self.events[EYES_SHUT] = Spans.of_frames(self.states, self.states.eyes_shut & self.states.eyes_seen)
        self.watched = dict.fromkeys(self.events, self.analysed)

    def seen(self, kind: str) -> np.ndarray:
        return self.states.seen(BLINK if kind == EYES_SHUT else kind)

    def measure(self, name: str, kinds: Sequence[str], stretches: Spans) -> np.ndarray:
        """The measure as `gpuface epochs` gives it. Most measures and coders have the same stretches."""
        if (key := tuple(stretches.pairs())) not in self._measures:
            totals = span_totals(self.states, self.found, stretches.starts, stretches.ends, self.settings)
            self._measures[key] = measures_of(totals)
        return self._measures[key][name]


def analysed_time(clip: StoredClip, states: States) -> Spans:
    """The time that has video, and that was asked for if only epochs were analysed."""
    time = Spans.of_frames(states, states.duration_s > 0)
    asked_for = clip.info.get("spans")
    return time if asked_for is None else time.intersection(Spans.of(asked_for))


class Coding:
    """The coders' ratings, clip by clip. A coder looked, in all their clips, for each kind that they used in any."""

    def __init__(self, spans: Sequence[CodedSpan], sample: Sequence[CodedSpan] = ()) -> None:
        """Other tools keep no record of the time watched, so if `spans` have none, the `sample` stands for it."""
        if sample and not any(map(_says_time_coded, spans)):
            log.warning("The coding has no `coded` row, so all of the sample is taken to have been watched.")
            spans = [*spans, *sample]
        spellings = {GPUFACE: f"{GPUFACE} (coder)"}  # each coder's name as it was first typed
        for span in spans:
            spellings.setdefault(plain_name(span.coder), span.coder or UNNAMED_CODER)
        rows: dict[tuple[StoredClip, str], list[CodedSpan]] = defaultdict(list)
        kinds: dict[str, set[str]] = defaultdict(set)
        for span in _with_coders(spans):
            coder = spellings[plain_name(span.coder)]
            rows[span.clip, coder].append(span)
            kinds[coder].add(EYES_OFF_ROAD if span.kind == EYES_ON_ROAD else span.kind)

        named = {kind.removeprefix(CODED_FOR) for own in kinds.values() for kind in own} - {CODED, UNSEEN}
        if len(named) > MAX_KINDS:
            raise GpufaceError(f"the coding names {len(named):,} kinds of event, over the limit of {MAX_KINDS}")
        self.kinds = [kind for kind in BUILT_IN if kind in named] + sorted(named - {*BUILT_IN})
        self.zones = sorted({span.zone for span in spans if span.zone})
        self._last_spans = {span.clip: span for span in sorted(spans, key=lambda span: span.start_s)}
        self.ratings: dict[StoredClip, list[Rating]] = {}
        for (clip, coder), own in sorted(rows.items(), key=lambda item: (item[0][0].name, item[0][1])):
            self.ratings.setdefault(clip, []).append(_rating(coder, own, self.kinds, kinds[coder]))
        for clip in [clip for clip in self.ratings if not clip.has_results]:
            log.warning("%s is left out, as it failed: %s", printable(clip.name), printable(clip.reason))
            del self.ratings[clip]

    def check_clock(self, ours: GpufaceRating) -> None:
        """Coding that starts after the clip's end is refused, as it is in another unit or on another clock."""
        last, end_s = self._last_spans[ours.clip], ours.analysed.ends.max(initial=0)
        is_whole = ours.clip.status != "partial" and ours.clip.info.get("spans") is None
        if is_whole and last.start_s > end_s + MAX_OVERRUN_S:
            raise GpufaceError(f"{last.place}: it starts at {last.start_s:g} s, but the clip ends at {end_s:.2f} s")

    def warn_of_guesses(self, kinds: Collection[str]) -> None:
        """Warn if the time that was watched for any of these kinds is a guess."""
        if count := sum(any(coder.guessed & set(kinds) for coder in coders) for coders in self.ratings.values()):
            advice = "In those, only the time from a coder's first span to their last counts."
            log.warning("Clips with no `coded` row: %d. %s", count, advice)

    def marks(self, clip: StoredClip, kind: str, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """At each time, the share of its watchers who marked this kind (or NaN), and whether any coder was shown it.

        A coder who was shown a time but could not see is not among its watchers.
        """
        marked, watching = np.zeros((2, len(times)))
        was_shown = np.zeros(len(times), bool)
        for rating in self.ratings.get(clip, ()):
            if kind in rating.watched and kind not in rating.points:
                watched = rating.watched[kind].covers(times)
                marked += watched & rating.events[kind].covers(times)
                watching += watched
                was_shown |= watched | rating.unseen.covers(times)
        return ratio(marked, watching), was_shown


def _says_time_coded(span: CodedSpan) -> bool:
    return span.kind == CODED or span.kind.startswith(CODED_FOR)


def _with_coders(spans: Sequence[CodedSpan]) -> Iterator[CodedSpan]:
    """A row about the time coded that names nobody is for the clip's coders in its file, or else in any file."""
    for_all = []
    in_file: dict[tuple[Path, StoredClip], set[str]] = defaultdict(set)
    in_clip: dict[StoredClip, set[str]] = defaultdict(set)
    for span in spans:
        if not span.coder and (span.kind == UNSEEN or _says_time_coded(span)):
            for_all.append(span)
            continue
        in_file[span.file, span.clip].add(plain_name(span.coder))
        in_clip[span.clip].add(plain_name(span.coder))
        yield span

    everyone = set().union(*in_clip.values()) or {""}
    for span in for_all:
        coders = in_file[span.file, span.clip] or in_clip[span.clip]
        if not coders and len(everyone) > 1:
            raise GpufaceError(f"{span.place}: name the coder who watched this clip")
        for coder in coders or everyone:
            yield span._replace(coder=coder)


def _rating(coder: str, rows: list[CodedSpan], all_kinds: list[str], coders_kinds: set[str]) -> Rating:
    """One coder's rows of one clip. The time watched for each kind comes from the plainest sign that they give."""
    by_kind: dict[str, list[CodedSpan]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: row.start_s):
        by_kind[row.kind].append(row)
    spans = defaultdict(lambda: NO_SPANS, {kind: Spans.of(map(_extent, own)) for kind, own in by_kind.items()})
    first_to_last = Spans.of([(min(_extent(row)[0] for row in rows), max(_extent(row)[1] for row in rows))])
    names_kinds_watched = any(kind.startswith(CODED_FOR) for kind in by_kind)

    rating = Rating(coder, unseen=spans[UNSEEN])
    for kind in all_kinds:
        if len(spans[CODED_FOR + kind]):
            time = spans[CODED_FOR + kind]
        elif kind not in coders_kinds or (CODED_FOR + kind in coders_kinds and not len(spans[kind])):
            continue
        elif len(spans[CODED]):
            time = spans[CODED]
        elif kind == EYES_OFF_ROAD and len(spans[EYES_ON_ROAD]):
            time = spans[EYES_ON_ROAD].union(spans[EYES_OFF_ROAD]).bridged(SLACK_S)
        elif names_kinds_watched and not len(spans[kind]):
            continue
        else:
            time = first_to_last
            rating.guessed.add(kind)
        if any(row.start_s == row.end_s for row in by_kind[kind]):
            rating.points.add(kind)
        elif kind in BUILT_IN:
            _check_apart(by_kind[kind])
        else:
            spans[kind] = spans[kind].union(NO_SPANS)  # several of a lab's behaviours may be one activity
        rating.events[kind] = spans[kind]
        rating.watched[kind] = time.without(spans[UNSEEN])
    return rating


def _extent(row: CodedSpan) -> tuple[float, float, str]:
    reach = POINT_REACH_S if row.start_s == row.end_s else 0
    return row.start_s - reach, row.end_s + reach, row.zone


def _check_apart(rows: list[CodedSpan]) -> None:
    for earlier, later in itertools.pairwise(rows):
        is_repeat = (earlier.start_s, earlier.end_s) == (later.start_s, later.end_s)
        if is_repeat or earlier.end_s - later.start_s > SLACK_S:
            raise GpufaceError(
                f"{later.place}: this {later.kind} overlaps another ({earlier.place}); if two people coded, name each"
            )
