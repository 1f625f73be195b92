"""The reader now gives the final gaps. This goes once its callers have dropped it."""

from gpuface.core.types import Parts


def shut_in_stills(parts: Parts, *_: object) -> Parts:
    return parts


shut_in_frames = shut_in_stills
