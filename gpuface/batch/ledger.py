"""The result folder as one run sees it: which clips need work, and how their new files replace the old."""

import logging
from collections import defaultdict
from collections.abc import Container, Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gpuface.batch.moves import Catalogue, set_aside_replaced
from gpuface.batch.tasks import Drafted, Job, Recipe, TableFacts
from gpuface.core.errors import GpufaceError, VideoError, printable
from gpuface.core.files import Checksum, checksum
from gpuface.core.identity import Spans, VideoIdentity
from gpuface.core.release import FORMAT_VERSION
from gpuface.store import layout
from gpuface.store.choices import Choices, FolderChoices, Values, event_values
from gpuface.store.clip import StoredClip, folder_choices, read_clips
from gpuface.store.clip_files import BusyError, ClipFiles
from gpuface.store.status import DONE, FAILED, PARTIAL, UNFINISHED, Status, row_settings

NOT_FINISHED = "not finished: its run was stopped, or is still at work"
MIN_GAP_S = 2.0  # spans that lie closer are analysed as one
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Claim:
    """A clip that this run holds. Whatever results it has stay untouched until `Ledger.finish`."""

    video: VideoIdentity
    files: ClipFiles
    old: Status
    job: Job
    needs_table: bool  # else only its findings are made again
    is_own: bool  # else the results under this name are another video's
    is_copy: bool
    choices: Choices
    corrections_file: Checksum | None  # of the clip's own, if that holds all of the job's corrections
    taken_back: list[StoredClip]  # results set aside, whose choices and corrections the job has
    hold: ExitStack


