"""Algorithm 1, and the methods that use it with an untrained generator."""

import numpy as np
import pytest
import torch

import bench
from bench_plugins.methods.common.mosaic import demosaic_frames
from bench_plugins.methods.generative.algorithm1 import sample_codes
from bench_plugins.methods.generative.joint import Joint, JointLowRank, VideoDip
from bench_plugins.methods.generative.low_rank import project_low_rank
from helpers import compute_psnr, make_random_clip
from network_helpers import make_rng


def test_low_rank_projection_keeps_top_components():
    codes = torch.randn(10, 16, generator=make_rng()).double() + 1
    for basis, mean, component_count in (("pca", codes.numpy().mean(0), 3), ("svd", 0, 4)):
        centered = codes.numpy() - mean
        components = np.linalg.eigh(centered.T @ centered).eigenvectors[:, -component_count:]
        np.testing.assert_allclose(
            project_low_rank(codes, 4, basis), mean + centered @ components @ components.T, atol=1e-9
        )


def test_initial_codes_are_unit_norm_collinear_or_gaussian():
    torch.testing.assert_close(sample_codes(5, 64, "random", make_rng()).norm(dim=1), torch.ones(5))
    differences = sample_codes(5, 64, "line", make_rng()).diff(dim=0)
    torch.testing.assert_close(differences, differences[:1].expand(4, -1))
    assert differences.norm() > 0.1
    gaussian = sample_codes(50, 64, "random", make_rng(), unit_norm=False)
    assert float(gaussian.std()) == pytest.approx(1, abs=0.05)


def test_codes_are_fixed_free_or_low_rank_by_method():
    def fit_codes(method):
        return method.reconstruct(bench.make_problem("cs", make_random_clip((8, 1, 16, 16)))).extras["codes"]

    assert torch.equal(fit_codes(VideoDip(steps=1)), fit_codes(VideoDip(steps=3)))
    assert not torch.equal(fit_codes(Joint(steps=1)), fit_codes(Joint(steps=3)))
    assert torch.linalg.matrix_rank(fit_codes(Joint(steps=3))) == 8
    assert torch.linalg.matrix_rank(fit_codes(JointLowRank(steps=3, rank=2, basis="svd"))) == 2
    pca_codes = fit_codes(JointLowRank(steps=3))
    assert torch.linalg.matrix_rank(pca_codes - pca_codes.mean(0), atol=1e-5) == 3


@pytest.mark.parametrize("method", [Joint, JointLowRank, VideoDip])
@pytest.mark.parametrize(("background", "seed"), [(0, 0), (1, 1)])
def test_generator_does_not_saturate_on_mostly_black_or_white_clip(method, background, seed):
    frames = torch.full((4, 1, 32, 32), float(background))
    for t in range(4):
        frames[t, :, 12:20, 10 + t : 18 + t] = 1 - background
    problem = bench.make_problem("inpaint[rate=0.5]", bench.Clip(frames), seed)
    background_psnr = compute_psnr(frames, torch.full_like(frames, background))
    assert compute_psnr(frames, method(steps=150).reconstruct(problem).frames) > background_psnr + 6


def test_low_rank_codes_recover_temporal_order(data):
    problem = bench.make_problem("inpaint", bench.load_clip("walking", size=32, frames=32))
    codes = JointLowRank(steps=120).reconstruct(problem).extras["codes"]
    # In a random order, neighbors are sqrt(2) times as far apart as a code is from the mean.
    assert codes.diff(dim=0).norm() < 0.7 * (codes - codes.mean(0)).norm()


def test_unnormalized_codes_have_no_smaller_relative_step():
    def measure_relative_step(unit_codes):
        initial, updated = (
            method(steps=1, unit_codes=unit_codes).reconstruct(bench.make_problem("cs", clip)).extras["codes"]
            for method in (VideoDip, Joint)
        )
        return (updated - initial).norm() / initial.norm()

    clip = make_random_clip((4, 1, 16, 16))
    assert measure_relative_step(False) >= measure_relative_step(True) > 0


def test_colors_outside_a_bayer_mosaic_are_interpolated():
    problem = bench.make_problem("sci[bayer=rggb]", make_random_clip((2, 3, 16, 16)))
    frames = JointLowRank(steps=1).reconstruct(problem).frames
    torch.testing.assert_close(frames, demosaic_frames(frames, "rggb"))
