"""The masks of snapshot compressive imaging, which may be gray-valued, from a file of their own."""

from pathlib import Path

import numpy as np
import torch

from bench.media import layouts, variables
from bench.media.array_files import ARRAY_SUFFIXES, describe_unsupported_variables, list_arrays
from bench.media.arrays import convert_snapshot_masks
from bench.media.frame import composite_alpha
from bench.media.read_options import ReadOptions
from bench.media.reading import open_source
from bench.utils import limits
from bench.utils.errors import UsageError


def read_snapshot_masks(path: Path, size: tuple[int, int]) -> torch.Tensor:
    """Reads the masks of a coded-exposure camera.

    Args:
        path: An array file with one array, or with one whose name marks it as masks; a directory of
            images; or a lossless video. The axis order of an array is inferred from `size`.
        size: The (height, width) of the frames, which the masks must have.

    Returns:
        Float32 (B, 1, height, width) for B masks. If their maximum exceeds 16, they are divided by it.
    """
    path = Path(path)
    is_array_file = path.suffix.lower() in ARRAY_SUFFIXES and not path.is_dir()
    stored = _read_mask_array(path, tuple(size)) if is_array_file else _read_mask_images(path, tuple(size))
    return convert_snapshot_masks(stored, f"The masks in '{path.name}'")


def _make_size_error(path: Path, stored_shape: tuple[int, ...], size: tuple[int, ...]) -> UsageError:
    return UsageError(
        f"Expected gray masks of the clip's size, {size[0]}x{size[1]}, but '{path.name}' has the shape "
        f"{stored_shape}. Masks are not resized: set --size to their size."
    )


def _read_mask_array(path: Path, size: tuple[int, ...]) -> np.ndarray:
    """Returns the stored values as (B, H, W, 1)."""
    arrays = list_arrays(path)
    name = next(iter(arrays)) if len(arrays) == 1 else variables.select_mask_variable(arrays, "")
    if name is None:
        raise UsageError(
            f"'{path.name}' must contain exactly one array, or one named '{variables.MASK_NAME}'. "
            f"{describe_unsupported_variables(path)}".strip()
        )
    array = arrays[name]
    time_first, time_last = ("THW", "TCHW", "THWC"), ("HWT", "HWCT")
    for layout in ("HW", *(time_last + time_first if array.is_matlab else time_first + time_last)):
        if layouts.is_compatible_layout(array.shape, layout, (1,), size):
            limits.check_array_size(array.description, array.shape)
            return layouts.transpose_to_thwc(array.read(), layout)
    raise _make_size_error(path, array.shape, size)


def _read_mask_images(path: Path, size: tuple[int, ...]) -> np.ndarray:
    """Returns the stored values as (B, H, W, 1). Color channels are averaged."""
    masks = []
    for load_frame in open_source(path, ReadOptions()).iterate_frames():
        frame = composite_alpha(load_frame())
        if frame.size != size:
            raise _make_size_error(path, frame.size, size)
        masks.append((frame.pixels.mean(0) * (frame.white_level or 1)).numpy())
        limits.check_clip_size(len(masks), 1, *size)
    return np.stack(masks)[..., None]
