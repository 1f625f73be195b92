"""The functions that run inside a worker process, in the order of their calls. Importing this is cheap."""

import ctypes
import gc
import os
import pkgutil
import signal
import sys
import time
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, Any

from gpuface.batch.tasks import Advanced, Failed, Result, Setup, Task
from gpuface.core.imports import as_if_missing

if TYPE_CHECKING:
    from gpuface.batch.analysis import Analysis, Steps

STEP_S = 0.5  # of work, after which the run gets news
THREAD_VARIABLES = (
    "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "NUMBA_NUM_THREADS",
    "OPENCV_FOR_THREADS_NUM", "ARROW_IO_THREADS",
)  # fmt: skip
PR_SET_PDEATHSIG, M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = 1, -1, -3  # from Linux's and glibc's headers

_analysis: "Analysis"
_steps: "Steps[Result]"


def import_libraries(engine_name: str, parent_id: int) -> None:
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))
    if sys.platform == "linux":
        libc = ctypes.CDLL(None)
        libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)  # a hung decoder would not notice that its run has ended
        if os.getppid() != parent_id:
            os._exit(1)
        if hasattr(libc, "mallopt"):  # else glibc hands each batch's tensors back, and pays for new pages in the next
            libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
            libc.mallopt(M_TRIM_THRESHOLD, 128 << 20)
    gc.disable()  # importing torch makes many objects and no garbage
    pkgutil.resolve_name(engine_name)
    from gpuface.store.tables import do_without_pandas

    do_without_pandas()
    if "numba" in sys.modules:
        with as_if_missing("scipy.linalg"):  # it looks there for a BLAS that no kernel needs, which takes 0.1 s
            import_module("numba.np.arraymath")


def load_model(engine_name: str, setup: Setup, place: Any) -> None:
    from gpuface.batch.analysis import Analysis

    global _analysis
    _analysis = Analysis(pkgutil.resolve_name(engine_name)(setup.config, place), setup)
    gc.freeze()
    gc.set_threshold(100_000)  # the same goes for the kernels, which the first clip loads
    gc.enable()


def begin(task: Task) -> tuple[Advanced, Result | None]:
    global _steps
    _steps = _analysis.do(task)
    return go_on()


def go_on() -> tuple[Advanced, Result | None]:
    """Work for a moment. A task comes in such steps so that a timeout means no progress, whatever a clip's length."""
    frames, fraction = 0, 0.0
    result: Result | None = None
    deadline = time.monotonic() + STEP_S
    try:
        while time.monotonic() < deadline:
            window = next(_steps)
            frames += window.frames
            fraction += window.fraction
    except StopIteration as end:
        result = end.value
    except Exception as error:
        result = replace(Failed.because(error), worker_spoilt=not _analysis.engine.is_sound())
    return Advanced(frames, fraction), result
