"""A stored score is not reused after the code or the files that produced it have changed."""

import importlib
import json
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

import bench
from bench.discovery.file_parameters import hash_named_path

IMPORT_STYLES = {
    "at import": ("sys.path.insert(0, str(Path('lib').absolute())); import solver", ""),
    "in reconstruct": ("", "sys.path.insert(0, 'lib'); import solver"),
    "by path": (
        "import importlib.util as util",
        "spec = util.spec_from_file_location('solver', 'lib/solver.py')\n"
        "spec.loader.exec_module(solver := util.module_from_spec(spec))",
    ),
}
"""Ways to import `lib/solver.py`, as (code at the top of the plugin file, code in `reconstruct`)."""


@pytest.mark.parametrize(("header", "statement"), IMPORT_STYLES.values(), ids=IMPORT_STYLES)
def test_editing_imported_code_reruns_the_cell_and_fails_the_gate(run, plugin, tmp_path, header, statement):
    Path("lib").mkdir()
    Path("lib/solver.py").write_text("GAIN = 1\n")
    file = plugin(header=header, ours=f"{statement}\nx = x * solver.GAIN")
    options = {"methods": "ours", "tasks": "approx", "plugins": [file]}
    assert run(**options, seeds=[0, 1]).psnr.tolist() == [100, 100]
    assert str(tmp_path) not in json.dumps(bench.load("out").record(seed=0))
    assert run(**options, dry_run=True).action[0] == "reuse"
    bench.save_baseline("out", "baseline")

    Path("lib/solver.py").write_text("GAIN = 0.0\n")
    assert "source" in run(**options, dry_run=True).reason[0]
    assert run(**options).psnr[0] < 10
    assert not bench.compare("baseline", "out")
    assert sorted(bench.load("out").rows.method) == ["ours #1", "ours #2"]


@pytest.mark.parametrize("value", ["gain/w.txt", Path("gain/w.txt"), "gain", ("gain/w.txt",)], ids=repr)
def test_changing_a_file_named_by_a_parameter_reruns_the_cell(run, in_process, value):
    @dataclass
    class Network:
        weights: str | Path | tuple[str, ...] = value
        separator: str = "/"

        def reconstruct(self, problem):
            return problem.y * float(Path("gain/w.txt").read_text())

    Path("gain").mkdir()
    Path("gain/w.txt").write_text("1")
    assert run(methods=Network, tasks="approx").psnr[0] == 100
    assert run(methods=Network, tasks="approx", dry_run=True).action[0] == "reuse"
    Path("gain/w.txt").write_text("0.5")
    assert "content of the method's weights" in run(methods=Network, tasks="approx", dry_run=True).reason[0]
    assert run(methods=Network, tasks="approx").psnr[0] < 20


def test_directory_hash_follows_symlinks_except_cycles():
    model = Path("model")
    for directory in (model, Path("epoch1")):
        directory.mkdir()
    for link, target in {
        "latest": "../epoch1",
        "latest/back": "../model",
        "up": "..",
        "loop": "loop",
    }.items():
        (model / link).symlink_to(target)
    Path("epoch1/w.txt").write_text("1")
    digest = hash_named_path(model)
    Path("unrelated.txt").touch()
    assert hash_named_path(model) == digest
    Path("epoch1/w.txt").write_text("0.5")
    assert hash_named_path(model) != digest


def test_cell_is_not_reused_if_its_file_was_overwritten_during_the_run(run, in_process):
    class Trainer:
        def reconstruct(self, problem):
            Path("w.txt").write_text("0.5")
            return problem.y

    @dataclass
    class Network:
        weights: str = "w.txt"

        def reconstruct(self, problem):
            return problem.y * float(Path(self.weights).read_text())

    Path("w.txt").write_text("1")
    assert run(methods=[Trainer, Network], tasks="approx").psnr[1] < 20
    Path("w.txt").write_text("1")
    assert "weights changed during" in run(methods=Network, tasks="approx", dry_run=True).reason[0]
    assert run(methods=Network, tasks="approx").psnr[0] == 100
    assert run(methods=Network, tasks="approx", dry_run=True).action[0] == "reuse"


def test_method_may_write_to_a_file_named_by_its_parameter(run, in_process):
    @dataclass
    class Logging:
        log: Path = Path("log.txt")

        def reconstruct(self, problem):
            self.log.write_text(self.log.read_text() + "step\n")
            return problem.y

    Path("log.txt").touch()
    assert run(methods=Logging, seeds=[0, 1]).status.tolist() == ["ok", "ok"]


