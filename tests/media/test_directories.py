"""Directories of frames: which files form the sequence, and in what order."""

from pathlib import Path

import pytest

import bench
from clips import assert_loads_as, load_all_frames, make_frames, write_image_directory


@pytest.mark.parametrize(
    ("extra_filename", "message"),
    [("cover.jpg", "not named like"), ("mask1.png", "not named like"), ("frame01.jpg", "same number")],
)
def test_directory_with_an_unrelated_image_is_rejected(extra_filename, message):
    write_image_directory(write_image_directory("frames", make_frames(4)), make_frames(1), extra_filename)
    with pytest.raises(bench.UsageError, match=message):
        load_all_frames("frames")


def test_directory_with_a_missing_frame_warns(caplog):
    Path(write_image_directory("frames", make_frames(6)), "frame3.png").unlink()
    assert len(load_all_frames("frames")) == 5
    assert "jump from frame2.png to frame4.png" in caplog.text


@pytest.mark.parametrize(
    "names",
    [
        ["seq1_000", "seq1_001", "seq2_000", "seq2_001"],
        ["seq1_0", "seq1_10", "seq1_20", "seq2_10"],
        ["t1_c1", "t1_c2", "t2_c1", "t2_c2"],
        ["120000_1", "120000_2", "153000_1", "153000_2"],
    ],
)
def test_directory_with_several_sequences_is_rejected(names):
    for name, frame in zip(names, make_frames(4), strict=True):
        write_image_directory("frames", [frame], f"{name}.png")
    with pytest.raises(bench.UsageError, match="several sequences"):
        load_all_frames("frames")


@pytest.mark.parametrize(
    "names",
    [
        ["cam1_0", "cam1_1", "cam1_2", "cam1_3"],
        ["t0.0", "t0.5", "t1.0", "t1.5"],
        ["120000_000", "120000_500", "120001_000", "120001_500"],
        ["frame0_exposure5", "frame1_exposure5", "frame2_exposure9", "frame3_exposure5"],
    ],
)
def test_directory_with_several_numbers_per_name_can_be_one_sequence(names):
    for name, frame in zip(names, make_frames(4), strict=True):
        write_image_directory("frames", [frame], f"{name}.png")
    assert_loads_as("frames", make_frames(4))


def test_directory_of_clips_names_its_subdirectories():
    write_image_directory("set8/tractor", make_frames(2))
    with pytest.raises(bench.UsageError, match=r"separate clip.*tractor"):
        load_all_frames("set8")
