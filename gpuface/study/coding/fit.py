"""`gpuface fit`: learns settings from a lab's coding, and keeps those that help on drivers who were left out."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tomli_w

from gpuface.activity.wordings import fit_activity
from gpuface.batch.findings import ACTIVITY_MODEL
from gpuface.behaviour.findings import RULES
from gpuface.behaviour.fitting import Cases, cases_of, fit_state_model
from gpuface.behaviour.states import EYES_OFF_ROAD, directions
from gpuface.core.activities import EMBEDDING, embeddings_by_row
from gpuface.core.columns import Columns
from gpuface.core.config import Config
from gpuface.core.errors import GpufaceError, printable
from gpuface.core.event_settings import MAX_ZONES, OTHER_ZONE, ZONE_NAME, EventSettings, Zone, check_activity_name
from gpuface.core.progress import on_all_cores
from gpuface.store.clip import StoredClip
from gpuface.store.folder import ResultFolder
from gpuface.study.coding.files import BUILT_IN, open_coding, plain_name, read_coding
from gpuface.study.coding.ratings import Coding, GpufaceRating
from gpuface.study.coding.sampling import read_sample
from gpuface.study.coding.statistics import cohens_kappa, count_frames, ratio
from gpuface.study.epochs import drivers_of
from gpuface.study.outputs import Row, printed_table, replacing
from gpuface.study.spans import NO_SPANS, Spans, match_events

STATES, ZONES, ACTIVITIES = "states", "zones", "activities"  # the config's tables
MAX_FOLDS = 10  # with more drivers, several are left out together
MIN_GAIN = 0.01  # in kappa, or in the share of zones that are right
MAX_LOSS = 0.02  # in one kind's kappa, for the sake of the state model's other kinds
ZONE_MARGIN_DEG = 15  # how far a zone reaches past its glances, where no other zone is in the way

Counts = dict[tuple[str, str], np.ndarray]  # by the config's table and the kind: frames, or wrong and right zones


class Lesson(NamedTuple):
    """What one coded clip teaches. It holds nothing of the time that was not coded, so thousands fit in memory."""

    cases: dict[str, Cases]  # for the state model
    glances: list[tuple[str, np.ndarray]]  # the zone of each coded glance, and its yaw and pitch
    pictures: dict[str, tuple[np.ndarray, np.ndarray]]  # by activity: embeddings (K, D), and whether each shows it
    activity_model: str
    before: Counts


def fit(results: ResultFolder, files: Sequence[Path], output: Path, config: Config | None, sample: Path | None) -> str:
    """Write a config of what helped, and of the event settings and names in `config`. Return the text to print."""
    if output.suffix.lower() != ".toml":
        raise GpufaceError(f"{output}: the config's name must end in .toml")
    names = config.coding if config else {}
    coding = Coding(read_coding(open_coding(files), results, names), read_sample(sample, results))
    coding.warn_of_guesses(coding.kinds)
    given = {name: getattr(config.events, name) for name in sorted(config.events.model_fields_set)} if config else {}
    clips = list(coding.ratings)
    lessons = dict(zip(clips, on_all_cores(lambda clip: _lesson(clip, coding, given), clips, "clips"), strict=True))
    if not any(lesson.before for lesson in lessons.values()):
        raise GpufaceError("the coding times no kind of event that can be learned, in any time that was analysed")

    start = clips[0].settings().model_copy(update=given)
    drivers = drivers_of(clips)
    numbers = {driver: number for number, driver in enumerate(sorted(set(drivers.values())))}
    fold_of = {clip: numbers[driver] % MAX_FOLDS for clip, driver in drivers.items()}

    def test_fold(fold: int) -> list[Counts]:
        learned = _learn([lessons[clip] for clip in clips if fold_of[clip] != fold], start)
        left_out = (_rated(clip, clip.signals(), coding, given | learned) for clip in clips if fold_of[clip] == fold)
        return [_count(coding, ours, coded) for ours, coded in left_out]

    folds = on_all_cores(test_fold, sorted(set(fold_of.values())), "drivers left out", per_task=1)
    rows = _verdicts([lesson.before for lesson in lessons.values()], [counts for fold in folds for counts in fold])
    _write_config(output, given | _helpful(_learn(list(lessons.values()), start), rows, start), names)

    lines = [f"Agreement with the coding, each of {len(numbers):,} drivers left out in turn", printed_table(rows, 3)]
    if len(numbers) == 1:
        lines.append("With one driver nothing can be tested, so nothing is kept: code several.")
    tested = {*BUILT_IN, *(row["kind"] for row in rows)}
    if unused := printable(", ".join(kind for kind in coding.kinds if kind not in tested)):
        lines.append(f"Not learned: {unused[:500]}. An activity needs `gpuface run --activities`.")
    return "\n".join([*lines, "", str(output)])


def _rated(
    clip: StoredClip, signals: Columns, coding: Coding, changes: dict[str, Any]
) -> tuple[GpufaceRating, Columns]:
    """gpuface's events with these changes to the settings, and by kind the coding of each frame: 1, 0 or NaN."""
    is_stored = not changes and clip.record.rules == RULES
    ours = GpufaceRating(clip, anew=None if is_stored else (signals, clip.settings().model_copy(update=changes)))
    is_analysed = ours.analysed.covers(ours.middles)
    coded = {}
    for kind in coding.kinds:
        if kind in BUILT_IN or (EMBEDDING in signals and _may_be_activity(kind)):
            marks, _ = coding.marks(clip, kind, ours.middles)
            is_sure = ((marks == 0) | (marks == 1)) & is_analysed  # coders who differ teach nothing
            if is_sure.any():
                coded[kind] = np.where(is_sure, marks, np.nan).astype(np.float32)
    return ours, coded


