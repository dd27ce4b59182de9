"""The synthetic clips and tasks on which `bench check` tests methods and tasks."""

import torch
from torch import Tensor

from bench.core.clip import Clip
from bench.core.masked_sum import MaskedSum
from bench.core.operator import Operator, Shape

SHAPES: dict[str, Shape] = {"gray": (4, 1, 16, 16), "color": (4, 3, 16, 16), "odd sizes": (5, 3, 13, 22)}
"""The clip shapes (T, C, H, W), by the name of the check that uses them."""


def make_sample_clip(shape: Shape) -> Clip:
    """Returns a clip of moving sinusoids.

    Its `spare` holds 16 further frames, on which a method may train. Its `extras["mask"]` holds two random
    binary masks, for tasks such as `sci` (snapshot compressive imaging) that read their masks from the clip.
    """
    frame_count, _, height, width = shape
    t, c, y, x = torch.meshgrid(*map(torch.arange, (frame_count + 16, *shape[1:])), indexing="ij")
    frames = 0.5 + 0.25 * torch.sin(0.3 * (x + t) + c) + 0.2 * torch.cos(0.4 * y - 0.23 * t)
    masks = torch.rand(2, 1, height, width, generator=torch.Generator().manual_seed(0)) < 0.5
    return Clip(frames[:frame_count], frames[frame_count:], {"mask": masks.float()})


class SamplingTask:
    """Measures a random half of the pixels. It is the default task for checking a method."""

    def operator(self, shape: Shape, extras: object, generator: torch.Generator) -> Operator:
        return MaskedSum(shape, (torch.rand(shape[0], 1, *shape[2:], generator=generator) < 0.5).float())


class FramePairSum(Operator):
    """Sums pairs of consecutive frames, and flattens the result."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, torch.zeros_like(x[: len(x) % 2])]).unflatten(0, (-1, 2)).sum(1).flatten()

    def adjoint(self, y: Tensor) -> Tensor:
        return y.view(-1, *self.shape[1:]).repeat_interleave(2, 0)[: self.shape[0]]


class FramePairSumTask:
    """Sums pairs of frames, to detect methods that assume a clip-shaped y or an operator with a mask."""

    def operator(self, shape: Shape, extras: object, generator: torch.Generator) -> Operator:
        return FramePairSum(shape)
