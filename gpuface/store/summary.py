"""summary.csv, and the index of all clips that it is written from.

The index is an SQLite table with a row for each clip. It is only a cache of the clips' own files: it is built by
reading them all, and a large folder keeps it, so that work on one clip need not read the others. Any change to a clip
deletes the kept index, and the command that made the change writes it again when it ends.
"""

import csv
import json
import os
import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from gpuface.core.files import Checksum, atomic_path, checksum, keep_if_edited, short_hash
from gpuface.core.progress import on_all_cores
from gpuface.sheets.sheet import protect_text
from gpuface.store import layout
from gpuface.store.choices import CALIBRATION, FolderChoices, checked
from gpuface.store.clip import StoredClip, folder_choices, read_clips
from gpuface.store.clip_files import locked, names_in
from gpuface.store.layout import as_number, backwards, loose
from gpuface.store.status import row_settings

LAST_COLUMNS = ("copy_of", "made_with", "source")
MIN_INDEXED_CLIPS = 200  # a smaller folder is read whole in a few hundredths of a second
MAX_UPDATED_SHARE = 0.1  # of the clips. A command that touches more reads them all, and so sees changes made by hand
INDEX_VERSION = 1


class IndexRow(NamedTuple):
    """A row of the index. File names are bytes, as they need not be UTF-8."""

    position: bytes  # sorts as `names_in` does
    name: bytes
    source: bytes
    loose_name: str
    name_backwards: str
    source_backwards: str
    number: str | None
    content_id: str  # the sample id of a video that has no results
    originality: str | None  # least for the original among copies; None without results
    settings: str | None  # a hash of the clip's event settings
    folder_settings: str | None  # a hash of those that it would have with nothing chosen for it alone
    measure_names: str  # a hash, which the table `measure_names` spells out
    cells: str  # JSON: the first cells, the flags, the measures as one piece of CSV, made_with and source


KEYS = ("name", "source", "loose_name", "name_backwards", "source_backwards", "number", "content_id, originality")


