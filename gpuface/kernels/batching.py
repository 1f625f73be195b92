"""Running a step in batches that suit the device, and replaying its kernels as one CUDA graph."""

import logging
import re
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

# Libraries plan their kernels and memory anew for each size of batch, so batches are filled up to one of a few.
# The last is the usual one: on a CPU it stays in the cache, and on a GPU it takes about 3 GB.
SIZES = {"cpu": (2, 8, 16, 32, 48, 64, 96, 128, 160, 192, 224, 256), "cuda": (16, 64, 256, 512, 1024)}
# FAISS, cuBLAS and cuDNN each have their own words for it.
_OUT_OF_MEMORY = re.compile(r"out of memory|alloc[ _]fail|allocation_failed|failed to cudamalloc", re.IGNORECASE)

Stage = Callable[..., Sequence[Tensor]]


class Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    given: Tensor  # a graph reads and writes fixed addresses
    result: Tensor


class Replayer:
    """For functions that never wait for the device, and whose shapes follow from their argument's."""

    def __init__(self) -> None:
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
        function(given)  # libraries set themselves up on a first call, which cannot be recorded
        earlier = next(iter(self._recordings.values()), None)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=earlier.graph.pool() if earlier else None):
            result = function(given)
        return Recording(graph, given, result)


class Batcher:
    def __init__(self, device: torch.device, size: int = 0) -> None:
        self._device = device
        self._sizes = SIZES[device.type]
        self.size = size or self._sizes[-1]

    def __call__(self, stage: Stage, *rows: Tensor) -> list[Tensor]:
        """`stage` on slices of the equally long, non-empty `rows`, which may still be on the host.

        Running out of memory halves the batch for good.
        """
        results: list[Sequence[Tensor]] = []
        done, count = 0, len(rows[0])
        while done < count:
            taken = min(self.size, count - done)
            result = self._attempt(stage, [part[done : done + taken] for part in rows])
            if result is None:
                torch.cuda.empty_cache()  # FAISS cannot use what torch holds in reserve
                continue
            results.append(result)
            done += taken
        if len(results) == 1:
            return list(results[0])
        return [torch.cat(parts) for parts in zip(*results, strict=True)]

    def _attempt(self, stage: Stage, batch: list[Tensor]) -> list[Tensor] | None:
        """None if memory ran out, and a smaller batch may do."""
        count = len(batch[0])
        size = min(size for size in (*self._sizes, self.size) if size >= count)
        try:
            batch = [part.to(self._device, non_blocking=True) for part in batch]
            if size > count:
                last_repeated = torch.arange(size, device=self._device).clamp_(max=count - 1)
                batch = [part[last_repeated] for part in batch]
            return [result[:count] for result in stage(*batch)]
        except (RuntimeError, MemoryError) as error:
            if size == 1 or not is_out_of_memory(error):
                raise
        self.size = size // 2
        logging.getLogger("gpuface").warning("Out of device memory: going on in batches of %d.", self.size)
        return None


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))
