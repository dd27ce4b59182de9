"""Binary sampling masks, read from files or arrays."""

from itertools import islice
from pathlib import Path

import numpy as np
import torch

from bench.core.operator import Shape
from bench.media.array_files import ARRAY_SUFFIXES, LazyArray, describe_unsupported_variables, list_arrays
from bench.media.frame import Frame
from bench.media.read_options import ReadOptions
from bench.media.reading import open_source
from bench.media.variables import MASK_NAME
from bench.utils.errors import UsageError
from bench.utils.names import match_name


class MaskShapeError(UsageError):
    """The shape of a mask does not match that of the clip."""


def read_mask(path: Path, shape: Shape) -> torch.Tensor:
    """Reads a binary sampling mask.

    Args:
        path: An image, an array file, a directory of images or a lossless video, in which 1 or white marks
            a measured pixel. It contains one mask for all frames, or one per frame.
        shape: The shape (T, C, H, W) of the clip.

    Returns:
        Float32 zeros and ones of shape (T, 1, H, W).
    """
    mask = read_boolean_mask(Path(path), shape)
    if not mask.any():
        raise UsageError(f"The mask '{Path(path).name}' is 0 everywhere, so nothing is measured.")
    return mask.expand(shape[0], -1, -1, -1).float().contiguous()


def read_boolean_mask(source: Path | LazyArray, shape: Shape) -> torch.Tensor:
    """Returns the mask for a clip of `shape` (T, C, H, W) as booleans, (1, 1, H, W) or (T, 1, H, W)."""
    name = f"'{source.name}'" if isinstance(source, Path) else "the array"
    if isinstance(source, LazyArray):
        frames = _read_mask_array(source, shape, name)
    elif source.suffix.lower() in ARRAY_SUFFIXES:
        frames = _read_mask_array(_select_mask_array(source), shape, name)
    else:
        return _read_mask_images(source, shape, name)
    return torch.stack([_binarize_mask(frame, name) for frame in frames])


def _make_shape_error(name: str, actual_shape: tuple[int, ...], shape: Shape) -> MaskShapeError:
    return MaskShapeError(
        f"Expected a mask of {shape[2:]} or {(shape[0], *shape[2:])}, but {name} is {actual_shape}."
    )


def _select_mask_array(path: Path) -> LazyArray:
    arrays = list_arrays(path)
    name = next(iter(arrays)) if len(arrays) == 1 else match_name(MASK_NAME, arrays)
    if name is None:
        raise UsageError(
            f"'{path.name}' must contain exactly one array, or one named '{MASK_NAME}'. "
            f"{describe_unsupported_variables(path)}".strip()
        )
    return arrays[name]


def _read_mask_array(array: LazyArray, shape: Shape, name: str) -> np.ndarray:
    """Returns `array` as (1, H, W) or (T, H, W).

    If both (T, H, W) and (H, W, T) match `shape`, a MATLAB array is read as (H, W, T) and others as (T, H,
    W).
    """
    frame_count, _, height, width = shape

    def has_shape(*lengths: int) -> bool:
        return [length for length in array.shape if length != 1] == [
            length for length in lengths if length != 1
        ]

    if has_shape(height, width, frame_count) and (
        array.is_matlab or not has_shape(frame_count, height, width)
    ):
        return np.moveaxis(array.read().reshape(height, width, frame_count), -1, 0)
    if has_shape(height, width) or has_shape(frame_count, height, width):
        return array.read().reshape(-1, height, width)
    raise _make_shape_error(name, array.shape, shape)


def _read_mask_images(path: Path, shape: Shape, name: str) -> torch.Tensor:
    source = open_source(path, ReadOptions())
    masks = []
    for load_frame in islice(source.iterate_frames(), shape[0] + 1):
        frame = load_frame()
        if frame.size != shape[2:]:
            raise _make_shape_error(name, frame.size, shape)
        masks.append(_binarize_mask(_convert_to_gray(frame, name), name))
    if len(masks) not in (1, shape[0]):
        raise _make_shape_error(name, (source.count_frames(), *shape[2:]), shape)
    return torch.stack(masks)


def _convert_to_gray(frame: Frame, name: str) -> np.ndarray:
    pixels = frame.pixels
    if len(pixels) in (2, 4):
        if pixels[-1].min() != pixels[-1].max():
            raise UsageError(f"The mask in {name} is partly transparent. Save it in opaque black and white.")
        pixels = pixels[:-1]
    gray = pixels.mean(0)
    # `pixels` was divided by `white_level`, such as 255. That is undone for a mask stored as 0 and 1.
    return (gray if gray.max() > 0.5 else gray * (frame.white_level or 1)).numpy()


def _binarize_mask(frame: np.ndarray, name: str) -> torch.Tensor:
    """Converts (H, W) to booleans (1, H, W)."""
    is_measured = frame != 0
    if not any(np.allclose(frame[is_measured], white_level, rtol=1e-4) for white_level in (1, 255, 65535)):
        raise UsageError(f"The mask in {name} must contain only 0 and 1 (or 0 and 255).")
    return torch.from_numpy(np.ascontiguousarray(is_measured))[None]