def test_retime_reruns_only_cells_timed_on_a_busy_machine(run, in_process):
    run(seeds=[0, 1])
    for path in Path("out/cells").glob("*.json"):
        record = json.loads(path.read_text())
        record["readings"]["busy"] = record["labels"]["seed"] == 1
        path.write_text(json.dumps(record))
    assert run(seeds=[0, 1], dry_run=True).action.tolist() == ["reuse", "reuse"]
    assert run(seeds=[0, 1], dry_run=True, retime=True).action.tolist() == ["reuse", "run"]


@pytest.mark.parametrize("start_method", ["fork", "forkserver"])
def test_editing_a_module_that_a_pool_worker_imports_reruns_the_cell(run, plugin, start_method):
    Path("lib").mkdir()
    Path("lib/solver.py").write_text("GAIN = 1\n")
    file = plugin(
        header="from multiprocessing import get_context\n"
        "def get_gain(): sys.path.append('lib'); import solver; return solver.GAIN",
        ours=f"with get_context('{start_method}').Pool(1) as pool: x = x * pool.apply(get_gain)",
    )
    assert run(methods="ours", plugins=[file]).status[0] == "ok"
    assert run(methods="ours", plugins=[file], dry_run=True).action[0] == "reuse"
    Path("lib/solver.py").write_text("GAIN = 0.5\n")
    assert run(methods="ours", plugins=[file], dry_run=True).reason[0] == "changed: the source of solver"


LAZY_PLUGINS = """
import bench, functools, sys, torch
from importlib import import_module
@functools.cache
def load_camera():
    return import_module("camera_model")
class Camera:
    def operator(self, shape, extras, generator):
        return bench.MaskedSum(shape, load_camera().GAIN * torch.ones(shape), 1)
class Quality:
    higher_is_better = True
    def score(self, truth, estimate):
        sys.path.append("lib")
        return __import__("quality_model").VALUE
@bench.hookimpl
def bench_tasks(): return {"camera": Camera}
@bench.hookimpl
def bench_metrics(): return {"quality": Quality}
"""


@pytest.fixture
def lazy_options(tmp_path, monkeypatch):
    """The options of a run whose task and metric import their helper modules at run time."""
    sources = {
        "lazy.py": LAZY_PLUGINS,
        "camera_model.py": "from camera_gain import GAIN",
        "camera_gain.py": "GAIN = 1",
        "lib/quality_model.py": "VALUE = 1.0",
        "unrelated_model.py": "",
    }
    Path("lib").mkdir()
    for name, source in sources.items():
        Path(name).write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    yield {"plugins": ["lazy.py"], "tasks": "camera", "seeds": [0, 1]}
    for name in sources:
        sys.modules.pop(Path(name).stem, None)


@pytest.mark.parametrize("preloaded_name", ["unrelated_model", "camera_model"])
def test_editing_a_module_that_a_task_imports_reruns_its_cells(run, in_process, lazy_options, preloaded_name):
    importlib.import_module(preloaded_name)
    run(**lazy_options)
    record = bench.load("out").record(seed=1)
    assert {entry["name"] for entry in record["imports"]} == {"camera_model", "camera_gain", "quality_model"}
    assert str(Path.cwd()) not in json.dumps(record)
    assert run(**lazy_options, dry_run=True).action.tolist() == ["reuse", "reuse"]
    Path("camera_gain.py").write_text("GAIN = 0.5")
    with pytest.raises(bench.UsageError, match="Reload it"):
        run(**lazy_options)
    importlib.reload(sys.modules["camera_gain"])
    assert run(**lazy_options, dry_run=True).reason.tolist() == ["changed: the source of camera_gain"] * 2


def test_editing_a_module_that_a_metric_imports_rescores_the_cells(run, in_process, lazy_options):
    def unload_helper():
        sys.path[:] = [entry for entry in sys.path if entry != "lib"]
        del sys.modules["quality_model"]

    run(**lazy_options)
    unload_helper()
    assert run(**lazy_options, dry_run=True).action.tolist() == ["reuse", "reuse"]
    Path("lib/quality_model.py").write_text("VALUE = 22.0")
    assert run(**lazy_options, dry_run=True).action.tolist() == ["score", "score"]
    assert run(**lazy_options).quality.tolist() == [22, 22]
    unload_helper()
    assert run(**lazy_options, dry_run=True).action.tolist() == ["reuse", "reuse"]
