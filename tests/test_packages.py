"""Installed packages: the built wheel with the example beside it, and broken ones."""

import csv
import io
import os
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import bench
from bench.discovery.source_hashing.modules import list_imported_names
from helpers import METHODS, SMALL_RUN_ARGUMENTS

ROOT = Path(__file__).parent.parent


def test_wheel_and_example_install_and_run_outside_the_checkout(monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    pip, offline = [sys.executable, "-m", "pip", "-q"], ["--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "wheel", *offline, "-w", "dist", ROOT, ROOT / "plugins/example"], check=True)
    wheels = sorted(Path("dist").glob("*.whl"))
    top_level_names = {
        name.split("/")[0] for name in zipfile.ZipFile(wheels[1]).namelist() if "dist-info" not in name
    }
    assert top_level_names == {"bench", "bench_plugins"}
    venv.create("env", symlinks=True)
    subprocess.run([*pip, "--python", "env/bin/python", "install", *offline, *wheels], check=True)
    (site,) = Path("env/lib").glob("*/site-packages")
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))  # torch and the rest

    for package in (ROOT / "bench", ROOT / "plugins/bench_plugins"):
        files = [path for path in package.rglob("*") if path.is_file() and path.parent.name != "__pycache__"]
        assert [path for path in files if not (site / path.relative_to(package.parent)).exists()] == []

    def run_command(*command):
        return subprocess.run(
            list(map(str, command)), capture_output=True, encoding="utf-8", check=True
        ).stdout

    assert str(site) in run_command("env/bin/python", "-c", "import bench; print(bench.__file__)")
    listing = run_command("env/bin/bench", "list")
    assert "diffusion  (bench-example)" in listing
    assert "interlace  (bench-example)" in listing
    # Compiling every method's kernels again would take minutes, so one method with kernels stands for all.
    run_command(
        "env/bin/bench", "run", *SMALL_RUN_ARGUMENTS, "--methods=gap-tv,diffusion", "--tasks=interlace"
    )
    rows = list(csv.DictReader(io.StringIO(run_command("env/bin/bench", "export", "out"))))
    assert {row["method"]: row["status"] for row in rows} == {"gap-tv": "ok", "diffusion": "ok"}
    assert all(name in listing for name in METHODS)
    assert "1 passed" in run_command(
        "env/bin/python", "-m", "pytest", "-p", "no:cacheprovider", ROOT / "plugins/example/tests"
    )


VALID_METHOD = "import bench\nclass M:\n    def reconstruct(self, problem): return problem.y\n"
HOOK = "@bench.hookimpl\ndef bench_methods(): return {'%s': M}\n"
PACKAGES = {
    "a_crashes": ("import not_installed", "No module named 'not_installed'"),
    "b_quits": ("raise SystemExit('needs a licence')", "needs a licence"),
    "c_misspells": (
        VALID_METHOD + HOOK.replace("bench_methods", "bench_method") % "lost",
        "no hook 'bench_method'",
    ),
    "d_takes_a_name": (VALID_METHOD + HOOK % "backprojection", "that video-recon-bench already uses"),
    "e_has_an_argument": (VALID_METHOD + HOOK.replace("()", "(config)") % "lost", "config"),
    "z_is_fine": (VALID_METHOD + HOOK % "fine", None),
}


@pytest.fixture
def broken_packages(tmp_path, monkeypatch):
    for name, (source, _) in PACKAGES.items():
        info = tmp_path / "site" / f"{name}-1.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[bench.plugins]\nplugin = {name}\n")
        (info.parent / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    yield
    for name in PACKAGES:
        sys.modules.pop(name, None)


def test_broken_package_is_reported_and_other_plugins_still_run(broken_packages, cli, run):
    broken = {entry["origin"]: entry["summary"] for entry in bench.plugins() if entry["kind"] == "broken"}
    assert broken.keys() == PACKAGES.keys() - {"z_is_fine"}
    assert all(PACKAGES[name][1] in cause for name, cause in broken.items())
    assert cli("--help").returncode == 0
    process = cli(
        "run", *SMALL_RUN_ARGUMENTS, "--methods", "fine,backprojection", "--tasks", "inpaint", "--debug"
    )
    assert process.returncode == 0
    with pytest.raises(bench.UsageError, match=r"(?s)Unknown method 'lost'.*c_misspells failed to load"):
        run(methods="lost")


def test_all_exits_with_status_1_if_a_package_is_broken(broken_packages, cli):
    process = cli("run", *SMALL_RUN_ARGUMENTS, "--methods", "all", "--tasks", "inpaint", "--dry-run")
    assert process.returncode == 1
    assert "a_crashes failed to load" in process.stderr
    assert "fine / inpaint" in process.stdout


def test_every_imported_library_is_a_declared_dependency():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = {canonicalize_name(Requirement(line).name) for line in project["dependencies"]}
    sources = [*(ROOT / "bench").rglob("*.py"), *(ROOT / "plugins/bench_plugins").rglob("*.py")]
    imported = {name.split(".")[0] for path in sources for name in list_imported_names(path.read_text(), "")}
    distributions = metadata.packages_distributions()
    optional_names = {"distributed", "torchmetrics", "triton"}
    for name in imported - sys.stdlib_module_names - {"bench", "bench_plugins"} - optional_names:
        assert declared & set(map(canonicalize_name, distributions[name])), name
