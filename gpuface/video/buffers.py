"""Where a window's frames gather: in main memory, or on a GPU."""

import torch
from torch import Tensor

from gpuface.video.picture import GAIN, Picture
from gpuface.video.scratch import Scratch
from gpuface.video.view import View
from gpuface.video.windowing import MAX_BYTES

UPLOAD_BYTES = 4 << 20  # large enough for the bus, small enough to travel while the next frames are decoded

_scratch = Scratch(MAX_BYTES)


class FrameBuffer:
    """Each frame goes from the decoder's memory to its place in one step."""

    def __init__(self, view: View, capacity: int) -> None:
        self._view = view
        self._pixels = _scratch.take(capacity, *view.shape)

    def put(self, index: int, picture: Picture) -> None:
        picture.render(self._view, self._pixels[index])

    def shift(self, start: int, stop: int) -> None:
        """Move frames start:stop to the front."""
        self._pixels[: stop - start] = self._pixels[start:stop]

    def first(self, count: int) -> Tensor:
        return torch.from_numpy(self._pixels[:count])


class DeviceBuffer(FrameBuffer):
    """Frames decoded on the CPU are uploaded in pinned chunks, as the view alone, without waiting for the device.

    All work is queued on the current stream, so it is ordered with the analysis. Torch hands out a pinned block
    again only once its copy is done.
    """

    def __init__(self, view: View, capacity: int, device: torch.device) -> None:
        self._view = view
        self._frames = torch.empty((capacity, *view.shape), dtype=torch.uint8, device=device)
        self._chunk_shape = (max(1, UPLOAD_BYTES // self._frames[0].numel()), *view.shape)
        self._chunk = torch.empty(0)
        self._chunk_start = self._chunk_length = 0

    def put(self, index: int, picture: Picture) -> None:
        if isinstance(picture.luma, Tensor):
            self._upload()
            luma = self._view.apply(picture.luma)
            self._frames[index] = (luma * GAIN).sub_(16 * GAIN).round_().clamp_(0, 255) if picture.limited else luma
            return
        if not self._chunk_length:
            self._chunk = torch.empty(self._chunk_shape, dtype=torch.uint8, pin_memory=self._frames.is_cuda)
            self._pixels, self._chunk_start = self._chunk.numpy(), index
        super().put(self._chunk_length, picture)
        self._chunk_length += 1
        if self._chunk_length == len(self._pixels):
            self._upload()

    def shift(self, start: int, stop: int) -> None:
        self._upload()
        self._frames[: stop - start] = self._frames[start:stop].clone()  # the two may overlap

    def first(self, count: int) -> Tensor:
        self._upload()
        return self._frames[:count]

    def _upload(self) -> None:
        if length := self._chunk_length:
            self._frames.narrow(0, self._chunk_start, length).copy_(self._chunk[:length], non_blocking=True)
            self._chunk_length = 0


def frame_buffer(view: View, capacity: int, device: str | torch.device) -> FrameBuffer:
    device = torch.device(device)
    return FrameBuffer(view, capacity) if device.type == "cpu" else DeviceBuffer(view, capacity, device)
