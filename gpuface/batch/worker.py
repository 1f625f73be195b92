"""A worker process. It reads pickled tasks from its standard input and answers on its standard output."""

import ctypes
import gc
import os
import pickle
import pkgutil
import queue
import signal
import sys
import threading
from typing import Any, BinaryIO

from gpuface.batch.tasks import Failed, Ready, Share

_PR_SET_PDEATHSIG = 1


class _Link:
    """The pipes to the run. The worker ends when they close, so it never outlives the run."""

    def __init__(self) -> None:
        self.inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._helpers = 0
        self._out: BinaryIO = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)  # a library's prints must not land among the messages
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        try:
            while True:
                message = pickle.load(sys.stdin.buffer)
                self._helpers = message.helpers if isinstance(message, Share) else 0
                if not isinstance(message, Share):
                    self.inbox.put(message)
        finally:
            os._exit(0)

    def send(self, message: object) -> None:
        self._out.write(pickle.dumps(message))
        self._out.flush()

    def take_helpers(self) -> int:
        helpers, self._helpers = self._helpers, 0
        return helpers


def main(analyzer_name: str) -> None:
    if sys.platform == "linux":  # a decoder that hangs may keep the listening thread from ever running
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    link = _Link()
    try:
        gc.disable()  # importing torch makes many objects and no garbage
        analyzer_type = pkgutil.resolve_name(analyzer_name)
        from gpuface.batch.work import Workbench

        pickled_setup, device = link.inbox.get()
        setup = pickle.loads(pickled_setup)
        bench = Workbench(analyzer_type(setup.config, device), setup, link.send, link.take_helpers)
        gc.freeze()
        gc.set_threshold(100_000)  # the same goes for Numba, which the first clip imports
        gc.enable()
    except Exception as error:
        link.send(Failed.because(error))
        os._exit(1)
    link.send(Ready())
    while True:
        task = link.inbox.get()
        try:
            link.send(bench.do(task))
        except Exception as error:
            link.send(Failed.because(error))
