"""Measures the time and memory of a method's setup and reconstruction."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psutil
import torch

from bench.execution import cpu_contention, gpu_memory, host_memory, nvml
from bench.execution.process_tree import read_child_usage

MB = 2**20
MIN_CACHE_BYTES = 8192
"""A method's `prepare` that writes at least this many bytes sets `cold_cache`. Less is assumed to be a log.

`cold_cache` means that the setup time includes filling a disk cache, which later runs skip.
"""
_PEAK_COLUMNS = ("peak_memory_mb", "host_memory_mb", "setup_peak_memory_mb")
_CHILD_PROCESS_REASON = "The method used child processes, whose memory is not measured."


class Meter:
    """Measures one method call on `device`: any number of `measure_setup` blocks, then `start` to `stop`.

    A reading is one time or memory measurement. An unreliable reading is None, and `readings["unmetered"]`
    maps its column name to the reason.
    """

    def __init__(self, device: torch.device) -> None:
        self._device, self._is_gpu = device, device.type == "cuda"
        self._setup_seconds = self._setup_mb = self._setup_peak_mb = 0.0
        self._paused_seconds = self._paused_cpu_seconds = self._host_peak_mb = self._gpu_peak_mb = 0.0
        self._has_filled_cache = False
        self._unmetered: dict[str, str] = {}

    @contextmanager
    def measure_setup(self) -> Iterator[None]:
        """Adds the time and memory of a block to the setup columns."""
        children_before = read_child_usage()
        baseline_mb = sum(self._read_memory_in_use())
        self._reset_peaks()
        start_time = self._read_clock()
        yield
        self._setup_seconds += self._read_clock() - start_time
        peak_mb = self._setup_mb + sum(self._read_peaks()) - baseline_mb
        self._setup_mb = max(0, self._setup_mb + sum(self._read_memory_in_use()) - baseline_mb)
        self._setup_peak_mb = max(self._setup_peak_mb, peak_mb, self._setup_mb)
        children = read_child_usage()
        if children.was_active_since(children_before):
            self._mark_unmetered(["setup_peak_memory_mb"], _CHILD_PROCESS_REASON)
        if children.running_pids - children_before.running_pids:
            self._mark_unmetered(["setup_memory_mb"], _CHILD_PROCESS_REASON)

    @contextmanager
    def measure_prepare(self) -> Iterator[None]:
        """Measures a block as setup, and sets `cold_cache` if it writes files, such as kernels or weights."""
        written_bytes = _read_written_bytes()
        with self.measure_setup():
            yield
        self._has_filled_cache = _read_written_bytes() - written_bytes >= MIN_CACHE_BYTES

    def start(self) -> None:
        """Starts measuring the reconstruction."""
        self._start_children = read_child_usage()
        self._was_gpu_shared = self._is_gpu_shared()
        self._graph_pool_mb = gpu_memory.read_graph_pool_bytes(self._device) / MB if self._is_gpu else 0
        self._host_baseline_mb, self._gpu_baseline_mb = self._read_memory_in_use()
        self._start_load_seconds = cpu_contention.read_load_seconds()
        self._start_wait_seconds = cpu_contention.read_wait_seconds()
        self._reset_peaks()
        self._start_cpu_seconds, self._start_time = time.process_time(), self._read_clock()

    @property
    def elapsed_seconds(self) -> float:
        """The wall time since `start`, excluding pauses. It does not wait for the GPU."""
        return time.perf_counter() - self._start_time - self._paused_seconds

    def read_synchronized_seconds(self) -> float:
        """Waits for the GPU's queued work, and returns `elapsed_seconds`."""
        return self._read_clock() - self._start_time - self._paused_seconds

    @contextmanager
    def pause(self) -> Iterator[float]:
        """Excludes a block from the time and memory readings. Yields the elapsed seconds before the block."""
        pause_time, cpu_seconds = self._read_clock(), time.process_time()
        self._update_peaks()
        resident_mb = host_memory.read_resident_mb()
        try:
            yield pause_time - self._start_time - self._paused_seconds
        finally:
            # Releasing freed memory causes page faults that slow the method, so it is done only if the block
            # has raised the resident set size by more than 2 MB.
            if host_memory.read_resident_mb() > resident_mb + 2:
                host_memory.release_freed_memory()
            self._reset_peaks()
            self._paused_cpu_seconds += time.process_time() - cpu_seconds
            self._paused_seconds += self._read_clock() - pause_time

    def stop(self) -> dict[str, Any]:
        """Stops measuring, and returns the readings of all stages by column name."""
        wall_seconds = self._read_clock() - self._start_time
        cpu_seconds = time.process_time() - self._start_cpu_seconds
        self._update_peaks()
        load_seconds = cpu_contention.read_load_seconds() - self._start_load_seconds
        wait_seconds = cpu_contention.read_wait_seconds() - self._start_wait_seconds
        children = read_child_usage()
        cpu_seconds += max(0, children.cpu_seconds - self._start_children.cpu_seconds)
        if children.was_active_since(self._start_children):
            # Forked processes share pages and need not peak together, so their peaks cannot be summed.
            gpu_columns = ["gpu_memory_mb"] if self._is_gpu else []
            self._mark_unmetered(["peak_memory_mb", "host_memory_mb", *gpu_columns], _CHILD_PROCESS_REASON)
        host_mb = max(0, self._host_peak_mb - self._host_baseline_mb)
        gpu_mb = self._gpu_peak_mb - self._gpu_baseline_mb + self._graph_pool_mb if self._is_gpu else None
        readings = {
            "seconds": wall_seconds - self._paused_seconds,
            "cpu_seconds": cpu_seconds - self._paused_cpu_seconds,
            "peak_memory_mb": host_mb + (gpu_mb or 0),
            "host_memory_mb": host_mb,
            "gpu_memory_mb": gpu_mb,
            "setup_seconds": self._setup_seconds,
            "setup_memory_mb": self._setup_mb,
            "setup_peak_memory_mb": self._setup_peak_mb,
            "cold_cache": self._has_filled_cache,
            "busy": cpu_contention.was_busy(
                wall_seconds,
                other_seconds=load_seconds - cpu_seconds,
                wait_seconds=wait_seconds,
                processor_count=len(cpu_contention.list_allowed_processors()),
                thread_count=torch.get_num_threads(),
            ),
        }
        readings["busy"] = readings["busy"] or self._was_gpu_shared or self._is_gpu_shared()
        return readings | dict.fromkeys(self._unmetered) | {"unmetered": self._unmetered}

    def _is_gpu_shared(self) -> bool:
        return self._is_gpu and nvml.has_other_processes(self._device)

    def _read_clock(self) -> float:
        if self._is_gpu:
            torch.cuda.synchronize(self._device)
        return time.perf_counter()

    def _read_memory_in_use(self) -> tuple[float, float]:
        """Releases freed memory, and returns the host and GPU memory that is still in use, in MB."""
        host_memory.release_freed_memory()
        if not (host_mb := host_memory.read_resident_mb()):
            self._mark_unmetered(
                ("setup_memory_mb", *_PEAK_COLUMNS), "Host memory is measured only on Linux."
            )
        return host_mb, torch.cuda.memory_allocated(self._device) / MB if self._is_gpu else 0

    def _read_peaks(self) -> tuple[float, float]:
        """Returns the peak host and GPU memory since `_reset_peaks`, in MB."""
        gpu_mb = torch.cuda.max_memory_allocated(self._device) / MB if self._is_gpu else 0
        return host_memory.read_resident_mb(peak=True), gpu_mb

    def _update_peaks(self) -> None:
        host_mb, gpu_mb = self._read_peaks()
        self._host_peak_mb = max(self._host_peak_mb, host_mb)
        self._gpu_peak_mb = max(self._gpu_peak_mb, gpu_mb)

    def _reset_peaks(self) -> None:
        if not host_memory.reset_peak_resident_size():
            self._mark_unmetered(_PEAK_COLUMNS, "This system cannot reset a process's peak resident size.")
        if self._is_gpu:
            torch.cuda.reset_peak_memory_stats(self._device)

    def _mark_unmetered(self, columns: Iterable[str], reason: str) -> None:
        for column in columns:
            self._unmetered.setdefault(column, reason)


def _read_written_bytes() -> int:
    """Returns the number of bytes that this process has written to any descriptor. 0 except on Linux."""
    # psutil raises ValueError or RuntimeError if /proc/PID/io lacks a field, as it does under gVisor.
    with suppress(OSError, AttributeError, ValueError, RuntimeError, psutil.Error):
        return psutil.Process().io_counters().write_chars
    return 0
