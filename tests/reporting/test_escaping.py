"""Tests that labels with special characters give valid Markdown, CSV and LaTeX."""

import csv
import io
import shutil
import subprocess
from pathlib import Path

import pytest

import bench
from report_helpers import parse_tables
from synthetic import CI_RESULTS, SPECIAL_LABELS, make_grid, write_results


@pytest.fixture
def special_label_results():
    cells = make_grid(lambda *key: 20, SPECIAL_LABELS, SPECIAL_LABELS[:2], SPECIAL_LABELS)
    return write_results(
        "out",
        cells | {(m, *SPECIAL_LABELS[:2], 0): {"status": "failed", "message": m} for m in SPECIAL_LABELS},
    )


def test_labels_and_messages_are_escaped_in_markdown_and_csv(special_label_results):
    escaped = [
        name.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;") for name in SPECIAL_LABELS
    ]
    table = parse_tables()[0]
    assert (
        table[0][2 : 2 + len(SPECIAL_LABELS)]
        == [row[1] for row in table[1 : 1 + len(SPECIAL_LABELS)]]
        == escaped
    )
    rows = list(csv.DictReader(io.StringIO(bench.export(special_label_results))))
    assert not any(field.startswith("=") for row in rows for field in row.values())
    assert {row["message"].removeprefix("'") for row in rows} == {"", *SPECIAL_LABELS}


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
@pytest.mark.parametrize("packages", ["booktabs", "booktabs,graphicx"])
def test_latex_compiles(special_label_results, packages):
    write_results(
        "large", make_grid(lambda *key: 20, [f"m{n}" for n in range(80)], "t", "abcdefghijklmn", [0])
    )
    for name, directory in (("ci", CI_RESULTS), ("special", special_label_results), ("large", "large")):
        bench.report(directory, format="latex", output=f"{name}.tex")
    Path("paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{{packages}}}"
        r"\begin{document}\input{ci}\input{special}\input{large}\end{document}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "paper"]
    process = subprocess.run(command, capture_output=True, errors="replace")
    assert process.returncode == 0, process.stdout[-2000:]
    assert "Float too large" not in process.stdout
    assert ("Overfull" in process.stdout) == ("graphicx" not in packages)
