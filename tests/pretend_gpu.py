"""A GPU that computes on the CPU, and is as strict as a real one about mixing devices and about graphs."""

from contextlib import contextmanager
from unittest.mock import Mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

GPU = torch.device("cuda:7")  # not a real one's number, as constants are cached by device
WAITS = {"cpu", "item", "tolist", "nonzero", "__bool__", "__int__", "__float__", "__index__"}
MAY_MIX = {"__getitem__", "__setitem__", "copy_", "__set__", "_has_compatible_shallow_copy_type"}


def is_on_gpu(value):
    return getattr(value, "on_pretend_gpu", False)


def tensors(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


def names_a_gpu(value):
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


class Graph:
    """Replays the recorded calls on the very same tensors."""

    def __init__(self):
        self.calls = []

    def pool(self):
        return None

    def replay(self):
        with torch._C.DisableTorchFunction():
            for function, arguments, keywords, result in self.calls:
                given = {tensor.untyped_storage().data_ptr() for tensor in tensors((arguments, keywords))}
                for old, new in zip(tensors(result), tensors(function(*arguments, **keywords)), strict=True):
                    if old.untyped_storage().data_ptr() not in given:
                        old.untyped_storage().copy_(new.untyped_storage())


class PretendGpu(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.waits = 0
        self.recording = None
        self.current = None
        self.warmed_up = []  # streams

    def install(self, monkeypatch):
        monkeypatch.setattr("gpuface.core.devices.gpu_count", lambda: 8)
        monkeypatch.setattr("gpuface.engine.selfcheck.why_unusable", lambda device: None)
        monkeypatch.setattr("faiss.get_num_gpus", lambda: 0)
        monkeypatch.setattr(torch.cuda, "device", self._make_current)
        monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
        monkeypatch.setattr(torch.cuda, "graph", self._record)
        monkeypatch.setattr(torch.cuda, "Stream", lambda device: Mock())
        monkeypatch.setattr(torch.cuda, "current_stream", Mock)
        monkeypatch.setattr(torch.cuda, "stream", self._warm_up)
        return self

    @contextmanager
    def _warm_up(self, stream):
        yield
        self.warmed_up.append(stream)

    @contextmanager
    def _make_current(self, device):
        before, self.current = self.current, device
        yield
        self.current = before

    @contextmanager
    def _record(self, graph, pool, stream):
        assert self.warmed_up.pop() is stream
        self.recording = graph
        yield
        self.recording = None

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        name, keywords = function.__name__, dict(keywords or {})
        keywords.pop("pin_memory", None)
        given = tensors((arguments, keywords))
        from_gpu = any(map(is_on_gpu, given))
        to_gpu = any(map(names_a_gpu, (*arguments, *keywords.values())))
        if from_gpu and name == "__get__":
            pretended = {"device": GPU, "is_cuda": True, "is_cpu": False}
            if function.__self__.__name__ in pretended:
                return pretended[function.__self__.__name__]
        if name in ("device", "_parse_to") or not (from_gpu or to_gpu):
            return function(*arguments, **keywords)

        assert name not in ("numpy", "__array__"), "a tensor on the GPU is no array"
        assert name in MAY_MIX or not from_gpu or all(is_on_gpu(t) or not t.ndim for t in given), (
            f"{name} mixes devices"
        )
        uploads = name in ("to", "tensor", "as_tensor") and not from_gpu
        assert not (self.recording and (uploads or name in WAITS)), f"{name} cannot be part of a graph"
        self.waits += name in WAITS or (uploads and not keywords.get("non_blocking"))

        arguments, keywords = tree_map(lambda value: "cpu" if names_a_gpu(value) else value, (arguments, keywords))
        result = function(*arguments, **keywords)
        if name == "cpu" or uploads:
            result = result.clone()
        for tensor in given if name == "__set__" else [] if name == "cpu" else tensors(result):
            tensor.on_pretend_gpu = True
        if self.recording:
            self.recording.calls.append((function, arguments, keywords, result))
        return result
