"""Synthetic clips, and helpers that write them in each supported file format."""

from pathlib import Path

import av
import h5py
import numpy as np
import scipy.io
import torch
from PIL import Image

import bench


def make_frames(frame_count=12, height=32, width=48):
    """Return smooth color gradients whose blue channel increases with time, as uint8 (T, H, W, 3)."""
    t, y, x = np.meshgrid(
        np.arange(frame_count), np.linspace(0, 1, height), np.linspace(0, 1, width), indexing="ij"
    )
    return np.stack([40 + 170 * x, 200 - 150 * y, 30 + 12 * t], -1).round().astype(np.uint8)


def convert_to_tensor(array):
    """Convert uint8 (T, H, W, C) to a float tensor (T, C, H, W) in [0, 1]."""
    return torch.from_numpy(array.copy()).permute(0, 3, 1, 2) / 255


def write_video(
    path,
    frames,
    codec="ffv1",
    pixel_format="bgr0",
    configure_stream=lambda stream: None,
    muxer_options=None,
    **reformat_options,
):
    with av.open(f"file:{path}", "w", options=muxer_options) as container:
        # x264's output is not deterministic unless its macroblock tree is disabled.
        options = {"libx264": {"crf": "4", "mbtree": "0"}, "libvpx-vp9": {"crf": "4"}}
        stream = container.add_stream(codec, 10, options.get(codec))
        context = stream.codec_context
        context.height, context.width, context.pix_fmt = *frames.shape[1:3], pixel_format
        configure_stream(stream)
        for frame in frames:
            converted = av.VideoFrame.from_ndarray(frame, "rgb24").reformat(
                format=pixel_format, **reformat_options
            )
            container.mux(stream.encode(converted))
        container.mux(stream.encode())
    return path


def write_image_directory(path, frames, name_template="frame{}.png"):
    Path(path).mkdir(parents=True, exist_ok=True)
    for index, frame in enumerate(frames):
        Image.fromarray(frame).save(Path(path, name_template.format(index)))
    return path


def save_arrays(name, **arrays):
    """Save by suffix. `*73.mat` is MATLAB v7.3: HDF5 after a header, with the axes reversed."""
    if name.endswith("73.mat"):
        with h5py.File(name, "w", userblock_size=512) as file:
            file.update({key: array.T for key, array in arrays.items()})
        with Path(name).open("r+b") as file:
            file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    elif name.endswith(".mat"):
        scipy.io.savemat(name, arrays)
    elif name.endswith(".npz"):
        np.savez_compressed(name, **arrays)
    else:
        np.save(name, *arrays.values())
    return name


def load_all_frames(path, **options):
    return bench.load_clip(path, **{"size": "native", "frames": "all"} | options).frames


def assert_loads_as(path, expected, tolerance=0.001, **options):
    """Assert that `path` loads as the uint8 frames `expected` (T, H, W, C), to within `tolerance` / 255."""
    torch.testing.assert_close(
        load_all_frames(path, **options), convert_to_tensor(expected), atol=tolerance / 255, rtol=0
    )
