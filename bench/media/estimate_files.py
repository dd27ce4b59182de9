"""Estimate files: the frames that a program in another language has reconstructed for a known problem.

The problem gives the shape, so no frame is cropped, resized or clipped, and the layout is never guessed.
"""

import math
from collections.abc import Mapping
from itertools import islice
from os import PathLike
from pathlib import Path

import numpy as np
import torch

from bench.core.clip import crop_and_resize_frames
from bench.core.operator import Shape
from bench.core.problem import Problem, Result
from bench.media import layouts
from bench.media.array_files import ARRAY_SUFFIXES, LazyArray, list_arrays
from bench.media.arrays import make_array_source
from bench.media.estimate_checks import MeasurementFit
from bench.media.frame import Frame, FrameSource, composite_alpha
from bench.media.problem_files import LAYOUT_BY_FORMAT
from bench.media.read_errors import translate_read_errors
from bench.media.read_options import LAYOUTS, ReadOptions
from bench.media.reading import open_source
from bench.media.variables import classify_variable
from bench.utils.errors import UsageError
from bench.utils.names import resolve_name

ESTIMATE_NAME, SECONDS_NAME = "estimate", "seconds"
MAX_GRAY_CHANNEL_DIFFERENCE = 0.02
"""An RGB frame is accepted for a gray clip if its channels differ by at most this fraction of its maximum."""
MEASUREMENT_TOLERANCE = 1e-4
"""The maximum relative difference between the problem's y and a copy in the estimate file."""


def read_estimate(
    path: str | PathLike[str],
    problem: Problem,
    *,
    layout: str | None = None,
    variable: str | None = None,
    white: float | None = None,
) -> Result:
    """Reads an estimate of `problem`, and verifies its orientation and scale against the measurements.

    Args:
        path: An array file, a video, an image or a directory of images.
        problem: The problem that the file's frames reconstruct.
        layout: The axis order of an array, such as `"HWT"`. Default: the only one that fits the problem.
        variable: The name of the array. Default: `estimate`, or else the only array of the right size.
        white: The stored value that maps to intensity 1. Default: the maximum of uint8 or uint16, and for
            other types 1 or 255, whichever fits the measurements.

    Returns:
        The unclipped frames, float32 (T, C, H, W) on the CPU. If the file has a variable `seconds`, its value
        is `extras["reported_seconds"]`.

    Raises:
        bench.UsageError: The file is unreadable, ambiguous, or not an estimate of `problem`.
    """
    path, shape, problem = Path(path), problem.operator.shape, problem.to("cpu")
    extras = {}
    if path.suffix.lower() in ARRAY_SUFFIXES and not path.is_dir():
        arrays = list_arrays(path)
        array = _select_array(arrays, path, shape, variable)
        stored_layout = _select_layout(array, shape, layout)
        source = make_array_source(layouts.transpose_to_thwc(array.read(), stored_layout), str(path))
        if "y" in arrays and arrays["y"] is not array:
            _check_measurements(arrays["y"], problem.y.numpy())
        if SECONDS_NAME in arrays:
            extras["reported_seconds"] = _read_seconds(arrays[SECONDS_NAME])
    else:
        source = open_source(path, ReadOptions(variable=variable, yuv_size=f"{shape[3]}x{shape[2]}"))
    with translate_read_errors(path):
        frames = _read_frames(source, shape)
    estimate = torch.stack(
        [frame.pixels / (white / (frame.white_level or 1) if white else 1) for frame in frames]
    )
    if not estimate.isfinite().all():
        raise UsageError(f"'{path}' contains values that are NaN or infinite.")
    fit = MeasurementFit(problem, f"'{path}'")
    fit.check_orientation(estimate)
    if white is None and frames[0].white_level is None and fit.has_unit_gain(estimate / 255):
        estimate = estimate / 255
    fit.check_scale(estimate, white or (frames[0].white_level or 1), is_requested=white is not None)
    return Result(estimate, extras)


def _describe_shape(shape: tuple[int, ...]) -> str:
    frame_count, channel_count, height, width = shape
    return f"{frame_count} {'gray' if channel_count == 1 else 'color'} frame(s) of {height}x{width}"


