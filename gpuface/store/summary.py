"""The sheets that cover a whole result folder: summary.csv and disagreements.csv."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from gpuface.core.errors import ForeignFileError
from gpuface.core.files import Checksum, atomic_path, checksum, keep_if_edited, short_hash
from gpuface.sheets.sheet import write_rows
from gpuface.store import layout
from gpuface.store.clip import StoredClip
from gpuface.store.locks import locked
from gpuface.store.place import places_in
from gpuface.store.recipe import row_settings

FIRST_COLUMNS = ("clip", "status", "reason", "frames", "head_share")
EARLIER_RUN, COPY, OLD_RULES = "earlier_results", "copy", "old_rules"


def write_summary(folder: Path) -> None:
    """Derive summary.csv from the clips' own files."""
    # Under the lock, the last shard to write has seen every other shard's clips.
    with locked(folder, layout.SUMMARY, wait=True):
        while True:
            check_summary(folder)
            earlier = _versions(folder)
            written = write_folder_sheet(folder, layout.SUMMARY, summary_rows(folder))
            # Without locks, another shard may have written meanwhile, and may have seen more.
            if all(version in (*earlier, written) for version in _versions(folder)):
                return


def check_summary(folder: Path) -> None:
    """Refuse a folder whose summary.csv is someone else's."""
    with suppress(FileNotFoundError), (folder / layout.SUMMARY).open("rb") as file:
        opening = file.read(1 << 16).decode(errors="replace").lower()
        if not all(name in opening for name in FIRST_COLUMNS):
            raise ForeignFileError(folder / layout.SUMMARY)


def write_folder_sheet(folder: Path, name: str, rows: Iterable[Sequence[Any]]) -> Checksum:
    """Replace a sheet, keeping the old one if someone edited it."""
    versions = folder / layout.PRIVATE_FOLDER / "versions"
    versions.mkdir(parents=True, exist_ok=True)
    temporary = folder / layout.PRIVATE_FOLDER / f"{os.urandom(6).hex()}.tmp"
    try:
        write_rows(temporary, rows)
        written = checksum(temporary)
        (versions / "-".join(map(str, written))).touch()
        keep_if_edited(folder / name, lambda found: found in _versions(folder))
        temporary.replace(folder / name)
    finally:
        temporary.unlink(missing_ok=True)
    return written


@contextmanager
def replacing(folder: Path, path: Path) -> Iterator[Path]:
    versions = folder / layout.PRIVATE_FOLDER / "versions"
    with atomic_path(path) as temporary:
        yield temporary
        written = checksum(temporary)
        with suppress(OSError):
            versions.mkdir(parents=True, exist_ok=True)
            (versions / "-".join(map(str, written))).touch()
        keep_if_edited(path, lambda found: found in (written, *_versions(folder)))


def _versions(folder: Path) -> list[Checksum]:
    """Of every sheet written here. Each is the name of an empty file, so writers need no lock to add theirs."""
    private = folder / layout.PRIVATE_FOLDER
    versions = [list(map(int, path.name.split("-"))) for path in private.glob("versions/[0-9]*[0-9]")]
    with suppress(FileNotFoundError, ValueError):
        versions += json.loads((private / "summary.json").read_bytes())  # version 1's list
    return versions


@dataclass(slots=True)
class _Row:
    """Without the rest of the clip's status, which would fill the memory in a large archive."""

    name: str
    first_cells: tuple[Any, ...]
    flags: list[str]
    measure_names: tuple[str, ...]
    measures: tuple[Any, ...]
    made_with: str
    source: str
    copy_of: str = ""


def summary_rows(folder: Path) -> Iterator[Sequence[Any]]:
    """The header comes first."""
    rows: list[_Row] = []
    by_content = defaultdict(list)
    shared = cache(lambda names: names)  # one tuple for all the rows that have the same
    for place, record in places_in(folder):
        row = _row(StoredClip(place, record))
        row.measure_names = shared(row.measure_names)
        rows.append(row)
        if record.stamp and record.table:
            originality = (record.is_copy, record.stamp.modified_ns, len(row.name), row.name)
            by_content[record.content_id].append((originality, row))

    for same_video in by_content.values():
        original, *copies = (row for _, row in sorted(same_video, key=lambda ranked: ranked[0]))
        for row in copies:
            row.copy_of = original.name
            row.flags.append(COPY)

    names = list(dict.fromkeys(name for row in rows for name in row.measure_names))  # clips may differ in their zones
    yield (*FIRST_COLUMNS, "flags", *names, "copy_of", "made_with", "source")
    for row in rows:
        measures = map(dict(zip(row.measure_names, row.measures, strict=True)).get, names)
        yield (*row.first_cells, "; ".join(row.flags), *measures, row.copy_of, row.made_with, row.source)


def _row(clip: StoredClip) -> _Row:
    if not clip.has_results:
        return _Row(clip.name, (clip.name, clip.status, clip.reason, 0, None), [], (), (), "", clip.record.source)
    measures = clip.measures()
    flags = [
        measures.pop("flags", ""),
        EARLIER_RUN * bool(clip.record.later_failure),
        OLD_RULES * (not clip.has_states),
    ]
    config_hash = short_hash(json.dumps(row_settings(clip.config), sort_keys=True))
    return _Row(
        name=clip.name,
        first_cells=(clip.name, clip.status, clip.reason, clip.frame_count, clip.head_share),
        flags=list(filter(None, flags)),
        measure_names=tuple(measures),
        measures=tuple(measures.values()),
        made_with=f"model {clip.model_hash[:6]} config {config_hash[:6]}",
        source=clip.record.source,
    )
