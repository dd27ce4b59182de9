"""The keywords of `bench.run`, the rerun of skipped cells, and large grids."""

import inspect
import os
import resource
import sys
from pathlib import Path

import pytest
import torch

import bench
from bench.store.result_store import ResultStore
from helpers import SMALL_RUN_ARGUMENTS

pytestmark = pytest.mark.usefixtures("in_process")


def test_every_keyword_is_documented():
    for name in inspect.signature(bench.run).parameters:
        assert f"\n    {name}: " in inspect.getdoc(bench.run)


def test_unknown_keyword_is_a_type_error(run):
    with pytest.raises(TypeError, match="unexpected keyword argument 'method'"):
        run(method="joint")
    assert not Path("out").exists()


def test_method_skips_are_rerun_and_task_skips_are_reused(run):
    class NeedsLibrary:
        def reconstruct(self, problem):
            if not os.path.exists("library"):  # noqa: PTH110
                raise bench.Skip("Install the library.")
            return problem.y

    options = {"methods": NeedsLibrary, "tasks": "approx,sci[bayer=rggb]", "color": False}
    for _ in range(2):
        assert run(**options).status.tolist() == ["skipped", "skipped"]
    assert len(list(Path("out/cells").glob("*.json"))) == 2
    assert run(**options, dry_run=True).action.tolist() == ["run", "reuse"]
    Path("library").touch()
    assert run(**options).status.tolist() == ["ok", "skipped"]


@pytest.mark.skipif(torch.version.cuda is not None, reason="CUDA's libraries alone map more than the limit")
def test_million_cell_grid_is_rejected_within_2_gb_of_memory(cli):
    values = ",".join(map(str, range(1, 1001)))
    sweep = ["--methods", "joint", "--tasks", "cs", "--seeds", values, "--set", f"joint.steps={values}"]

    def set_limits():
        resource.setrlimit(resource.RLIMIT_AS, (2 * 2**30,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))

    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    process = cli("run", *SMALL_RUN_ARGUMENTS, *sweep, preexec_fn=set_limits, env=os.environ | threads)
    assert (process.returncode, process.stderr) == (
        2,
        "Error: The grid has at least 1,000,000 cells; the limit is 100,000.\n",
    )
    assert not Path("out").exists()


def replicate_cell(source, directory, count):
    """Stores `count` copies of the cell in `source`, each with a distinct method, task and video."""
    (request,), target = ResultStore(Path(source)).read_requests(), ResultStore(Path(directory))
    record = ResultStore(Path(source)).read_record(request.cells[0].id)
    entries = []
    for index in range(count):
        labels = {name: f"{name}{index}" for name in ("method", "task", "video", "task_key", "pixels")}
        entries.append(request.cells[0].model_copy(update=labels | {"id": f"{index:024x}"}))
        target.add_record(record.model_copy(update={"id": entries[-1].id}))
    target.add_request(request.model_copy(update={"cells": entries}))


def test_export_work_is_linear_in_the_cell_count(run):
    def count_traced_events_per_row(directory):
        count = 0

        def trace(*_):
            nonlocal count
            count += 1
            return trace

        sys.settrace(trace)
        try:
            text = bench.export(directory)
        finally:
            sys.settrace(None)
        return count / (len(text.splitlines()) - 1)

    run()
    bench.export("out")
    replicate_cell("out", "few", 50)
    replicate_cell("out", "many", 500)
    assert count_traced_events_per_row("many") <= 1.05 * count_traced_events_per_row("few")
