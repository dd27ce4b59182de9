"""A script for test_storage_errors.py: kills 50 runs with SIGKILL, resumes, and then starts concurrent runs.

Each run is killed after a seeded number of calls in bench's code, so the machine's speed has no effect.
"""

import gc
import os
import random
import signal
import sys
from pathlib import Path

import bench
import bench.runner.run
from bench.execution.dispatch import InProcessExecutor

bench.runner.run.LocalExecutor = lambda hardware, *_: InProcessExecutor(hardware)
BENCH_DIRECTORY = str(Path(bench.__file__).parent)
OPTIONS = {"methods": "backprojection", "tasks": "inpaint", "videos": "rotating-mnist", "size": 12}
OPTIONS |= {"frames": 2, "threads": 1, "device": "cpu", "quiet": True, "seeds": range(100)}


def execute_run(out, fatal_call=None, **options):
    """Returns the number of calls in bench's code after planning. Kills this process at `fatal_call`."""
    call_count = 0

    def count_call(frame, event, argument):
        nonlocal call_count
        if (
            frame.f_code.co_filename.startswith(BENCH_DIRECTORY)
            and (call_count := call_count + 1) == fatal_call
        ):
            os.kill(os.getpid(), signal.SIGKILL)

    run = bench.runner.run.Run(bench.runner.run.RunOptions(**OPTIONS | options, out=out))
    sys.setprofile(count_call)
    run.execute()
    sys.setprofile(None)
    return call_count


def fork_run(*arguments, **options):
    if not (pid := os.fork()):
        execute_run(*arguments, **options)
        os._exit(0)
    return pid


def wait_for_exit_code(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


execute_run("warm-up", seeds=0)
gc.freeze()  # each cell collects garbage three times
full_run_calls, rerun_calls = execute_run("reference"), execute_run("reference")
calls_per_cell = (full_run_calls - rerun_calls) // 100
generator = random.Random(0)
for _ in range(50):
    record_paths = set(Path("killed").glob("cells/*.json"))
    assert (
        wait_for_exit_code(fork_run("killed", generator.randrange(1, rerun_calls // 2 + 2 * calls_per_cell)))
        == -signal.SIGKILL
    )
    assert record_paths <= set(Path("killed").glob("cells/*.json"))
print(len(record_paths))
assert wait_for_exit_code(fork_run("killed")) == 0

pids = [fork_run("shared", seeds=seeds) for seeds in (range(30), range(29, 9, -1), range(5, 40))]
assert list(map(wait_for_exit_code, pids)) == [0, 0, 0]
