"""Clips as gray, upright frames with true times. Importing this does not import torch."""

from gpuface.video.clip import Segment, Video, VideoInfo
from gpuface.video.opening import DECODERS, available_decoders, needs_rate, open_video
from gpuface.video.picture import View
from gpuface.video.windowing import Window, window_seconds, windows

__all__ = [
    "DECODERS",
    "Segment",
    "Video",
    "VideoInfo",
    "View",
    "Window",
    "available_decoders",
    "needs_rate",
    "open_video",
    "window_seconds",
    "windows",
]
