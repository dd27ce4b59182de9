"""Estimates the standard deviation of white noise in a clip, after Chen, Zhu and Heng, ICCV 2015.

Small image patches lie near a low-dimensional subspace, so most eigenvalues of their covariance matrix equal
the noise variance.
"""

import math

import torch

from bench.commands.reconstruct.recording import Measurement, Recording
from bench.commands.reconstruct.snapshot_noise import estimate_snapshot_sigma
from bench.utils.errors import UsageError

PATCH_SIZE = 6
MAX_SAMPLED_FRAMES = 32
MAX_PATCHES_PER_FRAME = 2048
MIN_PATCH_COUNT = 10 * PATCH_SIZE**2
SIGNAL_COMPONENT_COUNT = 12
"""Number of leading principal components that are treated as image content."""


def select_noise_level(recording: Recording, is_estimate_requested: bool) -> tuple[float, str]:
    """Returns the noise level, and its origin for the log."""
    if recording.is_coded:
        if not (level := estimate_snapshot_sigma(recording)):
            return 0.0, "none detected; --sigma sets it"
    elif is_estimate_requested or (recording.masks is None and not recording.missing_pixel_count):
        level = estimate_sigma(recording)
    else:
        return 0.0, "assumed; --sigma sets it"
    # Rounding makes the logged value exact, and keeps rounding errors from invalidating checkpoints.
    return float(f"{level:.3g}"), "estimated"


def estimate_sigma(recording: Recording) -> float:
    """Returns the noise's standard deviation on a [0, 1] scale, from patches with no missing pixel."""
    generator = torch.Generator().manual_seed(0)
    measurements = recording.iterate_planes(step=math.ceil(recording.shape[0] / MAX_SAMPLED_FRAMES))
    patches = torch.cat([_sample_patches(measurement, generator) for measurement in measurements])
    if len(patches) < MIN_PATCH_COUNT:
        raise UsageError(
            f"The noise level cannot be estimated from '{recording.source.name}', which has too few fully "
            f"measured patches of {PATCH_SIZE}x{PATCH_SIZE} pixels. Give it with --sigma."
        )
    # Constant patches (letterbox bars) and patches clipped at 0 or 1 understate the noise, and are excluded.
    # If too few patches remain, only the fully clipped patches are excluded.
    clipped_fraction = ((patches == 0) | (patches == 1)).float().mean(1)
    for is_usable in ((clipped_fraction < 0.1) & (patches.std(1) > 0), clipped_fraction < 1):
        if is_usable.sum() >= MIN_PATCH_COUNT:
            return (
                _estimate_noise_variance(_compute_smooth_patch_eigenvalues(patches[is_usable].double()))
                ** 0.5
            )
    return 0.0


def _sample_patches(measurement: Measurement, generator: torch.Generator) -> torch.Tensor:
    """Returns random fully measured patches of single channels, as (N, PATCH_SIZE**2)."""
    if min(measurement.y.shape[1:]) < PATCH_SIZE:
        return torch.empty(0, PATCH_SIZE**2)
    pixels = torch.where(measurement.mask[0] > 0, measurement.y, torch.nan)
    all_patches = pixels.unfold(1, PATCH_SIZE, 1).unfold(2, PATCH_SIZE, 1)
    patch_count = all_patches.shape[:3].numel()
    if patch_count > MAX_PATCHES_PER_FRAME:
        indices = torch.randint(patch_count, (MAX_PATCHES_PER_FRAME,), generator=generator)
    else:
        indices = torch.arange(patch_count)
    patches = all_patches[torch.unravel_index(indices, all_patches.shape[:3])].flatten(1)
    return patches[patches.isfinite().all(1)]


def _compute_smooth_patch_eigenvalues(patches: torch.Tensor) -> torch.Tensor:
    """Returns the ascending covariance eigenvalues of the smoothest quarter of `patches`.

    Textured patches are excluded because fine texture is indistinguishable from noise. Smoothness is measured
    in the leading principal components, and the eigenvalues in the remaining components. Using the same
    components for both would favor patches whose noise happens to be weak.
    """
    components = (patches - patches.mean(0)) @ torch.linalg.eigh(patches.T.cov()).eigenvectors
    signal_energy = components[:, -SIGNAL_COMPONENT_COUNT:-1].square().sum(1)  # the last is the patch mean
    smoothest = signal_energy.argsort()[: max(MIN_PATCH_COUNT, len(patches) // 4)]
    return torch.linalg.eigvalsh(components[smoothest, :-SIGNAL_COMPONENT_COUNT].T.cov())


def _estimate_noise_variance(eigenvalues: torch.Tensor) -> float:
    """Returns the mean of the longest prefix of the ascending `eigenvalues` whose mean is at most its median.

    Noise eigenvalues are symmetric about the noise variance, so their mean equals their median. A prefix that
    includes the larger eigenvalues of the signal has a mean above its median.
    """
    prefixes = (eigenvalues[:length].clamp(min=0) for length in range(len(eigenvalues), 0, -1))
    return next(float(prefix.mean()) for prefix in prefixes if prefix.mean() <= prefix.quantile(0.5))
