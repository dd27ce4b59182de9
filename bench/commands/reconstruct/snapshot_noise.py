"""Estimates the standard deviation of white noise in coded snapshots.

In a small block, a snapshot is approximately a linear combination of its masks. The residual of that
regression consists of noise and of the scene's texture. They can be separated, because the masks modulate
only the texture. At a pixel with the mask values m_t, the variance is

    sigma² + static_texture * (Σ m_t)² + changing_texture * Σ m_t²,

where the texture is unknown for each block, and is the sum of a white and a spatially correlated field.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from bench.commands.reconstruct.recording import Measurement, Recording

MIN_BLOCK_SIZE = 8
MAX_SAMPLED_SNAPSHOTS = 8
MAX_PROJECTION_ELEMENTS = 2**23
"""Limits time and memory: a block of P pixels needs a P x P matrix. This allows 2048 blocks of 8x8."""
MIN_BLOCK_COUNT = 32
SMOOTH_BLOCK_FRACTION = 0.25
Z_THRESHOLD = 3
MIN_NOISE_FRACTION = 0.25
"""Noise is reported if it is at least this fraction of the residual variance of the smoothest blocks, with a
margin of `Z_THRESHOLD` standard errors. Texture that departs from the model can imitate a smaller fraction.
"""
CORRELATION_LENGTH = 0.5
"""The standard deviation of the Gaussian autocorrelation of texture, in a block that spans [-1, 1]."""
MIN_SIGMA = 1e-3
"""A lower level is reported as 0."""


class _BlockFits(NamedTuple):
    """The regressions of N blocks of P pixels."""

    squared_residuals: Tensor
    """(N, P)."""
    components: Tensor
    """(N, P, 5): the expected squared residuals for unit noise, and for each of the four texture terms."""


def estimate_snapshot_sigma(recording: Recording) -> float:
    """Returns the noise's standard deviation in the scaled snapshots, or 0 if it is not significant."""
    block_size = max(MIN_BLOCK_SIZE, math.ceil(math.sqrt(3 * recording.span)))
    snapshot_count = recording.shape[0] // recording.span
    step = math.ceil(snapshot_count / MAX_SAMPLED_SNAPSHOTS)
    max_pair_count = MAX_PROJECTION_ELEMENTS // (2 * block_size**4 * math.ceil(snapshot_count / step))
    generator = torch.Generator().manual_seed(0)
    pairs = torch.cat(
        [
            _sample_block_pairs(measurement, block_size, max_pair_count, generator)
            for measurement in recording.iterate_planes(step)
        ]
    )
    if 2 * len(pairs) < MIN_BLOCK_COUNT:
        return 0.0
    fits = _fit_blocks(pairs.flatten(0, 1).double(), block_size)
    variances = fits.squared_residuals.sum(1) / fits.components[..., 0].sum(1)
    # Ranking blocks by their own variance would favor those whose noise happens to be weak.
    neighbor_variances = variances.view(-1, 2).flip(1).flatten()
    smoothest = neighbor_variances.argsort()[: int(SMOOTH_BLOCK_FRACTION * len(variances))]
    total_variance = float(variances[smoothest].median())
    if total_variance < MIN_SIGMA**2:
        return 0.0
    weights = torch.maximum(variances, neighbor_variances).clamp(min=2 * total_variance) ** -2
    variance, standard_error = _fit_noise_variance(fits, weights)
    if not variance - Z_THRESHOLD * standard_error > MIN_NOISE_FRACTION * total_variance:
        return 0.0
    return math.sqrt(min(variance, total_variance))


def _sample_block_pairs(
    measurement: Measurement, block_size: int, max_count: int, generator: torch.Generator
) -> Tensor:
    """Returns random pairs of adjacent blocks as (N, 2, P, 1 + span): the snapshot, and then its masks."""
    y, mask = measurement
    planes = torch.cat([y[None], mask.expand(-1, len(y), -1, -1)])
    if planes.shape[2] < block_size or planes.shape[3] < 2 * block_size:
        return torch.empty(0, 2, block_size**2, len(planes))
    windows = planes.unfold(2, block_size, block_size).unfold(3, 2 * block_size, 2 * block_size)
    indices = torch.randperm(windows.shape[1:4].numel(), generator=generator)[:max_count]
    pairs = windows.movedim(0, -1)[torch.unravel_index(indices, windows.shape[1:4])]
    pairs = torch.stack(pairs.chunk(2, dim=2), 1).flatten(2, 3)
    # Clipped pixels understate the noise, and a block with few measured pixels has no residual.
    values, is_measured = pairs[..., 0], pairs[..., 1:].any(-1)
    is_clipped = is_measured & ((values == 0) | (values == y.max()))
    return pairs[((is_clipped.float().mean(2) < 0.1) & (is_measured.float().mean(2) > 0.6)).all(1)]


def _fit_blocks(blocks: Tensor, block_size: int) -> _BlockFits:
    """Fits each block with a constant for each frame, plus a quadratic that all frames share."""
    y, masks = blocks[..., :1], blocks[..., 1:]
    mask_sum, mask_energy = masks.sum(2, keepdim=True), masks.square().sum(2, keepdim=True)
    u, v = torch.cartesian_prod(*[torch.linspace(-1, 1, block_size).double()] * 2).T
    regressors = torch.cat([masks, mask_sum * torch.stack([u, v, u * u, u * v, v * v], 1)], 2)
    residual_projection = _remove_projection(torch.eye(block_size**2).double(), regressors)
    squared_residuals = (residual_projection @ y).square()[..., 0]
    pixel_variances = torch.cat([(mask_energy > 0).double(), mask_sum.square(), mask_energy], 2)
    correlation = torch.exp(-((u - u[:, None]) ** 2 + (v - v[:, None]) ** 2) / (2 * CORRELATION_LENGTH**2))
    correlated_terms = [
        (residual_projection @ (correlation * (factor @ factor.mT)) * residual_projection).sum(
            2, keepdim=True
        )
        for factor in (mask_sum, masks)
    ]
    white_terms = residual_projection.square() @ pixel_variances
    return _BlockFits(squared_residuals, torch.cat([white_terms, *correlated_terms], 2))


def _fit_noise_variance(fits: _BlockFits, block_weights: Tensor) -> tuple[float, float]:
    """Returns the weighted least-squares estimate of sigma², and its standard error across blocks."""
    noise, texture = fits.components[..., :1], fits.components[..., 1:]
    # A squared residual's standard deviation is proportional to its mean, here for equal noise and texture.
    scale = 1 / (noise + texture[..., :1] / texture[..., :1].mean(1, keepdim=True)).clamp(min=0.1)
    # By the Frisch-Waugh theorem, this eliminates each block's texture terms from the regression.
    contrast = (scale * _remove_projection(scale * noise, scale * texture))[..., 0]
    numerators = block_weights * (contrast * fits.squared_residuals).sum(1)
    denominators = block_weights * (contrast * noise[..., 0]).sum(1)
    if not denominators.sum() > 1e-3 * block_weights.sum():  # uniform masks do not modulate the texture
        return 0.0, math.inf
    variance = numerators.sum() / denominators.sum()
    return float(variance), float((numerators - variance * denominators).norm() / denominators.sum())


def _remove_projection(values: Tensor, regressors: Tensor) -> Tensor:
    """Returns the least-squares residual of `values` (N, P, M) on `regressors` (N, P, K) of any rank."""
    inverse_gram = torch.linalg.pinv(regressors.mT @ regressors, rtol=1e-10, hermitian=True)
    return values - regressors @ (inverse_gram @ (regressors.mT @ values))
