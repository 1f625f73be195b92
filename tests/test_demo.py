"""The bundled clip, whose events are known because it was rendered."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from manual import ASSETS, DEMO_CLIP, GAZE
from stored_trips import gpuface

from gpuface import Config
from gpuface.behaviour.findings import find
from gpuface.behaviour.signals import SIGNALS


def assert_known_events(found):
    known = pd.read_csv(ASSETS / "demo_events.csv").fillna("")
    found = found.fillna({"direction": ""})
    assert found[["kind", "direction"]].values.tolist() == known[["kind", "direction"]].values.tolist()
    within = np.where(known.kind.isin(["blink", "long_closure"]), 0.15, 0.35)
    for edge in ("start_s", "end_s"):
        assert (np.abs(found[edge] - known[edge]) <= within).all(), found


def test_the_rules_find_the_known_events_in_the_true_signals():
    truth = pd.read_csv(ASSETS / "demo_truth.csv")
    columns = {name: truth[name].to_numpy() if name in truth else np.ones(len(truth)) for name in SIGNALS}
    columns |= {name: truth[name].to_numpy() for name in GAZE} | {"gaze_confidence": np.ones(len(truth))}
    assert_known_events(pd.DataFrame(find(columns, Config().events).events))


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    return folder, gpuface("demo", "-o", folder)


def test_the_demo_finds_the_known_events_at_their_times(demo):
    assert_known_events(pd.read_csv(demo[0] / "demo.mp4.events.csv"))


def test_the_demo_ends_with_a_summary_and_its_paths(demo):
    folder, output = demo
    *_, overlay, review = output.splitlines()
    assert "PERCLOS" in output and "yawn" in output
    assert Path(overlay.split(maxsplit=1)[1]).stat().st_size > 10_000
    assert review.endswith((folder / "review/index.html").as_uri())
    assert (folder / "review/index.html").is_file()


def test_running_again_keeps_a_given_calibration(demo, tmp_path):
    folder = shutil.copytree(demo[0], tmp_path / "again")
    gpuface("events", folder, "--open-gap", "0.123")
    gpuface("run", DEMO_CLIP, "-o", folder)
    assert pd.read_csv(folder / "summary.csv").open_gap.tolist() == [0.123]


def test_evaluate_scores_the_demo_against_its_truth(demo, tmp_path):
    truth = pd.read_csv(ASSETS / "demo_truth.csv")
    pd.concat([pd.Series("demo.mp4", truth.index, name="clip"), truth], axis=1).to_csv(tmp_path / "labels.csv")
    gpuface("evaluate", demo[0], tmp_path / "labels.csv", "-o", tmp_path, "--device", "cpu")
    heads = pd.read_csv(tmp_path / "evaluation-heads.csv", index_col="step")
    assert heads.recall["elimination"] <= heads.recall["detection"] < heads.recall["tracking"]
    assert min(heads.recall["result"], heads.precision["result"]) > 0.95
    assert pd.read_csv(tmp_path / "evaluation-errors.csv").within_limit[0] > 0.8
