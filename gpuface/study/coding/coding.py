"""A lab's own coding: what each coder saw in each clip, and which time they watched."""

import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from gpuface.behaviour.events import EYES_OFF_ROAD, KINDS
from gpuface.core.errors import GpufaceError
from gpuface.store.clip import StoredClip
from gpuface.study.coding.spans import Spans

EYES_SHUT = "eyes_shut"
RATED_KINDS = (*KINDS, EYES_SHUT)
# These kinds are no events. They say which time was coded.
CODED, UNSEEN, EYES_ON_ROAD = "coded", "unseen", "eyes_on_road"
CODED_FOR = {kind: f"{CODED}_{kind}" for kind in RATED_KINDS}
ALL_KINDS = (*RATED_KINDS, CODED, UNSEEN, EYES_ON_ROAD, *CODED_FOR.values())
SYNONYMS = {"glance": EYES_OFF_ROAD, "eyes_closed": EYES_SHUT}
ROAD = "road"
ROAD_ZONES = (ROAD, "forward", "on_road", "road_ahead", "forward_road", "forward_roadway", EYES_ON_ROAD)
SLACK_S = 0.15  # spans that are meant to meet may miss or overlap by a frame
GPUFACE, UNNAMED_CODER = "gpuface", "coder"


@dataclass(frozen=True)
class CodedSpan:
    """A row of a sheet, or an annotation in ELAN."""

    clip: StoredClip
    coder: str  # "" if not named
    kind: str
    start_s: float
    end_s: float
    zone: str
    file: Path
    position: str  # in that file

    @property
    def place(self) -> str:
        return f"{self.file}, {self.position}"


@dataclass(frozen=True)
class Rating:
    """What one coder, or gpuface, says of one clip. It holds only the kinds that they looked for."""

    rater: str
    events: dict[str, Spans]
    watched: dict[str, Spans]
    guessed: frozenset[str] = frozenset()  # the kinds whose time watched runs from the first span to the last


@lru_cache
def plain_name(text: str) -> str:
    """The same for "Centre stack", "centre-stack" and "centre_stack"."""
    text = unicodedata.normalize("NFKC", text).casefold().strip().removesuffix(".")
    return re.sub(r"[\s_-]+", "_", text)


@lru_cache
def kind_named(text: str) -> str | None:
    name = plain_name(text)
    for spelling in (name, name.removesuffix("s")):
        kind = SYNONYMS.get(spelling, spelling)
        if kind in ALL_KINDS:
            return kind
    return None


def kind_and_zone(kind: str, zone: str) -> tuple[str, str]:
    """Coders of glances often give the road as one more zone."""
    zone = plain_name(zone)
    if kind != EYES_OFF_ROAD:
        return kind, ""
    return (EYES_ON_ROAD, "") if zone in ROAD_ZONES else (kind, zone)


def ratings_by_clip(spans: Sequence[CodedSpan]) -> dict[StoredClip, list[Rating]]:
    """A coder is taken to have looked, in all their clips, for each kind that they coded in any."""
    coders = _spellings(spans)
    rows: dict[tuple[StoredClip, str], list[CodedSpan]] = defaultdict(list)
    kinds: dict[str, set[str]] = defaultdict(set)
    for span in _with_coders(spans):
        coder = coders[plain_name(span.coder)]
        rows[span.clip, coder].append(span)
        kinds[coder].add(EYES_OFF_ROAD if span.kind == EYES_ON_ROAD else span.kind)

    ratings = defaultdict(list)
    for (clip, coder), own in rows.items():
        ratings[clip].append(_rating(coder, own, kinds[coder]))
    return ratings


def _with_coders(spans: Sequence[CodedSpan]) -> Iterator[CodedSpan]:
    """A row about the time coded that names nobody is for the clip's coders in its file, or else in any file."""
    for_all = []
    in_file: dict[tuple[Path, StoredClip], set[str]] = defaultdict(set)
    in_clip: dict[StoredClip, set[str]] = defaultdict(set)
    for span in spans:
        if not span.coder and span.kind in (CODED, UNSEEN, *CODED_FOR.values()):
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
            yield replace(span, coder=coder)


def _spellings(spans: Sequence[CodedSpan]) -> dict[str, str]:
    """Each coder's name as it was first typed."""
    coders = {GPUFACE: f"{GPUFACE} (coder)"}
    for span in spans:
        coders.setdefault(plain_name(span.coder), span.coder or UNNAMED_CODER)
    return coders


def _rating(coder: str, rows: list[CodedSpan], coders_kinds: set[str]) -> Rating:
    by_kind: dict[str, list[CodedSpan]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: row.start_s):
        by_kind[row.kind].append(row)
    spans = {kind: Spans.of((row.start_s, row.end_s, row.zone) for row in by_kind[kind]) for kind in ALL_KINDS}
    first_to_last = Spans.of([(min(row.start_s for row in rows), max(row.end_s for row in rows), "")])

    watched, guessed = {}, set()
    for kind in RATED_KINDS:
        if len(spans[CODED_FOR[kind]]):
            time = spans[CODED_FOR[kind]]
        elif kind not in coders_kinds:
            continue
        elif len(spans[CODED]):
            time = spans[CODED]
        elif kind == EYES_OFF_ROAD and len(spans[EYES_ON_ROAD]):
            time = spans[EYES_ON_ROAD].union(spans[EYES_OFF_ROAD]).bridged(SLACK_S)
        elif not len(spans[kind]) and any(len(spans[name]) for name in CODED_FOR.values()):
            continue  # this clip was watched for other kinds
        else:
            time = first_to_last
            guessed.add(kind)
        _check_apart(by_kind[kind])
        watched[kind] = time.without(spans[UNSEEN])
    return Rating(coder, {kind: spans[kind] for kind in watched}, watched, frozenset(guessed))


def _check_apart(rows: list[CodedSpan]) -> None:
    for earlier, later in itertools.pairwise(rows):
        is_repeat = (earlier.start_s, earlier.end_s) == (later.start_s, later.end_s)
        if is_repeat or earlier.end_s - later.start_s > SLACK_S:
            raise GpufaceError(
                f"{later.place}: this {later.kind} overlaps another ({earlier.place}); if two people coded, name each"
            )
