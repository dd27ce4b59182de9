"""Reads a data set of images for a method to train on."""

from pathlib import Path

import torch

from bench.core.clip import conform
from bench.media.directories import list_image_files
from bench.media.frame import composite_alpha
from bench.media.images import open_image_file
from bench.media.intensity_range import compute_intensity_scale
from bench.utils import limits


def read_images(
    folder: Path, size: tuple[int, int], channels: int, max_count: int | None = None
) -> torch.Tensor:
    """Reads images of any sizes and formats into one tensor.

    Args:
        folder: The directory to search, including its subdirectories.
        size: The (height, width) that each image is center-cropped and resized to.
        channels: 1 for gray, or 3 for RGB.
        max_count: If there are more images, this many are selected at evenly spaced indices.

    Returns:
        Float32 (N, C, H, W) in [0, 1]. Transparent pixels are composited onto black.
    """
    files = list_image_files(Path(folder), recursive=True)
    if max_count is not None and len(files) > max_count:
        files = [files[index * len(files) // max_count] for index in range(max_count)]
    limits.check_clip_size(len(files), channels, *size)
    return torch.cat([conform(_read_first_frame(path)[None], size, channels) for path in files])


def _read_first_frame(path: Path) -> torch.Tensor:
    frame = composite_alpha(next(open_image_file(path).iterate_frames())(), "black")
    value_range = float(frame.pixels.min()), float(frame.pixels.max())
    # The dtype's maximum is also passed as the user's `--white` (the stored value that maps to 1). Otherwise,
    # a dark 16-bit image would be rejected as possibly having fewer bits.
    return frame.pixels * compute_intensity_scale(
        str(path), frame.white_level, value_range, frame.white_level
    )
