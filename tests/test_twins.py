"""Each Numba twin against its torch definition, SIFT against Kornia's, and 8-bit layers against floats."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from manual import MODEL
from torch import nn

from gpuface import Config
from gpuface.core.model import load_model
from gpuface.face.exemplars import sift as words
from gpuface.face.exemplars.consensus import Consensus, agree
from gpuface.face.exemplars.openness import ExemplarGaps, nearest_patches
from gpuface.face.exemplars.sift import (
    cells_around,
    descriptors,
    even_contrast,
    features_around,
    gradient_cells,
    kornia_sift,
    nearest_words,
)
from gpuface.face.stage import FaceModel
from gpuface.head.detect import FaceFinder
from gpuface.head.track import correlations
from gpuface.kernels.crop import CROP, FIRST_INTEROCULAR, placement_at, warp
from gpuface.kernels.eight_bit import to_eight_bit
from gpuface.kernels.layers import Convolution, Linear
from gpuface.kernels.running import definitions_only
from gpuface.training.build import Ranges

seeds = st.integers(0, 2**31)


def both(function, *arguments):
    with definitions_only():
        defined = function(*arguments)
    return function(*arguments), defined


def noise(seed, *shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed))


@pytest.fixture(scope="module")
def model():
    return load_model(MODEL)


@pytest.fixture(scope="module")
def crops(demo_frames, demo_truth):
    index = torch.arange(0, 300, 10)
    centre = np.c_[demo_truth.head_x + demo_truth.head_w / 2, demo_truth.head_y + demo_truth.head_h / 2][index]
    placement = placement_at(torch.tensor(centre).float(), torch.full((30,), 35 / FIRST_INTEROCULAR))
    return warp(demo_frames, index, placement, CROP, CROP)


@given(seeds, st.integers(2, 70), st.integers(2, 70), st.integers(1, 40))
def test_crops_agree_inside_and_beyond_the_frame(seed, height, width, size):
    frames, index = (255 * noise(seed, 3, height, width)).byte(), torch.tensor([2, 0, 1, 2])
    x, y, step, tilt = noise(seed + 1, 4, 4)
    centre = torch.stack([x * 2 * width - width / 2, y * 2 * height - height / 2], 1)
    found, defined = both(warp, frames, index, placement_at(centre, 0.2 + 2 * step, 7 * tilt), size, size + 3)
    assert ((found - defined).abs() > 0.05).sum() <= 1  # a sample on the very edge may fall either way


def test_a_broken_placement_reads_nothing_outside_the_frames():
    placement = torch.tensor([torch.nan, torch.inf, -torch.inf, 1e30])[:, None, None].expand(4, 2, 3)
    for crops in both(warp, torch.zeros(1, 9, 9, dtype=torch.uint8), torch.zeros(4, dtype=torch.long), placement, 5, 5):
        assert not crops.any()


@pytest.mark.parametrize("every", [1, 2, 3])
def test_descriptors_are_kornias(crops, every):
    expected = kornia_sift(crops.device)(crops[:4, None])[..., ::every, ::every].flatten(2).mT
    torch.testing.assert_close(descriptors(gradient_cells(crops[:4]), every), expected, atol=1e-3, rtol=0)


@given(seeds)
def test_cells_agree(seed):
    cells, defined = both(gradient_cells, 255 * noise(seed, 2, CROP, CROP))
    torch.testing.assert_close(cells, defined, atol=0.02, rtol=1e-3)
    torch.testing.assert_close(*both(even_contrast, cells), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(*both(cells_around, cells, 140 * noise(seed, 2, 9, 2) - 70), atol=0.02, rtol=1e-3)


@given(seeds, st.integers(1, 9), st.integers(16, 32))
def test_features_around_points_agree(seed, faces, width):
    cells, points = noise(seed, faces, 29, 29, 8), 140 * noise(seed + 1, faces, 3, 2) - 70
    weights = noise(seed + 2, 3, 128, width) - 0.5
    torch.testing.assert_close(*both(features_around, cells, points, weights), atol=1e-4, rtol=0)
    assert features_around(cells, points, weights.requires_grad_()).requires_grad


@pytest.mark.parametrize("every", [1, 2, 3])
@pytest.mark.parametrize("by_faiss", [True, False])
def test_words_agree(crops, model, monkeypatch, every, by_faiss):
    monkeypatch.setattr(words, "faiss_reaches", lambda device: by_faiss)
    found, defined = both(nearest_words, gradient_cells(crops), Consensus(model.tensors, 16, 1).vocabulary, every)
    assert (found == defined).float().mean() > 0.999  # a descriptor can lie midway between two words
    assert len(found.unique()) > 200


@pytest.mark.parametrize(("hypotheses", "top", "every"), [(512, 100, 1), (128, 25, 2), (64, 15, 3)])
def test_consensus_agrees_given_the_same_words(crops, model, hypotheses, top, every):
    step = Consensus(model.tensors, hypotheses, top)
    found_words = nearest_words(gradient_cells(crops), step.vocabulary, every)
    found, defined = both(
        agree, found_words, every, step.targets, step.weights, step.picks, step.solvers, step.shapes, top
    )
    for first, second, tolerance in zip(found, defined, (1e-3, 0.01, 1e-3, 0.01, 1e-6), strict=True):
        torch.testing.assert_close(first, second, atol=tolerance, rtol=0)


@pytest.mark.parametrize("search", [0, 1, 5])
def test_nearest_patches_agree(crops, model, search):
    eye = ExemplarGaps(model.part("eye"), search, 10)
    found, defined = both(nearest_patches, crops[:, 10:42, 12:44], eye.weights, eye.basis, eye.exemplars, search, 10)
    assert (found.sort().values == defined.sort().values).all(1).sum() >= len(crops) - 1  # two can tie for tenth


@given(seeds, st.integers(0, 7))
def test_correlations_agree(seed, reach):
    regions = 255 * noise(seed, 3, 16 + 2 * reach, 16 + 2 * reach)
    regions[2] = 17
    found, defined = both(correlations, regions, regions[:, :16, -16:] * 0.5 + 9)
    torch.testing.assert_close(found, defined, atol=1e-3, rtol=0)
    assert found[:, 0, -1].tolist() == pytest.approx([1, 1, 0], abs=1e-3)


def in_eight_bits(layers, features):
    """The sequence with random weights, and its copy in 8 bits for the ranges that these features give."""
    network = nn.Sequential(*layers).requires_grad_(False)
    for number, layer in enumerate(network):
        layer.name = str(number)
        for parameter in layer.parameters():
            parameter.copy_((noise(number, *parameter.shape) - 0.45) / parameter.shape[-1] ** 0.5)
    rounded, ranges = copy.deepcopy(network), Ranges()
    ranges.watch(network)
    network(features)
    to_eight_bit(rounded, ranges)
    return network, rounded


@given(seeds, st.integers(1, 50), st.integers(3, 9), st.booleans(), st.sampled_from([0, -0.3]), st.floats(1, 100))
def test_eight_bit_layers_give_what_floats_do_whatever_else_is_in_the_batch(seed, channels, side, pad, low, scale):
    maps = [Convolution(8, channels, 3, pad=pad), Convolution(channels, 17, 3, stride=2)]
    gray = [Convolution(1, channels, 4 + pad, stride=2)]
    rows = [Linear(400, 300), Linear(300, 5, last=True)]
    for layers, shape in ((maps, (side, side, 8)), (gray, (side + 1, side + 2, 1)), (rows, (2, 400))):
        features = scale * (noise(seed, 4, *shape) + low)
        exact, fast = in_eight_bits(layers, features)
        expected = exact(features)
        assert (fast(features) - expected).abs().max() <= 0.04 * expected.abs().max() + 0.002 * scale
        torch.testing.assert_close(fast(features[:1]), fast(features)[:1], atol=1e-5 * scale, rtol=0)


def test_a_network_without_ranges_stays_in_floats():
    network = nn.Sequential(Convolution(8, 16, 3))
    to_eight_bit(network, {})
    assert isinstance(network[0], Convolution)


def test_the_shipped_model_has_a_range_for_each_hidden_layer(model):
    hidden = {key.removesuffix(".bias") for key in model.tensors if key.endswith(".bias")} - set(model.part("ranges"))
    networks = nn.ModuleList([FaceModel(model, Config().face), model.fill(FaceFinder(), "finder")])
    assert hidden == {layer.name for layer in networks.modules() if isinstance(layer, Linear) and layer.last}
