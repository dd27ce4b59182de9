"""Arguments, method selection and the command line of `bench reconstruct`."""

import inspect
import logging
import sys
from pathlib import Path

import numpy as np
import pytest

import bench
from clips import (
    assert_loads_as,
    make_frames,
    write_video,
)
from reconstruct_helpers import (
    make_random_mask,
    reconstruct,
)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sigma": 25}, "25/255"),
        ({"sigma": "nan"}, "sigma must be"),
        ({"fps": "1/0"}, "fps must be"),
        ({"jobs": 0}, "jobs must be"),
        ({"timeout": 0}, "timeout must be"),
        ({"bayer": "rgbg"}, "Unknown Bayer pattern"),
        ({"bayer": "rggb"}, "single-channel mosaic"),
        ({"bayer": "rggb", "color": False}, "cannot be used with --gray"),
        ({"piece": "8x8"}, "piece must be"),
        ({"frames": 9}, "has 4 frames"),
        ({"mask": np.ones((5, 5))}, "Expected a mask of"),
        ({"mask": np.zeros((32, 48))}, "Every pixel"),
        ({"mask": "missing.png"}, "no mask file"),
        ({"mask": make_random_mask(32, 48), "sigma": "auto"}, "cannot be estimated"),
        ({"span": 4}, "need their masks"),
        ({"set": "spy-method.error=0,1"}, "one value"),
        ({"method": "tvl3d"}, "Did you mean"),
    ],
)
def test_invalid_argument_error_names_the_cause(options, message):
    with pytest.raises(bench.UsageError, match=message):
        reconstruct(make_frames(4), "out.npy", **options)
    assert not list(Path().iterdir())


def test_unknown_keyword_raises_type_error():
    with pytest.raises(TypeError, match="unexpected keyword argument 'sigam'"):
        reconstruct(make_frames(4), "out.npy", sigam=1)
    assert not list(Path().iterdir())


def test_docstring_documents_every_parameter():
    for name in inspect.signature(bench.reconstruct).parameters:
        assert f" {name}: " in bench.reconstruct.__doc__


def test_default_method_is_selected_by_is_default(monkeypatch, caplog):
    from bench_plugins.methods.backprojection import Backprojection

    monkeypatch.setattr(Backprojection, "is_default", True, raising=False)
    with caplog.at_level(logging.INFO, "bench"):
        reconstruct(make_frames(2), method=None, quiet=False)
    assert "backprojection on 1 tile" in caplog.text


def test_command_reports_a_crash_and_resumes_with_one_process_per_job(cli, plugin):
    body = """
        with open("pids", "a") as stream:
            print(os.getpid(), file=stream)
        if Path("pids").read_text().count("\\n") == 3:
            os._exit(3)
        x = 1 - x
    """
    clip = write_video("clip.mkv", make_frames())
    arguments = ("reconstruct", clip, "--plugin", plugin(invert=body), "--method", "invert", "-o", "out.npy")
    arguments += ("--device", "cpu", "--threads", 1, "--piece", "2x32x48")
    failed = cli(*arguments)
    assert failed.returncode == 1
    assert "invert failed on tile 3: The process exited with status 3" in failed.stderr
    assert "Traceback" not in failed.stderr
    assert not Path("out.npy").exists()
    assert len(set(Path("pids").read_text().split()[:3])) == 1

    Path("pids").write_text("\n" * 3)
    completed = cli(*arguments, "--jobs", 2)
    assert (completed.returncode, completed.stdout) == (0, ""), completed.stderr
    assert completed.stderr.count("from a checkpoint") == 2
    assert len(set(Path("pids").read_text().split())) == 2
    assert_loads_as("out.npy", 255 - make_frames())
    assert not list(Path().glob(".*"))


def test_timeout_stops_the_method(plugin):
    with pytest.raises(RuntimeError, match=r"hang failed on tile 1: Timed out after 0\.1 s"):
        reconstruct(
            make_frames(2), method="hang", plugins=plugin(hang="time.sleep(600)"), timeout=0.1, debug=False
        )


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no catchable SIGTERM")
def test_sigterm_leaves_no_partial_output(cli, plugin):
    plugin_path = plugin(stop="os.kill(os.getpid(), 15)")
    clip = write_video("clip.mkv", make_frames(2))
    completed = cli(
        "reconstruct", clip, "--plugin", plugin_path, "--method", "stop", "--debug", "--output", "out.npy"
    )
    assert completed.returncode == 130, completed.stderr
    assert not [*Path().glob(".*"), *Path().glob("out*")]
