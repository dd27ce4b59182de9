"""The executor that runs jobs on the workers of a Dask cluster.

A job is one call of a method on one problem. A slot is the capacity to run one job at a time on a device.
"""

import math
import pickle
import threading
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import CancelledError, Future, wait
from contextlib import contextmanager, suppress
from typing import Any

from bench.execution import cluster_worker
from bench.execution.devices import MAX_JOBS, Hardware, Placement, check_parallelism, resolve_precision
from bench.execution.job import Job, Outcome
from bench.execution.worker_pool import WorkerPool
from bench.utils.errors import UsageError, format_exception
from bench.utils.log import log

CONNECT_TIMEOUT_SECONDS = 4
MAX_ATTEMPTS = 3
POLL_INTERVAL_SECONDS = 0.5


class ClusterExecutor:
    """Runs one job at a time on each device, however many workers and worker threads share that device.

    The constructor waits for the first worker. Other workers may join and leave during the run.

    Args:
        cluster: The address of a Dask scheduler, a Dask cluster or a `distributed.Client`.
        device: The value of `--device`, which each worker resolves on its own machine.
        precision: `auto`, `fp32` or `bf16`.
        jobs: The number of concurrent jobs, or None for one per device. Any excess jobs share devices.
        threads: The number of threads per job, or None for cores / jobs on the worker where that is lowest.
        timeout: The time limit of a cell in seconds, or None for no limit.
    """

    def __init__(
        self,
        cluster: Any,
        device: str,
        precision: str,
        jobs: int | None,
        threads: int | None,
        timeout: float | None,
    ) -> None:
        check_parallelism(jobs, threads)
        resolve_precision(precision, False)  # rejects an invalid name before connecting
        self._client = _connect_client(cluster)
        self._owns_client, self._timeout = self._client is not cluster, timeout
        self.pool = WorkerPool(self._client, device, timeout)
        try:
            while not (worker_devices := self.pool.list_devices()):
                time.sleep(0.2)
        except BaseException:
            self.close()
            raise
        devices = {device.key: device for device in worker_devices}.values()
        self._jobs_per_device = math.ceil((jobs or 1) / len(devices))
        # A host's cores are divided among its GPUs. A CPU device's `core_count` is not divided further.
        gpus_per_host = Counter(device.host for device in devices if device.name != "cpu")
        cores_per_job = min(
            device.core_count // (self._jobs_per_device * gpus_per_host.get(device.host, 1))
            for device in devices
        )
        placement = Placement(
            device_type=self.pool.device_type,
            precision=resolve_precision(precision, all(device.prefers_bf16 for device in devices)),
            thread_count=threads or max(1, cores_per_job),
            torch_version=self.pool.torch_version,
        )
        self.slot_count = jobs or len(devices)
        self.max_slot_count = jobs or max(self.slot_count, MAX_JOBS // 8)
        self.hardware = Hardware((placement.device_type,) * self.slot_count, placement)

    @contextmanager
    def run(self, job: Job) -> Iterator[Outcome]:
        """Runs `job` on a free device, and retries it if the worker is lost."""
        for _ in range(MAX_ATTEMPTS):
            with self.pool.acquire_device(self._jobs_per_device) as device:
                outcome = self._run_on_worker(job.assign_device(device.name), device.worker)
            if outcome is not None:
                # A CPU-only method in a GPU's slot shares the CPU with the jobs of the other GPUs.
                outcome.readings["shared"] = self._jobs_per_device > 1 or job.device != self.pool.device_type
                break
            log.warning("The worker %s was lost or paused. Its cell is rescheduled.", device.worker)
        yield outcome or Outcome("failed", f"The worker was lost or paused in all {MAX_ATTEMPTS} attempts.")

    def close(self) -> None:
        """Stops the workers' idle job-launching processes, and closes the client if it was created here."""
        if not self.pool.closed.is_set():
            self.pool.closed.set()
            with suppress(Exception):
                if self._client.status == "running" and (workers := list(self.pool.devices_by_worker)):
                    self._client.run(cluster_worker.close_idle_sandboxes, workers=workers, on_error="ignore")
            if self._owns_client:
                self._client.close()

    def _run_on_worker(self, job: Job, worker: str) -> Outcome | None:
        """Runs `job` on `worker`. Returns None if the worker left, or paused before starting the job.

        The worker is polled, because Dask would wait forever for a task that is pinned to such a worker.
        """
        from distributed import KilledWorker

        task_key = f"bench-cell-{uuid.uuid4().hex}"  # by default, Dask merges tasks with equal arguments
        payload = cluster_worker.serialize_job(job, self._timeout)
        task = self._client.submit(cluster_worker.run_job, payload, key=task_key, workers=[worker])
        try:
            download = _start_download(task)
            while not wait([download], timeout=POLL_INTERVAL_SECONDS).done:
                if not self.pool.can_finish_task(worker, task_key):
                    return None
            try:
                pickled_outcome = download.result()
                return None if pickled_outcome is None else pickle.loads(pickled_outcome)
            except (KilledWorker, CancelledError):
                with self.pool.lock:
                    self.pool.refresh_workers()
                return None
            except Exception as error:
                return Outcome("failed", f"On the worker: {format_exception(error)}")
        finally:
            with suppress(Exception):
                task.release()  # also ends the download


def _connect_client(cluster: Any) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise UsageError('--cluster requires Dask. Run pip install ".[cluster]" in the checkout.') from None
    if isinstance(cluster, Client):
        return cluster
    if isinstance(cluster, str) and not cluster.strip():
        raise UsageError("The address of the cluster is empty.")
    try:
        return Client(cluster, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise UsageError(f"Cannot reach a Dask scheduler at '{cluster}': {error}") from error


def _start_download(task: Any) -> Future[bytes | None]:
    """Fetches a Dask future's result in a thread. A timeout on `task.result` would abort a slow transfer."""
    download: Future[bytes | None] = Future()

    def fetch_result() -> None:
        try:
            download.set_result(task.result())
        except BaseException as error:
            download.set_exception(error)

    threading.Thread(target=fetch_result, daemon=True).start()
    return download
