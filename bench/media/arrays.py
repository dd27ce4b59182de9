"""Arrays as frame sources, with their snapshot imaging masks if the file contains any.

In snapshot compressive imaging (the task `sci`), each snapshot is the sum of several masked frames.
"""

import math
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
import torch

from bench.core.bayer import make_color_filter
from bench.media import layouts, variables
from bench.media.array_files import LazyArray, list_arrays
from bench.media.bayer import BAYER_MASK_NAME, PATTERN_VARIABLE, read_bayer_pattern
from bench.media.frame import FrameSource, make_frame
from bench.media.read_options import LAYOUTS, ReadOptions
from bench.media.snapshot_consistency import matches_snapshots
from bench.media.variables import COLOR_FILTER_NAME, MASK_NAME, TRUTH_NAME
from bench.utils import limits
from bench.utils.errors import UsageError
from bench.utils.log import log
from bench.utils.names import match_name

MAX_UNSCALED_MASK_VALUE = 16
"""Masks with a larger maximum are assumed to be stored as image intensities, and are scaled to [0, 1]."""


def open_array_file(path: Path, options: ReadOptions) -> FrameSource:
    """Opens the ground-truth frames in an array file.

    Snapshot masks become `extras["mask"]`, and the Bayer filter of color frames `extras["color_filter"]`.
    """
    arrays = list_arrays(path)
    variable = variables.select_frames_variable(arrays, path, options.variable)
    is_benchmark_truth = variables.split_variable_name(variable)[1].lower() == TRUTH_NAME
    mask_variable = variables.find_paired_mask_variable(arrays, variable)
    if mask_variable is None and is_benchmark_truth and options.variable is None:
        mask_variable = match_name(variable[: -len(TRUTH_NAME)] + BAYER_MASK_NAME, arrays)
    if mask_variable is None:
        if is_benchmark_truth and options.variable is None:
            _warn_about_unused_masks(arrays, path)
        return make_array_source(read_frames(arrays[variable], options.layout), str(path))

    frames, masks = read_frames_and_masks(arrays[variable], arrays[mask_variable], options.layout)
    extras = {MASK_NAME: masks}
    if frames.shape[-1] == 3 and (pattern := read_bayer_pattern(path, mask_variable)):
        extras[COLOR_FILTER_NAME] = make_color_filter(pattern, frames.shape[1:3])
    snapshot_variables = [
        name
        for name in variables.list_variables(arrays, "snapshots", "measurements")
        if name != variable and math.prod(arrays[name].shape) >= masks[0].numel()
    ]
    if not snapshot_variables or any(
        _is_masked_sum(arrays[name], frames, extras) for name in snapshot_variables
    ):
        return make_array_source(frames, str(path), extras)
    message = (
        f"In '{path}', '{snapshot_variables[0]}' is not the sum of '{variable}' under the masks (it may use "
        f"other masks, other frames, or a Bayer pattern that '{PATTERN_VARIABLE}' does not state), so the "
        "task sci would simulate a different problem."
    )
    if options.variable is None:
        raise UsageError(
            f"{message} Specify --variable {variable} to use the frames without the masks, or use "
            "`bench reconstruct` for the stored snapshots."
        )
    log.warning("%s The masks are not loaded, so sci draws its own.", message)
    return make_array_source(frames, str(path))


def make_array_source(
    frames: np.ndarray, name: str, extras: Mapping[str, torch.Tensor] | None = None
) -> FrameSource:
    """Wraps `frames` (T, H, W, C) in a FrameSource called `name`."""
    return FrameSource(
        name,
        lambda: (partial(make_frame, frame, f"frame {index}") for index, frame in enumerate(frames)),
        lambda: len(frames),
        extras=extras or {},
    )


def read_frames(array: LazyArray, layout: str | None) -> np.ndarray:
    """Reads `array` as (T, H, W, C). `layout` is its stored axis order, or None to infer that."""
    limits.check_axis_lengths(array.shape)
    if len(array.shape) < 2:
        array.read()  # reports a pickled object, which is more specific than the layout error
    layout = layouts.infer_layout(array, layout)
    limits.check_clip_size(1, *layouts.get_tchw_shape(array.shape, layout)[1:])
    return layouts.transpose_to_thwc(array.read(), layout)


def read_frames_and_masks(
    array: LazyArray, mask_array: LazyArray, layout: str | None
) -> tuple[np.ndarray, torch.Tensor]:
    """Reads frames or snapshots as (T, H, W, C), and their masks as float32 (N, 1, H, W).

    `layout` is the stored axis order of `array`, or None to infer it from both shapes.
    """
    limits.check_axis_lengths(array.shape)
    layout, mask_layout = layouts.infer_paired_layouts(array, mask_array, layout)
    limits.check_clip_size(*layouts.get_tchw_shape(mask_array.shape, mask_layout))
    stored_masks = layouts.transpose_to_thwc(mask_array.read(), mask_layout)
    masks = convert_snapshot_masks(stored_masks, mask_array.description)
    return layouts.transpose_to_thwc(array.read(), layout), masks


def convert_snapshot_masks(stored: np.ndarray, description: str) -> torch.Tensor:
    """Validates and scales the masks `description`, from (B, H, W, 1) to float32 (B, 1, H, W)."""
    masks = torch.from_numpy(np.array(stored[:, None, ..., 0], np.float32, order="C"))
    if not (masks.isfinite().all() and masks.any()):
        raise UsageError(f"{description} must be finite and have at least one nonzero value.")
    return masks / masks.max() if masks.max() > MAX_UNSCALED_MASK_VALUE else masks


def _warn_about_unused_masks(arrays: variables.Arrays, path: Path) -> None:
    for name in variables.list_variables(arrays, "mask"):
        paired_name = match_name(name.lower().replace(MASK_NAME, TRUTH_NAME), arrays)
        remedy = (
            f"Specify --variable {paired_name} to use it." if paired_name else f"Rename it to '{MASK_NAME}'."
        )
        log.warning(
            "In '%s', '%s' is not loaded with '%s', so the task sci draws its own masks. %s",
            path,
            name,
            TRUTH_NAME,
            remedy,
        )


def _is_masked_sum(snapshots: LazyArray, frames: np.ndarray, extras: Mapping[str, torch.Tensor]) -> bool:
    """Returns whether `snapshots`, in any compatible layout, measure `frames` with the masks in `extras`."""
    stored, masks = snapshots.read(), extras[MASK_NAME]
    if COLOR_FILTER_NAME in extras:
        channel_indices = extras[COLOR_FILTER_NAME].argmax(0).numpy()[None, ..., None]
        frames = np.take_along_axis(frames, channel_indices, 3)
    return any(
        matches_snapshots(frames, masks, layouts.transpose_to_thwc(stored, layout))
        for layout in LAYOUTS
        if layouts.is_compatible_layout(stored.shape, layout, (1, 3), tuple(masks.shape[2:]))
    )
