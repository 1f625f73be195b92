"""From a path to an open clip. Torch is imported only for a decoder other than PyAV on the CPU."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from gpuface.core.errors import GpufaceError, VideoError
from gpuface.core.release import DEMO_CLIP
from gpuface.video.clip import Segment, Video, check_fps
from gpuface.video.container import open_stream, states_no_rate
from gpuface.video.file import Decoder, Source, VideoFile
from gpuface.video.folder import FrameFolder, JoinedTrip

if TYPE_CHECKING:
    import torch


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
        source = Source(file, deblock_b_frames or decoder not in ("auto", "pyav"), fps, stream)
        try:
            return VideoFile(source, *_choose_decoder(source, decoder, str(device)))
        except BaseException:
            source.close()
            raise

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
        container, stream = open_stream(path)
    except (VideoError, OSError):
        return False
    with container:
        return states_no_rate(container, stream)


def _choose_decoder(source: Source, name: str, device: str) -> tuple[Decoder, str]:
    """Returns the decoder and the reason for it. One that cannot read the clip raises VideoError."""
    if name == "pyav":
        return source, "asked for"
    if name == "auto":  # the others need the CPU to decode each frame too, to find damage
        return source, "the fastest"

    import torch

    from gpuface.video import gpu_decoders

    target = torch.device(device)
    if name == "nvdec":
        return gpu_decoders.Nvdec(source, target), "asked for"
    place = "GPU" if gpu_decoders.decord_runs_on(target) else "CPU"
    return gpu_decoders.Decord(source, target), f"asked for; decoding on the {place}"


def available_decoders(device: str = "cpu") -> dict[str, str | None]:
    """For each name that `open_video` can be forced to: None if it works on `device`, else why it does not."""
    found: dict[str, str | None] = {}
    for name in DECODERS[1:]:
        source = Source(DEMO_CLIP)
        try:
            next(_choose_decoder(source, name, str(device))[0].pictures(0, 1))
            found[name] = None
        except VideoError as error:
            found[name] = str(error)
        finally:
            source.close()
    return found
