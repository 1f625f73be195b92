"""Stage 2 on any number of faces, wherever its model runs: in this process, or in a GPU's server.

What Stage 2 can be asked to do, and how its questions, patches of pixels and answers are packed for a device.
"""

import math
from dataclasses import dataclass, replace
from enum import Enum
from functools import partial
from typing import Protocol, Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from gpuface.core.columns import BOX_INTEROCULARS, LANDMARKS
from gpuface.core.config import FaceSettings
from gpuface.core.cuda import working_on
from gpuface.core.model import Model
from gpuface.core.types import Array, Faces, Heads, Parts, Rows, extents
from gpuface.face.exemplars.sift import Vocabulary
from gpuface.face.fitting import FaceFitter
from gpuface.face.gaps import GapMeter
from gpuface.face.shape import Fit
from gpuface.kernels.running import Batcher, Replayer, staged

AnyRows = TypeVar("AnyRows", bound=Rows)


@dataclass
class Guesses(Rows):
    """The heads from which fits start."""

    centre: Array  # (N, 2)
    size: Array  # (N,) as in Heads
    tilt: Array  # (N,) radians clockwise; only a refit uses it

    @property
    def interocular(self) -> np.ndarray:
        return self.size / BOX_INTEROCULARS

    def shifted(self, offset: np.ndarray) -> Self:
        return replace(self, centre=self.centre + offset)


@dataclass
class Fitted(Rows):
    """Faces whose eyes and mouth are to be read."""

    landmarks: Array  # (N, 68, 2)
    rotation: Array  # (N, 3, 3)
    interocular: Array  # (N,)
    limits: Array  # (N, 2) x and y of the frame's last pixel

    @property
    def centre(self) -> np.ndarray:
        return np.mean(extents(self.landmarks), 0)

    def shifted(self, offset: np.ndarray) -> Self:
        return replace(self, landmarks=self.landmarks + offset[:, None], limits=self.limits + offset)


class Step(Enum):
    FIT = "fit"  # Guesses -> Faces, by every step that the config asks for
    REFIT = "refit"  # Guesses -> Faces, by the last pass alone
    READ = "read"  # Fitted -> Parts

    @property
    def question(self) -> Guesses | Fitted:
        """An empty table that shows the question's fields and their shapes."""
        if self is Step.READ:
            return Fitted(np.empty((0, LANDMARKS, 2)), np.empty((0, 3, 3)), np.empty(0), np.empty((0, 2)))
        return Guesses(np.empty((0, 2)), np.empty(0), np.empty(0))

    @property
    def answer(self) -> Faces | Parts:
        return Parts.unknown(0) if self is Step.READ else Faces.unknown(0)


def widths(layout: Rows) -> list[int]:
    """How many of the matrix's columns each field takes."""
    return [math.prod(array.shape[1:]) for array in layout.arrays()]


def pack(rows: Rows) -> np.ndarray:
    fields = [array.reshape(len(array), width) for array, width in zip(rows.arrays(), widths(rows), strict=True)]
    return np.concatenate(fields, 1, dtype=np.float32)


def unpack(matrix: Array, layout: AnyRows) -> AnyRows:
    """Views of an array's or a tensor's columns."""
    fields, start = [], 0
    for array, width in zip(layout.arrays(), widths(layout), strict=True):
        fields.append(matrix[:, start : start + width].reshape(len(matrix), *array.shape[1:]))
        start += width
    return type(layout)(*fields)


SIDES = (128, 192, 256, 384, 512, 768, 1024)  # few, as only patches of one size can share a batch
# Interocular distances across. A fit may move, grow and tilt its crop.
SPANS = {Step.FIT: 5.0, Step.REFIT: 4.0, Step.READ: 3.6}
MAX_REQUEST_BYTES = 16 << 20  # holds the records of a usual window


