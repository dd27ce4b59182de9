"""The reconstruction quality and the stages of `hybrid`."""

import pytest
import torch

import bench
from bench_plugins.methods.common.data_fidelity import DataFidelity
from bench_plugins.methods.hybrid.method import Hybrid
from bench_plugins.methods.total_variation.tval3d import Tval3d
from helpers import compute_psnr, make_random_clip


@pytest.mark.parametrize(
    ("task", "margin"),
    [
        ("inpaint", 3),
        ("cs", 3),
        ("flutter", 3),
        ("superres", 1),
        ("denoise", 1),
        ("inpaint[snr=25]", 2),
    ],
)
def test_hybrid_outperforms_total_variation(task, margin):
    clip = bench.load_clip("rotating-mnist", size=32, frames=8)
    problem = bench.make_problem(task, clip)
    hybrid_psnr, tv_psnr = (
        compute_psnr(clip.frames, method.reconstruct(problem).frames)
        for method in (Hybrid(steps=60), Tval3d())
    )
    assert hybrid_psnr > tv_psnr + margin


def test_either_stage_can_be_disabled_but_not_both():
    clip = bench.load_clip("rotating-mnist", size=32, frames=8)
    problem = bench.make_problem("inpaint", clip)
    both_stages, generator_only, patches_only = (
        compute_psnr(clip.frames, Hybrid(steps=30, **options).reconstruct(problem).frames)
        for options in ({}, {"patches": False}, {"generator": False})
    )
    assert min(both_stages, patches_only) > generator_only + 3
    assert patches_only != both_stages
    with pytest.raises(ValueError, match="both be false"):
        Hybrid(generator=False, patches=False)


def test_hybrid_does_not_iterate_when_fully_measured():
    clip = make_random_clip((3, 3, 8, 8))
    result = Hybrid(generator_steps=2).reconstruct(bench.make_problem("approx", clip))
    assert result.extras["steps"] == 0
    torch.testing.assert_close(result.frames, clip.frames)


def test_hybrid_reaches_39_db_on_authors_rotating_mnist(data):
    clip = bench.load_clip(data / "authors" / "rotating-mnist")
    assert compute_psnr(clip.frames, Hybrid().reconstruct(bench.make_problem("inpaint", clip)).frames) >= 39


def test_negligible_noise_selects_noiseless_variant():
    clip = bench.load_clip("bunny", size=16, frames=4, color=False)
    actual, expected = (
        Hybrid(steps=2, generator=False).reconstruct(bench.make_problem(task, clip)).frames
        for task in ("cs[sigma=0.000001]", "cs")
    )
    assert (actual - expected).square().mean().sqrt() < 1e-3


@pytest.mark.parametrize(
    ("mask", "expected"),
    [(torch.full((2, 1, 4, 4), 3.0), True), (torch.linspace(1, 2, 32).view(2, 1, 4, 4), False)],
)
def test_only_uniform_gain_is_orthogonal(mask, expected):
    problem = bench.Problem(operator=bench.MaskedSum((2, 1, 4, 4), mask), y=mask)
    assert DataFidelity(problem).is_orthogonal() == expected


def test_largest_group_fits_single_frame():
    clip = bench.load_clip("bunny", size=16, frames=1)
    problem = bench.make_problem("denoise[sigma=0.1]", clip)
    estimate = Hybrid(members=256, steps=1).reconstruct(problem).frames
    assert compute_psnr(clip.frames, estimate) > compute_psnr(clip.frames, problem.y)


def test_weak_noise_barely_affects_sci():
    clip = bench.load_clip("cockatoo", size=32, frames=8, color=False)
    noiseless_psnr, noisy_psnr = (
        compute_psnr(clip.frames, Hybrid(steps=40).reconstruct(bench.make_problem(task, clip)).frames)
        for task in ("sci", "sci[sigma=0.005]")
    )
    assert noisy_psnr == pytest.approx(noiseless_psnr, abs=0.3)


@pytest.mark.parametrize(("task", "expected"), [("sci[bayer=rggb]", True), ("sci", False), ("cs", False)])
def test_only_color_filter_mixes_luma_and_chroma(task, expected):
    problem = bench.make_problem(task, make_random_clip((8, 3, 8, 8)))
    assert DataFidelity(problem).mixes_luma_and_chroma() == expected
