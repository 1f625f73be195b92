"""Which decoder reads a clip, and why. Torch is imported only for a decoder other than PyAV on the CPU."""

from typing import Protocol

from gpuface.core.errors import GpufaceError, VideoError
from gpuface.core.release import DEMO_CLIP
from gpuface.video.source import Pictures, Source

DECODERS = ("auto", "pyav", "decord", "nvdec")


class Decoder(Protocol):
    name: str
    seekable: bool

    def pictures(self, start_s: float, stop_s: float) -> Pictures: ...


def check_name(name: str) -> None:
    if name not in DECODERS:
        raise GpufaceError(f"decoder is {name!r}, but must be one of {', '.join(DECODERS)}")


def choose(source: Source, name: str, device: str) -> tuple[Decoder, str]:
    """The decoder and the reason for it. One that cannot read the clip raises VideoError."""
    if name == "pyav":
        return source, "asked for"
    if name == "auto":  # the others need the CPU to decode each frame too, to find damage
        return source, "the fastest"

    import torch

    from gpuface.video import decord_reader, nvdec

    target = torch.device(device)
    if name == "nvdec":
        return nvdec.Nvdec(source, target), "asked for"
    place = "GPU" if decord_reader.decodes_on(target) else "CPU"
    return decord_reader.Decord(source, target), f"asked for; decoding on the {place}"


def available_decoders(device: str = "cpu") -> dict[str, str | None]:
    """For each name that `open_video` can be forced to: None if it works on `device`, else why it does not."""
    found: dict[str, str | None] = {}
    for name in DECODERS[1:]:
        source = Source(DEMO_CLIP)
        try:
            next(choose(source, name, str(device))[0].pictures(0, 1))
            found[name] = None
        except VideoError as error:
            found[name] = str(error)
        finally:
            source.close()
    return found