class Index:
    """A command that changes clips makes one `to_update` before it begins, and calls `write_summary` when it ends.

    With `afresh`, it is built from the clips' files even if one was kept.
    """

    def __init__(self, folder: Path, to_update: bool = False, afresh: bool = False) -> None:
        self._folder = folder
        self._summary_at_start = self._summary_stamp()
        self._db = None if afresh else self._open_kept()
        if self._db and to_update:
            with closing(self._db) as kept:
                kept.backup(private := sqlite3.connect("", check_same_thread=False))
            self._db = private

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return Index, (self._folder,)  # a connection cannot be pickled

    def names(self, where: str, *values: object, limit: int = -1) -> list[str]:
        query = f"SELECT name FROM clips WHERE {where} LIMIT {limit}"
        return [os.fsdecode(name) for (name,) in self._query(query, *values)]

    def clips(self, where: str, *values: object, limit: int = -1) -> list[StoredClip]:
        return list(read_clips(self._folder, self.names(where, *values, limit=limit)))

    def count(self) -> int:
        """The number of clips that have results."""
        return next(self._query("SELECT count(originality) FROM clips"))[0]

    def flags_and_original(self, clip: StoredClip) -> tuple[str, str]:
        """Its cells `flags` and `copy_of`."""
        entry, _ = _index_row(clip, self._choices)
        query = "SELECT cells FROM clips WHERE content_id = ? AND originality < ? ORDER BY originality LIMIT 1"
        (original,) = next(self._query(query, entry.content_id, entry.originality), [None])
        _, flags, _, (copy_of, *_) = self._cells(entry.cells, entry.settings, original)
        return flags, copy_of

    def rows(self, as_text: bool = False) -> Iterator[Sequence[Any]]:
        """The header and the rows of summary.csv. With `as_text`, the measures stay the strings that are written."""
        query = """SELECT hash, names FROM measure_names JOIN
            (SELECT measure_names AS hash, min(position) AS first FROM clips GROUP BY 1) USING (hash) ORDER BY first"""
        own_names = {key: json.loads(names) for key, names in self._query(query)}
        names = list(dict.fromkeys(name for own in own_names.values() for name in own))  # clips may differ in zones
        yield (*layout.SUMMARY_OPENING, "flags", *names, *LAST_COLUMNS)

        query = """SELECT cells, settings, measure_names, (SELECT cells FROM clips AS other
            WHERE other.content_id = clips.content_id AND other.originality < clips.originality
            ORDER BY other.originality LIMIT 1) FROM clips ORDER BY position"""
        is_whole = {key: own == names for key, own in own_names.items()}
        for cells, settings, key, original in self._query(query):
            first, flags, measures, last = self._cells(cells, settings, original)
            if not is_whole[key]:
                by_name = dict(zip(own_names[key], measures, strict=True))
                measures = [by_name.get(name, "") for name in names]
            yield (*first, flags, *(measures if as_text else map(_number, measures)), *last)

    def update(self, names: Iterable[str]) -> None:
        """Read these clips' files again."""
        db = self._db or self._build()
        for name in names:
            db.execute("DELETE FROM clips WHERE name = ?", [os.fsencode(name)])
            self._add(db, [name])

    def write_summary(self, touched: Collection[str] | None = None) -> None:
        """Write summary.csv, reading again the clips that were `touched`, or else all."""
        # Under the lock, the last shard to write has seen every other shard's clips.
        with locked(self._folder, layout.SUMMARY, wait=True):
            while True:
                layout.check_output(self._folder)
                earlier = _versions(self._folder)
                is_alone = self._db and self._summary_stamp() == self._summary_at_start
                if touched is not None and is_alone and len(touched) <= MAX_UPDATED_SHARE * self.count():
                    self.update(touched)
                else:
                    self._build()
                written = write_folder_sheet(self._folder, layout.SUMMARY, self._write_rows)
                # Without locks, another shard may have written meanwhile, and may have seen more.
                if all(version in (*earlier, written) for version in _versions(self._folder)):
                    break
                touched = None
            with suppress(OSError, sqlite3.OperationalError):  # as on a full disk; it is only a cache
                self._save()

    @cached_property
    def _choices(self) -> FolderChoices:
        return folder_choices(self._folder)

    @cached_property
    def _commonest_settings(self) -> str | None:
        query = "SELECT folder_settings FROM clips WHERE folder_settings NOT NULL GROUP BY 1 ORDER BY -count(*), 1"
        return next(self._query(query), [None])[0]

    def _cells(self, cells: str, settings: str | None, original: str | None) -> tuple[list, str, list[str], list]:
        """A clip's first cells, flags, measures and last cells. `original` is the `cells` of its video's original."""
        first, flags, measures, last = json.loads(cells)
        copy_of = json.loads(original)[0][0] if original else ""
        if settings not in (None, self._commonest_settings):
            flags.append("own_settings")
        if copy_of:
            flags.append("copy")
        return first, "; ".join(flags), measures.split(",")[1:], [copy_of, *last]

    def _write_rows(self, path: Path) -> None:
        with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            writer, rows = csv.writer(file), self.rows(as_text=True)
            writer.writerow(map(protect_text, next(rows)))
            for row in map(list, rows):
                for name_or_reason in (0, 2, -3):
                    row[name_or_reason] = protect_text(row[name_or_reason])
                writer.writerow(row)

    def _query(self, query: str, *values: object) -> sqlite3.Cursor:
        return (self._db or self._build()).execute(query, values)

    def _build(self) -> sqlite3.Connection:
        db = sqlite3.connect("", check_same_thread=False)  # a temporary file, once it outgrows the memory
        db.execute(f"CREATE TABLE clips ({', '.join(IndexRow._fields)})")
        db.execute("CREATE TABLE measure_names (hash PRIMARY KEY, names)")
        vars(self).pop("_choices", None)
        self._add(db, names_in(self._folder))
        for number, key in enumerate((*KEYS, "position", "measure_names, position", "folder_settings")):
            db.execute(f"CREATE INDEX key_{number} ON clips ({key})")
        db.commit()
        self._db = db
        return db

    def _add(self, db: sqlite3.Connection, names: Iterable[str]) -> None:
        choices = self._choices

        def read(name: str) -> list[tuple[IndexRow, str]]:
            return [_index_row(clip, choices) for clip in read_clips(self._folder, [name])]

        for entries in on_all_cores(read, names, per_task=250):
            for entry, measure_names in entries:
                db.execute(f"INSERT INTO clips VALUES ({', '.join('?' * len(entry))})", entry)
                db.execute("INSERT OR IGNORE INTO measure_names VALUES (?, ?)", (entry.measure_names, measure_names))
        vars(self).pop("_commonest_settings", None)

    def _open_kept(self) -> sqlite3.Connection | None:
        """The file is never changed, only replaced, so that reading it needs no lock."""
        with suppress(sqlite3.DatabaseError):  # there is none, or it is damaged
            db = _connect(self._folder / layout.INDEX, "mode=ro&immutable=1")
            if next(db.execute("PRAGMA user_version")) == (INDEX_VERSION,):
                return db
        return None

    def _save(self) -> None:
        if not self._db or self.count() < MIN_INDEXED_CLIPS:
            return (self._folder / layout.INDEX).unlink(missing_ok=True)
        self._db.commit()
        with atomic_path(self._folder / layout.INDEX) as temporary, closing(_connect(temporary, "nolock=1")) as kept:
            self._db.backup(kept)
            kept.execute(f"PRAGMA user_version = {INDEX_VERSION}")

    def _summary_stamp(self) -> tuple[int, int] | None:
        with suppress(OSError):
            facts = (self._folder / layout.SUMMARY).stat()
            return facts.st_ino, facts.st_mtime_ns
        return None


