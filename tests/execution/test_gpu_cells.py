"""How GPU cells are started and measured, with CUDA and NVML mocked unless a test is marked `gpu`."""

import pickle
import time
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import pynvml
import pytest
import torch

import bench
from bench.execution import nvml, torch_setup
from bench.execution.job import STARTED_MARKER, Job, Outcome
from bench.execution.meters import MB, Meter
from bench.execution.sandbox import Sandbox

GPU = torch.device("cuda:0")
GPU_JOB = Job(b"", b"", None, 0, None, 0, 0, "cuda:0", "fp32", 1, {}, {}, {})


@pytest.fixture
def mock_cuda(monkeypatch):
    """An idle GPU with 10 MB allocated and a peak of 12 MB. Returns the list of NVML's processes."""
    for name, value in {
        "synchronize": None,
        "set_device": None,
        "reset_peak_memory_stats": None,
        "get_allocator_backend": "native",
        "memory_allocated": 10 * MB,
        "max_memory_allocated": 12 * MB,
        "memory_snapshot": [],
        "get_device_properties": SimpleNamespace(uuid="1234"),
    }.items():
        monkeypatch.setattr(torch.cuda, name, Mock(return_value=value))
    monkeypatch.setattr("bench.execution.cpu_contention.was_busy", Mock(return_value=False))
    processes = {"GPU-1234": ["this process"]}
    monkeypatch.setattr(pynvml, "nvmlInit", Mock())
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByUUID", str)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetComputeRunningProcesses", processes.get)
    return processes["GPU-1234"]


def measure_on_gpu(reconstruct=time.time):
    meter = Meter(GPU)
    meter.start()
    reconstruct()
    return meter.stop()


def test_prepare_is_measured_without_io_counters(monkeypatch):
    monkeypatch.setattr("psutil.Process.io_counters", Mock(side_effect=ValueError("no field rchar")))
    meter = Meter(torch.device("cpu"))
    with meter.measure_prepare():
        pass
    meter.start()
    assert meter.stop()["cold_cache"] is False


def test_free_bytes_of_graph_pools_count_as_gpu_memory(mock_cuda):
    assert measure_on_gpu()["gpu_memory_mb"] == 2
    torch.cuda.memory_snapshot.return_value = [
        {"device": device, "segment_pool_id": pool, "total_size": 100 * MB, "allocated_size": 4 * MB}
        for device, pool in ((0, (0, 0)), (0, (1, 0)), (1, (2, 0)))
    ]
    assert measure_on_gpu()["gpu_memory_mb"] == 2 + 96


def test_second_process_on_the_gpu_marks_the_cell_busy(mock_cuda):
    assert not measure_on_gpu()["busy"]
    assert measure_on_gpu(lambda: mock_cuda.append("started meanwhile"))["busy"]
    assert measure_on_gpu(mock_cuda.pop)["busy"]
    pynvml.nvmlInit.side_effect = pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)
    assert not nvml.has_other_processes(GPU)
    assert nvml.get_driver_version() is None


def test_deterministic_algorithms_follow_the_argument(mock_cuda):
    for deterministic in (True, False):
        torch_setup.configure_torch(GPU, torch.get_num_threads(), deterministic)
        assert torch.are_deterministic_algorithms_enabled() == deterministic


@pytest.mark.filterwarnings("ignore")
def test_nondeterministic_operations_are_recorded(run, in_process):
    class Put:
        def reconstruct(self, problem):
            torch.use_deterministic_algorithms(True, warn_only=True)  # as bench does on a GPU
            torch.zeros(2).put_(torch.tensor([0]), torch.ones(1))
            torch.use_deterministic_algorithms(False)
            return problem.operator.pinv(problem.y)

    assert run(methods=[Put]).nondeterministic_operations.tolist() == ["put_"]


@pytest.fixture
def run_jobs(monkeypatch):
    """Runs jobs with `start_process(is_forked, marker)` as the process. Returns the statuses and forks."""
    monkeypatch.setattr("bench.execution.sandbox.can_fork", lambda: True)
    monkeypatch.setattr("subprocess.Popen", Mock())

    def run_with_fake_processes(start_process, jobs):
        sandbox, statuses, forks = Sandbox(1), [], []

        def request_outcome(directory, job, timeout):
            assert pickle.loads((directory / "job").read_bytes()) == job
            forks.append(sandbox._should_fork(job))
            return start_process(forks[-1], directory / STARTED_MARKER)

        monkeypatch.setattr(sandbox, "_request_outcome", request_outcome)
        for job in jobs:
            with sandbox.run(job, None) as outcome:
                statuses.append(outcome.status)
        sandbox.close()
        return statuses, forks

    return run_with_fake_processes


def test_gpu_cells_use_a_new_interpreter_only_if_a_fork_cannot_start_cuda(run_jobs, caplog):
    def fail_in_method(is_forked, marker):
        marker.touch()
        return Outcome("failed")

    def fail_in_fork(is_forked, marker):
        return Outcome("failed" if is_forked else "ok")

    assert run_jobs(fail_in_method, [GPU_JOB] * 2) == (["failed"] * 2, [True, True])
    assert run_jobs(lambda *_: Outcome("failed"), [GPU_JOB] * 2) == (["failed"] * 2, [True, False] * 2)
    assert not caplog.text
    jobs = [GPU_JOB, GPU_JOB, replace(GPU_JOB, device="cpu")]
    assert run_jobs(fail_in_fork, jobs) == (["ok", "ok", "failed"], [True, False, False, True])
    assert "CUDA cannot start in a forked process" in caplog.text


class CorruptingKernel:
    """Its accelerated backend leaves the process unusable, as an illegal memory access does with CUDA."""

    def prepare(self, setup):
        def compute(accelerated):
            if accelerated:
                torch.is_corrupt = True
                raise RuntimeError("an illegal memory access was encountered")
            return torch.ones(1)

        return bench.verify_backend("corrupting", setup, compute, key=None, tolerance=0)

    def reconstruct(self, problem):
        assert not hasattr(torch, "is_corrupt")
        return problem.operator.pinv(problem.y)


def test_cell_reruns_in_a_new_process_after_a_kernel_corrupts_it(run):
    row = run(methods=[CorruptingKernel]).iloc[0]
    assert (row.status, row.backend) == ("ok", "torch")
    assert "illegal memory access" in row.backend_fallback


class PreparedGraph:
    """Captures a graph with a temporary tensor of 256 MB in `prepare`, and replays it in `reconstruct`."""

    deterministic = False

    def prepare(self, setup):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            torch.ones(256 * MB, dtype=torch.uint8, device=setup.device)
        return graph

    def reconstruct(self, problem):
        problem.prepared.replay()
        return problem.operator.pinv(problem.y)


@pytest.mark.gpu
def test_graph_pool_and_opt_out_are_recorded_on_a_gpu(run, caplog):
    rows = run(methods=[PreparedGraph, "backprojection"], device="cuda:0")
    assert rows.gpu_memory_mb.tolist() == pytest.approx([256, 0], abs=8)
    assert rows.deterministic.tolist() == [False, True]
    assert "forked process" not in caplog.text
