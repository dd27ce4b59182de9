"""Tests the content and layout of tables, on synthetic results."""

import subprocess
import sys

import pytest

import bench
from bench.reporting.history import make_history_tables
from bench.reporting.output import render_results
from bench.reporting.selection import select_results
from bench.utils.labels import parse_label
from report_helpers import get_ranks, get_reports, parse_tables, write_scores_by_seed
from synthetic import CI_RESULTS, make_grid, write_results


def test_missing_cells_are_shown_as_not_run():
    cells = make_grid(
        lambda m, t, v, seed: 20 + seed if seed < 2 else None, "ab", videos="vw", seeds=range(5)
    )
    cells["b", "t", "v", 1] = None
    write_results("out", {key: x for key, x in cells.items() if key[::2] != ("b", "w")})
    assert parse_tables()[0][2][2:5] == ["20.00 (1 of 5 seeds)", "not run", "on 1 of 2 videos"]
    assert "Run so far: 2 of 5 seeds on v, w." in bench.report("out")


def test_rows_columns_and_metrics_can_be_selected():
    def get_psnr(method, task, video, seed):
        return 10 * ("st".index(task) + 1) + "vw".index(video[0]) + len(method) / 100

    write_results("out", make_grid(get_psnr, ["a", "b[n=1]", "b[n=10]"], "st", ["v", "w, 2"], [0]))
    (table,) = parse_tables(methods="B,a", tasks="t", videos="w, 2", metrics="psnr-frames")
    assert [row[:3] for row in table] == [
        ["Task", "Method", "w, 2"],
        ["t", "b[n=1]", "22.06"],
        ["t", "b[n=10]", "<strong>22.07</strong>"],
        ["t", "a", "22.01"],
    ]
    assert parse_tables(columns="tasks")[0][:2] == [
        ["Video", "Method", "s", "t"],
        ["v", "a", "10.01", "20.01"],
    ]
    assert parse_tables(columns="methods", methods=["b[n=10]", "a"])[0][:2] == [
        ["Task", "Video", "b[n=10]", "a"],
        ["s", "v", "<strong>10.07</strong>", "10.01"],
    ]
    assert parse_tables(columns="metrics", metrics="parameters,steps")[0][:2] == [
        ["Task", "Method", "Parameters", "Steps"],
        ["s", "a", "4,852,736", "20"],
    ]
    for invalid in ({"methods": "c"}, {"metrics": "psrn"}, {"columns": "seeds"}, {"videos": ""}):
        with pytest.raises(bench.UsageError, match="Valid choices"):
            bench.report("out", **invalid)


def test_repeats_are_averaged_and_tasks_without_shared_videos_have_separate_tables():
    repeats = [f"{method}[init_seed={n}]" for method in "ab" for n in range(3)]
    cells = make_grid(lambda method, task, video, seed: 20 + int(method[-2]) ** 2 + seed, repeats)
    cells[repeats[-1], "t", "v", 1] = {"status": "failed"}
    write_results("out", cells | make_grid(lambda *key: 9, repeats, "s", "w"))
    first, second, single_repeats = parse_tables()[:3]
    assert [row[1:3] for row in first] == [
        ["Method", "v"],
        ["a[init_seed=mean]", "<strong>22.17 ± 0.71</strong>"],
        ["b[init_seed=mean]", "21.67 (1 of 2 seeds, 1 failed)"],
    ]
    assert second[0][2] == "w"
    assert [row[1] for row in single_repeats[1:]] == repeats


@pytest.mark.parametrize(
    ("label", "name", "settings"),
    [
        ("take [2]", "take [2]", {}),
        ("take [2][frames=8] #1", "take [2]", {"frames": "8"}),
        ("joint[steps=1][widths=[8,4],rank=2]", "joint", {"steps": "1", "widths": "[8,4]", "rank": "2"}),
    ],
)
def test_labels_are_parsed_into_name_and_parameters(label, name, settings):
    assert (parse_label(label).name, parse_label(label).settings) == (name, settings)


