"""The location of Numba's cache and of `cached_file`, including when directories are not writable."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch

import bench
import bench_plugins

KERNEL_SCRIPT = """
import numba
from bench_plugins.methods.common.numba_cache import compile_with_cache

user_directory = numba.config.CACHE_DIR

@compile_with_cache
def add_one(value):
    return value + 1

assert add_one(1) == 2
assert numba.config.CACHE_DIR == user_directory
print(sum(add_one.stats.cache_hits.values()))
"""


@pytest.fixture
def unwritable_directory(tmp_path):
    """A path below a regular file, which even root cannot create."""
    (tmp_path / "file").touch()
    return tmp_path / "file" / "directory"


@pytest.fixture
def temporary_directory(tmp_path, monkeypatch):
    directory = tmp_path / "tmp"
    directory.mkdir()
    monkeypatch.setenv("TMPDIR", str(directory))
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    return directory


@pytest.fixture
def run_script(tmp_path, monkeypatch, unwritable_directory, temporary_directory):
    """Runs a script whose `__pycache__` and home directory are not writable, and returns its output."""
    (tmp_path / "__pycache__").touch()
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    for variable in ("HOME", "XDG_CACHE_HOME", "BENCH_CACHE"):
        monkeypatch.setenv(variable, str(unwritable_directory))

    def run_in_subprocess(source):
        script = tmp_path / "script.py"
        if not script.exists():  # Numba's cache is keyed by the modification time
            script.write_text(source)
        return subprocess.run([sys.executable, script], stdout=subprocess.PIPE, text=True, check=True).stdout

    return run_in_subprocess


@pytest.mark.parametrize(
    ("variables", "expected_directory"),
    [
        ({"BENCH_CACHE": "bench"}, "bench"),
        ({"BENCH_CACHE": "bench", "NUMBA_CACHE_DIR": "user"}, "user"),
        ({"NUMBA_CACHE_DIR": "file/directory"}, "tmp"),
    ],
)
def test_second_process_loads_kernel_from_cache(
    run_script, monkeypatch, tmp_path, variables, expected_directory
):
    for variable, directory in variables.items():
        monkeypatch.setenv(variable, str(tmp_path / directory))
    assert [int(run_script(KERNEL_SCRIPT)) for _ in range(2)] == [0, 1]
    (index_file,) = tmp_path.rglob("*.nbi")
    assert index_file.is_relative_to(tmp_path / expected_directory)


def test_kernel_compiles_without_any_writable_directory(run_script, unwritable_directory, tmp_path):
    header = f"import tempfile\ntempfile.tempdir = {str(unwritable_directory)!r}\n"
    assert int(run_script(header + KERNEL_SCRIPT)) == 0
    assert not list(tmp_path.rglob("*.nbi"))


def test_builtin_kernels_use_bench_cache(run_script, monkeypatch, tmp_path):
    monkeypatch.setenv("BENCH_CACHE", str(tmp_path / "bench"))
    run_script(
        "import bench_plugins.methods.total_variation.kernels\n"
        "import bench_plugins.methods.generative.kernels.winograd"
    )
    assert len(list((tmp_path / "bench" / "numba").iterdir())) == 2  # one for each source directory


def test_kernel_cache_key_covers_own_family_and_common_kernels(tmp_path):
    package = shutil.copytree(Path(bench_plugins.__file__).parent, tmp_path / "bench_plugins")
    script = """if True:
        from bench_plugins.methods.common.kernels import compilation

        compilation.compile_with_cache = lambda function, **options: print(function.__qualname__)
        import bench_plugins.methods.hybrid.kernels.shrinkage
    """

    def get_cache_name_after_edit(relative_path):
        with (package / "methods" / relative_path).open("a") as source_file:
            source_file.write("# edited\n")
        return subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)

    names = [
        get_cache_name_after_edit(relative_path)
        for relative_path in (
            "backprojection.py",
            "generative/kernels/relu.py",
            "hybrid/kernels/block_matching.py",
            "common/kernels/simd.py",
        )
    ]
    assert names[0] == names[1] != names[2] != names[3]


def test_cached_file_falls_back_to_temporary_directory(
    monkeypatch, unwritable_directory, temporary_directory
):
    monkeypatch.setenv("BENCH_CACHE", str(unwritable_directory))
    path = bench.cached_file("key", lambda stream: stream.write(b"first"))
    assert path.is_relative_to(temporary_directory)
    assert bench.cached_file("key", lambda stream: stream.write(b"second")).read_bytes() == b"first"


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_temporary_cache_must_be_private(monkeypatch, unwritable_directory, temporary_directory):
    monkeypatch.setenv("BENCH_CACHE", str(unwritable_directory))
    bench.get_cache_directory("files").parent.chmod(0o777)
    with pytest.raises(PermissionError, match="Set BENCH_CACHE"):
        bench.get_cache_directory("files")


def test_compute_environment_includes_gpu_model(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "version", lambda: 9)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: ["A100", "H100", "A100"][device.index])
    first, second, third = (bench.get_compute_environment(torch.device("cuda", index)) for index in range(3))
    assert first == third != second
