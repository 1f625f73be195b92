"""The model file, and the models that earlier releases wrote."""

from pathlib import Path

import cv2
import pytest
import torch
from safetensors.torch import save_file
from skimage.data import astronaut

from gpuface import Analyzer, GpufaceError
from gpuface.core import model
from gpuface.core.columns import GAP_CONFIDENCES, GAPS
from gpuface.core.model import load_model, model_hash, save_model
from gpuface.core.release import MODEL

FORMAT_1 = Path(__file__).parent / "fixtures/model-format-1.safetensors"


def test_the_shipped_model_is_small_and_survives_saving(tmp_path):
    assert MODEL.stat().st_size <= 15e6
    save_model(load_model(MODEL).tensors, tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == MODEL.read_bytes()


@pytest.mark.parametrize("read", [load_model, model_hash])
def test_a_bad_model_names_the_cause(tmp_path, monkeypatch, read):
    def refused(cause):
        with pytest.raises(GpufaceError, match=cause):
            read(path)

    path, good = tmp_path / "model.safetensors", MODEL.read_bytes()
    refused("not a file")
    for data in (b"", good[: len(good) // 2], good[:-9] + bytes([good[-9] ^ 1]) + good[-8:]):
        path.write_bytes(data)
        refused("damaged")
    save_file({"weight": torch.ones(1)}, path)
    refused("not a model from")
    save_file({"weight": torch.ones(1)}, path, {"gpuface": "3 abc"})
    refused("newer than 2")
    monkeypatch.setattr(model, "MAX_MODEL_BYTES", 10)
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
