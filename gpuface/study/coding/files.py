"""Reads a lab's coding as its tool saved it: gpuface's own layout, BORIS, The Observer, Datavyu or ELAN."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache, partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote

from pympi import Eaf

from gpuface.behaviour.states import EYES_OFF_ROAD, KINDS
from gpuface.core.activities import SHIPPED_ACTIVITIES
from gpuface.core.errors import GpufaceError, printable
from gpuface.sheets.rows import check_size, readings_of
from gpuface.sheets.sheet import MAX_TITLE_ROWS, Sheet, column_name, read_sheet
from gpuface.store.clip import StoredClip
from gpuface.store.folder import ResultFolder

EYES_SHUT = "eyes_shut"
BUILT_IN = (*KINDS, EYES_SHUT)
# These kinds are no events. They say which time was coded, as does CODED_FOR followed by a kind.
CODED, UNSEEN, EYES_ON_ROAD = "coded", "unseen", "eyes_on_road"
CODED_FOR = "coded_"
KNOWN_KINDS = (*BUILT_IN, *SHIPPED_ACTIVITIES, CODED, UNSEEN, EYES_ON_ROAD)
SYNONYMS = {"glance": EYES_OFF_ROAD, "eyes_closed": EYES_SHUT}
ROAD = "road"
ROAD_ZONES = (ROAD, "forward", "on_road", "road_ahead", "forward_road", "forward_roadway", EYES_ON_ROAD)
DRIVER = "driver"

# The columns that may hold each thing, the best first.
VIDEO_COLUMNS = ("clip", "media_file_name", "media_file", "media_file_path", "file", "observation", "observation_id")
NAME_COLUMNS = ("kind", "behavior", "behaviour", "column")
DETAIL_COLUMNS = ("zone", "direction", "modifiers", "modifier_#1", "modifier_1")
CODER_COLUMNS = ("coder", "observer")
TIME_COLUMNS = ("start_s", "end_s", "stop_s", "time", "time_relative_sf", "duration_sf", "onset", "offset")
CODING_COLUMNS = (*VIDEO_COLUMNS, *NAME_COLUMNS, *TIME_COLUMNS)
DATAVYU_ONSET = ".onset"
NO_SUBJECT = ("", "no_focal_subject")


class Entry(NamedTuple):
    """A row of a sheet or an annotation in ELAN, in the lab's own words. A point event ends where it starts."""

    video: str
    coder: str
    name: str
    detail: str  # a glance's zone, or the behaviour if `name` is only that of a group
    start_s: float
    end_s: float
    position: str


class CodedSpan(NamedTuple):
    """An entry in gpuface's words."""

    clip: StoredClip
    coder: str  # "" if not named
    kind: str
    zone: str
    start_s: float
    end_s: float
    file: Path
    position: str

    @property
    def place(self) -> str:
        return f"{self.file}, {self.position}"


def open_coding(paths: Sequence[Path], other_columns: Sequence[str] = ()) -> list[Sheet | Path]:
    """Read each sheet, which is in any of the layouts or has some of `other_columns`. An ELAN file stays a path."""
    return [path if path.suffix.lower() == ".eaf" else _any_sheet(path, other_columns) for path in dict.fromkeys(paths)]


def path_of(file: Sheet | Path) -> Path:
    return file.path if isinstance(file, Sheet) else file


def read_coding(files: Sequence[Sheet | Path], results: ResultFolder, names: Mapping[str, str]) -> list[CodedSpan]:
    """The spans of what `open_coding` gave. `names` is the config's [coding] table."""
    names = {plain_name(name): meaning for name, meaning in names.items()}
    meaning_of = cache(partial(_meaning, names=names))
    clip_at = cache(partial(_clip_at, results=results))
    spans = []
    for file in files:
        path = path_of(file)
        for entry in _sheet_entries(file, names) if isinstance(file, Sheet) else _elan_entries(file, results):
            try:
                clip = clip_at(entry.video)
                if not entry.name:
                    raise GpufaceError("its kind is empty")
                if entry.end_s < entry.start_s:
                    raise GpufaceError(f"end_s is {entry.end_s:g} s, before start_s, which is {entry.start_s:g} s")
            except GpufaceError as error:
                raise GpufaceError(f"{path}, {entry.position}: {error}") from None
            kind, zone = meaning_of(entry.name, entry.detail)
            if kind:
                spans.append(CodedSpan(clip, entry.coder, kind, zone, entry.start_s, entry.end_s, path, entry.position))
    return spans