def record_type(step: Step, side: int) -> np.dtype:
    """A face's question and its patch lie side by side, so that a batch is one block of memory."""
    return np.dtype([("question", np.float32, sum(widths(step.question))), ("patch", np.uint8, (side, side))])


def patch_sides(step: Step, interocular: np.ndarray) -> np.ndarray:
    smallest_that_fits = np.searchsorted(SIDES, SPANS[step] * interocular)
    return np.take(SIDES, smallest_that_fits, mode="clip")


def patch_corners(centres: np.ndarray, side: int, frame_shape: tuple[int, ...]) -> np.ndarray:
    """Top left pixels (B, 2). A patch stays inside the frame, so that near an edge the two have the same edge."""
    last_corner = np.maximum(np.array(frame_shape[::-1]) - side, 0)
    return np.clip(np.nan_to_num(centres) - side // 2, 0, last_corner).astype(int)


def cut_patches(frames: np.ndarray, index: np.ndarray, corners: np.ndarray, patches: np.ndarray) -> None:
    """Fills `patches` (B, side, side) from frames (T, H, W). Beyond a smaller frame they are black, as a crop is."""
    side = patches.shape[1]
    height, width = np.minimum(frames.shape[1:], side)
    for patch, frame, (x, y) in zip(patches, index.tolist(), corners.tolist(), strict=True):
        patch[:height, :width] = frames[frame, y : y + height, x : x + width]
    patches[:, height:] = 0
    patches[:, :, width:] = 0


MAX_GPU_HYPOTHESES = 1 << 20  # in a batch. They take about 2 GB; a usual batch of `paper` would take over 7


class FaceModel(nn.Module):
    def __init__(self, model: Model, settings: FaceSettings) -> None:
        super().__init__()
        self.fitter = FaceFitter(model, settings)
        self.meter = GapMeter(model, settings)

    def forward(self, step: Step, frames: Tensor, index: Tensor, questions: Tensor) -> Tensor:
        """uint8 frames (T, H, W), each face's frame (B,) and packed questions (B, Q) -> packed answers (B, A)."""
        asked = unpack(questions, step.question)
        answer: Faces | Parts
        if isinstance(asked, Fitted):
            answer = self.meter(frames, index, Fit(asked.landmarks, asked.rotation, asked.interocular), asked.limits)
        elif step is Step.REFIT:
            answer = self.fitter.refit(frames, index, asked.centre, asked.size, asked.tilt)
        else:
            answer = self.fitter.fit(frames, index, asked.centre, asked.size)
        return torch.cat([field.reshape(len(index), -1) for field in answer.arrays()], 1)


class Runner:
    """Runs the model on a device of this process. It takes and gives NumPy matrices, and waits for the device once."""

    def __init__(
        self, model: Model, settings: FaceSettings, device: torch.device, graphs: bool = False, faiss: bool = False
    ) -> None:
        """On a GPU, `graphs` makes each batch of patches one CUDA graph, and `faiss` lets FAISS look up the words."""
        self.device = device
        self.arithmetic = "float32"
        self.model = FaceModel(model, settings).to(device)
        self.batcher = Batcher(device, settings.batch_size)
        if device.type == "cuda" and not settings.batch_size:
            self.batcher.size = min(self.batcher.size, MAX_GPU_HYPOTHESES // settings.hypotheses)
        for module in self.model.modules():
            if isinstance(module, Vocabulary):
                module.faiss_on_gpu = faiss
        self._replayer = Replayer(device) if graphs else None
        self._faiss = faiss and settings.consensus

    def holds(self, frames: Tensor) -> bool:
        return frames.device == self.device

    @torch.inference_mode()
    def on_frames(self, step: Step, frames: Tensor, index: np.ndarray, questions: np.ndarray) -> np.ndarray:
        """Answers packed questions about frames that are on this device."""
        with working_on(self.device):
            rows = torch.from_numpy(index), torch.from_numpy(questions)
            (answers,) = self.batcher(lambda *batch: [self.model(step, frames, *batch)], *rows)
            return answers.cpu().numpy()

    @torch.inference_mode()
    def on_patches(self, step: Step, *requests: np.ndarray) -> np.ndarray:
        """Answers records of `record_type`, whose patches must be of one size."""
        side = requests[0]["patch"].shape[1]

        def answer(records: Tensor) -> Tensor:
            questions = records[:, : -side * side].view(torch.float32)
            patches = records[:, -side * side :].unflatten(1, (side, side))
            return self.model(step, patches, torch.arange(len(records), device=records.device), questions)

        replayer = None if self._faiss and step is Step.FIT else self._replayer  # FAISS's kernels cannot be recorded
        run = partial(replayer, step, answer) if replayer else answer
        with working_on(self.device):
            (answers,) = self.batcher(lambda records: [run(records)], staged(requests, self.device))
            return answers.cpu().numpy()


class PatchRunner(Protocol):
    def on_patches(self, step: Step, records: np.ndarray, /) -> np.ndarray: ...


class FaceStage:
    """Its methods take uint8 frames (T, H, W) and each face's frame (B,), and give NumPy rows."""

    def __init__(self, settings: FaceSettings, runner: PatchRunner) -> None:
        self.settings = settings
        self.runner = runner

    def fit(self, frames: Tensor, index: np.ndarray, heads: Heads) -> Faces:
        """Fits faces by every step that the config asks for, from heads as a detector gives them."""
        return self._faces(Step.FIT, frames, index, Guesses(heads.centre, heads.size, np.zeros(len(heads))))

    def refit(self, frames: Tensor, index: np.ndarray, heads: Heads, tilts: np.ndarray) -> Faces:
        """Fits faces by the last pass alone, from heads and tilts that are already close."""
        return self._faces(Step.REFIT, frames, index, Guesses(heads.centre, heads.size, tilts))

    def read_parts(self, frames: Tensor, index: np.ndarray, faces: Faces) -> Parts:
        height, width = frames.shape[1:]
        limits = np.tile([width - 1, height - 1], (len(faces), 1))
        fitted = Fitted(faces.landmarks, faces.rotation, faces.interocular, limits)
        answers, _ = self._ask(Step.READ, frames, index, fitted)
        return unpack(answers, Parts.unknown(0))

    def _faces(self, step: Step, frames: Tensor, index: np.ndarray, guesses: Guesses) -> Faces:
        answers, corners = self._ask(step, frames, index, guesses)
        faces = unpack(answers, Faces.unknown(0))
        return replace(faces, landmarks=faces.landmarks + corners[:, None], centre=faces.centre + corners)

    def _ask(
        self, step: Step, frames: Tensor, index: np.ndarray, questions: Guesses | Fitted
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns packed answers (B, A), and the origin (B, 2) of each answer's pixel coordinates."""
        answers = np.empty((len(index), sum(widths(step.answer))), np.float32)
        origins = np.zeros((len(index), 2), np.float32)
        if not len(index):
            return answers, origins
        if isinstance(self.runner, Runner) and self.runner.holds(frames):
            return self.runner.on_frames(step, frames, index, pack(questions)), origins

        sides = patch_sides(step, questions.interocular)
        for side in np.unique(sides).tolist():
            record = record_type(step, side)
            with_side = np.flatnonzero(sides == side)
            at_once = MAX_REQUEST_BYTES // record.itemsize
            for rows in np.split(with_side, range(at_once, len(with_side), at_once)):
                asked = questions[rows]
                corners = patch_corners(asked.centre, side, frames.shape[1:])
                records = np.empty(len(rows), record)
                records["question"] = pack(asked.shifted(-corners))
                cut_patches(frames.numpy(), index[rows], corners, records["patch"])
                answers[rows] = self.runner.on_patches(step, records)
                origins[rows] = corners
        return answers, origins
