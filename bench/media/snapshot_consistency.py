"""Checks that a file's stored snapshots are the masked sums of its frames."""

import numpy as np
import torch
import torch.nn.functional as F

BLOCK_SIZE = 4
"""Side, in pixels, of the blocks that are averaged to suppress white noise."""
MAX_RELATIVE_NOISE = 0.5
"""Maximum RMS of the residual (stored minus simulated snapshots), relative to the stored snapshots' RMS."""
MAX_RELATIVE_BIAS = 0.01
"""Maximum RMS of the block-averaged residual beyond what noise explains, relative to the snapshots' RMS."""
MAX_MASK_CONTRAST_ERROR = 0.1
"""Maximum relative error in the amplitude of the masks' pattern."""


def matches_snapshots(frames: np.ndarray, masks: torch.Tensor, snapshots: np.ndarray) -> bool:
    """Returns whether `snapshots` (N, H, W, C) are the sums of `frames` (T, H, W, C) under `masks`.

    `masks` is (B, 1, H, W), and each snapshot sums B consecutive masked frames. Only the snapshots that
    `frames` covers are compared. They may differ from the simulated ones by a global scale and by spatially
    white noise, which includes rounding.
    """
    span = len(masks)
    snapshot_count = min(len(frames) // span, len(snapshots))
    if frames.shape[-1] != snapshots.shape[-1]:
        return False
    if not snapshot_count:
        return True
    batches = (frames[index * span : (index + 1) * span] for index in range(snapshot_count))
    simulated = torch.stack([(_convert_to_tchw_tensor(batch) * masks).sum(0) for batch in batches])
    stored = _convert_to_tchw_tensor(snapshots[:snapshot_count])
    if not simulated.isfinite().all():
        return True  # the frame reader reports non-finite values with a more specific error
    stored = torch.where(stored.isfinite(), stored, 0)
    low_pass = _average_blocks(simulated)
    scale = (_average_blocks(stored) * low_pass).sum() / low_pass.square().sum()
    residual, high_pass = stored - scale * simulated, scale * (simulated - low_pass)
    noise_rms, signal_rms = _compute_rms(residual), _compute_rms(stored)
    # Block averaging divides white noise by BLOCK_SIZE, but not an error in content, gain or mosaic.
    max_bias = 1.5 * noise_rms / BLOCK_SIZE + MAX_RELATIVE_BIAS * signal_rms
    # Snapshots taken with other masks leave a nearly white residual, which passes the test of `max_bias`.
    # That residual is anticorrelated with `high_pass`, the pattern of `masks`.
    max_correlation = MAX_MASK_CONTRAST_ERROR * high_pass.square().sum() + 4 * noise_rms * high_pass.norm()
    return bool(
        scale > 0
        and noise_rms <= MAX_RELATIVE_NOISE * signal_rms
        and _compute_rms(_average_blocks(residual)) <= max_bias
        and (residual * high_pass).sum().abs() <= max_correlation + (MAX_RELATIVE_BIAS * signal_rms) ** 2
    )


def _convert_to_tchw_tensor(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.array(array, np.float64, order="C")).permute(0, 3, 1, 2)


def _compute_rms(values: torch.Tensor) -> torch.Tensor:
    return values.square().mean().sqrt()


def _average_blocks(images: torch.Tensor) -> torch.Tensor:
    """Replaces each pixel by the mean of its block, separately for each phase of a 2x2 Bayer mosaic."""
    result = torch.empty_like(images)
    for row in range(min(2, images.shape[2])):
        for column in range(min(2, images.shape[3])):
            plane = images[..., row::2, column::2]
            size = max(1, plane.shape[2] // BLOCK_SIZE), max(1, plane.shape[3] // BLOCK_SIZE)
            result[..., row::2, column::2] = F.interpolate(
                F.adaptive_avg_pool2d(plane, size), plane.shape[2:]
            )
    return result
