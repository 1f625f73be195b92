"""The tasks themselves: from a clip to rows, and from rows to the draft of its files."""

import math
import os
import pickle
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from gpuface.batch.tasks import (
    Advanced,
    AnalyseClip,
    AnalysePart,
    CutIntoParts,
    FindEvents,
    Job,
    Join,
    PartRows,
    Result,
    Setup,
    Task,
    Written,
)
from gpuface.core.columns import HEAD_SOURCES, Columns
from gpuface.core.errors import GpufaceError, VideoError
from gpuface.engine.parts import WHOLE_CLIP, Part, numbered, plan_parts
from gpuface.store import layout
from gpuface.store.findings import draft_findings, read_signals
from gpuface.store.recipe import Drafted, TableFacts
from gpuface.store.tables import write_chunks
from gpuface.video import Video

if TYPE_CHECKING:
    from gpuface.engine.pipeline import Engine

ROW_GROUP = 8192

Outcome = TypeVar("Outcome")
Steps = Generator[Advanced, None, Outcome]  # work that tells of its progress after each window


class Analysis:
    def __init__(self, engine: "Engine", setup: Setup) -> None:
        recipe = setup.recipe
        if engine.model_hash != recipe.model_hash:
            raise GpufaceError(f"a worker has the model {engine.model_hash}, but the run has {recipe.model_hash}")
        self.engine = engine
        self._setup = setup
        self._provenance = engine.provenance()
        self._pose_model = None
        if setup.pose_model:
            from gpuface.pose_features.model import PoseModel

            self._pose_model = PoseModel.load(setup.pose_model)
            self._provenance["pose_model_hash"] = recipe.pose_model_hash

    def do(self, task: Task) -> Steps[Result]:
        match task:
            case AnalyseClip():
                return (yield from self._analyse_clip(task))
            case AnalysePart():
                survey, part = pickle.loads(task.plan)
                with self.engine.open(task.job.source, self._setup.decoder, task.job.fps) as video:
                    return (yield from self._write_rows(task.job, video, survey, part, task.number))
            case Join():
                return self._join(task.job, task.parts)
            case FindEvents():
                draft_findings(task.job.draft, read_signals(task.table), task.job.settings, task.job.corrections)
                return Written(Drafted(task.job.draft.checksums(layout.FINDINGS), None))

    def _analyse_clip(self, task: AnalyseClip) -> Steps[CutIntoParts | Written]:
        job = task.job
        with self.engine.open(job.source, self._setup.decoder, job.fps) as video:
            survey = self.engine.survey(video)
            # A pose model reads the clip from its start.
            parts = plan_parts(video.info, 1 if self._pose_model else task.shares)
            if len(parts) > 1:
                plans = [pickle.dumps((survey, part)) for part in parts]
                return CutIntoParts([AnalysePart(job, number, plan) for number, plan in enumerate(plans)])
            yield Advanced(0, 0)
            rows = yield from self._write_rows(job, video, survey, WHOLE_CLIP, 0)
        return self._join(job, [rows])

    def _write_rows(self, job: Job, video: Video, survey: Any, part: Part, number: int) -> Steps[PartRows]:
        windows = self.engine.rows(video, survey, part)
        if self._pose_model:
            from gpuface.pose_features.apply import with_pose_columns

            windows = with_pose_columns(self._pose_model, job.source, windows, self.engine.device, job.fps)
        clip_frames = video.info.fps * (video.info.duration_s or math.inf)
        path = job.draft.path(f"{os.urandom(4).hex()}.rows")  # a lost worker may still be writing to an earlier one
        frames, fields = 0, []
        with path.open("wb") as file:
            for columns in windows:
                fields = [(name, values.dtype.str) for name, values in columns.items()]
                records = np.rec.fromarrays(columns.values(), fields)
                file.write(records.tobytes())
                frames += len(records)
                yield Advanced(len(records), len(records) / clip_frames)
        return PartRows(number, path, fields, frames, video.damage, self.engine.describe(video, survey))

    def _join(self, job: Job, parts: list[PartRows]) -> Written:
        damage = next((part.damage for part in parts if part.damage), None)
        frames = sum(part.frames for part in parts)
        if not frames:
            raise VideoError(damage or "no frame could be decoded")
        suffix, info = self._setup.recipe.table, parts[0].info
        write_chunks(job.draft.path(suffix), numbered(_row_groups(parts)), self._provenance | {"video": info})
        signals = read_signals(job.draft.path(suffix))
        draft_findings(job.draft, signals, job.settings, job.corrections)
        head_share = round(float(np.mean(signals["head_source"] != HEAD_SOURCES.index("none"))), 4)
        checksums = job.draft.checksums([*layout.table_files(suffix), *layout.FINDINGS])
        return Written(Drafted(checksums, TableFacts(frames, head_share, damage, info)))


def _row_groups(parts: list[PartRows]) -> Iterator[Columns]:
    """Of the same sizes however the clip was cut, so that the table is the same to the byte."""
    group = b""
    for part in filter(lambda part: part.frames, parts):
        row = np.dtype(part.fields)
        if part.path.stat().st_size != part.frames * row.itemsize:
            raise GpufaceError(f"the temporary file {part.path} was changed")
        with part.path.open("rb") as file:
            while more := file.read(ROW_GROUP * row.itemsize - len(group)):
                group += more
                if len(group) == ROW_GROUP * row.itemsize:
                    yield _columns(group, row)
                    group = b""
    if group:
        yield _columns(group, row)


def _columns(rows: bytes, row: np.dtype) -> Columns:
    records = np.frombuffer(rows, row)
    return {name: records[name] for name in row.names or ()}