@lru_cache(4096)
def plain_name(text: str) -> str:
    """The same for "Centre stack", "centre-stack" and "centre_stack"."""
    words = re.split(r"[\s!-/:-@[-`{-~]+", unicodedata.normalize("NFKC", text).casefold())  # at ASCII's punctuation
    return "_".join(filter(None, words)) or text.strip()


def _meaning(name: str, detail: str, names: Mapping[str, str]) -> tuple[str, str]:
    """The kind and the zone. A name that means nothing to gpuface is a kind of the lab's own."""
    by_name, by_detail = _known_meaning(name, names), _known_meaning(detail, names)
    kind, zone = by_name or by_detail or (plain_name(name), "")
    if kind == EYES_OFF_ROAD and by_name:
        is_finer = by_detail and by_detail[0] in (EYES_OFF_ROAD, EYES_ON_ROAD, UNSEEN)
        kind, zone = by_detail if by_detail and is_finer else (kind, zone or plain_name(detail))
    if kind != EYES_OFF_ROAD:
        return kind, ""
    return (EYES_ON_ROAD, "") if zone in ROAD_ZONES else (kind, zone)  # coders often give the road as one more zone


def _known_meaning(text: str, names: Mapping[str, str]) -> tuple[str, str] | None:
    name = plain_name(text)
    if name in names:
        kind, _, zone = names[name].partition(":")
        return _meaning(kind, "", {})[0], plain_name(zone)
    if name.startswith(CODED_FOR):
        return CODED_FOR + _meaning(name.removeprefix(CODED_FOR), "", names)[0], ""
    kinds = (SYNONYMS.get(spelling, spelling) for spelling in (name, name.removesuffix("s")))
    return next(((kind, "") for kind in kinds if kind in KNOWN_KINDS), None)


def _clip_at(location: str, results: ResultFolder) -> StoredClip:
    """The clip of this name, or the one whose whole name ends this path on the coder's own computer."""
    try:
        return results.clip(location)
    except GpufaceError as error:
        unknown = error
    parts = PurePosixPath(location.replace("\\", "/")).parts
    for first in range(1, len(parts)):
        try:
            clip = results.clip("/".join(parts[first:]))
        except GpufaceError:
            continue
        own = PurePosixPath(clip.name).parts
        has_no_folder = parts[:-1] == ("/",)
        if (not has_no_folder and len(parts) - first < len(own)) or _is_another_video(parts, clip.source):
            raise OtherVideoError(f"{location[:200]!r} may not be {clip.name!r}, which was in another folder")
        return clip
    raise unknown


class OtherVideoError(GpufaceError):
    """A path has the file name of an analysed clip, but not its folder."""


def _is_another_video(parts: Sequence[str], source: Path) -> bool:
    """Judge by the nearest folders in which two paths differ: are they numbered alike, or do both hold such a file?"""
    for depth, (theirs, ours) in enumerate(zip(reversed(parts[:-1]), source.parents, strict=False)):
        if plain_name(theirs) != plain_name(ours.name):
            numbered_alike = len({re.sub(r"\d+", "0", plain_name(name)) for name in (theirs, ours.name)}) == 1
            beside = ours.parent.joinpath(*parts[-depth - 2 :])
            return numbered_alike or (beside.is_file() and beside.resolve() != source.resolve())
    return False


