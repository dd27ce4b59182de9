"""Each output format preserves the input's properties, or is rejected."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from PIL import Image, ImageCms

import bench
from bench.media.metadata import apply_filter, read_metadata
from clips import (
    assert_loads_as,
    convert_to_tensor,
    load_all_frames,
    make_frames,
    write_image_directory,
    write_video,
)
from helpers import compute_psnr
from reconstruct_helpers import RECORDED_PROBLEMS, reconstruct


@pytest.mark.parametrize("size", [(32, 48), (33, 47)])
def test_format_preserves_pixels_size_and_frame_rate(size):
    frames = make_frames(5, *size)
    write_video("clip.mkv", frames)
    for name, tolerance in (("a/b/out.npy", 0.001), ("pngs", 0.001), ("100% [x]:.MP4", 7)):
        assert reconstruct("clip.mkv", name) == Path(name).absolute()
        assert_loads_as(name, frames, tolerance)
    assert np.load("a/b/out.npy").shape == (5, 3, *size)
    assert abs(float((load_all_frames(name) - convert_to_tensor(frames)).mean())) < 0.3 / 255
    for options, rate in (({}, 10), ({"fps": "30000/1001"}, Fraction(30000, 1001))):
        with av.open(str(reconstruct("clip.mkv", "out.mp4", force=True, **options))) as video:
            assert video.streams.video[0].average_rate == rate
    assert not list(Path().rglob(".*"))


@pytest.mark.parametrize("name", ["clip.gif", "clip.png", "clip.webp"])
def test_animation_duration_is_preserved(name):
    first, *rest = map(Image.fromarray, make_frames(4))
    first.save(name, save_all=True, append_images=rest, duration=[380, 40, 40, 40])
    with av.open(str(reconstruct(name, "out.mp4", sigma=0))) as video:
        assert video.streams.video[0].average_rate == 8


def test_bit_depth_and_pixel_aspect_ratio_are_preserved():
    uint16_frames = np.random.default_rng(0).integers(0, 65536, (2, 8, 8), np.uint16)
    assert torch.equal(
        load_all_frames(reconstruct(write_image_directory("uint16", uint16_frames), "out", sigma=0)),
        load_all_frames("uint16"),
    )

    def set_wide_pixels(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    write_video("wide.mp4", make_frames(2), "libx264", "yuv444p", set_wide_pixels)
    assert (
        load_all_frames(reconstruct("wide.mp4", "out.mp4")).shape
        == load_all_frames("wide.mp4").shape
        == (2, 3, 32, 96)
    )


@pytest.mark.parametrize(("white", "expected"), [(255, "yuv444p"), (1023, "yuv444p10le")])
@pytest.mark.parametrize("dtype", [np.uint16, np.int32, float])
def test_bit_depth_follows_white(dtype, white, expected):
    frames = (make_frames(2, 33, 47) / 255 * white).round().astype(dtype)
    with av.open(str(reconstruct(frames, "out.mp4", white=white, sigma=0))) as video:
        assert video.streams.video[0].codec_context.pix_fmt == expected
    assert_loads_as("out.mp4", make_frames(2, 33, 47), 7)


@pytest.mark.parametrize(("transfer", "primaries"), [(18, 9), (16, 9), (1, 12)])
def test_color_tags_are_kept_or_rejected(transfer, primaries, caplog):
    def set_tags(stream):
        codec = stream.codec_context
        codec.colorspace, codec.color_primaries, codec.color_trc = 9, primaries, transfer

    path = write_video("hdr.mp4", make_frames(4), "libx264", "yuv420p10le", set_tags)
    for output, tolerance in (("out.mp4", 0.03), ("pngs", 1e-4)):
        result = reconstruct(path, output, sigma=0)
        assert read_metadata(result, 0, 1)[:2] == (primaries, transfer)
        torch.testing.assert_close(load_all_frames(result), load_all_frames(path), atol=tolerance, rtol=0)
    with av.open("out.mp4") as video:
        codec = video.streams.video[0].codec_context
        assert (codec.pix_fmt, codec.colorspace) == ("yuv420p10le", 9 if primaries == 9 else 1)
    for source in (path, "pngs"):
        with pytest.raises(bench.UsageError, match=r"wide-gamut.*write .*PNG files"):
            reconstruct(source, "out.npy", sigma=0)
        assert not RECORDED_PROBLEMS
    reconstruct(path, sigma=0)
    assert "not converted" in caplog.text


def test_icc_profile_is_kept_or_rejected():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"temp").replace(b"gXYZ", b"rXYZ").replace(b"temp", b"gXYZ")
    for name, profile in (("srgb.jpg", srgb), ("custom.jpg", swapped)):
        Image.fromarray(make_frames(1)[0]).save(name, icc_profile=profile)
    reconstruct("srgb.jpg", "srgb.mp4", sigma=0)
    with pytest.raises(bench.UsageError, match=r"ICC profile.*write PNG files"):
        reconstruct("custom.jpg", "out.mp4", sigma=0)
    with Image.open(reconstruct("custom.jpg", "pngs", sigma=0) / "frame000000.png") as image:
        assert image.info["icc_profile"] == swapped


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv422p"])
@pytest.mark.parametrize("field_order", ["tff", "bff"])
def test_field_order_is_kept_or_rejected(field_order, pixel_format):
    frames = make_frames(4)
    frames[:, ::2] //= 2
    with av.open("fields.mp4", "w") as container:
        stream = container.add_stream("libx264", 25, {"flags": "+ildct+ilme"})
        codec = stream.codec_context
        codec.height, codec.width, codec.pix_fmt = 32, 48, pixel_format
        for array in frames:
            frame = av.VideoFrame.from_ndarray(array, "rgb24").reformat(format=pixel_format)
            container.mux(stream.encode(*apply_filter(frame, "setfield", field_order)))
        container.mux(stream.encode())
    result = reconstruct("fields.mp4", "out.mp4", sigma=0)
    assert read_metadata(result, 0, 4).field_order == field_order
    assert compute_psnr(load_all_frames("fields.mp4"), load_all_frames(result)) > 40
    with av.open("out.mp4") as video:
        assert (video.streams.video[0].average_rate, video.streams.video[0].frames) == (25, 4)
    for output in ("pngs", "out.npy"):
        with pytest.raises(bench.UsageError, match=r"interlacing.*write an MP4 file.*deinterlace"):
            reconstruct("fields.mp4", output, sigma=0)
        assert not RECORDED_PROBLEMS


def test_16_bit_video_is_kept_or_rejected():
    path = write_video("gray16.mkv", make_frames(2), "ffv1", "gray16le")
    result = reconstruct(path, "pngs", sigma=0)
    with Image.open(result / "frame000000.png") as image:
        assert image.mode == "I;16"
    assert torch.equal(load_all_frames(result), load_all_frames(path))
    with pytest.raises(bench.UsageError, match=r"16-bit depth.*write PNG files.*NumPy"):
        reconstruct(path, "out.mp4", sigma=0)


def test_dropped_hdr_side_data_warns(caplog):
    def set_light_level(stream):
        stream.codec_context.options = {"x264-params": "cll=1000,400"}
        stream.codec_context.color_trc = 16

    reconstruct(write_video("pq.mp4", make_frames(2), "libx264", "yuv420p10le", set_light_level), "out.mp4")
    assert "HDR metadata of 'pq.mp4' are not copied" in caplog.text
