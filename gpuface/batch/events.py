"""`gpuface events`: events and measures again from stored frame tables, with clips calibrated alone or in pools."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, permutations
from pathlib import Path

from gpuface.batch.findings import draft_findings
from gpuface.batch.merging import Incoming, disagreement_count, disagreement_rows, read_incoming
from gpuface.behaviour.calibration import CALIBRATED_SETTINGS, Evidence, clip_evidence, pool
from gpuface.behaviour.findings import RULES, Findings
from gpuface.behaviour.verdicts import Correction
from gpuface.core.errors import GpufaceError, printable
from gpuface.core.event_settings import EventSettings
from gpuface.core.files import link_or_copy
from gpuface.core.progress import log_failure, on_all_cores
from gpuface.sheets.sheet import read_sheet, write_rows
from gpuface.store import layout
from gpuface.store.choices import Choices, Values, checked
from gpuface.store.clip import StoredClip, folder_choices, read_clips
from gpuface.store.clip_files import ClipFiles, names_in
from gpuface.store.corrections import combined, write_corrections
from gpuface.store.folder import ResultFolder
from gpuface.store.status import UNFINISHED, Status
from gpuface.store.summary import Index, is_as_written, write_folder_sheet
from gpuface.store.tables import read_signals

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Changes:
    """What the user named. All else stays as each clip has it."""

    given: Values
    reset: bool = False  # first forget what was given and pooled before
    pool: bool = False
    pool_level: int | None = None
    take_back: bool = False  # the corrections and settings of the videos that were at a clip's path before

    def applied_to(self, clip: StoredClip) -> Choices:
        earlier = Choices() if self.reset else clip.choices()
        given = earlier.given | self.given
        for predecessor in reversed(clip.predecessors()) if self.take_back else ():
            given = predecessor.choices().given | given
        return Choices(given, {} if self.pool else earlier.pooled)


@dataclass(frozen=True)
class EventsReport:
    results: ResultFolder  # the one that was written to
    names: list[str] | None  # of the clips that were updated; None for all
    clips: int
    failed: int
    merged: int
    left_out: int  # corrections of videos that are not in the folder
    disagreements: int


def update_events(
    folder: Path,
    changes: Changes,
    corrections: Sequence[Path] = (),
    names: Sequence[str] = (),
    output: Path | None = None,
) -> EventsReport:
    """With an `output`, `folder` is only read, and `output` becomes a result folder of its own."""
    checked(changes.given)
    results = ResultFolder(folder, to_update=True)
    if output and output.resolve() == folder.resolve():
        output = None
    if output and any(one.resolve().is_relative_to(other.resolve()) for one, other in permutations((folder, output))):
        raise GpufaceError(f"{output} and {folder} lie inside each other: choose another -o")
    layout.check_output(output or folder)
    first = next(results.each(names))
    incoming = read_incoming(corrections, results)
    taken_back = _set_aside_corrections(results, names) if changes.take_back else {}

    corrected = [next(read_clips(folder, [name]), None) or results.clip(name) for name in incoming.by_clip]
    corrected += [copy for content_id in taken_back for copy in results.with_content(content_id)]
    named = {clip.files.name: clip.content_id for clip in results.each(names)} if names else None
    copies = _unnamed_copies(corrected, named) if named else set()
    if corrections and not (named or output) and changes == Changes({}):
        named = {clip.files.name: clip.content_id for clip in corrected}  # a merge alone changes no other clip

    def clips(more: Iterable[str] = ()) -> Iterable[StoredClip]:
        return results.each() if named is None else read_clips(folder, [*named, *more])

    if "activities" in changes.given:
        _embed_wordings(changes, clips())
    pooled = _pooled_calibrations(folder, clips(), changes, incoming) if changes.pool else {}
    _record_for_folders(results, changes, names, output, first.config)
    reporting = {clip.content_id: clip.name for clip in reversed(corrected)}  # one clip speaks for a video's copies

    def update(clip: StoredClip) -> int:
        """Return the number of corrections that were merged."""
        choices = clip.choices() if clip.files.name in copies else changes.applied_to(clip)
        choices = replace(choices, pooled=pooled.get(clip.files.name, choices.pooled))
        merge = incoming.merge_into(clip)
        returned = [replace(row, clip=clip.name, video=clip.content_id) for row in taken_back.get(clip.content_id, [])]
        record = replace(clip.record, set_aside=[]) if clip.content_id in taken_back or output else clip.record
        rows = combined(merge.corrections, returned)
        if output is None:
            findings = _write(clip, clip.files, record, choices, rows, has_new_rows=bool(merge.added or returned))
        else:
            findings = _write_elsewhere(clip, ClipFiles(output, clip.files.name), record, choices, rows)
        return merge.report(findings.unmatched) if reporting.get(clip.content_id) == clip.name else 0

    def update_or_fail(listed: StoredClip) -> int | None:
        try:
            with listed.held() if output is None else nullcontext(listed) as clip:
                return update(clip)
        except GpufaceError as error:
            log_failure(listed.name, error)
            return None

    outcomes = list(on_all_cores(update_or_fail, clips(() if output else sorted(copies)), "events"))
    touched = None if named is None or output else [*named, *copies]
    (Index(output) if output else results.index).write_summary(touched)
    written = ResultFolder(output or folder)
    return EventsReport(
        results=written,
        names=touched,
        clips=len(outcomes),
        failed=outcomes.count(None),
        merged=sum(filter(None, outcomes)),
        left_out=incoming.left_out,
        disagreements=_write_disagreements(written, touched, after_merge=bool(corrections)),
    )


def _set_aside_corrections(results: ResultFolder, names: Sequence[str]) -> dict[str, list[Correction]]:
    """The corrections that the named clips take back, by content id."""
    if not names:
        raise GpufaceError("--take-back needs --clip, as only you can tell that a new video is the same recording")
    rows: dict[str, list[Correction]] = defaultdict(list)
    for clip in results.each(names):
        for predecessor in clip.predecessors():
            rows[clip.content_id] += predecessor.corrections()
    if not rows:
        raise GpufaceError("nothing to take back: no clip that --clip names has the flag corrections_set_aside")
    return rows


def _unnamed_copies(corrected: list[StoredClip], named: dict[str, str]) -> set[str]:
    """Corrections go to all copies of a video, even those that --clip does not name. `named` gives content ids."""
    content_ids = set(named.values())
    for clip in corrected:
        if clip.content_id not in content_ids:
            raise GpufaceError(f"the corrections name {clip.name!r}, which --clip leaves out")
    return {clip.files.name for clip in corrected} - named.keys()


def _embed_wordings(changes: Changes, clips: Iterable[StoredClip]) -> None:
    """Do it before the workers start, so that one process alone loads the model's text side."""
    from gpuface.activity.wordings import remember

    if clip := next((clip for clip in clips if clip.embeddings), None):
        remember(changes.applied_to(clip).settings(clip.config), clip.info["activity_model_hash"])
    elif changes.given["activities"]:
        log.warning("[activities] is not used, as no clip has embeddings: run with --activities first")


