"""An example method."""

from dataclasses import dataclass
from typing import Annotated

import torch
import torch.nn.functional as F
from annotated_types import Ge

import bench


@dataclass(frozen=True)
class Diffusion:
    """Alternates a 3x3 box blur with a data-consistency projection."""

    steps: Annotated[int, Ge(1)] = 50
    """The number of iterations."""

    def reconstruct(self, problem: bench.Problem) -> torch.Tensor:
        A, y = problem.operator, problem.y
        x = A.pinv(y)
        for _ in range(self.steps):
            x = F.avg_pool2d(x, 3, stride=1, padding=1, count_include_pad=False)
            x = x + A.pinv(y - A.forward(x))
        return x
