"""The result folder as one run sees it: which clips need work, and how their new files replace the old.

Results belong to the bytes that were decoded. Those that are in another video's way, or whose own video has moved, are
set aside whole. A video takes back what was set aside for it. Nothing else is ever moved or removed.
"""

import itertools
import logging
import os
from collections import defaultdict, deque
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gpuface.core.errors import GpufaceError, VideoError, printable
from gpuface.core.files import Checksum, checksum
from gpuface.core.release import FORMAT_VERSION
from gpuface.store import layout
from gpuface.store.choices import Choices, FolderChoices, still_given
from gpuface.store.clip import StoredClip, folder_choices, read_clips
from gpuface.store.clip_files import BusyError, ClipFiles, set_aside_for
from gpuface.store.identity import Spans, VideoIdentity
from gpuface.store.recipe import Drafted, Job, Recipe, TableFacts, row_settings
from gpuface.store.status import DONE, FAILED, PARTIAL, UNFINISHED, Status
from gpuface.store.summary import Index

NOT_FINISHED = "not finished: its run was stopped, or is still at work"
MAX_COPIES_ASKED = 8  # for their corrections, which every merge writes to all of them
MIN_GAP_S = 2.0  # spans that lie closer are analysed as one
SAME_SAMPLES = "content_id BETWEEN ?1 AND ?1 || '-z'"

