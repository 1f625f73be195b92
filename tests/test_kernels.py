"""Where compiled kernels are kept, and what happens if torch's 8-bit operators change."""

import os
import subprocess
import sys

import pytest
import torch
from results import configured

from gpuface import Analyzer
from gpuface.kernels.eight_bit import has_eight_bit

PROGRAM = """
from gpuface.kernels.compiled import kernel

@kernel
def double(x):
    return 2 * x

print(double(21), sum(double.stats.cache_hits.values()))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="other systems find the home folder in other ways")
def test_without_a_writable_install_or_home_they_go_to_a_private_temporary_folder(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    blocked = tmp_path / "__pycache__"
    blocked.touch()  # a file where a folder should be stops even root
    environment = os.environ | {"HOME": str(blocked), "XDG_CACHE_HOME": str(blocked), "TMPDIR": str(tmp_path)}
    environment.pop("NUMBA_CACHE_DIR", None)

    def run():
        return subprocess.check_output([sys.executable, tmp_path / "program.py"], env=environment, text=True).strip()

    assert [run(), run()] == ["42 0", "42 1"]
    [folder] = tmp_path.glob("gpuface-kernels-*")
    folder.chmod(0o777)
    assert run() == "42 0"  # another user could have put code there


@pytest.mark.skipif(not has_eight_bit(), reason="needs an x86 processor with AVX2")
@pytest.mark.parametrize("changed", [None, lambda levels, *_: torch.zeros(1, 2)], ids=["gone", "wrong"])
def test_changed_operators_give_the_results_of_floats_and_a_note(changed, demo_frames, monkeypatch, caplog, request):
    monkeypatch.setattr(torch.ops.onednn.qlinear_pointwise, "default", changed)
    has_eight_bit.cache_clear()
    request.addfinalizer(has_eight_bit.cache_clear)
    found = Analyzer(device="cpu").faces(demo_frames[:1])
    assert found.equals(configured(eight_bit=False).faces(demo_frames[:1]))
    assert b'"float32"' in found.schema.metadata[b"gpuface"] and caplog.text.count("Going on in floats") == 1
