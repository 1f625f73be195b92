"""Getting the image-text model, and running its two sides. Torch and transformers load only when one is run."""

import hashlib
import logging
import textwrap
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from gpuface.core.devices import first_line
from gpuface.core.errors import GpufaceError
from gpuface.core.event_settings import EventSettings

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
    """Loads one part of the model, such as `SiglipVisionModel`. The other parts' weights are not read."""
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
    """Returns their embeddings (N, D), and the factor by which the model turns a cosine into log odds."""
    import torch

    model, tokenizer = load_pretrained("SiglipModel", folder), load_pretrained("AutoTokenizer", folder)
    length = model.config.text_config.max_position_embeddings  # it was trained on sentences padded to this
    tokens = tokenizer(list(sentences), padding="max_length", truncation=True, max_length=length, return_tensors="pt")
    with torch.inference_mode():
        return model.text_model(tokens.input_ids).pooler_output.float().numpy(), model.logit_scale.exp().item()
