"""The functions that run on a Dask worker. Jobs run in a `Sandbox` there, as they do locally.

A job is one call of a method on one problem. A sandbox starts a new process for each job. The client is the
process of `bench run`.
"""

import pickle
import socket
import tempfile
import threading
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bench.discovery.source_hashing.digests import hash_harness
from bench.discovery.source_hashing.modules import find_changed_modules
from bench.execution.cpu_contention import list_allowed_processors
from bench.execution.devices import count_physical_cores, find_devices, prefers_bf16
from bench.execution.job import Job
from bench.execution.sandbox import Sandbox, SandboxClosedError
from bench.store import provenance
from bench.utils.errors import UsageError
from bench.utils.hashing import list_visible_files

_idle_sandboxes: defaultdict[int, list[Sandbox]] = defaultdict(list)
"""Sandboxes by thread count. They are reused, because starting one takes seconds."""


@dataclass(frozen=True)
class WorkerDevice:
    """A device that a Dask worker can use.

    Attributes:
        worker: The worker's address.
        host: The worker's host name.
        name: The device's name in the worker's torch, such as `cuda:0`.
        key: Identifies the hardware. It is equal for all workers that share the device.
        prefers_bf16: Whether `--precision auto` selects bf16.
        core_count: The number of physical CPU cores that the worker may use.
        torch_version: The worker's version of torch.
    """

    worker: str
    host: str
    name: str
    key: str
    prefers_bf16: bool
    core_count: int
    torch_version: str


def describe_worker(
    address: str, requested_device: str, harness_digest: str, module_sources: dict[str, str]
) -> tuple[list[WorkerDevice], list[str]] | str:
    """Returns this worker's devices and a warning for each unusable GPU, or the reason to reject the worker.

    Args:
        address: This worker's address.
        requested_device: The value of `--device`.
        harness_digest: The hash of the client's source of bench.
        module_sources: The client's source text of each plugin module, by module name.
    """
    if hash_harness() != harness_digest:
        return "its source of bench differs from the client's"
    warnings: list[str] = []
    try:
        names = find_devices(requested_device, warnings.append)
    except UsageError as error:
        return str(error).rstrip(".")
    if changed_modules := find_changed_modules(module_sources):
        return f"its source of {', '.join(changed_modules)} is missing, or differs from the client's"
    host = socket.gethostname()
    # A batch system such as Slurm gives each allocation its own processors, so each set is one CPU device.
    hardware_ids = {
        name: list_allowed_processors() if name == "cpu" else torch.cuda.get_device_properties(name).uuid
        for name in names
    }
    return [
        WorkerDevice(
            worker=address,
            host=host,
            name=name,
            key=f"{host} {hardware_id}",
            prefers_bf16=prefers_bf16(name),
            core_count=count_physical_cores(),
            torch_version=str(torch.__version__),
        )
        for name, hardware_id in hardware_ids.items()
    ], warnings


def has_task_started(task_key: str, dask_worker: Any) -> bool:
    """Returns whether the task `task_key` has started on this worker.

    Call this through `Client.run`, which supplies `dask_worker` and also reaches a paused worker.
    """
    state = getattr(dask_worker.state.tasks.get(task_key), "state", None)
    return state in ("executing", "long-running", "memory", "error")


def serialize_job(job: Job, timeout: float | None) -> bytes:
    """Returns the payload for `run_job`. It includes the job's files, since no file system is shared."""
    copies = {path: f"{index}/{Path(path).name}" for index, path in enumerate(job.file_digests)}
    contents = {
        Path(copy, name).as_posix(): Path(path, name).read_bytes()
        for path, copy in copies.items()
        for name in (list_visible_files(Path(path)) if Path(path).is_dir() else [Path()])
    }
    return pickle.dumps((replace(job, file_copies=copies), contents, timeout), pickle.HIGHEST_PROTOCOL)


def run_job(payload: bytes) -> bytes | None:
    """Runs the job from `serialize_job`. Returns its pickled outcome, or None if the task was canceled."""
    from distributed import get_worker

    job, contents, timeout = pickle.loads(payload)
    worker, finished = get_worker(), threading.Event()
    task_key = worker.get_current_task()
    try:
        sandbox = _idle_sandboxes[job.thread_count].pop()
    except IndexError:
        sandbox = Sandbox(job.thread_count)

    def close_sandbox_on_cancellation() -> None:
        """When a client dies or cancels a running task, Dask only marks the task, and does not stop it."""
        while not finished.wait(0.25):
            state = getattr(worker.state.tasks.get(task_key), "state", "cancelled")
            if state == "cancelled" or worker.status.name in ("closing", "closed"):
                sandbox.close()
                return

    watcher = threading.Thread(target=close_sandbox_on_cancellation, daemon=True)
    watcher.start()
    try:
        with (
            tempfile.TemporaryDirectory(prefix="bench-files-") as directory,
            sandbox.run(_write_job_files(job, contents, Path(directory)), timeout) as outcome,
        ):
            outcome.intermediate_estimates = [
                (seconds, np.array(frames)) for seconds, frames in outcome.intermediate_estimates
            ]
    except SandboxClosedError:
        return None
    finally:
        finished.set()
        watcher.join()
        if not sandbox.is_closed:
            _idle_sandboxes[job.thread_count].append(sandbox)
    outcome.machine, outcome.versions = provenance.describe_machine(), provenance.get_library_versions()
    return pickle.dumps(outcome, pickle.HIGHEST_PROTOCOL)


def close_idle_sandboxes() -> None:
    for sandboxes in list(_idle_sandboxes.values()):
        while sandboxes:
            sandboxes.pop().close()


def _write_job_files(job: Job, contents: dict[str, bytes], directory: Path) -> Job:
    """Writes `contents` under `directory`, and returns `job` with its `file_copies` made absolute."""
    for relative_path, content in contents.items():
        (directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
        (directory / relative_path).write_bytes(content)
    return replace(job, file_copies={path: str(directory / copy) for path, copy in job.file_copies.items()})
