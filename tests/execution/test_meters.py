"""Every cost of a method appears in some column, or that column is None with a reason."""

import multiprocessing
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import bench
from bench.execution import host_memory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="host memory is measured on Linux")
WORK_SECONDS, WORK_MB = 0.3, 100
ALLOCATE = f"torch.ones({WORK_MB} * 2**18)"


def get_readings(method):
    return bench.load("out").record(method)["readings"]


def test_peak_memory_is_relative_to_the_end_of_prepare(run):
    @dataclass
    class Allocator:
        megabytes: int = 0

        def prepare(self, setup):
            retained = torch.ones(40 * 2**18)
            blocks = [torch.ones(2**18) for _ in range(300)]
            del blocks  # freed pages must count toward neither the baseline nor the peak
            return retained

        def reconstruct(self, problem):
            torch.ones(self.megabytes * 2**18)
            save = np.save
            np.save = lambda *arguments: (torch.ones(200 * 2**18), save(*arguments))
            problem.submit(problem.y)  # the 200 MB that saving allocates are not metered
            return problem.y

    rows = run(methods=Allocator, set={"allocator.megabytes": [0, 120]})
    assert rows.peak_memory_mb.tolist() == pytest.approx([0, 120], abs=8)
    assert rows.setup_memory_mb.tolist() == pytest.approx([40, 40], abs=8)
    assert rows.host_memory_mb.equals(rows.peak_memory_mb)
    assert rows.gpu_memory_mb.isna().all()


def test_peak_memory_excludes_the_code_pages_of_torch(run):
    class NoWarmUp:
        def reconstruct(self, problem):
            x = torch.fft.irfft2(torch.fft.rfft2(problem.y))
            torch.linalg.svd(x)
            return torch.conv2d(x, torch.ones(3, 3, 3, 3), padding=1)

    assert run(methods=NoWarmUp).peak_memory_mb[0] < 4


def test_peak_memory_is_none_if_the_peak_cannot_be_reset(run, monkeypatch):
    monkeypatch.setattr("bench.execution.host_memory.reset_peak_resident_size", lambda: False)
    assert run(debug=True).peak_memory_mb.isna().all()


def test_child_process_memory_is_none_with_a_reason(run, plugin):
    header = f"""
        import multiprocessing, numpy
        context = multiprocessing.get_context("fork")
        def work():
            numpy.ones({WORK_MB} * 2**17)
    """
    file = plugin(
        header=header,
        forked="child = context.Process(target=work); child.start(); child.join()",
        executed="subprocess.run([sys.executable, '-c', 'bytearray(10**7)'])",
        running="self.child = subprocess.Popen(['sleep', '60'])",
        locking="self.lock = multiprocessing.get_context('spawn').RLock()",
    )
    rows = run(methods="forked,executed,running,locking", plugins=[file]).set_index("method")
    for method in ("forked", "executed", "running"):
        readings = get_readings(method)
        assert set(readings["unmetered"]) == {"peak_memory_mb", "host_memory_mb"}
        assert "child processes" in readings["unmetered"]["peak_memory_mb"]
        assert readings["peak_memory_mb"] is readings["host_memory_mb"] is None
    assert rows.seconds.notna().all()
    assert get_readings("locking")["unmetered"] == {}


def test_worker_started_in_prepare_is_metered(run):
    class Idle:
        def prepare(self, setup):
            connection, child_connection = multiprocessing.Pipe()

            def serve():
                child_connection.send("ready")
                child_connection.recv()
                np.ones(WORK_MB * 2**17)
                while time.process_time() < WORK_SECONDS:
                    pass
                child_connection.send("done")
                child_connection.recv()

            multiprocessing.get_context("fork").Process(target=serve).start()
            connection.recv()
            time.sleep(0.3)  # until the worker blocks
            return connection

        def reconstruct(self, problem):
            return problem.y

    class Active(Idle):
        def reconstruct(self, problem):
            problem.prepared.send("start")
            problem.prepared.recv()
            return problem.y

    run(methods=[Idle, Active])
    assert set(get_readings("idle")["unmetered"]) == {"setup_memory_mb", "setup_peak_memory_mb"}
    assert get_readings("active")["peak_memory_mb"] is None
    assert get_readings("active")["cpu_seconds"] > WORK_SECONDS / 2


