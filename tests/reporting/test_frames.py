"""Tests the frame figures and the MP4 file."""

import tracemalloc
from pathlib import Path

import av
import numpy as np
import pytest

import bench
from bench.reporting.figures.crops import Crop, find_default_crop, parse_crops
from bench.reporting.figures.frames import draw_frames, make_blocks
from bench.reporting.figures.scenes import find_scenes
from bench.reporting.figures.video import save_video
from bench.reporting.metric_columns import PSNR
from synthetic import SPECIAL_LABELS, make_grid, write_results


def make_scenes(methods, shape, videos="v"):
    write_results(
        "out", make_grid(lambda *key: 20, methods, videos=videos, seeds=[0]), shape, store_arrays=True
    )
    return find_scenes(bench.load("out").cells, PSNR, in_table_order=True)


def replace_array(row, name, array):
    np.save(Path("out", row.record.arrays[name]), array.astype(np.float32))


def test_figure_has_a_frame_a_crop_and_an_error_map_in_each_column():
    (scene,) = make_scenes("ab", (4, 3, 16, 24))
    figure = draw_frames(make_blocks(scene, [2], Crop(left=17, top=3, side=6)), {"a": "A", "b": "B"})
    *_, first_frame, _, _, frame, crop, error = figure.axes[0].images
    expected = (bench.load("out").estimate("b")[2] * 255).round().transpose(1, 2, 0)
    assert np.array_equal(frame.get_array(), expected)
    assert np.array_equal(crop.get_array(), expected[3:9, 17:23])
    assert np.allclose(error.get_array(), 255 * 0.1 / scene.error_scale, atol=1)  # 20 dB is an error of 0.1
    assert frame.get_extent()[:2] == crop.get_extent()[:2] == error.get_extent()[:2]
    assert first_frame.get_extent()[2:] == frame.get_extent()[2:]


def test_default_crop_is_where_the_methods_differ_despite_one_poor_method():
    (scene,) = make_scenes("abc", (1, 1, 30, 45))
    first = np.full((1, 1, 30, 45), 0.5)
    second, poor = first.copy(), first + np.linspace(-0.4, -0.2, 45)
    second[..., 4:14, 30:40] += 0.02
    for row, estimate in zip(scene.rows, (first, second, poor), strict=True):
        replace_array(row, "estimate", estimate)
    assert find_default_crop(scene, [0]) == Crop(left=30, top=4, side=10)


def test_default_crop_of_one_method_is_the_most_detailed_region():
    (scene,) = make_scenes("a", (2, 1, 30, 45))
    truth = np.zeros((2, 1, 30, 45))
    truth[..., 5:14, 31:40] = np.indices((9, 9)).sum(0) % 2 == 0
    replace_array(scene.rows[0], "truth", truth)
    assert find_default_crop(scene, [0, 1]) == Crop(left=30, top=4, side=10)


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        ((1, 2, 3), {"v": (1, 2, 3), "w[size=8]": (1, 2, 3)}),
        (["w[size=8]=4,5,6", "1,2,3"], {"v": (1, 2, 3), "w[size=8]": (4, 5, 6)}),
        ({"V": (1, 2, 3)}, {"v": (1, 2, 3)}),
    ],
)
def test_each_video_can_have_its_own_crop(option, expected):
    assert parse_crops(option, ["v", "w[size=8]"], str) == expected


def test_video_shows_each_clip_in_sync_with_its_colors():
    (scene,) = make_scenes([SPECIAL_LABELS[4]], (10, 3, 8, 8))
    colors = np.linspace([0.1, 0.9, 0.2], [0.9, 0.1, 0.6], 10)
    clips = {"truth": colors, "measurements": colors / 2, "estimate": 1 - colors}
    for name, clip in clips.items():
        replace_array(scene.rows[0], name, np.broadcast_to(clip[..., None, None], (10, 3, 8, 8)))
    with av.open(save_video("out", output="new/v.mp4")) as container:
        frames = np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])
    frame_count, height, width, _ = frames.shape
    assert frame_count == 20
    for index, clip in enumerate(clips.values()):
        tile_centers = frames[:, 2 * height // 3, (2 * index + 1) * width // 6]
        assert np.abs(tile_centers - 255 * np.tile(clip, (2, 1))).max() < 5
    assert frames[0, : height // 6].max() > 200  # the captions


def test_video_is_not_written_for_invalid_input():
    write_results("records", make_grid(lambda *key: 20))
    (scene,) = make_scenes("a", (2, 1, 8, 8))
    Path("out", scene.rows[0].record.arrays["estimate"]).write_bytes(b"damaged")
    for directory, output, message in (
        ("out", "v.avi", "ends in .mp4"),
        ("records", "v.mp4", "not stored"),
        ("out", "v.mp4", "damaged"),
    ):
        with pytest.raises(bench.UsageError, match=message):
            save_video(directory, output=output)
    assert sorted(path.name for path in Path().iterdir()) == ["out", "records"]


def test_figure_reads_only_the_frames_that_it_shows():
    shape = 256, 1, 64, 64
    (scene,) = make_scenes("ab", shape)
    draw_frames(make_blocks(scene, None, None), {"a": "a"})  # fills matplotlib's caches
    tracemalloc.start()
    draw_frames(make_blocks(scene, None, None), {"a": "a", "b": "b"})
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 4 * np.prod(shape)
