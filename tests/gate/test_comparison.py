"""Tests `bench compare` on edited copies of one real run. `perf/gate.py` tests it on real timings."""

import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

import bench
from bench.reporting.gate_report import render_comparison
from synthetic import write_results

RUN_OPTIONS = {"methods": "backprojection,tval3d", "tasks": "inpaint", "videos": "bunny", "seeds": [0, 1, 2]}
RUN_OPTIONS |= {"size": 16, "frames": 4, "quiet": True, "device": "cpu"}


def edit_records(directory, modify, method="tval3d", seeds=(0, 1, 2)):
    """Applies `modify` to the stored JSON records at `seeds` whose method label starts with `method`."""
    for path in Path(directory, "cells").glob(f"{method}*.json"):
        record = json.loads(path.read_text())
        if record["labels"]["seed"] in seeds:
            modify(record)
            path.write_text(json.dumps(record))


def edit_requests(directory, modify):
    for path in Path(directory, "requests").iterdir():
        request = json.loads(path.read_text())
        for cell in request["cells"]:
            cell.pop("time", None)  # so that the cell inherits the request's time
        modify(request)
        path.write_text(json.dumps(request))


def set_readings(**values):
    return lambda record: record["readings"].update(values)


def reduce_psnr(decibels):
    return lambda record: record["scores"].update(psnr=record["scores"]["psnr"] - decibels)


@pytest.fixture(scope="module")
def original_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    bench.run(**RUN_OPTIONS, out=directory)
    edit_records(directory, set_readings(seconds=1.0, peak_memory_mb=50.0, busy=False), method="")
    edit_records(
        directory, set_readings(setup_seconds=0.5, setup_memory_mb=100.0, cold_cache=False), method=""
    )
    return directory


@pytest.fixture(autouse=True)
def _copy_run(original_run, tmp_path):
    shutil.copytree(original_run, tmp_path / "old")
    shutil.copytree(original_run, tmp_path / "new")


def list_regressions(**options):
    return [
        (finding.method, finding.metric) for finding in bench.compare("old", "new", **options).regressions
    ]


@pytest.mark.parametrize(
    ("modify", "seeds", "expected"),
    [
        (reduce_psnr(0), (0, 1, 2), None),
        (reduce_psnr(0.2), (0, 1, 2), None),
        (reduce_psnr(-3), (0, 1, 2), None),
        (reduce_psnr(0.5), (0, 1, 2), "psnr"),
        (reduce_psnr(3), (1,), "psnr"),
        (set_readings(seconds=2.0), (0, 1, 2), "time"),
        (set_readings(seconds=1.3), (0, 1, 2), None),
        (set_readings(seconds=9.0), (1,), None),
        (set_readings(peak_memory_mb=100.0), (0, 1, 2), "memory"),
        (set_readings(peak_memory_mb=None), (1,), "memory"),
        (set_readings(setup_memory_mb=400.0), (0, 1, 2), "setup_memory"),
        (set_readings(setup_memory_mb=120.0), (0, 1, 2), None),
        (set_readings(setup_memory_mb=None), (0, 1, 2), "setup_memory"),
        (lambda record: record.update(status="failed"), (1,), "status"),
        (lambda record: record.update(status="skipped"), (1,), "status"),
        (lambda record: record.update(status="timeout"), (1,), "status"),
    ],
)
def test_only_changes_beyond_the_tolerance_are_regressions(modify, seeds, expected):
    edit_records("new", modify, seeds=seeds)
    assert list_regressions() == ([("tval3d", expected)] if expected else [])


@pytest.mark.parametrize(
    ("modify", "reason"),
    [
        (set_readings(precision="tf32"), "precision"),
        (lambda record: record["machine"].update(cpu="other"), "hardware"),
        (lambda record: record["identity"].update(threads=99), "thread count"),
        (lambda record: record["identity"].update(precision="bf16"), "precision"),
    ],
)
def test_costs_from_different_environments_are_excluded_with_a_note(modify, reason):
    for update in (modify, set_readings(seconds=5.0, peak_memory_mb=500.0), reduce_psnr(1)):
        edit_records("new", update)
    assert list_regressions() == [("tval3d", "psnr")]
    assert reason in render_comparison(bench.compare("old", "new")).split("Excluded because")[1]


