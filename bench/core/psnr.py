"""The two definitions of PSNR, from the MSE of each frame. The store uses this module, so it avoids torch."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_PSNR = 100.0


def compute_psnr(truth: NDArray[Any], frame_mse: list[float]) -> float:
    """Returns Hyder and Asif's PSNR: 10 log10((max(truth) - min(truth))² / MSE of the whole clip)."""
    return _convert_to_decibels(float(truth.max()) - float(truth.min()), float(np.mean(frame_mse)))


def compute_mean_frame_psnr(frame_mse: list[float], excluded_indices: Collection[int]) -> float:
    """Returns the mean PSNR at peak 1 of the frames not excluded, as the snapshot imaging literature does."""
    included_mse = [mse for index, mse in enumerate(frame_mse) if index not in excluded_indices]
    return float(np.mean([_convert_to_decibels(1, mse) for mse in included_mse]))


def _convert_to_decibels(peak: float, mse: float) -> float:
    return min(MAX_PSNR, 10 * math.log10(peak**2 / mse)) if mse else MAX_PSNR
