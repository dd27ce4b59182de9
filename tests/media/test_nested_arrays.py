"""Datasets in HDF5 files, and fields of MATLAB structs."""

import h5py
import numpy as np
import pytest

import bench
from clips import assert_loads_as, load_all_frames, make_frames, save_arrays
from reconstruct_helpers import RECORDED_PROBLEMS, reconstruct

FRAMES = make_frames()
MATLAB_FRAMES = np.moveaxis(FRAMES, 0, -1)
STRUCT_FILENAMES = ["struct.mat", "struct73.mat"]


def save_structs(name, **variables):
    """Saves each dictionary in `variables` as a scalar struct, or as a group in an .h5 file."""

    def write_group(group, fields):
        for key, value in fields.items():
            if isinstance(value, dict):
                write_group(group.create_group(key), value)
                group[key].attrs["MATLAB_class"] = np.bytes_("struct")
            else:
                group[key] = np.transpose(value) if name.endswith(".mat") else value

    if name == "struct.mat":
        return save_arrays(name, **variables)
    with h5py.File(name, "w") as file:
        write_group(file, variables)
    return name


def test_hdf5_dataset_is_read_in_its_stored_axis_order():
    assert_loads_as(save_structs("clip.h5", camera={"frames": FRAMES, "rate": 25}, title="clip"), FRAMES)
    save_structs("clips.HDF5", first={"frames": FRAMES}, second={"frames": FRAMES // 2})
    with pytest.raises(bench.UsageError, match=r"first/frames \(12, 32, 48, 3\), second/frames.*--variable"):
        load_all_frames("clips.HDF5")
    for variable in ("second/frames", "/second/frames"):
        assert_loads_as("clips.HDF5", FRAMES // 2, variable=variable)


def test_hdf5_data_in_other_files_is_not_read():
    save_structs("other.h5", frames=FRAMES)
    FRAMES.tofile("frames.bin")
    with h5py.File("clip.h5", "w") as file:
        file["link"] = h5py.ExternalLink("other.h5", "frames")
        file.create_dataset("external", FRAMES.shape, FRAMES.dtype, external="frames.bin")
    with pytest.raises(bench.UsageError, match="no numeric array"):
        load_all_frames("clip.h5")


def test_damaged_or_misnamed_hdf5_file_is_rejected():
    FRAMES.tofile("damaged.h5")
    with pytest.raises(bench.UsageError, match="Cannot read"):
        load_all_frames("damaged.h5")
    with pytest.raises(bench.UsageError, match=r"suffix \.h5"):
        load_all_frames(save_structs("clip.dat", frames=FRAMES))


@pytest.mark.parametrize("name", STRUCT_FILENAMES)
def test_struct_field_is_selected_automatically_or_by_name(name):
    fields = {"video": {"frames": MATLAB_FRAMES.astype(float)}, "rate": 25.0}
    assert_loads_as(save_structs(name, data=fields), FRAMES)
    save_structs(name, data=fields, dark=MATLAB_FRAMES // 2)
    assert_loads_as(name, FRAMES // 2)
    assert_loads_as(name, FRAMES, variable="data.video.frames")
    with pytest.raises(bench.UsageError, match=r"no array 'data'.*data\.video\.frames \(32, 48, 3, 12\)"):
        load_all_frames(name, variable="data")


@pytest.mark.parametrize("name", [*STRUCT_FILENAMES, "scene.h5"])
def test_snapshot_scene_is_read_from_a_struct_or_group(name):
    frames, masks = MATLAB_FRAMES[:, :, 0, :4], np.random.default_rng(0).integers(0, 2, (32, 48, 4))
    snapshot = (frames * masks).sum(-1).astype(float)
    save_structs(name, scene={"orig": frames, "mask": masks, "meas": snapshot})
    np.testing.assert_allclose(255 * bench.make_problem("sci", name).y[0, 0], snapshot, rtol=1e-5)
    reconstruct(name)
    np.testing.assert_allclose(255 * RECORDED_PROBLEMS[0].y[0, 0], snapshot, rtol=1e-5)


def test_complex_struct_field_is_rejected():
    with pytest.raises(bench.UsageError, match="no real numbers"):
        load_all_frames(save_arrays("struct.mat", data={"frames": MATLAB_FRAMES * (1 + 1j)}))


def test_cell_or_struct_array_error_gives_a_conversion_command():
    movie = np.array([(frame,) for frame in FRAMES], [("cdata", object)])
    with h5py.File("movie73.mat", "w") as file:
        references = [file.create_dataset(f"#refs#/{index}", data=FRAMES[index].T).ref for index in (0, 1)]
        file.create_dataset("movie/cdata", data=references, dtype=h5py.ref_dtype)
        file["movie"].attrs["MATLAB_class"] = np.bytes_("struct")
    for path, message in (
        (save_arrays("movie.mat", movie=movie), r"struct array.*cat\(4, movie\.FIELD\)"),
        ("movie73.mat", r"struct array.*cat\(4, movie\.FIELD\)"),
        (save_arrays("cell.mat", data=np.array([FRAMES[0], "text"], object)), "cell array"),
    ):
        with pytest.raises(bench.UsageError, match=message):
            load_all_frames(path)


@pytest.mark.parametrize("name", ["arrays.npz", "arrays.h5"])
def test_decimal_point_in_a_name_is_not_a_separator(name):
    save = save_arrays if name.endswith(".npz") else save_structs
    save(name, **{"gt_0.5": FRAMES, "gt_1": FRAMES})
    with pytest.raises(bench.UsageError, match="Select the frames with --variable"):
        load_all_frames(name)
    save(name, **{"gt_0.5": FRAMES})
    with pytest.raises(bench.UsageError, match="never selected automatically"):
        reconstruct(name)


@pytest.mark.parametrize(("other_arrays", "expected_mean"), [({}, 0.5), ({"noisy": FRAMES}, 1)])
def test_mask_of_another_group_applies_unless_that_group_has_measurements(other_arrays, expected_mean):
    mask = np.indices(FRAMES.shape[1:3]).sum(0) % 2 == 0
    save_structs("groups.h5", first={"noisy": FRAMES}, second={"mask": mask, **other_arrays})
    reconstruct("groups.h5", variable="first/noisy", sigma=0)
    assert RECORDED_PROBLEMS[0].operator.mask.mean() == expected_mean
