"""`--help`, `doctor` and what all commands print, as users call them."""

import os
import subprocess
import sys

from stored_trips import gpuface, store
from trips import Trip

from gpuface.cli import COMMANDS


def test_help_loads_no_heavy_library():
    heavy = {"torch", "numpy", "pandas", "pyarrow", "pydantic", "av", "cv2", "matplotlib"}
    code = f"import sys, gpuface.cli; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_every_command_has_its_help():
    for command in (*COMMANDS, "pose-features compare", "pose-features train"):
        assert "Usage" in gpuface(*command.split(), "--help")


def test_doctor():
    output = gpuface("doctor")
    assert all(word in output for word in ("faiss", "pyav", "decord", "in 100% of the bundled clip"))


def test_a_name_that_the_output_cannot_spell_is_printed_all_the_same(tmp_path):
    store(tmp_path / "Zoë", "trip.mp4", Trip(2).columns())
    command = [sys.executable, "-m", "gpuface", "export", tmp_path / "Zoë", "--to", "states"]
    assert rb"Zo\xeb" in subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})
