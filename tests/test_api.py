"""The names that `import gpuface` offers."""

import inspect

import pandas as pd
import pytest
from manual import DEMO_CLIP

import gpuface


def public_methods(owner):
    return {name for name, _ in inspect.getmembers(owner, inspect.isfunction) if not name.startswith("_")}


def test_the_analyzer_offers_only_what_the_manual_shows():
    assert public_methods(gpuface.Analyzer) == {"clip", "video", "frames", "faces"}


@pytest.mark.parametrize("name", ["Analyzer", "Clip", "Config", "Results", "load", "run"])
def test_each_export_has_a_docstring(name):
    assert name in dir(gpuface)
    assert len(inspect.getdoc(getattr(gpuface, name)).splitlines()) > 2


def test_a_file_its_frames_in_memory_and_a_stored_run_give_the_same_events(analyzer, demo_frames, tmp_path):
    config = gpuface.Config(deblock_b_frames=True)  # as `demo_frames` were decoded
    assert gpuface.run(DEMO_CLIP, tmp_path, config, device="cpu", workers=1).done == 1
    results = gpuface.load(tmp_path)
    stored = results["demo.mp4"]
    from_file = gpuface.Analyzer(config, "cpu").clip(DEMO_CLIP)
    in_memory = analyzer.clip(demo_frames, fps=15)

    assert (len(results), type(results), type(stored)) == (1, gpuface.Results, gpuface.Clip)
    pd.testing.assert_frame_equal(from_file.frames, stored.frames)
    pd.testing.assert_frame_equal(from_file.events, stored.events)
    assert in_memory.events.kind.tolist() == stored.events.kind.tolist() != []
    assert in_memory.events.start_s.tolist() == pytest.approx(stored.events.start_s.tolist(), abs=0.07)


def test_frames_in_memory_need_their_rate(analyzer, demo_frames):
    with pytest.raises(gpuface.GpufaceError, match="give fps"):
        analyzer.clip(demo_frames)
