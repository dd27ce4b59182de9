"""A batch of independent deep decoders (Heckel and Hand, 2019)."""

import itertools
import math
from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

import bench
from bench_plugins.methods.common import activation, kernels
from bench_plugins.methods.deep_decoder.matmul_layers import MatmulUpsampling, apply_blocks

MAX_ACTIVATION_ELEMENTS = 2**27
"""The maximum number of elements (frames x pixels x channels) in the last hidden feature map. A batch that
exceeds it is computed in chunks of frames, with gradient checkpointing."""


def get_max_batch_size(frame_size: Sequence[int], channel_count: int) -> int:
    """Returns `MAX_ACTIVATION_ELEMENTS // (H W channel_count)` for `frame_size` (H, W), and at least 1."""
    return max(1, MAX_ACTIVATION_ELEMENTS // (math.prod(frame_size) * channel_count))


class DeepDecoderBatch(nn.Module):
    """One deep decoder per frame. Calling the module returns all frames, (T, C, H, W) in [0, 1].

    Each decoder has a fixed random input with 1/32 of the frame's height and width. It applies six blocks of
    1x1 convolution, bilinear upsampling (except in the sixth), ReLU and affine channel normalization, and
    then a 1x1 convolution and a sigmoid. The sigmoid is a `SurrogateGradientSigmoid`, whose derivative has a
    lower bound during the first steps of a fit, so that saturated pixels can recover.

    Args:
        shape: The clip's (T, C, H, W).
        widths: The channel counts of the input and of the six blocks.
        rng: The random number generator that samples the inputs and the initial weights.
        dtype: The dtype of the computation on a GPU. The Numba kernels for the CPU ignore it and compute in
            float32. They skip the zeros after ReLU, which saves more time than bfloat16 would.
    """

    def __init__(
        self,
        shape: bench.Shape,
        widths: Sequence[int],
        rng: torch.Generator,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        super().__init__()
        frame_count, channel_count, height, width = shape
        # Normalization would map a single pixel to zero, so the hidden feature maps are at least 2x2.
        hidden_sizes = [
            (max(2, math.ceil(height / factor)), max(2, math.ceil(width / factor)))
            for factor in (32, 16, 8, 4, 2)
        ]
        self.feature_sizes, self.compute_dtype = [*hidden_sizes, (height, width)], dtype

        def sample_decoder() -> list[Tensor]:
            """Samples one frame's input and weights. Sampling frame by frame makes them independent of T."""
            weights = [
                torch.empty(fan_in, fan_out).uniform_(-(fan_in**-0.5), fan_in**-0.5, generator=rng)
                for fan_in, fan_out in itertools.pairwise([*widths, channel_count])
            ]
            return [0.1 * torch.rand(math.prod(hidden_sizes[0]), widths[0], generator=rng), *weights]

        inputs, *weights = map(torch.stack, zip(*(sample_decoder() for _ in range(frame_count)), strict=True))
        self.inputs = nn.Buffer(inputs)
        self.weights = nn.ParameterList(weights)
        self.scales = nn.ParameterList(torch.ones(frame_count, channels, 1) for channels in widths[1:])
        self.shifts = nn.ParameterList(torch.zeros(frame_count, channels, 1) for channels in widths[1:])
        self.activation = activation.SurrogateGradientSigmoid(min_slope=0.2)

    def forward(self) -> Tensor:
        _, hidden_channels, channel_count = self.weights[-1].shape
        use_numba = kernels.supports_cpu_kernels(self.inputs) and channel_count in (1, 3)
        apply_layers = self._apply_numba_layers if use_numba else self._apply_torch_layers
        # `apply_layers` computes upsampling, ReLU, normalization and the *following* convolution as one fused
        # block. The first convolution belongs to no such block, so it is applied to the inputs here.
        block_parameters = zip(self.scales, self.shifts, list(self.weights)[1:], strict=True)
        arguments = [self.inputs @ self.weights[0], *itertools.chain.from_iterable(block_parameters)]
        chunk_size = get_max_batch_size(self.feature_sizes[-1], hidden_channels)
        if len(self.inputs) <= chunk_size:
            logits = apply_layers(*arguments)
        else:
            chunks = zip(*(tensor.split(chunk_size) for tensor in arguments), strict=True)
            logits = torch.cat(
                [
                    checkpoint(apply_layers, *chunk, use_reentrant=True, preserve_rng_state=False)
                    for chunk in chunks
                ]
            )
        return self.activation(logits).unflatten(2, self.feature_sizes[-1])

    def _apply_torch_layers(self, features: Tensor, *parameters: Tensor) -> Tensor:
        return apply_blocks(features, parameters, self._upsamplings)

    @cached_property
    def _upsamplings(self) -> list[MatmulUpsampling]:
        """The operators of `_apply_torch_layers`, created on first use, when the device is known."""
        return [
            MatmulUpsampling(*sizes, self.compute_dtype, self.inputs.device)
            for sizes in itertools.pairwise(self.feature_sizes)
        ]

    def _apply_numba_layers(self, features: Tensor, *parameters: Tensor) -> Tensor:
        from bench_plugins.methods.deep_decoder.kernels.block import DecoderBlock  # Numba is slow to import.

        for block, sizes in enumerate(itertools.pairwise([*self.feature_sizes, self.feature_sizes[-1]])):
            is_last = block == len(self.scales) - 1
            features = DecoderBlock.apply(features, *parameters[3 * block : 3 * block + 3], sizes, is_last)
        return features
