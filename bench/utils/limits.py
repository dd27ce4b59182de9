"""Size limits. Each check raises `UsageError` before any memory is allocated for the request."""

import math
from collections.abc import Sequence

from bench.utils.errors import UsageError

MAX_CELLS = 100_000
MAX_SIDE = 8192
"""The maximum height and width of a frame, in pixels."""
MAX_ELEMENT_COUNT = 2**30
"""The maximum number of values in a clip (T * C * H * W) or in an array file."""
MAX_SPARE_FRAMES = 256
"""The maximum number of training frames that are loaded from outside a clip."""
MAX_SEED = 2**32 - 1
DEFAULT_CHECK_TIMEOUT = 180
"""The timeout in seconds of each test reconstruction in `bench check`, including kernel compilation."""


def check_cell_count(count: int) -> None:
    """Rejects a grid of `count` cells, or a list of `count` seeds or values, above `MAX_CELLS`."""
    if count > MAX_CELLS:
        raise UsageError(f"The grid has at least {count:,} cells; the limit is {MAX_CELLS:,}.")


def check_clip_size(frames: int, channels: int, height: int, width: int) -> None:
    """Rejects a clip of this shape if it exceeds `MAX_SIDE` or `MAX_ELEMENT_COUNT`."""
    if max(height, width) > MAX_SIDE:
        raise UsageError(f"Frames of {height}x{width} are too large; the limit is {MAX_SIDE} on a side.")
    if frames * channels * height * width > MAX_ELEMENT_COUNT:
        raise UsageError(
            f"A clip of {frames} frames of {height}x{width} with {channels} channel(s) is too large; "
            f"the limit is {MAX_ELEMENT_COUNT:,} values. Use a smaller --size or fewer --frames."
        )


def check_axis_lengths(shape: Sequence[int]) -> None:
    """Rejects an array of unknown axis order if two axes exceed `MAX_SIDE`, since only one can be time."""
    if len(shape) > 1 and sorted(shape)[-2] > MAX_SIDE:
        check_clip_size(1, 1, *sorted(shape)[-2:])


def check_array_size(title: str, shape: Sequence[int]) -> None:
    """Rejects an array above `MAX_ELEMENT_COUNT`. `title` names it at the start of the error message."""
    if math.prod(shape) > MAX_ELEMENT_COUNT:
        raise UsageError(
            f"{title} is {tuple(shape)}, which is too large; the limit is {MAX_ELEMENT_COUNT:,} values."
        )
