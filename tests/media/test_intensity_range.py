"""The white level of stored data, and the files that `--white` applies to."""

import av
import imagecodecs
import numpy as np
import pytest
import torch

import bench
from clips import load_all_frames, make_frames, save_arrays, write_image_directory, write_video

UNIT_FRAMES = np.linspace(0, 1, 4 * 16 * 24).reshape(4, 16, 24)


def write_gray16_video(path, frames):
    with av.open(path, "w") as container:
        stream = container.add_stream("ffv1", 10)
        context = stream.codec_context
        context.height, context.width, context.pix_fmt = *frames.shape[1:], "gray16le"
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray16le")))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize(("white", "black"), [(4095, 0), (4095, 64), (8191, 0), (16383, 0), (16383, 1024)])
def test_unused_high_bits_require_white(white, black):
    stored = (UNIT_FRAMES * white + black).astype(np.uint16)
    for path in (
        save_arrays("clip.npy", video=stored),
        write_image_directory("frames", stored),
        write_gray16_video("clip.mkv", stored),
    ):
        with pytest.raises(bench.UsageError, match=f"--white {white + black} or --white 65535"):
            load_all_frames(path)
        for level in (white + black, 65535):
            np.testing.assert_allclose(load_all_frames(path, white=level)[:, 0], stored / level, atol=1e-6)


def test_white_does_not_darken_files_with_another_scale(caplog):
    for path in (
        write_video("clip.mp4", make_frames(), "libx264", "yuv420p"),
        write_video("10bit.mkv", make_frames(), "ffv1", "yuv420p10le"),
        write_image_directory("frames", make_frames()),
        save_arrays("bytes.npy", video=make_frames()),
        save_arrays("floats.npy", video=UNIT_FRAMES),
    ):
        caplog.clear()
        assert torch.equal(load_all_frames(path, white=4095), load_all_frames(path))
        assert "--white 4095 is not applied" in caplog.text
    assert torch.equal(load_all_frames("clip.mp4", white=200), load_all_frames("clip.mp4"))


@pytest.mark.parametrize("channel_count", [1, 3])
@pytest.mark.parametrize("frame_count", [1, 3])
@pytest.mark.parametrize(("suffix", "bit_depth"), [("png", 16), ("avif", 10), ("avif", 12)])
def test_high_bit_depth_images_keep_every_bit(tmp_path, suffix, bit_depth, frame_count, channel_count):
    stored = np.random.default_rng(0).integers(
        0, 2**bit_depth, (frame_count, 8, 12, channel_count), np.uint16
    )
    if suffix == "png":
        encoded = imagecodecs.apng_encode(stored)
    else:
        encoded = imagecodecs.avif_encode(stored, level=100, bitspersample=bit_depth)
    (tmp_path / f"clip.{suffix}").write_bytes(encoded)
    loaded = load_all_frames(f"clip.{suffix}").permute(0, 2, 3, 1)
    np.testing.assert_allclose(loaded, stored / (2**bit_depth - 1), atol=1e-7)
    (tmp_path / f"clip.{suffix}").write_bytes(encoded[:-60])
    with pytest.raises(bench.UsageError):
        load_all_frames(f"clip.{suffix}")


def test_signed_data_error_does_not_suggest_white():
    for options in ({}, {"white": 1}):
        with pytest.raises(bench.UsageError, match="rescale the array") as raised:
            load_all_frames(save_arrays("signed.npy", video=2 * UNIT_FRAMES - 1), **options)
        assert "--white" not in str(raised.value)
