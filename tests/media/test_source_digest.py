"""`Clip.source_digest` and `Clip.source_size`."""

import numpy as np
import pytest

import bench
from clips import convert_to_tensor, make_frames, save_arrays, write_image_directory, write_video

FRAMES = make_frames()
WHOLE_CLIP = {"size": "native", "frames": "all"}


def load_digest(video, **options):
    return bench.load_clip(video, **WHOLE_CLIP | options).source_digest


def test_digest_is_independent_of_container_size_and_color():
    expected = bench.Clip(convert_to_tensor(FRAMES)).get_source_digest()
    for video in (
        bench.Clip(convert_to_tensor(FRAMES)),
        write_video("clip.mkv", FRAMES),
        write_image_directory("frames", FRAMES),
        save_arrays("unit.npy", video=FRAMES / 255),
        save_arrays("levels.mat", video=FRAMES.astype(float)),
        save_arrays("uint16.npz", video=FRAMES.astype(np.uint16) * 257),
    ):
        assert load_digest(video) == load_digest(video, size=16, color=False) == expected


def test_digest_of_gray_frames_is_independent_of_channel_count():
    gray = FRAMES[..., :1]
    assert load_digest(convert_to_tensor(gray)) == load_digest(write_video("gray.mkv", gray.repeat(3, -1)))


def test_digest_differs_by_window_and_by_a_single_pixel():
    windows = [{"frames": 4}, {"frames": 5}, {"frames": 4, "start": 1}]
    digests = [load_digest("bunny", **window) for window in windows]
    for column in range(3):
        frames = np.zeros((2, 1, 300, 300), np.uint8)
        frames[1, 0, 7, column] = 255
        digests.append(load_digest(frames))
    assert len(set(digests)) == len(digests)


def test_loaded_clip_keeps_its_metadata():
    upscaled = bench.load_clip("bunny", size=96, frames=4, color=False)
    reloaded = bench.load_clip(upscaled)
    assert (reloaded.source_digest, reloaded.source_size) == (upscaled.source_digest, (64, 64))
    assert load_digest(upscaled, frames=2) not in (upscaled.source_digest, load_digest(upscaled, start=2))
    assert load_digest(bench.load_clip("bunny"), frames=2) == load_digest("bunny", frames=2)


def test_concatenated_videos_combine_their_metadata():
    small, large = (bench.load_clip("bunny+cockatoo", size=size, frames=2) for size in (32, 96))
    assert small.source_digest == large.source_digest != load_digest("cockatoo+bunny", frames=2)
    assert (small.source_size, large.source_size) == (None, (64, 64))


@pytest.mark.parametrize(
    ("size", "expected"), [("native", None), (32, None), ("16x48", None), (33, (32, 48)), ("8x49", (32, 48))]
)
def test_source_size_is_set_only_when_upscaled(size, expected):
    assert (
        bench.load_clip(write_image_directory("frames", FRAMES), size=size, frames=2).source_size == expected
    )
