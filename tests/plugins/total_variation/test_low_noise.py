"""`tval3d` and `gap-tv` as the noise level tends to zero."""

from itertools import accumulate

import pytest

import bench
from bench_plugins.methods.total_variation.gap_tv import GapTv
from bench_plugins.methods.total_variation.tval3d import Tval3d
from helpers import compute_psnr


@pytest.mark.parametrize("method", [GapTv(), Tval3d()], ids=["gap-tv", "tval3d"])
@pytest.mark.parametrize("task", ["inpaint", "cs", "flutter"])
def test_psnr_increases_to_noiseless_psnr_as_sigma_decreases(method, task):
    clip = bench.load_clip("bunny", size=16, frames=4, color=False)
    psnrs = [
        compute_psnr(clip.frames, method.reconstruct(bench.make_problem(f"{task}[{noise}]", clip)).frames)
        for noise in ("sigma=0.2", "sigma=0.03", "sigma=0.01", "sigma=0.001", "sigma=0.000001", "sigma=0")
    ]
    assert psnrs == pytest.approx(list(accumulate(psnrs, max)), abs=0.3)
    assert psnrs[-2] == pytest.approx(psnrs[-1], abs=0.3)


def test_gap_tv_does_not_accelerate_denoising():
    problem = bench.make_problem("denoise[sigma=0.001]", bench.load_clip("bunny", size=16, frames=4))
    assert GapTv().reconstruct(problem).extras["steps"] == 2


def test_tval3d_bounded_penalty_preserves_minimizer():
    clip = bench.load_clip("bunny", size=16, frames=4, color=False)
    problem = bench.make_problem("denoise[sigma=0.003]", clip)
    expected = Tval3d(mu=2 / problem.sigma).reconstruct(problem).frames
    actual = Tval3d().reconstruct(problem).frames
    assert (actual - expected).norm() < 0.1 * (problem.y - expected).norm()
