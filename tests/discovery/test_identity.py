"""A stored cell is reused if and only if nothing in its identity has changed."""

import importlib
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

import bench
from bench.discovery.registry import Registry
from bench.discovery.source_hashing.digests import hash_source
from helpers import make_random_clip


def get_plan_reason(run, **options):
    """Returns the reason that a dry run gives for running or reusing its first cell."""
    return run(dry_run=True, **options).reason[0]


def test_rerun_reason_names_the_changed_setting(run, monkeypatch):
    base_options = {"methods": "joint", "set": {"joint.steps": 1}, "threads": 1, "precision": "fp32"}
    assert get_plan_reason(run, **base_options) == "new"
    run(**base_options)
    assert get_plan_reason(run, **base_options) == "stored"
    for change, expected in [
        ({"set": {"joint.steps": 2}}, "the method's steps (1 to 2)"),
        ({"set": {"joint.steps": 1, "joint.init_seed": 1}}, "init_seed"),
        ({"set": {"joint.steps": 1, "inpaint.snr": 30}}, "the task's snr"),
        ({"start": 1}, "pixels"),
        ({"seeds": 1}, "new"),
        ({"threads": 2}, "thread count"),
        ({"precision": "bf16"}, "precision"),
        ({"force": True}, "forced"),
    ]:
        assert expected in get_plan_reason(run, **base_options | change)
    assert get_plan_reason(run, **base_options | {"methods": "joint[steps=1]", "set": {}}) == "stored"
    monkeypatch.setattr(torch, "__version__", "9")
    assert "torch version" in get_plan_reason(run, **base_options)
    monkeypatch.setattr("bench.planning.grid.hash_numerical_core", lambda: "other")
    assert "numerical code" in get_plan_reason(run, **base_options)


def test_identity_includes_imported_modules_but_not_the_path(run, plugin):
    Path("gains.py").write_text("from deeper import GAIN\n")
    Path("deeper.py").write_text("GAIN = 1\n")
    Path("unrelated.py").write_text("")
    options = {"methods": "mine", "plugins": [plugin(mine="import gains; x = x * gains.GAIN")]}
    original_psnr = run(**options).psnr[0]
    Path("unrelated.py").write_text("edited = True\n")
    assert get_plan_reason(run, methods="mine", plugins=[shutil.copy("mine.py", "renamed.py")]) == "stored"
    Path("deeper.py").write_text("GAIN = 0.25\n")
    assert "source" in get_plan_reason(run, **options)
    assert run(**options).psnr[0] < original_psnr


def test_builtin_source_includes_only_its_own_imports():
    methods = Registry().entries["method"]
    tv_kernels = "bench_plugins.methods.total_variation.kernels"
    assert tv_kernels in methods["tval3d"].source.modules
    assert "bench_plugins.methods.generative.generator" in methods["joint"].source.modules
    assert tv_kernels not in methods["joint"].source.modules


def test_source_edited_during_a_run_fails_the_remaining_cells(run, plugin):
    Path("edited.py").write_text("GAIN = 1\n")
    file = plugin(mine="import edited; Path('edited.py').write_text('GAIN = 22')")
    rows = run(methods="mine", plugins=[file], seeds=[0, 1])
    assert rows.status.tolist() == ["ok", "failed"]
    assert "edited changed" in rows.message[1]


def test_notebook_class_is_hashed_by_its_code_and_globals(run):
    def define_class(gain, operation, prefix=""):
        namespace = {"__name__": "__main__", "dataclass": dataclass, "GAIN": gain}
        exec(
            f"{prefix}def helper(y): return y {operation} GAIN\n"
            "@dataclass\n"
            "class Mine:\n"
            "    steps: int = 1\n"
            "    def reconstruct(self, problem): return helper(problem.y)\n",
            namespace,
        )
        return namespace["Mine"]

    assert run(methods=define_class(1.0, "*")).status[0] == "ok"
    assert get_plan_reason(run, methods=define_class(1.0, "*", prefix="unused = 1\n")) == "stored"
    assert "source" in get_plan_reason(run, methods=define_class(2.0, "*"))
    assert "source" in get_plan_reason(run, methods=define_class(1.0, "+"))