def _record_for_folders(
    results: ResultFolder, changes: Changes, names: Sequence[str], output: Path | None, config: Values
) -> None:
    """What is given for whole folders also holds for the clips that later runs add to them."""
    chosen = folder_choices(results.path)
    folders = [] if names else [""]
    for name in names:
        depth = len(Path(name.replace("\\", "/")).parts)
        folders += {"/".join(below.split("/")[:depth]) + "/" for below in results.below(name)}
    for folder in folders if changes.given or changes.reset else ():
        chosen = chosen.with_given(folder, changes.given, changes.reset, config)
    chosen.write(output or results.path)


# Pooling.


def _pooled_calibrations(
    folder: Path, clips: Iterable[StoredClip], changes: Changes, incoming: Incoming
) -> dict[str, Values]:
    """By clip name. Clips are pooled if their first `pool_level` folders are the same; with no level, all of them."""

    def evidence_of(clip: StoredClip) -> tuple[str, Evidence, EventSettings] | None:
        with suppress(GpufaceError):  # its events fail in the same way, and say why
            settings, rows = changes.applied_to(clip).settings(clip.config), incoming.merge_into(clip).corrections
            return clip.files.name, clip_evidence(read_signals(clip.table), settings, rows, clip.info), settings
        return None

    pool_of = _pools([clip.files.name for clip in clips], changes.pool_level)
    found = filter(None, on_all_cores(evidence_of, read_clips(folder, pool_of), "pooling"))
    calibrations: dict[str, Values] = {}
    for pool_name, group in groupby(found, lambda one: pool_of[one[0]]):
        members, evidence, settings = zip(*group, strict=True)
        pooled = pool(dict(zip(members, evidence, strict=True)), _in_common(settings))
        for name, reason in pooled.left_out.items():
            log.warning("%s", printable(f"{name} is left out of the pool of {pool_name or 'the top folder'}: {reason}"))
        calibrations |= {name: pooled.calibration for name in members if name not in pooled.left_out}
    return calibrations


