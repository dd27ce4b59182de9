import gc
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch
from hypothesis import settings

import bench

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Keeps compiled kernels out of the temporary BENCH_CACHE, so that workers and sessions share them."""
    os.environ.setdefault("NUMBA_CACHE_DIR", str(config.rootpath / ".pytest_cache" / "numba"))


def pytest_collection_modifyitems(items):
    # The wheel test is slow. Started last, it would leave the other worker idle.
    items.sort(key=lambda item: item.path.name != "test_packages.py")
    for item in items:
        if item.get_closest_marker("gpu") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="no CUDA device"))


@pytest.fixture(scope="session", autouse=True)
def _use_temporary_cache(tmp_path_factory):
    os.environ["BENCH_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture(autouse=True)
def _freeze_gc_objects():
    """Freezes existing objects, because an in-process cell runs three full garbage collections."""
    gc.collect()
    gc.freeze()


def pytest_unconfigure():
    gc.unfreeze()  # or Triton lists its frozen objects as leaks


@pytest.fixture(scope="session")
def data():
    """The directory of the real clips."""
    if not os.environ.get("BENCH_DATA"):
        pytest.skip("BENCH_DATA is not set")
    return Path(os.environ["BENCH_DATA"])


@pytest.fixture
def run():
    """`bench.run` on a small problem."""

    def run_small_problem(**options):
        defaults = {"methods": "backprojection", "tasks": "inpaint", "videos": "cockatoo", "size": 16}
        return bench.run(**defaults | {"frames": 4, "out": "out", "device": "cpu", "quiet": True} | options)

    return run_small_problem


@pytest.fixture
def cli():
    """Runs the command line in a subprocess."""

    def run_command(*arguments, **options):
        line = [sys.executable, "-m", "bench", *map(str, arguments)]
        return subprocess.run(line, capture_output=True, encoding="utf-8", timeout=300, **options)

    return run_command


@pytest.fixture
def plugin(tmp_path):
    """Writes a plugin file with a method for each keyword, whose value is the body of `reconstruct`."""

    def write_plugin(name="mine.py", header="", **bodies):
        text = "import os, subprocess, sys, time\nfrom pathlib import Path\nimport torch, bench\n"
        text += textwrap.dedent(header) + "\n"
        for method, body in bodies.items():
            text += f"class {method}:\n    def reconstruct(self, problem):\n"
            text += "        x = problem.operator.pinv(problem.y)\n"
            text += textwrap.indent(textwrap.dedent(body), " " * 8) + "\n        return x\n"
        listed = ", ".join(f"'{method}': {method}" for method in bodies)
        (tmp_path / name).write_text(
            f"{text}@bench.hookimpl\ndef bench_methods():\n    return {{{listed}}}\n"
        )
        return tmp_path / name

    return write_plugin


@pytest.fixture
def in_process(monkeypatch):
    """Runs cells in this process, which avoids starting a fork server. Unlike --debug, it stores them."""
    from bench.execution.dispatch import InProcessExecutor

    monkeypatch.setattr("bench.runner.run.LocalExecutor", lambda hardware, *_: InProcessExecutor(hardware))
