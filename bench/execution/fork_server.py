"""The server that starts a process for each job, and kills it on timeout or when the client dies.

A job is one call of a method, pickled in a directory that also receives its result.

The client is `sandbox.Sandbox`. It writes one JSON request per line to the server's stdin, and reads one JSON
reply per line from its stdout. The server imports torch once and then forks, so it must never use CUDA or a
thread pool itself. When the client exits for any reason, the server's stdin closes. The server then kills
all of its descendants and removes its temporary directory.
"""

import json
import os
import queue
import shutil
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from bench.execution.launchers import ForkedProcess, SpawnedProcess, launch_lock, preload_libraries
from bench.execution.process_tree import PR_SET_CHILD_SUBREAPER, kill_descendants, set_process_option

MAX_OUTPUT_BYTES = 2000
"""The number of bytes that are retained from the end of a job's stdout and stderr."""


def serve_requests(temporary_directory: Path) -> NoReturn:
    """Runs the requested jobs one at a time until stdin closes.

    A request has the keys `directory`, `timeout` and `fork`. A reply has `exit_code`, `timed_out` and
    `output`.
    """
    # The protocol moves to private descriptors, so that no library or job can read from it or print to it.
    request_fd, reply_fd = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    set_process_option(PR_SET_CHILD_SUBREAPER, 1)
    requests: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
    reader = threading.Thread(
        target=_read_requests, args=(request_fd, requests, temporary_directory), daemon=True
    )
    reader.start()
    if sys.platform == "linux":
        preload_libraries()
    idle_fork: ForkedProcess | None = None
    with suppress(ChildProcessError, BrokenPipeError):  # `reader` is shutting the server down
        while True:
            request = requests.get()
            if idle_fork and not request["fork"]:
                idle_fork.cancel()
            process = (
                (idle_fork or ForkedProcess([request_fd, reply_fd])) if request["fork"] else SpawnedProcess()
            )
            reply = _supervise_job(process, request["directory"], request["timeout"])
            os.write(reply_fd, json.dumps(reply).encode() + b"\n")
            idle_fork = ForkedProcess([request_fd, reply_fd]) if request["fork"] else None
            if reply["exit_code"] is None:  # the process was killed while stopped, and is not yet reaped
                os.waitpid(process.pid, 0)
    reader.join()
    sys.exit(1)


def _read_requests(fd: int, requests: queue.SimpleQueue[dict[str, Any]], directory: Path) -> NoReturn:
    """Queues the requests from `fd`. At end of file, kills all descendants, removes `directory` and exits."""
    for line in os.fdopen(fd, "rb", closefd=False):
        requests.put(json.loads(line))
    with launch_lock:
        kill_descendants()
        shutil.rmtree(directory, ignore_errors=True)
        os._exit(0)


def _supervise_job(
    process: ForkedProcess | SpawnedProcess, directory: str, timeout: float | None
) -> dict[str, Any]:
    """Runs the job in `directory`, kills every process that it leaves, and returns the reply.

    The reply's `exit_code` is None if the process finished its job and stopped itself with SIGSTOP, which is
    faster than exiting.
    """
    process.start_job(directory)
    output_tail, timed_out = b"", threading.Event()

    def read_output() -> None:
        nonlocal output_tail
        while chunk := os.read(process.output_fd, 65536):
            output_tail = (output_tail + chunk)[-MAX_OUTPUT_BYTES:]
        os.close(process.output_fd)

    def kill_on_timeout() -> None:
        timed_out.set()
        with suppress(ProcessLookupError):
            os.kill(process.pid, signal.SIGKILL)

    # `Timer` accepts None, and then never fires.
    reader, timer = threading.Thread(target=read_output), threading.Timer(timeout, kill_on_timeout)  # type: ignore[arg-type]
    reader.start()
    timer.start()
    exit_code = process.wait()
    timer.cancel()
    with suppress(OSError):
        os.killpg(process.pid, signal.SIGKILL)
    if exit_code is not None:
        kill_descendants()
    timer.join()
    reader.join(1)
    return {
        "exit_code": exit_code,
        "timed_out": timed_out.is_set(),
        "output": output_tail.decode(errors="replace"),
    }


if __name__ == "__main__":
    serve_requests(Path(sys.argv[1]))