@pytest.mark.parametrize(
    ("template", "first_value", "other_value"),
    [
        ("G = nn.Sequential(nn.Sigmoid(), nn.Tanh(), nn.{}())", "Sigmoid", "Tanh"),
        ("net = nn.PReLU(init={}); G = net.forward", "0.1", "0.2"),
        ("G = torch.tensor(1 + {}j)", "1", "2"),
        ("G = torch.eye(2).to_sparse() * {}", "1", "2"),
        ("class H:\n def __getitem__(self, i): return {}\nG = H()", "1", "2"),
        ("@dataclass(slots=True)\nclass G:\n a: int = {}", "1", "2"),
        ("G = functools.partial(max, default={})", "1", "2"),
        ("G = nn.functional.max_pool{}d", "2", "3"),
        ("G = torch.Generator().manual_seed({})", "1", "2"),
        ("G = numpy.random.default_rng({})", "1", "2"),
        ("G = dict(a={}); G['self'] = G", "1", "2"),
        ("import numba\n@numba.njit(fastmath={})\ndef G(x): return x", "True", "False"),
    ],
)
def test_objects_referenced_by_a_notebook_class_are_hashed_by_content(template, first_value, other_value):
    def compute_digest(value):
        namespace = {"__name__": "__main__", "dataclass": dataclass, "nn": torch.nn}
        method = "class Mine:\n def reconstruct(self, problem): return G"
        exec(f"import functools, numpy, torch\n{template.format(value)}\n{method}", namespace)
        return hash_source(namespace["Mine"]).digest

    assert compute_digest(first_value) == compute_digest(first_value) != compute_digest(other_value)


@pytest.mark.parametrize(("old", "new"), [("SEED = 1", "SEED = 22"), ("(SEED)", "(SEED + 1)")])
@pytest.mark.parametrize("is_hashed_before_edit", [False, True])
def test_module_edited_but_not_reloaded_is_rejected(
    run, monkeypatch, tmp_path, old, new, is_hashed_before_edit
):
    text = (
        "import helpers, torch\nSEED = 1\nclass Mine:\n def operator(self, shape, extras, generator):\n"
        "  return helpers.Blur(shape, torch.Generator().manual_seed(SEED))\n"
    )
    Path("mytask.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("mytask")
    if is_hashed_before_edit:
        get_plan_reason(run, tasks=module.Mine)
    Path("mytask.py").write_text(text.replace(old, new))
    with pytest.raises(bench.UsageError, match="Reload it"):
        get_plan_reason(run, tasks=module.Mine)
    assert get_plan_reason(run, tasks=importlib.reload(module).Mine) == "new"


def test_plugin_files_do_not_share_dependencies(run, plugin):
    for name, level in (("a", 0.5), ("b", 0)):
        Path(name, "lib").mkdir(parents=True)
        Path(name, "lib/net.py").write_text("from config_of_net import LEVEL")
        Path(name, "config_of_net.py").write_text(f"LEVEL = {level}")
        plugin(f"{name}/p.py", "from lib.net import LEVEL", **{name: "x = x * 0 + LEVEL"})
    with pytest.raises(bench.UsageError, match="Rename one"):
        run(methods="a,b", plugins=["a/p.py", "b/p.py"])
    psnr_a, psnr_b = (run(methods=name, plugins=[f"{name}/p.py"]).psnr[0] for name in "ab")
    assert psnr_a > psnr_b
    Path("b/config_of_net.py").write_text("LEVEL = 0.25")
    assert "source" in get_plan_reason(run, methods="b", plugins=["b/p.py"])


def test_file_parameter_is_hashed_by_content(run):
    @dataclass
    class Weighted:
        weights: bench.File

        def reconstruct(self, problem):
            return problem.y * float(self.weights.read_text())

    Path("w.txt").write_text("1")
    run(methods=Weighted("w.txt"))
    assert get_plan_reason(run, methods=Weighted(shutil.copy("w.txt", "moved.txt"))) == "stored"
    Path("w.txt").write_text("2")
    assert "content of the method's weights" in get_plan_reason(run, methods=Weighted("w.txt"))


def test_identity_includes_spare_frames_and_extras(run):
    class Learner:
        needs_training_frames = True

        def reconstruct(self, problem):
            return problem.y

    frames, spare, other = (make_random_clip((4, 1, 16, 16), seed).frames for seed in range(3))
    run(methods=Learner, videos=bench.Clip(frames, spare))
    assert "spare" in get_plan_reason(run, methods=Learner, videos=bench.Clip(frames, other))
    assert "pixels" in get_plan_reason(
        run, methods=Learner, videos=bench.Clip(frames, spare, {"mask": other})
    )


def test_failed_cells_are_retried(run, plugin):
    options = {"methods": "flaky", "plugins": [plugin(flaky="Path('needed').read_text()")]}
    assert run(**options).status[0] == "failed"
    Path("needed").touch()
    assert run(**options).status[0] == "ok"
    assert bench.load("out").rows.status.tolist() == ["ok"]


@pytest.fixture(autouse=True)
def _unload_test_modules():
    yield
    for name in ("gains", "deeper", "edited", "mytask"):
        sys.modules.pop(name, None)
