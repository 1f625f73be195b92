"""Which results belong to which video, and how they follow it when it is moved.

Results belong to the bytes that were decoded. Those that are in another video's way, or whose own video has moved, are
set aside whole. A video takes back what was set aside for it. Nothing else is ever moved or removed.
An entry is a name that has a status file, with or without results.
"""

import itertools
import logging
import os
from collections import defaultdict, deque
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from gpuface.core.errors import GpufaceError, printable
from gpuface.core.identity import VideoIdentity
from gpuface.store import layout
from gpuface.store.clip import StoredClip, read_clips
from gpuface.store.clip_files import BusyError, ClipFiles, names_set_aside
from gpuface.store.status import Status
from gpuface.store.summary import Index

MAX_COPIES_ASKED = 8  # for their corrections, which every merge writes to all of them
SAME_SAMPLES = "content_id BETWEEN ?1 AND ?1 || '-z'"

# What may link a video to an entry, from the surest. `Status.is_of` has the last word.
CLUES: dict[str, Callable[[VideoIdentity], Sequence[object]]] = {
    "name": lambda video: video.names,
    "file": lambda video: [os.path.realpath(video.path)],
    "date": lambda video: [video.stamp and video.stamp.modified_ns],
    "content": lambda video: [video.content_id()],
}

log = logging.getLogger(__name__)


