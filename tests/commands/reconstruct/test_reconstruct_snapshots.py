"""Reconstruction from coded snapshots: the operator, the mask order and the white level."""

import logging

import numpy as np
import pytest
import scipy.io
import scipy.sparse
import torch

import bench
from clips import (
    convert_to_tensor,
    make_frames,
    save_arrays,
    write_image_directory,
)
from reconstruct_helpers import (
    RECORDED_PROBLEMS,
    add_noise,
    make_random_mask,
    reconstruct,
    simulate_snapshots,
)


@pytest.mark.parametrize("name", ["real.mat", "real73.mat", "real.npz"])
@pytest.mark.parametrize(("dtype", "white"), [(np.uint16, 255), (float, 255), (float, 1)])
def test_snapshots_give_the_same_problem_as_the_sci_task(name, dtype, white):
    frames, masks = make_frames(16)[..., 0], make_random_mask(8, 32, 48)
    snapshots = ((frames.reshape(2, 8, 32, 48) * masks).sum(1) * white / 255).astype(dtype)
    time_axis = -1 if name.endswith(".mat") else 0
    path = save_arrays(name, meas=np.moveaxis(snapshots, 0, time_axis), mask=np.moveaxis(masks, 0, time_axis))
    assert len(reconstruct(path)) == 16
    expected = bench.make_problem("sci", bench.Clip(frames[:, None], extras={"mask": masks[:, None]}))
    for index, problem in enumerate(RECORDED_PROBLEMS):
        torch.testing.assert_close(problem.y, expected.y[index : index + 1])
        assert (problem.sigma, problem.operator.span, len(RECORDED_PROBLEMS)) == (0, 8, 2)


def test_snapshots_with_a_separate_mask_file_require_span():
    frames, masks = make_frames(6) // 4, make_random_mask(6, 32, 48)
    snapshots = (frames * masks[..., None]).reshape(2, 3, 32, 48, 3).sum(1).astype(np.uint8)
    np.save("masks.npy", 255 * masks)
    for path in (write_image_directory("camera", snapshots), save_arrays("camera.npy", y=snapshots)):
        with pytest.raises(bench.UsageError, match="--span"):
            reconstruct(path, mask="masks.npy")
        reconstruct(path, mask="masks.npy", span=3, white=255)
        torch.testing.assert_close(
            RECORDED_PROBLEMS[0].operator.forward(convert_to_tensor(frames)), RECORDED_PROBLEMS[0].y
        )


def test_snapshots_of_runner_scene_score_as_in_the_benchmark(data, run):
    path = data / "sci" / "runner8_cacti.mat"
    arrays, method = scipy.io.loadmat(path), "tval3d[steps=5]"
    actual = reconstruct(save_arrays("real.mat", meas=arrays["meas"], mask=arrays["mask"]), method=method)
    errors = (actual[:8] - bench.load_clip(path).frames).square().mean((1, 2, 3))
    cell = run(methods=method, tasks="sci", videos=path, size="native", frames="all", debug=True)
    assert actual.shape == (40, 1, 256, 256)
    assert float(-10 * errors.log10().mean()) == pytest.approx(cell.psnr_frames[0], abs=0.001)


@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize("mask_count", [16, 20, 24])
@pytest.mark.parametrize("is_cyclic", [False, True])
def test_mask_order_follows_measurements(is_cyclic, mask_count, start, caplog):
    masks = make_random_mask(mask_count, 32, 48)
    frames, snapshots = simulate_snapshots(masks, 8, is_cyclic=is_cyclic)
    with caplog.at_level(logging.INFO, "bench"):
        reconstruct(snapshots, mask=masks, span=8, start=start, layout="THW", quiet=False)
    assert ("Cycling through all" if is_cyclic else "Using the first 8") in caplog.text
    assert len(RECORDED_PROBLEMS) == 3 - start
    for problem in RECORDED_PROBLEMS:
        torch.testing.assert_close(
            problem.operator.forward(torch.tensor(frames[:8, None]).float()), problem.y
        )


