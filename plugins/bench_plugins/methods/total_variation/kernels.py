"""Multithreaded Numba kernels for 3-D total variation on float32 clips (T, C, H, W).

D is the forward-difference operator along time (scaled by `temporal_weight`), rows and columns, and is zero
at the last index of each axis. D x, `multiplier` and `dual` have the shape (3, T, C, H, W). Sums are computed
per (frame, channel) plane and then added sequentially, so they do not depend on the number of threads.

`multiplier` is the Lagrange multiplier of TVAL3's constraint D x = w, and `beta` is its penalty parameter.
"""

from functools import partial

import numpy as np
from numba import prange
from numpy.typing import NDArray

from bench_plugins.methods.common.numba_cache import compile_with_cache

FloatArray = NDArray[np.float32]
_compile_parallel = partial(compile_with_cache, parallel=True, fastmath=True, error_model="numpy", nogil=True)


@_compile_parallel
def shrink_differences(
    x: FloatArray, multiplier: FloatArray, beta: np.float32, temporal_weight: np.float32, dual: FloatArray
) -> float:
    """Minimizes ‖w‖ + beta/2 ‖D x + multiplier/beta - w‖² over w at each pixel, by soft thresholding.

    Writes beta (D x - w) + multiplier, the gradient with respect to D x, to `dual`. That is the projection of
    beta D x + multiplier on the unit ball. Returns the minimum values, summed over the pixels.
    """
    frame_count, channel_count, height, width = x.shape
    plane_sums = np.zeros(frame_count * channel_count)
    one, half = np.float32(1), np.float32(0.5)
    for plane in prange(frame_count * channel_count):
        t, c = plane // channel_count, plane % channel_count
        horizontal_differences = np.zeros(width, np.float32)
        for i in range(height):
            row, next_frame_row, next_row = (
                x[t, c, i],
                x[min(t + 1, frame_count - 1), c, i],
                x[t, c, min(i + 1, height - 1)],
            )
            multiplier_t, multiplier_y, multiplier_x = (
                multiplier[0, t, c, i],
                multiplier[1, t, c, i],
                multiplier[2, t, c, i],
            )
            dual_t, dual_y, dual_x = dual[0, t, c, i], dual[1, t, c, i], dual[2, t, c, i]
            for j in range(width - 1):
                horizontal_differences[j] = row[j + 1] - row[j]
            row_sum = np.float32(0)
            for j in range(width):
                value_t = beta * temporal_weight * (next_frame_row[j] - row[j]) + multiplier_t[j]
                value_y = beta * (next_row[j] - row[j]) + multiplier_y[j]
                value_x = beta * horizontal_differences[j] + multiplier_x[j]
                norm = np.sqrt(value_t * value_t + value_y * value_y + value_x * value_x)
                clipped_norm = min(norm, one)
                scale = one / max(norm, one)
                dual_t[j], dual_y[j], dual_x[j] = value_t * scale, value_y * scale, value_x * scale
                row_sum += clipped_norm * (norm - half * clipped_norm)
            plane_sums[plane] += row_sum
    return _sum_sequentially(plane_sums) / beta


@_compile_parallel
def update_gradient(
    dual: FloatArray,
    temporal_weight: np.float32,
    data_weight: np.float32,
    data_gradient: FloatArray,
    x: FloatArray,
    previous_x: FloatArray,
    gradient: FloatArray,
) -> tuple[float, float]:
    """Overwrites `gradient`, the gradient at `previous_x`, with Dᵀ dual + data_weight data_gradient.

    Returns s·s and s·d for the Barzilai-Borwein step size, where s is `x - previous_x` and d is the change
    of `gradient`.
    """
    frame_count, channel_count, height, width = x.shape
    squared_steps, curvatures = np.zeros(frame_count * channel_count), np.zeros(frame_count * channel_count)
    for plane in prange(frame_count * channel_count):
        t, c = plane // channel_count, plane % channel_count
        previous_dual_x = np.zeros(width, np.float32)
        for i in range(height):
            # `dual` is zero at the last index of each axis, so wrapping around gives the zero at index -1.
            dual_t, previous_dual_t = dual[0, t, c, i], dual[0, t - 1 if t else frame_count - 1, c, i]
            dual_y, previous_dual_y = dual[1, t, c, i], dual[1, t, c, i - 1 if i else height - 1]
            dual_x, data_row, row, previous_row, gradient_row = (
                dual[2, t, c, i],
                data_gradient[t, c, i],
                x[t, c, i],
                previous_x[t, c, i],
                gradient[t, c, i],
            )
            for j in range(width - 1):
                previous_dual_x[j + 1] = dual_x[j]
            squared_step, curvature = np.float32(0), np.float32(0)
            for j in range(width):
                value = (
                    temporal_weight * (previous_dual_t[j] - dual_t[j])
                    + previous_dual_y[j]
                    - dual_y[j]
                    + previous_dual_x[j]
                    - dual_x[j]
                    + data_weight * data_row[j]
                )
                step = row[j] - previous_row[j]
                squared_step += step * step
                curvature += step * (value - gradient_row[j])
                gradient_row[j] = value
            squared_steps[plane] += squared_step
            curvatures[plane] += curvature
    return _sum_sequentially(squared_steps), _sum_sequentially(curvatures)


@_compile_parallel
def take_projected_step(
    x: FloatArray,
    gradient: FloatArray,
    step_size: np.float32,
    low: np.float32,
    high: np.float32,
    new_x: FloatArray,
) -> float:
    """Writes clip(x - step_size gradient, low, high) to `new_x`, and returns gradient·(x - new_x)."""
    frame_count, channel_count, height, width = x.shape
    plane_sums = np.zeros(frame_count * channel_count)
    for plane in prange(frame_count * channel_count):
        t, c = plane // channel_count, plane % channel_count
        for i in range(height):
            row, gradient_row, new_row = x[t, c, i], gradient[t, c, i], new_x[t, c, i]
            row_sum = np.float32(0)
            for j in range(width):
                value = min(max(row[j] - step_size * gradient_row[j], low), high)
                row_sum += gradient_row[j] * (row[j] - value)
                new_row[j] = value
            plane_sums[plane] += row_sum
    return _sum_sequentially(plane_sums)


@compile_with_cache
def _sum_sequentially(values: NDArray[np.float64]) -> float:
    """Sums in a separate function, because Numba would parallelize a `sum` inside a parallel kernel."""
    return float(values.sum())
