"""The real server around a stand-in for the model, which starts at once and misbehaves when a patch says so."""

import os
import signal
import time
from types import SimpleNamespace

import numpy as np

from gpuface import GpufaceError
from gpuface.engine import server
from gpuface.engine.link import FAISS, GRAPHS, Greeting
from gpuface.face.steps import Step

RAISES, CRASHES, HANGS, SLOW = 201, 202, 203, 204  # as the level of a patch
NEEDS_NO_GRAPHS, NEEDS_NO_FAISS = 205, 206
BAD_GPU, GPU_WITHOUT_FAISS, GPU_WITH_AIDS = "cuda:1", "cuda:2", "cuda:3"


class CaptureError(RuntimeError):
    """The real one would bring torch with it."""


class LightRunner:
    batcher = SimpleNamespace(size=1024)

    def __init__(self, aids):
        self.aids = aids

    def on_patches(self, step, *requests):
        """For each face its level, the size of its batch, and the server's process id."""
        levels = np.concatenate([records["patch"][:, 0, 0] for records in requests])
        if RAISES in levels:
            raise RuntimeError("CUDA error: an illegal memory access was encountered\nFor debugging...")
        if NEEDS_NO_GRAPHS in levels and GRAPHS in self.aids:
            raise CaptureError("operation not permitted when stream is capturing")
        if CRASHES in levels or (NEEDS_NO_FAISS in levels and FAISS in self.aids):
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(60 if HANGS in levels else 0.3 if SLOW in levels else 0)
        return np.array([(level, len(levels), os.getpid()) for level in levels], np.float32)


def load(place):
    if place.device == BAD_GPU:
        raise GpufaceError("the card is too old")
    if place.device == GPU_WITHOUT_FAISS and FAISS in place.aids:
        os.kill(os.getpid(), signal.SIGKILL)
    aids = frozenset() if place.device == "cuda:0" else place.aids
    return dict.fromkeys(Step, LightRunner(aids)), Greeting(os.getpid(), "hash", None, aids)


if __name__ == "__main__":
    server._load, server.MAX_BATCH_S = load, 1
    server.link.HANDSHAKE_S = 1
    server.link._peer_user = lambda _: int(os.environ.get("PEER_USER", os.geteuid()))
    server.main()
