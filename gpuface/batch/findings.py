"""The one route from a frame table, stored or just made, to its states, events and measures."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from gpuface.batch.tasks import Drafted, Job
from gpuface.behaviour.findings import RULES, WEAK_SAMPLE, Findings, find
from gpuface.behaviour.signals import NO_VIDEO, Video
from gpuface.behaviour.states import Event, States
from gpuface.behaviour.verdicts import Correction
from gpuface.core.activities import EMBEDDING, embeddings_by_row, without_embeddings
from gpuface.core.columns import Columns
from gpuface.core.event_settings import EventSettings
from gpuface.core.release import FORMAT_VERSION
from gpuface.store import layout
from gpuface.store.clip import StoredClip
from gpuface.store.clip_files import Draft
from gpuface.store.status import DONE, PARTIAL, Status
from gpuface.store.tables import read_provenance, read_signals, rounded, write_chunks, write_findings, write_table

ACTIVITY_MODEL = "activity_model_hash"  # a key of the provenance's `video`

log = logging.getLogger(__name__)


def find_in(
    columns: Columns, settings: EventSettings, corrections: Sequence[Correction] = (), video: Video = NO_VIDEO
) -> Findings:
    """Find the events of a table in memory, and its activities too if it has embeddings."""
    if EMBEDDING in columns:
        from gpuface.engine.activities import with_activity_scores

        columns = with_activity_scores(columns, settings, video)
    return find(columns, settings, corrections, video)


def findings_of(clip: StoredClip, corrections: Sequence[Correction] | None = None) -> Findings:
    """Find a stored clip's events afresh, with its own corrections unless others are given."""
    corrections = clip.corrections() if corrections is None else corrections
    return find_in(clip.signals(), clip.settings(), corrections, clip.info)


def states_of(clip: StoredClip) -> States:
    """The stored states, or fresh ones if there are none."""
    return clip.stored_states() or findings_of(clip).states


def states_and_events(clip: StoredClip) -> tuple[States, list[Event]]:
    """A pair that agrees: as stored, or found again if there are no states or the events were edited by hand."""
    if clip.is_intact(layout.EVENTS) and (states := clip.stored_states()):
        return states, clip.events()
    _say_found_again(clip.files.folder)
    findings = findings_of(clip)
    return findings.states, findings.events


def draft_results(
    job: Job, suffix: str, chunks: Iterable[Columns], provenance: dict[str, Any], damage: str | None
) -> Drafted:
    """Write all of a clip's files into its draft. `chunks` are its numbered rows, with or without embeddings."""
    looks: list[Columns] = []

    def rows() -> Iterator[Columns]:
        for chunk in chunks:
            if EMBEDDING in chunk:
                looked_at, embeddings = embeddings_by_row(chunk)
                looks.append({"time_s": chunk["time_s"][looked_at], EMBEDDING: embeddings})
            yield rounded(without_embeddings(chunk))

    table, info, embeddings = job.draft.path(suffix), provenance["video"], job.earlier_embeddings
    write_chunks(table, rows(), provenance)
    if looks:
        embeddings = job.draft.path(layout.EMBEDDINGS)
        write_table(embeddings, {name: np.concatenate([look[name] for look in looks]) for name in looks[0]}, provenance)
    elif embeddings:
        info = info | {ACTIVITY_MODEL: read_provenance(embeddings)["video"].get(ACTIVITY_MODEL)}

    signals = read_signals(table, embeddings)
    findings = find_in(signals, job.settings, job.corrections, info)
    write_findings(job.draft, findings, job.settings)
    has_head = signals["head_source"] > 0
    if "calibration_only" in signals:
        has_head = has_head[~signals["calibration_only"]]
    status = Status(
        status=PARTIAL if damage else DONE,
        reason=damage or "",
        source=job.video.path,
        stamp=job.video.stamp,
        content_id=job.video.read_content_id(),
        table=suffix,
        frames=len(signals["time_s"]),
        head_share=round(int(has_head.sum()) / max(len(has_head), 1), 4),
        info=info,
        spans=job.spans,
        format_version=FORMAT_VERSION,
        model_hash=provenance["model_hash"],
        pose_model_hash=provenance.get("pose_model_hash"),
        arithmetic=provenance.get("arithmetic", ""),
        fps=job.video.fps,
    )
    written = [*layout.table_files(suffix), *layout.FINDINGS, *([layout.EMBEDDINGS] if looks else [])]
    return Drafted(job.draft.checksums(written), RULES, status, WEAK_SAMPLE in findings.flags)


def draft_findings(
    draft: Draft, clip: StoredClip, settings: EventSettings, corrections: Sequence[Correction]
) -> Findings:
    """Write new findings into a draft, from the clip's stored table."""
    findings = find_in(clip.signals(), settings, corrections, clip.info)
    write_findings(draft, findings, settings)
    return findings


def draft_findings_again(job: Job) -> Drafted:
    assert job.earlier
    findings = draft_findings(job.draft, job.earlier, job.settings, job.corrections)
    return Drafted(job.draft.checksums(layout.FINDINGS), RULES, None, WEAK_SAMPLE in findings.flags)


@cache
def _say_found_again(folder: Path) -> None:
    """The cache makes this speak once for each folder."""
    log.warning(
        "Some events in %s are from gpuface 0.1 or were edited by hand, so they are found again by today's rules. "
        "summary.csv will agree after `gpuface events`",
        folder,
    )
