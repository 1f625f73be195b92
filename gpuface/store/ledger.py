"""The result folder as one run sees it: which clips need work, and how their new files replace the old."""

import logging
import os
from collections.abc import Container, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from gpuface.core.errors import GpufaceError, VideoError, printable
from gpuface.core.event_settings import EventSettings
from gpuface.core.files import Checksum, checksum
from gpuface.core.release import FORMAT_VERSION
from gpuface.store import layout
from gpuface.store.aside import aside, forget_aside, set_aside_replaced
from gpuface.store.clip import StoredClip
from gpuface.store.locks import BusyError
from gpuface.store.moves import follow_videos
from gpuface.store.place import Draft, Place
from gpuface.store.recipe import Drafted, Recipe, VideoIdentity, row_settings
from gpuface.store.status import DONE, FAILED, PARTIAL, UNFINISHED, Status, read_status
from gpuface.store.user_work import Holder, UserWork, gather_work

NOT_FINISHED = "not finished: its run was stopped, or is still at work"
MAX_COPIES_ASKED = 8  # for their corrections, which every merge writes to all of them

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Claim:
    """A clip that this run holds. Whatever results it has stay untouched until `Ledger.finish`."""

    source: VideoIdentity
    place: Place
    old: Status
    draft: Draft
    table: Path | None  # the stored frame table, if only the findings are to be made again
    work: UserWork
    settings: EventSettings
    was_set_aside: bool
    hold: ExitStack