@pytest.mark.parametrize("flag", ["busy", "shared"])
def test_busy_or_shared_machine_excludes_time_but_not_memory(flag):
    edit_records(
        "new", set_readings(seconds=5.0, peak_memory_mb=500.0, setup_memory_mb=500.0, **{flag: True})
    )
    assert list_regressions() == [("tval3d", "memory"), ("tval3d", "setup_memory")]
    assert "the machine was busy or shared: time" in render_comparison(bench.compare("old", "new"))


def test_setup_memory_ignores_cells_that_filled_a_cache():
    edit_records("new", set_readings(setup_memory_mb=400.0, cold_cache=True))
    assert list_regressions() == []
    assert any("filled a cache" in note for note in bench.compare("old", "new").notes)
    edit_records("new", set_readings(cold_cache=False), seeds=(2,))
    assert list_regressions() == [("tval3d", "setup_memory")]


def test_setup_memory_is_checked_if_both_runs_filled_a_cache():
    edit_records("old", set_readings(cold_cache=True))
    edit_records("new", set_readings(setup_memory_mb=400.0, cold_cache=True))
    assert list_regressions() == [("tval3d", "setup_memory")]


def test_setup_memory_tolerance_defaults_to_memory_tolerance():
    edit_records("new", set_readings(setup_memory_mb=400.0))
    assert list_regressions(tolerance="memory=off") == list_regressions(tolerance="tval3d.memory=5") == []
    assert list_regressions(tolerance=["memory=off", "setup_memory=2"]) == [("tval3d", "setup_memory")]


def test_slower_setup_is_a_note_unless_it_has_a_tolerance():
    edit_records("new", set_readings(seconds=0.1, setup_seconds=1.4))
    comparison = bench.compare("old", "new")
    assert comparison.passed
    assert any("tval3d / inpaint / bunny (0.50 s to 1.40 s)" in note for note in comparison.notes)
    assert list_regressions(tolerance="setup_time=2") == [("tval3d", "setup_time")]


def test_missing_cost_is_a_regression_unless_the_baseline_has_none():
    clear_peak_memory = set_readings(
        peak_memory_mb=None, unmetered={"peak_memory_mb": "It used child processes."}
    )
    edit_records("new", clear_peak_memory)
    assert bench.compare("old", "new").regressions[0].detail.endswith("It used child processes.")
    edit_records("old", clear_peak_memory)
    assert list_regressions() == []


def test_tolerances_can_be_set_for_all_and_per_method():
    for update in (reduce_psnr(1), set_readings(seconds=2.0)):
        edit_records("new", update, method="")
    assert list_regressions(tolerance=["psnr=2", "time=off"]) == []
    assert list_regressions(tolerance=["tval3d.psnr=2", "backprojection.time=3"]) == [
        ("backprojection", "psnr"),
        ("tval3d", "time"),
    ]
    for invalid, message in (
        ("psrn=1", "Did you mean"),
        ("tval.psnr=1", "tval3d"),
        ("time=0.5", "factor"),
        ("1", "METRIC"),
    ):
        with pytest.raises(bench.UsageError, match=message):
            list_regressions(tolerance=[invalid])


def test_missing_cell_is_a_regression_but_new_method_is_not():
    edit_requests(
        "new",
        lambda request: request.update(
            cells=[cell for cell in request["cells"] if cell["method"] != "tval3d"]
        ),
    )
    assert list_regressions() == [("tval3d", "status")]
    assert list_regressions(subset=True) == []
    reverse_findings = bench.compare("new", "old").findings
    assert [finding.verdict for finding in reverse_findings if finding.method == "tval3d"] == ["new"]
    next(Path("new/cells").glob("back*.json")).unlink()
    assert list_regressions(subset=True) == [("backprojection", "status")]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [({"start": 1}, "different pixels"), ({"set": {"inpaint.rate": 0.3}}, "different parameters")],
)
def test_runs_on_different_problems_are_rejected(overrides, message):
    bench.run(**RUN_OPTIONS | {"methods": "backprojection", "seeds": 0} | overrides, out="new")
    with pytest.raises(bench.UsageError, match=f"not comparable.*{message}"):
        list_regressions()


def test_runs_with_different_measurements_are_rejected():
    edit_records("new", lambda record: record["measurement_sketch"].reverse())
    with pytest.raises(bench.UsageError, match="different measurements"):
        list_regressions()


