"""Helpers for the tests that compare networks with reference implementations."""

import torch


def make_rng():
    return torch.Generator().manual_seed(0)


def count_parameters(network):
    return sum(weight.numel() for weight in network.parameters())


def assert_relative_error(actual, expected, tolerance):
    for actual_tensor, expected_tensor in zip(actual, expected, strict=True):
        assert (actual_tensor - expected_tensor).norm() <= tolerance * expected_tensor.norm()


def compute_output_and_gradients(output, inputs):
    """Returns `output`, followed by the gradients of `inputs` for a fixed random output gradient."""
    output_gradient = torch.randn(output.shape, generator=make_rng()).to(output)
    return [output.detach(), *torch.autograd.grad(output, inputs, output_gradient)]
