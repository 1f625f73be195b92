"""Running torch code in the way that suits its device.

On a CPU, a loop that torch runs slowly goes to its Numba twin, of which the torch function is the definition. On a GPU,
a step's kernels are replayed as one CUDA graph. On both, rows go in batches of a few sizes.
"""

import logging
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from importlib import import_module
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])

_twins_on = ContextVar("twins_on", default=True)


@contextmanager
def definitions_only() -> Iterator[None]:
    """Run the torch definitions on the CPU too, as a GPU would."""
    token = _twins_on.set(False)
    try:
        yield
    finally:
        _twins_on.reset(token)


def has_twin(definition: Function) -> Function:
    """Send CPU tensors to the function's namesake in the `_twin` module beside it, which takes and gives arrays.

    A twin has no gradient, so a call that needs one stays with the definition.
    """

    @cache
    def twin() -> Callable[..., Any]:
        return getattr(import_module(f"{definition.__module__}_twin"), definition.__name__)

    @wraps(definition)
    def dispatch(*arguments: Any) -> Any:
        is_learning = torch.is_grad_enabled() and any(getattr(each, "requires_grad", False) for each in arguments)
        if not arguments[0].is_cpu or not _twins_on.get() or is_learning:
            return definition(*arguments)
        result = twin()(*map(_as_array, arguments))
        return tuple(map(torch.from_numpy, result)) if isinstance(result, tuple) else torch.from_numpy(result)

    return cast(Function, dispatch)


def _as_array(argument: Any) -> Any:
    """Contiguous, but for frames: they are too large to copy, and may be every Nth of a window."""
    if not isinstance(argument, torch.Tensor):
        return argument
    return argument.numpy() if argument.dtype == torch.uint8 else argument.detach().contiguous().numpy()


# Libraries plan their kernels and memory anew for each size of batch, so batches are filled up to one of a few.
# The last is the usual one: on a CPU it stays in the cache, and on a GPU it takes up to about 3 GB.
SIZES = {"cpu": (2, 8, 16, 32, 48, 64, 96, 128, 160, 192, 224, 256), "cuda": (16, 64, 256, 512, 1024)}
# FAISS, cuBLAS and cuDNN each have their own words for it.
_OUT_OF_MEMORY = re.compile(r"out of memory|alloc[ _]fail|allocation_failed|failed to cudamalloc", re.IGNORECASE)


class CaptureError(RuntimeError):
    """A function that works could not be recorded as a graph."""


class Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    given: Tensor  # a graph reads and writes fixed addresses
    result: Tensor


class Replayer:
    """Records a function as a graph, and replays it. The function must never wait for the device."""

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device)
        self._recordings: dict[Hashable, Recording] = {}

    def __call__(self, name: Hashable, function: Callable[[Tensor], Tensor], given: Tensor) -> Tensor:
        key = (name, given.shape)
        if key not in self._recordings:
            try:
                self._recordings[key] = self._record(function, given.clone())
            except torch.OutOfMemoryError:
                self._recordings.clear()  # the smaller batches that follow need the room
                raise
        recording = self._recordings[key]
        recording.given.copy_(given)
        recording.graph.replay()
        return recording.result.clone()  # the graphs share their memory, so the next may write over it

    def _record(self, function: Callable[[Tensor], Tensor], given: Tensor) -> Recording:
        # Libraries set themselves up for each stream on a first call, which cannot be recorded.
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            function(given)
        torch.cuda.current_stream().wait_stream(self._stream)
        earlier = next(iter(self._recordings.values()), None)
        graph = torch.cuda.CUDAGraph()
        try:
            with torch.cuda.graph(graph, pool=earlier.graph.pool() if earlier else None, stream=self._stream):
                result = function(given)
        except RuntimeError as error:
            raise error if _is_out_of_memory(error) else CaptureError(error) from None
        return Recording(graph, given, result)


class Batcher:
    """Runs a function in batches of at most `size` rows; 0 takes the usual size for the device."""

    def __init__(self, device: torch.device, size: int = 0) -> None:
        self._device = device
        self._sizes = SIZES[device.type]
        self.size = size or self._sizes[-1]

    def __call__(self, function: Callable[..., Sequence[Tensor]], *rows: Tensor) -> list[Tensor]:
        """Calls `function` on slices of the equally long, non-empty `rows`, which may still be on the host.

        Running out of memory halves the batch for good.
        """
        results: list[list[Tensor]] = []
        done = 0
        while count := min(self.size, len(rows[0]) - done):
            size = min(size for size in (*self._sizes, self.size) if size >= count)
            try:
                batch = [self._filled(part[done : done + count], size) for part in rows]
                results.append([result[:count] for result in function(*batch)])
                done += count
                continue
            except (RuntimeError, MemoryError) as error:
                if size == 1 or not _is_out_of_memory(error):
                    raise
            self.size = size // 2
            logging.getLogger("gpuface").warning("Out of device memory: going on in batches of %d.", self.size)
            torch.cuda.empty_cache()  # FAISS cannot use what torch holds in reserve
        return results[0] if len(results) == 1 else [torch.cat(parts) for parts in zip(*results, strict=True)]

    def _filled(self, rows: Tensor, size: int) -> Tensor:
        """Moves the rows to the device, and repeats the last until there are `size`."""
        rows = rows.to(self._device, non_blocking=True)
        return rows if len(rows) == size else rows[torch.arange(size, device=self._device).clamp_(max=len(rows) - 1)]


def staged(requests: Sequence[np.ndarray], device: torch.device) -> Tensor:
    """Joins arrays of records as uint8 (B, bytes of a record), in memory that the device copies without a wait."""
    shape = sum(map(len, requests)), requests[0].itemsize
    joined = torch.empty(shape, dtype=torch.uint8, pin_memory=device.type == "cuda")
    np.concatenate([records.view(np.uint8) for records in requests], out=joined.numpy().reshape(-1))
    return joined


def _is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))
