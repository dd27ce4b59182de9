"""Tests the documentation: its code blocks, its links and the generated command reference."""

import importlib.util
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import av
import pytest
import torch

import bench

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "plugins/example/README.md"])


def run_shell(script):
    """Returns the exit status of `script`, in which `bench` and `python` are those of this environment."""
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.run(["sh", "-ec", script], env=os.environ | {"PATH": search_path}).returncode


def run_code_blocks(page, section=None):
    """Saves each block that has a title under that file name, and runs each shell block."""
    text = (ROOT / "docs" / page).read_text("utf-8")
    if section:
        text = text.split(f"## {section}\n")[1].split("\n## ")[0]
    blocks = re.findall(r'```(\w+ title="(.+?)"|sh)\n(.*?)```', text, re.DOTALL)
    assert len(blocks) == text.count("```") / 2 > 0
    for _, file_name, block in blocks:
        if file_name:
            Path(file_name).parent.mkdir(parents=True, exist_ok=True)
            Path(file_name).write_text(block, "utf-8")
        else:
            assert run_shell(block) == 0, block


def test_tutorial_produces_results_and_latex_tables():
    run_code_blocks("tutorial.md")
    assert set(bench.load("results/runs/first").rows.method) == {
        "landweber[steps=50]",
        "landweber[steps=200]",
        "tval3d",
    }
    assert r"\toprule" in Path("tables.tex").read_text()
    mean_psnr, backprojection_psnr = bench.load("results/runs/second").rows.psnr
    assert mean_psnr > backprojection_psnr


@pytest.mark.skipif(
    not (shutil.which("octave-cli") and shutil.which("pdflatex")), reason="needs octave and pdflatex"
)
def test_paper_tutorial_produces_a_table_a_figure_and_a_video():
    shutil.copy(ROOT / "docs/examples/gradient_descent.m", ".")
    run_code_blocks("paper-tutorial.md")
    rows = bench.load("results").rows.set_index("method")
    assert rows.status.tolist() == ["ok"] * 9
    assert rows.tuning_budget[["gap-tv", "ours"]].tolist() == [4] * 6
    assert rows.imported["smoothed-tv"].all()
    table = Path("table.tex").read_text()
    for mean in rows.groupby(["method", "dataset"]).psnr_frames.mean():
        assert f"{mean:.2f}" in table
    assert "25.00, 0.800" in table
    assert "Placeholder" in table
    assert re.search(
        r"\(\./table\.tex.*figures/comparison-inpaint", Path("paper.log").read_text("latin-1"), re.DOTALL
    )
    assert Path("paper.pdf").read_bytes().startswith(b"%PDF")
    with av.open("supplement.mp4") as video:
        assert sum(1 for _ in video.decode(video=0)) >= 3 * 8


def test_gate_steps_produce_a_workflow_that_detects_a_regression(monkeypatch, capfd):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    assert run_shell("git init -q; git config user.name Test; git config user.email test@example.com") == 0
    run_code_blocks("gate.md", "Gate your own method")
    workflow = Path(".github/workflows/gate.yml").resolve()
    if shutil.which("actionlint"):
        assert subprocess.run(["actionlint", workflow]).returncode == 0
    commands = re.findall(r"run: (bench .*)", workflow.read_text())
    assert run_shell(commands[-1]) == 0

    assert run_shell("git clone -q . checkout") == 0
    monkeypatch.chdir("checkout")
    Path("ours.py").write_text(Path("ours.py").read_text().replace("0.5)", "0.9)"))
    assert run_shell(commands[0]) == 0
    capfd.readouterr()
    assert run_shell(commands[1]) == 1
    assert re.search(r"ours.*psnr", capfd.readouterr().out)


def test_numpy_example_inpaints_and_skips_compressive_sensing():
    run_code_blocks("wrapping.md", "A NumPy function")
    rows = bench.load("results/runs/custom").rows
    assert rows.status.tolist() == ["ok", "skipped"]
    assert rows.psnr[0] > 20


def test_network_example_reruns_when_weights_change():
    run_code_blocks("wrapping.md", "A network trained for one fixed mask")
    assert bench.load("results/runs/fixed").rows.psnr[0] > 17
    options = {
        "methods": "fixed-network",
        "plugins": ["fixed_network.py"],
        "set": {"fixed-network.weights": "weights.pt", "inpaint.mask": "mask.npy"},
        "tasks": "inpaint",
        "videos": "bunny",
        "color": False,
        "frames": 4,
        "out": "results/runs/fixed",
    }
    assert bench.run(**options, dry_run=True).action[0] == "reuse"
    checkpoint = torch.load("weights.pt")
    checkpoint["network"]["bias"] += 1
    torch.save(checkpoint, "weights.pt")
    assert bench.run(**options, dry_run=True).action[0] == "run"


@pytest.mark.skipif(not importlib.util.find_spec("deepinv"), reason="deepinv is not installed")
def test_deepinv_example_outperforms_backprojection(monkeypatch, tmp_path):
    if subprocess.run([sys.executable, "-c", "import torchvision"], capture_output=True).returncode:
        # deepinv imports torchvision, whose CUDA wheel cannot load its operators with torch's CPU wheel.
        # The example uses none of them, so it suffices to declare the two that the import requires.
        Path("site").mkdir()
        Path("site/sitecustomize.py").write_text(
            "import torch\n"
            "for name in ('nms', 'qnms'):\n"
            "    torch.library.define(f'torchvision::{name}', '(Tensor a, Tensor b, float c) -> Tensor')\n"
        )
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    run_code_blocks("wrapping.md", "A deepinv reconstructor")
    deepinv_psnr, backprojection_psnr = bench.load("results/runs/deepinv").rows.psnr
    assert deepinv_psnr > backprojection_psnr + 5


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_example_workflow_passes_actionlint():
    assert subprocess.run(["actionlint", ROOT / "docs/examples/bench-gate.yml"]).returncode == 0


def list_anchors(page):
    """Returns the anchors that GitHub generates for the headings of a Markdown file."""
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_relative_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            assert anchor in list_anchors(path), target


def test_command_reference_is_current():
    generator = runpy.run_path(str(ROOT / "tools/generate_command_reference.py"))
    assert generator["OUTPUT_PATH"].read_text("utf-8") == generator["format_reference"](), (
        "Run `python tools/generate_command_reference.py`."
    )
