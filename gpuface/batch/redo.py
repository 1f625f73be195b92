"""`gpuface events`: events and measures again from stored frame tables, with clips calibrated alone or in pools."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from gpuface.batch.merging import disagreement_count, disagreement_rows, read_incoming
from gpuface.behaviour.findings import Findings
from gpuface.behaviour.pooling import CALIBRATED_SETTINGS, clip_evidence, pool
from gpuface.behaviour.verdicts import Correction
from gpuface.core.errors import GpufaceError, printable
from gpuface.core.event_settings import EventSettings
from gpuface.core.files import checksum, link_or_copy
from gpuface.store import layout
from gpuface.store.choices import Choices, Values, checked
from gpuface.store.clip import StoredClip
from gpuface.store.corrections import combined, write_corrections
from gpuface.store.findings import draft_findings, read_signals
from gpuface.store.folder import ResultFolder
from gpuface.store.place import Draft, Place
from gpuface.store.progress import for_each, progress
from gpuface.store.status import Status
from gpuface.store.summary import check_summary, write_folder_sheet, write_summary

log = logging.getLogger(__name__)


def pooled_calibrations(
    clips: Sequence[StoredClip],
    level: int | None,
    settings_of: Callable[[StoredClip], EventSettings],
    corrections_of: Callable[[StoredClip], list[Correction]],
) -> dict[str, Values]:
    """By clip name. Clips are pooled if their first `level` folders are the same; with no level, all of them."""
    calibrations: dict[str, Values] = {}
    for folder, group in progress(list(_groups(clips, level).items()), "pooling"):
        evidence, settings = {}, []
        for clip in group:
            with suppress(GpufaceError):  # its events fail in the same way, and say why
                own = settings_of(clip)
                evidence[clip.name] = clip_evidence(read_signals(clip.table), own, corrections_of(clip))
                settings.append(own)
        if not evidence:
            continue
        pooled = pool(evidence, _in_common(settings))
        for name, reason in pooled.left_out.items():
            log.warning("%s", printable(f"{name} is left out of the pool of {folder or 'the top folder'}: {reason}"))
        calibrations |= {name: pooled.calibration for name in evidence if name not in pooled.left_out}
    return calibrations


def _groups(clips: Sequence[StoredClip], level: int | None) -> dict[str, list[StoredClip]]:
    """By folder, without those that hold one clip."""
    by_folder = defaultdict(list)
    for clip in clips:
        folders = PurePosixPath(clip.name).parent.parts
        by_folder["/".join(folders[:level])].append(clip)
    groups = {folder: group for folder, group in by_folder.items() if len(group) > 1}
    if not groups and len(clips) > 1:
        advice = "--pool 1 takes each top folder as one vehicle and driver, and --pool 0 all clips"
        raise GpufaceError(f"nothing to pool: each clip, such as {clips[0].name!r}, is alone in its folder. {advice}")
    for group in by_folder.values():
        if len(group) == 1:
            log.warning("%s is alone in its folder, and is not pooled", printable(group[0].name))
    return groups


def _in_common(settings: list[EventSettings]) -> EventSettings:
    """A calibration that was given for some of the clips is not the others'."""
    differing = [name for name in CALIBRATED_SETTINGS if len({getattr(one, name) for one in settings}) > 1]
    return settings[0].model_copy(update=dict.fromkeys(differing))


@dataclass(frozen=True)
class Changes:
    """What the user named. All else stays as each clip has it."""

    given: Values
    reset: bool = False  # first forget what was given and pooled before
    pool: bool = False
    pool_level: int | None = None

    def applied_to(self, clip: StoredClip) -> Choices:
        earlier = Choices() if self.reset else clip.choices()
        return Choices(earlier.given | self.given, {} if self.pool else earlier.pooled)


@dataclass(frozen=True)
class Redone:
    results: ResultFolder  # the one that was written to
    clips: int
    failed: int
    merged: int
    left_out: int  # corrections of videos that are not in the folder
    disagreements: int


