"""Runs many jobs in one process, which keeps its imports, compiled kernels and CUDA context between them.

A job is one call of a method on one problem. To its `Sandbox`, a session's process is a single long job, so
the sandbox reports its crash, and kills it when the client exits. The further jobs arrive over a named pipe.
"""

import os
import queue
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.discovery.source_hashing.import_tracking import ImportTracker
from bench.execution import backends
from bench.execution.cell_process import Prepare, execute_job, verify_sources
from bench.execution.devices import Hardware
from bench.execution.job import Job, Outcome
from bench.execution.sandbox import Sandbox
from bench.utils.errors import format_exception


class SessionExecutor:
    """Runs the jobs of one method, in one process for each slot of `hardware`.

    Outcomes have no intermediate estimates. After a job has failed, its slot must not be relied on.

    Args:
        hardware: The slots and the thread count.
        timeout: The time limit of a job in seconds, or None for no limit.
        prepare: Calls the method's `prepare`. Each process has its own copy of this object.
        keep_processes: If False, every job gets a new process.
    """

    def __init__(
        self, hardware: Hardware, timeout: float | None, prepare: Prepare, keep_processes: bool
    ) -> None:
        self.slot_count = self.max_slot_count = len(hardware.slots)
        self._timeout, self._keep_processes = timeout, keep_processes
        self._free_slots: queue.SimpleQueue[tuple[str, _Session]] = queue.SimpleQueue()
        with ExitStack() as cleanup:
            for device in hardware.slots:
                session = _Session(Sandbox(hardware.default_placement.thread_count), prepare)
                cleanup.callback(session.close)
                self._free_slots.put((device, session))
            self._cleanup = cleanup.pop_all()

    @contextmanager
    def run(self, job: Job) -> Iterator[Outcome]:
        device, session = self._free_slots.get()
        try:
            outcome = session.run_job(job.assign_device(device), self._timeout)
            if outcome.should_retry:
                session.stop_process()
                outcome = session.run_job(job.assign_device(device), self._timeout)
            if not self._keep_processes:
                session.stop_process()
        finally:
            self._free_slots.put((device, session))
        yield outcome

    def close(self) -> None:
        self._cleanup.close()


class _Session:
    """The client of one process, which the first job starts."""

    def __init__(self, sandbox: Sandbox, prepare: Prepare) -> None:
        self._sandbox, self._prepare = sandbox, prepare
        self._supervisor = ThreadPoolExecutor(1)
        self._exit_outcome: Future[Outcome] | None = None

    def run_job(self, job: Job, timeout: float | None) -> Outcome:
        """Returns the outcome of `job`. A timeout closes the session."""
        try:
            if self._exit_outcome is None:
                self._start_process(job)
            self._requests.send(job)
            if self._replies.poll(timeout):
                return self._replies.recv()
        except (EOFError, OSError):
            if self._exit_outcome is None:
                raise
            return self.stop_process()  # the process has exited, and the sandbox knows why
        self.close()
        return Outcome("timeout", f"Timed out after {timeout:g} s.")

    def stop_process(self) -> Outcome:
        """Lets an idle process exit, and returns the outcome of the process as a whole."""
        exit_outcome, self._exit_outcome = self._exit_outcome, None
        if exit_outcome is None:
            return Outcome("ok")
        with self._replies:
            self._requests.close()
            return exit_outcome.result()

    def close(self) -> None:
        """Kills the process. It is safe to call while another thread is in `run_job`."""
        self._sandbox.close()
        self._supervisor.shutdown()

    def _start_process(self, job: Job) -> None:
        with TemporaryDirectory(prefix="bench-") as directory:
            request_path, reply_path = Path(directory, "requests"), Path(directory, "replies")
            (request_reader, self._requests), (self._replies, reply_writer) = map(
                _create_pipe, (request_path, reply_path)
            )
            entry_point = partial(_serve_jobs, request_path, reply_path, self._prepare)

            def supervise_process() -> Outcome:
                # Holding the process's ends of the pipes until it exits makes `send` and `recv` block while
                # it starts, and fail once it has exited.
                with (
                    request_reader,
                    reply_writer,
                    self._sandbox.run(replace(job, entry_point=entry_point), None) as outcome,
                ):
                    return outcome

            self._exit_outcome = self._supervisor.submit(supervise_process)
            self._replies.recv()  # the process has opened both pipes


def _create_pipe(path: Path) -> tuple[Connection, Connection]:
    """Creates a named pipe, and returns its reading and its writing end."""
    os.mkfifo(path)
    read_fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # a blocking `open` would wait for a writer
    os.set_blocking(read_fd, True)
    return Connection(read_fd, writable=False), Connection(os.open(path, os.O_WRONLY), readable=False)


def _serve_jobs(
    request_path: Path, reply_path: Path, prepare: Prepare, first_job: Job, directory: Path
) -> Outcome:
    """Runs jobs until the client closes its pipe.

    An exception ends the process, and becomes its outcome. If the job's self-check of a backend has failed
    before it, the client is asked to retry instead.
    """
    requests = Connection(os.open(request_path, os.O_RDONLY), writable=False)
    replies = Connection(os.open(reply_path, os.O_WRONLY), readable=False)
    import_tracker, unloaded_plugins = ImportTracker(directory), list(first_job.plugin_files)
    replies.send(None)
    for job in _receive_jobs(requests):
        verify_sources(job)
        try:
            outcome = execute_job(job, None, unloaded_plugins, prepare)
        except Exception as error:
            if not (backends.usage.has_run_check and backends.usage.fallback_reasons):
                raise
            outcome = Outcome("failed", format_exception(error), should_retry=True)
        outcome.imports, unloaded_plugins = import_tracker.read_modules(), []
        replies.send(outcome)
    return Outcome("ok")


def _receive_jobs(requests: Connection) -> Iterator[Job]:
    with suppress(EOFError):
        while True:
            yield requests.recv()
