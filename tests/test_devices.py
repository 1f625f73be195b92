from types import SimpleNamespace

import pytest

from gpuface import GpufaceError
from gpuface.core import devices
from gpuface.core.devices import resolve_devices


def test_without_a_gpu_auto_is_the_cpu_and_cuda_is_an_error(monkeypatch):
    monkeypatch.setattr(devices, "_driver", lambda: None)
    assert resolve_devices("auto") == resolve_devices("CPU") == ["cpu"]
    for name in ("cuda", "cuda:0"):
        with pytest.raises(GpufaceError, match="no NVIDIA driver"):
            resolve_devices(name)


@pytest.mark.parametrize(("error", "reason"), [(100, "shows no GPU"), (802, "error 802, system not yet initialized")])
def test_the_drivers_own_error_is_given(monkeypatch, error, reason):
    def explain(_, text):
        text._obj.value = b"system not yet initialized"

    monkeypatch.setattr(devices, "_driver", lambda: SimpleNamespace(cuInit=lambda _: error, cuGetErrorString=explain))
    with pytest.raises(GpufaceError, match=reason):
        resolve_devices("cuda")


def test_every_visible_gpu_is_used_unless_one_is_named(monkeypatch):
    monkeypatch.setattr(devices, "gpu_count", lambda: 2)
    assert resolve_devices("auto") == resolve_devices("cuda") == ["cuda:0", "cuda:1"]
    assert resolve_devices("cuda:1") == ["cuda:1"]
    with pytest.raises(GpufaceError, match="visible GPUs are cuda:0, cuda:1"):
        resolve_devices("cuda:2")
    with pytest.raises(GpufaceError, match="must be auto, cpu, cuda or cuda:N"):
        resolve_devices("gpu")


@pytest.mark.parametrize(("allocated", "cores"), [("3", 3), ("64", 8), ("", 8), ("0", 8), ("many", 8)])
def test_slurms_allocation_limits_the_cores(monkeypatch, allocated, cores):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr("pathlib.Path.read_text", lambda _: "max 100000")
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", allocated)
    assert devices.usable_cores() == cores