class Ledger:
    def __init__(self, folder: Path, recipe: Recipe, all_paths: Container[str]) -> None:
        self._folder, self._recipe = folder, recipe
        self._choices = self._renew_folder_choices()
        self.catalogue = Catalogue(folder, all_paths)

    def unfinished(self, videos: Iterable[VideoIdentity]) -> list[VideoIdentity]:
        """Let results follow these videos, and return those that still need work."""
        by_samples = defaultdict(list)
        for video in videos:
            if not self._is_finished(video):
                by_samples[video.stamp and video.stamp.sample_id].append(video)
        changed = self.catalogue.follow(by_samples.values())
        videos = (video for group in by_samples.values() for video in group)
        return [video for video in videos if not (video.path in changed and self._is_finished(video))]

    def claim(self, video: VideoIdentity) -> Claim | None:
        """Return None if the clip is finished by now. Raise BusyError while another command holds it.

        Any other error means that the clip cannot be done, and is recorded where there is a place for it.
        """
        if video.stamp and (now := video.restamped()).stamp != video.stamp:
            video = now
            self.catalogue.follow([[video]])
        files = self.catalogue.files_for(video)
        self.catalogue.touched.add(files.name)
        with ExitStack() as hold:
            old = hold.enter_context(files.held())
            if self.catalogue.files_for(video) != files:  # another run has just given the name away
                raise BusyError
            if self._is_finished(video):
                return None
            if old is None or (old.source and not old.table):
                old = Status(UNFINISHED, NOT_FINISHED, video.path, video.stamp, outputs=old.outputs if old else {})
                files.write_status(old)
            try:
                claim = self._prepare(video, StoredClip(files, old))
            except GpufaceError as error:
                _record_failure(video, files, old, str(error))
                raise
            return replace(claim, hold=hold.pop_all())

    def finish(self, claim: Claim, drafted: Drafted) -> Status:
        """Put the drafted files in place. The claim is released unless this raises."""
        files, job, status = claim.files, claim.job, claim.old
        written, dropped = dict(drafted.checksums), set()
        if job.corrections and not claim.corrections_file:
            from gpuface.store.corrections import write_corrections

            write_corrections(job.draft.path(layout.CORRECTIONS), job.corrections)
            written |= job.draft.checksums([layout.CORRECTIONS])
        if drafted.table:
            assert claim.video.stamp
            if not claim.video.stamp.is_unchanged(claim.video.restamped().stamp):
                raise VideoError("it changed while it was being analysed: run it again")
            status = self._describe(claim, drafted.table)
            if not claim.is_own:
                aside = set_aside_replaced(files, claim.old)
                status = replace(status, outputs={}, set_aside=[*status.set_aside, aside.name])
            elif not job.earlier_table or status.spans != claim.old.spans:  # else exports stay true
                dropped = status.outputs.keys() - {layout.CORRECTIONS, job.earlier_embeddings and layout.EMBEDDINGS}
        status = replace(
            status,
            later_failure="",
            config=self._recipe.config,
            rules=drafted.rules,
            given=claim.choices.given,
            pooled=claim.choices.pooled,
            corrections=written.get(layout.CORRECTIONS, claim.corrections_file),
        )
        status = files.commit(status, job.draft, written, dropped)
        for clip in claim.taken_back:
            with suppress(BusyError), clip.files.held() as record:
                if record == clip.record:
                    clip.files.remove(record)
        claim.hold.close()
        if files.name not in claim.video.names:  # it replaced a video that was named from a lower folder
            self.catalogue.follow([[claim.video]])
        return status

    def fail(self, claim: Claim, reason: str) -> None:
        with claim.hold:
            if status := claim.files.status():
                _record_failure(claim.video, claim.files, status, reason)

    def write_summary(self) -> None:
        self.catalogue.index.write_summary(self.catalogue.touched)

    def _renew_folder_choices(self) -> FolderChoices:
        before = folder_choices(self._folder)
        given = {folder: _still_given(values, before.config, self._recipe) for folder, values in before.given.items()}
        now = FolderChoices(given, self._recipe.config)
        if given and now != before:
            (self._folder / layout.INDEX).unlink(missing_ok=True)  # which clips have settings of their own may change
            now.write(self._folder)
        return now

    # Which clips need work.

    def _is_finished(self, video: VideoIdentity) -> bool:
        with suppress(GpufaceError, OSError):  # `claim` raises it again
            clips = self.catalogue.at_path(video)
            # Another run may have finished it since the catalogue was made.
            clips = clips or list(read_clips(self._folder, [self.catalogue.files_for(video).name]))
            if len(clips) != 1:
                return False
            files, status = clips[0].files, clips[0].record
            self.catalogue.touched.add(files.name)
            corrections = files.path(layout.CORRECTIONS)
            return (
                files.name in video.names
                and bool(status.stamp and status.stamp.is_unchanged(video.stamp))
                and not (status.later_failure or status.arriving)
                and self._has_table(video, clips[0])
                and (status.rules, status.config["events"]) == (_rules(), self._recipe.config["events"])
                and all(suffix in status.outputs and files.path(suffix).exists() for suffix in layout.FINDINGS)
                and (checksum(corrections) if corrections.exists() else None) == status.corrections
                and not self.catalogue.set_aside_for(video)
            )
        return False

    def _has_table(self, video: VideoIdentity, clip: StoredClip) -> bool:
        """Whether the clip, which is this video's, has all the rows and embeddings that the run asks for."""
        status, recipe = clip.record, self._recipe
        return (
            status.table == recipe.table
            and self._has_same_method(clip)
            and status.spans == _joined(status.spans, video.spans)
            and recipe.activity_model in (None, clip.embeddings and status.activity_model)
        )

    def _has_same_method(self, clip: StoredClip) -> bool:
        """Whether it has a whole table, whose rows this run would make no differently."""
        status, recipe = clip.record, self._recipe
        if not status.table or status.format_version != FORMAT_VERSION:
            return False
        for suffix in layout.table_files(status.table):
            size, _ = status.outputs.get(suffix) or (None, None)
            if not clip.path(suffix).exists() or clip.path(suffix).stat().st_size != size:
                return False
        has_same_models = (status.model_hash, status.pose_model_hash) == (recipe.model_hash, recipe.pose_model_hash)
        return has_same_models and row_settings(status.config) == row_settings(recipe.config)

    # What a clip's new results inherit.

    def _prepare(self, video: VideoIdentity, clip: StoredClip) -> Claim:
        if video.stamp is None:
            raise VideoError(video.problem)
        old, recipe = clip.record, self._recipe
        if old.source:  # else the status is damaged, and cannot say which files are gpuface's
            wanted = (*layout.table_files(recipe.table), *layout.FINDINGS, layout.EMBEDDINGS)
            clip.files.check_free(suffix for suffix in wanted if suffix not in old.outputs)
        has_own_results = clip.has_results and old.is_of(video)
        is_own = has_own_results or not clip.has_results
        copies = [] if has_own_results else self.catalogue.copies(video)
        taken_back = self.catalogue.set_aside_for(video)
        if taken_back:
            log.info("%s: taking back the settings and corrections that were set aside", printable(clip.name))
        priors = [*[clip] * is_own, *copies, *taken_back]

        choices = next(filter(Choices().__ne__, map(StoredClip.choices, priors)), Choices())
        if choices.given:
            config = next(prior.config for prior in priors if prior.choices() == choices)
            choices = replace(choices, given=_still_given(choices.given, config, recipe))
        if not has_own_results:
            choices = replace(choices, given=self._choices.for_clip(clip.name) | choices.given)

        corrected = [prior for prior in priors if prior.path(layout.CORRECTIONS).exists()]
        corrections = clip.corrections() if corrected == [clip] else []
        if corrected and corrected != [clip]:
            from gpuface.store.corrections import combined

            corrections = combined(*(prior.corrections() for prior in corrected))

        has_same_driver = has_own_results and _driver_settings(old.config) == _driver_settings(recipe.config)
        job = Job(
            name=clip.files.name,
            source=Path(video.path),
            fps=video.fps,
            draft=clip.files.new_draft(),
            settings=choices.settings(recipe.config),
            corrections=corrections,
            segments=tuple(Path(video.path, name) for name in video.segments),
            spans=_joined(old.spans if has_own_results else [], video.spans),
            earlier_table=clip.table if has_own_results and self._has_same_method(clip) else None,
            earlier_embeddings=clip.embeddings if has_same_driver else None,
            earlier_info=old.info,
        )
        return Claim(
            video=video,
            files=clip.files,
            old=old,
            job=job,
            needs_table=not (has_own_results and self._has_table(video, clip)),
            is_own=is_own,
            is_copy=old.is_copy if has_own_results else bool(copies),
            choices=choices,
            corrections_file=checksum(clip.path(layout.CORRECTIONS)) if corrected == [clip] else None,
            taken_back=taken_back,
            hold=ExitStack(),
        )

    def _describe(self, claim: Claim, table: TableFacts) -> Status:
        recipe, old = self._recipe, claim.old
        spans = claim.job.spans if table.info.get("spans") is not None else None
        set_aside = old.set_aside
        if old.format_version != FORMAT_VERSION:  # an older release, or a killed run, may have left no record of them
            taken_back = [clip.files.name for clip in claim.taken_back]
            set_aside = [name for name in self.catalogue.set_aside_from[claim.video.path] if name not in taken_back]
        keeps_all_embeddings = claim.job.earlier_embeddings and spans == old.spans
        return Status(
            status=PARTIAL if table.damage else DONE,
            reason=table.damage or "",
            source=claim.video.path,
            stamp=claim.video.stamp,
            content_id=table.content_id,
            is_copy=claim.is_copy,
            set_aside=set_aside,
            table=recipe.table,
            frames=table.frames,
            head_share=table.head_share,
            info=table.info,
            spans=spans,
            format_version=FORMAT_VERSION,
            model_hash=recipe.model_hash,
            pose_model_hash=recipe.pose_model_hash,
            activity_model=recipe.activity_model or (old.activity_model if keeps_all_embeddings else None),
            arithmetic=table.arithmetic,
            fps=claim.video.fps,
            outputs=old.outputs,
        )