@pytest.mark.parametrize(("mask_count", "expected"), [(24, "Cycling"), (32, "Using the first")])
def test_inconclusive_mask_order_warns(mask_count, expected, caplog):
    masks = np.tile(make_random_mask(mask_count, 1, 1), (1, 32, 48))
    reconstruct(simulate_snapshots(masks, 8)[1], mask=masks, span=8, layout="THW")
    assert expected in caplog.text
    assert "neither confirm" in caplog.text


def test_mismatched_masks_and_span_are_rejected():
    masks = make_random_mask(24, 64, 64)
    snapshots = simulate_snapshots(masks, 8)[1]
    for options, message in (
        ({"mask": masks.transpose(0, 2, 1), "span": 8}, "do not match 3 of 3"),
        ({"mask": masks[8:16]}, "do not match 3 of 3"),
        ({"mask": masks}, "Specify --span 8"),
        ({"mask": masks, "span": 4}, "Specify --span 8"),
        ({"mask": masks, "span": 25}, "fewer than --span 25"),
    ):
        with pytest.raises(bench.UsageError, match=message):
            reconstruct(save_arrays("camera.npz", meas=snapshots), **options)


def test_noise_dominated_snapshots_are_accepted():
    masks = make_random_mask(8, 64, 64)
    snapshots = add_noise(torch.tensor(simulate_snapshots(masks, 8)[1]) / 1000, 0.1)
    assert len(reconstruct(snapshots, mask=masks, span=8, sigma=0.1)) == 24


def test_averaged_8_bit_snapshots_require_white(caplog):
    masks = make_random_mask(8, 32, 48)
    snapshots = simulate_snapshots(masks, 8)[1]
    means = (snapshots * 255 / 8).round()
    path = save_arrays("camera.npz", meas=means.astype(np.uint8), mask=masks)
    with pytest.raises(bench.UsageError, match=r"--white 31.875 .*--white 63.75 .*--white 255 "):
        reconstruct(path)
    reconstruct(path, white=255 / 8)
    np.testing.assert_allclose(RECORDED_PROBLEMS[0].y[0, 0], snapshots[0], atol=4.01 / 255)
    assert not caplog.text.count("WARNING")
    reconstruct(save_arrays("double.npz", meas=means, mask=masks))
    assert "--white 31.875 if they are means" in caplog.text


@pytest.mark.parametrize("brightness", [0.1, 1])
@pytest.mark.parametrize("dtype", [np.uint8, float])
def test_calibrated_masks_select_cacti_convention(dtype, brightness):
    masks = np.random.default_rng(0).random((10, 32, 48))
    stored = (brightness * simulate_snapshots(masks, 10)[1] * 255 / 10).round().astype(dtype)
    reconstruct(save_arrays("camera.npz", meas=stored, mask=masks))
    np.testing.assert_allclose(RECORDED_PROBLEMS[0].y[0, 0], stored[0] / 255 * 10 / 2, rtol=1e-5)
    with pytest.raises(bench.UsageError, match=r"more than 8 bits.*--white"):
        reconstruct(save_arrays("camera.npz", meas=stored.astype(np.uint16), mask=masks))


@pytest.mark.parametrize("scene", ["duomino", "waterBalloon"])
def test_real_cacti_recordings_use_first_masks_and_toolbox_scale(data, scene):
    path, mask_path = data / "sci-real" / f"meas_{scene}_cr_10.mat", data / "sci-real" / "real_mask.mat"
    snapshots, masks = np.atleast_3d(scipy.io.loadmat(path)["meas"]), scipy.io.loadmat(mask_path)["mask"]
    reconstruct(path, mask=mask_path, span=10, piece="10x512x512")
    assert len(RECORDED_PROBLEMS) == snapshots.shape[2]
    np.testing.assert_allclose(RECORDED_PROBLEMS[-1].y[0, 0], snapshots[..., -1] / 255 * 10 / 2, rtol=1e-5)
    assert np.array_equal(RECORDED_PROBLEMS[-1].operator.mask[:, 0], np.moveaxis(masks[..., :10], -1, 0))
    # The snapshots are rounded to steps of 10 / 2 / 255, and the sensor's noise is below one step.
    assert 12**-0.5 < RECORDED_PROBLEMS[-1].sigma / (10 / 2 / 255) < 1
