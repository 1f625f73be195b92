"""The two decoders that can work on a GPU. Neither notices damage, so PyAV reads each frame too, as a check."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from av import VideoFrame
from av.codec.hwaccel import HWAccel, hwdevices_available
from torch import Tensor

from gpuface.core.errors import VideoError
from gpuface.video.clip import TimedPictures
from gpuface.video.file import VideoFile
from gpuface.video.in_memory import LUMA
from gpuface.video.picture import Picture, is_limited
from gpuface.video.reader import Reader

MAX_MEAN_DIFFERENCE = 2.5  # gray levels: Decord gives only RGB, and the way back to luma rounds and clips
LUMA_WEIGHTS = {1: (0.2126, 0.7152, 0.0722), 9: (0.2627, 0.678, 0.0593)}  # by FFmpeg's number: BT.709, BT.2020


class _CheckedFile(VideoFile):
    """A file whose frames in order come from another decoder. Opening raises VideoError if that would be wrong."""

    refusal: str
    codecs: tuple[str, ...]

    def __init__(self, path: Path, fps: float | None, stream: int | None, device: str | torch.device) -> None:
        super().__init__(path, fps, stream)
        try:
            self._start_decoder(torch.device(device))
        except BaseException:
            self.close()
            raise

    @abstractmethod
    def _start_decoder(self, device: torch.device) -> None:
        """Checks the device, the kind of file and its first frame, and names the decoder in `info`."""

    def _refuse(self, reason: str) -> VideoError:
        return VideoError(f"{self.refusal}: {reason}")

    def _check_ordinary(self) -> None:
        if self._codec not in self.codecs:
            raise self._refuse(f"its codec is {self._codec}, not {' or '.join(self.codecs)}")
        if self.display.pixel_format not in ("yuv420p", "yuvj420p"):
            raise self._refuse(f"its pixels are {self.display.pixel_format}, not 8-bit 4:2:0")
        if not self.display.as_stored:
            raise self._refuse("it is stored turned, mirrored or in pixels that are not square")
        if self._damage:
            raise self._refuse(self._damage)

    def _check_size(self, frame: VideoFrame) -> None:
        if (frame.width, frame.height) != self.display.stored:
            raise self._refuse("its frame size changes")


class NvdecFile(_CheckedFile):
    """PyAV on NVIDIA's decoder, whose frames are born on the device. Only those that the CPU finds whole are used."""

    refusal = "NVDEC cannot read this clip"
    codecs = ("h264", "hevc", "vp9")  # their standards fix every pixel, so any decoder gives the same luma

    def _start_decoder(self, device: torch.device) -> None:
        if device.type != "cuda" or not torch.cuda.is_available():
            raise VideoError("NVDEC needs a CUDA device")
        if "cuda" not in hwdevices_available():
            raise VideoError("this PyAV was built without NVDEC")
        self._check_ordinary()
        self._index = torch.cuda.current_device() if device.index is None else device.index
        found, (_, expected) = next(self.pictures(0, 1), None), next(super().pictures(0, math.inf))
        if found is None or not torch.equal(found[1].luma.cpu(), torch.tensor(expected.luma)):
            raise self._refuse("its first frame differs from the CPU's")
        self.info = replace(self.info, decoder="nvdec")

    def pictures(self, start_s: float, stop_s: float) -> TimedPictures:
        reader, on_device, _ = self._seek(start_s, self._new_nvdec_reader)
        timed = ((self._clock.seconds(stamp), frame) for stamp, frame in on_device)
        with reader:
            for whole_s, _, _ in self.decode(start_s, stop_s):
                time_s, frame = next((each for each in timed if each[0] >= whole_s), (None, None))
                if frame is None or time_s != whole_s:
                    raise self._refuse(f"it loses the frame at {whole_s:.1f} s")
                self._check_size(frame)
                yield whole_s, Picture(self._luma(frame), is_limited(frame))

    def _new_nvdec_reader(self) -> Reader:
        # FFmpeg refuses torch's primary context, whose flags are not its own, but accepts it as the current one.
        options: dict[str, Any] = {"primary_ctx": "0", "current_ctx": "1"}
        with torch.cuda.device(self._index):
            torch.cuda.synchronize()  # makes that context current on this thread
            hwaccel = HWAccel(
                "cuda", str(self._index), allow_software_fallback=False, options=options, is_hw_owned=True
            )
            return Reader(self.path, self._number, hwaccel)

    def _luma(self, frame: VideoFrame) -> Tensor:
        # FFmpeg fills its frames on the default stream. The copy there is ordered after that and before the frame's
        # memory is used again. PyAV's DLPack export takes no stream.
        with torch.cuda.stream(torch.cuda.default_stream(self._index)):
            return torch.from_dlpack(frame.planes[0].__dlpack__()).clone()


