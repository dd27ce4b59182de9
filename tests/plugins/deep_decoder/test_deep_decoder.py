"""The deep decoders and their kernels, against the paper's parameter counts and standard PyTorch modules."""

import math

import pytest
import torch
import torch.nn.functional as F

import baseline
import bench
from bench_plugins.methods.common import kernels
from bench_plugins.methods.deep_decoder.kernels.block import DecoderBlock
from bench_plugins.methods.deep_decoder.method import OverParameterized, UnderParameterized
from bench_plugins.methods.deep_decoder.network import DeepDecoderBatch
from helpers import compute_psnr
from network_helpers import assert_relative_error, compute_output_and_gradients, count_parameters, make_rng


@pytest.fixture(params=["numba", "torch"])
def backend(request, monkeypatch):
    """Runs the test with the Numba kernels, and with the PyTorch layers that a GPU uses."""
    if request.param == "torch":
        monkeypatch.setattr(kernels, "supports_cpu_kernels", lambda tensor: False)


@pytest.mark.parametrize(
    ("method", "channels", "expected"),
    [
        (UnderParameterized, 1, 11_288),
        (UnderParameterized, 3, 11_304),
        (OverParameterized, 1, 396_544),
        (OverParameterized, 3, 397_056),
    ],
)
def test_decoder_parameter_count_matches_paper(method, channels, expected):
    assert (
        count_parameters(DeepDecoderBatch((2, channels, 64, 64), method.widths, make_rng())) == 2 * expected
    )


def make_perturbed_decoders(method, shape, dtype=torch.float32):
    decoders = DeepDecoderBatch(shape, method.widths, make_rng(), dtype)
    with torch.no_grad():
        for parameter in (*decoders.scales, *decoders.shifts):
            parameter += 0.3 * torch.randn(parameter.shape, generator=make_rng())
    return decoders


def assert_second_decoder_matches_reference(decoders, tolerance):
    reference = baseline.DeepDecoder(decoders, 1)
    reference_parameters, batched_parameters = zip(*reference.parameter_pairs, strict=True)
    expected = compute_output_and_gradients(
        reference.double().layers(reference.input.double())[0], reference_parameters
    )
    output, *gradients = compute_output_and_gradients(decoders()[1], batched_parameters)
    actual = [
        output,
        *(
            gradient[1].T.reshape(parameter.shape)
            for gradient, parameter in zip(gradients, reference_parameters, strict=True)
        ),
    ]
    assert_relative_error(actual, expected, tolerance)
    assert not any(gradient[0].any() for gradient in gradients), (
        "Frame 1 must not depend on the decoder of frame 0."
    )


@pytest.mark.parametrize(
    ("method", "shape", "tolerance"),
    [(UnderParameterized, (3, 3, 37, 70), 1e-4), (OverParameterized, (2, 1, 8, 7), 2e-3)],
)
def test_batched_decoder_matches_reference(backend, method, shape, tolerance):
    assert_second_decoder_matches_reference(make_perturbed_decoders(method, shape), tolerance)


def test_torch_layers_match_reference_with_chunked_sums():
    decoders = make_perturbed_decoders(UnderParameterized, (2, 1, 64, 128), torch.float64).double()
    assert_second_decoder_matches_reference(decoders, 1e-9)


@pytest.mark.parametrize(("in_channels", "out_channels"), [(256, 256), (72, 24), (32, 16), (8, 8)])
@pytest.mark.parametrize(
    "feature_sizes", [((2, 2), (2, 3)), ((2, 6), (1, 12)), ((5, 7), (9, 14)), ((4, 35), (8, 69))]
)
def test_upsampling_block_matches_reference_on_white_noise(in_channels, out_channels, feature_sizes):
    shapes = [
        (2, math.prod(feature_sizes[0]), in_channels),
        (2, in_channels, 1),
        (2, in_channels, 1),
        (2, in_channels, out_channels),
    ]
    rng = make_rng()
    inputs = [torch.randn(shape, generator=rng).requires_grad_() for shape in shapes]
    x, scale, shift, weight = (tensor.double() for tensor in inputs)
    h = (
        F.interpolate(x.mT.unflatten(2, feature_sizes[0]), feature_sizes[1], mode="bilinear")
        .relu()
        .flatten(2)
    )
    expected = compute_output_and_gradients((scale * F.instance_norm(h) + shift).mT @ weight, inputs)
    assert_relative_error(
        compute_output_and_gradients(DecoderBlock.apply(*inputs, feature_sizes, False), inputs),
        expected,
        2e-4,
    )


def test_gradient_checkpointing_gives_identical_results(monkeypatch):
    decoders = make_perturbed_decoders(UnderParameterized, (5, 1, 8, 8))
    expected = compute_output_and_gradients(decoders(), list(decoders.parameters()))
    monkeypatch.setattr("bench_plugins.methods.deep_decoder.network.MAX_ACTIVATION_ELEMENTS", 2 * 8 * 8 * 8)
    output = decoders()
    output.backward(torch.randn(output.shape, generator=make_rng()))
    assert_relative_error([output, *(weight.grad for weight in decoders.parameters())], expected, 0)


def test_torch_layers_in_bf16_change_only_rounding(monkeypatch):
    monkeypatch.setattr(kernels, "supports_cpu_kernels", lambda tensor: False)
    fp32_frames, bf16_frames = (
        DeepDecoderBatch((2, 1, 16, 16), UnderParameterized.widths, make_rng(), dtype)()
        for dtype in (torch.float32, torch.bfloat16)
    )
    assert 0 < (fp32_frames - bf16_frames).square().mean().sqrt() < 0.03


@pytest.mark.parametrize("task", ["denoise", "flutter[span=2]"])
def test_result_is_independent_of_batch_size(task):
    clip = bench.load_clip("bunny", size=32, frames=5)
    unbatched, batched = (
        UnderParameterized(steps=2, batch=batch)  # more steps would amplify rounding errors
        .reconstruct(bench.make_problem(task, clip))
        .frames
        for batch in (1, 8)
    )
    assert (unbatched - batched).square().mean().sqrt() < 1e-5 < 0.02 < unbatched.std()


def test_overparameterized_decoder_recovers_from_early_saturation(data):
    clip = bench.load_clip("authors-rotating-mnist", size=64, frames=32)
    result = OverParameterized(steps=80).reconstruct(bench.make_problem("cs", clip).frames(0, 6))
    for truth, frame in zip(clip.frames, result.frames, strict=False):
        assert compute_psnr(truth, frame) > compute_psnr(truth, torch.zeros_like(truth)) + 3