def test_report_and_export_do_not_import_slow_libraries():
    directory = repr(str(CI_RESULTS))
    script = (
        f"import sys, bench.cli; bench.report({directory}); bench.export({directory}); print(*sys.modules)"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert {"torch", "matplotlib", "pandas", "scipy.stats", "jinja2"}.isdisjoint(process.stdout.split())


def test_mean_over_fewer_cells_shows_its_count_and_is_never_best():
    cells = make_grid(lambda method, *rest: {"a": 20, "b": 30}[method], "ab", videos="vw")
    write_results("out", cells | dict.fromkeys([("a", "t", "w", 1), ("b", "t", "w", 1), ("b", "t", "v", 1)]))
    assert [row[4] for row in parse_tables()[0]] == ["Mean", "<strong>20.00</strong>", "30.00 (2 of 3 cells)"]
    assert "is never marked as the best" in bench.report("out")
    assert "is never marked as the best" not in bench.report("out", videos="w")


def test_title_omits_standard_deviation_if_only_one_seed_has_run():
    write_scores_by_seed(a=[30, None])
    for format in ("table", "html"):
        assert "standard deviation" not in bench.report("out", format=format)


def test_single_init_seed_is_ranked_if_the_other_repeats_have_not_run():
    repeats = [f"{method}[init_seed={n}]" for method in "ab" for n in range(2)]
    write_scores_by_seed(**dict(zip(repeats, ([20], [None], [30], [None]), strict=True)))
    first, single_repeats = parse_tables()[:2]
    assert [(row[1], row[-1]) for row in first[1:]] == [(repeats[0], "2"), (repeats[2], "1")]
    assert [row[1] for row in single_repeats[1:]] == repeats


@pytest.mark.parametrize("columns", ["videos", "tasks", "methods", "metrics"])
def test_results_of_another_machine_are_never_shown_as_not_run(columns):
    def get_fields(method, task, video, seed):
        is_remote = method == "c" or (method, video) == ("b", "w") or (task, video, seed) == ("s", "v", 1)
        return {"machine": {"cpu": "Second" if is_remote else "First"}}

    write_results("out", make_grid(get_fields, "abc", "st", "vw"))
    for report in get_reports(columns=columns):
        assert "not run" not in report
        assert "Run so far" not in report
        assert "unranked" not in report
        assert all(f" on {cpu}, 2 threads" in report for cpu in ("First", "Second"))


def test_machine_tables_distinguish_not_run_from_other_machine():
    cells = make_grid(lambda *key: 20, "ab", videos="uvw", seeds=[0]) | make_grid(
        lambda *key: None, "ab", "t", "uvw", [1]
    )
    cells |= {("b", "t", "v", 0): {"machine": {"cpu": "Second"}}, ("b", "t", "w", 0): None}
    write_results("out", cells)
    first, second = parse_tables(metrics="seconds")
    assert first[2][3:5] == ["other machine", "not run"]
    assert second[1:] == [["t", "b", "1.00"]]


@pytest.mark.parametrize(
    ("metric", "title"), [("psnr_frames", "PSNR per frame (dB)"), ("ssim", "SSIM"), ("error", "error ↓")]
)
def test_tables_and_ranks_follow_the_primary_metric(metric, title):
    plugin = {"error": {"higher_is_better": False, "key": "k", "params": {}}}
    fields = {
        "a": {"psnr": 30, "scores": {"psnr_frames": 20, "ssim": 0.5, "error": 2}, "metrics": plugin},
        "b": {"psnr": 20, "scores": {"psnr_frames": 30, "ssim": 0.9, "error": 1}, "metrics": plugin},
    }
    write_results("out", make_grid(lambda method, *rest: fields[method], "ab"), primary_metric=metric)
    assert get_ranks() == get_ranks(columns="metrics") == ["2", "1"]
    assert get_ranks(metrics="psnr") == ["1", "2"]
    assert render_results(bench.load("out")).startswith(title)
    write_results("older", make_grid(lambda *key: 10, "ab"))
    (history,) = make_history_tables(["older", "out"], select_results(bench.load("out")).ranking_metric)
    assert title in history.title
    assert history.row_groups[0][0][-1].value == fields["a"]["scores"][metric]
