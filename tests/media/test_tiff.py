"""TIFF stacks and series."""

import numpy as np
import pytest
import tifffile

import bench
from clips import assert_loads_as, load_all_frames, make_frames


@pytest.mark.parametrize(
    ("frames", "options"),
    [
        (make_frames(5), {"photometric": "rgb"}),
        (
            make_frames(5).astype(np.uint16) * 257,
            {"photometric": "rgb", "bigtiff": True, "compression": "zlib"},
        ),
        (make_frames(5) / 255, {"photometric": "rgb", "metadata": None}),
        (make_frames(5), {"imagej": True}),
        (np.moveaxis(make_frames(5), 3, 1), {"photometric": "rgb", "planarconfig": "separate"}),
    ],
)
def test_tiff_color_stack_is_read(frames, options):
    tifffile.imwrite("stack.tiff", frames, **options)
    assert_loads_as("stack.tiff", make_frames(5))


def test_tiff_gray_stack_is_read_unless_it_has_a_channel_axis():
    gray_frames = make_frames(6)[..., 2]
    tifffile.imwrite("inverse.tif", 255 - gray_frames, photometric="miniswhite")
    tifffile.imwrite("floats.tif", gray_frames.astype(np.float32), imagej=True, metadata={"axes": "TYX"})
    tifffile.imwrite("unnamed.tif", gray_frames, imagej=True)
    for name in ("inverse.tif", "floats.tif", "unnamed.tif"):
        assert_loads_as(name, gray_frames[..., None])
    tifffile.imwrite(
        "channels.tif", gray_frames.reshape(3, 2, 32, 48), imagej=True, metadata={"axes": "TCYX"}
    )
    with pytest.raises(bench.UsageError, match="axes TCYX"):
        load_all_frames("channels.tif")


@pytest.mark.parametrize("is_ome", [True, False])
def test_tiff_with_several_series_requires_a_selection(is_ome):
    series = make_frames(12)[..., 2:].reshape(2, 6, 32, 48, 1)
    with tifffile.TiffWriter("positions.tif", ome=is_ome) as writer:
        for frames in series:
            writer.write(frames[..., 0], metadata={"axes": "TYX"})
    with pytest.raises(bench.UsageError, match=r"2 series \(0: .*; 1: .*--variable"):
        load_all_frames("positions.tif")
    assert_loads_as("positions.tif", series[1], variable="Image1" if is_ome else "1")


def test_tiff_appended_frame_by_frame_is_one_clip():
    for frame in make_frames(5):
        tifffile.imwrite("stack.tif", frame, append=True)
    assert_loads_as("stack.tif", make_frames(5))
