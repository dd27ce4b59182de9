"""A clip that exceeds the size limits is rejected from its header, before memory is allocated for it."""

import json
import struct
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path

import av
import h5py
import numpy as np
import pytest
import scipy.io
import tifffile
from PIL import Image

from clips import make_frames, write_image_directory, write_video

OVERSIZED_SIDE = 50_000
MEMORY_LIMITED_SCRIPT = """
import json, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
import bench
for function, path, options in json.loads(sys.argv[1]):
    try:
        getattr(bench, function)(path, **options)
        print("accepted")
    except bench.UsageError as error:
        print(error)
"""


def write_oversized_images():
    """Write small files whose headers declare square frames of OVERSIZED_SIDE pixels."""
    Image.new("L", (8, 8)).save("huge.png")
    data = bytearray(Path("huge.png").read_bytes())
    struct.pack_into(">II", data, 16, OVERSIZED_SIDE, OVERSIZED_SIDE)
    struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
    Path("huge.png").write_bytes(data)
    tifffile.imwrite("huge.tif", shape=(OVERSIZED_SIDE, OVERSIZED_SIDE), dtype="u1")  # a sparse file
    Path("huge.y4m").write_bytes(b"YUV4MPEG2 W%d H%d F25:1 Cmono\nFRAME\n" % (OVERSIZED_SIDE, OVERSIZED_SIDE))
    return ["huge.png", "huge.tif", "huge.y4m"]


def write_oversized_arrays():
    np.lib.format.open_memmap("huge.npy", "w+", "u1", (2, OVERSIZED_SIDE, OVERSIZED_SIDE))  # a sparse file
    with zipfile.ZipFile("huge.npz", "w") as archive, Path("huge.npy").open("rb") as stream:
        archive.writestr("video.npy", stream.read(200))
    with h5py.File("huge73.mat", "w") as file:
        file.create_dataset("video", (2, OVERSIZED_SIDE, OVERSIZED_SIDE), "u1", chunks=True)
    scipy.io.savemat("huge.mat", {"video": np.zeros((7, 7, 2), "u1")})
    data = Path("huge.mat").read_bytes()
    Path("huge.mat").write_bytes(
        data.replace(struct.pack("<2i", 7, 7), struct.pack("<2i", OVERSIZED_SIDE, OVERSIZED_SIDE))
    )
    return ["huge.npy", "huge.npz", "huge73.mat", "huge.mat"]


def write_long_video():
    """Write a video of 2,000 packets that would decode to 1.6 billion values."""
    write_video("one.mkv", make_frames(1, 512, 512))
    with av.open("one.mkv") as source, av.open("long.mkv", "w") as destination:
        stream, data = destination.add_stream_from_template(source.streams[0]), bytes(next(source.demux()))
        for index in range(2000):
            packet = av.Packet(data if index == 0 else data[:9])
            packet.stream, packet.pts, packet.dts, packet.time_base = (
                stream,
                index,
                index,
                source.streams[0].time_base,
            )
            destination.mux(packet)
    return "long.mkv"


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_DATA covers mmap only on Linux")
def test_oversized_clips_are_rejected_within_2_gb_of_memory():
    files = [*write_oversized_images(), *write_oversized_arrays()]
    np.lib.format.open_memmap("long.npy", "w+", "u1", (5000, 512, 512))
    small_clip, whole_clip = (
        str(write_image_directory("small", make_frames(2))),
        {"size": "native", "frames": "all"},
    )
    requests = [
        *(("load_clip", name, {"frames": 1}) for name in files),
        *(("reconstruct", name, {"method": "backprojection"}) for name in files),
        *(("load_clip", name, whole_clip) for name in (write_long_video(), "long.npy")),
        ("load_clip", small_clip, {"size": OVERSIZED_SIDE}),
        ("load_clip", small_clip, {"size": 8000, "frames": 10}),
        ("load_clip", "cockatoo", {"size": 8000, "frames": "all"}),
    ]
    completed = subprocess.run(
        [sys.executable, "-c", MEMORY_LIMITED_SCRIPT, json.dumps(requests)],
        capture_output=True,
        text=True,
        check=False,
    )
    assert completed.returncode == 0, completed.stderr
    for request, message in zip(requests, completed.stdout.splitlines(), strict=True):
        assert "too large; the limit is" in message, request


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_DATA covers mmap only on Linux")
def test_out_of_memory_while_loading_is_a_usage_error():
    requests = [("load_clip", "bunny", {"size": 3000})]
    completed = subprocess.run(
        [sys.executable, "-c", MEMORY_LIMITED_SCRIPT, json.dumps(requests)],
        capture_output=True,
        text=True,
        check=True,
    )
    assert completed.stdout.startswith("Out of memory while loading the video 'bunny'. Use a smaller --size")