class Matcher:
    """Matches a run's videos, whose paths are `all_paths`, with the entries of its result folder."""

    def __init__(self, folder: Path, all_paths: Container[str]) -> None:
        self._folder, self._all_paths = folder, all_paths
        self._index = Index(folder, to_update=True)
        self._index.count()  # which builds it, so that a folder that cannot be read stops the run here
        self.touched: set[str] = set()  # the names whose rows in the summary may have changed
        self.moved = 0
        self.set_aside_from: dict[str, list[str]] = defaultdict(list)  # by their video's path
        for clip in read_clips(folder, names_set_aside(folder)):
            self.set_aside_from[clip.record.source].append(clip.files.name)
            if clip.record.arriving:
                with suppress(BusyError), clip.files.held():  # which settles what a killed command began
                    pass

    def at_path(self, video: VideoIdentity) -> list[StoredClip]:
        """The entries for this path. Those that a user has copied into a folder of their own are passed over."""
        listed = self._index.clips("source = ?", os.fsencode(video.path))
        clips = [clip for clip in listed if clip.record.source == video.path]
        own = [clip for clip in clips if any(f"/{full}".endswith(f"/{clip.files.name}") for full in video.names)]
        return sorted(own or clips[:1], key=lambda clip: clip.files.name not in video.names)

    def files_for(self, video: VideoIdentity) -> ClipFiles:
        """The name that the video has already, or else the first that no other video has."""
        for clip in self.at_path(video):
            return clip.files
        for files in (ClipFiles(self._folder, name) for name in video.new_names):
            if files.is_in_other_results():
                continue
            status = files.status()
            if status is None or status.source in ("", video.path):
                return files
            if not status.table and not os.path.lexists(status.source):
                return files
        raise GpufaceError("every name that it could have in the output folder is taken")

    def copies(self, video: VideoIdentity) -> list[StoredClip]:
        """A few clips with results of this video. It is read whole only if some clip has the same samples."""
        assert video.stamp
        if not self._index.names(f"{SAME_SAMPLES} AND originality NOT NULL", video.stamp.sample_id, limit=1):
            return []
        where = "content_id IN (?, ?) AND originality NOT NULL"
        clips = self._index.clips(where, video.stamp.sample_id, video.content_id(), limit=MAX_COPIES_ASKED)
        return [clip for clip in clips if clip.is_of(video)]

    def set_aside_for(self, video: VideoIdentity) -> list[StoredClip]:
        names = names_set_aside(self._folder, video.stamp.sample_id) if video.stamp else []
        return [clip for clip in read_clips(self._folder, names) if clip.is_of(video)]

    def follow(self, groups: Iterable[Sequence[VideoIdentity]]) -> set[str]:
        """Bring each video's results to its name. A group's videos share their samples. Return the paths affected.

        All that move are first set aside, so that videos can swap names.
        """
        pairs = [pair for group in groups for pair in self._pair_with_results(group)]
        paired = {clip.files.name for _, clip in pairs}
        arrivals = []
        for video, clip in pairs:
            aside = self._set_aside_if_misnamed(clip, video)
            others = [other for other in self.at_path(video) if other.files.name not in paired]
            displaced = [name for other in others for name in self._clear_away(other, video)]
            if aside:
                arrivals.append((aside, video, displaced))
        for aside, video, displaced in arrivals:
            self._move_to_own_name(aside, video, displaced)
        return {video.path for video, _ in pairs}

    def write_summary(self) -> None:
        self._index.write_summary(self.touched)

    def _set_aside_if_misnamed(self, listed: StoredClip, video: VideoIdentity) -> ClipFiles | None:
        """Return where the results went if they need another name. If not, only record the video's new place."""
        aside = None
        with _left_if_it_fails(listed.name), listed.held() as clip:
            files, status = clip.files, clip.record
            is_staying = files.name in video.names
            if is_staying and (status.source, status.stamp) == (video.path, video.stamp):
                return None
            if is_staying:
                files.write_status(replace(status, source=video.path, stamp=video.stamp))
                self.moved += clip.has_results and status.source != video.path
            elif clip.has_results:
                aside = files if files.is_set_aside else files.set_aside(status)
            else:
                files.remove(status)
            self._note_change(files)
        return aside

    def _move_to_own_name(self, aside: ClipFiles, video: VideoIdentity, displaced: list[str]) -> None:
        with _left_if_it_fails(aside.name), aside.held() as status, (files := self.files_for(video)).held() as there:
            if status and status.is_of(video, has_same_name=True) and not (there and there.table):
                set_aside = status.set_aside + displaced
                aside.move(replace(status, source=video.path, stamp=video.stamp, set_aside=set_aside), files)
                self.moved += 1
                self._note_change(files)

    def _pair_with_results(self, videos: Sequence[VideoIdentity]) -> Iterator[tuple[VideoIdentity, StoredClip]]:
        """Give each video at most one entry, by the surest clue first. The videos share their samples."""
        unpaired, taken = [], set()
        for video in videos:
            own = next((clip for clip in self.at_path(video) if clip.is_of(video)), None)
            if own:
                taken.add(own.files.name)
                yield video, own
            elif video.stamp and video.size:
                unpaired.append(video)
        if not (unpaired and (stamp := unpaired[0].stamp)):
            return
        names = self._index.names(SAME_SAMPLES, stamp.sample_id) + names_set_aside(self._folder, stamp.sample_id)
        by_clue: dict[tuple[bool, str, object], deque[StoredClip]] = defaultdict(deque)
        for clip in read_clips(self._folder, (name for name in names if name not in taken)):
            for clue, value in self._clues(clip).items():
                by_clue[clip.has_results, clue, value].append(clip)

        kinds = {key[:2] for key in by_clue}
        for has_results, clue in filter(kinds.__contains__, itertools.product((True, False), CLUES)):
            waiting, unpaired = unpaired, []
            for video in waiting:
                queues = (by_clue[has_results, clue, value] for value in CLUES[clue](video))
                if found := next(filter(None, (self._take_first_match(video, queue, taken) for queue in queues)), None):
                    yield video, found
                else:
                    unpaired.append(video)

    def _clues(self, clip: StoredClip) -> dict[str, object]:
        """The `CLUES` by which a video may take this entry over. One whose own video is in the run has none."""
        status = clip.record
        if not status.stamp:
            return {}
        if clip.files.is_set_aside or not (clip.has_results and status.is_of(status.video_now())):
            if clip.has_results or not os.path.lexists(status.source):
                return {"name": clip.files.name, "date": status.stamp.modified_ns, "content": clip.content_id}
        elif status.source not in self._all_paths:  # the archive was copied to another disk, or is reached by a link
            return {"name": clip.files.name, "file": os.path.realpath(status.source)}
        return {}

    def _take_first_match(self, video: VideoIdentity, queue: deque[StoredClip], taken: set[str]) -> StoredClip | None:
        while queue and queue[0].files.name in taken:
            queue.popleft()
        for clip in queue:
            if clip.files.name not in taken and clip.record.is_of(video, clip.files.name in video.names):
                if clip.files.is_set_aside and self.copies(video):
                    return None  # they may have gained corrections meanwhile, so the video inherits from all
                taken.add(clip.files.name)
                return clip
        return None

    def _clear_away(self, clip: StoredClip, video: VideoIdentity) -> list[str]:
        """Free an entry's name for the video. Return where its results went, if they were another video's."""
        displaced = []
        with _left_if_it_fails(clip.name), clip.held() as clip:
            if not clip.has_results:
                clip.files.remove(clip.record)
            elif clip.record.is_of(video):
                clip.files.set_aside(clip.record)  # from where the video's other entry takes its corrections
            else:
                displaced.append(set_aside_replaced(clip.files, clip.record).name)
        self._note_change(clip.files)
        return displaced

    def _note_change(self, files: ClipFiles) -> None:
        if not files.is_set_aside:
            self.touched.add(files.name)
            self._index.update([files.name])


@contextmanager
def _left_if_it_fails(name: str) -> Iterator[None]:
    try:
        yield
    except GpufaceError as error:
        log.warning("The results of %s stay where they are: %s", printable(name), printable(str(error)))


def set_aside_replaced(files: ClipFiles, status: Status) -> ClipFiles:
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
