"""The model file: one safetensors file with a format version and a checksum. Importing this does not import torch."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from gpuface.core.errors import GpufaceError
from gpuface.core.files import atomic_path
from gpuface.core.release import check_version

if TYPE_CHECKING:
    from torch import Tensor, nn


Arrays = dict[str, np.ndarray]


# Format 2 does not tell eyes that are cast down. Format 1 has no `eye_reader`, so no gaze, and no `ranges` for 8 bits.
FORMAT_VERSION = 3
MAX_MODEL_BYTES = 256 << 20

Network = TypeVar("Network", bound="nn.Module")


def read_weights(path: Path, what: str, max_bytes: int) -> tuple[Arrays, dict[str, str]]:
    """The file's arrays and its metadata. `what` names it in errors, as in "pose model"."""
    if not path.is_file():
        raise GpufaceError(f"{what} {path} is not a file")
    if path.stat().st_size > max_bytes:
        raise GpufaceError(f"{what} {path} is over the limit of {max_bytes >> 20} MB")
    try:
        with safe_open(path, "numpy") as file:
            return file.get_tensors(), file.metadata() or {}
    except (SafetensorError, TypeError) as error:  # TypeError: a number format that NumPy lacks
        raise GpufaceError(f"{what} {path} is damaged or not a safetensors file: {error}") from None


def write_weights(path: Path, arrays: Arrays, key: str, value: str) -> None:
    """Writes just one item of metadata, as safetensors puts several in no fixed order and the bytes would vary."""
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    with atomic_path(path) as temporary:
        temporary.write_bytes(save(contiguous, {key: value}))


@dataclass(frozen=True)
class Model:
    tensors: dict[str, "Tensor"]  # on the CPU
    hash: str

    @property
    def exemplars(self) -> "Tensor":
        """The 3D shapes (E, 68, 3), in interocular distances."""
        return self.tensors["exemplars"]

    def part(self, name: str) -> dict[str, "Tensor"]:
        prefix = f"{name}."
        return {key.removeprefix(prefix): value for key, value in self.tensors.items() if key.startswith(prefix)}

    def fill(self, network: Network, name: str) -> Network:
        from gpuface.kernels.layers import Linear

        network.load_state_dict(self.part(name))
        for path, layer in network.named_modules(prefix=name):
            if isinstance(layer, Linear):
                layer.name = path
        return network.requires_grad_(False)


def save_model(tensors: dict[str, "Tensor"], path: Path) -> None:
    """Half precision halves the file and changes no score."""
    arrays = {
        key: (value.half() if value.is_floating_point() else value).detach().contiguous().numpy()
        for key, value in tensors.items()
    }
    write_weights(path, arrays, "gpuface", f"{FORMAT_VERSION} {_checksum(arrays)}")


def load_model(path: Path) -> Model:
    import torch

    arrays, checksum = _read(path)
    tensors = {key: torch.from_numpy(array) for key, array in arrays.items()}
    return Model(
        {key: value.float() if value.is_floating_point() else value for key, value in tensors.items()}, checksum
    )


def model_hash(path: Path) -> str:
    return _read(path)[1]


def _read(path: Path) -> tuple[Arrays, str]:
    arrays, metadata = read_weights(path, "model", MAX_MODEL_BYTES)
    version, _, checksum = metadata.get("gpuface", "").partition(" ")
    if not version.isdecimal():
        raise GpufaceError(f"{path} is not a model from `gpuface train`")
    check_version(f"model {path}", int(version), FORMAT_VERSION)
    if _checksum(arrays) != checksum:
        raise GpufaceError(f"model {path} is damaged: its contents do not match its checksum")
    return arrays, checksum


def _checksum(arrays: Arrays) -> str:
    digest = hashlib.sha256()
    for key, array in sorted(arrays.items()):
        digest.update(f"{key} {array.dtype} {array.shape}".encode())
        digest.update(array.data)
    return digest.hexdigest()[:16]
