"""The registry, metric plugins, and the import boundary between the core and the plugins."""

import ast
import json
from pathlib import Path

import numpy as np
import pytest

import bench
import bench_plugins

METRIC = """
from dataclasses import dataclass
from typing import ClassVar
import bench

@dataclass
class Error:
    higher_is_better: ClassVar[bool] = False
    power: int = 1

    def score(self, truth, estimate):
        return (truth - estimate).abs().pow(self.power).mean()

@bench.hookimpl
def bench_metrics():
    return {"mae": Error}
"""


def test_metric_adds_a_column_without_rerunning_cells(run):
    Path("metric.py").write_text(METRIC)
    options = {"methods": "backprojection,tval3d"}
    before = run(**options)
    assert run(**options, plugins=["metric.py"], dry_run=True).action.tolist() == ["score"] * 2
    rows = run(**options, plugins=["metric.py"])
    results = bench.load("out")
    assert rows.seconds.equals(before.seconds)
    assert rows.mae[1] == pytest.approx(np.abs(results.truth() - results.estimate("tval3d")).mean())
    assert ",ssim,mae," in bench.export("out")
    assert f"*{rows.mae[1]:.3g}" in bench.report("out")
    assert run(**options, plugins=["metric.py"], set={"mae.power": 2}).mae[1] < rows.mae[1]
    run(plugins=["metric.py"], set={"mae.power": 4})
    assert bench.load("out").rows.mae.isna().tolist() == [False, True], (
        "powers 4 and 2 must not share a column"
    )


def test_failing_metric_gives_nan_and_a_message(run):
    Path("metric.py").write_text(METRIC.replace("self.power", "1 / 0"))
    row = run(plugins=["metric.py"], debug=True).iloc[0]
    assert row.status == "ok"
    assert np.isnan(row.mae)
    assert "ZeroDivisionError" in row.message


def test_plugins_can_register_videos_and_suites():
    class Mine:
        @bench.hookimpl
        def bench_videos(self):
            class Ramp:
                def load(self):
                    return bench.Clip(np.linspace(0, 1, 5 * 64).reshape(5, 1, 8, 8))

            return {"ramp": Ramp}

        @bench.hookimpl
        def bench_suites(self):
            return {"tiny": {"videos": ["ramp"], "methods": ["backprojection"], "frames": 3, "size": 4}}

    rows = bench.run(suite="tiny", tasks="approx", plugins=[Mine()], debug=True, quiet=True)
    assert rows[["video", "shape", "psnr"]].values.tolist() == [["ramp", "3x1x4x4", 100]]
    assert json.loads(rows.params[0]) == {"init_seed": 0}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("import bench", "import no_such_module", "No module named 'no_such_module'"),
        ("bench_metrics", "bench_metric", "There is no hook 'bench_metric'"),
        ("@bench.hookimpl", "", "missing the decorator"),
        ('"mae"', '"psnr"', "built-in column"),
        ("def score", "def scores", "has no attribute 'score'"),
        (": Error}", ": Error()}", "must be a class"),
        ("class Error:", "class Error", "SyntaxError"),
    ],
)
def test_invalid_plugin_file_reports_the_cause(run, old, new, message):
    Path("metric.py").write_text(METRIC.replace(old, new))
    with pytest.raises(bench.UsageError, match=f"metric.py failed to load: .*{message}"):
        run(plugins=["metric.py"])


def iterate_imports(package):
    for path in Path(package.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module


def test_core_imports_no_plugin_and_plugins_use_only_public_names():
    assert not [name for name in iterate_imports(bench) if name.startswith("bench_plugins")]
    assert not [name for name in iterate_imports(bench_plugins) if name.startswith("bench.")]
    assert all(getattr(bench, name) is not None for name in bench.__all__)


def test_parameter_description_is_the_inherited_field_docstring():
    source = METRIC.replace("= 1\n", "= 1\n    'The exponent.'\n").replace(": Error}", ": Squared}")
    Path("metric.py").write_text(f"{source}\n@dataclass\nclass Squared(Error):\n    power: int = 2\n")
    parameters = {entry["name"]: entry["parameters"] for entry in bench.plugins(["metric.py"])}
    assert parameters["mae"]["power"] == {
        "default": "2",
        "accepts": "an integer",
        "description": "The exponent.",
    }
    assert parameters["inpaint"]["snr"]["description"]
    assert parameters["joint"]["init_seed"]["description"]
