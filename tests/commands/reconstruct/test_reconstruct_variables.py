"""Selection of the measurements among the variables of a .npz or .mat file."""

import logging

import pytest
import torch

import bench
from clips import (
    convert_to_tensor,
    make_frames,
    save_arrays,
)
from reconstruct_helpers import (
    reconstruct,
)


@pytest.mark.parametrize(
    "name", ["orig", "orig_bayer", "GT", "groundTruth", "x", "clean", "patch_save", "mask", "Phi", "Masks"]
)
def test_truth_and_mask_variables_are_never_selected(name):
    frames = make_frames(4)
    with pytest.raises(bench.UsageError, match=rf"\({name}\) are never selected.*--variable"):
        reconstruct(save_arrays("only.npz", **{name: frames}))
    torch.testing.assert_close(reconstruct("only.npz", variable=name, sigma=0), convert_to_tensor(frames))


@pytest.mark.parametrize("name", ["noisy", "y", "noisyVideo", "measurements"])
def test_measurement_variable_is_selected_and_logged(name, caplog):
    frames = make_frames(4)
    with caplog.at_level(logging.INFO, "bench"):
        result = reconstruct(save_arrays("pair.npz", orig=255 - frames, **{name: frames}), quiet=False)
    torch.testing.assert_close(result, convert_to_tensor(frames))
    assert f"Measurements: '{name}' in" in caplog.text


@pytest.mark.parametrize("names", [("orig", "foo"), ("foo", "bar"), ("noisy1", "noisy2")])
def test_ambiguous_variables_require_flag(names):
    with pytest.raises(bench.UsageError, match="--variable"):
        reconstruct(save_arrays("pair.npz", **dict.fromkeys(names, make_frames(4))))