def test_submitted_callable_is_metered_and_rate_limited(run, plugin):
    body = f"""
        calls = []
        def compute_estimate():
            calls.append({ALLOCATE}.sum())
            time.sleep({WORK_SECONDS})
            return x
        for _ in range(5):
            problem.submit(compute_estimate)
            time.sleep(0.1)
        x = bench.Result(x, {{"call_count": len(calls)}})
    """
    cheap_body = "for _ in range(3): time.sleep(0.3); problem.submit(lambda: x)"
    row = run(methods="lazy,cheap", plugins=[plugin(lazy=body, cheap=cheap_body)]).iloc[0]
    assert row.seconds >= WORK_SECONDS + 0.5
    assert row.peak_memory_mb == pytest.approx(WORK_MB, abs=8)
    assert bench.load("out").extras("lazy")["call_count"] == 1
    assert len(bench.load("out").record("cheap")["progress"]) >= 2
    assert get_readings("cheap")["unmetered"] == {}


def test_import_and_unpickling_count_as_setup(run, plugin):
    class Unpickled:
        def __getstate__(self):
            return {"size": WORK_MB * 2**18}

        def __setstate__(self, state):
            self.model = torch.ones(state["size"])
            time.sleep(WORK_SECONDS)

        def reconstruct(self, problem):
            return problem.y

    file = plugin(header=f"MODEL = {ALLOCATE}; time.sleep({WORK_SECONDS})", imported="pass")
    rows = run(methods=["imported", Unpickled], plugins=[file])
    assert (rows.setup_seconds >= WORK_SECONDS).all()
    assert rows.setup_memory_mb.tolist() == pytest.approx([WORK_MB] * 2, abs=8)
    assert (rows.peak_memory_mb < 8).all()


def test_task_import_is_not_charged_to_the_method(run):
    Path("task.py").write_text(
        f"import bench, torch\nfrom helpers import Mixing\nTABLE = {ALLOCATE}\n"
        "class Task(Mixing): pass\n@bench.hookimpl\ndef bench_tasks(): return {'mine': Task}\n"
    )
    assert run(tasks="mine", plugins=["task.py"]).setup_memory_mb[0] < 8


def test_prepare_reports_its_peak_and_whether_it_filled_a_cache(run):
    class Trained:
        def prepare(self, setup):
            print("Loading the weights.")
            torch.ones(WORK_MB * 2**18)
            bench.cached_file("test_meters weights", lambda stream: stream.write(bytes(2**14)))

        def reconstruct(self, problem):
            return problem.y

    rows = run(methods=Trained, seeds=[0, 1])
    assert rows.setup_peak_memory_mb.tolist() == pytest.approx([WORK_MB] * 2, abs=16)
    assert (rows.setup_memory_mb < 16).all()
    records = [bench.load("out").record(seed=seed) for seed in (0, 1)]
    assert [record["readings"]["cold_cache"] for record in records] == [True, False]


@pytest.mark.parametrize(
    ("max_threshold", "expected"),
    [(2**30, {-3: 2**30, -1: 2**31 - 1}), (2**25, {-3: 2**25, -1: 2**31 - 1}), (0, {})],
)
def test_trim_threshold_is_set_only_with_an_accepted_mmap_threshold(monkeypatch, max_threshold, expected):
    accepted = {}

    def mallopt(parameter, value):
        if parameter == -3 and value > max_threshold:
            return 0
        accepted[parameter] = value
        return 1

    monkeypatch.setattr(host_memory, "_LIBC", SimpleNamespace(mallopt=mallopt))
    host_memory.keep_freed_memory()
    assert accepted == expected
