"""Which devices and how many cores there are, found without importing torch."""

import ctypes
import math
import os
import re
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from gpuface.core.errors import GpufaceError

CPU_SERVER = "cpu-server"  # the way of a run on a GPU, with the CPU in its place: for tests and timing
CUDA_ERROR_NO_DEVICE = 100


def resolve_devices(name: str) -> list[str]:
    """`auto`, `cpu`, `cuda` or `cuda:N` -> ["cpu"], or the GPUs meant, such as ["cuda:0", "cuda:1"]."""
    asked = str(name).strip().lower()
    if asked in ("cpu", CPU_SERVER):
        return [asked]
    if not re.fullmatch(r"auto|cuda(:[0-9]+)?", asked):
        raise GpufaceError(f"device is {name!r}, but must be auto, cpu, cuda or cuda:N")
    gpus = [f"cuda:{index}" for index in range(gpu_count())]
    if asked == "auto":
        return gpus or ["cpu"]
    if not gpus:
        raise GpufaceError(f"device {name} needs a CUDA GPU, but {why_no_gpu()}; use the device cpu or auto")
    if asked == "cuda":
        return gpus
    if asked not in gpus:
        raise GpufaceError(f"device is {name}, but the visible GPUs are {', '.join(gpus)}")
    return [asked]


def is_auto(name: str) -> bool:
    return str(name).strip().lower() == "auto"


def gpu_count() -> int:
    """Asks the driver, which makes no CUDA context."""
    driver, count = _driver(), ctypes.c_int(0)
    if driver and driver.cuInit(0) == 0:
        driver.cuDeviceGetCount(ctypes.byref(count))
    return count.value


def why_no_gpu() -> str:
    driver, meaning = _driver(), ctypes.c_char_p()
    if not driver:
        return "no NVIDIA driver is installed"
    if (error := driver.cuInit(0)) in (0, CUDA_ERROR_NO_DEVICE):
        return "the NVIDIA driver shows no GPU"
    driver.cuGetErrorString(error, ctypes.byref(meaning))
    return f"the NVIDIA driver does not start: error {error}, {(meaning.value or b'unknown').decode()}"


def driver_cuda_version() -> int:
    """The newest major version of CUDA that the driver can run."""
    driver, version = _driver(), ctypes.c_int(0)
    if driver:
        driver.cuDriverGetVersion(ctypes.byref(version))
    return version.value // 1000


def first_line(error: BaseException) -> str:
    """Cuts an error's message short, as CUDA's go on with advice on debugging."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


@cache
def _driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None


def usable_cores() -> int:
    """The cores that this process may use, within a Slurm allocation or a container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # no such file, or the quota is "max"
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores, math.ceil(int(quota) / int(period)))
    allocated = os.environ.get("SLURM_CPUS_PER_TASK", "").strip()  # Slurm binds no cores unless it is told to
    if allocated.isdecimal() and int(allocated):
        cores = min(cores, int(allocated))
    return cores
