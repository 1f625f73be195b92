"""Precision and recall of the head after each step: Figure 3 of Smith et al."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from gpuface.core.columns import HEAD_BOX
from gpuface.core.errors import GpufaceError, VideoError
from gpuface.store.clip import StoredClip
from gpuface.store.progress import progress
from gpuface.study.coding.labels import HeadLabels, Pairs

if TYPE_CHECKING:
    from gpuface.engine.pipeline import Engine

STEPS = ("detection", "elimination", "tracking")
RESULT = "result"


@dataclass(frozen=True)
class Boxes:
    rows: np.ndarray  # (K,) the row of the labels for each box's frame
    boxes: np.ndarray  # (K, 4) x, y, width, height


@dataclass(frozen=True)
class HeadScore:
    """Boxes on the labelled head count once a frame. Every other box in a labelled frame is a false one."""

    step: str
    found: int
    false: int
    missed: int


def score_heads(pairs: Pairs, min_overlap: float, with_steps: bool, device: str) -> list[HeadScore]:
    """The last score is that of the stored tables. The steps before it are found again from the videos."""
    if pairs.heads is None:
        return []
    by_step = _boxes_of_steps(pairs, device) if with_steps else {}
    stored = np.stack([pairs.results[name] for name in HEAD_BOX], axis=1)
    rows = np.flatnonzero(np.isfinite(stored).all(axis=1))
    by_step[RESULT] = Boxes(rows, stored[rows])
    return [_score(step, boxes, pairs.heads, min_overlap) for step, boxes in by_step.items()]


def _score(step: str, answers: Boxes, labels: HeadLabels, min_overlap: float) -> HeadScore:
    on_head = _intersection_over_union(answers.boxes, labels.boxes[answers.rows]) >= min_overlap
    found = len(np.unique(answers.rows[on_head]))
    false = np.count_nonzero(labels.is_labelled[answers.rows] & ~on_head)
    heads = np.count_nonzero(np.isfinite(labels.boxes).all(axis=1))
    return HeadScore(step, found, int(false), int(heads) - found)


def _intersection_over_union(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of boxes (K, 4), pair by pair."""
    first_corner, first_size = np.split(first, 2, axis=1)
    second_corner, second_size = np.split(second, 2, axis=1)
    low = np.maximum(first_corner, second_corner)
    high = np.minimum(first_corner + first_size, second_corner + second_size)
    shared = (high - low).clip(min=0).prod(axis=1)
    return shared / (first_size.prod(axis=1) + second_size.prod(axis=1) - shared)


def _boxes_of_steps(pairs: Pairs, device: str) -> dict[str, Boxes]:
    rows: dict[str, list[np.ndarray]] = {step: [] for step in STEPS}
    boxes: dict[str, list[np.ndarray]] = {step: [] for step in STEPS}
    engine = None
    for labelled in progress(pairs.clips, "head steps"):
        engine = _engine_for(labelled.clip, engine, device)
        row_of_frame = dict(zip(labelled.frames.tolist(), labelled.rows.tolist(), strict=True))
        for step, found in _head_steps(labelled.clip, engine).items():
            frames, found_boxes = found[:, 0].astype(int), found[:, 1:]
            is_labelled = np.isin(frames, labelled.frames)
            rows[step].append(np.array([row_of_frame[frame] for frame in frames[is_labelled].tolist()], int))
            boxes[step].append(found_boxes[is_labelled])
    return {step: Boxes(np.concatenate(rows[step]), np.concatenate(boxes[step])) for step in STEPS}


def _head_steps(clip: StoredClip, engine: "Engine") -> dict[str, np.ndarray]:
    try:
        clip.check_source()
        return engine.head_steps(clip.source, fps=clip.frames_fps)
    except VideoError as error:
        raise GpufaceError(f"{clip.source}: {error}; --no-steps needs no video") from None


def _engine_for(clip: StoredClip, last: "Engine | None", device: str) -> "Engine":
    """With the config and model that the clip was analysed with."""
    from gpuface.core.config import Config
    from gpuface.engine.pipeline import Engine

    config = Config.model_validate({key: value for key, value in clip.config.items() if key != "events"})
    engine = last if last and last.config == config else Engine(config, device)
    if engine.model_hash != clip.model_hash:
        raise GpufaceError(f"{clip.name} was analysed with another model: run it again, or give --no-steps")
    return engine
