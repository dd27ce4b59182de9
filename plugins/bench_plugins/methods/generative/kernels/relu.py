"""The backward pass of `SurrogateGradientRelu`, for use inside a kernel.

A pixel with no positive channel has an exact gradient of 0 and would stay inactive. Its negative gradients
are passed instead, so that gradient descent can reactivate it.
"""

from typing import Any

from bench_plugins.methods.common.kernels.compilation import FloatArray, compile_inline
from bench_plugins.methods.common.kernels.simd import (
    LANES,
    get_positive_bitmask,
    load_vector,
    make_vector,
    select_if_positive,
)


@compile_inline
def has_active_channel(x: FloatArray, offset: int, channel_count: int) -> bool:
    """Returns whether any of `x[offset : offset + channel_count]` is positive."""
    for channel in range(0, channel_count, LANES):
        if get_positive_bitmask(load_vector(x, offset + channel)):
            return True
    return False


@compile_inline
def mask_gradient(inputs: Any, gradient: Any, is_active: bool) -> Any:
    """Returns `where(inputs > 0, gradient, 0)` if the pixel `is_active`, else `min(gradient, 0)`."""
    return select_if_positive(inputs if is_active else make_vector(0.0) - gradient, gradient)
