"""Still and animated images: bit depth, palettes, alpha and orientation."""

from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

import bench
from clips import assert_loads_as, load_all_frames, make_frames, write_image_directory

UINT16_FRAMES = np.random.default_rng(0).integers(0, 65536, (2, 6, 9, 4), np.uint16)


def write_ppm(path, frame):
    path.write_bytes(b"P%d 9 6 65535\n" % (6 if frame.ndim == 3 else 5) + frame.astype(">u2").tobytes())


WRITERS = {
    "0.png": lambda path, frame: path.write_bytes(imagecodecs.png_encode(np.ascontiguousarray(frame))),
    "0.tif": lambda path, frame: tifffile.imwrite(path, frame, compression="lzw", byteorder=">"),
    "0.ppm": write_ppm,
    "0.pnm": write_ppm,
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("channels", [1, 3])
def test_16_bit_images_keep_every_bit(name, channels):
    WRITERS[name](Path(name), UINT16_FRAMES[0, ..., :channels].squeeze())
    np.testing.assert_allclose(
        load_all_frames(".")[0].permute(1, 2, 0), UINT16_FRAMES[0, ..., :channels] / 65535, atol=1e-7
    )


@pytest.mark.parametrize("channels", [1, 3])
def test_16_bit_png_with_alpha_keeps_every_bit(channels):
    WRITERS["0.png"](
        Path("0.png"), np.dstack([UINT16_FRAMES[0, ..., :channels], np.full((6, 9), 65535, np.uint16)])
    )
    np.testing.assert_allclose(
        load_all_frames(".")[0].permute(1, 2, 0), UINT16_FRAMES[0, ..., :channels] / 65535, atol=1e-7
    )


def test_12_bit_data_in_16_bit_images_requires_white():
    directory = write_image_directory("camera", UINT16_FRAMES[..., 0] >> 4)
    with pytest.raises(bench.UsageError, match="--white 4095"):
        load_all_frames(directory)
    np.testing.assert_allclose(
        load_all_frames(directory, white=4095)[:, 0], (UINT16_FRAMES[..., 0] >> 4) / 4095, atol=2e-7
    )


@pytest.mark.parametrize("suffix", ["png", "tif", "bmp", "gif"])
def test_palette_is_applied(suffix):
    image = Image.fromarray(make_frames()[0]).quantize(64)
    image.save(f"0.{suffix}")
    assert_loads_as(".", np.array(image.convert("RGB"))[None])


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_alpha_is_dropped_unless_the_background_matters(suffix):
    def save_with_alpha(colors, alpha):
        Image.fromarray(np.dstack([colors, np.broadcast_to(alpha, (32, 48))]).astype(np.uint8)).save(
            f"0.{suffix}"
        )

    colors, is_opaque = make_frames()[0], np.tri(32, 48, dtype=np.uint8)
    for alpha in (255, 0):
        save_with_alpha(colors, alpha)
        assert_loads_as(".", colors[None])
    save_with_alpha(colors * is_opaque[..., None], 255 * is_opaque)
    assert_loads_as(".", (colors * is_opaque[..., None])[None])
    save_with_alpha(colors, colors[..., 0])
    with pytest.raises(bench.UsageError, match=r"transparent.*--background"):
        load_all_frames(".")
    assert_loads_as(".", colors[None], background="ignore")
    for name in ("black", "white"):
        composite = Image.alpha_composite(Image.new("RGBA", (48, 32), name), Image.open(f"0.{suffix}"))
        assert_loads_as(".", np.array(composite)[None, ..., :3], 0.51, background=name)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = Image.fromarray(make_frames()[0])
    for name in ("0.png", "1.JPG", "2.tif"):
        stored.save(name, exif=exif, **({"quality": 98, "subsampling": 0} if "JPG" in name else {}))
    assert_loads_as(".", np.stack([ImageOps.exif_transpose(Image.open("0.png"))] * 3), 4)


@pytest.mark.parametrize("name", ["clip.gif", "clip.tif", "clip.png", "clip.webp"])
def test_animation_is_read_whole_or_rejected_if_truncated(name):
    gray_frames = make_frames(5)[..., 2] + np.eye(32, 48, dtype=np.uint8)
    first, *rest = map(Image.fromarray, gray_frames)
    first.save(name, save_all=True, append_images=rest, lossless=True)
    assert_loads_as(name, gray_frames[..., None])
    first.save("a.png")  # a directory of animations alone would be a data set
    with pytest.raises(bench.UsageError, match="contains 5 frames where one image is expected"):
        load_all_frames(".")
    data = Path(name).read_bytes()
    for fraction in (0.3, 0.5, 0.7, 0.8):
        Path(name).write_bytes(data[: int(fraction * len(data))])
        with pytest.raises(bench.UsageError, match=r"truncated|Cannot read"):
            load_all_frames(name)


def test_read_images_accepts_mixed_formats():
    write_image_directory("set/a", UINT16_FRAMES[:1, ..., 0] >> 6)
    write_image_directory("set/b", (UINT16_FRAMES[:1] >> 8).astype(np.uint8))
    actual = bench.read_images(Path("set"), (6, 9), 3).permute(0, 2, 3, 1)
    np.testing.assert_allclose(actual[0, ..., 1], (UINT16_FRAMES[0, ..., 0] >> 6) / 65535, atol=1e-6)
    np.testing.assert_allclose(
        actual[1], (UINT16_FRAMES[0, ..., :3] >> 8) / 255 * (UINT16_FRAMES[0, ..., 3:] >> 8) / 255, atol=1e-6
    )
