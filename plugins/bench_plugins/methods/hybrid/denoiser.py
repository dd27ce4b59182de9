"""A nonlocal video denoiser: block matching, low-rank shrinkage of each group, and aggregation."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from bench_plugins.methods.hybrid.block_matching import SEARCH_WINDOW, find_similar_patches
from bench_plugins.methods.hybrid.patches import PatchConfig, sample_references
from bench_plugins.methods.hybrid.shrinkage import Shrinkage, compute_shrinkage_residual

OPPONENT_AXES = ((1, 1, 1), (1, 0, -1), (1, -2, 1))
"""The directions in RGB of luma and of the two chroma channels, which are orthogonal."""
KAISER_BETA = 2.0
"""The shape parameter of the Kaiser window, which weights the pixels of a patch in the aggregation."""
GUIDED_CHROMA_FACTOR = 2.0
"""With a guide, the threshold for chroma is this many times the threshold for luma."""
MIN_NOISE_FRACTION = 0.05
"""The lower limit on a group's noise level, as a fraction of `noise_std`."""


@dataclass(frozen=True)
class PatchDenoiser:
    """Removes the low-variance principal components from groups of similar patches."""

    group_size: int
    """The number of patches in a group: a multiple of 16, and at most `SEARCH_WINDOW ** 2`."""
    rng: torch.Generator
    """The random number generator that shifts the grid of reference patches."""
    use_triton: bool = False
    leave_one_out: float = 0.0
    """The exponent of the leave-one-out correction (see `Shrinkage`)."""
    is_guided: bool = False
    """Whether the components are those of the pilot, as in a Wiener filter, instead of the noisy clip's."""
    separates_chroma: bool = True
    """Whether luma and chroma have their own components. Noise in chroma then cannot mask detail in luma."""

    def denoise(
        self,
        clip: Tensor,
        pilot: Tensor,
        config: PatchConfig,
        noise_std: float,
        removed_noise: Tensor | None = None,
    ) -> Tensor:
        """Returns `clip` (T, C, H, W) without white noise of the standard deviation `noise_std`.

        `pilot` is an earlier estimate of the clean clip, in whose luma the patches are matched.
        `removed_noise` is what has already been subtracted from `clip`. Its RMS in each group is subtracted
        from `noise_std`, so a group that has lost detail along with the noise is filtered less.
        """
        frame_count, channel_count, height, width = clip.shape
        config = replace(config, frame_count=min(config.frame_count, frame_count))
        min_side = config.side - 1 + SEARCH_WINDOW
        padding = (0, max(0, min_side - width), 0, max(0, min_side - height))
        basis = _make_color_basis(channel_count, clip.dtype, clip.device)

        def transform_clip(frames: Tensor) -> Tensor:
            """Returns the padded clip in the opponent basis, as (C, T, H, W)."""
            padded = F.pad(frames, padding, mode="replicate") if any(padding) else frames
            return _mix_channels(basis, padded.transpose(0, 1))

        noisy, guide = transform_clip(clip), transform_clip(pilot)
        removed = None if removed_noise is None else transform_clip(removed_noise)
        references = sample_references(guide, config, self.rng)
        groups = find_similar_patches(guide[:1], references, config, self.group_size, self.use_triton)
        taper = _make_taper(config.side, clip.dtype, clip.device)
        window = torch.outer(taper, taper).expand(config.frame_count, -1, -1)
        residuals = []
        luma, chroma, all_channels = slice(0, 1), slice(1, None), slice(0, None)
        for channels in (luma, chroma) if self.separates_chroma and channel_count > 1 else (all_channels,):
            noise_stds = clip.new_full((len(groups),), noise_std)
            if removed is not None:
                removed_rms = compute_group_rms(removed[channels], groups, config)
                noise_stds = (noise_stds - removed_rms).clamp_min(MIN_NOISE_FRACTION * noise_std)
            patch_size = len(noisy[channels]) * window.numel()
            thresholds = noise_stds.square() * self._compute_unit_threshold(patch_size, channels == chroma)
            residuals.append(
                compute_shrinkage_residual(
                    noisy[channels],
                    guide[channels] if self.is_guided else None,
                    groups,
                    window,
                    Shrinkage(thresholds, self.leave_one_out),
                    self.use_triton,
                )
            )
        weights = sum_window_weights(noisy[0], groups, config.frame_count, taper)[:, None, :height, :width]
        residual = _mix_channels(basis.T, torch.cat(residuals)).transpose(0, 1)[..., :height, :width]
        denoised = torch.addcdiv(clip, residual, weights, value=-1)
        return torch.where(weights > 0, denoised, pilot if self.is_guided else clip)

    def _compute_unit_threshold(self, patch_size: int, is_chroma: bool) -> float:
        """Returns the squared singular value below which a component is removed, for noise of variance 1."""
        if self.is_guided:  # the mean squared singular value of noise
            return patch_size * (GUIDED_CHROMA_FACTOR if is_chroma else 1)
        # The Marchenko-Pastur edge: the largest squared singular value of noise.
        return (math.sqrt(patch_size) + math.sqrt(self.group_size)) ** 2


def sum_window_weights(frames: Tensor, groups: Tensor, frame_count: int, taper: Tensor) -> Tensor:
    """Returns the total weight of each pixel of `frames` (T, H, W) in the patches of `groups`.

    A patch spans `frame_count` frames, and has the weights `outer(taper, taper)` in each.
    """
    counts = torch.zeros(frames.numel(), dtype=torch.int32, device=frames.device)
    counts.index_add_(0, groups.flatten(), counts.new_ones(1).expand(groups.numel()))
    weights = counts.view(frames.shape).to(frames.dtype)
    # Convolve the number of patches that start at each pixel with the separable window.
    time_filter, row_filter, column_filter = (
        _make_convolution_matrix(kernel, length)
        for kernel, length in zip((taper.new_ones(frame_count), taper, taper), frames.shape, strict=True)
    )
    return row_filter @ (time_filter @ weights.flatten(1)).view(frames.shape) @ column_filter.T


def compute_group_rms(clip: Tensor, groups: Tensor, config: PatchConfig) -> Tensor:
    """Returns the RMS of `clip` (C, T, H, W) over the patches of each group."""
    means = clip.square().mean(0)
    for axis, length in enumerate((config.frame_count, config.side, config.side)):
        means = means.unfold(axis, length, 1).mean(-1)
    padding = (0, config.side - 1, 0, config.side - 1)
    return F.pad(means, padding).flatten()[groups].mean(1).sqrt()


def _make_convolution_matrix(kernel: Tensor, length: int) -> Tensor:
    """Returns the matrix (length, length) of the causal convolution with `kernel`."""
    return F.pad(kernel, (length - 1, length - len(kernel))).unfold(0, length, 1).flip(1)


def _mix_channels(matrix: Tensor, clip: Tensor) -> Tensor:
    """Multiplies each pixel of `clip` (C, T, H, W) by `matrix` (C, C)."""
    return clip.contiguous() if len(clip) == 1 else (matrix @ clip.flatten(1)).view(clip.shape)


@lru_cache
def _make_color_basis(channel_count: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Returns an orthonormal matrix whose first row gives luma."""
    axes = (
        torch.tensor(OPPONENT_AXES, dtype=dtype)
        if channel_count == 3
        else torch.eye(channel_count, dtype=dtype)
    )
    return F.normalize(axes).to(device, non_blocking=True)


@lru_cache
def _make_taper(side: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.kaiser_window(side, False, KAISER_BETA, dtype=dtype).to(device, non_blocking=True)
