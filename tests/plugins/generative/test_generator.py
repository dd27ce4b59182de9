"""The generator and its kernels, against the paper's parameter counts and PyTorch's standard modules."""

import itertools

import pytest
import torch
import torch.nn.functional as F

import baseline
from bench_plugins.methods.common import kernels
from bench_plugins.methods.generative.algorithm1 import (
    OptimizerConfig,
    iterate_gradient_descent,
    sample_codes,
)
from bench_plugins.methods.generative.generator import Generator
from bench_plugins.methods.generative.kernels import winograd
from bench_plugins.methods.generative.kernels.output_layer import apply_output_layer
from bench_plugins.methods.generative.relu import SurrogateGradientRelu
from network_helpers import assert_relative_error, compute_output_and_gradients, count_parameters, make_rng


@pytest.fixture(params=["numba", "torch"])
def backend(request, monkeypatch):
    """Runs the test with the Numba kernels, and with the PyTorch layers that a GPU uses."""
    if request.param == "torch":
        monkeypatch.setattr(kernels, "supports_cpu_kernels", lambda tensor: False)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [((32, 1, 64, 64), 3_277_824), ((32, 3, 64, 64), 4_852_736), ((32, 3, 256, 256), 6_988_544)],
)
def test_generator_parameter_count_matches_paper(shape, expected):
    assert count_parameters(Generator(shape, make_rng())) == expected


@pytest.mark.parametrize("shape", [(2, 1, 16, 16), (1, 3, 21, 35), (3, 2, 1, 1)])
def test_generator_matches_reference_dcgan(backend, shape):
    network = Generator(shape, make_rng())
    reference = baseline.Dcgan(network).double()
    codes = 100 * torch.randn(shape[0], network.code_size, generator=make_rng()).requires_grad_()
    actual = compute_output_and_gradients(2 * network(codes) - 1, [codes, *network.parameters()])
    assert_relative_error(
        actual,
        compute_output_and_gradients(reference(codes.double()), [codes, *reference.parameters()]),
        2e-5,
    )


@pytest.mark.parametrize(
    ("shape", "out_channels"),
    [((7, 3, 5, 144), 32), ((3, 13, 18, 32), 16), ((2, 52, 47, 16), 16), ((9, 16, 16, 128), 80)],
)
def test_winograd_layer_matches_conv_transpose_across_block_boundaries(shape, out_channels, monkeypatch):
    monkeypatch.setattr(winograd, "MAX_TRANSFORMED_ELEMENTS", 2**19)
    x, weight = (
        torch.randn(size, generator=make_rng()).requires_grad_()
        for size in (shape, (shape[3], 4, 4, out_channels))
    )
    reference = F.conv_transpose2d(
        *(tensor.double().permute(0, 3, 1, 2) for tensor in (x.relu(), weight)), stride=2, padding=1
    )
    expected = compute_output_and_gradients(reference.permute(0, 2, 3, 1), [x, weight])
    assert_relative_error(
        compute_output_and_gradients(winograd.WinogradLayer.apply(x, weight), [x, weight]), expected, 5e-6
    )


@pytest.mark.parametrize(("channels", "height", "width"), [(1, 6, 200), (3, 5, 197), (3, 1, 1)])
def test_output_layer_matches_cropped_conv_transpose(channels, height, width):
    x, weight = (
        torch.randn(size, generator=make_rng()).requires_grad_()
        for size in ((2, 3, 100, 16), (16, channels, 4, 4))
    )
    reference = F.conv_transpose2d(
        x.relu().double().permute(0, 3, 1, 2), weight.double(), stride=2, padding=1
    )
    expected = compute_output_and_gradients(reference[..., :height, :width], [x, weight])
    assert_relative_error(
        compute_output_and_gradients(apply_output_layer(x, weight, height, width), [x, weight]),
        expected,
        1e-6,
    )


@pytest.mark.parametrize("layer", ["torch", "winograd", "output_layer"])
def test_only_negative_gradients_pass_through_dead_positions(layer):
    x, weight = (torch.randn(size, generator=make_rng()) for size in ((2, 32, 5, 6), (32, 16, 4, 4)))
    x[..., -2:] = -x[..., -2:].abs()
    x[0, :, 0, -1] = 0
    x[:, -1, :, -2] = 1  # one active channel, so only the last column is dead
    activations = x.relu().requires_grad_()
    output = F.conv_transpose2d(activations, weight, stride=2, padding=1)
    _, upstream_gradient = compute_output_and_gradients(output, [activations])
    expected_gradient = upstream_gradient * (x > 0)
    expected_gradient[..., -1] = upstream_gradient[..., -1].clamp(max=0)

    channels_last = x.requires_grad_().permute(0, 2, 3, 1).contiguous()
    if layer == "torch":
        actual = F.conv_transpose2d(SurrogateGradientRelu.apply(x.clone()), weight, stride=2, padding=1)
    elif layer == "winograd":
        actual = winograd.WinogradLayer.apply(channels_last, weight.permute(0, 2, 3, 1).contiguous())
        actual = actual.permute(0, 3, 1, 2)
    else:
        actual = apply_output_layer(channels_last, weight, 10, 12)
    assert_relative_error(
        compute_output_and_gradients(actual, [x]), [output.detach(), expected_gradient], 1e-5
    )


@pytest.mark.parametrize("layer_index", [1, 2])
def test_generator_recovers_from_dead_layer(backend, layer_index):
    generator = Generator((2, 1, 16, 16), make_rng())
    generator.conv_weights[layer_index].data.abs_().neg_()
    codes = sample_codes(2, generator.code_size, "random", make_rng())
    assert (generator(codes) == 0.5).all()

    def compute_loss():
        frames = generator(codes)
        return frames, (frames - 0.2).square().mean()

    *_, frames = itertools.islice(
        iterate_gradient_descent(generator, codes, compute_loss, OptimizerConfig(0, 0.01)), 60
    )
    assert frames.max() < 0.49