def _record_failure(video: VideoIdentity, files: ClipFiles, old: Status, reason: str) -> None:
    if not old.source:
        return  # a damaged status stays so, which lets the next run replace the files beside it
    if not old.table:
        files.write_status(replace(old, status=FAILED, reason=reason))
    elif video.stamp:  # results are no less true while their disk is away
        files.write_status(replace(old, later_failure=reason))


def _rules() -> str:
    from gpuface.behaviour.findings import RULES  # a first run needs none of that package here

    return RULES


def _still_given(given: Values, earlier_config: Values, recipe: Recipe) -> Values:
    """A setting that a run's config names, with another value than the run before, is the user's latest word."""
    before, now = event_values(earlier_config), recipe.config["events"]
    renewed = {name for name in recipe.named_settings if before[name] != now[name]}
    return {name: value for name, value in given.items() if name not in renewed}


def _joined(held: Spans, wanted: Spans) -> Spans:
    """The time that either covers, so that results never shrink."""
    if held is None or wanted is None:
        return None
    joined: list[list[float]] = []
    for start_s, end_s in sorted(map(tuple, (*held, *wanted))):
        if joined and start_s < joined[-1][1] + MIN_GAP_S:
            joined[-1][1] = max(joined[-1][1], end_s)
        else:
            joined.append([start_s, end_s])
    return joined


def _driver_settings(config: dict[str, Any]) -> tuple[Any, ...]:
    """Those that say who is looked at. Embeddings outlast a change to any other."""
    return config["view"], config["head"]["side"], config["head"]["region"]
