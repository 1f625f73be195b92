"""The two decoders that can work on a GPU. Neither notices damage, so PyAV reads each frame too, as a check."""

from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

import numpy as np
import torch
from av import VideoFrame
from av.codec.hwaccel import HWAccel, hwdevices_available
from av.video.stream import VideoStream
from torch import Tensor

from gpuface.core.errors import VideoError
from gpuface.video.file import Pictures, Source
from gpuface.video.picture import Picture, View, is_limited
from gpuface.video.reader import Reader

NVDEC_CODECS = ("h264", "hevc", "vp9")  # their standards fix every pixel, so any decoder gives the same luma
DECORD_CODECS = ("h264", "hevc")
MAX_MEAN_DIFFERENCE = 2.5  # gray levels: Decord gives only RGB, and the way back to luma rounds and clips
LUMA_WEIGHTS = {1: (0.2126, 0.7152, 0.0722), 9: (0.2627, 0.678, 0.0593)}  # by FFmpeg's number: BT.709, BT.2020
BT601 = (0.299, 0.587, 0.114)


class Nvdec:
    """PyAV on NVIDIA's decoder, whose frames are born on the device. Only those that the CPU finds whole are used."""

    name = "nvdec"

    def __init__(self, source: Source, device: torch.device) -> None:
        """Raises VideoError unless the first frame equals the CPU's."""
        if device.type != "cuda" or not torch.cuda.is_available():
            raise VideoError("NVDEC needs a CUDA device")
        if "cuda" not in hwdevices_available():
            raise VideoError("this PyAV was built without NVDEC")
        if reason := source.not_plain(NVDEC_CODECS):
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


def import_decord(device: torch.device) -> ModuleType:
    """Decord has to be imported after torch, and after CUDA has started."""
    if device.type == "cuda" and torch.cuda.is_available():
        torch.cuda.init()
    try:
        import decord
    except (ImportError, OSError, RuntimeError) as error:
        missing = isinstance(error, ModuleNotFoundError)
        raise VideoError(
            "Decord is not installed (pip install 'gpuface[decord]')" if missing else f"Decord does not load: {error}"
        ) from None
    decord.logging.set_level(decord.logging.QUIET)  # what goes wrong is raised
    return decord


def decord_runs_on(device: torch.device) -> bool:
    """Whether this build of Decord has a decoder on the device itself. No wheel on PyPI has."""
    return device.type == "cuda" and bool(import_decord(device).gpu(device.index or 0).exist)


class Decord:
    """Left alone, Decord drops, repeats or mistimes frames of many ordinary files without a word.

    So it gets only kinds of file that it reads right, times come from the packets, and its pictures are compared with
    PyAV's as they pass.
    """

    name = "decord"
    seekable = False  # its seeks are not exact in every file that it reads right from the start

    def __init__(self, source: Source, device: torch.device) -> None:
        """Raises VideoError for a file that Decord would misread, as far as that shows without decoding it all."""
        self._decord, self._source = import_decord(device), source
        self._on_gpu = decord_runs_on(device)
        self._index = torch.cuda.current_device() if self._on_gpu and device.index is None else device.index
        if source.format not in ("mov", "matroska"):
            raise _misread(f"it is right only in MP4 and Matroska, and this is {source.format}")
        if reason := source.not_plain(DECORD_CODECS):
            raise _misread(reason)
        if len(source.streams) > 1:
            raise _misread("it has several video streams")
        if self._on_gpu and not source.limited:
            raise _misread("on a GPU it takes full-range luma for limited")
        self._times = self._packet_times()
        next(self.pictures(0, np.inf))

    def _packet_times(self) -> np.ndarray:
        with self._source.new_reader() as reader:
            stamps = np.fromiter((None if p.is_discard else p.pts for p in reader.packets()), np.float64)
        if reader.fault:
            raise _misread(reader.fault.describe(self._source.clock))
        if np.isnan(stamps).any():
            raise _misread("an edit list hides some of its frames, or they have no time")
        stamps.sort()
        if stamps[0] != self._source.clock.origin or not np.diff(stamps).all():
            raise _misread("its packets' times are not those of its frames")
        return (stamps - stamps[0]) / self._source.clock.ticks_per_s

    def pictures(self, start_s: float, stop_s: float) -> Pictures:
        """PyAV checks every frame. A GPU's decoder shows damaged frames without a word."""
        whole = View(0, 0, *self._source.display.size)
        references = self._source.read(0, np.inf, None, self._show_reference)
        for time_s, luma in zip(self._times.tolist(), self._decoded(), strict=True):
            if time_s >= stop_s:
                return
            reference_s, reference = next(references, (None, None))
            if self._source.damage or reference is None or reference_s != time_s:
                raise _misread(self._source.damage or f"PyAV finds no frame at {time_s:.1f} s")
            expected = torch.from_numpy(reference.render(whole)).to(luma.device)
            if luma.shape != expected.shape or (luma.float() - expected).abs().mean() > MAX_MEAN_DIFFERENCE:
                raise _misread(f"its picture at {time_s:.1f} s differs from PyAV's")
            if time_s >= start_s:
                yield time_s, Picture(luma if luma.is_cuda else luma.numpy(), limited=False)

    def _show_reference(self, frame: VideoFrame, stream: VideoStream) -> Picture:
        if (frame.width, frame.height) != self._source.display.stored:
            raise _misread("its frame size changes")
        return self._source.display.show(frame, stream)

    def _decoded(self) -> Iterator[Tensor]:
        decord = self._decord
        context = decord.gpu(self._index) if self._on_gpu else decord.cpu()
        weights = BT601 if self._on_gpu else LUMA_WEIGHTS.get(self._source.colorspace, BT601)  # as it made the RGB
        time_s = 0.0
        try:
            # Without fault_tol, Decord stands in for a frame that it cannot get by repeating the last one.
            reader = decord.VideoReader(str(self._source.path.absolute()), context, num_threads=1, fault_tol=1)
            if len(reader) != len(self._times):
                raise _misread(f"it counts {len(reader)} frames in {len(self._times)} packets")
            for time_s in self._times:  # noqa: B007
                with decord.bridge.use_torch():
                    red, green, blue = reader.next().unbind(-1)
                luma = (red * weights[0]).add_(green, alpha=weights[1]).add_(blue, alpha=weights[2])
                if luma.is_cuda:  # Decord writes its next frames into this memory on a stream of its own
                    torch.cuda.current_stream(self._index).synchronize()
                yield luma.round_().to(torch.uint8)
        except (decord.DECORDError, decord.DECORDLimitReachedError, RuntimeError, StopIteration) as error:
            raise _misread(f"its decoder fails near {time_s:.1f} s, as on damaged data") from error


def _misread(reason: str) -> VideoError:
    return VideoError(f"Decord would misread this clip: {reason}")
