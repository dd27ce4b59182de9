"""Inference of an array's axis order (its layout, such as "THWC") from its shape."""

from collections.abc import Sequence

import numpy as np

from bench.media.array_files import LazyArray
from bench.media.read_options import LAYOUTS
from bench.utils.errors import UsageError
from bench.utils.log import log

_TIME_FIRST_LAYOUTS = ("THW", "THWC", "TCHW", "HW", "HWC")
_TIME_LAST_LAYOUTS = ("HWT", "HWCT", "HWTC", "HW", "HWC")


def transpose_to_thwc(array: np.ndarray, layout: str) -> np.ndarray:
    """Returns a (T, H, W, C) view of `array`, whose axis order is `layout`."""
    missing_axes = "".join(axis for axis in "THWC" if axis not in layout)
    expanded = array.reshape(array.shape + (1,) * len(missing_axes))
    return expanded.transpose([(layout + missing_axes).index(axis) for axis in "THWC"])


def get_tchw_shape(shape: Sequence[int], layout: str) -> tuple[int, ...]:
    """Reorders `shape` from `layout` to (T, C, H, W). An axis that `layout` lacks has length 1."""
    return tuple(shape[layout.index(axis)] if axis in layout else 1 for axis in "TCHW")


def infer_layout(array: LazyArray, requested: str | None) -> str:
    """Validates and returns `requested` or, if that is None, returns the only plausible layout of `array`."""
    shape = array.shape
    valid_layouts = [
        layout for layout in LAYOUTS if len(layout) == len(shape) and get_tchw_shape(shape, layout)[1] <= 4
    ]
    if requested in valid_layouts:
        return requested
    if requested or not valid_layouts:
        raise UsageError(
            f"{array.description} has the shape {shape}, which is not "
            f"{requested or 'one of ' + ', '.join(LAYOUTS)} with at most 4 channels."
        )
    if len(shape) == 3:
        plausible = valid_layouts if shape[2] in (3, 4) else _list_plausible_3d_layouts(array)
    else:
        scores = {layout: _get_layout_penalties(shape, layout) for layout in valid_layouts}
        plausible = [layout for layout in valid_layouts if scores[layout] == min(scores.values())]
    choices = ", or ".join(_describe_layout(shape, layout) for layout in plausible)
    if len(plausible) > 1:
        raise UsageError(
            f"{array.description} has the shape {shape}, which is ambiguous. Specify --layout {choices}."
        )
    if len(shape) == 3:
        log.info("%s is read as %s. --layout overrides this.", array.description, choices)
    return plausible[0]


def infer_paired_layouts(array: LazyArray, masks: LazyArray, requested: str | None) -> tuple[str, str]:
    """Returns layouts of `array` and of `masks` that give both the same frame size and time axis position."""
    mask_layout_by_layout = {}
    for layouts in (_TIME_FIRST_LAYOUTS, _TIME_LAST_LAYOUTS):
        mask_layouts = [layout for layout in layouts if is_compatible_layout(masks.shape, layout, (1,))]
        if not mask_layouts:
            continue
        size = get_tchw_shape(masks.shape, mask_layouts[0])[2:]
        compatible = [layout for layout in layouts if is_compatible_layout(array.shape, layout, (1, 3), size)]
        if compatible and requested in (None, *compatible):
            mask_layout_by_layout[requested or compatible[0]] = mask_layouts[0]
    pairs = list(mask_layout_by_layout.items())
    if not pairs:
        raise UsageError(
            f"{array.description} has the shape {array.shape}, which is incompatible with masks of shape "
            f"{masks.shape} in {f'the layout {requested}' if requested else 'any layout'}."
        )
    if len(pairs) > 1 and len(masks.shape) == 3:
        pairs = [pair for pair in pairs if pair[1] in _list_plausible_3d_layouts(masks)]
    if len(pairs) > 1:
        raise UsageError(
            f"The layout of {array.description} is ambiguous. Specify --layout {' or '.join(dict(pairs))}."
        )
    return pairs[0]


def is_compatible_layout(
    shape: Sequence[int], layout: str, channel_counts: Sequence[int], size: tuple[int, ...] | None = None
) -> bool:
    """Returns whether `shape` in `layout` has one of `channel_counts` and, if given, the frame `size`."""
    if len(layout) != len(shape):
        return False
    _, channel_count, height, width = get_tchw_shape(shape, layout)
    return channel_count in channel_counts and size in (None, (height, width))


def _get_layout_penalties(shape: Sequence[int], layout: str) -> tuple[bool, ...]:
    """Returns a sort key that penalizes tiny frames, then an alpha channel, then a rare axis order."""
    _, channel_count, height, width = get_tchw_shape(shape, layout)
    return min(height, width) <= 4, channel_count in (2, 4), layout in ("HWTC", "CTHW")


def _list_plausible_3d_layouts(array: LazyArray) -> list[str]:
    """Returns the plausible layouts of a 3-D `array`: THW, HWT, or both if the shape is ambiguous.

    The default is HWT for MATLAB and THW for NumPy. The aspect ratio of the frames under each layout decides
    whether that default is certain, ambiguous or overruled.
    """
    default, other = ("HWT", "THW") if array.is_matlab else ("THW", "HWT")
    aspect_ratios = {"THW": array.shape[2] / array.shape[1], "HWT": array.shape[1] / array.shape[0]}
    elongations = {layout: max(ratio, 1 / ratio) for layout, ratio in aspect_ratios.items()}
    if 1 <= aspect_ratios[default] <= 2:
        is_default_certain = aspect_ratios[other] != 1
    else:
        is_default_certain = elongations[default] < elongations[other] and not 1 <= aspect_ratios[other] <= 2
    if is_default_certain:
        return [default]
    return [other] if elongations[default] > 4 and elongations[other] <= 2 else [default, other]


def _describe_layout(shape: Sequence[int], layout: str) -> str:
    frame_count, channel_count, height, width = get_tchw_shape(shape, layout)
    return (
        f"{layout} for {frame_count} {'color' if channel_count > 2 else 'gray'} frame(s) of {height}x{width}"
    )