def redo_events(
    folder: Path,
    changes: Changes,
    corrections: Sequence[Path] = (),
    names: Sequence[str] = (),
    output: Path | None = None,
) -> Redone:
    """With an `output`, `folder` is only read, and `output` becomes a result folder of its own."""
    checked(changes.given)
    results = ResultFolder(folder)
    output = _checked_output(folder, output)
    clips = results.analysed(names)
    incoming = read_incoming(corrections, results)
    copies = _unnamed_copies(results, clips, incoming.by_clip.keys() - {clip.name for clip in clips})

    def corrections_of(clip: StoredClip) -> list[Correction]:
        return incoming.merge_into(clip).corrections

    pooled: dict[str, Values] = {}
    if changes.pool:
        pooled = pooled_calibrations(
            clips, changes.pool_level, lambda clip: changes.applied_to(clip).settings(clip.config), corrections_of
        )
    merged_by_video: dict[str, int] = {}

    def redo(listed: StoredClip) -> None:
        with listed.held() if output is None else nullcontext(listed) as clip:
            choices = clip.choices() if listed in copies else changes.applied_to(clip)
            if changes.pool and listed not in copies:
                choices = replace(choices, pooled=pooled.get(clip.name, {}))
            merge = incoming.merge_into(clip)
            if output is None:
                findings = _rewrite(clip, choices, merge.corrections, corrections_changed=bool(merge.added))
            else:
                findings = _write_elsewhere(clip, Place(output, clip.place.name), choices, merge.corrections)
        if clip.content_id not in merged_by_video:
            merged_by_video[clip.content_id] = merge.report(findings.unmatched)

    all_clips = clips if output else clips + copies
    failed = for_each(all_clips, "events", redo)
    write_summary(output or folder)
    written = ResultFolder(output or folder)
    disagreements = _write_disagreements(written, after_merge=bool(corrections))
    return Redone(written, len(all_clips), failed, sum(merged_by_video.values()), incoming.left_out, disagreements)


def _checked_output(folder: Path, output: Path | None) -> Path | None:
    """None for the folder itself."""
    if output is None or output.resolve() == folder.resolve():
        check_summary(folder)
        return None
    if output.resolve().is_relative_to(folder.resolve()) or folder.resolve().is_relative_to(output.resolve()):
        raise GpufaceError(
            f"{output} and {folder} lie inside each other, so clips would count twice: choose another -o"
        )
    if output.exists() and not output.is_dir():
        raise GpufaceError(f"the output {output} is a file, but must be a folder")
    check_summary(output)
    return output


def _unnamed_copies(results: ResultFolder, clips: list[StoredClip], corrected_too: set[str]) -> list[StoredClip]:
    """Corrections go to all copies of a video, even those that --clip does not name."""
    videos = {clip.content_id for clip in clips}
    others = [results.clip(name) for name in sorted(corrected_too)]
    for other in others:
        if other.content_id not in videos:
            raise GpufaceError(f"the corrections name {other.name!r}, which --clip leaves out")
    return others


def _rewrite(clip: StoredClip, choices: Choices, corrections: list[Correction], corrections_changed: bool) -> Findings:
    draft = clip.place.new_draft()
    findings = draft_findings(draft, read_signals(clip.table), choices.settings(clip.config), corrections)
    if corrections_changed:
        write_corrections(draft.path(layout.CORRECTIONS), corrections)
    _commit(clip.place, clip.record, draft, choices)
    return findings


def _write_elsewhere(clip: StoredClip, place: Place, choices: Choices, corrections: list[Correction]) -> Findings:
    """The frame table is shared by a hard link where the disk allows it."""
    assert clip.record.table
    with place.held() as record:
        there = StoredClip(place, record) if record else None
        if there and there.has_results and there.content_id != clip.content_id:
            raise GpufaceError(f"{place.folder} holds another video's results under this name")
        corrections = combined(there.corrections() if there else [], corrections)
        draft = place.new_draft()
        findings = draft_findings(draft, read_signals(clip.table), choices.settings(clip.config), corrections)
        if corrections:
            write_corrections(draft.path(layout.CORRECTIONS), corrections)
        for suffix in filter(lambda suffix: clip.path(suffix).exists(), layout.table_files(clip.record.table)):
            link_or_copy(clip.path(suffix), draft.path(suffix))
        outputs = record.outputs if record else {}
        stale = [] if there and there.table_id == clip.table_id else outputs.keys() - {layout.CORRECTIONS}
        _commit(place, replace(clip.record, outputs=outputs), draft, choices, sorted(stale))
    return findings


def _commit(place: Place, record: Status, draft: Draft, choices: Choices, dropped: Sequence[str] = ()) -> None:
    """Of all the files in the draft."""
    written = draft.checksums(sorted(f".{path.name}" for path in draft.folder.iterdir()))
    own = place.path(layout.CORRECTIONS)
    applied = written.get(layout.CORRECTIONS) or (checksum(own) if own.exists() else None)
    record = replace(record, given=choices.given, pooled=choices.pooled, corrections=applied)
    place.commit(record, draft, written, dropped)


def _write_disagreements(results: ResultFolder, after_merge: bool) -> int:
    one_of_each_video = {clip.content_id: clip for clip in reversed(results.clips) if clip.has_results}
    rows = disagreement_rows(reversed(one_of_each_video.values()))
    count = disagreement_count(rows)
    if count or after_merge or results.disagreements_path.exists():
        write_folder_sheet(results.path, layout.DISAGREEMENTS, rows)
    return count
