"""PyAV on NVIDIA's decoder: frames are born on the device.

FFmpeg does not mark damage inside a frame that hardware decodes. So the CPU reads every frame too, and only those
that it finds whole are used.
"""

from collections.abc import Iterable
from typing import Any

import torch
from av import VideoFrame
from av.codec.hwaccel import HWAccel, hwdevices_available
from av.video.stream import VideoStream

from gpuface.core.errors import VideoError
from gpuface.video.picture import Picture, is_limited
from gpuface.video.reader import Reader
from gpuface.video.source import Pictures, Source

CODECS = ("h264", "hevc", "vp9")  # their standards fix every pixel, so any decoder gives the same luma


class Nvdec:
    name = "nvdec"

    def __init__(self, source: Source, device: torch.device) -> None:
        """Raises VideoError unless the first frame equals the CPU's."""
        if device.type != "cuda" or not torch.cuda.is_available():
            raise VideoError("NVDEC needs a CUDA device")
        if "cuda" not in hwdevices_available():
            raise VideoError("this PyAV was built without NVDEC")
        if reason := source.not_plain(CODECS):
            raise VideoError(f"NVDEC cannot read this clip: {reason}")
        self.seekable = source.seekable
        self._source = source
        self._index = torch.cuda.current_device() if device.index is None else device.index
        found, (_, expected) = next(self.pictures(0, 1), None), next(source.pictures())
        if found is None or not torch.equal(found[1].luma.cpu(), torch.tensor(expected.luma)):
            raise VideoError("NVDEC cannot read this clip: its first frame differs from the CPU's")

    def pictures(self, start_s: float, stop_s: float) -> Pictures:
        on_device = self._source.read(start_s, stop_s, self._new_reader, self._show)
        return only_those_in(self._source.pictures(start_s, stop_s), on_device)

    def _new_reader(self) -> Reader:
        # FFmpeg refuses torch's primary context, whose flags are not its own, but accepts it as the current one.
        options: dict[str, Any] = {"primary_ctx": "0", "current_ctx": "1"}
        with torch.cuda.device(self._index):
            torch.cuda.synchronize()  # makes that context current on this thread
            hwaccel = HWAccel(
                "cuda", str(self._index), allow_software_fallback=False, options=options, is_hw_owned=True
            )
            return self._source.new_reader(hwaccel)

    def _show(self, frame: VideoFrame, stream: VideoStream) -> Picture:
        if (frame.width, frame.height) != self._source.display.stored:
            raise VideoError("NVDEC cannot read this clip: its frame size changes")
        # FFmpeg fills its frames on the default stream. The copy there is ordered after that and before the frame's
        # memory is used again. PyAV's DLPack export takes no stream.
        with torch.cuda.stream(torch.cuda.default_stream(self._index)):
            luma = torch.from_dlpack(frame.planes[0].__dlpack__()).clone()
        return Picture(luma, is_limited(frame))


def only_those_in(whole: Iterable[tuple[float, object]], decoded: Pictures) -> Pictures:
    """The decoded pictures at the times of the whole ones."""
    for whole_s, _ in whole:
        time_s, picture = next(((time_s, picture) for time_s, picture in decoded if time_s >= whole_s), (None, None))
        if picture is None or time_s != whole_s:
            raise VideoError(f"NVDEC cannot read this clip: it loses the frame at {whole_s:.1f} s")
        yield whole_s, picture