def _connect(path: Path, options: str) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.absolute().as_uri()}?{options}", uri=True, check_same_thread=False)


def _index_row(clip: StoredClip, choices: FolderChoices) -> tuple[IndexRow, str]:
    """A clip's row in the index, and the names of its measures as JSON."""
    record, measures = clip.record, clip.measures()
    flags = {
        measures.pop("flags", ""): True,
        "earlier_results": record.later_failure,
        "old_rules": clip.has_results and not record.rules,
        "corrections_set_aside": clip.predecessors(),
    }
    originality = settings = folder_settings = None
    made_with = ""
    if record.stamp and clip.has_results:
        originality = f"{record.is_copy:d} {record.stamp.modified_ns:020} {len(clip.name):05} {clip.name}"
        of_run = record.config.get("events", {})
        settings, thresholds = _hashes(json.dumps(of_run | clip.choices().given))
        folder_settings, _ = _hashes(json.dumps(of_run | choices.given.get("", {})))
        parts = {
            "model": record.model_hash[:6],
            "config": short_hash(json.dumps(row_settings(record.config), sort_keys=True))[:6],
            "rules": f"{record.rules or 'old'}-{thresholds[:6]}",
            "arithmetic": record.arithmetic,
            "activities": (record.activity_model or "")[:6],
        }
        made_with = " ".join(f"{part} {value}" for part, value in parts.items() if value)

    first = [clip.name, clip.status, clip.reason, clip.frame_count, clip.head_share]
    numbers = "".join("," if value is None or value != value else f",{value}" for value in measures.values())
    cells = [
        first,
        [flag for flag, is_raised in flags.items() if flag and is_raised],
        numbers,
        [made_with, record.source],
    ]
    *folders, last = os.fsencode(clip.files.name).split(b"/")
    names = json.dumps(list(measures))
    entry = IndexRow(
        position=b"".join(b"\2" + folder + b"\0" for folder in folders) + b"\1" + last,
        name=os.fsencode(clip.files.name),
        source=os.fsencode(record.source),
        loose_name=loose(clip.name),
        name_backwards=backwards(clip.name),
        source_backwards=backwards(record.source),
        number=as_number(clip.name),
        content_id=record.content_id or (record.stamp.sample_id if record.stamp else ""),
        originality=originality,
        settings=settings,
        folder_settings=folder_settings,
        measure_names=short_hash(names),
        cells=json.dumps(cells),
    )
    return entry, names


@lru_cache(256)
def _hashes(values: str) -> tuple[str, str]:
    """Hash event settings, given as JSON, with and without their calibration. Where a model lies does not count."""
    settings = checked(json.loads(values))
    whole = settings.model_dump_json(exclude={"activity_model"})
    thresholds = settings.model_dump_json(exclude={"activity_model", *CALIBRATION})
    return short_hash(whole), short_hash(thresholds)


def _number(cell: str) -> float | None:
    return (int(cell) if cell.lstrip("-").isdecimal() else float(cell)) if cell else None


def write_folder_sheet(folder: Path, name: str, write: Callable[[Path], None]) -> Checksum:
    """Replace a sheet that covers the whole folder. The old one is kept if someone edited it."""
    versions = folder / layout.PRIVATE_FOLDER / "versions"
    versions.mkdir(parents=True, exist_ok=True)
    temporary = versions.with_name(f"{os.urandom(6).hex()}.tmp")
    try:
        write(temporary)
        written = checksum(temporary)
        (versions / "-".join(map(str, written))).touch()
        keep_if_edited(folder / name, lambda found: found in _versions(folder))
        temporary.replace(folder / name)
    finally:
        temporary.unlink(missing_ok=True)
    return written


def is_as_written(folder: Path, name: str) -> bool:
    return (folder / name).exists() and checksum(folder / name) in _versions(folder)


def _versions(folder: Path) -> list[Checksum]:
    """The checksum of every sheet written here. Each is the name of an empty file, so that adding one needs no lock."""
    private = folder / layout.PRIVATE_FOLDER
    versions = [list(map(int, path.name.split("-"))) for path in private.glob("versions/[0-9]*[0-9]")]
    with suppress(FileNotFoundError, ValueError):
        versions += json.loads((private / "summary.json").read_bytes())  # release 0.1's list
    return versions
