"""Files with `orig`, `mask` and `meas`: the window, and the consistency of the stored snapshots."""

from pathlib import Path

import numpy as np
import pytest
import scipy.io
import torch

import bench
from clips import save_arrays
from reconstruct_helpers import RECORDED_PROBLEMS, reconstruct

RNG = np.random.default_rng(0)
MASKS = RNG.integers(0, 2, (64, 64, 8)).astype(float)


@pytest.fixture(scope="module")
def color_frames():
    """(H, W, C, T) in 0 to 255."""
    return bench.load_clip("cockatoo", frames=32).frames.permute(2, 3, 1, 0).numpy() * 255


@pytest.fixture
def frames(color_frames):
    return color_frames[:, :, 1, :16]


def simulate_snapshots(frames, masks=MASKS):
    return (frames.reshape(64, 64, -1, masks.shape[-1]) * masks[:, :, None]).sum(-1)


def make_mosaic(color_frames):
    channels = np.tile([[0, 1], [1, 2]], (32, 32))
    return np.take_along_axis(color_frames, channels[..., None, None], 2)[:, :, 0]


def test_snapshots_may_be_scaled_noisy_rounded_or_longer(frames):
    exact = simulate_snapshots(frames)
    for snapshots in (
        exact / 255,
        (exact / 8).round().astype(np.uint8),
        exact + RNG.normal(0, 0.2 * exact.mean(), exact.shape),
        RNG.poisson(exact / 10),
        np.dstack([exact, 0 * exact]),
        exact[..., 0],
    ):
        clip = bench.load_clip(save_arrays("scene.mat", orig=frames, mask=MASKS, meas=snapshots))
        assert "mask" in clip.extras


@pytest.mark.parametrize("name", ["meas", "meas_bayer", "Measurements"])
def test_mismatched_snapshots_are_rejected(color_frames, frames, name, caplog):
    mosaic_snapshots = simulate_snapshots(make_mosaic(color_frames[..., :16]))
    exact = simulate_snapshots(frames)
    for truth, snapshots in (
        (color_frames[..., :16], mosaic_snapshots),
        (frames, mosaic_snapshots),
        (frames, simulate_snapshots(frames, MASKS[::-1])),
        (frames, simulate_snapshots(color_frames[:, :, 1, 16:])),
        (frames, np.pad(exact, ((0, 0), (0, 7), (0, 0)))),
        (frames, 0 * exact),
    ):
        save_arrays("scene.mat", orig=truth, mask=MASKS, **{name: snapshots})
        with pytest.raises(bench.UsageError, match=f"'{name}' is not the sum of 'orig'.*--variable orig"):
            bench.load_clip("scene.mat")
    assert not bench.load_clip("scene.mat", variable="orig", frames=16).extras
    assert "The masks are not loaded" in caplog.text


@pytest.mark.parametrize("scene", ["aerial32", "crash32", "drop8", "kobe", "runner8", "traffic48"])
def test_benchmark_scene_loads_whole_by_default(data, scene):
    path = data / "sci" / f"{scene}_cacti.mat"
    clip, stored = bench.load_clip(path), scipy.io.loadmat(path)
    np.testing.assert_allclose(clip.frames[:, 0].permute(1, 2, 0), stored["orig"] / 255, atol=1e-6)
    np.testing.assert_array_equal(clip.extras["mask"][:, 0].permute(1, 2, 0), stored["mask"])


def test_explicit_frames_and_start_keep_each_frame_with_its_mask(frames):
    path = save_arrays("scene.mat", orig=frames, mask=MASKS)
    whole_clip = bench.load_clip(path)
    for video in (path, whole_clip):
        clip = bench.load_clip(video, frames=4, start=10, size=64)
        assert torch.equal(clip.frames, whole_clip.frames[10:14])
        assert torch.equal(clip.extras["mask"][:4], whole_clip.extras["mask"][2:6])
    with pytest.raises(bench.UsageError, match="too few for 32"):
        bench.load_clip(path, frames=32)


def test_explicit_size_is_rejected_from_a_flag_setting_or_suite(frames, run):
    path = save_arrays("scene.mat", orig=frames, mask=MASKS)
    Path("suite.toml").write_text("size = 32\n")
    for options in ({"size": 32}, {"set": {"scene.size": 32}}, {"suite": "suite.toml"}):
        with pytest.raises(bench.UsageError, match=r"cannot be resized.*--size native"):
            run(**{"videos": path, "size": None} | options)
    assert run(videos=path, tasks="sci", size="native", start=10, debug=True).status[0] == "ok"


def test_window_is_rejected_for_other_extra_arrays():
    clip = bench.Clip(torch.rand(4, 1, 8, 8), extras={"depth": torch.rand(4, 8, 8)})
    assert bench.load_clip(clip, frames=4).extras.keys() == {"depth"}
    with pytest.raises(bench.UsageError, match="--frames all"):
        bench.load_clip(clip, frames=2)


@pytest.mark.parametrize(("stored_maximum", "expected_maximum"), [(1, 1), (2, 2), (255, 1)])
def test_benchmark_and_reconstruct_scale_masks_identically(frames, stored_maximum, expected_maximum):
    snapshots = simulate_snapshots(frames) * expected_maximum
    path = save_arrays("scene.mat", orig=frames, mask=MASKS * stored_maximum, meas=snapshots)
    masks = bench.load_clip(path).extras["mask"]
    assert masks.max() == expected_maximum
    reconstruct(path)
    assert torch.equal(RECORDED_PROBLEMS[0].operator.mask, masks)
