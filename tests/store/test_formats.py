"""Format 1, as commit 51f7756 wrote it to `tests/fixtures/format1`, and the JSON Lines snapshots."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas
import pytest

import bench

FORMAT1 = Path(__file__).parents[1] / "fixtures/format1"
SNAPSHOT = Path("baseline/sci.results.jsonl")


@pytest.mark.parametrize("name", ["run", "saved"])
def test_format_1_loads_with_every_column_and_field(name):
    results, expected = bench.load(FORMAT1 / name), pandas.read_csv(FORMAT1 / "export.csv")
    columns = expected.columns.drop(["task_params", "message"])
    pandas.testing.assert_frame_equal(results.rows[columns], expected[columns], check_dtype=False)
    for path in (FORMAT1 / name).glob("cells/*.json"):
        stored = json.loads(path.read_text())
        if stored["labels"]["task"] == "sci":
            stored["task_params"]["joint_snapshots"] = True
        assert stored.items() <= results.record(**stored["labels"]).items()


def test_format_1_loads_arrays_and_cells_that_have_not_run():
    results, labels = bench.load(FORMAT1 / "run"), ("joint[steps=2]", "denoise")
    frame_mse = np.square(results.estimate(*labels).clip(0, 1) - results.truth(*labels)).mean((1, 2, 3))
    assert frame_mse == pytest.approx(results.record(*labels)["frame_mse"], rel=1e-5)
    assert len(results.extras(*labels)["codes"]) == 4
    assert [row.status for row in bench.load(FORMAT1 / "saved").cells] == ["ok"] * 4 + ["not run"] * 4


def test_snapshot_of_format_1_preserves_rows_and_their_order():
    shutil.copytree(FORMAT1 / "saved", "baseline")
    bench.save_baseline(FORMAT1 / "run", "baseline")
    assert list(Path("baseline").iterdir()) == [SNAPSHOT]
    assert bench.export("baseline") == bench.export(FORMAT1 / "run")
    assert bench.report("baseline") == bench.report(FORMAT1 / "run")
    keys = [tuple(json.loads(line).values())[:4] for line in SNAPSHOT.read_text().splitlines()[1:]]
    assert keys == sorted(keys)


def test_snapshot_loads_with_windows_line_endings_and_a_byte_order_mark():
    bench.save_baseline(FORMAT1 / "run", "baseline")
    SNAPSHOT.write_text(SNAPSHOT.read_text() + "\n", "utf-8-sig", newline="\r\n")
    assert bench.export("baseline") == bench.export(FORMAT1 / "run")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [('\n{"method"', '\n<<<<<<< HEAD\n{"method"', "Line 2 of"), ('"format": 2', '"format": 3', "format 3")],
)
def test_invalid_snapshot_is_rejected_and_not_overwritten(old, new, message):
    bench.save_baseline(FORMAT1 / "run", "baseline")
    text = SNAPSHOT.read_text().replace(old, new, 1)
    SNAPSHOT.write_text(text)
    for action in (lambda: bench.load("baseline"), lambda: bench.save_baseline(FORMAT1 / "run", "baseline")):
        with pytest.raises(bench.UsageError, match=message):
            action()
    assert SNAPSHOT.read_text() == text


def test_version_note_names_the_difference_and_the_current_version(run, in_process):
    run(methods="tval3d", seeds=[0, 1], set={"tval3d.steps": 4})
    run(methods="tval3d", seeds=0, set={"tval3d.steps": 8})
    note = "tval3d #1 is the current version. It differs from #2 in the method's steps (4 to 8)."
    assert note in " ".join(bench.report("out").split())