def _pools(names: list[str], level: int | None) -> dict[str, str]:
    """The pool of each clip that is not alone in its own, pool by pool."""
    pools = defaultdict(list)
    for name in names:
        pools["/".join(name.split("/")[:-1][:level])].append(name)
    if len(pools) == len(names) > 1:
        advice = "--pool 1 takes each top folder as one vehicle and driver, and --pool 0 all clips"
        raise GpufaceError(f"nothing to pool: each clip, such as {names[0]!r}, is alone in its folder. {advice}")
    for members in pools.values():
        if len(members) == 1:
            log.warning("%s is alone in its folder, and is not pooled", printable(members[0]))
    return {name: folder for folder, members in pools.items() if len(members) > 1 for name in members}


def _in_common(settings: Sequence[EventSettings]) -> EventSettings:
    """A calibration that was given for some of the clips is not the others'."""
    differing = [name for name in CALIBRATED_SETTINGS if len({getattr(one, name) for one in settings}) > 1]
    return settings[0].model_copy(update=dict.fromkeys(differing))


# Writing.


def _write_elsewhere(
    clip: StoredClip, files: ClipFiles, record: Status, choices: Choices, corrections: list[Correction]
) -> Findings:
    """Write a clip into another result folder, and keep the corrections that it has there."""
    if files.is_in_other_results():
        raise GpufaceError(f"its place in {files.folder} lies inside another result folder")
    with files.held() as old:
        there = StoredClip(files, old or Status(UNFINISHED))
        if there.has_results and there.content_id not in (clip.content_id, *clip.former_ids):
            raise GpufaceError(f"{files.folder} holds another video's results under this name")
        corrections = combined(there.corrections() if old else [], corrections)
        outputs = there.record.outputs
        stale = set() if there.table_id == clip.table_id else outputs.keys() - {layout.CORRECTIONS}
        return _write(clip, files, replace(record, outputs=outputs), choices, corrections, bool(corrections), stale)


def _write(
    clip: StoredClip,
    files: ClipFiles,
    record: Status,
    choices: Choices,
    corrections: list[Correction],
    has_new_rows: bool,
    dropped: Iterable[str] = (),
) -> Findings:
    """Find the clip's events, and commit them to `files`. If those are in another folder, its tables go there too."""
    assert record.table
    draft = files.new_draft()
    findings = draft_findings(draft, clip, choices.settings(clip.config), corrections)
    if has_new_rows:
        write_corrections(draft.path(layout.CORRECTIONS), corrections)
    for suffix in () if files == clip.files else (*layout.table_files(record.table), layout.EMBEDDINGS):
        if clip.path(suffix).exists():
            link_or_copy(clip.path(suffix), draft.path(suffix))
    written = draft.checksums(sorted(f".{path.name}" for path in draft.folder.iterdir()))
    applied = written.get(layout.CORRECTIONS) or files.checksum(layout.CORRECTIONS)
    record = replace(record, rules=RULES, given=choices.given, pooled=choices.pooled, corrections=applied)
    files.commit(record, draft, written, dropped)
    return findings


def _write_disagreements(results: ResultFolder, touched: list[str] | None, after_merge: bool) -> int:
    """Only the clips that were touched, and those in the list so far, can have any."""
    if touched is not None and is_as_written(results.path, layout.DISAGREEMENTS):
        listed = read_sheet(results.disagreements_path, ["clip"]).text("clip")
        names: Iterable[str] = sorted({*touched, *listed}, key=lambda name: (name.split("/")[:-1], name))
    else:
        names = names_in(results.path, layout.CORRECTIONS)
    one_of_each_video: dict[str, StoredClip] = {}
    for clip in read_clips(results.path, names):
        if clip.has_results and disagreement_rows([clip])[1:]:
            one_of_each_video.setdefault(clip.content_id, clip)
    rows = disagreement_rows(one_of_each_video.values())
    count = disagreement_count(rows)
    if count or after_merge or results.disagreements_path.exists():
        write_folder_sheet(results.path, layout.DISAGREEMENTS, partial(write_rows, rows=rows))
    return count
