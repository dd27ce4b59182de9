"""The client of a fork server: sends it jobs and reads their outcomes.

The fork server is a subprocess that imports torch once, and then starts a process for each job. A job is one
call of a method on one problem.
"""

import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np

from bench.execution.job import STARTED_MARKER, Job, Outcome
from bench.utils.errors import UsageError
from bench.utils.log import log

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")
OMP_SPIN_COUNT = 30_000
"""The number of iterations for which an idle OpenMP thread busy-waits before it sleeps.

GCC's default is ten times this, which makes a cell's threads starve each other on a busy machine. This wait
still outlasts the Python code between two torch operations, so threads stay awake within a loop.
"""


class SandboxClosedError(Exception):
    """The run was interrupted, so the job has no outcome."""


def can_fork() -> bool:
    """Returns whether jobs may run in forks of the server. Forking is unsafe on macOS."""
    return sys.platform == "linux"


class Sandbox:
    """Runs jobs one at a time, each in a new process with `thread_count` threads.

    It isolates crashes, hangs and global state. It is not a security boundary.
    """

    def __init__(self, thread_count: int) -> None:
        self._thread_count, self._lock = thread_count, threading.Lock()
        self.is_closed, self._can_fork_for_gpu = False, True
        with _translate_write_errors():
            self._start_server()

    @contextmanager
    def run(self, job: Job, timeout: float | None) -> Iterator[Outcome]:
        """Runs `job` and yields its outcome. `timeout` is in seconds, and includes `job.elapsed_seconds`.

        The intermediate estimates are memory-mapped from files that are removed when the block ends.
        Raises SandboxClosedError if another thread calls `close` meanwhile.
        """
        with ExitStack() as cleanup:

            def run_process() -> tuple[Outcome, bool]:
                """Returns the outcome of one process, and whether it failed to initialize its GPU."""
                with _translate_write_errors():
                    directory = Path(tempfile.mkdtemp(dir=self._temporary_directory))
                    cleanup.callback(shutil.rmtree, directory, ignore_errors=True)
                    with (directory / "job").open("wb") as stream:
                        pickle.dump(job, stream, pickle.HIGHEST_PROTOCOL)
                start_time = time.perf_counter()
                outcome = self._request_outcome(directory, job, timeout)
                outcome.wall_seconds = time.perf_counter() - start_time
                # A restart of the server removes `directory`.
                has_no_marker = directory.exists() and not (directory / STARTED_MARKER).exists()
                return outcome, job.device != "cpu" and outcome.status == "failed" and has_no_marker

            outcome, has_gpu_error = run_process()
            if has_gpu_error and self._should_fork(job):
                # CUDA cannot start in a fork if one of the server's imports has initialized its driver.
                self._can_fork_for_gpu = False
                outcome, has_gpu_error = run_process()
                self._can_fork_for_gpu = has_gpu_error  # if so, forking was not the cause
                if not has_gpu_error:
                    log.warning(
                        "CUDA cannot start in a forked process, so each GPU cell imports torch again."
                    )
            if outcome.should_retry:
                outcome, _ = run_process()
            yield outcome

    def close(self) -> None:
        """Stops the server and any running job. It is safe to call while another thread is in `run`."""
        with self._lock:
            self.is_closed = True
            self._stop_server()

    def _should_fork(self, job: Job) -> bool:
        return can_fork() and (job.device == "cpu" or self._can_fork_for_gpu)

    def _start_server(self) -> None:
        self._temporary_directory = Path(tempfile.mkdtemp(prefix="bench-"))
        environment = {
            **({} if "OMP_WAIT_POLICY" in os.environ else {"GOMP_SPINCOUNT": str(OMP_SPIN_COUNT)}),
            "CUBLAS_WORKSPACE_CONFIG": ":4096:8",  # cuBLAS is deterministic only with a fixed workspace
            "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # otherwise `is_available()` breaks CUDA in later forks
            **os.environ,
            **dict.fromkeys(_THREAD_VARIABLES, str(self._thread_count)),
            "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path),
            "PYTHONUNBUFFERED": "1",
            "PYTHONHASHSEED": "0",
        }
        self._server = subprocess.Popen(
            [sys.executable, "-P", "-m", "bench.execution.fork_server", str(self._temporary_directory)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
            start_new_session=True,
        )

    def _stop_server(self) -> None:
        assert self._server.stdin and self._server.stdout
        with suppress(OSError):
            self._server.stdin.close()
        self._server.wait()
        self._server.stdout.close()
        shutil.rmtree(self._temporary_directory, ignore_errors=True)

    def _request_outcome(self, directory: Path, job: Job, timeout: float | None) -> Outcome:
        assert self._server.stdin and self._server.stdout
        request = {
            "directory": str(directory),
            "timeout": None if timeout is None else max(0, timeout - job.elapsed_seconds),
            "fork": self._should_fork(job),
        }
        reply_line = b""
        with suppress(OSError, ValueError):  # the server has died, or `close` has closed its pipes
            self._server.stdin.write(json.dumps(request).encode() + b"\n")
            self._server.stdin.flush()
            reply_line = self._server.stdout.readline()
        with self._lock:
            if self.is_closed:
                raise SandboxClosedError
            if not reply_line:
                self._stop_server()
                self._start_server()
                return Outcome("failed", "The fork server that started the cell's process was killed.")
        reply = json.loads(reply_line)
        exit_code = reply["exit_code"] or 0
        if exit_code == 0 and (directory / "outcome").exists():
            outcome = _read_outcome(directory)
        elif reply["timed_out"]:
            outcome = Outcome("timeout", f"Timed out after {timeout:g} s.")
        else:
            outcome = Outcome("failed", _format_exit_status(exit_code))
        if outcome.status in ("failed", "timeout"):
            outcome.details = reply["output"] + outcome.details
        return outcome


def _read_outcome(directory: Path) -> Outcome:
    with (directory / "outcome").open("rb") as stream:
        outcome: Outcome = pickle.load(stream)
    if outcome.status == "ok":  # a failed job may have left a partial file
        outcome.intermediate_estimates = sorted(
            (float(path.stem), np.load(path, mmap_mode="r")) for path in directory.glob("*.npy")
        )
    return outcome


def _format_exit_status(exit_code: int) -> str:
    """Explains why a process left no outcome. A negative `exit_code` is a signal number."""
    if exit_code == os.EX_IOERR:
        return "The cell could not write its result. Check that the temporary directory (TMPDIR) is not full."
    if exit_code >= 0:
        return f"The process exited with status {exit_code} before it returned an estimate."
    if -exit_code == signal.SIGKILL:
        return "The process was killed by SIGKILL, possibly because the system ran out of memory."
    name = signal.Signals(-exit_code).name if -exit_code in signal.Signals else f"signal {-exit_code}"
    return f"The process was killed by {name}."


@contextmanager
def _translate_write_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(
            f"Cannot write temporary files: {error.strerror}. Set TMPDIR to another directory. "
            "Finished cells remain stored."
        ) from error
