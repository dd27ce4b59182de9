"""Tracks the workers of a Dask cluster as they join, pause and leave, and allocates their devices.

A job is one call of a method on one problem. Dask pauses a worker that is near its memory limit.
"""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from bench.discovery.source_hashing.digests import hash_harness
from bench.execution.cluster_worker import WorkerDevice, describe_worker, has_task_started
from bench.execution.sandbox import SandboxClosedError
from bench.utils.errors import UsageError, format_exception
from bench.utils.log import log

WORKER_WAIT_SECONDS = 600
REFRESH_INTERVAL_SECONDS = 1


class WorkerPool:
    """The accepted workers of a cluster.

    A worker is accepted if its source code equals the client's, and its device type and torch version equal
    those of the first accepted worker.

    Args:
        client: A connected `distributed.Client`.
        requested_device: The value of `--device`, which each worker resolves on its own machine.
        timeout: The time limit of a cell in seconds. It also limits the wait for paused workers.
    """

    def __init__(self, client: Any, requested_device: str, timeout: float | None) -> None:
        self._client, self._requested_device = client, requested_device
        self._max_pause_seconds = min(timeout or WORKER_WAIT_SECONDS, WORKER_WAIT_SECONDS)
        self.devices_by_worker: dict[str, list[WorkerDevice]] = {}
        self.device_type = self.torch_version = ""
        self.lock, self.closed = threading.Lock(), threading.Event()
        self._module_sources: dict[str, str] = {}
        self._rejection_messages: dict[str, str] = {}
        self._paused_workers: set[str] = set()
        self._acquired_devices: list[WorkerDevice] = []
        self._last_acquire_times: dict[str, float] = {}
        self._refresh_time, self._last_nonempty_time, self._is_waiting = 0.0, time.monotonic(), False
        self._all_paused_time: float | None = None

    def list_devices(self) -> list[WorkerDevice]:
        """Returns the devices of all accepted workers, after a refresh if one is due."""
        if time.monotonic() - self._refresh_time > REFRESH_INTERVAL_SECONDS:
            self.refresh_workers()
        return [device for devices in self.devices_by_worker.values() for device in devices]

    def require_modules(self, module_sources: dict[str, str]) -> None:
        """Rejects current and future workers whose modules differ from `module_sources` (text by name)."""
        self._module_sources = module_sources
        self.devices_by_worker.clear()
        self.refresh_workers()

    def refresh_workers(self) -> None:
        """Removes the workers that left, and checks new ones. Raises UsageError if no job can ever run."""
        statuses = self._fetch_worker_statuses()
        self._paused_workers = {worker for worker, status in statuses.items() if status != "running"}
        self.devices_by_worker = {
            worker: devices for worker, devices in self.devices_by_worker.items() if worker in statuses
        }
        for worker in statuses:
            if worker not in self.devices_by_worker and worker not in self._rejection_messages:
                with suppress(OSError):  # the worker has left since the scheduler listed it
                    self._check_new_worker(worker)
        self._refresh_time = time.monotonic()
        if self.devices_by_worker:
            self._last_nonempty_time, self._is_waiting = self._refresh_time, False
        elif statuses and all(worker in self._rejection_messages for worker in statuses):
            raise UsageError(
                "Every worker of the cluster was rejected.\n" + "\n".join(self._rejection_messages.values())
            )
        elif self._refresh_time - self._last_nonempty_time > WORKER_WAIT_SECONDS:
            raise UsageError(f"The cluster has had no worker for {WORKER_WAIT_SECONDS} s.")
        elif not self._is_waiting:
            self._is_waiting = True
            log.warning("Waiting up to %d s for a worker to join the cluster.", WORKER_WAIT_SECONDS)

    @contextmanager
    def acquire_device(self, jobs_per_device: int) -> Iterator[WorkerDevice]:
        """Waits for a device that runs fewer than `jobs_per_device` jobs, and reserves it for the block."""
        while (device := self._try_acquire_device(jobs_per_device)) is None:
            self.closed.wait(0.05)
        try:
            yield device
        finally:
            with self.lock:
                self._acquired_devices.remove(device)

    def can_finish_task(self, worker: str, task_key: str) -> bool:
        """Returns False if `worker` has left, or has paused before starting the task."""
        with self.lock:
            self.list_devices()  # refreshes the statuses
            is_present, is_paused = worker in self.devices_by_worker, worker in self._paused_workers
        if is_present and is_paused:
            with suppress(OSError, KeyError):  # the worker is leaving, which the next refresh shows
                return self._client.run(has_task_started, task_key, workers=[worker])[worker]
        return is_present

    def _try_acquire_device(self, jobs_per_device: int) -> WorkerDevice | None:
        """Reserves and returns a free device, or returns None.

        Devices are ranked by their job count, then by their worker's job count, and then by how long that
        worker has gone without a new job.
        """
        if self.closed.is_set():
            raise SandboxClosedError
        with self.lock:
            device_loads = Counter(device.key for device in self._acquired_devices)
            worker_loads = Counter(device.worker for device in self._acquired_devices)
            free_devices = [
                device
                for device in self.list_devices()
                if device_loads[device.key] < jobs_per_device and device.worker not in self._paused_workers
            ]
            self._check_paused_workers()
            selected = min(
                free_devices,
                key=lambda device: (
                    device_loads[device.key],
                    worker_loads[device.worker],
                    self._last_acquire_times.get(device.worker, 0),
                ),
                default=None,
            )
            if selected is not None:
                self._acquired_devices.append(selected)
                self._last_acquire_times[selected.worker] = time.monotonic()
            return selected

    def _fetch_worker_statuses(self) -> dict[str, str]:
        if self.closed.is_set():
            raise SandboxClosedError
        if self._client.status == "running":
            with suppress(OSError, RuntimeError, AttributeError):
                info = self._client.sync(self._client.scheduler.identity, n_workers=-1, callback_timeout=60)
                return {address: worker["status"] for address, worker in info["workers"].items()}
        raise UsageError("Lost the connection to the Dask scheduler. Finished cells remain stored.")

    def _check_new_worker(self, worker: str) -> None:
        """Adds the devices of `worker` to the pool, or logs the reason for rejecting it."""
        arguments = (worker, self._requested_device, hash_harness(), self._module_sources)
        try:
            reply = self._client.run(describe_worker, *arguments, workers=[worker])[worker]
        except (ImportError, AttributeError, TypeError) as error:
            reply = f"it cannot import this version of bench ({format_exception(error)})"
        if not isinstance(reply, str):
            devices, warnings = reply
            device_type, torch_version = devices[0].name.partition(":")[0], devices[0].torch_version
            if not self.device_type or (device_type, torch_version) == (self.device_type, self.torch_version):
                self.device_type, self.torch_version = device_type, torch_version
                self.devices_by_worker[worker] = devices
                for message in warnings:
                    log.warning("Worker %s: %s", worker, message)
                return
            reply = (
                f"it has {device_type} and torch {torch_version}, "
                f"but the run uses {self.device_type} and torch {self.torch_version}"
            )
        name = self._client.scheduler_info(n_workers=-1)["workers"].get(worker, {}).get("name", worker)
        worker_label = worker if name == worker else f"{name} ({worker})"
        self._rejection_messages[worker] = f"The worker {worker_label} is rejected: {reply}."
        log.warning("%s", self._rejection_messages[worker])

    def _check_paused_workers(self) -> None:
        """Raises UsageError if every worker has been paused for too long, and no job is running."""
        workers = self.devices_by_worker.keys()
        if self._acquired_devices or not workers or workers - self._paused_workers:
            self._all_paused_time = None
        elif self._all_paused_time is None:
            self._all_paused_time = time.monotonic()
            log.warning("Every worker is paused. Waiting up to %g s for one.", self._max_pause_seconds)
        elif time.monotonic() - self._all_paused_time > self._max_pause_seconds:
            raise UsageError(
                f"Every worker has been paused for {self._max_pause_seconds:g} s ({', '.join(workers)}). "
                "Dask pauses a worker near its memory limit: restart the workers with a higher "
                "--memory-limit. Finished cells remain stored."
            )
