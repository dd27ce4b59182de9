"""Block matching and low-rank shrinkage. float32 clips use the Numba kernels, and float64 clips PyTorch."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hybrid_helpers import ALL_CONFIGS, sample_test_references, sample_uniform

from bench_plugins.methods.hybrid.block_matching import find_similar_patches
from bench_plugins.methods.hybrid.denoiser import PatchDenoiser, compute_group_rms, sum_window_weights
from bench_plugins.methods.hybrid.patches import PatchConfig
from bench_plugins.methods.hybrid.shrinkage import Shrinkage, compute_shrinkage_residual


def get_patch(x, patch, config):
    frame, top, left = np.unravel_index(int(patch), x.shape[1:])
    return x[:, frame : frame + config.frame_count, top : top + config.side, left : left + config.side]


@pytest.mark.parametrize("config", ALL_CONFIGS, ids=repr)
def test_numba_and_torch_find_same_groups(config):
    x, config = sample_uniform(1, 20, 33, 37), replace(config, temporal_radius=min(config.temporal_radius, 6))
    references = sample_test_references(x, config, 60)
    numba_groups, torch_groups = (
        find_similar_patches(clip, references, config, 32) for clip in (x, x.double())
    )
    assert (numba_groups == references[:, None]).sum(1).eq(1).all()
    is_in_both = (numba_groups[:, :, None] == torch_groups[:, None]).any(2)
    assert is_in_both.float().mean() > 0.95  # The kernel keeps only 10 mantissa bits of each distance.


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_search_tracks_motion_beyond_window(dtype):
    scene = sample_uniform(110, 110).to(dtype)
    x = torch.stack([scene[6 * t : 6 * t + 60, 2 * t : 2 * t + 60] for t in range(8)])[None]
    patch = torch.tensor([48 * 60 + 20])
    (group,) = find_similar_patches(x, patch, PatchConfig(1, 8), 16).tolist()
    assert {(t * 60 + 48 - 6 * t) * 60 + 20 - 2 * t for t in range(8)} <= set(group)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("guided", [False, True])
@pytest.mark.parametrize("config", [PatchConfig(1, 12), PatchConfig(3, 5), PatchConfig(2, 4)], ids=repr)
def test_shrinkage_residual_matches_svd_formula(config, guided, dtype):
    x, guide = sample_uniform(3, 4, 28, 30), sample_uniform(3, 4, 28, 30, seed=1)
    groups = find_similar_patches(x[:1], sample_test_references(x[:1], config, 5), config, 16)
    window = sample_uniform(config.frame_count, config.side, config.side, seed=2)
    expected, thresholds = torch.zeros(x.shape, dtype=torch.float64), torch.linspace(10, 30, 5)
    for group, threshold in zip(groups, thresholds, strict=True):
        patches, guide_patches = (
            torch.stack([get_patch(clip, patch, config).flatten() for patch in group]).double()
            for clip in (x, guide if guided else x)
        )
        U, S, _ = torch.linalg.svd(guide_patches - guide_patches.mean(0), full_matrices=False)
        eigenvalues = threshold / (threshold + S**2)
        R = U * (3 * eigenvalues**2 - 2 * eigenvalues**3) @ U.T
        rows = R @ (patches - patches.mean(0)) / R.diag().clamp_min(0.2).sqrt()[:, None]
        for patch, row in zip(group, rows, strict=True):
            get_patch(expected, patch, config).add_(row.view(3, *window.shape) * window)
    actual = compute_shrinkage_residual(
        x.to(dtype),
        guide.to(dtype) if guided else None,
        groups,
        window.to(dtype),
        Shrinkage(thresholds.to(dtype), 0.5),
    )
    assert expected.abs().max() > 0.1
    torch.testing.assert_close(actual.double(), expected, atol=2e-4, rtol=2e-4)


def test_window_weights_match_direct_sum():
    x, config, taper = sample_uniform(1, 5, 24, 27), PatchConfig(2, 6), sample_uniform(6)
    groups = find_similar_patches(x, sample_test_references(x, config, 20), config, 16)
    expected = torch.zeros(x.shape)
    for patch in groups.flatten():
        get_patch(expected, patch, config).add_(torch.outer(taper, taper))
    torch.testing.assert_close(sum_window_weights(x[0], groups, 2, taper), expected[0])


def test_group_rms_matches_direct_sum():
    x, config = sample_uniform(2, 5, 24, 27), PatchConfig(2, 6)
    groups = find_similar_patches(x[:1], sample_test_references(x, config, 4), config, 16)
    patches = torch.stack([get_patch(x, patch, config) for patch in groups.flatten()]).view(4, -1)
    torch.testing.assert_close(compute_group_rms(x, groups, config), patches.square().mean(1).sqrt())


def test_full_leave_one_out_correction_ignores_own_patch():
    x, config = sample_uniform(1, 16, 4, 4).double(), PatchConfig(1, 4)
    groups = torch.arange(16)[None] * 16  # one patch per frame
    window = torch.ones(1, 4, 4).double()

    def denoise_first_patch(clip):
        return (
            clip - compute_shrinkage_residual(clip, x, groups, window, Shrinkage(torch.tensor([5.0]), 1.0))
        )[0, 0]

    perturbed = x.clone()
    get_patch(perturbed, 0, config).add_(1)
    # Only the group mean, which is not filtered, passes the perturbation on.
    assert (denoise_first_patch(perturbed) - denoise_first_patch(x)).abs().max() < 0.15


def test_denoiser_keeps_gray_clip_gray_and_reduces_noise():
    clean = sample_uniform(1, 1, 9, 11).expand(12, 3, 9, 11)  # static, and smaller than the search window
    noisy = clean + 0.05 * torch.randn(12, 1, 9, 11, generator=torch.Generator().manual_seed(1))
    denoised = PatchDenoiser(16, torch.Generator().manual_seed(0)).denoise(
        noisy, noisy, PatchConfig(1, 4), 0.09
    )
    torch.testing.assert_close(denoised, denoised[:, :1].expand_as(denoised))
    assert (denoised - clean).norm() < 0.8 * (noisy - clean).norm()