def _select_array(
    arrays: Mapping[str, LazyArray], path: Path, shape: Shape, variable: str | None
) -> LazyArray:
    if "" in arrays:  # the unnamed array of a .npy file
        return arrays[""]
    if variable is not None:
        return arrays[resolve_name(f"array in '{path}':", variable, arrays)]
    if ESTIMATE_NAME in arrays:
        return arrays[ESTIMATE_NAME]
    # A saved workspace may hold the mask, the measurements and the ground truth, with the estimate's shape.
    names = [name for name in arrays if name.lower() == "x" or classify_variable(name) == "unknown"]
    names = [name for name in names if math.prod(arrays[name].shape) == math.prod(shape)]
    if len(names) == 1:
        return arrays[names[0]]
    contents = ", ".join(f"{name} {array.shape}" for name, array in arrays.items()) or "no numeric array"
    raise UsageError(
        f"Expected one estimate with {_describe_shape(shape)} in '{path}', which contains {contents}. "
        f"Name it '{ESTIMATE_NAME}', or select it with --variable."
    )


def _select_layout(array: LazyArray, shape: Shape, requested: str | None) -> str:
    """Returns the layout in which `array` has the (T, C, H, W) `shape`. Axes of length 1 may be omitted."""

    def remove_singleton_axes(layout: str) -> str:
        return "".join(axis for axis in layout if shape["TCHW".index(axis)] > 1)

    candidates = {
        remove_singleton_axes(layout): layout
        for layout in LAYOUTS
        if len(layout) == len(array.shape) and layouts.get_tchw_shape(array.shape, layout) == tuple(shape)
    }
    subject = f"{array.description} has the shape {array.shape}"
    if not candidates:
        raise UsageError(f"{subject}, but the problem has {_describe_shape(shape)}.")
    choices = " or ".join(candidates.values())
    if requested is None:
        if len(candidates) > 1:
            raise UsageError(f"{subject}, so its axis order is ambiguous. Specify --layout {choices}.")
        return candidates.popitem()[1]
    requested = resolve_name("layout", requested, LAYOUTS)
    if remove_singleton_axes(requested) not in candidates:
        raise UsageError(f"{subject}, which is not {requested}. It fits --layout {choices}.")
    return candidates[remove_singleton_axes(requested)]


def _read_frames(source: FrameSource, shape: Shape) -> list[Frame]:
    """Returns the frames of `source` without alpha, or raises `UsageError` unless they have `shape`."""
    frame_count, channel_count = shape[:2]
    expected = f"but the problem has {_describe_shape(shape)}."
    frames = []
    for load_frame in islice(source.iterate_frames(), frame_count + 1):
        frame = composite_alpha(load_frame())
        if frame.size != tuple(shape[2:]):
            raise UsageError(f"'{source.name}' has frames of {frame.size[0]}x{frame.size[1]}, {expected}")
        if len(frame.pixels) > channel_count:
            difference = (frame.pixels.amax(0) - frame.pixels.amin(0)).max()
            if difference > MAX_GRAY_CHANNEL_DIFFERENCE * frame.pixels.max() and not frame.is_lossy:
                raise UsageError(f"'{source.name}' has color frames, {expected}")
            frame = frame._replace(pixels=crop_and_resize_frames(frame.pixels[None], None, 1)[0])
        frames.append(frame)
    if len(frames) != frame_count:
        actual_count = len(frames) if len(frames) < frame_count else f"more than {frame_count}"
        raise UsageError(f"'{source.name}' has {actual_count} frame(s), {expected}")
    if max(len(frame.pixels) for frame in frames) < channel_count:
        raise UsageError(f"'{source.name}' has gray frames, {expected}")
    return [frame._replace(pixels=frame.pixels.expand(channel_count, -1, -1)) for frame in frames]


def _check_measurements(stored: LazyArray, y: np.ndarray) -> None:
    """Raises `UsageError` unless `stored` is `y`, in the axis order of either problem file format."""
    values = stored.read().ravel()
    orders = [["TCHW".index(axis) for axis in layout] for layout in LAYOUT_BY_FORMAT.values()]
    copies = [y.transpose(order) for order in orders] if y.ndim == 4 else [y]
    if values.size != y.size or not any(
        np.linalg.norm(values - copy.ravel()) <= MEASUREMENT_TOLERANCE * np.linalg.norm(y) for copy in copies
    ):
        raise UsageError(
            f"{stored.description} differs from the measurements of this task, video and seed. Use the suite "
            "and the flags that the problem was exported with. If y has another meaning there, omit it."
        )


def _read_seconds(array: LazyArray) -> float:
    values = array.read()
    if values.size != 1 or not 0 < values.item() < math.inf:
        raise UsageError(f"{array.description} must be one positive number, the time of the whole clip.")
    return float(values.item())
