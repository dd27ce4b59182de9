"""Clips in .npy, .npz and .mat files."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse

import bench
from clips import (
    assert_loads_as,
    load_all_frames,
    make_frames,
    save_arrays,
)

FILENAMES = ["clip.npy", "clip.npz", "clip.mat", "clip73.mat"]
COLOR_FRAMES = make_frames()
GRAY_FRAMES = COLOR_FRAMES[..., 0] // 2 + COLOR_FRAMES[..., 2] // 2


@pytest.mark.parametrize("name", FILENAMES)
def test_every_numeric_dtype_loads_the_same_frames(name):
    for array in (
        COLOR_FRAMES,
        COLOR_FRAMES.astype(np.uint16) * 257,
        (COLOR_FRAMES.astype(np.uint16) * 257).astype(">u2"),
        COLOR_FRAMES / 255,
        COLOR_FRAMES.astype(np.float32),
        np.asfortranarray(COLOR_FRAMES.astype(np.int64)),
    ):
        assert_loads_as(save_arrays(name, video=array), COLOR_FRAMES)


@pytest.mark.parametrize("name", FILENAMES)
def test_layout_is_inferred_or_required(name):
    for axes in ((0, 1, 2, 3), (0, 3, 1, 2), (1, 2, 3, 0), (3, 0, 1, 2)):
        assert_loads_as(save_arrays(name, video=COLOR_FRAMES.transpose(axes)), COLOR_FRAMES)
        assert_loads_as(
            save_arrays(name, video=GRAY_FRAMES[..., None].transpose(axes)), GRAY_FRAMES[..., None]
        )
    arrays = {"THW": GRAY_FRAMES, "HWT": np.moveaxis(GRAY_FRAMES, 0, -1)}
    default_layout, other_layout = ("HWT", "THW") if name.endswith(".mat") else ("THW", "HWT")
    assert_loads_as(save_arrays(name, video=arrays[default_layout]), GRAY_FRAMES[..., None])
    with pytest.raises(bench.UsageError, match=r"ambiguous.*--layout"):
        load_all_frames(save_arrays(name, video=arrays[other_layout]))
    assert_loads_as(name, GRAY_FRAMES[..., None], layout=other_layout.lower())


def test_layout_can_be_set_by_flag_override_or_suite(run):
    cube = np.random.default_rng(0).random((16, 16, 16))
    np.save("first.npy", cube)
    np.save("last.npy", np.moveaxis(cube, 0, -1))
    Path("suite.toml").write_text('[videos.custom]\npath = "last.npy"\nlayout = "HWT"\n')
    with pytest.raises(bench.UsageError, match="ambiguous"):
        run(videos="first.npy")
    with pytest.raises(bench.UsageError, match="not THWC"):
        run(videos="first.npy", layout="THWC")
    option_sets = [
        {"videos": "first.npy", "layout": "THW"},
        {"videos": "last.npy", "set": {"last.layout": "HWT"}},
        {"videos": None, "suite": "suite.toml"},
    ]
    assert len({run(**options, debug=True).psnr[0] for options in option_sets}) == 1


@pytest.mark.parametrize("name", FILENAMES)
def test_invalid_array_error_names_the_cause(name):
    with_nan = COLOR_FRAMES / 255
    with_nan[5, 1, 1] = np.nan
    for array, message in (
        (with_nan, "frame 5 contains values that are NaN"),
        (COLOR_FRAMES / 127 - 1, "neither 0 to 1 nor 0 to 255"),
        (COLOR_FRAMES / 200, "neither 0 to 1 nor 0 to 255"),
        (COLOR_FRAMES * 4.0, "--white"),
        (COLOR_FRAMES * 1j, "no real numbers"),
        (np.ones((5, 6, 7, 8)), "at most 4 channels"),
    ):
        with pytest.raises(bench.UsageError, match=message):
            load_all_frames(save_arrays(name, video=array))
    assert_loads_as(save_arrays(name, video=COLOR_FRAMES * 4.0), COLOR_FRAMES, white=1020)
    data = Path(name).read_bytes()
    for damaged in (data[: len(data) // 2], data[:100], b"no array at all " * 40):
        Path(name).write_bytes(damaged)
        with pytest.raises(bench.UsageError, match=r"Cannot read|truncated"):
            load_all_frames(name)


class TouchesFileWhenUnpickled:
    def __reduce__(self):
        return Path("unpickled").touch, ()


@pytest.mark.parametrize("name", FILENAMES[:2])
@pytest.mark.parametrize("shape", [(), (6, 8, 8)])
def test_pickled_objects_are_not_loaded(name, shape):
    with pytest.raises(bench.UsageError, match="pickled Python objects"):
        load_all_frames(save_arrays(name, video=np.full(shape, TouchesFileWhenUnpickled())), variable="video")
    assert not Path("unpickled").exists()


@pytest.mark.parametrize("name", FILENAMES[1:])
def test_several_candidate_arrays_require_variable(name):
    assert_loads_as(save_arrays(name, video=COLOR_FRAMES, rate=np.array([[25.0]])), COLOR_FRAMES)
    with pytest.raises(bench.UsageError, match="--variable"):
        load_all_frames(save_arrays(name, clean=COLOR_FRAMES, dark=COLOR_FRAMES // 2))
    assert_loads_as(name, COLOR_FRAMES // 2, variable="dark")


@pytest.mark.parametrize("name", FILENAMES[1:])
@pytest.mark.parametrize("is_time_last", [True, False])
def test_sci_reproduces_the_stored_snapshots(name, is_time_last):
    masks = np.random.default_rng(0).integers(0, 2, (4, 32, 48))
    snapshots = (GRAY_FRAMES.reshape(3, 4, 32, 48) * masks).sum(1)
    arrays = {
        "orig": GRAY_FRAMES.astype(float),
        "mask": masks,
        "meas": np.concatenate([snapshots, snapshots]),
    }
    save_arrays(
        name, **{key: np.moveaxis(array, 0, -1 if is_time_last else 0) for key, array in arrays.items()}
    )
    clip = bench.load_clip(name)
    assert clip.shape == (12, 1, 32, 48)
    np.testing.assert_allclose(bench.make_problem("sci", clip).y[:, 0] * 255, snapshots, rtol=1e-6)


def test_sci_file_requires_ground_truth_and_matching_masks():
    with pytest.raises(bench.UsageError, match="bench reconstruct"):
        load_all_frames(save_arrays("real.mat", meas=np.ones((8, 8, 2)), mask=np.ones((8, 8, 4))))
    with pytest.raises(bench.UsageError, match="incompatible with masks"):
        load_all_frames(save_arrays("mismatched.mat", orig=np.ones((8, 9, 4)), mask=np.ones((8, 8, 4))))


@pytest.mark.parametrize(("scene", "frame_count"), [("runner8", 8), ("traffic48", 48)])
def test_sci_reproduces_the_published_benchmark_snapshots(data, scene, frame_count):
    path = data / "sci" / f"{scene}_cacti.mat"
    problem = bench.make_problem("sci", path)
    assert problem.operator.shape == (frame_count, 1, 256, 256)
    published = scipy.io.loadmat(path)["meas"][..., : frame_count // 8]
    np.testing.assert_allclose(problem.y[:, 0].permute(1, 2, 0) * 255, published, atol=1e-3)


@pytest.mark.parametrize("name", FILENAMES[2:])
def test_matlab_logical_has_white_level_1(name):
    expected = np.moveaxis(GRAY_FRAMES > 100, 0, -1)
    save_arrays(name, video=expected.astype(np.uint8) if "73" in name else expected)
    if "73" in name:
        with h5py.File(name, "r+") as file:
            file["video"].attrs["MATLAB_class"] = np.bytes_("logical")
    np.testing.assert_array_equal(load_all_frames(name)[:, 0].permute(1, 2, 0), expected)


def test_snapshots_and_masks_are_never_selected_as_frames():
    with pytest.raises(bench.UsageError, match="bench reconstruct"):
        load_all_frames(save_arrays("real.mat", meas_bayer=np.ones((8, 8, 2)), mask=np.ones((8, 8, 4))))


def test_octave_text_file_error_gives_the_save_option():
    Path("clip.mat").write_text("# Created by Octave 10.1.0\n# name: x\n# type: scalar\n1\n")
    with pytest.raises(bench.UsageError, match=r"Octave's text format.*-v7"):
        load_all_frames("clip.mat")
