"""The paper's networks in plain PyTorch: float32, eager mode, and standard modules and optimizers.

They are the baseline of the speed benchmarks, and the reference for the tests of outputs and gradients.
"""

from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import bench
from bench_plugins.methods.deep_decoder.network import DeepDecoderBatch
from bench_plugins.methods.generative.generator import Generator
from bench_plugins.methods.generative.low_rank import project_low_rank


class Dcgan(nn.Module):
    """A DCGAN generator with the weights of `source`. Its frames are in [-1, 1]."""

    def __init__(self, source: Generator) -> None:
        super().__init__()
        layers: list[nn.Module] = [
            nn.Linear(source.code_size, len(source.linear_weight), bias=False),
            nn.Unflatten(1, source.feature_shape),
        ]
        for weight in source.conv_weights:
            layers += [nn.ReLU(inplace=True), nn.ConvTranspose2d(*weight.shape[:2], 4, 2, 1, bias=False)]
        self.layers, self.size = (
            nn.Sequential(*layers, nn.Tanh()).to(source.linear_weight),
            (source.height, source.width),
        )
        self.load_state_dict(dict(zip(self.state_dict(), source.parameters(), strict=True)))

    def forward(self, codes: Tensor) -> Tensor:
        return self.layers(codes)[..., : self.size[0], : self.size[1]]


class DeepDecoder(nn.Module):
    """A deep decoder with the weights of one `frame` of `source`.

    `parameter_pairs` pairs each of its parameters with the batched parameter that it was copied from.
    """

    def __init__(self, source: DeepDecoderBatch, frame: int) -> None:
        super().__init__()
        layers, self.parameter_pairs = [], []
        for block, weight in enumerate(source.weights):
            layers.append(convolution := nn.Conv2d(*weight.shape[1:], 1, bias=False))
            self.parameter_pairs.append((convolution.weight, weight))
            if block < 5:
                layers.append(nn.Upsample(source.feature_sizes[block + 1], mode="bilinear"))
            if block < 6:
                layers += [nn.ReLU(inplace=True), norm := nn.BatchNorm2d(weight.shape[2])]
                self.parameter_pairs += [
                    (norm.weight, source.scales[block]),
                    (norm.bias, source.shifts[block]),
                ]
        self.layers = nn.Sequential(*layers, nn.Sigmoid()).to(source.inputs)
        for parameter, batched_parameter in self.parameter_pairs:
            parameter.data.copy_(batched_parameter.data[frame].T.reshape(parameter.shape))
        self.input = source.inputs[frame].T.reshape(1, -1, *source.feature_sizes[0]).contiguous()

    def forward(self) -> Tensor:
        return self.layers(self.input)


def iterate_joint(
    problem: bench.Problem, fit_codes: bool = True, rank: int | None = None
) -> Iterator[Tensor]:
    """Yields the frames of each step of Algorithm 1, with the loss and rates of the authors' notebook."""
    A, frame_count = problem.operator, problem.operator.shape[0]
    source = Generator(A.shape, problem.generator).to(problem.device)
    network = Dcgan(source)
    codes = F.normalize(torch.randn(frame_count, source.code_size, generator=problem.generator)).to(
        problem.device
    )
    y = 2 * problem.y - A.forward(torch.ones(A.shape, device=problem.device))  # for frames in [-1, 1]
    weight_optimizer = torch.optim.Adam(network.parameters(), 0.0025 * frame_count / 256)
    code_optimizer = torch.optim.SGD([codes.requires_grad_(fit_codes)], 10 * frame_count / 256)
    scheduler = torch.optim.lr_scheduler.StepLR(weight_optimizer, 500, 0.75)
    while True:
        frames = network(codes)
        F.mse_loss(A.forward(frames), y).backward()
        for optimizer in (code_optimizer, weight_optimizer):
            optimizer.step()
            optimizer.zero_grad()
        scheduler.step()
        if rank:
            codes.data.copy_(project_low_rank(codes.data, rank, "pca"))
        yield frames.detach()


def iterate_deep_decoder(problem: bench.Problem, widths: Sequence[int]) -> Iterator[Tensor]:
    """Yields the output of each step of fitting the first frame. A clip needs one such fit per frame."""
    problem = problem.frames(0, 1)
    decoder = DeepDecoder(
        DeepDecoderBatch(problem.operator.shape, widths, problem.generator).to(problem.device), 0
    )
    optimizer = torch.optim.Adam(decoder.parameters(), 0.01)
    while True:
        frame = decoder()
        F.mse_loss(problem.operator.forward(frame), problem.y).backward()
        optimizer.step()
        optimizer.zero_grad()
        yield frame.detach()
