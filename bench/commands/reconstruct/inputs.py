"""Opens the measurements and the mask that are passed to `bench.reconstruct`."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from bench.commands.reconstruct.recording import Recording
from bench.commands.reconstruct.snapshots import SnapshotRecording
from bench.core.clip import Window
from bench.media import variables
from bench.media.array_files import ARCHIVE_SUFFIXES, ARRAY_SUFFIXES, LazyArray, list_arrays
from bench.media.arrays import make_array_source, read_frames, read_frames_and_masks
from bench.media.bayer import read_bayer_pattern
from bench.media.masks import MaskShapeError, read_boolean_mask
from bench.media.read_options import ReadOptions
from bench.media.reading import open_source
from bench.utils import limits
from bench.utils.errors import UsageError
from bench.utils.paths import expand_home

type Input = Path | LazyArray


def resolve_input(value: Any, description: str) -> Input:
    """Converts a path, an array or a tensor to an Input. `description` names it in error messages."""
    if isinstance(value, str | PathLike):
        if not value or not expand_home(value).exists():
            raise UsageError(f"There is no {description} file or directory '{value}'.")
        return expand_home(value)
    array = np.asarray(value.detach().cpu() if isinstance(value, Tensor) else value)
    return LazyArray(Path(), "The array", array.shape, lambda: array)


def open_recording(
    measurements: Input,
    mask: Input | None,
    span: int | None,
    bayer: str | None,
    window: Window,
    options: ReadOptions,
) -> Recording:
    """Opens `measurements` with their masks, and determines their intensity scale.

    They are read as coded snapshots, each the sum of `span` masked frames, if `span` is given or if their
    array in a file of arrays has a name such as `meas`. They are a mosaic if `bayer` is given, or if the file
    has a Bayer pattern and `window` does not request gray.
    """
    if bayer is not None and window.channels == 1:
        raise UsageError("--bayer reconstructs a color video, so it cannot be used with --gray.")
    stored_pattern = None
    arrays, variable, messages = _list_input_arrays(measurements), "", []
    if isinstance(measurements, Path) and measurements.suffix.lower() in ARCHIVE_SUFFIXES:
        variable = variables.select_measurement_variable(arrays, measurements, options.variable)
        if bayer is None and window.channels != 1:
            stored_pattern = read_bayer_pattern(measurements, variable)
        options = replace(options, variable=variable)
        messages.append(f"Measurements: {arrays[variable].description}, shape {arrays[variable].shape}.")

    if bayer or stored_pattern:
        window = replace(window, channels=None)  # --color refers to the output
    if span is not None or variables.classify_variable(variable) == "snapshots":
        masks = _select_snapshot_masks(arrays, variable, mask)
        if masks.path.name:
            messages.append(f"Masks: {masks.description}, shape {masks.shape}.")
        recording = _open_snapshots(arrays.get(variable, measurements), masks, span, window, options)
    else:
        if mask is None and variable and (mask_variable := variables.select_mask_variable(arrays, variable)):
            mask = arrays[mask_variable]
            if variables.split_variable_name(mask_variable)[1].lower() != variables.MASK_NAME:
                raise UsageError(
                    f"{mask.description} may be a mask for '{variable}'. For snapshots, specify --span. "
                    f"For missing pixels, rename it to '{variables.MASK_NAME}' or pass it as a separate file "
                    "with --mask."
                )
            messages.append(f"Mask: {mask.description}.")
        recording = _open_frames(measurements, mask, window, options)
    recording.calibrate()
    if pattern := bayer or (stored_pattern if recording.shape[1] == 1 else None):
        recording.set_bayer_pattern(pattern)
    recording.messages = messages + recording.messages
    return recording


def _list_input_arrays(source: Input) -> dict[str, LazyArray]:
    if isinstance(source, LazyArray):
        return {"": source}
    return list_arrays(source) if source.suffix.lower() in ARRAY_SUFFIXES else {}


def _select_snapshot_masks(arrays: dict[str, LazyArray], variable: str, mask: Input | None) -> LazyArray:
    """Returns the masks in `mask` or, if that is None, those in `arrays` that belong to `variable`."""
    if mask is not None:
        arrays = _list_input_arrays(mask)
        if len(arrays) == 1:
            return next(iter(arrays.values()))
    if name := variables.select_mask_variable(arrays, variable):
        return arrays[name]
    raise UsageError(
        f"Snapshots need their masks: an array named '{variables.MASK_NAME}' in the same file, or a .npy, "
        ".npz, .mat or .h5 file given with --mask."
    )


def _open_snapshots(
    snapshots: Input, mask_array: LazyArray, span: int | None, window: Window, options: ReadOptions
) -> Recording:
    if isinstance(snapshots, LazyArray):
        snapshot_array, masks = read_frames_and_masks(snapshots, mask_array, options.layout)
        source = make_array_source(
            snapshot_array, str(snapshots.path) if snapshots.path.name else "the array"
        )
    else:  # images or a video have no array shape to compare with, so the masks are paired with themselves
        source = open_source(snapshots, options)
        _, masks = read_frames_and_masks(mask_array, mask_array, options.layout)
    if span is not None and len(masks) < span:
        raise UsageError(f"{mask_array.description} contains {len(masks)} masks, fewer than --span {span}.")
    limits.check_clip_size(span or len(masks), 3, *masks.shape[2:])
    recording = SnapshotRecording(source, options, window, span or len(masks))
    recording.assign_masks(masks, is_span_explicit=span is not None)
    return recording


def _open_frames(frames: Input, mask: Input | None, window: Window, options: ReadOptions) -> Recording:
    if isinstance(frames, Path):
        source = open_source(frames, options)
    else:
        source = make_array_source(read_frames(frames, options.layout), "the array")
    recording = Recording(source, options, window)
    if mask is not None:  # a per-frame mask covers the whole source, not only the window
        frame_count = source.count_frames() if window.frames else window.start + recording.shape[0]
        try:
            recording.masks = read_boolean_mask(mask, (frame_count, *recording.shape[1:]))
        except MaskShapeError as error:
            raise UsageError(f"{error} For coded snapshots, specify --span.") from None
    return recording
