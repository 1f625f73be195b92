"""The product as a user installs it: a wheel, the plain dependencies, and nowhere to write but the working folder."""

import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from pathlib import Path

import pytest
from manual import DEMO_CLIP
from packaging.requirements import Requirement

from gpuface import __version__

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
# The walk-through brings its own files, and has its own test.
PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if page.name != "walkthrough.md"]

pytestmark = pytest.mark.skipif(os.name != "posix", reason="builds its environment from symbolic links")


def needed_distributions(requirements):
    """Those that installing `requirements` brings."""
    found, waiting = {}, [(text, "") for text in requirements]
    while waiting:
        text, extra = waiting.pop()
        requirement = Requirement(text)
        if requirement.marker and not requirement.marker.evaluate({"extra": extra}):
            continue
        for its_extra in ("", *requirement.extras):
            if (requirement.name, its_extra) not in found:
                distribution = found[requirement.name, its_extra] = importlib.metadata.distribution(requirement.name)
                waiting += [(text, its_extra) for text in distribution.requires or ()]
    return found.values()


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    shutil.copytree(ROOT / "gpuface", source / "gpuface", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as archive:
        yield archive


@pytest.fixture(scope="module")
def python(wheel, tmp_path_factory):
    """Runs Python in an environment of its own, in a folder that holds the clips which the manual's examples name."""
    folder = tmp_path_factory.mktemp("installed")
    venv.create(folder / "env", symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder / "env"}))
    for distribution in needed_distributions(PROJECT["dependencies"]):
        for name in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (packages / name).exists():
                (packages / name).symlink_to(distribution.locate_file(name))
    wheel.extractall(packages)

    # A file in a folder's place stops even root from writing there.
    for package in list(packages.glob("gpuface/**/__init__.py")):
        package.with_name("__pycache__").touch()
    (folder / "home").touch()
    (folder / "tmp").mkdir()
    environment = {"HOME": str(folder / "home"), "TMPDIR": str(folder / "tmp"), "PATH": os.defpath}

    work = folder / "work"
    (work / "clips/P01").mkdir(parents=True)
    for name in ("trip.mp4", "clips/trip.mp4", "clips/P01/drive.mp4"):
        shutil.copy(DEMO_CLIP, work / name)

    def run(*arguments):
        command = [folder / "env/bin/python", *arguments]
        done = subprocess.run(command, cwd=work, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_the_wheel_holds_every_file_of_the_package(wheel):
    files = [path for path in ROOT.glob("gpuface/**/*") if path.is_file() and "__pycache__" not in path.parts]
    assert {path.relative_to(ROOT).as_posix() for path in files} <= set(wheel.namelist())
    assert f"gpuface-{__version__}.dist-info/entry_points.txt" in wheel.namelist()


def test_the_environment_has_the_version_and_none_of_the_tools(python):
    assert python("-m", "gpuface", "--version") == f"gpuface {__version__}\n"
    found = "import importlib.util as u; print([n for n in ('pytest', 'dask', 'decord', 'sklearn') if u.find_spec(n)])"
    assert python("-c", found) == "[]\n"


def test_every_python_example_in_the_manual_runs(python):
    assert "2 done" in python("-m", "gpuface", "run", "clips", "-o", "out", "--workers", "1", "--device", "cpu")
    script = []
    for page in PAGES:
        examples = re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
        if examples:
            script.append(f"exec(compile({''.join(examples)!r}, {page.name!r}, 'exec'), {{}}); print({page.name!r})")
    assert {"README.md", "python.md"} <= set(python("-c", "\n".join(script)).splitlines())