# What may link a video to an entry, from the surest. `Status.is_of` has the last word.
CLUES: dict[str, Callable[[VideoIdentity], Sequence[object]]] = {
    "name": lambda video: video.names,
    "file": lambda video: [os.path.realpath(video.path)],
    "date": lambda video: [video.stamp and video.stamp.modified_ns],
    "content": lambda video: [video.content_id()],
}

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
    def __init__(self, folder: Path, recipe: Recipe, rules: str, all_paths: Container[str]) -> None:
        """`all_paths` are those of the run's videos, other shards' included."""
        self._folder, self._recipe, self._rules, self._all_paths = folder, recipe, rules, all_paths
        self._choices = self._renew_folder_choices()
        self._index = Index(folder, to_update=True)
        self._touched: set[str] = set()
        self.moved = 0
        self._set_aside_from: dict[str, list[str]] = defaultdict(list)  # by their video's path
        for clip in read_clips(folder, set_aside_for(folder)):
            self._set_aside_from[clip.record.source].append(clip.files.name)
            if clip.record.arriving:
                with suppress(BusyError), clip.files.held():  # which settles what a killed command began
                    pass

    def unfinished(self, videos: Iterable[VideoIdentity]) -> list[VideoIdentity]:
        """Let results follow these videos, and return those that still need work."""
        by_samples = defaultdict(list)
        for video in videos:
            if not self._is_finished(video):
                by_samples[video.stamp and video.stamp.sample_id].append(video)
        changed = self._follow(by_samples.values())
        videos = (video for group in by_samples.values() for video in group)
        return [video for video in videos if not (video.path in changed and self._is_finished(video))]

    def claim(self, video: VideoIdentity) -> Claim | None:
        """Return None if the clip is finished by now. Raise BusyError while another command holds it.

        Any other error means that the clip cannot be done, and is recorded where there is a place for it.
        """
        if video.stamp and (now := video.restamped()).stamp != video.stamp:
            video = now
            self._follow([[video]])
        files = self._files_for(video)
        files.check_outside_other_results()
        self._touched.add(files.name)
        with ExitStack() as hold:
            old = hold.enter_context(files.held())
            if self._files_for(video) != files:  # another run has just given the name away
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
                aside = _set_aside_replaced(files, claim.old)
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
        return status

    def fail(self, claim: Claim, reason: str) -> None:
        with claim.hold:
            if status := claim.files.status():
                _record_failure(claim.video, claim.files, status, reason)

    def write_summary(self) -> None:
        self._index.write_summary(self._touched)

    def _renew_folder_choices(self) -> FolderChoices:
        before = folder_choices(self._folder)
        given = {folder: still_given(values, before.config, self._recipe) for folder, values in before.given.items()}
        now = FolderChoices(given, self._recipe.config)
        if given and now != before:
            (self._folder / layout.INDEX).unlink(missing_ok=True)  # which clips have settings of their own may change
            now.write(self._folder)
        return now

    # Which clips need work.

    def _at_path(self, video: VideoIdentity) -> list[StoredClip]:
        """The entries for this path. Those that a user has copied into a folder of their own are passed over."""
        names = self._index.names("source = ?", os.fsencode(video.path))
        clips = [clip for clip in read_clips(self._folder, names) if clip.record.source == video.path]
        own = [clip for clip in clips if any(f"/{full}".endswith(f"/{clip.files.name}") for full in video.names)]
        return sorted(own or clips[:1], key=lambda clip: clip.files.name not in video.names)

    def _files_for(self, video: VideoIdentity) -> ClipFiles:
        """The name that the video has already, or else the first that no other video has."""
        for clip in self._at_path(video):
            return clip.files
        for files in (ClipFiles(self._folder, name) for name in video.new_names):
            status = files.status()
            if status is None or status.source in ("", video.path):
                return files
            if not status.table and not os.path.lexists(status.source):
                return files
        raise GpufaceError("every name that it could have in the output folder is taken")

    def _is_finished(self, video: VideoIdentity) -> bool:
        with suppress(GpufaceError, OSError):  # `claim` raises it again
            clips = self._at_path(video) or list(read_clips(self._folder, [self._files_for(video).name]))
            if len(clips) != 1:
                return False
            files, status = clips[0].files, clips[0].record
            self._touched.add(files.name)
            corrections = files.path(layout.CORRECTIONS)
            return (
                files.name in video.names
                and bool(status.stamp and status.stamp.is_unchanged(video.stamp))
                and not (status.later_failure or status.arriving)
                and self._has_table(video, clips[0])
                and (status.rules, status.config["events"]) == (self._rules, self._recipe.config["events"])
                and all(suffix in status.outputs and files.path(suffix).exists() for suffix in layout.FINDINGS)
                and (checksum(corrections) if corrections.exists() else None) == status.corrections
                and not self._set_aside_for(video)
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
        copies = [] if has_own_results else self._copies(video)
        taken_back = self._set_aside_for(video)
        if taken_back:
            log.info("%s: taking back the settings and corrections that were set aside", printable(clip.name))
        priors = [*[clip] * is_own, *copies, *taken_back]

        choices = next(filter(Choices().__ne__, map(StoredClip.choices, priors)), Choices())
        if choices.given:
            config = next(prior.config for prior in priors if prior.choices() == choices)
            choices = replace(choices, given=still_given(choices.given, config, recipe))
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

    def _copies(self, video: VideoIdentity) -> list[StoredClip]:
        """A few clips with results of this video. It is read whole only if some clip has the same samples."""
        assert video.stamp
        if not self._index.names(f"{SAME_SAMPLES} AND originality NOT NULL", video.stamp.sample_id, limit=1):
            return []
        where = "content_id IN (?, ?) AND originality NOT NULL"
        names = self._index.names(where, video.stamp.sample_id, video.content_id(), limit=MAX_COPIES_ASKED)
        return [clip for clip in read_clips(self._folder, names) if clip.has_results and clip.record.is_of(video)]

    def _set_aside_for(self, video: VideoIdentity) -> list[StoredClip]:
        names = set_aside_for(self._folder, video.stamp.sample_id) if video.stamp else []
        return [clip for clip in read_clips(self._folder, names) if clip.has_results and clip.record.is_of(video)]

    def _describe(self, claim: Claim, table: TableFacts) -> Status:
        recipe, old = self._recipe, claim.old
        spans = claim.job.spans if table.info.get("spans") is not None else None
        from_path, taken_back = self._set_aside_from[claim.video.path], [clip.files.name for clip in claim.taken_back]
        keeps_all_embeddings = claim.job.earlier_embeddings and spans == old.spans
        return Status(
            status=PARTIAL if table.damage else DONE,
            reason=table.damage or "",
            source=claim.video.path,
            stamp=claim.video.stamp,
            content_id=table.content_id,
            is_copy=claim.is_copy,
            set_aside=old.set_aside if old.table else [name for name in from_path if name not in taken_back],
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

    # Results follow their video.

    def _follow(self, groups: Iterable[Sequence[VideoIdentity]]) -> set[str]:
        """Bring each video's results to its name. A group's videos share their samples. Return the paths affected."""
        pairs = [pair for group in groups for pair in self._pair_with_results(group)]
        leaving = {clip.files.name for _, clip in pairs}
        arriving = []
        for video, listed in pairs:
            with _left_if_it_fails(listed.name), listed.held() as clip:
                status = clip.record
                is_staying = clip.files.name in video.names
                self.moved += clip.has_results and not (is_staying and status.source == video.path)
                if is_staying and (status.source, status.stamp) != (video.path, video.stamp):
                    clip.files.write_status(replace(status, source=video.path, stamp=video.stamp))
                elif not (is_staying or clip.has_results):
                    clip.files.remove(status)
                elif not is_staying:
                    arriving.append((video, clip.files if clip.files.is_set_aside else clip.files.set_aside(status)))
                self._note_change(clip.files)
            for other in self._at_path(video):
                if other.files.name not in leaving:
                    self._clear_away(other, video)
        for video, aside in arriving:
            with (
                _left_if_it_fails(aside.name),
                aside.held() as status,
                (files := self._files_for(video)).held() as there,
            ):
                files.check_outside_other_results()
                if status and not (there and there.table):
                    aside.move(replace(status, source=video.path, stamp=video.stamp), files)
                self._note_change(files)
        return {video.path for video, _ in pairs}

    def _pair_with_results(self, videos: Sequence[VideoIdentity]) -> Iterator[tuple[VideoIdentity, StoredClip]]:
        """Give each video at most one entry, by the surest clue first. The videos share their samples."""
        unpaired, taken = [], set()
        for video in videos:
            own = next((clip for clip in self._at_path(video) if clip.has_results and clip.record.is_of(video)), None)
            if own:
                taken.add(own.files.name)
                yield video, own
            elif video.stamp and video.size:
                unpaired.append(video)
        if not (unpaired and (stamp := unpaired[0].stamp)):
            return
        names = self._index.names(SAME_SAMPLES, stamp.sample_id) + set_aside_for(self._folder, stamp.sample_id)
        by_clue: dict[tuple[bool, str, object], deque[StoredClip]] = defaultdict(deque)
        for clip in read_clips(self._folder, (name for name in names if name not in taken)):
            for clue, value in self._clues(clip).items():
                by_clue[clip.has_results, clue, value].append(clip)

        kinds = {key[:2] for key in by_clue}
        for has_results, clue in filter(kinds.__contains__, itertools.product((True, False), CLUES)):
            waiting, unpaired = unpaired, []
            for video in waiting:
                queues = (by_clue[has_results, clue, value] for value in CLUES[clue](video))
                clip = next(filter(None, (self._take(video, queue, taken) for queue in queues)), None)
                if clip:
                    yield video, clip
                else:
                    unpaired.append(video)

    def _clues(self, clip: StoredClip) -> dict[str, object]:
        """How a video may show that it is this entry's in a new place, and no copy beside it."""
        status = clip.record
        if not status.stamp:
            return {}
        if clip.files.is_set_aside or not (clip.has_results and status.is_of(status.video_now())):
            if clip.has_results or not os.path.lexists(status.source):
                return {"name": clip.files.name, "date": status.stamp.modified_ns, "content": clip.content_id}
        elif status.source not in self._all_paths:  # the archive was copied to another disk, or is reached by a link
            return {"name": clip.files.name, "file": os.path.realpath(status.source)}
        return {}

    def _take(self, video: VideoIdentity, queue: deque[StoredClip], taken: set[str]) -> StoredClip | None:
        while queue and queue[0].files.name in taken:
            queue.popleft()
        for clip in queue:
            if clip.files.name not in taken and clip.record.is_of(video, clip.files.name in video.names):
                if clip.files.is_set_aside and self._copies(video):
                    return None  # they may have gained corrections meanwhile, so the video inherits from all
                taken.add(clip.files.name)
                return clip
        return None

    def _clear_away(self, clip: StoredClip, video: VideoIdentity) -> None:
        with _left_if_it_fails(clip.name), clip.held() as clip:
            if not clip.has_results:
                clip.files.remove(clip.record)
            elif clip.record.is_of(video):
                clip.files.set_aside(clip.record)  # from where the video's other entry takes its corrections
            else:
                _set_aside_replaced(clip.files, clip.record)
        self._note_change(clip.files)

    def _note_change(self, files: ClipFiles) -> None:
        if not files.is_set_aside:
            self._touched.add(files.name)
            self._index.update([files.name])


@contextmanager
def _left_if_it_fails(name: str) -> Iterator[None]:
    try:
        yield
    except GpufaceError as error:
        log.warning("The results of %s stay where they are: %s", printable(name), printable(str(error)))


def _set_aside_replaced(files: ClipFiles, status: Status) -> ClipFiles:
    aside = files.set_aside(status)
    what, advice = "results and settings", ""
    if aside.path(layout.CORRECTIONS).exists():
        what = "results, settings and corrections"
        advice = ". If it is the same recording, `gpuface events --take-back --clip NAME` applies them to it"
    where = files.folder / aside.name
    log.warning(
        "%s is another video now: the old one's %s are set aside in %s%s", printable(files.name), what, where, advice
    )
    return aside


def _record_failure(video: VideoIdentity, files: ClipFiles, old: Status, reason: str) -> None:
    if not old.source:
        return  # a damaged status stays so, which lets the next run replace the files beside it
    if not old.table:
        files.write_status(replace(old, status=FAILED, reason=reason))
    elif video.stamp:  # results are no less true while their disk is away
        files.write_status(replace(old, later_failure=reason))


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
