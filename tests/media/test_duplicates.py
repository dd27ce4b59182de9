"""Spare frames exclude repeats of the test window."""

import numpy as np
import pytest
import torch

import bench
from clips import write_video

CODECS = [
    ("libx264", {"crf": "23"}),
    ("libx264", {"crf": "33"}),
    ("mpeg4", {}),
    ("libvpx-vp9", {"crf": "35"}),
]


def encode_sequence(name, indices, codec="libx264", options=CODECS[0][1]):
    """Encode the frames of the bundled clip `name` in the order `indices`."""
    frames = bench.load_clip(name, frames="all", color=True).frames[list(indices)]
    frames = (frames * 255).round().byte().permute(0, 2, 3, 1).contiguous().numpy()

    def configure_stream(stream):
        stream.codec_context.options = options | {"cpu-used": "8"}

    return write_video("clip.mkv", frames, codec, "yuv420p", configure_stream)


def get_spare_indices(path, start, frame_count):
    """Return the indices of the video's frames that equal a spare frame."""
    frames = bench.load_clip(path, frames="all", color=True).frames
    spare = bench.load_clip(path, start=start, frames=frame_count, color=True, spare=True).spare
    return [index for index, frame in enumerate(frames) if any(torch.equal(frame, other) for other in spare)]


@pytest.mark.parametrize(("codec", "options"), CODECS)
@pytest.mark.parametrize("name", ["cockatoo", "bunny", "rotating-mnist"])
@pytest.mark.parametrize(("period", "length"), [(16, 32), (7, 40), (24, 60)])
def test_lossy_loop_has_no_test_frame_among_the_spare_frames(name, period, length, codec, options):
    indices = np.arange(length) % period
    path = encode_sequence(name, indices, codec, options)
    for start, frame_count in ((0, 16), (11, 4)):
        test_indices = set(indices[start : start + frame_count])
        spare_indices = set(indices[get_spare_indices(path, start, frame_count)])
        assert not spare_indices & test_indices
        assert len(spare_indices) >= period - len(test_indices) - 1


@pytest.mark.parametrize("name", ["cockatoo", "bunny", "rotating-mnist"])
@pytest.mark.parametrize(
    "indices",
    [
        [*range(16), *range(8)],
        [*range(24), *range(23, -1, -1)],
        [*range(50), *range(16), *range(50, 80)],
        [*range(40), *range(4, 12), *range(40, 60)],
    ],
    ids=["partial-loop", "reversed", "replay", "partial-replay"],
)
def test_lossy_replay_is_excluded_from_the_spare_frames(name, indices):
    spare_indices = {indices[index] for index in get_spare_indices(encode_sequence(name, indices), 0, 16)}
    assert spare_indices == set(indices) - set(range(16))


@pytest.mark.parametrize("name", ["cockatoo", "bunny", "rotating-mnist"])
def test_bundled_clip_keeps_its_spare_frames(name):
    total_count = len(bench.load_clip(name, frames="all").frames)
    for frame_count in (1, 4, 16):
        assert len(bench.load_clip(name, frames=frame_count, spare=True).spare) == total_count - frame_count


@pytest.mark.parametrize(("start", "frame_count"), [(0, 32), (200, 16)])
def test_periodic_motion_from_a_static_camera_keeps_its_spare_frames(data, start, frame_count):
    for path in (data / "kth").glob("*.avi"):
        assert len(bench.load_clip(path, start=start, frames=frame_count, spare=True).spare) == 256
