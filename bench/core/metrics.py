"""Image quality metrics, computed in float64 after clipping the estimate to [0, 1].

`truth` and `estimate` always have the shape (T, C, H, W).
"""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from bench.core.psnr import compute_mean_frame_psnr

Array = NDArray[np.floating[Any]]
SSIM_WINDOW = 11
CONSTANT_FRAME_TOLERANCE = 1e-5
"""A frame whose values span less than this is constant. It allows for rounding errors from resizing."""


def _clip_estimate(estimate: Array) -> Array:
    return estimate.astype(np.float64).clip(0, 1)


def compute_frame_mse(truth: Array, estimate: Array) -> list[float]:
    """Returns the mean squared error of each frame."""
    return [float(np.square(_clip_estimate(e) - t).mean()) for t, e in zip(truth, estimate, strict=True)]


def find_constant_frames(truth: Array) -> list[int]:
    """Returns the indices of the frames of uniform color, or [] if every frame is uniform.

    The scores `psnr_frames` (the mean per-frame PSNR) and `ssim` omit these frames: a method can reconstruct
    a black frame exactly, which would add the maximum PSNR, 100 dB, to the mean.
    """
    is_constant = np.ptp(truth, axis=(2, 3)).max(1) < CONSTANT_FRAME_TOLERANCE
    return [] if is_constant.all() else np.flatnonzero(is_constant).tolist()


def compute_psnr_frames(truth: Array, estimate: Array) -> float:
    """Returns the score `psnr_frames` of two arrays (T, C, H, W): the mean of the frames' PSNRs at peak 1."""
    return compute_mean_frame_psnr(compute_frame_mse(truth, estimate), find_constant_frames(truth))


def compute_ssim(truth: Array, estimate: Array) -> float | None:
    """Returns Wang et al.'s SSIM, averaged over frames and channels, or None if its window does not fit."""
    from skimage.metrics import structural_similarity

    height, width = truth.shape[2:]
    if min(height, width) < SSIM_WINDOW:
        return None
    options = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False, "data_range": 1.0}
    # Small planes are stacked vertically into one image to amortize the overhead of a call. The margin that
    # is cropped from each plane contains every window that overlaps two planes.
    margin, batch_height = SSIM_WINDOW // 2, height * max(1, 2**14 // (height * width))
    truth_rows, estimate_rows = truth.reshape(-1, width), estimate.reshape(-1, width)
    scores = []
    for top in range(0, len(truth_rows), batch_height):
        batch = slice(top, top + batch_height)
        images = truth_rows[batch].astype(np.float64), _clip_estimate(estimate_rows[batch])
        ssim_maps = structural_similarity(*images, full=True, **options)[1].reshape(-1, height, width)
        scores += ssim_maps[:, margin:-margin, margin:-margin].mean((1, 2)).tolist()
    return float(np.mean(scores))


def compute_plugin_score(metric: Any, truth: Array, estimate: Array) -> float:
    """Returns `metric.score(truth, estimate)` on float64 tensors. Raises ValueError if it is not finite."""
    value = float(
        metric.score(torch.from_numpy(truth.astype(np.float64)), torch.from_numpy(_clip_estimate(estimate)))
    )
    if not math.isfinite(value):
        raise ValueError(f"Expected a finite score, got {value}")
    return value
