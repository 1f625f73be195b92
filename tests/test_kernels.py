"""Where compiled kernels are kept when Numba's own places cannot be written."""

import os
import subprocess
import sys

import pytest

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
