"""Stage 2 on any number of faces, wherever its model runs: in this process, or in a GPU's server."""

from dataclasses import replace
from functools import partial
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from gpuface.core.config import FaceSettings
from gpuface.core.cuda import working_on
from gpuface.core.model import Model
from gpuface.core.types import Faces, Heads, Parts
from gpuface.face.exemplars.sift import Vocabulary
from gpuface.face.fitting import FaceFitter
from gpuface.face.gaps import GapMeter
from gpuface.face.shape import Fit
from gpuface.face.steps import (
    MAX_REQUEST_BYTES,
    Fitted,
    Guesses,
    Step,
    cut_patches,
    pack,
    patch_corners,
    patch_sides,
    record_type,
    unpack,
    widths,
)
from gpuface.kernels.running import Batcher, Replayer, staged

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
