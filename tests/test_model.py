"""The model file, and the models that earlier releases wrote."""

import os
from pathlib import Path

import cv2
import pytest
import torch
from manual import DEMO_CLIP, DOWN_LOG_ODDS, GAP_CONFIDENCES, GAPS, GAZE, HEAD_BOX, MODEL, SHUT_LOG_ODDS
from safetensors.torch import save_file
from skimage.data import astronaut

from gpuface import Analyzer, Config, GpufaceError, run
from gpuface.core import model
from gpuface.core.model import load_model, save_model

FORMAT_1 = Path(__file__).parent / "fixtures/model-format-1.safetensors"


def test_the_shipped_model_is_small_and_survives_saving(tmp_path):
    assert MODEL.stat().st_size <= 15e6
    save_model(load_model(MODEL).tensors, tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == MODEL.read_bytes()


@pytest.mark.parametrize(
    "use", [lambda config, _: Analyzer(config, "cpu"), lambda config, out: run(DEMO_CLIP, out, config)]
)
def test_a_bad_model_names_the_cause(tmp_path, use):
    def refused(cause):
        with pytest.raises(GpufaceError, match=cause):
            use(Config(model=path), tmp_path)

    path, good = tmp_path / "model.safetensors", MODEL.read_bytes()
    refused("not a file")
    for data in (b"", good[: len(good) // 2], good[:-9] + bytes([good[-9] ^ 1]) + good[-8:]):
        path.write_bytes(data)
        refused("damaged")
    save_file({"weight": torch.ones(1)}, path)
    refused("not a model from")
    save_file({"weight": torch.ones(1)}, path, {"gpuface": "4 abc"})
    refused("newer than 3")
    os.truncate(path, (256 << 20) + 1)
    refused("over the limit")


def test_a_format_1_model_gives_its_old_gaps_and_no_gaze(tmp_path):
    config = tmp_path / "old.toml"
    config.write_text(f"model = '{FORMAT_1}'\neight_bit = false\n[face]\nsearch_px = 1\nexemplar_weight = 0.1")
    gray = cv2.cvtColor(astronaut(), cv2.COLOR_RGB2GRAY)[:256, 100:356]
    photo = cv2.resize(gray, None, fx=0.75, fy=0.75, interpolation=cv2.INTER_AREA)
    found = Analyzer(config, "cpu").faces([photo], [[58, 60, 72, 72]]).to_pandas().iloc[0]
    # Three gaps and their confidences, from the release that shipped this model.
    assert list(found[[*GAPS, *GAP_CONFIDENCES]]) == pytest.approx(
        [0.1377, 0.138, 0.1855, 0.8996, 0.8975, 0.8759], abs=0.001
    )
    assert found.filter(like="gaze").isna().tolist() == [True] * 3


def test_a_format_2_model_gives_all_but_the_odds_of_cast_down_eyes(tmp_path, monkeypatch, demo_frames, demo_truth):
    tensors = load_model(MODEL).tensors
    last_layer = {key: value[:8] for key, value in tensors.items() if key.startswith("eye_reader.answer.2.")}
    with monkeypatch.context() as patch:
        patch.setattr(model, "FORMAT_VERSION", 2)
        save_model(tensors | last_layer, tmp_path / "old.safetensors")
    (tmp_path / "old.toml").write_text("model = 'old.safetensors'")
    open_and_shut = [0, 270]
    boxes = demo_truth.loc[open_and_shut, list(HEAD_BOX)]
    found = Analyzer(tmp_path / "old.toml", "cpu").faces(demo_frames[open_and_shut], boxes).to_pandas()
    assert found[list(DOWN_LOG_ODDS)].isna().all(axis=None)
    assert (found[list(SHUT_LOG_ODDS)] > 0).to_numpy().tolist() == [[False, False], [True, True]]
    assert found.right_eye_gap[0] > 0.08 > 0.01 > found.right_eye_gap[1]
    assert found[list(GAZE)].notna().to_numpy().tolist() == [[True, True], [False, False]]
