"""Kills, full disks, read-only directories and corrupt files lose no finished cell and show no traceback."""

import errno
import json
import os
import resource
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest

import bench
from bench.execution.sandbox import Sandbox
from bench.runner.run import Run, RunOptions

pytestmark = pytest.mark.usefixtures("in_process")
SMALL_OPTIONS = {
    "methods": "backprojection",
    "tasks": "inpaint",
    "videos": "cockatoo",
    "size": 16,
    "frames": 4,
}


def test_killed_and_concurrent_runs_match_an_uninterrupted_run():
    process = subprocess.run(
        [sys.executable, Path(__file__).with_name("kill_runs.py")], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert 10 < int(process.stdout) < 100, "some cells, but not all, must finish between the kills"
    reference, killed, shared = map(bench.load, ("reference", "killed", "shared"))
    assert len(list(Path().glob("killed/cells/*.json"))) == 100, "no finished cell may run twice"
    for results, count in ((killed, 100), (shared, 40)):
        rows = results.rows.sort_values("seed", ignore_index=True)
        assert rows[["seed", "psnr", "ssim"]].equals(reference.rows[["seed", "psnr", "ssim"]][:count])
        for seed in range(count):
            assert np.array_equal(results.estimate(seed=seed), reference.estimate(seed=seed))
            assert np.array_equal(results.measurements(seed=seed), reference.measurements(seed=seed))


@contextmanager
def limit_file_size(size):
    """Makes writes fail beyond `size` bytes of a file, as they do on a full disk."""
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, original_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)


@pytest.mark.parametrize(("size", "max_bytes"), [(16, 100), (16, 5000), (16, 12_400), (8, 3000), (2, 1000)])
def test_full_disk_retains_finished_cells_and_leaves_no_partial_file(run, size, max_bytes):
    first = run(size=size)
    with limit_file_size(max_bytes), pytest.raises(bench.UsageError, match="Cannot write to 'out'"):
        run(size=size, seeds=[0, 1])
    assert not list(Path("out").rglob("*.partial"))
    for path in Path("out").rglob("*.npy"):
        assert np.load(path).shape == (4, 3, size, size)
    assert bench.load("out").rows.psnr.tolist() == first.psnr.tolist()
    assert run(size=size, seeds=[0, 1]).psnr.tolist() == run(size=size, seeds=[0, 1], out="new").psnr.tolist()


def test_full_temporary_directory_error_names_tmpdir():
    with (
        closing(Sandbox(1)) as sandbox,
        limit_file_size(10),
        pytest.raises(bench.UsageError, match="TMPDIR"),
        sandbox.run("x" * 99, 1),
    ):
        pass


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
def test_output_to_a_full_disk_is_an_error_without_a_traceback(run):
    run()
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "bench", "export", "out"]
        process = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (process.returncode, process.stderr) == (
        2,
        f"Error: Cannot write the output: {os.strerror(errno.ENOSPC)}.\n",
    )


@contextmanager
def drop_root_privileges():
    """Root ignores file permissions, so a root process runs the block as the user `nobody`."""
    user = os.geteuid()
    Path().chmod(0o755)
    os.seteuid(user or 65534)
    try:
        yield
    finally:
        os.seteuid(user)


def test_read_only_output_directory_is_readable_but_fails_before_any_cell_runs(run, monkeypatch):
    monkeypatch.setattr("bench.store.provenance.get_commit", lambda: None)
    psnr = run(device="auto").psnr.tolist()
    monkeypatch.setattr("bench.runner.run.Run._run_cells", lambda *_: pytest.fail("a cell ran"))
    stored, forced, extended = (
        Run(RunOptions(**SMALL_OPTIONS, out="out", **options))
        for options in ({}, {"force": True}, {"seeds": 1})
    )
    for directory in (Path("out"), *Path("out").iterdir()):
        directory.chmod(0o555)
    with drop_root_privileges():
        assert [row.get_value("psnr") for row in stored.execute().cells] == psnr
        for planned_run in (forced, extended):
            with pytest.raises(bench.UsageError, match="Cannot write to 'out': Permission denied"):
                planned_run.execute()


def test_unrelated_files_in_the_output_directory_are_unchanged(run):
    names = [
        "notes.txt",
        "cells/a.json",
        "cells/.DS_Store",
        "cells/sub/b.json",
        "requests/c.json",
        "results.json",
    ]
    files = [Path(directory, name) for directory in ("out", "base") for name in names]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text('{"format": 99}')
    run()
    (record,) = Path("out/cells").glob("backprojection*.json")
    record.with_name(f"._{record.name}").write_bytes(b"\0\5\26\7")  # a macOS metadata file
    assert run(dry_run=True).action.tolist() == ["reuse"]
    assert bench.save_baseline("out", "base") == len(bench.load("base").rows) == 1
    assert {file.read_text() for file in files} == {'{"format": 99}'}


def make_json_editor(**changes):
    return lambda text: json.dumps(
        {key: value for key, value in (json.loads(text) | changes).items() if value != "deleted"}
    )


@pytest.mark.parametrize(
    ("kind", "corrupt"),
    [
        ("cells", lambda text: ""),
        ("cells", lambda text: "[1]"),
        ("cells", lambda text: "[" * 100_000),
        ("cells", lambda text: f"<<<<<<< HEAD\n{text}"),
        ("cells", make_json_editor(metrics="deleted")),
        ("cells", make_json_editor(scores=None)),
        ("cells", make_json_editor(id="../../x")),
        ("requests", lambda text: text[:60]),
        ("requests", make_json_editor(cells=[{"method": "x"}])),
    ],
)
def test_corrupt_file_is_reported_once_and_affects_no_other(run, caplog, kind, corrupt):
    psnr = run(seeds=[0, 1]).psnr.tolist()
    path = min(Path("out", kind).glob("*.json"))
    path.write_text(corrupt(path.read_text()))
    assert run(seeds=[0, 1], dry_run=True).action.tolist() == ["run" if kind == "cells" else "reuse", "reuse"]
    assert caplog.text.count(f"{path}' is damaged") == 1
    run(seeds=[0, 1])
    assert bench.load("out").rows.psnr.tolist() == psnr
