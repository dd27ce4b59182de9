"""The task `sci`: its masks, and the Bayer filter with its mosaic scores."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import torch
from skimage.metrics import structural_similarity

import bench
from clips import save_arrays, write_image_directory
from helpers import make_random_clip

CLIP = make_random_clip((10, 3, 12, 17))
GRAY_MASKS = np.random.default_rng(0).random((4, 12, 17))
CHANNEL_INDICES = {
    "rggb": [[0, 1], [1, 2]],
    "bggr": [[2, 1], [1, 0]],
    "grbg": [[1, 0], [2, 1]],
    "gbrg": [[1, 2], [0, 1]],
}


def get_masks(task, clip=CLIP, seed=0):
    return bench.make_problem(task, clip, seed).operator.mask


def make_mosaic(frames, pattern):
    """Converts (T, 3, H, W) to (T, H, W)."""
    rows, columns = np.indices(frames.shape[2:])
    return np.asarray(frames)[:, np.array(CHANNEL_INDICES[pattern])[rows % 2, columns % 2], rows, columns]


def compute_toolbox_scores(truth, estimate):
    """Returns the mean per-frame PSNR and SSIM of two mosaics (T, H, W) in 0 to 255."""
    psnr = 20 * np.log10(255 / np.sqrt(np.square(truth - estimate).mean((1, 2))))
    options = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 255}
    ssim = [structural_similarity(*pair, **options) for pair in zip(truth, estimate, strict=True)]
    return psnr.mean(), np.mean(ssim)


def test_drawn_masks_are_binary_and_repeat_in_every_snapshot():
    operator = bench.make_problem("sci", make_random_clip((20, 1, 32, 32))).operator
    assert operator.span == 8
    assert operator.mask.unique().tolist() == [0, 1]
    assert float(operator.mask[:8].mean()) == pytest.approx(0.5, abs=0.02)
    assert len(operator.mask.unique(dim=0)) == 8
    assert torch.equal(operator.mask[8:], operator.mask[:12])


def test_only_the_seed_changes_drawn_masks():
    masks = get_masks("sci")
    for task in ("sci[joint_snapshots=true]", "sci[span=8]", "sci[sigma=0.1,bits=8]"):
        assert torch.equal(get_masks(task), masks)
    assert torch.equal(get_masks("sci[span=3]")[:3], masks[:3])
    assert torch.equal(get_masks("sci[bayer=gbrg]").sum(1, keepdim=True), masks)
    assert not torch.equal(get_masks("sci", seed=1), masks)


def test_mask_file_replaces_the_masks_of_the_clip():
    clip = bench.Clip(CLIP.frames, extras={"mask": torch.ones(2, 1, 12, 17)})
    levels = (GRAY_MASKS / GRAY_MASKS.max() * 255).round().astype(np.uint8)
    for path, expected in (
        (save_arrays("masks.npy", masks=GRAY_MASKS[:, None]), GRAY_MASKS),
        (save_arrays("masks.mat", real_mask=np.moveaxis(GRAY_MASKS, 0, -1), dark=np.eye(12, 17)), GRAY_MASKS),
        (save_arrays("masks73.mat", phi=np.moveaxis(levels, 0, -1)), levels / 255),
        (write_image_directory("masks", levels), levels / 255),
    ):
        y = bench.make_problem(f"sci[mask={path}]", clip).y
        masked = CLIP.frames.numpy() * np.tile(expected, (3, 1, 1))[:10, None]
        np.testing.assert_allclose(y, np.add.reduceat(masked, [0, 4, 8]), rtol=1e-5)
    np.testing.assert_allclose(get_masks("sci[mask=masks.npy,span=2]")[2:4, 0], GRAY_MASKS[:2], rtol=1e-6)


def test_invalid_mask_file_error_names_the_cause():
    for masks, settings, message in (
        (GRAY_MASKS, ",span=5", "has 4 masks, fewer than span=5"),
        (GRAY_MASKS[:, 1:], "", r"12x17, but 'masks.npy' has the shape \(4, 11, 17\).*--size"),
        (0 * GRAY_MASKS, "", "nonzero"),
        (np.nan * GRAY_MASKS, "", "finite"),
    ):
        np.save("masks.npy", masks)
        with pytest.raises(bench.UsageError, match=message):
            get_masks(f"sci[mask=masks.npy{settings}]")


def test_changed_mask_file_is_not_reused(run, in_process):
    np.save("masks.npy", np.random.default_rng(0).random((4, 16, 16)))
    run(tasks="sci[mask=masks.npy]")
    assert run(tasks="sci[mask=masks.npy]", dry_run=True).action[0] == "reuse"
    np.save("masks.npy", np.load("masks.npy")[::-1])
    assert run(tasks="sci[mask=masks.npy]", dry_run=True).action[0] == "run"


@pytest.mark.parametrize("pattern", CHANNEL_INDICES)
def test_bayer_snapshot_is_the_masked_sum_of_mosaics(pattern):
    problem = bench.make_problem(f"sci[bayer={pattern},span=5]", CLIP)
    masked = make_mosaic(CLIP.frames, pattern) * problem.operator.mask.sum(1).numpy()
    np.testing.assert_allclose(problem.y.sum(1), masked.reshape(2, 5, 12, 17).sum(1), rtol=1e-5)
    assert (problem.y != 0).sum(1).max() == 1


def test_bayer_noise_is_added_only_to_measured_values():
    clip = make_random_clip((8, 3, 64, 64))
    clean, noisy = (bench.make_problem(f"sci[bayer=rggb,sigma={sigma}]", clip).y for sigma in ("none", 0.1))
    assert not noisy[clean == 0].any()
    assert float((noisy - clean)[clean != 0].std()) == pytest.approx(0.1, rel=0.04)


def test_mosaic_scores_match_the_toolbox_formulas(run, in_process):
    Path("suite.toml").write_text('primary_metric = "psnr_mosaic"\n')
    rows = run(suite="suite.toml", tasks="sci[bayer=grbg,span=2],sci", videos="bunny")
    results, task = bench.load("out"), rows.task[0]
    truth, estimate = (
        255.0 * make_mosaic(frames, "grbg").astype(float)
        for frames in (results.truth(task=task), results.estimate(task=task).clip(0, 1))
    )
    assert (rows.psnr_mosaic[0], rows.ssim_mosaic[0]) == pytest.approx(
        compute_toolbox_scores(truth, estimate)
    )
    assert rows.psnr_mosaic[0] > rows.psnr_frames[0]
    assert np.isnan(rows.psnr_mosaic[1])


def test_bayer_skips_a_gray_clip():
    with pytest.raises(bench.Skip, match="color clip"):
        get_masks("sci[bayer=rggb]", make_random_clip((8, 1, 4, 4)))


@pytest.fixture
def scene():
    """The variables of a file of the color benchmark, except `Bayer_mode`, for the pattern "grbg"."""
    frames = 255 * bench.load_clip("bunny", size=32, frames=8).frames.numpy()
    masks = np.random.default_rng(0).integers(0, 2, (4, 32, 32))
    mosaic = make_mosaic(frames, "grbg")
    return {
        "orig": frames.transpose(2, 3, 1, 0),
        "orig_bayer": np.moveaxis(mosaic, 0, -1),
        "mask_bayer": np.moveaxis(masks, 0, -1),
        "meas_bayer": np.moveaxis((mosaic.reshape(2, 4, 32, 32) * masks).sum(1), 0, -1),
    }


def test_bayer_file_reproduces_its_snapshots(scene):
    for path in (
        save_arrays("scene.mat", **scene, Bayer_mode="grbg"),
        save_arrays("scene.npz", **scene, bayer_mode="GRBG"),
        save_arrays("struct.mat", data=scene | {"Bayer_mode": "grbg"}),
    ):
        y = bench.make_problem("sci", bench.load_clip(path, start=4)).y
        np.testing.assert_allclose(255 * y.sum(1)[0], scene["meas_bayer"][..., 1], rtol=1e-5)


def test_bayer_file_with_a_wrong_pattern_is_rejected(scene):
    with pytest.raises(bench.UsageError, match="Bayer pattern that 'Bayer_mode' does not state"):
        bench.load_clip(save_arrays("scene.mat", **scene))
    with pytest.raises(bench.UsageError, match=r"'Bayer_mode'.*rggb, bggr, grbg, gbrg, not 'xtrans'"):
        bench.load_clip(save_arrays("scene.mat", **scene, Bayer_mode="xtrans"))


def test_bayer_file_is_also_a_plain_color_clip_or_a_gray_mosaic(scene, caplog):
    path = save_arrays("scene.mat", **scene, Bayer_mode="grbg")
    assert not bench.load_clip(path, variable="orig", frames=8).extras
    assert not bench.load_clip(path, size=16).extras
    assert "masks and Bayer filter are not loaded" in caplog.text
    y = bench.make_problem("sci", bench.load_clip(path, variable="orig_bayer")).y
    np.testing.assert_allclose(255 * y[:, 0].permute(1, 2, 0), scene["meas_bayer"], rtol=1e-5)


def test_runner_bayer_reproduces_the_benchmark_snapshots(data):
    with h5py.File(data / "sci-bayer" / "Runner_bayer.mat") as file:
        snapshots, mosaic = (file[name][()].swapaxes(1, 2) for name in ("meas_bayer", "orig_bayer"))
    clip = bench.load_clip("runner-bayer", start=24)
    np.testing.assert_allclose(255 * bench.make_problem("sci", clip).y.sum(1), snapshots[3:], atol=1e-3)
    assert np.array_equal((255 * clip.frames * clip.extras["color_filter"]).sum(1).round(), mosaic[24:])


def test_trained_network_mask_is_used_as_stored(data):
    path = data / "sci" / "efficientsci_mask.mat"
    masks = get_masks(f"sci[mask={path}]", "runner")
    np.testing.assert_array_equal(masks[:, 0].permute(1, 2, 0), scipy.io.loadmat(path)["mask"])
