"""`bench.read_mask`."""

import numpy as np
import pytest
import scipy.io
import scipy.sparse
import torch

import bench
from clips import save_arrays, write_image_directory, write_video


def test_mask_is_read_from_every_format():
    mask = np.random.default_rng(0).random((5, 6, 8)) < 0.5
    uint8_mask = mask.astype(np.uint8) * 255
    for path in (
        save_arrays("mask.npy", mask=mask[:, None]),
        save_arrays("mask.npz", mask=uint8_mask, other=uint8_mask[0]),
        save_arrays("mask.mat", sampled=np.moveaxis(mask, 0, -1)),
        write_image_directory("masks", mask),
        write_video("mask.mkv", uint8_mask[..., None].repeat(3, -1)),
        write_video("yuv.mkv", uint8_mask[..., None].repeat(3, -1), "ffv1", "yuv420p"),
    ):
        assert torch.equal(bench.read_mask(path, (5, 3, 6, 8))[:, 0], torch.tensor(mask).float())
        with pytest.raises(bench.UsageError, match="Expected a mask of"):
            bench.read_mask(path, (4, 3, 6, 8))
    assert (bench.read_mask("masks/frame2.png", (5, 3, 6, 8)).numpy() == mask[2]).all()
    with pytest.raises(bench.UsageError, match="only 0 and 1"):
        bench.read_mask(write_image_directory("non_binary", uint8_mask // 2), (5, 3, 6, 8))


@pytest.mark.parametrize("dtype", [bool, float])
def test_sparse_matlab_mask_is_read(dtype):
    expected = np.eye(6, 8, dtype=dtype)
    path = save_arrays("mask.mat", mask=scipy.sparse.csc_matrix(expected))
    np.testing.assert_array_equal(bench.read_mask(path, (2, 1, 6, 8))[1, 0], expected)
