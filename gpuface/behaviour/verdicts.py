"""Reviewers' corrections: which of them stand when several judge the same thing, and where the reviewers differ."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpuface.behaviour.states import BLINK, EYES_OFF_ROAD, HEAD_OFF_ROAD, LONG_CLOSURE

ACCEPT, REJECT, RELABEL, ADD, UNDO = ACTIONS = ("accept", "reject", "relabel", "add", "undo")
# These stand in place of an event's kind, for the estimates of a stretch of frames. Only files of format 2 hold
# verdicts on an audit, which change nothing.
TRACKING, AUDIT = STRETCH_KINDS = ("tracking", "audit")
DIRECTED_KINDS = (HEAD_OFF_ROAD, EYES_OFF_ROAD)


class Span(NamedTuple):
    """A span in whole milliseconds, so that Python and the review page never round differently."""

    start_ms: int
    end_ms: int

    @classmethod
    def of_seconds(cls, start_s: float, end_s: float) -> "Span":
        start_ms = round(1000 * start_s)
        return cls(start_ms, max(round(1000 * end_s), start_ms + 1))

    def is_nearly(self, other: "Span") -> bool:
        """Whether the two share more than half of the time that they cover together."""
        shared_ms = min(self.end_ms, other.end_ms) - max(self.start_ms, other.start_ms)
        covered_ms = max(self.end_ms, other.end_ms) - min(self.start_ms, other.start_ms)
        return 2 * shared_ms > covered_ms


class Subject(NamedTuple):
    """What a verdict is about. Kind and time outlast new thresholds and new models."""

    kind: str
    span: Span


@dataclass(frozen=True)
class Correction:
    """One row of a corrections file. Its reviewer, subject and time tell it from all others."""

    clip: str
    action: str
    kind: str
    start_s: float
    end_s: float
    new_kind: str = ""
    direction: str = ""
    zone: str = ""
    new_start_s: float | None = None
    new_end_s: float | None = None
    reviewer: str = ""
    given_ms: int | None = None  # since 1970; None in a row that states no time and is not merged yet
    final: int = 0  # 1 settles a disagreement, 2 settles one between final words of 1, and so on
    undoes_ms: int | None = None  # the `given_ms` of the one row that an undo takes back; None withdraws them all
    video: str = ""  # the video's content id
    edit_of: str = ""  # the id of the row from which this one was made in a spreadsheet

    @property
    def person(self) -> str:
        return person_named(self.reviewer)

    @property
    def subject(self) -> Subject:
        return Subject(self.kind, Span.of_seconds(self.start_s, self.end_s))

    @property
    def new_span_s(self) -> tuple[float, float]:
        start_s = self.start_s if self.new_start_s is None else self.new_start_s
        end_s = self.end_s if self.new_end_s is None else self.new_end_s
        return start_s, end_s

    @property
    def aim(self) -> tuple[str, str]:
        """The direction and the zone, each empty if the event's kind has none."""
        kind = self.new_kind or self.kind
        return self.direction if kind in DIRECTED_KINDS else "", self.zone if kind == EYES_OFF_ROAD else ""

    @property
    def outcome(self) -> Subject | None:
        """What the reviewer says is there, or None for nothing."""
        if self.action == REJECT:
            return None
        return Subject(self.new_kind or self.kind, Span.of_seconds(*self.new_span_s))


@dataclass(frozen=True)
class Ruling:
    """Each reviewer's last word on one thing, oldest first."""

    opinions: tuple[Correction, ...]

    @property
    def verdict(self) -> Correction:
        """The newest opinion, which is the one that stands."""
        return self.opinions[-1]

    @property
    def disputed(self) -> bool:
        """Whether reviewers differ, from the first of the highest final words onward."""
        finals = [opinion.final for opinion in self.opinions]
        unsettled = self.opinions[finals.index(max(finals)) :]
        return len({opinion.outcome for opinion in unsettled}) > 1 or _aim_apart(unsettled)


def person_named(name: str) -> str:
    """The same text for "anna" and "Anna", and for "01" and the "1" that a spreadsheet makes of it."""
    return (name.lstrip("0") or "0") if name.isdecimal() else name.lower()


def family(kind: str) -> str:
    """Events of one family never overlap. Blinks and long closures are one family, as only length parts them."""
    return BLINK if kind == LONG_CLOSURE else kind


