"""Executors that run jobs on this machine. `cluster.ClusterExecutor` runs them on Dask workers.

A job is one call of a method on one problem. An outcome's `readings` are its time and memory measurements;
`readings["shared"]` marks those that concurrent jobs on the same device may have inflated.
"""

import queue
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Protocol

import torch

from bench.core.seeding import seeded_globals
from bench.execution.cell_process import Prepare, call_prepare, execute_job
from bench.execution.devices import Hardware
from bench.execution.job import CellError, Job, Outcome
from bench.execution.sandbox import Sandbox
from bench.utils.errors import UsageError


class Executor(Protocol):
    """Runs each job in a free slot. A slot is the capacity to run one job at a time on a device."""

    slot_count: int
    max_slot_count: int
    """The number of threads that should call `run`. It exceeds `slot_count` if workers may join later."""

    def run(self, job: Job) -> AbstractContextManager[Outcome]:
        """Waits for a free slot, runs `job`, and yields its outcome.

        The outcome's intermediate estimates are valid only inside the `with` block.
        """

    def close(self) -> None:
        """Stops any running jobs, and releases the executor's resources."""


def check_timeout(timeout: float | None) -> None:
    """Raises UsageError unless `timeout` is None or a valid number of seconds."""
    if timeout is not None and not (isinstance(timeout, int | float) and 0 < timeout <= 1e8):
        raise UsageError(f"timeout must be a number of seconds > 0 and <= 1e8, not {timeout!r}.")


class LocalExecutor:
    """Runs each job in a separate process, which the slot's `Sandbox` starts.

    Args:
        hardware: The slots and the thread count.
        timeout: The time limit of a cell in seconds, or None for no limit.
        cell_count: The number of cells to run. No more sandboxes than that are started.
    """

    def __init__(self, hardware: Hardware, timeout: float | None, cell_count: int) -> None:
        self._devices, self._timeout = hardware.slots[:cell_count], timeout
        self.slot_count = self.max_slot_count = len(self._devices)
        self._free_slots: queue.SimpleQueue[tuple[str, Sandbox]] = queue.SimpleQueue()
        self._cleanup = ExitStack()
        for device in self._devices:
            sandbox = Sandbox(hardware.default_placement.thread_count)
            self._cleanup.callback(sandbox.close)
            self._free_slots.put((device, sandbox))

    @contextmanager
    def run(self, job: Job) -> Iterator[Outcome]:
        device, sandbox = self._free_slots.get()
        try:
            with sandbox.run(job.assign_device(device), self._timeout) as outcome:
                jobs_on_device = self.slot_count if job.device == "cpu" else self._devices.count(device)
                outcome.readings["shared"] = jobs_on_device > 1
                yield outcome
        finally:
            self._free_slots.put((device, sandbox))

    def close(self) -> None:
        self._cleanup.close()


class InProcessExecutor:
    """Runs jobs in this process for `--debug`, so that breakpoints work and exceptions reach the caller."""

    slot_count = max_slot_count = 1

    def __init__(self, hardware: Hardware, prepare: Prepare = call_prepare) -> None:
        self._device, self._original_thread_count = hardware.slots[0], torch.get_num_threads()
        self._prepare = prepare

    @contextmanager
    def run(self, job: Job) -> Iterator[Outcome]:
        try:
            with seeded_globals(0):  # restores the caller's random state afterward
                outcome = execute_job(job.assign_device(self._device), prepare=self._prepare)
        except CellError as error:
            outcome = Outcome("failed", str(error))
        yield outcome

    def close(self) -> None:
        torch.set_num_threads(self._original_thread_count)
