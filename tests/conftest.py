import os
from pathlib import Path

import pandas as pd
import pytest
import torch
from hypothesis import settings
from manual import ASSETS, DEMO_CLIP

import gpuface
from gpuface.video import open_video

settings.register_profile("quick", max_examples=30, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

SHARED = Path(__file__).parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the training and evaluation data in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def analyzer():
    return gpuface.Analyzer(device="cpu")


@pytest.fixture(scope="session")
def demo_frames():
    """uint8 (300, 360, 480)."""
    with open_video(DEMO_CLIP) as video:
        return torch.stack([torch.from_numpy(frame) for _, frame in video.frames()])


@pytest.fixture(scope="session")
def demo_truth():
    return pd.read_csv(ASSETS / "demo_truth.csv")


@pytest.fixture(scope="session")
def demo_result(analyzer):
    return analyzer.video(DEMO_CLIP).to_pandas()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        (pytest.fail if os.environ.get("GPUFACE_REQUIRE_GPU") else pytest.skip)("needs a CUDA device")
