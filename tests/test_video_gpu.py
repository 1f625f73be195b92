"""The routes to a GPU: what holds without one, then the real thing."""

from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
import torch
import videos
from torch._subclasses.fake_tensor import FakeTensorMode
from videos import COUNT, FPS, INTACT, number_of, numbered

from gpuface.core.errors import VideoError
from gpuface.video import View, available_decoders, gpu_decoders, open_video, windows
from gpuface.video.picture import Picture
from gpuface.video.reader import Reader

VIEW = View(3, 5, 101, 83, turn=270, shrink=2)


def make(folder, name):
    return INTACT[name](folder / name, list(numbered()), FPS)


def windows_on_a_gpu(frames, limited):
    """Of frames a second apart, in buffers so small that they move on several times."""
    pictures = ((float(time_s), Picture(frame, limited)) for time_s, frame in enumerate(frames))
    video = SimpleNamespace(info=SimpleNamespace(fps=1), check=lambda view: None, pictures=lambda *span: pictures)
    with patch("gpuface.video.windowing.MAX_FRAMES", 18):
        return [window.pixels.clone() for window in windows(video, VIEW, "cuda", 3)]


@pytest.mark.parametrize("limited", [False, True])
def test_tensors_gather_to_the_same_windows_as_arrays(limited, monkeypatch):
    frames = np.random.default_rng(0).integers(0, 256, (42, 96, 128), np.uint8)
    frames[:2, 5:37, 3:35] = np.arange(256).reshape(16, 16).repeat(2, 0).repeat(2, 1)  # every level
    expected, buffers = windows_on_a_gpu(frames, limited), []

    def empty_on_the_cpu(shape, dtype, device):
        buffers.append(torch.zeros(shape, dtype=dtype))
        return buffers[-1]

    monkeypatch.setattr(torch, "empty", empty_on_the_cpu)
    found = windows_on_a_gpu(torch.from_numpy(frames), limited)
    assert len(buffers) == 1 and len(found) > 2
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="needs a CUDA build of torch, though no GPU")
def test_frames_decoded_on_the_device_stay_there():
    with FakeTensorMode():
        frames = [torch.empty(96, 128, dtype=torch.uint8, device="cuda") for _ in range(20)]
        _, pixels = windows_on_a_gpu(frames, limited=True)
    assert (pixels.device.type, pixels.dtype, pixels.shape) == ("cuda", torch.uint8, (11, 50, 41))


def test_auto_records_its_choice(tmp_path):
    with open_video(make(tmp_path, "b_frames.mp4"), device="cuda:0") as video:
        assert (video.info.decoder, video.info.decoder_reason) == ("pyav", "the fastest")


@pytest.fixture
def damaged(tmp_path):
    """Inside a frame, where only a decoder can tell."""
    path = make(tmp_path, "b_frames.mp4")
    videos.overwrite(path, videos.packet_places(path)[45][0] + 20, 30)
    return path


class BlindReader(Reader):
    """As a hardware decoder, it gives every frame and marks none."""

    def _decoded(self, packet):
        return self.codec.decode(packet)


def test_nvdec_leaves_out_damaged_frames_and_says_so(damaged, monkeypatch):
    def luma(self, frame):
        return torch.from_numpy(frame.to_ndarray()[: frame.height])

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(gpu_decoders, "hwdevices_available", lambda: ["cuda"])
    monkeypatch.setattr(gpu_decoders.NvdecFile, "_new_nvdec_reader", lambda self: BlindReader(damaged))
    monkeypatch.setattr(gpu_decoders.NvdecFile, "_luma", luma)
    with open_video(damaged, "nvdec", "cuda:0") as video, open_video(damaged) as reference:
        frames = [(round(time_s * FPS), number_of(frame)) for time_s, frame in video.frames()]
        assert frames == [(round(time_s * FPS),) * 2 for time_s, _ in reference.frames()]
        assert len(frames) < COUNT
        assert video.damage == reference.damage is not None


def test_decord_on_a_gpu_reads_a_whole_clip_and_refuses_a_damaged_one(tmp_path, damaged, monkeypatch):
    decord = pytest.importorskip("decord")
    cpu = decord.cpu()
    monkeypatch.setattr(type(cpu), "exist", True)
    monkeypatch.setattr(decord, "gpu", lambda index: cpu)
    with open_video(make(tmp_path, "open_gop.mkv"), "decord", "cuda:0") as video:
        assert [number_of(frame) for _, frame in video.frames()] == list(range(COUNT))
        assert "GPU" in video.info.decoder_reason
    with pytest.raises(VideoError, match="would misread"), open_video(damaged, "decord", "cuda:0") as video:
        list(video.frames())
    with pytest.raises(VideoError, match="full-range"):
        open_video(make(tmp_path, "full_range.mp4"), "decord", "cuda:0")


def test_decoders_on_a_cpu():
    found = available_decoders("cpu")
    assert found["pyav"] is None
    assert found["nvdec"] == "NVDEC needs a CUDA device"
    assert found["decord"] is None or "not installed" in found["decord"]


def window_pixels(path, decoder, device):
    with open_video(path, decoder, device) as video:
        [window] = windows(video, VIEW, device, 1)
        assert window.pixels.is_cuda == (decoder == "nvdec" or "GPU" in video.info.decoder_reason)
        assert decoder in ("auto", video.info.decoder)
        return window.times, window.pixels.cpu().float()


@pytest.mark.gpu
@pytest.mark.parametrize("decoder", ["auto", "pyav", "nvdec", "decord"])
@pytest.mark.parametrize("name", ["b_frames.mp4", "open_gop.mkv", "hevc.mp4"])
def test_every_route_to_the_gpu_gives_the_cpus_frames(tmp_path, decoder, name):
    if decoder == "decord" and (reason := available_decoders("cuda")[decoder]):
        pytest.skip(reason)
    path = INTACT[name](tmp_path / name, list(numbered(size=(320, 240))), FPS)  # NVDEC has a least size
    (times, pixels), (cpu_times, cpu_pixels) = window_pixels(path, decoder, "cuda"), window_pixels(path, "pyav", "cpu")
    np.testing.assert_array_equal(times, cpu_times)
    assert (pixels - cpu_pixels).abs().max() <= (0 if decoder in ("pyav", "nvdec") else 3)


@pytest.mark.gpu
def test_nvdec_refuses_what_it_cannot_show(tmp_path):
    with pytest.raises(VideoError, match="stored turned"):
        open_video(make(tmp_path, "turned_90.mp4"), "nvdec", "cuda")