def clips_in(sheet: Sheet, results: ResultFolder) -> Iterator[StoredClip]:
    """The clip that each row names."""
    clip_named = cache(results.clip)
    for row, name in enumerate(sheet.with_rows().text("clip")):
        try:
            yield clip_named(name)
        except GpufaceError as error:
            raise sheet.error(row, str(error)) from None


def _any_sheet(path: Path, other_columns: Sequence[str]) -> Sheet:
    """A corrections file is refused."""
    rows = (row for reading in readings_of(path) for row in reading.first_rows[:MAX_TITLE_ROWS])
    cells = {column_name(cell) for row in rows for cell in row.cells}
    wanted = {*CODING_COLUMNS, *other_columns}
    known = [name for name in cells if name in wanted or name.endswith(DATAVYU_ONSET)]
    if not known:
        raise _unknown_layout(path)
    sheet = read_sheet(path, (), known)
    if "action" in sheet and "kind" in sheet:
        raise GpufaceError(
            f"{path} is a corrections file, which repeats gpuface's own events and so cannot judge them: "
            "code blind, with `gpuface sample` and `gpuface review --code`"
        )
    return sheet.with_rows()


def _unknown_layout(path: Path) -> GpufaceError:
    return GpufaceError(f"{path} is not from BORIS, Observer or Datavyu, and has no columns clip,kind,start_s,end_s")


def _sheet_entries(sheet: Sheet, names: Mapping[str, str]) -> Iterable[Entry]:
    if columns := [name.removesuffix(DATAVYU_ONSET) for name in sheet.columns if name.endswith(DATAVYU_ONSET)]:
        return [entry for column in columns for entry in _datavyu_cells(sheet, f"{column}.")]
    if not all(any(name in sheet for name in choices) for choices in (VIDEO_COLUMNS, NAME_COLUMNS)):
        raise _unknown_layout(sheet.path)
    if all(name in sheet for name in ("ordinal", "onset", "offset")):
        return _datavyu_cells(sheet, "")

    _check_one_clock(sheet)
    videos, coders, kinds = (_cells(sheet, choices) for choices in (VIDEO_COLUMNS, CODER_COLUMNS, NAME_COLUMNS))
    details = next(filter(any, (_cells(sheet, [name]) for name in DETAIL_COLUMNS)), [""] * len(sheet))
    is_drivers = _drivers_rows(sheet, names)
    return [
        Entry(videos[row], coders[row], kinds[row], details[row], start_s, end_s, f"line {sheet.lines[row]}")
        for row, start_s, end_s in _timed_rows(sheet)
        if is_drivers[row]
    ]


def _cells(sheet: Sheet, choices: Sequence[str]) -> list[str]:
    """Each row's first filled cell among these columns. BORIS writes None and NA for an empty one."""
    columns = [sheet.text(name) for name in choices if name in sheet] or [[""] * len(sheet)]
    return [next((cell for cell in row if cell not in ("", "None", "NA")), "") for row in zip(*columns, strict=True)]


def _timed_rows(sheet: Sheet) -> Iterator[tuple[int, float, float]]:
    """The row, start and end of each event."""
    steps = [plain_name(cell) for cell in _cells(sheet, ("event_type", "behavior_type", "status"))]
    end_column = next((name for name in ("end_s", "stop_s") if name in sheet), None)
    if "start_s" in sheet and end_column:
        starts, ends = sheet.times("start_s").tolist(), sheet.text(end_column)
        for row, (start_s, end) in enumerate(zip(starts, ends, strict=True)):
            yield row, start_s, start_s if steps[row] == "point" else sheet.time(row, end_column, end)
    elif "time_relative_sf" in sheet and "duration_sf" in sheet:  # The Observer
        times = zip(sheet.times("time_relative_sf").tolist(), sheet.times("duration_sf").tolist(), strict=True)
        for row, (start_s, duration_s) in enumerate(times):
            if steps[row] in ("state_start", "state_point", "point", ""):
                yield row, start_s, start_s + duration_s
    elif "time" in sheet and set(steps) <= {"start", "stop", "point"}:  # BORIS's tabular events
        yield from _paired_rows(sheet, steps)
    else:
        raise _unknown_layout(sheet.path)


