"""Tasks that mask pixels: inpainting, and the flutter shutter, which also sums frames."""

from dataclasses import dataclass
from typing import Annotated

import torch
from annotated_types import Ge
from torch import Tensor

import bench
from bench_plugins.tasks.base import Extras, Fraction, Task


@dataclass(frozen=True, kw_only=True)
class Inpaint(Task):
    """Inpainting: measures a random fraction `rate` of each frame's pixels, or those of a fixed `mask`."""

    rate: Fraction | None = 0.2
    """The fraction of each frame's pixels that is measured. Each frame has its own random mask."""
    mask: bench.File | None = None
    """A file with a fixed mask, to use for every seed instead of random masks. It replaces `rate`."""

    def __post_init__(self) -> None:
        has_custom_rate = self.rate not in (None, type(self).rate)
        if (self.mask and has_custom_rate) or (not self.mask and self.rate is None):
            raise ValueError("exactly one of rate and mask must be set.")
        if self.mask:
            object.__setattr__(self, "rate", None)  # Reports must not show the unused default.

    def _make_mask(self, shape: bench.Shape, generator: torch.Generator) -> Tensor:
        """Reads the file `mask`, or samples a (T, 1, H, W) mask with `round(rate H W)` ones in each frame."""
        if self.mask is not None:
            return bench.read_mask(self.mask, shape)
        frame_count, _, height, width = shape
        sample_count = max(1, round((self.rate or 0) * height * width))
        mask = torch.zeros(frame_count, height * width)
        for frame_mask in mask:
            frame_mask[torch.randperm(len(frame_mask), generator=generator)[:sample_count]] = 1
        return mask.view(frame_count, 1, height, width)

    def operator(self, shape: bench.Shape, extras: Extras, generator: torch.Generator) -> bench.Operator:
        return bench.MaskedSum(shape, self._make_mask(shape, generator))


@dataclass(frozen=True, kw_only=True)
class Flutter(Inpaint):
    """Flutter shutter (coded exposure): masks each frame, and sums every `span` consecutive frames."""

    rate: Fraction | None = 0.5
    """The fraction of each frame's pixels that its random mask exposes."""
    span: Annotated[int, Ge(1)] = 4
    """The number of consecutive frames in one measurement. The last measurement may sum fewer frames."""

    def operator(self, shape: bench.Shape, extras: Extras, generator: torch.Generator) -> bench.Operator:
        return bench.MaskedSum(shape, self._make_mask(shape, generator), min(self.span, shape[0]))
