"""Tests the notes below tables."""

import pytest
from markdown_it import MarkdownIt

import bench
from report_helpers import get_reports, parse_tables, write_scores_by_seed
from synthetic import make_grid, write_results


def test_missing_cells_are_listed_as_exact_cartesian_products():
    missing = {("s", "v", 0), ("s", "v", 1), ("t", "v", 0), ("t", "v", 1), ("t", "w", 1)}
    write_results("out", make_grid(lambda method, *rest: None if rest in missing else 20, "a", "st", "vw"))
    assert "a: not run on s, t / v / seeds 0, 1; t / w / seed 1." in bench.report("out")


def test_notes_define_only_the_psnr_variant_in_the_table():
    write_scores_by_seed(a=[30])
    for metric, expected in (
        ("psnr", (True, False)),
        ("psnr_frames", (False, True)),
        ("ssim", (False, False)),
    ):
        report = bench.report("out", metrics=metric)
        assert ("clip-level" in report, "at peak 1" in report) == expected


def test_every_table_has_the_task_note_and_the_source_size():
    fields = {"task_note": "Times are per snapshot.", "source_size": [8, 6], "constant_frames": [0]}
    write_results("out", make_grid(lambda *key: fields))
    for report, table_count in zip(get_reports(), (3, 3, 3, 5), strict=True):
        assert report.count("t: Times are per snapshot.") >= table_count
        assert report.count("v is upscaled from 8x6 to 16x16") >= table_count
        assert "and ssim: 1 of 4 in v." in report
    assert "Constant frames" not in bench.report("out", metrics="psnr,seconds")


@pytest.mark.parametrize("methods", [["a", "b"], ["a", "b[init_seed=0]", "b[init_seed=1]"]])
def test_unmetered_reading_has_no_value_and_no_mean(methods):
    cells = make_grid(
        lambda method, *rest: {"readings": {"peak_memory_mb": 9 if method == "a" else 1}}, methods, "t", "vw"
    )
    readings = {"peak_memory_mb": None, "unmetered": {"peak_memory_mb": "it started a child process"}}
    write_results("out", cells | {(methods[-1], "t", "w", 1): {"readings": readings}})
    metered, unmetered = parse_tables(metrics="peak_memory_mb")[0][1:]
    assert unmetered[2:] == ["<strong>1.0 ± 0.0</strong>", "§", "§"]
    assert all("<strong>" in entry for entry in metered[3:])
    assert all("is not measured: it started a child process." in report for report in get_reports())
    assert "§" not in bench.report("out", metrics="seconds")


def test_busy_note_names_the_retime_flag_as_code():
    write_results("out", make_grid(lambda *key: {"readings": {"busy": True}}))
    terminal, markdown, latex, html = get_reports()
    assert "`bench run --retime`" in terminal
    assert "<code>bench run --retime</code>" in MarkdownIt().render(markdown)
    assert r"\texttt{bench run -{}-retime}" in latex
    assert "<code>bench run --retime</code>" in html


@pytest.mark.parametrize("methods", [["b"], ["b[init_seed=0]", "b[init_seed=1]"]])
def test_reports_state_the_precision_that_ran(methods):
    cells = make_grid(lambda *key: 20) | make_grid(lambda *key: {"readings": {"precision": "tf32"}}, methods)
    write_results("out", cells)
    assert all("fp32 for a; tf32 for b" in report for report in get_reports())
    assert "cpu, tf32" in bench.report("out", format="html")
    assert "fp32" not in bench.report("out", methods="b")