def _paired_rows(sheet: Sheet, steps: list[str]) -> Iterator[tuple[int, float, float]]:
    times = sheet.times("time").tolist()
    parts = [_cells(sheet, choices) for choices in (VIDEO_COLUMNS, ("observation_id",))]
    parts += [list(map(plain_name, _cells(sheet, choices))) for choices in (("subject",), NAME_COLUMNS, DETAIL_COLUMNS)]
    started: dict[tuple[str, ...], int] = {}
    for row, behaviour in enumerate(zip(*parts, strict=True)):
        if steps[row] == "point":
            yield row, times[row], times[row]
        elif (steps[row] == "stop") != (behaviour in started):
            raise sheet.error(row, "each START needs a STOP after it")
        elif steps[row] == "start":
            started[behaviour] = row
        else:
            first = started.pop(behaviour)
            yield first, times[first], times[row]
    for row in started.values():
        raise sheet.error(row, "each START needs a STOP after it")


def _check_one_clock(sheet: Sheet) -> None:
    """BORIS's times are not the video's if an observation has an offset, or plays several files in turn."""
    if "observation_id" not in sheet or "clip" in sheet:
        return
    columns = (_cells(sheet, names) for names in (["observation_id"], VIDEO_COLUMNS, ["source"], ["time_offset_s"]))
    video_of: dict[str, str] = {}
    for row, (observation, video, sources, offset) in enumerate(zip(*columns, strict=True)):
        has_several = video_of.setdefault(observation, video) != video or re.search(r";(?! ?player #)", sources)
        if has_several or sheet.number(row, "the time offset", offset or "0"):
            raise sheet.error(row, "its times are not one video's: the observation has several, or a time offset")


def _drivers_rows(sheet: Sheet, names: Mapping[str, str]) -> list[bool]:
    """Where a video has several subjects, only the driver's rows count."""
    subjects = [plain_name(names.get(plain_name(cell), cell)) for cell in _cells(sheet, ("subject",))]
    if "kind" in sheet or DRIVER in subjects:
        return ["kind" in sheet or subject in (DRIVER, *NO_SUBJECT) for subject in subjects]
    subject_of: dict[str, str] = {}
    for row, (video, subject) in enumerate(zip(_cells(sheet, VIDEO_COLUMNS), subjects, strict=True)):
        if subject not in NO_SUBJECT and subject_of.setdefault(video, subject) != subject:
            raise sheet.error(row, f"the video has several subjects: map the driver's name to {DRIVER!r} in [coding]")
    return [True] * len(sheet)


def _datavyu_cells(sheet: Sheet, prefix: str) -> list[Entry]:
    """Datavyu's own export has `prefix` before each column's headings, and may repeat a cell on many rows."""
    if prefix + "offset" not in sheet:
        raise _unknown_layout(sheet.path)
    after_offset = list(sheet.columns)[list(sheet.columns).index(prefix + "offset") + 1 :]
    codes = [name for name in after_offset if name.startswith(prefix) and name not in (*CODING_COLUMNS, *CODER_COLUMNS)]
    codes = [name for name in codes if not name.endswith("ordinal")][:1]
    videos, coders, kinds, details = (
        _cells(sheet, choices) for choices in (VIDEO_COLUMNS, CODER_COLUMNS, NAME_COLUMNS, codes)
    )

    def seconds(row: int, name: str, cell: str) -> float:
        clock, _, milliseconds = cell.rpartition(":")  # 1700, or 00:00:01:700
        if cell.count(":") in (1, 2):
            return sheet.time(row, name, cell)
        return (sheet.time(row, name, clock) if clock else 0) + sheet.number(row, name, milliseconds) / 1000

    entries: dict[tuple[object, ...], Entry] = {}
    for row, (onset, offset) in enumerate(zip(*(sheet.text(prefix + end) for end in ("onset", "offset")), strict=True)):
        if onset:
            start_s = seconds(row, "onset", onset)
            end_s = seconds(row, "offset", offset) or start_s  # an offset that was never set is 0
            video = re.sub(r"\.opf$", "", videos[row] or sheet.path.stem)
            detail = re.sub(r"^<.*>$", "", details[row])  # an empty code shows its own name
            name = prefix[:-1] or kinds[row]
            entry = Entry(video, coders[row], name, detail, start_s, end_s, f"line {sheet.lines[row]}")
            entries.setdefault(entry[:-1], entry)
    return list(entries.values())


