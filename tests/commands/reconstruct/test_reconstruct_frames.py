"""Reconstruction of noisy clips and of clips with missing pixels."""

import numpy as np
import pytest
import scipy.io
import scipy.sparse
import torch

import bench
from clips import save_arrays, write_image_directory
from helpers import compute_psnr
from reconstruct_helpers import RECORDED_PROBLEMS, add_noise, make_random_mask, reconstruct


@pytest.fixture(scope="module")
def truth():
    return bench.load_clip("cockatoo", frames=8, size=48).frames


@pytest.mark.parametrize("sigma", [0.02, 0.1, 0.25])
@pytest.mark.parametrize("white", [1, 255])
def test_noise_level_is_estimated_and_measurements_are_not_clipped(truth, sigma, white, caplog):
    y = add_noise(truth, sigma)
    reconstruct(save_arrays("noisy.npy", y=y.numpy() * white))
    assert RECORDED_PROBLEMS[0].sigma == pytest.approx(sigma, rel=0.08)
    torch.testing.assert_close(RECORDED_PROBLEMS[0].y, y)
    assert "clipped" not in caplog.text
    reconstruct(y, sigma="25/255")
    assert RECORDED_PROBLEMS[0].sigma == 25 / 255


@pytest.mark.parametrize(
    ("minimum", "maximum", "white"), [(-0.4, 0.5, None), (0, 370, None), (0, 1300, 1023)]
)
def test_out_of_range_values_warn_about_clipping(minimum, maximum, white, caplog):
    reconstruct(torch.linspace(minimum, maximum, 48).expand(2, 1, 32, 48), sigma=0.01, white=white)
    assert "The output is clipped" in caplog.text


def test_noise_estimate_ignores_letterbox_bars_and_clipping(truth):
    y = torch.cat([add_noise(truth, 0.08), add_noise(0 * truth, 0.08), 0 * truth], 2).clamp(0, 1)
    reconstruct((255 * y).round().byte())
    assert RECORDED_PROBLEMS[0].sigma == pytest.approx(0.08, rel=0.1)


def test_denoising_improves_psnr(truth):
    y = add_noise(truth, 0.1)
    assert (
        compute_psnr(truth, reconstruct(y, method="tval3d", set={"tval3d.steps": 60}))
        > compute_psnr(truth, y) + 5
    )


def test_missing_pixels_are_marked_by_a_mask_or_by_nan(truth):
    mask = make_random_mask(8, 48, 48)
    is_measured = torch.tensor(mask)[:, None]
    damaged = torch.where(is_measured, truth, 9999).numpy()
    for arguments, options in (
        ([damaged], {"mask": mask}),
        ([damaged], {"mask": write_image_directory("masks", mask)}),
        ([save_arrays("both.npz", frames=damaged, mask=mask)], {}),
        ([torch.where(is_measured, truth, torch.nan)], {}),
    ):
        assert torch.equal(reconstruct(*arguments, **options), is_measured * truth)
        assert RECORDED_PROBLEMS[0].sigma == 0
        assert torch.equal(RECORDED_PROBLEMS[0].operator.mask, is_measured.float())
    assert torch.equal(reconstruct(damaged, mask="masks", start=2, frames=3), (is_measured * truth)[2:5])


def test_tile_without_measured_pixels_warns(truth, caplog):
    mask = np.ones((48, 48), bool)
    mask[:30, :30] = False
    assert reconstruct(truth, mask=mask, piece="8x24x24").isfinite().all()
    assert "no measured pixels" in caplog.text


def test_sparse_matlab_mask_is_read(truth):
    mask = make_random_mask(48, 48)
    scipy.io.savemat("mask.mat", {"mask": scipy.sparse.csc_matrix(mask)})
    assert torch.equal(reconstruct(truth, mask="mask.mat"), truth * torch.tensor(mask))
