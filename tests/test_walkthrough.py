"""docs/walkthrough.md, followed block by block."""

import re
import shlex
import tomllib
from contextlib import chdir
from pathlib import Path

import pandas as pd
import pytest
from stored_trips import gpuface

from gpuface import Analyzer, load

PAGE = Path(__file__).parents[1] / "docs/walkthrough.md"
# A file's block comes straight after its name.
BLOCK = re.compile(r"(?:`(?P<file>[\w.]+)`:\n\n)?```(?P<language>\w+)\n(?P<text>.*?)```", re.DOTALL)


@pytest.fixture(scope="module")
def variables(tmp_path_factory):
    """Those that the page's Python leaves. Its files are in the working folder."""
    with chdir(tmp_path_factory.mktemp("walkthrough")):
        yield follow_the_page()


def follow_the_page():
    variables = {}
    for block in BLOCK.finditer(PAGE.read_text(encoding="utf-8")):
        if block["language"] == "python":
            exec(block["text"], variables)
        elif block["language"] == "sh":
            for program, *arguments in map(shlex.split, block["text"].splitlines()):
                assert program == "gpuface"
                gpuface(*arguments)
        else:
            Path(block["file"]).write_text(block["text"])
    return variables


def test_a_clip_in_memory_is_the_same_as_a_stored_one(variables):
    stored, in_memory = load("out")["P01/drive.mp4"], Analyzer("lab.toml", "cpu").clip("clips/P01/drive.mp4")
    for table in ("frames", "states", "events"):
        pd.testing.assert_frame_equal(getattr(in_memory, table), getattr(stored, table))
    assert in_memory.summary.to_dict() == stored.summary.to_dict()


def test_the_walkthrough_leads_from_clips_to_a_figure(variables):
    assert pd.read_csv("out/summary.csv")["flags"].str.contains("short_clip").all()
    (glances,) = pd.read_csv("validation/validation-events.csv").itertuples()
    assert glances.precision == glances.recall == 1
    zones = pd.read_csv("validation/validation-zones.csv").set_index("reference_zone").loc[:, "road_s":]
    assert zones.idxmax(axis=1).tolist() == [f"{zone}_s" for zone in zones.index]
    assert set(tomllib.loads(Path("lab.toml").read_text())["zones"]) == {"left_mirror", "passenger", "lap"}
    shares = pd.read_csv("measures.groups.csv").pivot(index="participant", columns="condition").eyes_off_road_share
    assert (shares.task > 0.35).all() and (shares.baseline < 0.25).all()
    (estimate,) = pd.read_csv("validation/validation-estimates.csv").itertuples()
    assert estimate.low < (variables["glances"].end_s - variables["glances"].start_s).sum() / 20 < estimate.high
    assert estimate.high - estimate.low < 0.15
    groups = pd.read_csv("validation/validation-groups.csv").set_index("condition")
    assert groups.high.baseline < groups.low.task
    for picture in ("timeline.png", "gaze.png", "measures.groups.png", "validation/validation-estimates.png"):
        assert Path(picture).read_bytes().startswith(b"\x89PNG")
