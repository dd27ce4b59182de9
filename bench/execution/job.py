"""The input and the output of a cell's process. Neither contains the ground truth."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.core.problem import Precision
from bench.discovery.source_hashing.import_tracking import ImportedModule

STARTED_MARKER = "started"
"""The file that a cell's process creates in the job's directory once it has initialized its device."""


class CellError(Exception):
    """A failure of a cell that the message explains in full, so it is reported without a traceback."""


@dataclass(frozen=True)
class Job:
    """One call of a method on one problem.

    `method` and `operator` stay pickled until the cell's process has verified and imported their source.

    Attributes:
        method: The pickled method instance.
        operator: The pickled measurement operator.
        y: The measurements.
        sigma: The standard deviation of the measurement noise.
        training_frames: Frames (N, C, H, W) of the video outside the clip, if the method requests them.
        seed: The cell's seed.
        init_seed: The method's `init_seed` parameter. With `seed`, it seeds the method's random generators.
        device: A device type (`cpu`, `cuda`), until an executor assigns a device (`cuda:1`).
        precision: The precision that the method is told to use.
        thread_count: The number of CPU threads.
        module_sources: The expected source text of each module that the plugins import, by module name.
        plugin_files: The path and source text of each `--plugin` file, by module name.
        file_digests: The expected content hash of each file that the method's parameters name, by path.
        file_copies: On a cluster worker, the path of the local copy of each file in `file_digests`.
        elapsed_seconds: If the cell runs one job per frame range, the duration of its earlier jobs, which
            counts toward its timeout.
        entry_point: A function that the cell's process calls instead of `execute_job`, with the job and its
            directory.
    """

    method: bytes
    operator: bytes
    y: NDArray[np.float32]
    sigma: float
    training_frames: NDArray[np.float32] | None
    seed: int
    init_seed: int
    device: str
    precision: Precision
    thread_count: int
    module_sources: dict[str, str]
    plugin_files: dict[str, tuple[str, str]]
    file_digests: dict[str, str]
    file_copies: dict[str, str] = field(default_factory=dict)
    elapsed_seconds: float = 0
    entry_point: Callable[["Job", Path], "Outcome"] | None = None

    def assign_device(self, device: str) -> "Job":
        """Returns this job on `device`. A CPU job stays on the CPU, even if `device` is a GPU."""
        return self if self.device == "cpu" else replace(self, device=device)


@dataclass
class Outcome:
    """The unscored result of a job.

    Attributes:
        status: `ok`, `skipped`, `failed` or `timeout`.
        message: The reason, if the status is not `ok`.
        details: For a failure, the end of the method's output and the traceback.
        estimate: The reconstructed frames (T, C, H, W), if the status is `ok`.
        readings: Time and memory measurements, by column name.
        extras: The method's `Result.extras`, as JSON values and NumPy arrays.
        intermediate_estimates: The elapsed seconds and the frames of each stored `problem.submit` call.
        imports: The non-library modules that the cell's process and its `multiprocessing` workers imported.
        machine: The description of the cluster worker's machine. It is empty for a local job.
        versions: The cluster worker's library versions. It is empty for a local job.
        gpu_name: The model of the GPU that ran the job.
        wall_seconds: The lifetime of the cell's process, including setup.
        should_retry: Whether the job failed after a backend's self-check did, which can corrupt the CUDA
            context. A new process finds the verdict in the cache, and does not run that backend.
    """

    status: str
    message: str = ""
    details: str = ""
    estimate: NDArray[np.float32] | None = None
    readings: dict[str, Any] = field(default_factory=dict)
    extras: dict[str, Any] = field(default_factory=dict)
    intermediate_estimates: list[tuple[float, NDArray[np.float32]]] = field(default_factory=list)
    imports: list[ImportedModule] = field(default_factory=list)
    machine: dict[str, Any] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    gpu_name: str | None = None
    wall_seconds: float = 0
    should_retry: bool = False
