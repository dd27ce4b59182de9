"""Color reconstruction from Bayer mosaics."""

import numpy as np
import pytest
import torch

from clips import convert_to_tensor, make_frames, save_arrays
from reconstruct_helpers import RECORDED_PROBLEMS, add_noise, make_random_mask, reconstruct


def make_mosaic(frames, pattern):
    """Samples `frames` (T, H, W, 3) to (T, H, W)."""
    channels = np.array(["rgb".index(color) for color in pattern]).reshape(2, 2)
    rows, columns = np.indices(frames.shape[1:3])
    return frames[:, rows, columns, channels[rows % 2, columns % 2]]


@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize("pattern", ["rggb", "gbrg"])
def test_snapshots_give_the_color_operator_of_their_pattern(pattern, is_stored):
    frames, masks = make_frames(8), make_random_mask(8, 32, 48)
    snapshots = (make_mosaic(frames / 255, pattern) * masks).sum(0, keepdims=True)
    if is_stored:
        path = save_arrays(
            "scene.npz", meas_bayer=snapshots, mask_bayer=masks, orig=frames, Bayer_mode=np.array(pattern)
        )
        actual = reconstruct(path)
    else:
        actual = reconstruct(snapshots, mask=masks, span=8, bayer=pattern)
    (problem,) = RECORDED_PROBLEMS
    assert actual.shape == (8, 3, 32, 48)
    torch.testing.assert_close(problem.operator.forward(convert_to_tensor(frames)), problem.y)
    np.testing.assert_allclose(problem.y.sum(1), snapshots, rtol=1e-6)
    if is_stored:
        assert reconstruct(path, color=False).shape == (8, 1, 32, 48)


@pytest.mark.parametrize("size", [(32, 48), (33, 47)])
def test_every_tile_has_the_phase_of_the_pattern(size):
    mosaic = make_mosaic(make_frames(1, *size), "grbg")
    actual = reconstruct(mosaic, bayer="grbg", piece="1x23x21", sigma=0)
    np.testing.assert_allclose(make_mosaic(actual.movedim(1, 3).numpy(), "grbg"), mosaic / 255, atol=1e-6)
    assert len(RECORDED_PROBLEMS) > 3
    for problem in RECORDED_PROBLEMS:
        assert problem.operator.mask[0, :, :2, :2].argmax(0).tolist() == [[1, 0], [2, 1]]


@pytest.mark.parametrize("span", [None, 8])
def test_noise_estimate_ignores_the_color_pattern(span):
    frames = np.broadcast_to([0.8, 0.5, 0.2], (8, 96, 96, 3))
    masks = make_random_mask(8, 96, 96) if span else None
    mosaic = make_mosaic(frames, "rggb")
    y = torch.tensor((mosaic * masks).sum(0, keepdims=True) if span else mosaic)
    reconstruct(add_noise(y, 0.03), mask=masks, span=span, bayer="rggb")
    assert RECORDED_PROBLEMS[0].sigma == pytest.approx(0.03, rel=0.15)


def test_benchmark_file_is_read_without_its_truth(data):
    import h5py

    path = data / "sci-bayer" / "Runner_bayer.mat"
    assert reconstruct(path, frames=1).shape == (8, 3, 512, 512)
    with h5py.File(path) as file:
        truth = torch.tensor(file["orig"][:8].swapaxes(2, 3) / 255).float()
    (problem,) = RECORDED_PROBLEMS
    torch.testing.assert_close(problem.operator.forward(truth), problem.y)
    assert problem.sigma == 0