def _lesson(clip: StoredClip, coding: Coding, given: dict[str, Any]) -> Lesson:
    signals = clip.signals()
    ours, coded = _rated(clip, signals, coding, given)
    coding.check_clock(ours)
    of_states = {kind: coded[kind] for kind in BUILT_IN if kind in coded}
    cases = cases_of(signals, ours.settings, of_states, clip.info) if of_states else {}

    pictures = {}
    for kind in coded.keys() - of_states.keys():
        frames, embeddings = embeddings_by_row(signals)
        marks = coded[kind][frames]
        pictures[kind] = embeddings[np.isfinite(marks)], marks[np.isfinite(marks)] == 1

    glances = []
    angles = directions(ours.states)
    for zoned in _zoned_glances(clip, coding):
        for zone, span in zip(zoned.labels, zoned.pairs(), strict=True):
            inside = angles[slice(*np.searchsorted(ours.middles, span))]
            if len(seen := inside[np.isfinite(inside).all(axis=1)]):
                glances.append((zone, np.median(seen, axis=0)))
    return Lesson(cases, glances, pictures, clip.info.get(ACTIVITY_MODEL, ""), _count(coding, ours, coded))


def _may_be_activity(kind: str) -> bool:
    try:
        return bool(check_activity_name(kind))
    except ValueError:
        return False


def _zoned_glances(clip: StoredClip, coding: Coding) -> Iterator[Spans]:
    for coder in coding.ratings[clip]:
        glances = coder.events.get(EYES_OFF_ROAD, NO_SPANS)
        if (glances.labels != "").any():
            yield glances[glances.labels != ""]


def _count(coding: Coding, ours: GpufaceRating, coded: Columns) -> Counts:
    """Count frames by who marked them, and the coded glances that gpuface found by whether its zone is right."""
    counts: Counts = {}
    for kind, marks in coded.items():
        is_sure = np.isfinite(marks)
        found = ours.events.get(kind, NO_SPANS).covers(ours.middles[is_sure])
        counts[STATES if kind in BUILT_IN else ACTIVITIES, kind] = count_frames(marks[is_sure] == 1, found)
    glances = (event for event in ours.found if event.kind == EYES_OFF_ROAD)
    found_glances = Spans.of((event.start_s, event.end_s, plain_name(event.zone or "")) for event in glances)
    for zoned in _zoned_glances(ours.clip, coding):
        are_right = [zoned.labels[i] == found_glances.labels[j] for i, j in match_events(zoned, found_glances)]
        counts.setdefault((ZONES, EYES_OFF_ROAD), np.zeros(2, int))
        counts[ZONES, EYES_OFF_ROAD] += [are_right.count(False), are_right.count(True)]
    return counts


def _learn(lessons: Sequence[Lesson], start: EventSettings) -> dict[str, Any]:
    """The three tables of settings, as these lessons teach them. What they say nothing of stays as in `start`."""
    if not lessons:
        return {}
    activities = dict(start.activities)
    for kind in sorted({kind for lesson in lessons for kind in lesson.pictures}):
        teaching = [lesson for lesson in lessons if kind in lesson.pictures]
        embeddings, labels = map(np.concatenate, zip(*(lesson.pictures[kind] for lesson in teaching), strict=True))
        models = {lesson.activity_model for lesson in teaching}
        if len(models) > 1:
            raise GpufaceError("the coded clips were analysed with different activity models: run them with one")
        if labels.any() and not labels.all():
            activities[kind] = fit_activity(kind, embeddings, labels, start, models.pop())
    return {
        STATES: fit_state_model((lesson.cases for lesson in lessons), start.states),
        ZONES: _fit_zones([glance for lesson in lessons for glance in lesson.glances], start.zones),
        ACTIVITIES: activities,
    }


def _fit_zones(glances: list[tuple[str, np.ndarray]], drawn: dict[str, Zone]) -> dict[str, Zone]:
    """A box for each coded zone. A zone that was drawn by hand and never coded stays, and comes first."""
    by_zone = defaultdict(list)
    for zone, angles in glances:
        if zone != OTHER_ZONE and ZONE_NAME.fullmatch(zone):
            by_zone[zone].append(angles)
    if len(by_zone) > MAX_ZONES:
        raise GpufaceError(f"the coding names {len(by_zone):,} zones, over the limit of {MAX_ZONES}")
    zones = {name: zone for name, zone in drawn.items() if plain_name(name) not in by_zone}
    driving = {plain_name(name): zone.driving for name, zone in drawn.items()}
    everywhere = np.array([[-180.0, -180.0], [180.0, 180.0]])
    for name, box in sorted(_boxes({name: np.array(own) for name, own in by_zone.items()}, everywhere).items()):
        yaw, pitch = box.T.round(1).tolist()
        if yaw[0] < yaw[1] and pitch[0] < pitch[1]:
            zones[name] = Zone(yaw=yaw, pitch=pitch, driving=driving.get(name))
    return zones