def rulings(corrections: Iterable[Correction]) -> list[Ruling]:
    """A ruling for each thing judged in a clip, in the order of their standing verdicts."""
    opinions = live_opinions(corrections)
    thing_of = _things(opinions)
    by_thing: dict[Subject, dict[str, Correction]] = {}
    for opinion in opinions:
        thing = thing_of[opinion.subject]
        by_person = by_thing.pop(thing, {})
        by_person.pop(opinion.person, None)
        by_person[opinion.person] = opinion
        by_thing[thing] = by_person
    return [Ruling(tuple(by_person.values())) for by_person in by_thing.values()]


def disagreements(corrections: Sequence[Correction]) -> list[tuple[Ruling, ...]]:
    """The open disagreements in order of time. Each is one disputed ruling, or two rival additions."""
    all_rulings = rulings(corrections)
    added = {row.subject for row in corrections if row.action == ADD}
    additions = [ruling for ruling in all_rulings if ruling.verdict.subject in added and ruling.verdict.outcome]
    found: list[tuple[Ruling, ...]] = [(ruling,) for ruling in all_rulings if ruling.disputed]
    return sorted([*found, *_rivals(additions)], key=lambda sides: sides[0].verdict.subject.span)


def live_opinions(corrections: Iterable[Correction]) -> list[Correction]:
    """Each reviewer's last word on each subject, oldest first. An undo reaches only its own reviewer's rows."""
    rows = sorted(corrections, key=lambda row: row.given_ms or 0)
    undone = {(row.person, row.subject, row.undoes_ms) for row in rows if row.undoes_ms is not None}
    latest: dict[tuple[str, Subject], Correction] = {}
    for row in rows:
        if row.undoes_ms is not None or (row.person, row.subject, row.given_ms) in undone:
            continue
        latest.pop((row.person, row.subject), None)
        if row.action != UNDO:
            latest[row.person, row.subject] = row
    return list(latest.values())


def _things(opinions: Sequence[Correction]) -> dict[Subject, Subject]:
    """Maps the subjects that are the same thing to one of them.

    Two reviewers can name one event by slightly different times: by hand, or from pages with other thresholds.
    """
    people: dict[Subject, set[str]] = defaultdict(set)
    for opinion in opinions:
        people[opinion.subject].add(opinion.person)
    added = {opinion.subject for opinion in opinions if opinion.action == ADD}

    thing_of = {subject: subject for subject in people}
    previous = None
    for subject in sorted(people.keys() - added, key=lambda one: (family(one.kind), one.span, one.kind)):
        is_alike = previous and family(previous.kind) == family(subject.kind) and previous.span.is_nearly(subject.span)
        if previous and is_alike and len(people[previous] | people[subject]) > 1:
            thing_of[subject] = previous
        else:
            previous = subject
    return thing_of


def _rivals(additions: Sequence[Ruling]) -> Iterator[tuple[Ruling, Ruling]]:
    """Pairs of events that two reviewers added at the same time, with another kind, direction or zone.

    Kinds can occur together, so a pair is no disagreement if someone holds that both kinds are there.
    """

    def event(ruling: Ruling) -> Subject:
        return ruling.verdict.outcome or ruling.verdict.subject

    ordered = sorted(additions, key=lambda ruling: event(ruling).span)
    pairs = []
    for place, one in enumerate(ordered):
        for later in range(place + 1, len(ordered)):
            other = ordered[later]
            if event(other).span.start_ms >= event(one).span.end_ms:
                break
            if event(one).span.is_nearly(event(other).span):
                pairs.append((one, other))

    held_beside = defaultdict(set)  # for each addition, the kinds that its reviewer has at that time
    for one, other in pairs:
        if one.verdict.person == other.verdict.person:
            held_beside[one].add(event(other).kind)
            held_beside[other].add(event(one).kind)
    for one, other in pairs:
        if event(other).kind in held_beside[one] or event(one).kind in held_beside[other]:
            continue
        if event(one).kind != event(other).kind or _aim_apart([one.verdict, other.verdict]):
            yield one, other


def _aim_apart(opinions: Sequence[Correction]) -> bool:
    """Whether the opinions name several directions or zones. An empty one agrees with any."""
    directions, zones = zip(*(opinion.aim for opinion in opinions), strict=True)
    return len(set(directions) - {""}) > 1 or len(set(zones) - {""}) > 1
