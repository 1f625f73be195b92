"""Which of a run's clips need work, what their new results inherit, and how those replace the old.

A run claims a clip, has a worker fill its draft, and then finishes or fails it.
"""

import logging
from collections import defaultdict
from collections.abc import Container, Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from gpuface.batch.matching import Matcher, set_aside_replaced
from gpuface.batch.tasks import Drafted, Job, Setup
from gpuface.core.errors import GpufaceError, VideoError, printable
from gpuface.core.files import Checksum, checksum
from gpuface.core.identity import Spans, VideoIdentity
from gpuface.core.release import FORMAT_VERSION
from gpuface.store import layout
from gpuface.store.choices import Choices, FolderChoices, Values, event_values
from gpuface.store.clip import StoredClip, folder_choices, read_clips
from gpuface.store.clip_files import BusyError, ClipFiles, Draft
from gpuface.store.status import FAILED, UNFINISHED, Status, row_settings

if TYPE_CHECKING:
    from gpuface.behaviour.verdicts import Correction

NOT_FINISHED = "not finished: its run was stopped, or is still at work"
MIN_GAP_S = 2.0  # spans that lie closer are analysed as one

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Claim:
    """A clip that this run has locked. Whatever results it has stay untouched until `Claims.finish`."""

    job: Job
    clip: StoredClip  # what is under its name so far
    needs_table: bool  # else only its findings are made again
    displaces: bool  # the results under this name are another video's
    is_copy: bool
    choices: Choices
    corrections_file: Checksum | None  # of the file that holds the job's corrections
    taken_back: list[StoredClip]  # results set aside, whose choices and corrections the job has
    hold: ExitStack  # closing it releases the lock


