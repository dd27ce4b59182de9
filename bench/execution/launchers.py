"""The two ways in which the fork server starts a cell's process: a fork, or a new interpreter.

The fork server (`fork_server.py`) is a long-lived process that starts one process per job (call of a method).

This module must not import torch at module level: the server has to start watching its stdin before that slow
import, in order to notice a client that exits meanwhile.
"""

import gc
import importlib
import os
import signal
import subprocess
import sys
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from bench.execution import host_memory, process_tree

launch_lock = threading.Lock()
"""Held while a process starts, so that the server's shutdown cannot miss that process."""
_FINISHED_MARKER = "finished"


def preload_libraries() -> None:
    """Imports the modules that nearly every cell needs, so that they count toward no cell's setup time."""
    for name in (
        "torch._dynamo",  # every optimizer imports it, which takes a second and 100 MB
        "bench.execution.cell_process",
        # Every plugin imports these.
        "bench.discovery.hooks",
        "bench.core.clip",
        "annotated_types",
    ):
        importlib.import_module(name)
    gc.freeze()


class ForkedProcess:
    """A fork of the server that initializes itself, and then waits for `start_job`.

    Its initialization overlaps with the scoring of the previous cell. Exiting takes 20 ms, so a process that
    has finished and has no children stops itself with SIGSTOP instead. The server then replies at once, and
    the next fork initializes while this one is being killed.

    Args:
        server_fds: The server's request and reply descriptors, which the fork closes.
    """

    def __init__(self, server_fds: list[int]) -> None:
        (self.output_fd, output_write_fd), (job_read_fd, self._job_write_fd) = os.pipe(), os.pipe()
        # Python warns about forking with threads, but the server's other threads hold no locks.
        with launch_lock, warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            self.pid = os.fork()
        if self.pid == 0:
            os.setsid()
            os.dup2(output_write_fd, 1)
            os.dup2(output_write_fd, 2)
            for fd in (output_write_fd, self.output_fd, self._job_write_fd, *server_fds):
                os.close(fd)
            # End of file means that the server has canceled this process.
            _run_job_and_exit(lambda: os.fsdecode(os.read(job_read_fd, 4096) or os._exit(0)), is_forked=True)
        os.close(output_write_fd)
        os.close(job_read_fd)

    def start_job(self, directory: str) -> None:
        self._finished_marker = Path(directory, _FINISHED_MARKER)
        with suppress(BrokenPipeError):  # the process has died, which `wait` reports
            os.write(self._job_write_fd, os.fsencode(directory))
        os.close(self._job_write_fd)

    def wait(self) -> int | None:
        """Returns the exit code, or None if the process has finished its job and stopped itself."""
        while os.WIFSTOPPED(status := os.waitpid(self.pid, os.WUNTRACED)[1]):
            if self._finished_marker.exists():  # otherwise another process has suspended it
                return None
        return os.waitstatus_to_exitcode(status)

    def cancel(self) -> None:
        """Ends a process that has not received a job."""
        os.close(self._job_write_fd)
        os.close(self.output_fd)
        os.waitpid(self.pid, 0)


class SpawnedProcess:
    """A new Python interpreter, for jobs that cannot run in a fork. It has `ForkedProcess`'s interface."""

    def start_job(self, directory: str) -> None:
        self.output_fd, output_write_fd = os.pipe()
        with launch_lock:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, directory],
                stdout=output_write_fd,
                stderr=output_write_fd,
                start_new_session=True,
            )
        self.pid = self._process.pid
        os.close(output_write_fd)

    def wait(self) -> int:
        return self._process.wait()


def _run_job_and_exit(wait_for_directory: Callable[[], str], is_forked: bool) -> NoReturn:
    """The main function of a cell's process. It exits with EX_IOERR if it cannot write the outcome."""
    exit_code = 1
    try:
        process_tree.set_process_option(process_tree.PR_SET_PDEATHSIG, signal.SIGKILL)
        process_tree.set_process_option(process_tree.PR_SET_CHILD_SUBREAPER, 1)
        from bench.execution.cell_process import run_job_in_directory

        host_memory.keep_freed_memory()
        host_memory.load_torch_pages()
        directory = Path(wait_for_directory())
        os.environ["BENCH_CELL_TMPDIR"] = str(directory)
        with suppress(OSError):  # makes the out-of-memory killer choose this process first
            Path("/proc/self/oom_score_adj").write_text("1000")
        run_job_in_directory(directory)
        exit_code = 0
        sys.stdout.flush()
        if is_forked and not process_tree.has_children():
            (directory / _FINISHED_MARKER).touch()
            os.closerange(1, 3)
            signal.raise_signal(signal.SIGSTOP)
    except OSError:
        exit_code = 0 if exit_code == 0 else os.EX_IOERR
    finally:
        os._exit(exit_code)


if __name__ == "__main__":
    preload_libraries()
    _run_job_and_exit(lambda: sys.argv[1], is_forked=False)