def test_command_exits_with_1_on_regression_in_every_format(cli):
    assert cli("compare", "old", "new").returncode == 0
    edit_records("new", reduce_psnr(0.5))
    edit_records("new", lambda record: record.update(status="failed", message="<b>&\x00"), "back", [0])
    table, markdown = (cli("compare", "old", "new", "--format", format) for format in ("table", "markdown"))
    assert (table.returncode, markdown.returncode) == (1, 1)
    assert "-0.50 dB" in table.stdout
    assert markdown.stdout.startswith("### Failed: 2 worse")
    assert cli("compare", "old", "new", "--format", "junit", "--output", "gate.xml").returncode == 1
    suite = ElementTree.parse("gate.xml").find("testsuite")
    assert (suite.get("failures"), len(suite.findall("*/failure")), suite.get("tests")) == (
        "2",
        2,
        str(len(suite)),
    )
    assert "<b>&" in suite.find("*/failure").get("message")
    assert cli("compare", "old", "missing").returncode == 2


def test_baseline_omits_arrays_and_never_overwrites_a_run():
    Path("old/notes.json").write_text("user notes")
    bench.save_baseline("new", "baseline")
    assert [path.name for path in Path("baseline").iterdir()] == ["custom.results.jsonl"]
    assert bench.compare("baseline", "new").paired_cell_count == 6
    with pytest.raises(bench.UsageError, match="holds a run"):
        bench.save_baseline("baseline", "new")


def test_several_runs_give_one_leaderboard_and_a_history():
    shutil.copytree("new", "newest")
    for day, directory in enumerate(("old", "new", "newest"), 1):
        edit_requests(
            directory, lambda request, day=day: request.update(commit=str(day) * 12, time=f"2027-01-0{day}")
        )
    edit_records("new", reduce_psnr(1))
    edit_records("newest", reduce_psnr(0.9))
    baseline_psnr = bench.load("old").rows.query("method == 'tval3d'").psnr.mean()
    leaderboard, history = bench.report("newest", "old", "new").split("History")
    assert f"{baseline_psnr - 0.9:.2f} ±" in leaderboard
    assert history.split()[11:14] == ["1111111", "2222222", "3333333"]
    line = next(line for line in history.splitlines() if "tval3d" in line)
    assert line.split()[3:] == [
        f"{baseline_psnr:.2f}",
        f"{baseline_psnr - 1:.2f}",
        "▼",
        "psnr",
        f"{baseline_psnr - 0.9:.2f}",
    ]
    assert "History" not in bench.report("new")


def test_timings_from_different_hardware_are_never_averaged():
    for update in (lambda record: record["machine"].update(cpu="Other CPU"), set_readings(seconds=3.0)):
        edit_records("new", update, method="")
    tables = bench.report("old", "new").split("History")[0].split("Time (s)")[1:]
    assert [("1.00 ± 0.00" in text, "3.00 ± 0.00" in text, "Other CPU" in text) for text in tables] == [
        (True, False, False),
        (False, True, True),
    ]


def test_method_removed_from_the_suite_is_missing_despite_its_old_records():
    suite = 'videos = "bunny"\ntasks = "cs"\nframes = 2\n[methods.backprojection]\n'
    Path("s.toml").write_text(suite + '[methods.other]\nuse = "backprojection"\n')
    bench.run(suite="s.toml", out="run", quiet=True)
    bench.save_baseline("run", "old", force=True)
    Path("s.toml").write_text(suite)
    bench.run(suite="s.toml", out="run", quiet=True)
    regressions = bench.compare("old", "run").regressions
    assert [finding.detail for finding in regressions] == ["ok to missing (seed 0)"]


def test_baseline_with_a_missing_record_is_rejected():
    next(Path("old/cells").glob("*.json")).unlink()
    with pytest.raises(bench.UsageError, match="has no record for 1"):
        list_regressions()


def test_time_is_excluded_if_most_seeds_shared_their_device():
    edit_records("new", set_readings(shared=True), seeds=(0, 1))
    edit_records("new", set_readings(seconds=9.0))
    assert list_regressions() == []


def test_table_has_the_notes_on_the_task_and_on_upscaled_clips():
    fields = {"task_note": "Times are per snapshot.", "source_size": [8, 6]}
    for directory, psnr in (("first", 30), ("second", 20)):
        write_results(directory, {("a", "t", "v", 0): fields | {"psnr": psnr}})
    text = render_comparison(bench.compare("first", "second"))
    assert "t: Times are per snapshot." in text
    assert "v is upscaled from 8x6 to 16x16" in text
    assert "PSNR is clip-level" in text
