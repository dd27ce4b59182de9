"""An example task and its operator."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

import torch
from annotated_types import Ge

import bench


class RowMask(bench.Operator):
    """Multiplies a clip by a binary `mask` of shape (T, 1, H, 1)."""

    span = 1  # Each frame is measured independently, so methods may split the clip into segments.

    def __init__(self, shape: bench.Shape, mask: torch.Tensor) -> None:
        super().__init__(shape)
        self.mask = mask

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.mask * x

    def adjoint(self, y: torch.Tensor) -> torch.Tensor:
        return self.mask * y


@dataclass(frozen=True)
class Interlace:
    """Interlacing: measures one in every `fields` rows, shifted down by one row in each successive frame."""

    fields: Annotated[int, Ge(1)] = 2
    """The number of consecutive frames that together measure every row once."""

    def operator(
        self, shape: bench.Shape, extras: Mapping[str, torch.Tensor], generator: torch.Generator
    ) -> bench.Operator:
        frame_count, _, height, _ = shape
        first_row = torch.randint(self.fields, (), generator=generator)
        is_measured = (torch.arange(height) - torch.arange(frame_count)[:, None]) % self.fields == first_row
        return RowMask(shape, is_measured.float().view(frame_count, 1, height, 1))
