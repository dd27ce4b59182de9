"""The blocks of a batch of deep decoders as matrix products, for a GPU, where memory traffic dominates.

There is one decoder for each of T frames. A block is bilinear upsampling, ReLU, normalization of each channel
over its pixels, and a 1x1 convolution.

Activations are (channels, T, pixels). Each block allocates one tensor, `stack`, that concatenates three parts
along the channel axis: the gradient of the block's output, the block's input h after upsampling and ReLU, and
a channel of ones. Given the mean and variance of h, the block's output and the gradient of h are both linear
in those channels. Each is therefore one matrix product with `stack`, and the normalized activations are never
stored.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from bench_plugins.methods.deep_decoder.kernels import NORMALIZATION_EPSILON

CHANNEL_ALIGNMENT = 8
"""Tensor cores require matrix dimensions that are multiples of this."""
MAX_KRONECKER_PIXELS = 256
"""An input with at most this many pixels is upsampled by one Kronecker matrix, not by one matrix per axis."""


class MatmulUpsampling:
    """Bilinear upsampling by matrix products. The gradient of `F.interpolate` is slow or nondeterministic."""

    def __init__(
        self,
        input_size: tuple[int, int],
        output_size: tuple[int, int],
        dtype: torch.dtype,
        device: torch.device,
    ) -> None:
        vertical, horizontal = (
            F.interpolate(torch.eye(input_length)[None], output_length, mode="linear")[0]
            for input_length, output_length in zip(input_size, output_size, strict=True)
        )
        # Both matrices are (input length, output length). A small image is treated as one flattened row.
        is_small = math.prod(input_size) <= MAX_KRONECKER_PIXELS
        self.vertical = None if is_small else vertical.to(device, dtype)
        self.horizontal = (torch.kron(vertical, horizontal) if is_small else horizontal).to(device, dtype)
        self.output_pixel_count = math.prod(output_size)

    def apply_forward(self, x: Tensor, out: Tensor) -> None:
        """Upsamples `x` (channels, T, input pixels) into `out` (channels, T, output pixels)."""
        rows = x.view(-1, len(self.horizontal))
        if self.vertical is None:
            torch.mm(rows, self.horizontal, out=out.flatten(0, 1))
        else:
            images = (rows @ self.horizontal).unflatten(0, (-1, len(self.vertical)))
            torch.bmm(
                self.vertical.T.expand(len(images), -1, -1),
                images,
                out=out.view(len(images), -1, images.shape[2]),
            )

    def apply_adjoint(self, gradient: Tensor, out: Tensor) -> None:
        """Backpropagates `gradient` (channels, T, output pixels) into `out` (channels, T, input pixels)."""
        output_width = self.horizontal.shape[1]
        if self.vertical is not None:
            images = gradient.view(-1, self.vertical.shape[1], output_width)
            gradient = torch.bmm(self.vertical.expand(len(images), -1, -1), images)
        torch.mm(gradient.view(-1, output_width), self.horizontal.T, out=out.view(-1, len(self.horizontal)))


def apply_blocks(x: Tensor, parameters: Sequence[Tensor], upsamplings: Sequence[MatmulUpsampling]) -> Tensor:
    """Returns the logits (T, C, output pixels) of a batch of deep decoders.

    Args:
        x: The output of the first convolution, (T, input pixels, channels).
        parameters: For each block, the normalization's `scale` and `shift` (T, C_in, 1), and the `weight`
            (T, C_in, C_out) of the convolution that follows it.
        upsamplings: The upsampling of each block except the last.
    """
    *other_parameters, output_weight = parameters
    channel_count = output_weight.shape[2]
    features = x.permute(2, 0, 1).to(
        upsamplings[0].horizontal.dtype, memory_format=torch.contiguous_format, copy=True
    )
    logits = _FusedBlocks.apply(
        features,
        upsamplings,
        *other_parameters,
        F.pad(output_weight, (0, -channel_count % CHANNEL_ALIGNMENT)),
    )
    return (
        logits[:channel_count].transpose(0, 1).to(x.dtype, memory_format=torch.contiguous_format, copy=True)
    )


def _mix_channels(matrices: Tensor, features: Tensor) -> Tensor:
    """Applies `matrices` (T, C_in, C_out) to `features` (C_in, T, pixels), and returns (C_out, T, pixels)."""
    out = features.new_empty(matrices.shape[2], *features.shape[1:])
    torch.bmm(matrices.mT, features.transpose(0, 1), out=out.transpose(0, 1))
    return out


def _correlate_channels(left: Tensor, right: Tensor, dtype: torch.dtype) -> Tensor:
    """Returns the inner products (T, C_left, C_right) of two (channels, T, pixels) tensors, in `dtype`.

    `bmm` computes each sum on one streaming multiprocessor, so a long pixel axis is split into chunks that
    are summed in parallel.
    """
    _, frame_count, pixel_count = left.shape
    chunk_count = math.gcd(pixel_count, 2 ** max(0, pixel_count.bit_length() - 12))
    left, right = (
        rows.view(len(rows), frame_count * chunk_count, -1).transpose(0, 1) for rows in (left, right)
    )
    return torch.bmm(left, right.mT).unflatten(0, (frame_count, chunk_count)).sum(1, dtype=dtype)


class _FusedBlocks(torch.autograd.Function):
    """All blocks in one function, so that a block can write its input gradient into the previous `stack`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, upsamplings: Sequence[MatmulUpsampling], *parameters: Tensor) -> Tensor:
        ctx.blocks, ctx.input_shape = [], x.shape
        for block, upsampling in enumerate([*upsamplings, None]):
            scale, shift, weight = parameters[3 * block : 3 * block + 3]
            frame_count, in_channels, out_channels = weight.shape
            pixel_count = upsampling.output_pixel_count if upsampling else x.shape[2]
            stack = x.new_empty(out_channels + in_channels + 1, frame_count, pixel_count)
            h = stack[out_channels:-1]
            if upsampling:
                upsampling.apply_forward(x, out=h)
            torch.clamp_min(h if upsampling else x, 0, out=h)
            stack[-1].fill_(1)
            mean = h.mean(2, keepdim=True, dtype=weight.dtype).transpose(0, 1)
            norm = torch.linalg.vector_norm(h, dim=2, keepdim=True, dtype=weight.dtype).transpose(0, 1)
            variance = (mean * mean).neg_().addcmul_(norm, norm, value=1 / pixel_count)
            inverse_std = variance.clamp_min_(0).add_(NORMALIZATION_EPSILON).rsqrt_()
            gain = scale * inverse_std
            folded_weight = (gain * weight).to(x.dtype)
            # The bias uses the rounded weights, so that it cancels the mean of h exactly.
            bias = (shift * weight).addcmul_(mean, folded_weight, value=-1).sum(1, keepdim=True)
            x = _mix_channels(torch.cat([folded_weight, bias.to(x.dtype)], 1), stack[out_channels:])
            ctx.blocks.append(
                (upsampling, stack, mean, inverse_std, gain, folded_weight, scale, shift, weight)
            )
        return x

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        blocks, parameter_gradients = ctx.blocks, list[Tensor]()
        blocks[-1][1][: len(gradient)].copy_(gradient)  # Element 1 of a block is its stack.
        while blocks:
            upsampling, stack, mean, inverse_std, gain, folded_weight, scale, shift, weight = blocks.pop()
            _, in_channels, out_channels = weight.shape
            products = _correlate_channels(stack[out_channels:], stack[:out_channels], weight.dtype)
            grad_sum = products[:, -1:]
            # The inner products of the normalized h with the output gradient.
            correlation = torch.addcmul(products[:, :-1], mean, grad_sum, value=-1).mul_(inverse_std)
            grad_scale = (weight * correlation).sum(2, keepdim=True)
            grad_shift = (weight * grad_sum).sum(2, keepdim=True)
            parameter_gradients = [
                grad_scale,
                grad_shift,
                correlation.mul_(scale).addcmul_(shift, grad_sum),
                *parameter_gradients,
            ]
            # The mean and the variance add `slope * h + intercept` to the gradient of h.
            factor = gain / -stack.shape[2]
            slope = (factor * inverse_std).mul_(grad_scale).to(stack.dtype)
            intercept = factor.mul_(grad_shift).addcmul_(slope, mean, value=-1).to(stack.dtype)
            grad_h = _mix_channels(
                torch.cat([folded_weight.mT, slope[..., 0].diag_embed(), intercept.mT], 1), stack
            )
            grad_x = blocks[-1][1][:in_channels] if blocks else grad_h.new_empty(ctx.input_shape)
            torch.ops.aten.threshold_backward.grad_input(
                grad_h, stack[out_channels:-1], 0, grad_input=grad_h if upsampling else grad_x
            )
            if upsampling:
                upsampling.apply_adjoint(grad_h, out=grad_x)
        return grad_x, None, *parameter_gradients