def _elan_entries(path: Path, results: ResultFolder) -> Iterator[Entry]:
    """A tier is named as "blink" or "blink@Anna". An annotation that refers to another takes that one's times."""
    check_size(path, path.stat().st_size)
    try:
        document = Eaf(str(path), suppress_version_warning=True)
    except Exception:  # pympi raises the base class, or whatever a missing part leads to
        raise GpufaceError(f"{path} cannot be read as an ELAN file: open it in ELAN and save it again") from None
    clip, offset_s = _linked_clip(document, path, results)

    timed = {key: value for aligned, *_ in document.tiers.values() for key, value in aligned.items()}
    parents = {key: value[0] for _, referring, *_ in document.tiers.values() for key, value in referring.items()}
    for tier, (aligned, referring, attributes, _) in document.tiers.items():
        name, _, coder = tier.partition("@")
        coder = coder.strip() or attributes.get("ANNOTATOR") or ""
        texts = {key: value[2] for key, value in aligned.items()} | {key: value[1] for key, value in referring.items()}
        for key, text in texts.items():
            for _ in document.tiers:  # a longer chain would be a loop
                key = parents.get(key, key)
            start_ms, end_ms = map(document.timeslots.get, timed.get(key, (None, None))[:2])
            if start_ms is not None and end_ms is not None:
                start_s, end_s = offset_s + start_ms / 1000, offset_s + end_ms / 1000
                position = f"tier {tier[:40]!r} at {start_ms / 1000:g} s"
                yield Entry(clip.name, coder, name, text.removesuffix("(corrected)"), start_s, end_s, position)
            elif _known_meaning(name, {}) or _known_meaning(text, {}):
                raise GpufaceError(f"{path}: an annotation in the tier {tier[:40]!r} has no times of its own")


def _linked_clip(document: Eaf, path: Path, results: ResultFolder) -> tuple[StoredClip, float]:
    """The analysed clip among the linked media, or else the file's namesake, with its time at ELAN's zero."""
    linked: dict[StoredClip, float] = {}
    doubts = []
    for media in document.get_linked_files():
        url, origin = (media.get("MEDIA_URL") or "").removeprefix("file:"), media.get("TIME_ORIGIN") or "0"
        if not origin.removeprefix("-").isdecimal():
            raise GpufaceError(f"{path}: the video's offset is {origin[:40]!r}, but must be in milliseconds")
        for location in dict.fromkeys([url, unquote(url)]):
            try:
                linked[_clip_at(re.sub(r"^/+", "/", location), results)] = int(origin) / 1000
                break
            except OtherVideoError as error:
                doubts.append(error)
            except GpufaceError:
                continue
    if len(linked) == 1:
        return next(iter(linked.items()))
    if doubts and not linked:
        raise GpufaceError(f"{path}: {printable(str(doubts[0]))}; if it is, link it from a folder of the same name")
    for location in (path.absolute().with_suffix("").as_posix(), path.stem):
        with suppress(GpufaceError):
            namesake = _clip_at(location, results)
            if namesake in linked or not linked:
                return namesake, linked.get(namesake, 0.0)
    problem = "several analysed clips" if linked else f"no clip of {results.path}, or to a name that several have"
    raise GpufaceError(f"{path} links to {problem}: name it after the clip that it codes, as trip.mp4.eaf")
