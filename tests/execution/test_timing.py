"""The `seconds` column, and the `shared` and `busy` flags that qualify it."""

import os
import subprocess
import sys
import time

import numpy as np
import pytest
import torch

import bench
from bench.execution.cpu_contention import was_busy


def test_seconds_exclude_prepare_and_saving_intermediate_estimates(run):
    class Sleeper:
        def prepare(self, setup):
            time.sleep(0.5)

        def reconstruct(self, problem):
            save = np.save

            def save_slowly(*arguments):
                time.sleep(1.5)
                save(*arguments)

            np.save = save_slowly  # affects only the cell's process
            start_time = time.perf_counter()
            time.sleep(0.2)
            extras = {"method_seconds": time.perf_counter() - start_time, "threads": torch.get_num_threads()}
            problem.submit(problem.y)
            extras["total_seconds"] = time.perf_counter() - start_time
            return bench.Result(problem.y, extras | {"is_preloaded": float("torch._dynamo" in sys.modules)})

    row = run(methods=Sleeper, threads=1).iloc[0]
    results = bench.load("out")
    extras = results.extras()
    assert 0.2 <= row.seconds < extras["method_seconds"] + 0.4
    assert extras["total_seconds"] >= 1.7
    assert row.setup_seconds >= 0.5
    assert row.cpu_seconds < row.seconds
    assert (row.threads, extras["threads"], row.shared, extras["is_preloaded"]) == (1, 1, False, 1)
    assert results.record()["progress"] == [
        [pytest.approx(row.seconds, abs=0.4), pytest.approx(row.psnr, abs=1e-3)]
    ]


def test_cells_that_share_a_device_are_marked_shared(run):
    assert run(seeds=[0, 1], jobs=2).shared.all()
    assert "shared their device" in bench.report("out")


@pytest.mark.skipif(sys.platform != "linux", reason="pins two processes to one processor")
def test_cell_that_competes_for_its_processor_is_marked_busy(run):
    processor = {min(os.sched_getaffinity(0))}

    class BusyLoop:
        def prepare(self, setup):
            os.sched_setaffinity(0, processor)

        def reconstruct(self, problem):
            end = time.process_time() + 0.3
            while time.process_time() < end:
                pass
            return problem.y

    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as competitor:
        try:
            os.sched_setaffinity(competitor.pid, processor)
            assert run(methods=BusyLoop, threads=1).busy.all()
        finally:
            competitor.kill()
    assert "other processes were using the CPU" in bench.report("out")


@pytest.mark.parametrize(
    ("wall_seconds", "other_seconds", "wait_seconds", "processor_count", "thread_count", "expected"),
    [
        pytest.param(100, 15, 15, 1, 1, True, id="lost 15% of its one core"),
        pytest.param(100, 2, 2, 1, 1, False, id="lost 2%"),
        pytest.param(100, 15, 0, 2, 1, False, id="light load on the other core"),
        pytest.param(100, 90, 0, 2, 1, True, id="heavy load on a possible hyperthread"),
        pytest.param(100, 0, 80, 2, 2, False, id="waiting for its own threads"),
        pytest.param(0.01, 0, 0.006, 2, 2, True, id="too short for the kernel's ticks"),
    ],
)
def test_was_busy_applies_each_threshold(
    wall_seconds, other_seconds, wait_seconds, processor_count, thread_count, expected
):
    assert was_busy(wall_seconds, other_seconds, wait_seconds, processor_count, thread_count) is expected
