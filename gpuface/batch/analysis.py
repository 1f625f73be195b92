"""The tasks themselves: from a clip to rows, and from rows to the draft of its files."""

import math
import os
import pickle
from collections.abc import Generator, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from gpuface.batch.findings import draft_findings_again, draft_results
from gpuface.batch.tasks import (
    Advanced,
    AnalyseClip,
    AnalysePart,
    CutIntoParts,
    Drafted,
    FindEvents,
    Job,
    Join,
    PartRows,
    Result,
    Setup,
    Task,
)
from gpuface.core.columns import Columns
from gpuface.core.errors import GpufaceError, VideoError
from gpuface.engine.parts import BURST_S, Part, burst_in, numbered, plan_parts, plan_spans
from gpuface.store.status import DONE
from gpuface.video import Segment, Video, VideoInfo

if TYPE_CHECKING:
    from gpuface.engine.pipeline import Engine
    from gpuface.engine.survey import Survey

ROW_GROUP = 8192
MIN_SHARE_S = 120  # of spans, to be worth handing to another worker

Outcome = TypeVar("Outcome")
Steps = Generator[Advanced, None, Outcome]  # work that tells of its progress after each window


class Plan(NamedTuple):
    """One worker's share of a surveyed clip."""

    info: VideoInfo  # which tells the stream that was chosen, and a joined trip's clock
    survey: "Survey"
    parts: list[Part]
    total_s: float  # that all workers together analyse of the clip


class Analysis:
    """Does tasks with one engine."""

    def __init__(self, engine: "Engine", setup: Setup) -> None:
        own = engine.model_hash, engine.watcher.model_hash if engine.watcher else None
        for has, wanted in zip(own, (setup.model_hash, setup.activity_model), strict=True):
            if has != wanted:
                raise GpufaceError(f"a worker has the model {has}, but the run has {wanted}")
        self.engine = engine
        self._setup = setup
        self._provenance = engine.provenance()
        if setup.pose_model:
            self._provenance["pose_model_hash"] = setup.pose_model.hash

    def do(self, task: Task) -> Steps[Result]:
        job = task.job
        match task:
            case AnalyseClip():
                return (yield from self._analyse_clip(job, task.shares))
            case AnalysePart():
                plan = pickle.loads(task.plan)
                with self._open(job, plan.info.stream, plan.info.segments) as video:
                    return (yield from self._write_rows(job, video, plan, task.number))
            case Join():
                return self._join(job, task.parts)
            case FindEvents():
                return draft_findings_again(job)

    def _open(self, job: Job, stream: int | None, segments: Sequence[Segment]) -> Video:
        return self.engine.open(Path(job.video.path), self._setup.decoder, job.video.fps, stream, segments)

    def _analyse_clip(self, job: Job, shares: int) -> Steps[CutIntoParts | Drafted]:
        with self._open(job, None, [Segment(file=name) for name in job.video.segments]) as video:
            survey = self.engine.survey(video)
            # A pose model reads the clip from its start.
            shared_out, total_s = _share_out(video, job, 1 if self._setup.pose_model else shares)
            plans = [Plan(video.info, survey, parts, total_s) for parts in shared_out]
            if len(plans) > 1:
                return CutIntoParts([AnalysePart(job, number, pickle.dumps(plan)) for number, plan in enumerate(plans)])
            yield Advanced(0, 0)
            rows = yield from self._write_rows(job, video, plans[0], 0)
        return self._join(job, [rows])

    def _write_rows(self, job: Job, video: Video, plan: Plan, number: int) -> Steps[PartRows]:
        windows = self._windows(job, video, plan)
        if self._setup.pose_model:
            windows = self._setup.pose_model.add(windows, video, self.engine.device)
        path = job.draft.path(f"{os.urandom(4).hex()}.rows")  # a lost worker may still be writing to an earlier one
        frames = 0
        fields: list[tuple[str, str, tuple[int, ...]]] = []
        with path.open("wb") as file:
            for columns in windows:
                fields = fields or [(name, values.dtype.str, values.shape[1:]) for name, values in columns.items()]
                records = np.rec.fromarrays([columns[name] for name, _, _ in fields], fields)
                file.write(records.tobytes())
                frames += len(records)
                yield Advanced(len(records), len(records) / (video.info.fps * plan.total_s))
        return PartRows(number, path, fields, frames, video.damage, self.engine.describe(video, plan.survey))

    def _windows(self, job: Job, video: Video, plan: Plan) -> Iterator[Columns]:
        stored = self._stored_spans(job)
        for planned in plan.parts:
            if planned in stored:
                yield stored[planned]
                continue
            part = burst_in(planned, video) if planned.calibration_only else planned
            for columns in self.engine.rows(video, plan.survey, part):
                if job.spans is not None:
                    columns["calibration_only"] = np.full(len(columns["time_s"]), part.calibration_only)
                yield columns

    def _stored_spans(self, job: Job) -> dict[Part, Columns]:
        """The rows of each span that an earlier run with fewer epochs analysed, if they would come out the same."""
        earlier = job.earlier
        if not (earlier and job.spans) or self._setup.activities:  # a table holds no embeddings
            return {}
        record = earlier.record
        if record.status != DONE or record.arithmetic != self._provenance.get("arithmetic", ""):
            return {}
        if record.table != self._setup.table or not earlier.is_intact(record.table):
            return {}
        table = earlier.frames()
        del table["frame"]
        rows = {Part(span[0], span[1]): slice(*np.searchsorted(table["time_s"], span)) for span in record.spans or ()}
        return {part: {name: values[own] for name, values in table.items()} for part, own in rows.items()}

    def _join(self, job: Job, parts: list[PartRows]) -> Drafted:
        damage = next((part.damage for part in parts if part.damage), None)
        if not any(part.frames for part in parts):
            raise VideoError(damage or "no frame could be decoded")
        info = parts[0].info if job.spans is None else parts[0].info | {"spans": job.spans}
        provenance = self._provenance | {"video": info}
        return draft_results(job, self._setup.table, numbered(_row_groups(parts)), provenance, damage)


