"""Getting the image-text model, and running its two sides. Torch and transformers load only when one is run.

Where and when the image-text model looks: at the driver's upper body, and more often while it moves.
"""

import hashlib
import logging
import math
import textwrap
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from gpuface.core.activities import MAX_LOOK_GAP_S
from gpuface.core.devices import first_line
from gpuface.core.errors import GpufaceError
from gpuface.core.event_settings import EventSettings
from gpuface.core.types import Heads

HUB_NAME = "google/siglip2-base-patch16-224"
HUB_REVISION = "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2"  # the shipped wordings' embeddings are this one's
WEIGHTS = "model.safetensors"
FILES = (WEIGHTS, "config.json", "tokenizer.json", "tokenizer_config.json")
HASHED_BLOCKS, BLOCK_BYTES = 1024, 1024
HOW_TO_COPY = (
    f"where there is a network, run `hf download {HUB_NAME} --local-dir siglip2`, copy that folder here, "
    'and put activity_model = "siglip2" at the top of your config'
)


def prepare(settings: EventSettings) -> str:
    """Does once what every worker of a run would otherwise do, and returns the model's hash."""
    from gpuface.activity.wordings import remember

    identity = model_hash(model_folder(settings.activity_model))
    remember(settings, identity)
    return identity


@cache
def model_folder(named: Path | None) -> Path:
    """The folder that a config names, or else the hub's cache, which the first use fills."""
    if not find_spec("transformers"):
        raise GpufaceError('activities need more packages: pip install "gpuface[activities]"')
    folder = named or _from_hub()
    for name in FILES:
        if not (folder / name).is_file():
            raise GpufaceError(f"the activity model's folder {folder} has no {name}: {HOW_TO_COPY}")
    return folder


def _from_hub() -> Path:
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    cached = [try_to_load_from_cache(HUB_NAME, name, revision=HUB_REVISION) for name in FILES]
    if all(isinstance(path, str) for path in cached):
        return Path(str(cached[0])).parent
    logging.getLogger("gpuface").info("Downloading %s, which has 1.5 GB. This happens once.", HUB_NAME)
    try:
        return Path(snapshot_download(HUB_NAME, revision=HUB_REVISION, allow_patterns=list(FILES)))
    except Exception as error:  # the hub, its HTTP client and the disk each have their own kinds
        reason = textwrap.shorten(first_line(error), 100, placeholder="…")
        raise GpufaceError(f"cannot download {HUB_NAME} ({reason}): {HOW_TO_COPY}") from None


def model_hash(folder: Path) -> str:
    """A hash of blocks spread over the weights. Hashing all 1.5 GB would slow the start of every worker."""
    size = (folder / WEIGHTS).stat().st_size
    digest = hashlib.sha256(str(size).encode())
    with (folder / WEIGHTS).open("rb", buffering=0) as file:
        for block in range(HASHED_BLOCKS):
            file.seek(block * size // HASHED_BLOCKS)
            digest.update(file.read(BLOCK_BYTES))
    return digest.hexdigest()[:16]


def load_pretrained(class_name: str, folder: Path) -> Any:
    """One part of the model, such as `SiglipVisionModel`. The other parts' weights are not read."""
    import transformers

    logs = transformers.logging
    callers_level, callers_bars = logs.get_verbosity(), logs.is_progress_bar_enabled()
    logs.set_verbosity_error()  # it would list every weight of the other side
    logs.disable_progress_bar()
    try:
        return getattr(transformers, class_name).from_pretrained(folder, local_files_only=True)
    except Exception as error:  # a damaged file may fail in any of several libraries
        raise GpufaceError(f"cannot read the activity model in {folder}: {first_line(error)[:200]}") from None
    finally:
        logs.set_verbosity(callers_level)
        if callers_bars:
            logs.enable_progress_bar()


def embed_sentences(folder: Path, sentences: Sequence[str]) -> tuple[np.ndarray, float]:
    """Their embeddings (N, D), and the factor by which the model turns a cosine into log odds."""
    import torch

    model, tokenizer = load_pretrained("SiglipModel", folder), load_pretrained("AutoTokenizer", folder)
    length = model.config.text_config.max_position_embeddings  # it was trained on sentences padded to this
    tokens = tokenizer(list(sentences), padding="max_length", truncation=True, max_length=length, return_tensors="pt")
    with torch.inference_mode():
        return model.text_model(tokens.input_ids).pooler_output.float().numpy(), model.logit_scale.exp().item()


SIDE = 224  # of a picture, in pixels
BODY_HEADS = 2.6  # the same in head sizes
BELOW_HEAD = 0.3  # head sizes from the head's centre down to the picture's

TICK_S = 0.25  # between the frames that are compared
THUMBNAIL = 14  # pixels across: enough for a hand, and too few for noise
CHANGE_PER_LOOK = 0.3  # as a share of the thumbnail's contrast. A hand that rises to the ear gives about 0.7
MAX_RATE, MAX_MEAN_RATE = 2.0, 0.75  # looks a second, at one moment and over a window
SPARE_LOOKS = 2  # beyond that mean, as a short clip may be all action


def upper_body(frame: np.ndarray, head: Heads) -> np.ndarray:
    """The uint8 square (SIDE, SIDE) around one head in a gray frame. It is black if the head is unknown."""
    if not head.known[0]:
        return np.zeros((SIDE, SIDE), np.uint8)
    side = int(np.clip(round(BODY_HEADS * head.size[0]), 1, 2 * max(frame.shape)))
    x, y = (head.centre[0] + (0, BELOW_HEAD * head.size[0]) - side / 2).round()
    square = cv2.warpAffine(frame, np.array([[1, 0, -x], [0, 1, -y]], float), (side, side), flags=cv2.INTER_NEAREST)
    return cv2.resize(square, (SIDE, SIDE), interpolation=cv2.INTER_AREA if side > SIDE else cv2.INTER_CUBIC)


def picture_records(pictures: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """Packs pictures as a server takes them."""
    return np.ascontiguousarray(pictures).reshape(-1).view([("patch", np.uint8, (SIDE, SIDE))])


def choose_looks(frames: np.ndarray, times: np.ndarray, heads: Heads) -> np.ndarray:
    """The numbers of the frames (N, H, W) of one window to look at.

    Each stretch between two ticks earns a share of a look by its length, and by how much the picture changes in it.
    """
    _, ticks = np.unique(times // TICK_S, return_index=True)
    ticks = np.union1d(ticks, len(times) - 1)
    change = np.array([_change(frames[before], frames[after], heads[[before]]) for before, after in pairwise(ticks)])
    seconds = np.diff(times[ticks]).clip(0, MAX_LOOK_GAP_S)
    for_time = seconds / MAX_LOOK_GAP_S
    for_change = np.minimum(change / CHANGE_PER_LOOK, MAX_RATE * seconds - for_time)
    spare = MAX_MEAN_RATE * seconds.sum() + SPARE_LOOKS - for_time.sum()
    if for_change.sum() > spare:
        for_change *= spare / for_change.sum()
    earned = np.r_[0, np.cumsum(for_time + for_change)]
    count = max(math.ceil(earned[-1]), 1)
    middles = (np.arange(count) + 0.5) * earned[-1] / count
    return np.unique(np.interp(middles, earned, ticks).round().astype(int))


def _change(before: np.ndarray, after: np.ndarray, head: Heads) -> float:
    first, second = (
        cv2.resize(upper_body(frame, head), (THUMBNAIL, THUMBNAIL), interpolation=cv2.INTER_AREA).astype(float)
        for frame in (before, after)
    )
    return np.abs(second - first).mean() / max(first.std(), 1)
