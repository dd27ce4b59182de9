"""Spatiotemporal patches: their shape, their indexing, and the grid of reference patches.

Clips are (C, T, H, W) here, and a patch is identified by the flat index of its first pixel.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

MAX_SPATIAL_STRIDE = 6
"""The maximum spacing of the reference patches, in pixels."""
MIN_TEMPORAL_STRIDE, MAX_TEMPORAL_STRIDE = 2, 3
"""The limits on the spacing of the reference patches, in frames. Between them, it is T // 4."""
GROUPS_PER_BATCH = 4096
"""The number of patch groups that plain PyTorch processes at a time, to limit memory."""


@dataclass(frozen=True)
class PatchConfig:
    """The shape of the patches, (frame_count, side, side), and the extent of the search for similar ones."""

    frame_count: int
    side: int
    temporal_radius: int = 16
    """The number of frames that are searched before and after the reference patch."""


def get_patch_offsets(clip: Tensor, frame_count: int, side: int) -> Tensor:
    """Returns the offset of each element of a patch from its first element: (C, frame_count, side, side)."""
    _, clip_length, height, width = clip.shape
    channels, frames, positions = (
        torch.arange(0, count * stride, stride, device=clip.device)
        for count, stride in (
            (len(clip), clip_length * height * width),
            (frame_count, height * width),
            (side, 1),
        )
    )
    return channels[:, None, None, None] + frames[:, None, None] + positions[:, None] * width + positions


def sample_references(clip: Tensor, config: PatchConfig, rng: torch.Generator) -> Tensor:
    """Returns the reference patches: a grid that includes the borders, with a random shift in each frame."""
    _, clip_length, height, width = clip.shape

    def sample_positions(last: int, stride: int, device: torch.device | str) -> Tensor:
        shift = int(torch.randint(stride, (), generator=rng))
        return torch.arange(-shift, last + stride, stride, device=device).clamp_(0, last)

    stride = min(MAX_SPATIAL_STRIDE, config.side)
    temporal_stride = min(
        max(clip_length // 4, MIN_TEMPORAL_STRIDE),
        MAX_TEMPORAL_STRIDE,
        config.frame_count + 2 * config.temporal_radius,  # so that the search reaches every frame
    )
    frames = sample_positions(clip_length - config.frame_count, temporal_stride, "cpu").unique().tolist()
    grids = (
        (frame * height + sample_positions(height - config.side, stride, clip.device)[:, None]) * width
        + sample_positions(width - config.side, stride, clip.device)
        for frame in frames
    )
    return torch.cat([grid.flatten() for grid in grids])
