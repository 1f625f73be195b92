"""The GPU's code on a pretend GPU, the checks that guard a real one, and then the real thing."""

import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from manual import DEMO_CLIP, FACE_COLUMNS, HEAD_BOX, MODEL
from pretend_gpu import GPU, PretendGpu
from results import configured

from gpuface import Analyzer, Config, GpufaceError
from gpuface.core import cuda
from gpuface.core.model import load_model
from gpuface.engine.doctor import check_gpu
from gpuface.engine.selfcheck import bundled_faces, checked_runner, compare
from gpuface.face.exemplars import sift as words
from gpuface.face.stage import FaceStage, Runner
from gpuface.kernels.running import Batcher, CaptureError, Replayer
from gpuface.store.tables import to_columns


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr("gpuface.kernels.running.SIZES", {"cpu": (8, 64), "cuda": (4, 8, 16)})
    with PretendGpu().install(monkeypatch) as pretend:
        yield pretend


def assert_agree(found, expected):
    verdict, good = compare(to_columns(found), to_columns(expected))
    assert good, verdict


@pytest.mark.parametrize(("config", "frames_on_gpu"), [("default", False), ("default", True), ("fast", True)])
def test_the_whole_route_on_a_gpu_gives_the_cpus_table(gpu, demo_frames, config, frames_on_gpu):
    frames = demo_frames[45:60]
    on_gpu = configured(config, str(GPU), eight_bit=False)
    found = on_gpu.frames(frames.to(GPU) if frames_on_gpu else frames)
    assert found["yaw"].null_count == 0
    assert json.loads(found.schema.metadata[b"gpuface"])["device"] == "cuda"
    assert_agree(found, configured(config, eight_bit=False).frames(frames))


@pytest.mark.parametrize("config", ["default", "paper"])
def test_a_batch_is_one_graph_on_the_current_device_and_waits_once(gpu, config, monkeypatch):
    settings = Config(config).face.model_copy(update={"hypotheses": 128})
    runner = checked_runner(load_model(MODEL), settings, GPU, graphs=True)  # which holds the replays to the CPU's
    stage, sample, index = FaceStage(settings, runner), bundled_faces(), np.arange(8)
    faces = stage.fit(sample.frames, index, sample.heads)

    monkeypatch.setattr(runner.model, "forward", None)
    gpu.waits = 0
    again = stage.fit(sample.frames, index[::-1], sample.heads[::-1])
    np.testing.assert_allclose(again.landmarks[::-1], faces.landmarks, atol=0.01)
    assert gpu.waits == 1


def test_a_gpu_that_gives_wrong_words_is_refused_by_cuda_and_passed_over_by_auto(gpu, monkeypatch, caplog):
    def racing(queries, nodes):
        assert gpu.current == GPU
        return descend(queries, nodes).roll(1000)

    descend = words._descend
    monkeypatch.setattr(words, "_descend", racing)
    with pytest.raises(GpufaceError, match="cuda:7 cannot be used: on the bundled faces it DIFFERS"):
        Analyzer(device=GPU)
    monkeypatch.setattr("gpuface.engine.pipeline.resolve_devices", lambda name: [str(GPU)])
    assert Analyzer().device.type == "cpu"
    assert "cuda:7 cannot be used" in caplog.text


def test_the_papers_many_hypotheses_get_smaller_batches(monkeypatch):
    with PretendGpu().install(monkeypatch):
        sizes = [Runner(load_model(MODEL), Config(name).face, GPU).batcher.size for name in ("default", "paper")]
    assert sizes == [1024, 256]


def test_a_failed_capture_is_told_from_a_function_that_fails(gpu):
    def fails(given, always=False):
        if always or gpu.recording:
            raise RuntimeError("CUDA error")
        return given

    with pytest.raises(RuntimeError) as always:
        Replayer(GPU)("step", lambda given: fails(given, always=True), torch.ones(1))
    assert always.type is RuntimeError
    with pytest.raises(CaptureError):
        Replayer(GPU)("step", fails, torch.ones(1))


def test_the_callers_choice_of_tf32_is_set_aside_and_put_back(gpu):
    convolutions = torch.backends.cudnn.conv
    assert convolutions.fp32_precision == "tf32"  # torch's default
    with cuda.working_on(GPU):
        assert (gpu.current, convolutions.fp32_precision) == (GPU, "ieee")
    assert convolutions.fp32_precision == "tf32"


@pytest.mark.parametrize(
    ("driver", "capability", "reason"),
    [(12, (9, 0), "driver is too old"), (13, (7, 0), "V100 is too old"), (13, (7, 5), None), (14, (15, 0), None)],
)
def test_an_old_driver_or_card_is_named(monkeypatch, driver, capability, reason):
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(cuda, "driver_cuda_version", lambda: driver)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "sm_120", "compute_120"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "V100")
    found = cuda.why_unusable(GPU)
    assert reason in found if reason else found is None


@given(st.sampled_from(FACE_COLUMNS), st.integers(0, 299), st.sampled_from([5, -np.inf]))
def test_one_wrong_value_is_a_difference(name, row, error):
    expected = {name: np.ones(300) for name in FACE_COLUMNS}
    found = {name: values + 1e-4 for name, values in expected.items()}
    assert compare(found, expected)[1]
    found[name][row] += error
    assert not compare(found, expected)[1]


def test_a_small_bias_or_missing_values_in_one_column_are_a_difference():
    expected = {name: np.ones(300) for name in FACE_COLUMNS}
    assert not compare(expected | {"x_30": np.full(300, 1.1)}, expected)[1]
    assert not compare(expected | {"gaze_yaw": np.r_[np.ones(290), np.full(10, np.nan)]}, expected)[1]


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError(), RuntimeError("Error: StandardGpuResources: alloc fail type FlatData dev 0")]
)
def test_running_out_of_memory_shrinks_the_batch(error):
    def stage(rows):
        if len(rows) > limit:
            raise error
        return [2 * rows]

    batched, limit = Batcher(torch.device("cpu")), 5
    assert batched(stage, torch.arange(100))[0].tolist() == list(range(0, 200, 2))
    assert 2 <= batched.size <= 5
    limit = 0
    with pytest.raises(type(error)):
        batched(stage, torch.arange(100))


def test_any_other_error_is_not_tried_again():
    def stage(rows):
        raise RuntimeError("CUDA error: device-side assert triggered")

    batched = Batcher(torch.device("cpu"), 64)
    with pytest.raises(RuntimeError, match="assert"):
        batched(stage, torch.arange(100))
    assert batched.size == 64


@pytest.mark.gpu
def test_every_gpu_passes_the_doctors_check():
    for index in range(torch.cuda.device_count()):
        finding = check_gpu(f"cuda:{index}")
        assert finding.in_order, finding.text


@pytest.mark.gpu
@pytest.mark.parametrize("config", ["default", "fast", "paper"])
def test_the_gpu_agrees_with_the_cpu(config):
    assert_agree(*(configured(config, device, eight_bit=False).video(DEMO_CLIP) for device in ("cuda", "cpu")))


@pytest.mark.gpu
def test_tensors_on_the_gpu_and_small_batches(demo_frames, demo_truth):
    on_gpu, on_cpu = configured(device="cuda", eight_bit=False, face={"batch_size": 7}), configured(eight_bit=False)
    boxes = demo_truth[list(HEAD_BOX)][:40]
    assert_agree(on_gpu.frames(demo_frames.cuda()), on_cpu.frames(demo_frames))
    assert_agree(on_gpu.faces(demo_frames[:40].cuda(), boxes), on_cpu.faces(demo_frames[:40], boxes))
