"""Results follow their video when it is renamed or moved, or is reached from a higher folder."""

import logging
import os
from collections import defaultdict
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from gpuface.core.errors import ForeignFileError, VideoError, printable
from gpuface.store.aside import set_aside, set_aside_replaced
from gpuface.store.clip import StoredClip
from gpuface.store.locks import BusyError, locked
from gpuface.store.place import Place, places_in
from gpuface.store.recipe import VideoIdentity
from gpuface.store.stamps import stamp_of
from gpuface.store.status import Status

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Entry:
    name: str
    source: str
    fps: float | None
    content_id: str | None
    has_results: bool

    @cached_property
    def is_still_there(self) -> bool:
        try:
            return stamp_of(self.source, self.fps).sample_id == self.content_id
        except VideoError:
            return False


@dataclass
class Catalogue:
    """Which videos a result folder holds, and under which names."""

    by_source: dict[str, list[Entry]] = field(default_factory=lambda: defaultdict(list))
    by_content: dict[str | None, list[Entry]] = field(default_factory=lambda: defaultdict(list))

    @classmethod
    def of(cls, folder: Path) -> "Catalogue":
        catalogue = cls()
        for place, status in places_in(folder):
            if status.arriving:
                with suppress(BusyError), place.held():  # which completes what a killed command began
                    pass
            content_id = status.stamp.sample_id if status.stamp else None
            entry = Entry(place.name, status.source, status.fps, content_id, bool(status.table))
            catalogue.by_source[entry.source].append(entry)
            catalogue.by_content[entry.content_id].append(entry)
        return catalogue


def follow_videos(folder: Path, sources: Sequence[VideoIdentity], all_paths: Container[str]) -> tuple[Catalogue, int]:
    """Move results to these sources' names, and say how many. `all_paths` are the run's, other shards' included."""
    catalogue = Catalogue.of(folder)
    count = 0
    if _plan(catalogue, sources, all_paths):
        with locked(folder, "moves", wait=True):
            count = _move_all(folder, _plan(Catalogue.of(folder), sources, all_paths))
        catalogue = Catalogue.of(folder)
    for source in sources:
        _keep_one(folder, source, catalogue.by_source[source.path])
    return catalogue, count


def _move_all(folder: Path, moves: dict[str, VideoIdentity]) -> int:
    count = len(moves)
    while moves:
        name, source = moves.popitem()
        try:
            _move(Place(folder, name), source, moves)
        except (BusyError, ForeignFileError) as error:
            count -= 1
            log.warning("The results of %s stay where they are: %s", printable(name), printable(str(error)))
    return count


def _keep_one(folder: Path, source: VideoIdentity, entries: list[Entry]) -> None:
    """A video that was moved over another brought its own results. And version 1 could store one video twice."""
    content_id = source.stamp and source.stamp.sample_id
    own = [entry for entry in entries if entry.has_results and entry.content_id == content_id]
    if not own:
        return
    best = min(own, key=lambda entry: (entry.name not in source.new_names, len(entry.name)))
    for entry in entries:
        if entry is not best:
            place = Place(folder, entry.name)
            with suppress(BusyError), place.held():
                _vacate(place, source, {})


def _plan(
    catalogue: Catalogue, sources: Sequence[VideoIdentity], all_paths: Container[str]
) -> dict[str, VideoIdentity]:
    """By the name that the results have now."""
    moves: dict[str, VideoIdentity] = {}
    for source in sources:
        if source.stamp is None or not source.size:
            continue
        content_id = source.stamp.sample_id
        own = [entry for entry in catalogue.by_source[source.path] if entry.content_id == content_id]
        if any(entry.has_results and entry.name in source.names for entry in own):
            continue
        entries = [entry for entry in catalogue.by_content[content_id] if entry.name not in moves]
        entries.sort(key=lambda entry: (not entry.has_results, entry not in own, entry.name not in source.names))
        entry = next((entry for entry in entries if entry in own or _has_left(entry, source, all_paths)), None)
        if entry and not (entry in own and entry.name in source.names):
            moves[entry.name] = source
    return moves


def _has_left(entry: Entry, source: VideoIdentity, all_paths: Container[str]) -> bool:
    """Whether `source` is that entry's video in a new place, and no copy beside it."""
    if not entry.is_still_there:
        return True
    # The whole archive may have been copied to another disk, or be reached by another path.
    return entry.source not in all_paths and (entry.name in source.names or Path(entry.source).samefile(source.path))


def _move(place: Place, source: VideoIdentity, waiting: dict[str, VideoIdentity]) -> None:
    with place.held() as status:
        if status is None:
            return
        status = replace(status, source=source.path)
        if place.name in source.names:
            place.write_status(status)
            return
        for name in source.new_names:
            target = Place(place.folder, name)
            if name.casefold() == place.name.casefold():  # they share a lock, and on some disks their files
                waiting[_step_aside(place, status)] = source
                return
            with target.held():
                if _vacate(target, source, waiting):
                    place.move(status, target)
                    return


def _vacate(place: Place, source: VideoIdentity, waiting: dict[str, VideoIdentity]) -> bool:
    """Free a name for `source`, unless it is another video's."""
    status = place.status()
    if status is None:
        return True
    if place.name in waiting:  # two videos have swapped names
        waiting[_step_aside(place, status)] = waiting.pop(place.name)
        return True
    if status.source != source.path:
        return False
    if source.stamp and status.content_id == source.stamp.sample_id:
        set_aside(StoredClip(place, status))  # from where the video's other entry takes its corrections
    elif status.table:
        set_aside_replaced(StoredClip(place, status))
    place.remove(status)
    return True


def _step_aside(place: Place, status: Status) -> str:
    """To a name that no clip wants. If the run is killed now, the next one moves the results on from there."""
    step = Place(place.folder, f"moving-{os.urandom(4).hex()}/{place.name}")
    place.move(status, step)
    return step.name
