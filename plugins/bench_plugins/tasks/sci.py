"""Snapshot compressive imaging (SCI): coded exposure, optionally through a Bayer color filter."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import torch
from annotated_types import Ge
from torch import Tensor

import bench
from bench_plugins.tasks.base import Extras, Task

DEFAULT_SPAN = 8
"""The number of masks that are drawn, as in the SCI benchmark."""


@dataclass(frozen=True, kw_only=True)
class Snapshots(Task):
    """Snapshot compressive imaging: sums `span` consecutive frames, each multiplied by its own mask.

    Every snapshot uses the same masks. They come from `mask`, or else from the clip's file, as in the SCI
    benchmark's .mat files. Otherwise they are drawn: each pixel is 0 or 1 with equal probability.
    """

    unseeded_parameters: ClassVar[tuple[str, ...]] = ("span", "bayer", "joint_snapshots")

    mask: bench.File | None = None
    """A file of masks, which may be gray-valued. They replace the masks of the clip's file."""
    span: Annotated[int, Ge(1)] | None = None
    """The number of frames in a snapshot, which uses the first `span` masks. By default, the number of masks
    in the file, or 8 if they are drawn."""
    bayer: Literal["rggb", "bggr", "grbg", "gbrg"] | None = None
    """Measure one color per pixel, with these colors at the top left 2x2 pixels. By default, the pattern of
    the clip's file if it has one, and otherwise every channel is measured."""
    joint_snapshots: bool = False
    """Reconstruct all snapshots as one problem. By default each is a separate problem, as in the
    published benchmark."""

    @property
    def separate_measurements(self) -> bool:
        return not self.joint_snapshots

    @property
    def table_note(self) -> str:
        if self.joint_snapshots:
            return (
                "All snapshots are reconstructed jointly (joint_snapshots=true), and times are per clip. "
                "Published methods reconstruct one snapshot at a time."
            )
        return "Each snapshot is reconstructed separately, and times are seconds per snapshot."

    def get_color_filter(self, shape: bench.Shape, extras: Extras) -> Tensor | None:
        """Returns the color filter array (3, H, W), or None if every channel is measured."""
        if shape[1] == 3:
            if self.bayer:
                return bench.make_color_filter(self.bayer, shape[2:])
            if "color_filter" in extras:
                return extras["color_filter"].float()
        elif self.bayer:
            raise bench.Skip("The clip is gray, and a Bayer filter needs a color clip.")
        return None

    def _make_masks(self, shape: bench.Shape, extras: Extras, generator: torch.Generator) -> Tensor:
        """Returns the masks (B, 1, H, W) of one snapshot."""
        size = shape[2:]
        if self.mask is not None:
            masks, source = bench.read_snapshot_masks(self.mask, size), f"'{self.mask.name}'"
        elif "mask" in extras:
            masks, source = extras["mask"].float(), "The clip"
            masks = masks[:, None] if masks.ndim == 3 else masks
            if masks.shape[1:] != (1, *size):
                raise bench.UsageError(
                    f"Expected masks (B, 1, {size[0]}, {size[1]}), got {tuple(masks.shape)}."
                )
        else:  # drawn one at a time, so that a larger `span` only adds masks
            count = min(self.span or DEFAULT_SPAN, shape[0])
            return torch.stack(
                [torch.rand(1, *size, generator=generator) < 0.5 for _ in range(count)]
            ).float()
        if self.span is not None and self.span > len(masks):
            raise bench.UsageError(f"{source} has {len(masks)} masks, fewer than span={self.span}.")
        return masks[: self.span]

    def operator(self, shape: bench.Shape, extras: Extras, generator: torch.Generator) -> bench.Operator:
        color_filter = self.get_color_filter(shape, extras)
        masks = self._make_masks(shape, extras, generator)
        if color_filter is not None:
            masks = masks * color_filter
        return bench.MaskedSum(shape, masks[torch.arange(shape[0]) % len(masks)], min(len(masks), shape[0]))
