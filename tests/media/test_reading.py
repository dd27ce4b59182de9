"""Loading a clip: the window, resizing, gray conversion, labels and errors."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import bench
from clips import convert_to_tensor, load_all_frames, make_frames, write_image_directory, write_video


def test_lossless_video_and_image_directory_load_exactly():
    directory = write_image_directory("frames", make_frames())
    for metadata_filename in (".DS_Store", "._frame1.png", "Thumbs.db"):
        Path(directory, metadata_filename).write_bytes(b"junk")
    for path in (write_video("clip.mkv", make_frames()), directory):
        torch.testing.assert_close(load_all_frames(path), convert_to_tensor(make_frames()))
        torch.testing.assert_close(
            load_all_frames(path, start=9, frames=2), convert_to_tensor(make_frames()[9:11])
        )


def test_size_resizes_the_largest_center_crop_with_antialiasing():
    noise = np.random.default_rng(0).integers(0, 256, (1, 40, 90, 3), np.uint8)
    expected = Image.fromarray(noise[0, :, 15:75]).resize((15, 10), Image.Resampling.BILINEAR)
    actual = load_all_frames(write_image_directory("noise", noise), size="10x15")
    torch.testing.assert_close(actual, convert_to_tensor(np.array(expected)[None]), atol=1.1 / 255, rtol=0)


def test_gray_is_bt601_luma_and_is_detected_in_color_formats():
    luma = np.stack([Image.fromarray(frame).convert("L") for frame in make_frames()])
    actual = load_all_frames(write_image_directory("color", make_frames()), color=False)
    torch.testing.assert_close(actual, convert_to_tensor(luma[..., None]), atol=0.51 / 255, rtol=0)
    path = write_video("gray.mkv", luma[..., None].repeat(3, -1))
    assert load_all_frames(path).shape[1] == 1
    assert load_all_frames(path, color=True).shape[1] == 3


def test_paths_with_commas_or_equal_names_get_distinct_labels(run):
    write_image_directory("a, b/clip [1]", make_frames())
    write_image_directory("ç/clip [1]", make_frames()[::-1])
    shutil.copytree("ç/clip [1]", "bunny")
    rows = run(videos="a, b/clip [1], ç/clip [1],bunny[],./bunny", debug=True)
    assert rows.video[:3].tolist() == ["a, b/clip [1]", "ç/clip [1]", "bunny"]
    assert rows.video.nunique() == 4
    with pytest.raises(bench.UsageError, match="both a video's name and a directory"):
        run(videos="bunny")
    assert rows.psnr[1] == rows.psnr[3] != rows.psnr[2]


def test_invalid_clip_error_names_the_cause(run):
    Path("empty.mp4").touch()
    Path("notes.txt").write_text("no video here\n" * 500)
    Path("no_images").mkdir()
    write_image_directory("constant", np.full((4, 8, 8), 7, np.uint8))
    write_image_directory("blue", np.full((4, 50, 70, 3), (20, 90, 201), np.uint8))
    write_image_directory("short", make_frames(3))
    write_image_directory("mixed", [*make_frames(3), make_frames(1, 20, 20)[0]])
    for name in ("t0.5.png", "t0.25.png"):
        write_image_directory("times", make_frames(1), name)
    for path, message in {
        "times": "decimal point",
        "empty.mp4": "Cannot read",
        "notes.txt": "contains no video",
        "no_images": "contains no images",
        "constant": "same value",
        "blue": "same value",
        "short": "has 3 frames, too few for 4",
        "mixed": "frame3.png is 20x20 but frame0.png is 32x48",
        "missing.mp4": "There is no file",
    }.items():
        with pytest.raises(bench.UsageError, match=message):
            run(videos=path)


def test_bundled_clips_are_small_and_have_spare_frames():
    import bench_plugins

    assert (
        sum(path.stat().st_size for path in Path(bench_plugins.__file__).parent.rglob("*.npz")) <= 3_000_000
    )
    for name, channels in (("rotating-mnist", 1), ("cockatoo", 3), ("bunny", 3)):
        clip = bench.load_clip(name, spare=True)
        assert clip.shape == (32, channels, 64, 64)
        assert len(clip.spare) >= 58
    digit_frames = load_all_frames("rotating-mnist")
    torch.testing.assert_close(
        digit_frames[45], digit_frames[0].rot90(1, (1, 2)), atol=1 / 255, rtol=0
    )  # 2° per frame


def test_error_outside_the_window_drops_only_spare_frames():
    directory = write_image_directory("frames", [*make_frames(6), make_frames(1, 9, 9)[0]])
    assert len(bench.load_clip(directory, frames=4, spare=True).spare) == 2


def test_default_size_never_upscales():
    small = write_image_directory("small", make_frames())
    for video in (small, "small+small"):
        clip = bench.load_clip(video, frames=2)
        assert (clip.shape[2:], clip.source_size) == ((32, 32), None)
    assert bench.load_clip(small, frames=2, size=64).source_size == (32, 48)
    assert bench.load_clip(write_image_directory("large", make_frames(2, 80, 90)), frames=2).shape[2:] == (
        64,
        64,
    )
