"""Estimation of the noise level of coded snapshots."""

import numpy as np
import pytest
import scipy.ndimage
import torch

import bench
from reconstruct_helpers import RECORDED_PROBLEMS, add_noise, reconstruct


@pytest.fixture(scope="module")
def frames():
    """Eight natural 8-bit frames (8, 128, 128)."""
    clip = bench.load_clip("cockatoo", frames=8, color=False).frames
    return (255 * bench.conform(clip, (128, 128), 1)[:, 0]).round().numpy() / 255


def make_masks(kind):
    values = np.random.default_rng(0).random((8, 128, 128))
    if kind == "blurred":  # as in a real camera
        return scipy.ndimage.gaussian_filter((values < 0.5).astype(float), (0, 1, 1))
    return {"binary": values < 0.5, "gray": values, "uniform": np.ones_like(values)}[kind]


def estimate_sigma(frames, masks, sigma):
    snapshot = add_noise(torch.tensor((frames * masks).sum(0, keepdims=True)), sigma)
    reconstruct(snapshot, mask=masks, span=8, white=1)
    return RECORDED_PROBLEMS[0].sigma


@pytest.mark.parametrize("sigma", [0, 0.04, 0.1])
@pytest.mark.parametrize("kind", ["binary", "gray", "blurred"])
def test_estimate_matches_the_simulated_noise(frames, kind, sigma):
    assert estimate_sigma(frames, make_masks(kind), sigma) == pytest.approx(sigma, rel=0.15)


@pytest.mark.parametrize("kind", ["binary", "gray", "blurred", "uniform"])
def test_noise_like_texture_is_not_reported_as_noise(kind):
    texture = np.random.default_rng(1).random((8, 128, 128))
    assert estimate_sigma(texture, make_masks(kind), 0) == 0


@pytest.mark.parametrize("name", ["aerial32", "crash32", "drop8", "kobe", "runner8", "traffic48"])
def test_noiseless_benchmark_files_have_no_noise(data, name):
    reconstruct(data / "sci" / f"{name}_cacti.mat", frames=1)
    assert RECORDED_PROBLEMS[0].sigma == 0
