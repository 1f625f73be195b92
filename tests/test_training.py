"""`gpuface train`, as users call it."""

import cv2
import numpy as np
import pytest
from manual import HEAD_BOX, MODEL
from results import landmark_error, landmarks
from test_model import FORMAT_1
from typer.testing import CliRunner

from gpuface import Analyzer, GpufaceError
from gpuface.cli import app
from gpuface.core.model import load_model, model_hash
from gpuface.training import build

QUICK = ("--effort", 0.0001)


def train(*arguments):
    return CliRunner().invoke(app, ["train", *map(str, arguments)], catch_exceptions=False)


def shapes(path):
    return {key: value.shape for key, value in load_model(path).tensors.items()}


@pytest.fixture(scope="module")
def photos(tmp_path_factory, demo_frames, demo_truth):
    folder = tmp_path_factory.mktemp("photos")
    for number in range(0, 300, 10):
        cv2.imwrite(str(folder / f"{number}.png"), demo_frames[number].numpy())
        points = "".join(f"{x + 1} {y + 1}\n" for x, y in landmarks(demo_truth)[number])
        (folder / f"{number}.pts").write_text(f"version: 1\nn_points: 68\n{{\n{points}}}\n")
    demo_truth[["gaze_yaw", "gaze_pitch"]][::10].to_csv(folder / "gaze.csv", index_label="id")
    (folder / "lids.csv").write_text("id,lids\n0,open\n270,shut\n")
    return folder


def test_a_users_file_is_not_overwritten(photos, tmp_path):
    (tmp_path / "mine.csv").write_text("precious")
    with pytest.raises(GpufaceError, match="choose another name"):
        train(photos, "-o", tmp_path / "mine.csv")
    assert (tmp_path / "mine.csv").read_text() == "precious"


def test_training_is_seeded_and_goes_on_from_a_model(photos, tmp_path, demo_frames, demo_truth):
    assert train(photos, "-o", tmp_path / "a", "--start", "shipped", *QUICK).exit_code == 0
    assert train(photos, "-o", tmp_path / "b", "--start", "shipped", *QUICK).exit_code == 0
    assert model_hash(tmp_path / "a") == model_hash(tmp_path / "b") != model_hash(MODEL)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b"]
    (tmp_path / "mine.toml").write_text('model = "a"')
    truth = demo_truth[5:9]
    found = Analyzer(tmp_path / "mine.toml", "cpu").faces(demo_frames[5:9], truth[list(HEAD_BOX)]).to_pandas()
    assert landmark_error(found, landmarks(truth)).max() < 3
    assert np.abs(found.gaze_yaw.to_numpy() - truth.gaze_yaw).max() < 8


def test_training_the_eyes_alone_keeps_all_else(photos, tmp_path):
    assert train(photos, "-o", tmp_path / "new", "--eyes-only").exit_code == 2
    assert train(photos, "-o", tmp_path / "new", "--start", "shipped", "--eyes-only", *QUICK).exit_code == 0
    new, shipped = load_model(tmp_path / "new").tensors, load_model(MODEL).tensors
    changed = [key for key in shipped if not new[key].equal(shipped[key])]
    assert changed and all("eye_reader" in key for key in changed)


def test_a_format_1_model_gains_the_shipped_eye_reader(photos, tmp_path):
    options = ("--gaze-bias", 0, -3, "--portraits")
    assert train(photos, "-o", tmp_path / "new", "--start", FORMAT_1, *options, *QUICK).exit_code == 0
    assert shapes(tmp_path / "new") == shapes(MODEL)
    new, shipped = (load_model(path).part("eye_reader") for path in (tmp_path / "new", MODEL))
    assert all((new[key] - shipped[key]).abs().max() < 0.01 for key in shipped)


def test_training_from_nothing_resumes_and_builds_every_part(photos, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(build.networks, "train_refiner", interrupt)
        patch.setattr(build.exemplars, "build_votes", lambda *_: load_model(MODEL).tensors)
        patch.setattr(build.exemplars, "build_exemplar_patches", lambda *_: {})
        assert train(photos, "-o", tmp_path / "model", *QUICK).exit_code == 130
    (checkpoint,) = tmp_path.glob(".*/finder-0.safetensors")
    saved = checkpoint.stat().st_mtime_ns
    monkeypatch.setattr(build.shutil, "rmtree", lambda _: None)
    assert train(photos, "-o", tmp_path / "model", *QUICK).exit_code == 0
    assert checkpoint.stat().st_mtime_ns == saved
    assert shapes(tmp_path / "model") == shapes(MODEL)
    assert all(value.isfinite().all() for value in load_model(tmp_path / "model").tensors.values())
