"""Video files: containers, pixel formats, color conversion and orientation."""

import struct
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image
from skimage.color import ycbcr2rgb

import bench
from clips import assert_loads_as, load_all_frames, make_frames, write_video

CONTAINERS = {
    "clip.mp4": ("libx264", "yuv420p"),
    "clip.MOV": ("prores_ks", "yuv422p10le"),
    "clip.avi": ("mjpeg", "yuvj444p"),
    "clip.mkv": ("ffv1", "gbrp12le"),
    "clip.webm": ("libvpx-vp9", "yuv420p"),
    "clip.ts": ("libx264", "yuv420p"),
    "clip.y4m": ("rawvideo", "yuv420p"),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_container_is_read_whole_or_rejected_if_truncated(name):
    muxer_options = {"movflags": "faststart"} if name[-3:] in ("mp4", "MOV") else None
    reformat_options = {"dst_color_range": "JPEG"} if name == "clip.avi" else {}
    path = Path(
        write_video(name, make_frames(), *CONTAINERS[name], muxer_options=muxer_options, **reformat_options)
    )
    assert_loads_as(path, make_frames(), 14)
    assert_loads_as(path, make_frames()[7:9], 14, start=7, frames=2)
    data = path.read_bytes()
    # Truncation between transport stream packets is undetectable, and an odd length avoids that case.
    for byte_count in (len(data) * 9 // 10 | 1, len(data) // 2 | 1, 40, 0):
        path.write_bytes(data[:byte_count])
        with pytest.raises(bench.UsageError, match=r"truncated|Cannot read|contains no video"):
            load_all_frames(path, frames=2)


@pytest.mark.parametrize(("name", "other_packet_sizes"), [("clip.ts", (192, 204)), ("clip.m2ts", (188, 204))])
def test_transport_stream_truncation_uses_the_detected_packet_size(name, other_packet_sizes):
    path = Path(write_video(name, make_frames(), "libx264", "yuv420p"))
    assert_loads_as(path, make_frames(), 14)
    data = path.read_bytes()
    for packet_size in other_packet_sizes:
        path.write_bytes(data[: 41 * packet_size])
        with pytest.raises(bench.UsageError, match="truncated"):
            load_all_frames(path, frames=2)


@pytest.mark.parametrize("matrix", ["ITU601", "ITU709"])
@pytest.mark.parametrize("color_range", ["MPEG", "JPEG"])
@pytest.mark.parametrize("pixel_format", ["yuv444p", "yuv444p10le"])
def test_color_matrix_and_range_follow_the_tags(matrix, color_range, pixel_format):
    def set_color_tags(stream):
        stream.codec_context.colorspace = {"ITU601": 6, "ITU709": 1}[matrix]
        stream.codec_context.color_range = {"MPEG": 1, "JPEG": 2}[color_range]

    path = write_video(
        "clip.mkv",
        make_frames(),
        "ffv1",
        pixel_format,
        set_color_tags,
        dst_colorspace=matrix,
        dst_color_range=color_range,
    )
    assert_loads_as(path, make_frames(), 2.5)  # the error of FFmpeg's RGB-to-YUV conversion


def test_yuv_to_rgb_conversion_is_unbiased():
    planes = np.random.default_rng(0).integers(90, 170, (3, 6, 8), np.uint8)
    Path("clip.y4m").write_bytes(b"YUV4MPEG2 W8 H6 F25:1 C444\nFRAME\n" + planes.tobytes())
    expected = ycbcr2rgb(planes.astype(float), channel_axis=0)
    np.testing.assert_allclose(load_all_frames("clip.y4m")[0], expected, atol=2e-5)


@pytest.mark.parametrize(("color_range", "black", "white"), [("LIMITED", 64, 940), ("FULL", 0, 1023)])
def test_10_bit_video_keeps_every_bit(color_range, black, white):
    luma = np.arange(black, white + 1)
    planes = np.stack([luma, *np.full((2, len(luma)), 512)]).astype("<u2")
    header = f"YUV4MPEG2 W{len(luma)} H1 F25:1 C444p10 XCOLORRANGE={color_range}\nFRAME\n"
    Path("clip.y4m").write_bytes(header.encode() + planes.tobytes())
    np.testing.assert_allclose(load_all_frames("clip.y4m").flatten(), np.linspace(0, 1, len(luma)), atol=1e-6)


def test_untagged_hd_video_warns_about_its_color_matrix(caplog):
    frames = make_frames(1, 720, 960)
    path = write_video("clip.y4m", frames, "rawvideo", "yuv444p", dst_colorspace="ITU709")
    assert_loads_as(path, frames, 1.7, matrix="BT709")
    assert not caplog.text
    load_all_frames(path)
    assert "no color matrix" in caplog.text


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format"),
    [
        *(("clip.avi", "rawvideo", pixel_format) for pixel_format in ("bgr24", "yuyv422", "nv12", "yuv411p")),
        *(
            ("clip.mkv", "ffv1", pixel_format)
            for pixel_format in ("yuv420p", "yuv420p10le", "yuva420p", "bgra", "gbrap16le")
        ),
        *(("clip.mov", "png", pixel_format) for pixel_format in ("rgb24", "rgb48be")),
    ],
)
def test_pixel_formats_are_read_at_an_odd_size(name, codec, pixel_format):
    frames = make_frames(3, 65, 132 if codec == "rawvideo" else 131)
    assert_loads_as(write_video(name, frames, codec, pixel_format), frames, 6)


@pytest.mark.parametrize("pixel_format", ["gray", "gray16le", "yuv420p"])
def test_gray_video_has_one_channel(pixel_format):
    gray_frames = make_frames()[..., :1]
    assert_loads_as(
        write_video("clip.mkv", gray_frames.repeat(3, -1), "ffv1", pixel_format), gray_frames, 1.1
    )


def test_gray_detection_ignores_chroma_noise_but_not_a_small_colored_object():
    planes = np.stack([make_frames()[0, ..., 0], *np.full((2, 32, 48), 128, np.uint8)])
    for chroma_offset, channels in ((1, 1), (20, 3)):
        planes[1, :2, :2] = 128 + chroma_offset
        Path("clip.y4m").write_bytes(b"YUV4MPEG2 W48 H32 F25:1 C444\nFRAME\n" + planes.tobytes())
        assert load_all_frames("clip.y4m", size=8).shape[1] == channels


@pytest.mark.parametrize(
    ("matrix", "transform"),
    [
        ((0, 1, -1, 0), lambda frames: np.rot90(frames, -1, (1, 2))),
        ((0, -1, 1, 0), lambda frames: np.rot90(frames, 1, (1, 2))),
        ((-1, 0, 0, -1), lambda frames: frames[:, ::-1, ::-1]),
        ((-1, 0, 0, 1), lambda frames: frames[:, :, ::-1]),
        ((0, 1, 1, 0), lambda frames: frames.swapaxes(1, 2)),
    ],
)
def test_display_matrix_is_applied(matrix, transform):
    data = bytearray(Path(write_video("phone.mov", make_frames(), "png", "rgb24")).read_bytes())
    a, b, c, d = (value << 16 for value in matrix)
    struct.pack_into(">5i", data, data.index(b"tkhd") + 44, a, b, 0, c, d)
    Path("phone.mov").write_bytes(data)
    assert_loads_as("phone.mov", transform(make_frames()))


def test_non_square_pixels_are_resampled():
    def set_wide_pixels(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    wide = make_frames(2, 32, 96)
    squeezed = np.stack([Image.fromarray(frame).resize((48, 32)) for frame in wide])
    path = write_video("anamorphic.mp4", squeezed, "libx264", "yuv444p", set_wide_pixels)
    assert_loads_as(path, wide, 5)
    assert_loads_as(path, wide[:, :, 32:64], 5, size=32)


def test_audio_stream_before_the_video_is_ignored():
    with av.open("audio.mkv", "w") as container:
        audio = container.add_stream("pcm_s16le", 8000, layout="mono")
        video = container.add_stream("ffv1", 10, height=32, width=48, pix_fmt="bgr0")
        for index, frame in enumerate(make_frames()):
            samples = av.AudioFrame.from_ndarray(np.zeros((1, 800), np.int16), "s16", "mono")
            samples.sample_rate, samples.pts = 8000, 800 * index
            container.mux([*audio.encode(samples), *video.encode(av.VideoFrame.from_ndarray(frame))])
    assert_loads_as("audio.mkv", make_frames())


@pytest.mark.parametrize("declared_count", [3, 2_000_000_000])
def test_frame_count_in_the_header_is_ignored(declared_count):
    data = bytearray(Path(write_video("clip.avi", make_frames())).read_bytes())
    struct.pack_into("<I", data, data.index(b"avih") + 24, declared_count)
    struct.pack_into("<I", data, data.index(b"strh") + 40, declared_count)
    Path("clip.avi").write_bytes(data)
    assert_loads_as("clip.avi", make_frames())
    with pytest.raises(bench.UsageError, match="has 12 frames, too few for 13"):
        load_all_frames("clip.avi", frames=13)


def test_frames_after_the_window_are_not_decoded():
    path = Path(write_video("clip.mov", make_frames(), "png", "rgb24"))
    before, _, after = path.read_bytes().rpartition(b"IHDR")
    path.write_bytes(before + b"????" + after)
    assert_loads_as(path, make_frames()[:4], frames=4)
    with pytest.raises(bench.UsageError, match=r"Cannot read|damaged"):
        load_all_frames(path)


@pytest.mark.parametrize("name", ["a b,[1].mkv", "видео 動画.mkv", "http:clip%03d.mkv"])
def test_special_characters_in_a_filename_are_literal(name):
    assert_loads_as(write_video(name, make_frames()), make_frames())


def test_kth_video_is_detected_as_gray(data):
    assert bench.load_clip(data / "kth" / "person01_handwaving_d1_uncomp.avi").shape == (32, 1, 64, 64)


@pytest.mark.parametrize("movflags", ["faststart", "frag_keyframe+empty_moov"])
def test_mp4_truncated_after_the_window_is_rejected(movflags):
    noise = np.random.default_rng(0).integers(0, 256, (12, 32, 48, 3), np.uint8)
    path = Path(write_video("clip.mp4", noise, "libx264", "yuv420p", muxer_options={"movflags": movflags}))
    assert len(load_all_frames(path)) == 12
    path.write_bytes(path.read_bytes()[:-1000])
    with pytest.raises(bench.UsageError, match="truncated"):
        load_all_frames(path, frames=1)


def test_fragmented_mp4_truncated_inside_a_fragment_header_is_rejected():
    options = {"movflags": "frag_every_frame+empty_moov"}
    path = Path(write_video("clip.mp4", make_frames(), "libx264", "yuv420p", muxer_options=options))
    data = path.read_bytes()
    path.write_bytes(data[: data.rindex(b"moof") + 12])
    with pytest.raises(bench.UsageError, match=r"truncated|Cannot read"):
        load_all_frames(path, frames=1)
