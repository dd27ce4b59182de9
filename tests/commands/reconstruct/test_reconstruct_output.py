"""The output is validated first, appears atomically, and never destroys existing files."""

from pathlib import Path

import pytest
import torch

import bench
from clips import assert_loads_as, load_all_frames, make_frames, write_image_directory
from reconstruct_helpers import RECORDED_PROBLEMS, SpyMethod, reconstruct


class FailsOnThirdTile(SpyMethod):
    def reconstruct(self, problem):
        return super().reconstruct(problem) / (len(RECORDED_PROBLEMS) < 3)


def test_invalid_output_is_rejected_before_the_method_runs():
    write_image_directory("frames", make_frames(3), "frame{:06}.png")
    write_image_directory("photos", make_frames(1))
    for name in ("old.mp4", "regular_file"):
        Path(name).write_text("existing")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    for output, force, message in (
        ("old.mp4", False, "exists. Specify --force"),
        ("out.avi", False, "give a .mp4 or .npy"),
        ("regular_file", True, "not a directory"),
        ("regular_file/deeper/out.npy", True, "not a directory"),
        ("photos", True, "contains other files"),
        ("./frames/", True, "is the input"),
        ("x" * 300 + ".npy", False, "Cannot write"),
        ("new/" + "x" * 300 + ".npy", False, "Cannot write"),
    ):
        with pytest.raises(bench.UsageError, match=message):
            reconstruct("frames", output, force=force)
        assert not RECORDED_PROBLEMS
    assert before == {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_replaced_directory_has_no_stale_frames():
    reconstruct(make_frames(6), "out")
    with pytest.raises(bench.UsageError, match="exists"):
        reconstruct(make_frames(2), "out")
    assert_loads_as(reconstruct(make_frames(2), "out", force=True), make_frames(2))


@pytest.mark.parametrize("name", ["out.mp4", "out.npy", "out"])
def test_method_failure_preserves_the_existing_output(name):
    old = load_all_frames(reconstruct(make_frames(2), name))
    with pytest.raises(RuntimeError, match="NaN or infinite"):
        reconstruct(make_frames(12), name, method=FailsOnThirdTile, piece="3x99x99", force=True)
    assert torch.equal(load_all_frames(name), old)
    assert not list(Path().rglob(".*"))


def test_concurrently_created_output_and_result_are_both_retained():
    class CreatesOutputFile(SpyMethod):
        def reconstruct(self, problem):
            Path("out.npy").write_text("concurrent")
            return super().reconstruct(problem)

    with pytest.raises(bench.UsageError, match="The result is in"):
        reconstruct(make_frames(2), "out.npy", method=CreatesOutputFile)
    assert Path("out.npy").read_text() == "concurrent"
    assert_loads_as(next(Path().glob("recovered-*.npy")), make_frames(2))
