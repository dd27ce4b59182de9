"""Super-resolution from block-averaged frames."""

from dataclasses import dataclass
from typing import Annotated

import torch
import torch.nn.functional as F
from annotated_types import Ge
from torch import Tensor

import bench
from bench_plugins.tasks.base import Extras, Task


class BlockMean(bench.Operator):
    """The mean of each `factor` x `factor` block. Blocks at the bottom and right edges may be smaller."""

    span = 1  # Each y[t] depends on one frame.

    def __init__(self, shape: bench.Shape, factor: int) -> None:
        super().__init__(shape)
        self.factor = factor
        block_heights, block_widths = (
            (side - torch.arange(0, side, factor)).clamp(max=factor) for side in shape[2:]
        )
        self.block_areas = torch.outer(block_heights, block_widths).float()

    def forward(self, x: Tensor) -> Tensor:
        return F.avg_pool2d(x, self.factor, ceil_mode=True)

    def adjoint(self, y: Tensor) -> Tensor:
        return self.pinv(y / self.block_areas)

    def pinv(self, y: Tensor) -> Tensor:
        blocks = y[:, :, :, None, :, None].expand(-1, -1, -1, self.factor, -1, self.factor)
        return blocks.flatten(4).flatten(2, 3)[..., : self.shape[2], : self.shape[3]].clone()

    def export_arrays(self) -> dict[str, object]:
        """Returns the variables that describe this operator in a problem file."""
        return {"operator": "block_mean", "factor": self.factor}

    def cut(self, start: int, stop: int) -> bench.Operator:
        """Returns the operator for the frames `start:stop`."""
        return BlockMean((stop - start, *self.shape[1:]), self.factor).to(self.block_areas.device)


@dataclass(frozen=True, kw_only=True)
class SuperResolve(Task):
    """Super-resolution: measures the mean of each block of `factor` x `factor` pixels."""

    factor: Annotated[int, Ge(1)] = 2
    """The downsampling factor along each spatial axis."""

    def operator(self, shape: bench.Shape, extras: Extras, generator: torch.Generator) -> bench.Operator:
        return BlockMean(shape, min(self.factor, max(shape[2:])))
