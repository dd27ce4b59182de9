"""What a run writes to its results directory."""

import json
import os
import pickle
import shutil
import uuid
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch

import bench
from bench.store.migrations import RUN_FORMAT


def test_store_is_append_only_complete_and_free_of_pickles(run, tmp_path, monkeypatch):
    first = run()
    records = {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}
    run(force=True)
    assert all(path.read_bytes() == content for path, content in records.items())
    assert len(list(Path("out/cells").glob("*.json"))) == 2
    assert {path.suffix for path in records} == {".json", ".npy"}

    monkeypatch.setattr(pickle, "load", None)
    results = bench.load("out")
    record = results.record()
    assert len(results.rows) == 1
    assert results.rows.psnr[0] == first.psnr[0]
    assert record["format"] == RUN_FORMAT
    assert record["versions"]["torch"] == torch.__version__
    assert record["machine"]["cores"] >= 1
    assert "commit" in record
    assert str(tmp_path) not in json.dumps(record)
    clip = bench.load_clip("cockatoo", size=16, frames=4)
    assert np.array_equal(results.truth(), clip.frames)
    assert np.array_equal(results.measurements(), bench.make_problem("inpaint", clip).y)
    assert results.estimate().dtype == np.float32


@pytest.mark.usefixtures("in_process")
def test_labels_cannot_create_files_outside_the_results_directory():
    class ParentPathSuite:
        @bench.hookimpl
        def bench_suites(self):
            labels = {"methods": {"../../m": {"use": "backprojection"}}, "tasks": {"/t": {"use": "cs"}}}
            return {"../../../s": labels | {"videos": {"..\\v/..": {"use": "bunny"}}, "size": 8, "frames": 1}}

    rows = bench.run(suite="../../../s", plugins=[ParentPathSuite()], quiet=True)
    assert rows[["method", "task", "video"]].values.tolist() == [["../../m", "/t", "..\\v/.."]]
    assert {path.parent.parent for path in Path().rglob("*.*")} == {Path("results/runs/-s")}


@dataclass(frozen=True)
class PathReporter:
    weights: bench.File | None = None
    text: str = ""
    directory: Path | None = None

    def reconstruct(self, problem):
        if self.text.endswith("b"):
            raise bench.Skip(f"Cannot open '{self.weights}', {Path.home()} or {Path.cwd() / 'x'}")
        return bench.Result(problem.y, {"read": self.text})


@pytest.mark.usefixtures("in_process")
def test_records_contain_no_user_name_home_path_or_environment(run, monkeypatch, tmp_path):
    home, secret = tmp_path / "home" / "alice", uuid.uuid4().hex
    (home / "clip").mkdir(parents=True)
    for name, value in {"HOME": home, "USER": "alice", "LOGNAME": "alice", "API_TOKEN": secret}.items():
        monkeypatch.setenv(name, str(value))
    np.save(home / "clip/v.npy", np.random.default_rng(0).random((4, 1, 16, 16)))
    shutil.copy(home / "clip/v.npy", home / "w.pt")
    settings = {
        "reporter.weights": home / "w.pt",
        "reporter.directory": home / "clip",
        "reporter.text": f"{home}/a,{home}/b",
    }
    options = {
        "methods": {"reporter": PathReporter},
        "tasks": "approx",
        "videos": "~/clip/v.npy",
        "set": settings,
    }
    assert run(**options).status.tolist() == ["ok", "skipped"]
    assert run(**options, dry_run=True).action[0] == "reuse"
    stored = " ".join(f"{path} {path.read_text()}" for path in Path("out").rglob("*.json"))
    assert "w.pt" in stored
    for private in ("alice", secret, tmp_path.name, os.environ["PATH"], os.uname().nodename + '"'):
        assert private not in stored
