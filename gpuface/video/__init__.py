"""Clips as gray, upright frames with true times. Torch is imported only for a decoder other than PyAV on the CPU."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from gpuface.core.errors import GpufaceError, VideoError
from gpuface.core.release import DEMO_CLIP
from gpuface.video.clip import Segment, Video, VideoInfo, check_fps
from gpuface.video.file import VideoFile
from gpuface.video.folder import FrameFolder, JoinedTrip
from gpuface.video.picture import View
from gpuface.video.reader import Reader
from gpuface.video.windowing import Window, window_seconds, windows

if TYPE_CHECKING:
    import torch

__all__ = ["DECODERS", "Segment", "Video", "VideoInfo", "View", "Window", "open_video", "window_seconds", "windows"]

DECODERS = ("auto", "pyav", "decord", "nvdec")


def open_video(
    path: str | Path,
    decoder: str = "auto",
    device: "str | torch.device" = "cpu",
    fps: float | None = None,
    deblock_b_frames: bool = True,
    stream: int | None = None,
    segments: Sequence[Segment] = (),
) -> Video:
    """Opens a local file, a folder of numbered frames, or a folder's `segments` as one trip.

    Args:
        path: The file or folder.
        decoder: One of DECODERS.
        device: Where a decoder other than PyAV may work.
        fps: The rate of numbered frames, or of a raw stream that states none. Any other file keeps its own times.
        deblock_b_frames: False spares PyAV the smoothing of H.264 frames that no other frame is predicted from.
        stream: Which video stream to read, counting from 0. The default is the largest.
        segments: The files of a joined trip, in order. Pass a result's `info["segments"]` to get its clock again.

    Raises:
        VideoError: The clip cannot be read. The message names the cause.
    """
    if decoder not in DECODERS:
        raise GpufaceError(f"decoder is {decoder!r}, but must be one of {', '.join(DECODERS)}")
    if fps is not None:
        check_fps(fps)

    def open_file(file: Path, stream: int | None) -> Video:
        if decoder == "auto":  # the others need the CPU to decode each frame too, to find damage
            return VideoFile(file, fps, stream, deblock_b_frames, reason="the fastest")
        if decoder == "pyav":
            return VideoFile(file, fps, stream, deblock_b_frames)
        from gpuface.video.gpu_decoders import DecordFile, NvdecFile

        return (NvdecFile if decoder == "nvdec" else DecordFile)(file, fps, stream, device)

    path = Path(path)
    if segments:
        return JoinedTrip(path, segments, open_file, stream)
    if not path.is_dir():
        return open_file(path, stream)
    if fps is None:
        raise VideoError("a folder of frames holds no times: give its frame rate with --fps, or fps= in Python")
    return FrameFolder(path, fps)


def needs_rate(path: Path) -> bool:
    """True if the file is a raw stream that states no frame rate."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            head = file.read(8)
        if head[4:] == b"ftyp" or head.startswith((b"RIFF", b"\x1a\x45\xdf\xa3")):
            return False  # MP4, AVI or Matroska, which spares most of an archive a slow opening
        with Reader(path) as reader:
            return reader.states_no_rate()
    except (VideoError, OSError):
        return False


def available_decoders(device: str = "cpu") -> dict[str, str | None]:
    """For each name that `open_video` can be forced to: None if it works on `device`, else why it does not."""
    found: dict[str, str | None] = {}
    for name in DECODERS[1:]:
        try:
            with open_video(DEMO_CLIP, name, device):  # which decodes and checks the first frame
                found[name] = None
        except VideoError as error:
            found[name] = str(error)
    return found