def _share_out(video: Video, job: Job, shares: int) -> tuple[list[list[Part]], float]:
    """Returns the parts of each task, in order of time, and the seconds of video in them all."""
    info = video.info
    if job.spans is None:
        return [[part] for part in plan_parts(info, shares)], info.duration_s or math.inf
    duration_s = (info.seekable and info.duration_s) or video.measure_duration()
    parts = plan_spans(job.spans, duration_s)
    done_s = np.cumsum([BURST_S if part.calibration_only else part.stop_s - part.start_s for part in parts])
    shares = int(np.clip(done_s[-1] / MIN_SHARE_S, 1, shares if info.seekable else 1))
    cuts = np.searchsorted(done_s, np.arange(1, shares) / shares * done_s[-1]).tolist()
    return [parts[first:stop] for first, stop in pairwise(sorted({0, *cuts, len(parts)}))], float(done_s[-1])


def _row_groups(parts: list[PartRows]) -> Iterator[Columns]:
    """Yields the rows in groups whose sizes do not depend on how the clip was cut, so that neither does the table."""
    group = None
    for part in filter(lambda part: part.frames, parts):
        row = np.dtype(part.fields)
        if part.path.stat().st_size != part.frames * row.itemsize:
            raise GpufaceError(f"the temporary file {part.path} was changed")
        with part.path.open("rb") as file:
            while len(more := np.fromfile(file, row, ROW_GROUP - (0 if group is None else len(group)))):
                group = more if group is None else np.concatenate([group, more])
                if len(group) == ROW_GROUP:
                    yield _columns(group)
                    group = None
    if group is not None:
        yield _columns(group)


def _columns(records: np.ndarray) -> Columns:
    return {name: records[name] for name in records.dtype.names or ()}
