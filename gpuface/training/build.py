"""The whole model, part by part."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn
from torch import Tensor, nn

from gpuface.core.errors import GpufaceError
from gpuface.core.files import short_hash
from gpuface.core.model import load_model, model_hash, save_model
from gpuface.face.exemplars.consensus import Consensus
from gpuface.training.calibration import calibrate, measure_ranges
from gpuface.training.corpus import Corpus, load_corpus
from gpuface.training.exemplars import build_exemplars, build_votes
from gpuface.training.eyes.reader import train_eye_reader
from gpuface.training.finder import train_finder
from gpuface.training.gaps import build_exemplar_patches, train_mouth_reader
from gpuface.training.optimise import TrainingRun
from gpuface.training.refiner import train_refiner

MIN_FACES = 20
UNSEEN_SHARE, MAX_UNSEEN = 0.1, 1500
HEAD_MODEL = "ict_facekit.npz"


def train(
    folders: Sequence[Path],
    output: Path,
    effort: float = 1.0,
    seed: int = 0,
    start: Path | None = None,
    gaze_bias: tuple[float, float] = (0, 0),
    portraits: bool = False,
    eyes_only: bool = False,
) -> str:
    """Writes the model and returns its hash. An interrupted run goes on from its checkpoints."""
    _check_output(output)
    first_model = load_model(start) if start else None
    corpus = load_corpus(*folders)
    _check_corpus(corpus, folders)
    corpus = replace(corpus, gaze={row: angles - gaze_bias for row, angles in corpus.gaze.items()})
    head = next((folder / HEAD_MODEL for folder in folders if (folder / HEAD_MODEL).exists()), None)

    run_id = short_hash(
        f"{corpus.checksum()} {effort} {seed} {portraits} {eyes_only} {first_model and first_model.hash}"
    )
    checkpoints = output.with_name(f".gpuface-checkpoints-{run_id}")
    checkpoints.mkdir(parents=True, exist_ok=True)
    with Progress(*Progress.get_default_columns(), TimeElapsedColumn(), console=Console(stderr=True)) as progress:
        run = TrainingRun(progress, checkpoints, effort, seed, first_model.tensors if first_model else {})
        save_model(
            retrain_eyes(corpus, run, portraits) if eyes_only else build_model(corpus, head, run, portraits), output
        )
    shutil.rmtree(checkpoints)
    return model_hash(output)


def _check_output(output: Path) -> None:
    if output.exists():
        try:
            model_hash(output)
        except GpufaceError:
            raise GpufaceError(f"{output} exists and is not a model; choose another name with -o") from None


def _check_corpus(corpus: Corpus, folders: Sequence[Path]) -> None:
    names = " and ".join(map(str, folders))
    if len(corpus) < MIN_FACES:
        raise GpufaceError(f"{names} has {len(corpus)} faces, but training needs at least {MIN_FACES}")
    readable = int(corpus.has_readable_eyes.sum())
    if readable < MIN_FACES // 2:
        raise GpufaceError(
            f"{names} has {readable} faces with an eyelid gap and fine landmarks, "
            f"but training needs at least {MIN_FACES // 2}"
        )


def build_model(corpus: Corpus, head: Path | None, run: TrainingRun, portraits: bool = False) -> dict[str, Tensor]:
    """A model to start from keeps its exemplars, words and votes, and only its networks go on learning."""
    seen, unseen = split(corpus, run.seed)
    tensors = _without_eye_reader(run.start)
    if not tensors:
        tensors["exemplars"] = torch.from_numpy(build_exemplars(seen, head, seed=run.seed))
        tensors |= build_votes(seen, run)
        tensors |= build_exemplar_patches(seen, run)
    consensus = Consensus(tensors, hypotheses=128, top=25, descriptor_every=2)  # between the configs' own
    finder = train_finder(seen, run)
    tensors |= _named("finder", finder)
    tensors |= _named("refiner", train_refiner(seen, consensus, tensors["exemplars"], finder, run))
    tensors |= _named("eye_reader", train_eye_reader(seen, run, portraits))
    tensors |= _named("readers.mouth", train_mouth_reader(seen, run))
    tensors |= calibrate(tensors, unseen, run)
    return tensors | measure_ranges(tensors, seen, run)


def retrain_eyes(corpus: Corpus, run: TrainingRun, portraits: bool) -> dict[str, Tensor]:
    """Keeps all else of the model that it starts from, so that heads, landmarks and poses stay the same to the bit."""
    kept = _without_eye_reader(run.start)
    tensors = kept | _named("eye_reader", train_eye_reader(corpus, run, portraits))
    return tensors | measure_ranges(tensors, corpus, run) | kept


def _without_eye_reader(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    prefixes = ("eye_reader.", "ranges.eye_reader.", "readers.eye.")  # the last is format 1's
    return {key: value for key, value in tensors.items() if not key.startswith(prefixes)}


def split(corpus: Corpus, seed: int) -> tuple[Corpus, Corpus]:
    """The faces to train on, and those kept for calibration."""
    order = np.random.default_rng(seed).permutation(len(corpus))
    count = min(int(UNSEEN_SHARE * len(corpus)), MAX_UNSEEN)
    return corpus.subset(np.sort(order[count:])), corpus.subset(np.sort(order[:count]))


def _named(name: str, network: nn.Module) -> dict[str, Tensor]:
    return {f"{name}.{key}": value for key, value in network.state_dict().items()}