def _import_decord(device: torch.device) -> ModuleType:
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


class DecordFile(_CheckedFile):
    """Left alone, Decord drops, repeats or mistimes frames of many ordinary files without a word.

    So it gets only kinds of file that it reads right, times come from the packets, and its pictures are compared with
    PyAV's as they pass.
    """

    refusal = "Decord would misread this clip"
    codecs = ("h264", "hevc")

    def _start_decoder(self, device: torch.device) -> None:
        self._decord = _import_decord(device)
        # No wheel on PyPI has a decoder on the device itself.
        self._on_gpu = device.type == "cuda" and bool(self._decord.gpu(device.index or 0).exist)
        self._index = torch.cuda.current_device() if self._on_gpu and device.index is None else device.index
        if self._format not in ("mov", "matroska"):
            raise self._refuse(f"it is right only in MP4 and Matroska, and this is {self._format}")
        self._check_ordinary()
        if len(self.streams) > 1:
            raise self._refuse("it has several video streams")
        if self._on_gpu and not self.display.limited:
            raise self._refuse("on a GPU it takes full-range luma for limited")
        self._times = self._packet_times()
        next(self.pictures(0, math.inf))
        reason = f"asked for; decoding on the {'GPU' if self._on_gpu else 'CPU'}"
        # Its seeks are not exact in every file that it reads right from the start.
        self.info = replace(self.info, decoder="decord", decoder_reason=reason, seekable=False)

    def _packet_times(self) -> np.ndarray:
        with self._new_reader() as reader:
            stamps = np.fromiter((None if p.is_discard else p.pts for p in reader.packets()), np.float64)
        if reader.fault:
            raise self._refuse(reader.fault.describe(self._clock))
        if np.isnan(stamps).any():
            raise self._refuse("an edit list hides some of its frames, or they have no time")
        stamps.sort()
        if stamps[0] != self._clock.origin or not np.diff(stamps).all():
            raise self._refuse("its packets' times are not those of its frames")
        return (stamps - stamps[0]) / self._clock.ticks_per_s

    def pictures(self, start_s: float, stop_s: float) -> TimedPictures:
        """PyAV checks every frame. A GPU's decoder shows damaged frames without a word."""
        references = self.decode()
        for time_s, luma in zip(self._times.tolist(), self._decoded(), strict=True):
            if time_s >= stop_s:
                return
            reference = next(references, None)
            if self._damage or reference is None or reference[0] != time_s:
                raise self._refuse(self._damage or f"PyAV finds no frame at {time_s:.1f} s")
            _, frame, stream = reference
            self._check_size(frame)
            expected = torch.from_numpy(self.display.show(frame, stream).render(self.whole_frame)).to(luma.device)
            if luma.shape != expected.shape or (luma.float() - expected).abs().mean() > MAX_MEAN_DIFFERENCE:
                raise self._refuse(f"its picture at {time_s:.1f} s differs from PyAV's")
            if time_s >= start_s:
                yield time_s, Picture(luma if luma.is_cuda else luma.numpy(), limited=False)

    def _decoded(self) -> Iterator[Tensor]:
        decord = self._decord
        context = decord.gpu(self._index) if self._on_gpu else decord.cpu()
        weights = LUMA if self._on_gpu else LUMA_WEIGHTS.get(self.display.colorspace, LUMA)  # as it made the RGB
        time_s = 0.0
        try:
            # Without fault_tol, Decord stands in for a frame that it cannot get by repeating the last one.
            reader = decord.VideoReader(str(self.path.absolute()), context, num_threads=1, fault_tol=1)
            if len(reader) != len(self._times):
                raise self._refuse(f"it counts {len(reader)} frames in {len(self._times)} packets")
            for time_s in self._times:  # noqa: B007
                with decord.bridge.use_torch():
                    red, green, blue = reader.next().unbind(-1)
                luma = (red * weights[0]).add_(green, alpha=weights[1]).add_(blue, alpha=weights[2])
                if luma.is_cuda:  # Decord writes its next frames into this memory on a stream of its own
                    torch.cuda.current_stream(self._index).synchronize()
                yield luma.round_().to(torch.uint8)
        except (decord.DECORDError, decord.DECORDLimitReachedError, RuntimeError, StopIteration) as error:
            raise self._refuse(f"its decoder fails near {time_s:.1f} s, as on damaged data") from error
