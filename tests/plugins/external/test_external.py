import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import bench
from bench.execution.dispatch import InProcessExecutor
from bench_plugins.methods.external.method import External
from bench_plugins.methods.external.scripts import find_command_files

EXAMPLE = Path(__file__).parents[3] / "docs/examples/gradient_descent.m"
SOLVER = """
import sys
import numpy as np
from helper import FILL
problem = np.load(sys.argv[1])
np.savez(sys.argv[2], estimate=np.where(problem["mask"] > 0, problem["y"], FILL), seconds=1e-4)
"""


def set_command(*command, **parameters):
    settings = {"command": [*command, "{input}", "{output}"], **parameters}
    return {"methods": "external", "set": {f"external.{name}": value for name, value in settings.items()}}


def test_program_is_metered_and_an_edit_of_a_module_that_it_imports_reruns_it(run, in_process):
    Path("my $(code)").mkdir()
    Path("my $(code)/solve.py").write_text(SOLVER)
    Path("my $(code)/helper.py").write_text("FILL = 0.5")
    options = set_command(sys.executable, "my $(code)/solve.py", format="npz")
    row, results = run(**options).iloc[0], bench.load("out")
    y = results.measurements()
    np.testing.assert_array_equal(results.estimate()[y > 0], y[y > 0])
    assert np.median(results.estimate()) == 0.5
    assert (row.backend, results.extras()) == ("external", {"reported_seconds": 1e-4})
    assert row.seconds > 1e-3
    assert np.isnan(row.peak_memory_mb)
    Path("my $(code)/unrelated.py").write_text("")
    assert run(**options, dry_run=True).action[0] == "reuse"
    Path("my $(code)/helper.py").write_text("FILL = 0.25")
    assert run(**options, dry_run=True).reason[0] == "changed: the content of the method's command"


def test_check_accepts_a_label_with_the_command(monkeypatch):
    monkeypatch.setattr(
        "bench.commands.conformance.check.LocalExecutor",
        lambda hardware, *_, **__: InProcessExecutor(hardware),
    )
    monkeypatch.setenv("BENCH_CACHE", "cache")
    report = bench.check("external[command=[cp,{input},{output}],variable=y]")
    assert report.passed, str(report)
    assert "FramePairSum has no `export_arrays()`" in str(report)


def test_scripts_are_followed_through_calls_and_added_paths(monkeypatch):
    scripts = {
        "work/solve.m": "addpath('../lib');\n% unused\nx = denoise(y); system('./run');",
        "work/run": "",
        "work/unused.m": "",
        "work/.hidden/denoise.m": "",
        "lib/filters/denoise.m": "x = kernel(y);",
        "lib/kernel.mexa64": "",
    }
    for name, text in scripts.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    Path("work/run").chmod(0o755)
    root = Path.cwd()
    monkeypatch.chdir("work")
    files = find_command_files(["sh", "-batch", "solve('{input}', '{output}')"])
    expected = {
        root / name for name in ("work/solve.m", "work/run", "lib/filters/denoise.m", "lib/kernel.mexa64")
    }
    assert set(files) == {Path(shutil.which("sh")), *expected}


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (
            "echo 'Error: no licence' >&2; echo at line 2; exit 3",
            "sh exited with status 3: Error: no licence",
        ),
        ("true", "sh did not write the file {output}"),
        ('cp "$0" "$1"', "Name it 'estimate', or select it with the parameter variable"),
    ],
)
def test_failure_of_the_program_is_reported_with_its_cause(script, message):
    problem = bench.make_problem("inpaint", bench.load_clip("cockatoo", size=16, frames=2))

    with pytest.raises((RuntimeError, bench.UsageError)) as error:
        External(command=["sh", "-c", script, "{input}", "{output}"]).reconstruct(problem)
    assert message in str(error.value)


def test_invalid_command_is_rejected_and_all_does_not_need_one(run):
    assert "external" not in set(run(methods="all", dry_run=True).method)
    for options, message in [
        ({"methods": "external"}, "external.command has no default"),
        (set_command("sh -c true"), "no executable 'sh -c true'"),
        ({"methods": "external", "set": {"external.command": ["sh", "{input}"]}}, "must contain {output}"),
        (set_command("sh", trained_on=["cockatoo"]), "external cannot be tested on 'cockatoo'"),
    ]:
        with pytest.raises(bench.UsageError, match=message):
            run(**options)


@pytest.mark.skipif(not shutil.which("octave-cli"), reason="GNU Octave is not installed")
def test_octave_example_gives_the_same_estimates_as_a_method_and_through_an_import(run):
    problems = {
        "tasks": {"cs": "cs", "superres": "superres[factor=3]", "bayer": "sci[span=2,bayer=rggb]"},
        "videos": "cockatoo",
        "size": "14x16",
        "frames": 4,
    }
    options = set_command("octave-cli", str(EXAMPLE)) | {"methods": "external,backprojection"}
    measured = run(**problems, **options).set_index(["method", "task"])
    assert measured.status.eq("ok").all(), measured.message.tolist()
    assert measured.segment_count["external"].to_dict() == {"cs": 1, "superres": 1, "bayer": 2}
    gains = measured.psnr["external"] - measured.psnr["backprojection"]
    assert gains["superres"] > 0
    assert min(gains["cs"], gains["bayer"]) > 5
    problems["tasks"] = {"bayer": problems["tasks"]["bayer"]}
    (path,) = bench.export_problems(output="problems", **problems)
    subprocess.run(["octave-cli", EXAMPLE, path, path.name], check=True, timeout=120)
    imported = bench.import_results("tv", "{task}_{video}_{seed}.mat", out="out", **problems)
    assert imported.psnr[0] == pytest.approx(measured.psnr["external", "bayer"], abs=1e-4)
    assert imported.seconds[0] > 0
