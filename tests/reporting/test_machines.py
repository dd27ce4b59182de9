"""Tests how reports compare the costs of CPU cells, GPU cells and imported results, and mark the methods."""

import pytest

import bench
from bench.reporting.figures.time_charts import make_convergence_charts, make_pareto_charts
from bench.reporting.selection import select_results
from bench.reporting.tables.overview import make_leaderboard, make_resource_tables
from report_helpers import get_reports, parse_tables
from synthetic import make_grid, write_results

ON_GPU = {"machine": {"gpu": "H100"}}
IMPORTED = {"imported": True, "progress": [], "readings": {"peak_memory_mb": None, "setup_seconds": None}}


def write_methods(directory="out", **fields):
    return write_results(directory, make_grid(lambda method, *rest: fields[method], fields, seeds=[0]))


def test_report_of_a_mixed_cpu_and_gpu_run_is_whole():
    write_methods(tv={"psnr": 20, "seconds": 1}, net=ON_GPU | {"psnr": 30, "seconds": 2})
    selection = select_results(bench.load("out"))
    leaderboard = make_leaderboard(selection)
    assert leaderboard.header[-4:] == ["Time (s)", "Peak memory (MB)", "Device", "Cells"]
    assert [[cell.text for cell in row[-4:-1]] for row in leaderboard.rows] == [
        ["2.00", "120.2", "GPU"],
        ["1.00", "120.2", "CPU"],
    ]
    (pareto,), (convergence,) = make_pareto_charts(selection), make_convergence_charts(selection)
    assert [(point.x, point.y) for point in pareto.pareto_front] == [(1, 20), (2, 30)]
    for chart in (pareto, convergence):
        assert [series.label for series in chart.series] == ["tv on CPU", "net on GPU"]
    assert len(make_resource_tables(selection)) == 1
    assert [table[0][-1] for table in parse_tables()] == ["Rank", "Device", "Device"]
    assert not any("other machine" in report for report in get_reports())


def test_times_of_one_method_on_both_devices_stay_separate():
    write_methods("cpu", tv={"seconds": 1}, net={"seconds": 50})
    write_methods("gpu", net=ON_GPU | {"seconds": 2})
    charts = make_pareto_charts(select_results(bench.load("cpu", "gpu")))
    assert [{series.method: series.points[0].x for series in chart.series} for chart in charts] == [
        {"tv": 1, "net": 50},
        {"tv": 1, "net": 2},
    ]


def test_cpu_of_another_machine_is_not_grouped_with_the_gpu():
    write_methods(tv={"machine": {"cpu": "Second"}}, net=ON_GPU)
    assert len(parse_tables(metrics="seconds")) == 2
    assert [len(table) - 1 for table in parse_tables(cell="psnr,ssim")] == [2, 1, 1]  # scores, then times


def test_imported_time_is_shown_only_if_given_and_is_never_compared():
    write_methods(
        a={"seconds": 5},
        b={"seconds": 9, "psnr": 21},
        timed=IMPORTED | {"seconds": 1, "psnr": 30},
        untimed=IMPORTED | {"seconds": None},
    )
    (table,) = parse_tables(cell="psnr")
    assert [row[1:] for row in table[1:]] == [
        ["a", "20.00", "<strong>5.00</strong>"],
        ["b", "21.00", "9.00"],
        ["timed (imported)", "<strong>30.00</strong>", "1.00"],
        ["untimed (imported)", "20.00", "–"],
    ]
    selection = select_results(bench.load("out"))
    (pareto,), (convergence,) = make_pareto_charts(selection), make_convergence_charts(selection)
    assert [point.x for point in pareto.pareto_front] == [5, 9]
    for chart in (pareto, convergence):
        assert [series.label for series in chart.series] == ["a", "b", "timed (imported)"]
    for report in get_reports():
        assert "An imported method ran outside bench" in report
        assert "unknown hardware" not in report


@pytest.mark.parametrize("methods", [["m"], ["m[init_seed=0]", "m[init_seed=1]"]])
def test_tuning_determinism_and_backend_are_stated(methods):
    readings = {
        "deterministic": False,
        "nondeterministic_operations": "cumsum",
        "backend": "torch",
        "backend_fallback": "Using plain PyTorch instead of triton.",
    }
    cells = make_grid(lambda *key: {"readings": readings, "tuning_budget": 20}, methods, "s")
    write_results("out", cells | make_grid(lambda *key: 20, methods, "t"))
    first, second = (row[1] for row in parse_tables()[0][1:])
    assert first == f"{second} (tuned, 20 trials) ¶"
    assert "(partly tuned, 20 trials)" in parse_tables(columns="methods")[0][0][-1]
    report = " ".join(bench.report("out", metrics="seconds").split())
    for note in (
        "¶ Opted out",
        "no deterministic form of cumsum",
        "Backend: torch for m",
        "instead of triton.",
    ):
        assert note in report


def test_mosaic_psnr_has_its_own_column():
    info = {"higher_is_better": True, "key": "k", "params": {}}
    fields = {"scores": {"psnr_mosaic": 31.234}, "metrics": {"psnr_mosaic": info}}
    write_results("out", make_grid(lambda *key: fields, seeds=[0]), primary_metric="psnr_mosaic")
    report = bench.report("out")
    assert report.startswith("Mosaic PSNR (dB)")
    assert "31.23" in report
    assert "Bayer sensor" in report