class Ledger:
    def __init__(
        self, folder: Path, recipe: Recipe, sources: Sequence[VideoIdentity], all_paths: Container[str]
    ) -> None:
        self._folder = folder
        self._recipe = recipe
        self._catalogue, self.moved = follow_videos(folder, sources, all_paths)

    def is_finished(self, source: VideoIdentity) -> bool:
        try:
            return self._is_finished(source, *self._look_up(source))
        except (GpufaceError, OSError):
            return False  # `claim` raises it again

    def claim(self, source: VideoIdentity) -> Claim | None:
        """None if the clip is finished by now. Raises BusyError while another command holds it.

        Any other error means that the clip cannot be done, and is recorded where there is a place for it.
        """
        place, _ = self._look_up(source)
        with ExitStack() as hold:
            old = hold.enter_context(place.held())
            if self._look_up(source)[0] != place:  # another run has just given the name away
                raise BusyError
            if self._is_finished(source, place, old):
                return None
            if old is None or (old.source and not old.table):
                old = Status(UNFINISHED, NOT_FINISHED, source.path, source.stamp, outputs=old.outputs if old else {})
                place.write_status(old)
            try:
                claim = self._prepare(source, place, old)
            except GpufaceError as error:
                _record_failure(source, place, old, str(error))
                raise
            return replace(claim, hold=hold.pop_all())

    def finish(self, claim: Claim, drafted: Drafted) -> Status:
        """The claim is released unless this raises."""
        assert claim.source.stamp
        content_id, old = claim.source.stamp.sample_id, claim.old
        written = dict(drafted.checksums)
        dropped = set()
        if old.content_id not in (None, content_id):
            set_aside_replaced(StoredClip(claim.place, old))
            dropped.add(layout.CORRECTIONS)
        # Overlays, exports and a table in the other format stay for as long as they are true.
        if old.content_id != content_id or not self._has_same_method(old):
            dropped |= old.outputs.keys() - {layout.CORRECTIONS}
        if claim.work.corrections and not claim.work.own_file:
            from gpuface.store.corrections import write_corrections

            write_corrections(claim.draft.path(layout.CORRECTIONS), claim.work.corrections)
            written |= claim.draft.checksums([layout.CORRECTIONS])

        status = replace(
            self._describe_table(claim, drafted),
            later_failure="",
            config=self._recipe.config,
            given=claim.work.choices.given,
            pooled=claim.work.choices.pooled,
            corrections=written.get(layout.CORRECTIONS, claim.work.own_file),
        )
        status = claim.place.commit(status, claim.draft, written, sorted(dropped))
        if claim.was_set_aside:
            forget_aside(self._folder, content_id)
        claim.hold.close()
        return status

    def fail(self, claim: Claim, reason: str) -> None:
        with claim.hold:
            _record_failure(claim.source, claim.place, claim.place.status() or claim.old, reason)

    def _look_up(self, source: VideoIdentity) -> tuple[Place, Status | None]:
        """The name that the video has already, or else the first that no other video has."""
        content_id = source.stamp and source.stamp.sample_id
        known = sorted(
            self._catalogue.by_source[source.path],
            key=lambda entry: (entry.content_id != content_id, entry.name not in source.names),
        )
        for name in (*(entry.name for entry in known), *source.new_names):
            place = Place(self._folder, name)
            status = place.status()
            if status is None and name not in source.new_names:  # it was merged into another entry, or has moved
                continue
            if status is None or status.source in ("", source.path):
                break
            if not status.table and not os.path.lexists(status.source):
                break
        else:
            raise GpufaceError("every name that it could have in the output folder is taken")
        return place, status

    def _is_finished(self, source: VideoIdentity, place: Place, status: Status | None) -> bool:
        if status is None or status.later_failure or status.arriving or not self._has_table(source, place, status):
            return False
        return (
            status.config.get("events") == self._recipe.config["events"]
            and all(suffix in status.outputs and place.path(suffix).exists() for suffix in layout.FINDINGS)
            and _corrections_checksum(place) == status.corrections
            and not aside(self._folder, status.content_id or "").path(layout.STATUS).exists()
        )

    def _has_table(self, source: VideoIdentity, place: Place, status: Status) -> bool:
        """One that this run would write no differently."""
        if status.table != self._recipe.table or not (
            status.stamp and source.stamp and status.stamp[:3] == source.stamp[:3]
        ):
            return False
        for suffix in layout.table_files(self._recipe.table):
            size, _ = status.outputs.get(suffix) or (None, None)
            if not place.path(suffix).exists() or place.path(suffix).stat().st_size != size:
                return False
        return self._has_same_method(status)

    def _has_same_method(self, status: Status) -> bool:
        recipe = self._recipe
        return (
            status.format_version == FORMAT_VERSION
            and (status.model_hash, status.pose_model_hash) == (recipe.model_hash, recipe.pose_model_hash)
            and row_settings(status.config) == row_settings(recipe.config)
        )

    def _prepare(self, source: VideoIdentity, place: Place, old: Status) -> Claim:
        if source.stamp is None:
            raise VideoError(source.problem)
        if old.source:  # else the status is damaged, and cannot say which files are gpuface's
            wanted = (*layout.table_files(self._recipe.table), *layout.FINDINGS)
            place.check_free(suffix for suffix in wanted if suffix not in old.outputs)
        content_id = source.stamp.sample_id
        is_own = old.content_id in (None, content_id)  # else the files under this name are another recording's
        has_earlier_run = is_own and bool(old.table or not old.source)
        holders = [_holder(place, old)] if has_earlier_run else self._copies(content_id)
        kept = aside(self._folder, content_id)
        if kept_status := read_status(kept.path(layout.STATUS)):
            holders.append(Holder(kept_status, kept.path(layout.TRIP), kept.path(layout.CORRECTIONS)))
            log.info("%s: taking over the settings and corrections that were set aside", printable(place.name))
        work = gather_work(holders, place.path(layout.CORRECTIONS) if is_own else None, self._recipe)
        return Claim(
            source=source,
            place=place,
            old=old,
            draft=place.new_draft(),
            table=place.path(self._recipe.table) if self._has_table(source, place, old) else None,
            work=work,
            settings=work.choices.settings(self._recipe.config),
            was_set_aside=kept_status is not None,
            hold=ExitStack(),
        )

    def _copies(self, content_id: str) -> list[Holder]:
        holders = []
        for entry in self._catalogue.by_content[content_id][:MAX_COPIES_ASKED]:
            place = Place(self._folder, entry.name)
            status = place.status()
            if status and status.content_id == content_id:
                holders.append(_holder(place, status))
        return holders

    def _describe_table(self, claim: Claim, drafted: Drafted) -> Status:
        table, source, old = drafted.table, claim.source, claim.old
        if table is None:
            return old
        assert source.stamp
        content_id = source.stamp.sample_id
        return Status(
            status=PARTIAL if table.damage else DONE,
            reason=table.damage or "",
            source=source.path,
            stamp=source.stamp,
            is_copy=old.is_copy if old.content_id == content_id else bool(self._copies(content_id)),
            table=self._recipe.table,
            frames=table.frames,
            head_share=table.head_share,
            info=table.info,
            format_version=FORMAT_VERSION,
            model_hash=self._recipe.model_hash,
            pose_model_hash=self._recipe.pose_model_hash,
            fps=source.fps,
            outputs=old.outputs,
        )


def _holder(place: Place, status: Status) -> Holder:
    return Holder(status, place.current(status, layout.TRIP), place.current(status, layout.CORRECTIONS))


def _record_failure(source: VideoIdentity, place: Place, old: Status, reason: str) -> None:
    if not old.source:
        return  # a damaged status stays so, which lets the next run replace the files beside it
    if not old.table:
        place.write_status(replace(old, status=FAILED, reason=reason))
    elif source.stamp:  # results are no less true while their disk is away
        place.write_status(replace(old, later_failure=reason))


def _corrections_checksum(place: Place) -> Checksum | None:
    path = place.path(layout.CORRECTIONS)
    return checksum(path) if path.exists() else None
