"""`gap-tv`, against scikit-image and published scores."""

import pytest
from skimage.restoration import denoise_tv_chambolle

import bench
from bench_plugins.methods.total_variation.gap_tv import GapTv


def test_denoiser_converges_to_scikit_image_result():
    problem = bench.make_problem("denoise", bench.load_clip("cockatoo", size=16, frames=2, color=False))
    actual = GapTv(weight=0.05, temporal=0, tv_steps=500).reconstruct(problem).frames[:, 0]
    expected = denoise_tv_chambolle(problem.y[:, 0].numpy(), 0.05, eps=0, max_num_iter=2000, channel_axis=0)
    assert actual.numpy() == pytest.approx(expected.clip(0, 1), abs=2e-3)


@pytest.mark.parametrize(("scene", "published_psnr"), [("runner8", 30.13), ("drop8", 34.50)])
def test_gap_tv_matches_published_psnr(data, scene, published_psnr):
    clip = bench.load_clip(data / "sci" / f"{scene}_cacti.mat")
    frames = GapTv().reconstruct(bench.make_problem("sci", clip)).frames
    assert -10 * (frames - clip.frames).square().mean((1, 2, 3)).log10().mean() > published_psnr - 0.3
