"""Raw .yuv files."""

from pathlib import Path

import numpy as np
import pytest
import torch

import bench
from clips import load_all_frames
from reconstruct_helpers import reconstruct


def write_yuv(name, width, height, chroma_steps=(2, 2), bit_depth=8):
    """Writes 3 random limited-range frames, and returns their RGB values by the formulas of BT.601."""
    rng, (row_step, column_step), scale = np.random.default_rng(0), chroma_steps, 2 ** (bit_depth - 8)
    luma = rng.integers(16 * scale, 236 * scale, (3, height, width))
    chroma = rng.integers(100 * scale, 156 * scale, (3, 2, -(-height // row_step), -(-width // column_step)))
    samples = np.hstack([luma.reshape(3, -1), chroma.reshape(3, -1)])
    samples.astype("u1" if bit_depth == 8 else "<u2").tofile(name)
    y = (luma / scale - 16) / 219
    chroma = chroma.repeat(row_step, 2).repeat(column_step, 3)[..., :height, :width]
    cb, cr = (chroma.swapaxes(0, 1) / scale - 128) / 224
    return np.stack([y + 1.402 * cr, y - 0.344136 * cb - 0.714136 * cr, y + 1.772 * cb], 1).clip(0, 1)


@pytest.mark.parametrize(
    ("name", "stored_format", "options"),
    [
        ("foreman_qcif.yuv", (176, 144), {}),
        ("clip_21x13.YUV", (21, 13), {}),
        ("clip_444x10_50.yuv", (444, 10), {}),
        ("clip_20x12_422_10bit.yuv", (20, 12, (1, 2), 10), {}),
        ("clip_20x12_yuv444p12le.yuv", (20, 12, (1, 1), 12), {}),
        ("clip_20x12_yuv411p.yuv", (20, 12, (1, 4)), {}),
        ("clip.yuv", (128, 96), {"yuv_size": "SQCIF"}),
        ("clip_cif.yuv", (20, 12, (1, 1)), {"yuv_size": "20x12", "yuv_format": "yuv444p"}),
    ],
)
def test_frames_match_bt601(name, stored_format, options):
    expected = write_yuv(name, *stored_format)
    np.testing.assert_allclose(load_all_frames(name, start=1, **options), expected[1:], atol=1e-5)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("pacific.yuv", {}, "no frame size.*--yuv-size"),
        ("clip_qcif_20x12.yuv", {}, "several frame sizes.*--yuv-size"),
        ("clip.yuv", {"yuv_size": "20"}, "--yuv-size must be WIDTHxHEIGHT"),
        ("clip_20x14.yuv", {}, "1,080 bytes, which is not a whole number.*420 bytes each"),
        ("clip_20x12_nv12.yuv", {}, "'nv12' is not supported"),
        ("clip_20x12.yuv", {"yuv_format": "yuv420p11le"}, "--yuv-format takes"),
        ("clip_20x12_gray.yuv", {}, "--yuv-format gray or yuv420p"),
        ("clip_10x12_10bit.yuv", {}, "exceeds the 10 bits of yuv420p10le.*--yuv-format"),
        ("clip_99999x12.yuv", {}, "too large"),
    ],
)
def test_invalid_size_or_format_error_names_the_flag(name, options, message):
    write_yuv(name, 20, 12)
    with pytest.raises(bench.UsageError, match=message):
        load_all_frames(name, **options)


def test_run_and_reconstruct_take_the_size(run):
    expected = write_yuv("clip.yuv", 20, 12)
    assert (
        run(videos="clip.yuv", yuv_size="20x12", size="native", frames=3, debug=True)["shape"][0]
        == "3x3x12x20"
    )
    np.testing.assert_allclose(reconstruct("clip.yuv", yuv_size="20x12", sigma=0.1), expected, atol=1e-5)


def test_foreman_equals_the_same_samples_in_a_y4m_file(data):
    path = data / "clips" / "foreman_qcif.yuv"
    frames = np.fromfile(path, np.uint8).reshape(64, -1)
    content = b"".join(b"FRAME\n" + frame.tobytes() for frame in frames)
    Path("foreman.y4m").write_bytes(b"YUV4MPEG2 W176 H144 F30:1 C420\n" + content)
    assert torch.equal(load_all_frames(path, start=60), load_all_frames("foreman.y4m", start=60))