class Claims:
    """One run's dealings with its result folder. `all_paths` are those of its videos, other shards' included."""

    def __init__(self, folder: Path, setup: Setup, all_paths: Container[str]) -> None:
        self._folder, self._setup = folder, setup
        self._config = setup.config.model_dump(mode="json")
        self._folder_choices = self._renew_folder_choices()
        self.matcher = Matcher(folder, all_paths)

    def unfinished(self, videos: Iterable[VideoIdentity]) -> list[VideoIdentity]:
        """Let results follow these videos, and return those that still need work."""
        by_samples = defaultdict(list)
        for video in videos:
            if not self._is_finished(video):
                by_samples[video.stamp and video.stamp.sample_id].append(video)
        changed = self.matcher.follow(by_samples.values())
        videos = (video for group in by_samples.values() for video in group)
        return [video for video in videos if not (video.path in changed and self._is_finished(video))]

    def claim(self, video: VideoIdentity) -> Claim | None:
        """Return None if the clip is finished by now. Raise BusyError while another command holds it.

        Any other error means that the clip cannot be done, and is recorded where there is a place for it.
        """
        if video.stamp and (now := video.restamped()).stamp != video.stamp:
            video = now
            self.matcher.follow([[video]])
        files = self.matcher.files_for(video)
        self.matcher.touched.add(files.name)
        with ExitStack() as hold:
            old = hold.enter_context(files.held())
            if self.matcher.files_for(video) != files:  # another run has just given the name away
                raise BusyError
            if self._is_finished(video):
                return None
            if old is None or (old.source and not old.table):
                old = Status(UNFINISHED, NOT_FINISHED, video.path, video.stamp, outputs=old.outputs if old else {})
                files.write_status(old)
            try:
                return self._prepare(video, StoredClip(files, old), hold)
            except GpufaceError as error:
                _record_failure(video, files, old, str(error))
                raise

    def finish(self, claim: Claim, drafted: Drafted) -> None:
        """Put the drafted files in place. The claim is released unless this raises."""
        job, files, old = claim.job, claim.clip.files, claim.clip.record
        status, written, dropped = old, dict(drafted.checksums), set()
        if job.draft.path(layout.CORRECTIONS).exists():
            written |= job.draft.checksums([layout.CORRECTIONS])
        if drafted.status:
            assert job.video.stamp
            if not job.video.stamp.is_unchanged(job.video.restamped().stamp):
                raise VideoError("it changed while it was being analysed: run it again")
            status = self._with_history(drafted.status, claim)
            if claim.displaces:
                aside = set_aside_replaced(files, old)
                status = replace(status, outputs={}, set_aside=[*status.set_aside, aside.name])
            elif not job.earlier or status.spans != old.spans:  # else exports stay true
                dropped = old.outputs.keys() - {layout.CORRECTIONS, job.earlier_embeddings and layout.EMBEDDINGS}
        status = replace(
            status,
            later_failure="",
            config=self._config,
            rules=drafted.rules,
            given=claim.choices.given,
            pooled=claim.choices.pooled,
            corrections=claim.corrections_file,
        )
        files.commit(status, job.draft, written, dropped)
        for clip in claim.taken_back:
            with suppress(BusyError), clip.files.held() as record:
                if record == clip.record:
                    clip.files.remove(record)
        claim.hold.close()
        if files.name not in job.video.names:  # it replaced a video that was named from a lower folder
            self.matcher.follow([[job.video]])

    def fail(self, claim: Claim, reason: str) -> None:
        with claim.hold:
            if status := claim.clip.files.status():
                _record_failure(claim.job.video, claim.clip.files, status, reason)

    # Which clips need work.

    def _is_finished(self, video: VideoIdentity) -> bool:
        with suppress(GpufaceError, OSError):  # `claim` raises it again
            clips = self.matcher.at_path(video)
            # Another run may have finished it since the index was made.
            clips = clips or list(read_clips(self._folder, [self.matcher.files_for(video).name]))
            if len(clips) != 1:
                return False
            files, status = clips[0].files, clips[0].record
            self.matcher.touched.add(files.name)
            return (
                files.name in video.names
                and bool(status.stamp and status.stamp.is_unchanged(video.stamp))
                and not (status.later_failure or status.arriving)
                and self._has_table(video, clips[0])
                and (status.rules, status.config["events"]) == (_rules(), self._config["events"])
                and all(suffix in status.outputs and files.path(suffix).exists() for suffix in layout.FINDINGS)
                and files.checksum(layout.CORRECTIONS) == status.corrections
                and not self.matcher.set_aside_for(video)
            )
        return False

    def _has_table(self, video: VideoIdentity, clip: StoredClip) -> bool:
        """Whether the clip, which is this video's, has all the rows and embeddings that the run asks for."""
        status = clip.record
        return (
            status.table == self._setup.table
            and self._has_same_method(clip)
            and status.spans == _joined(status.spans, video.spans)
            and self._setup.activity_model in (None, clip.embeddings and status.activity_model)
        )

    def _has_same_method(self, clip: StoredClip) -> bool:
        """Whether it has a whole table, whose rows this run would make no differently."""
        status, setup = clip.record, self._setup
        if not status.table or status.format_version != FORMAT_VERSION:
            return False
        for suffix in layout.table_files(status.table):
            size, _ = status.outputs.get(suffix) or (None, None)
            if not clip.path(suffix).exists() or clip.path(suffix).stat().st_size != size:
                return False
        models = setup.model_hash, setup.pose_model and setup.pose_model.hash
        has_same_settings = row_settings(status.config) == row_settings(self._config)
        return has_same_settings and (status.model_hash, status.pose_model_hash) == models

    # What a clip's new results inherit.

    def _prepare(self, video: VideoIdentity, clip: StoredClip, hold: ExitStack) -> Claim:
        """The claim takes the lock over from `hold`, unless this raises."""
        if video.stamp is None:
            raise VideoError(video.problem)
        old = clip.record
        if old.source:  # else the status is damaged, and cannot say which files are gpuface's
            wanted = (*layout.table_files(self._setup.table), *layout.FINDINGS, layout.EMBEDDINGS)
            clip.files.check_free(suffix for suffix in wanted if suffix not in old.outputs)
        has_own_results = clip.is_of(video)
        displaces = clip.has_results and not has_own_results
        copies = [] if has_own_results else self.matcher.copies(video)
        taken_back = self.matcher.set_aside_for(video)
        if taken_back:
            log.info("%s: taking back the settings and corrections that were set aside", printable(clip.name))
        # The earlier results whose settings and corrections are inherited.
        priors = ([] if displaces else [clip]) + copies + taken_back

        choices = self._inherited_choices(priors)
        if not has_own_results:
            choices = replace(choices, given=self._folder_choices.for_clip(clip.name) | choices.given)
        draft = clip.files.new_draft()
        corrections, corrections_file = _inherited_corrections(priors, clip, draft)
        has_same_driver = has_own_results and _driver_settings(old.config) == _driver_settings(self._config)
        job = Job(
            name=clip.files.name,
            video=video,
            draft=draft,
            settings=choices.settings(self._config),
            corrections=corrections,
            spans=_joined(old.spans if has_own_results else [], video.spans),
            earlier=clip if has_own_results and self._has_same_method(clip) else None,
            earlier_embeddings=clip.embeddings if has_same_driver else None,
        )
        needs_table = not (has_own_results and self._has_table(video, clip))
        is_copy = old.is_copy if has_own_results else bool(copies)
        return Claim(job, clip, needs_table, displaces, is_copy, choices, corrections_file, taken_back, hold.pop_all())

    def _with_history(self, status: Status, claim: Claim) -> Status:
        """Add to a new table's status what its worker could not know."""
        old, set_aside = claim.clip.record, claim.clip.record.set_aside
        if old.format_version != FORMAT_VERSION:  # an older release, or a killed run, may have left no record of them
            taken_back = [clip.files.name for clip in claim.taken_back]
            set_aside = [name for name in self.matcher.set_aside_from[status.source] if name not in taken_back]
        keeps_all_embeddings = claim.job.earlier_embeddings and status.spans == old.spans
        model = self._setup.activity_model or (old.activity_model if keeps_all_embeddings else None)
        return replace(status, is_copy=claim.is_copy, set_aside=set_aside, activity_model=model, outputs=old.outputs)

    def _inherited_choices(self, priors: list[StoredClip]) -> Choices:
        """Those of the first that has any."""
        for prior in priors:
            if (choices := prior.choices()) != Choices():
                return replace(choices, given=self._still_given(choices.given, prior.config))
        return Choices()

    def _renew_folder_choices(self) -> FolderChoices:
        before = folder_choices(self._folder)
        given = {folder: self._still_given(values, before.config) for folder, values in before.given.items()}
        now = FolderChoices(given, self._config)
        if given and now != before:
            (self._folder / layout.INDEX).unlink(missing_ok=True)  # which clips have settings of their own may change
            now.write(self._folder)
        return now

    def _still_given(self, given: Values, earlier_config: Values) -> Values:
        """A setting that a run's config names, with another value than the run before, is the user's latest word."""
        before, now = event_values(earlier_config), self._config["events"]
        renewed = {name for name in self._setup.config.events.model_fields_set if before[name] != now[name]}
        return {name: value for name, value in given.items() if name not in renewed}


def _inherited_corrections(
    priors: list[StoredClip], clip: StoredClip, draft: Draft
) -> "tuple[list[Correction], Checksum | None]":
    """Give them with their file's checksum. Unless the clip's own file holds them all, a new one is drafted."""
    corrected = [prior for prior in priors if prior.path(layout.CORRECTIONS).exists()]
    if not corrected:
        return [], None
    if corrected == [clip]:
        return clip.corrections(), clip.files.checksum(layout.CORRECTIONS)
    from gpuface.store.corrections import combined, write_corrections

    corrections = combined(*(prior.corrections() for prior in corrected))
    write_corrections(draft.path(layout.CORRECTIONS), corrections)
    return corrections, checksum(draft.path(layout.CORRECTIONS))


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


def _driver_settings(config: Values) -> tuple[object, ...]:
    """Those that say who is looked at. Embeddings outlast a change to any other."""
    return config["view"], config["head"]["side"], config["head"]["region"]
