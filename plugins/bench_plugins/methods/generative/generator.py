"""The generator of Hyder and Asif's Table II: a DCGAN generator without batch normalization or biases."""

import itertools
import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import bench
from bench_plugins.methods.common import activation, kernels
from bench_plugins.methods.generative.relu import SurrogateGradientRelu


class Generator(nn.Module):
    """Maps latent codes (T, code_size) to frames (T, C, H, W) in [0, 1].

    A linear layer to a small feature map of 512 channels is followed by 4x4 transposed convolutions of
    stride 2 that halve the channels, with ReLU between them and (tanh + 1) / 2 at the end. For 64x64 and
    256x256, these are the paper's networks. Other sizes use the depth whose first feature map is nearest to
    4x4, and crop the output. The ReLU and the output activation have surrogate gradients, so that a pixel
    can recover when all its ReLUs are inactive or its output is saturated.

    Args:
        shape: The clip's (T, C, H, W). T is ignored.
        rng: The random number generator that samples the initial weights.
        code_size: The length of a code. By default it is the paper's: 64 for 64x64 gray frames, 256 for
            64x64 color frames and 512 for 256x256 frames.
        dtype: The dtype of the computation. The weights and the output are float32.
    """

    def __init__(
        self,
        shape: bench.Shape,
        rng: torch.Generator,
        code_size: int | None = None,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        super().__init__()
        _, channel_count, self.height, self.width = shape
        depth = max(4, round(math.log2(math.sqrt(self.height * self.width) / 4)))
        small_frame_code_size = 64 if channel_count == 1 else 256
        self.code_size = code_size or (512 if depth > 4 else small_frame_code_size)
        self.feature_shape = (512, math.ceil(self.height / 2**depth), math.ceil(self.width / 2**depth))
        self.compute_dtype = dtype
        self.activation = activation.SurrogateGradientSigmoid(min_slope=0.05)

        def sample_weight(*size: int) -> Tensor:
            bound = math.prod(size[1:]) ** -0.5  # the default initialization of `torch.nn` layers
            return torch.empty(size).uniform_(-bound, bound, generator=rng)

        widths = [*(max(16, 512 >> layer) for layer in range(depth)), channel_count]
        self.linear_weight = nn.Parameter(sample_weight(math.prod(self.feature_shape), self.code_size))
        self.conv_weights = nn.ParameterList(
            sample_weight(in_channels, out_channels, 4, 4).contiguous(memory_format=torch.channels_last)
            for in_channels, out_channels in itertools.pairwise(widths)
        )

    def forward(self, codes: Tensor) -> Tensor:
        features = F.linear(codes.to(self.compute_dtype), self.linear_weight.to(self.compute_dtype))
        features = features.unflatten(1, self.feature_shape).contiguous(memory_format=torch.channels_last)
        *hidden_weights, output_weight = self.conv_weights
        apply_layers = (
            self._apply_numba_layers if kernels.supports_cpu_kernels(features) else self._apply_torch_layers
        )
        # (tanh(h) + 1) / 2 = sigmoid(2 h)
        return self.activation(apply_layers(features, [*hidden_weights, 2 * output_weight]))

    def _apply_torch_layers(self, features: Tensor, weights: list[Tensor]) -> Tensor:
        for weight in weights:
            features = F.conv_transpose2d(
                SurrogateGradientRelu.apply(features), weight.to(features.dtype), stride=2, padding=1
            )
        return features[..., : self.height, : self.width].to(self.linear_weight.dtype).contiguous()

    def _apply_numba_layers(self, features: Tensor, weights: list[Tensor]) -> Tensor:
        from bench_plugins.methods.generative.kernels import output_layer, winograd  # Numba is slow to import

        features = features.permute(0, 2, 3, 1).contiguous()
        for weight in weights[:-1]:
            features = winograd.WinogradLayer.apply(features, weight.permute(0, 2, 3, 1).contiguous())
        return output_layer.apply_output_layer(features, weights[-1], self.height, self.width)
