"""Bayer color filter arrays, and the scores of a color estimate on their mosaic."""

from typing import Any

import numpy as np
import torch

from bench.core import metrics
from bench.core.clip import Clip
from bench.core.psnr import compute_mean_frame_psnr
from bench.utils.errors import UsageError

BAYER_PATTERNS = ("rggb", "bggr", "grbg", "gbrg")
"""The colors of the top left 2x2 pixels, row by row."""


def make_color_filter(pattern: str, size: tuple[int, int]) -> torch.Tensor:
    """Returns the color filter array of a Bayer sensor.

    Args:
        pattern: "rggb", "bggr", "grbg" or "gbrg": the colors of the top left 2x2 pixels, row by row.
        size: The frame's (height, width).

    Returns:
        Float32 (3, height, width), which is 1 in the RGB channel that a pixel measures and 0 in the others.
        The mosaic of a clip (T, 3, H, W) is `(clip * color_filter).sum(1)`.
    """
    if pattern not in BAYER_PATTERNS:
        raise UsageError(f"Unknown Bayer pattern '{pattern}'. Valid choices: {', '.join(BAYER_PATTERNS)}.")
    color_filter = torch.zeros(3, *size)
    for index, color in enumerate(pattern):
        color_filter["rgb".index(color), index // 2 :: 2, index % 2 :: 2] = 1
    return color_filter


def compute_mosaic_scores(task: Any, clip: Clip, estimate: metrics.Array) -> dict[str, float | None]:
    """Returns `psnr_mosaic` and `ssim_mosaic`, or {} unless `task` measures `clip` through a color filter.

    They are `psnr_frames` and `ssim` between the mosaics of `clip` and of `estimate` (T, 3, H, W). A task
    declares its filter with the optional method `get_color_filter(shape, extras)`.
    """
    get_color_filter = getattr(task, "get_color_filter", None)
    color_filter = get_color_filter(clip.shape, clip.extras) if get_color_filter else None
    if color_filter is None:
        return {}
    truth = clip.frames.numpy()
    scored_indices = np.delete(np.arange(len(truth)), metrics.find_constant_frames(truth))
    mosaics = [
        np.einsum("tchw,chw->thw", frames, color_filter.numpy())[scored_indices, None]
        for frames in (truth, estimate)
    ]
    return {
        "psnr_mosaic": compute_mean_frame_psnr(metrics.compute_frame_mse(*mosaics), ()),
        "ssim_mosaic": metrics.compute_ssim(*mosaics),
    }
