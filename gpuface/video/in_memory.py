"""Frames that the caller already holds, as a clip."""

from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from gpuface.core.errors import GpufaceError
from gpuface.kernels.layers import constant
from gpuface.video.clip import TimedPictures, Video, VideoInfo, check_fps, spread
from gpuface.video.picture import Picture

LUMA = (0.299, 0.587, 0.114)


def gray(picture: Any) -> Tensor:
    """(H, W), or RGB (H, W, 3) or (3, H, W), of uint8 or of floats from 0 to 1 -> uint8 (H, W)."""
    picture = _tensor(picture)
    if picture.is_cpu and picture.dtype == torch.uint8 and picture.shape[2:] == (3,) and picture.numel():
        picture = torch.from_numpy(cv2.cvtColor(picture.numpy(), cv2.COLOR_RGB2GRAY))  # far faster than in floats
    is_float = picture.is_floating_point()
    if picture.ndim == 3 and picture.shape[2] in (1, 3):
        picture = picture.permute(2, 0, 1)
    if picture.ndim == 3 and len(picture) == 1:
        picture = picture[0]
    elif picture.ndim == 3 and len(picture) == 3:
        picture = torch.tensordot(constant(picture.device, *LUMA), picture.float(), 1)
    if picture.ndim != 2 or min(picture.shape) < 2:
        raise GpufaceError(
            f"a picture has the shape {tuple(picture.shape)}, but must be (H, W), (H, W, 3) or (3, H, W)"
        )
    if picture.dtype == torch.uint8:
        return picture
    if is_float:
        if not (picture.min() >= -0.01 and picture.max() <= 1.01):
            raise GpufaceError("a picture of floats must lie between 0 and 1; give values up to 255 as uint8")
        picture = 255 * picture
    return picture.round().clamp(0, 255).byte()


def _tensor(pixels: Any) -> Tensor:
    if not isinstance(pixels, Tensor):
        pixels = torch.from_numpy(np.require(pixels, requirements=["C", "W"]))
    if pixels.dtype != torch.uint8 and not pixels.is_floating_point():
        raise GpufaceError(f"pixels are {pixels.dtype}, but must be uint8, or floats from 0 to 1")
    return pixels.detach()


class InMemoryVideo(Video):
    def __init__(self, frames: Any, fps: float) -> None:
        """`frames` is a tensor, array or list of equally large pictures, as `gray` takes them."""
        check_fps(fps)
        if not len(frames) or len({tuple(frame.shape) for frame in frames}) > 1:
            raise GpufaceError("there must be at least one frame, and all of one size")
        height, width = gray(frames[0]).shape
        self._frames = frames
        self.info = VideoInfo(width, height, fps, len(frames) / fps, len(frames), "none", "given as frames", True)

    def pictures(self, start_s: float, stop_s: float) -> TimedPictures:
        return (self._picture(i) for i in range(len(self._frames)) if start_s <= i / self.info.fps < stop_s)

    def _sample(self, count: int) -> TimedPictures:
        return map(self._picture, spread(len(self._frames), count))

    def _picture(self, index: int) -> tuple[float, Picture]:
        luma = gray(self._frames[index])
        return index / self.info.fps, Picture(luma if luma.is_cuda else luma.contiguous().numpy(), False)