def _boxes(zones: dict[str, np.ndarray], room: np.ndarray) -> dict[str, np.ndarray]:
    """Cut `room` in two where fewest glances fall on the wrong side, and so on until each zone has its own part.

    Each zone has its glances' yaw and pitch (glance, 2). `room` and each box hold the low corner and the high one.
    """
    if len(zones) <= 1:
        return {name: _box_around(own).clip(*room) for name, own in zones.items()}
    cuts = []
    for axis in (0, 1):
        order = sorted(zones, key=lambda name: np.median(zones[name][:, axis]))
        for count in range(1, len(order)):
            sides = (order[:count], order[count:])
            below, above = (np.sort(np.concatenate([zones[name][:, axis] for name in side])) for side in sides)
            # The cut lies between the two sides' nearest zones, so that a rare zone is not given up for a common one.
            limits = [np.median(zones[name][:, axis]) for name in order[count - 1 : count + 1]]
            edges = np.sort(np.concatenate([below, above]).clip(*limits))
            places = (edges[1:] + edges[:-1]) / 2
            wrong = len(below) - np.searchsorted(below, places) + np.searchsorted(above, places)
            best = np.lexsort([-np.diff(edges), wrong])[0]  # of equally good cuts, that in the widest gap
            cuts.append((wrong[best], -np.diff(edges)[best], axis, places[best], sides))
    _, _, axis, place, sides = min(cuts)
    boxes: dict[str, np.ndarray] = {}
    for corner, side in zip((1, 0), sides, strict=True):
        part = room.copy()
        part[corner, axis] = np.clip(place, *room[:, axis])
        boxes |= _boxes({name: zones[name] for name in side}, part)
    return boxes


def _box_around(glances: np.ndarray) -> np.ndarray:
    """The box reaches past the glances on all sides, but only half of the way back to the road."""
    low, high = np.quantile(glances, [0.02, 0.98], axis=0)
    box = np.array([low - ZONE_MARGIN_DEG, high + ZONE_MARGIN_DEG])
    axis = np.abs(low + high).argmax()
    if low[axis] + high[axis] > 0:
        box[0, axis] = max(box[0, axis], low[axis] - abs(low[axis]) / 2)
    else:
        box[1, axis] = min(box[1, axis], high[axis] + abs(high[axis]) / 2)
    return box


def _verdicts(before: list[Counts], after: list[Counts]) -> list[Row]:
    """A row for each kind. The state model is kept or dropped whole, and zones and each activity by themselves."""

    def score(of_clips: list[Counts], key: tuple[str, str]) -> float:
        total = np.sum([counts[key] for counts in of_clips if key in counts], axis=0)
        return float(ratio(total[1], total.sum()) if key[0] == ZONES else cohens_kappa(total))

    keys = sorted({key for counts in before for key in counts})
    # A kappa is unknown where neither rater marked anything, which is full agreement.
    gains = {key: np.diff(np.nan_to_num([score(before, key), score(after, key)], nan=1))[0] for key in keys}
    of_states = [gain for key, gain in gains.items() if key[0] == STATES]
    states_help = sum(of_states) >= MIN_GAIN and min(of_states) >= -MAX_LOSS
    return [
        {"table": key[0], "kind": key[1], "score": "zones right" if key[0] == ZONES else "kappa"}
        | {"before": score(before, key), "after": score(after, key)}
        | {"kept": "yes" if (states_help if key[0] == STATES else gains[key] >= MIN_GAIN) else "no"}
        for key in keys
    ]


def _helpful(learned: dict[str, Any], verdicts: list[Row], start: EventSettings) -> dict[str, Any]:
    kept: dict[str, Any] = {}
    for table, kind in ((row["table"], row["kind"]) for row in verdicts if row["kept"] == "yes"):
        if table == ACTIVITIES:
            kept.setdefault(table, dict(start.activities))[kind] = learned[table][kind]
        else:
            kept[table] = learned[table]
    return kept


def _write_config(path: Path, settings: dict[str, Any], names: dict[str, str]) -> None:
    events = EventSettings(**settings).model_dump(mode="json", exclude_unset=True, exclude_none=True)
    tables = {name: events.pop(name) for name in (ZONES, STATES, ACTIVITIES) if name in events}
    config = {name: table for name, table in {"events": events, "coding": names, **tables}.items() if table}
    text = f"# From `gpuface fit`, for `gpuface events --config`.\n\n{tomli_w.dumps(config)}"
    with replacing(path) as temporary:
        temporary.write_text(text, "utf-8")
