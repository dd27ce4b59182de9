from functools import cache
from pathlib import Path

import av
import h5py
import numpy as np
import pytest
import scipy.io
from PIL import Image

import bench
from bench.media.read_options import LAYOUTS


@cache
def make_case(task="inpaint", color=True, frames=4):
    """Returns a problem, and an estimate with overshoot that is about 30 dB from its truth."""
    clip = bench.load_clip("cockatoo", size=16, frames=frames, color=color)
    noise = 0.03 * np.random.default_rng(0).standard_normal(clip.shape, np.float32)
    estimate = clip.frames.numpy() + noise
    estimate[0, 0, 0, :2] = -0.2, 1.2
    return bench.make_problem(task, clip), estimate


def read_array(array, problem, **options):
    np.save("estimate.npy", array)
    return bench.read_estimate("estimate.npy", problem, **options).frames.numpy()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_is_inferred_and_nothing_is_clipped(layout):
    problem, estimate = make_case(color="C" in layout, frames=4 if "T" in layout else 1)
    np.testing.assert_array_equal(read_array(np.einsum(f"TCHW->{layout}", estimate), problem), estimate)


def test_cubic_array_requires_a_layout_that_fits_the_measurements():
    problem, estimate = make_case(color=False, frames=16)
    array = estimate[:, 0].transpose(1, 2, 0)
    with pytest.raises(bench.UsageError, match=r"ambiguous. Specify --layout THW or HWT"):
        read_array(array, problem)
    with pytest.raises(bench.UsageError, match="frames and rows and columns exchanged"):
        read_array(array, problem, layout="THW")
    for layout in ("HWT", "HWCT"):
        np.testing.assert_array_equal(read_array(array, problem, layout=layout), estimate)


@pytest.mark.parametrize("task", ["inpaint", "cs", "denoise", "sci[span=2,bayer=rggb]"])
@pytest.mark.parametrize(
    ("convert", "message"),
    [
        (lambda x: x.swapaxes(2, 3), "rows and columns exchanged"),
        (lambda x: 255 * x[:, :, ::-1], "rows in reverse order"),
        (lambda x: 2 * x - 1, r"range \[-1, 1\]"),
        (lambda x: (4095 * x.clip(0, 1)).astype(np.uint16), "white level near 4.*not 65535"),
        (lambda x: 100 * x, "--white"),
        (lambda x: x / 255, "--white"),
        (lambda x: x * np.nan, "NaN"),
    ],
)
def test_wrong_orientation_or_scale_is_rejected(task, convert, message):
    problem, estimate = make_case(task)
    with pytest.raises(bench.UsageError, match=message):
        read_array(convert(estimate), problem)


def test_bgr_order_is_rejected():
    clip = bench.load_clip("bunny", size=16, frames=2)
    with pytest.raises(bench.UsageError, match="channels in reverse order"):
        read_array(clip.frames.numpy()[:, ::-1], bench.make_problem("inpaint", clip))


@pytest.mark.parametrize("task", ["inpaint", "cs", "denoise[snr=0]", "superres", "flutter"])
def test_white_level_is_inferred_or_given_and_poor_estimates_are_accepted(task):
    problem, estimate = make_case(task)
    np.testing.assert_allclose(read_array(255 * estimate, problem), estimate, atol=1e-6)
    np.testing.assert_allclose(read_array(4095 * estimate, problem, white=4095), estimate, atol=1e-6)
    with pytest.raises(bench.UsageError, match=r"white level near .*not 255"):
        read_array(estimate, problem, white=255)
    for poor_estimate in (problem.operator.pinv(problem.y).numpy(), 0 * estimate):
        np.testing.assert_array_equal(read_array(poor_estimate, problem), poor_estimate)


def test_images_videos_and_hdf5_are_read_and_their_frames_counted():
    problem, estimate = make_case(color=False)
    pixels = (255 * estimate[:, 0].clip(0, 1)).round().astype(np.uint8)
    Path("frames").mkdir()
    with av.open("clip.mkv", "w") as container, h5py.File("clip.h5", "w") as file:
        file["result/frames"] = pixels
        stream = container.add_stream("ffv1", width=16, height=16, pix_fmt="bgr0")
        for index, frame in enumerate(pixels):
            image = Image.fromarray(frame).convert("RGB")
            image.save(f"frames/{index}.png")
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())
    for path in ("frames", "clip.mkv", "clip.h5"):
        np.testing.assert_allclose(bench.read_estimate(path, problem).frames[:, 0], pixels / 255, atol=1e-6)
    Path("frames/3.png").unlink()
    with pytest.raises(bench.UsageError, match=r"'frames' has 3 frame\(s\), but the problem has 4 gray"):
        bench.read_estimate("frames", problem)


def test_saved_workspace_never_yields_the_truth_the_mask_or_the_measurements():
    problem, estimate = make_case(color=False)
    y = problem.y.numpy().transpose(2, 3, 1, 0)
    workspace = {"orig": estimate + 0.01, "mask": problem.operator.mask.numpy(), "y": y}
    scipy.io.savemat("all.mat", workspace)
    with pytest.raises(bench.UsageError, match="Name it 'estimate', or select it with --variable"):
        bench.read_estimate("all.mat", problem)
    scipy.io.savemat("all.mat", workspace | {"x": estimate, "seconds": 2})
    result = bench.read_estimate("all.mat", problem)
    np.testing.assert_array_equal(result.frames, estimate)
    assert result.extras == {"reported_seconds": 2}
    with pytest.raises(bench.UsageError, match=r"'y' in 'all.mat' differs from the measurements"):
        bench.read_estimate("all.mat", make_case("inpaint[rate=0.3]", color=False)[0])
