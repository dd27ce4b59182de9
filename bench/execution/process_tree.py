"""Lists, kills and measures the descendants of this process."""

import ctypes
import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
# Indices into /proc/PID/stat after the command name. Each includes the process's reaped children.
_PAGE_FAULT_FIELDS, _CPU_TICK_FIELDS = slice(7, 11), slice(11, 15)


def set_process_option(option: int, value: int) -> None:
    """Calls prctl(2) on Linux, and does nothing on other systems."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def has_children() -> bool:
    """Returns whether this process has a child. On systems other than Linux, it always returns True."""
    try:
        if sys.platform == "linux":
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _list_descendants() -> list[psutil.Process]:
    # psutil scans every process of the machine, which is far slower than `has_children`.
    return psutil.Process().children(recursive=True) if has_children() else []


def kill_descendants() -> None:
    """Kills every descendant. If this process is a subreaper, that includes orphans in other sessions."""
    while descendants := _list_descendants():
        for process in descendants:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(descendants, timeout=1)


@dataclass(frozen=True)
class ChildUsage:
    """The cumulative resource usage of all descendants, running or terminated."""

    cpu_seconds: float = 0
    page_fault_count: int = 0
    running_pids: frozenset[int] = frozenset()

    def was_active_since(self, earlier: "ChildUsage") -> bool:
        """Returns whether a descendant started or allocated memory. An idle worker pool does neither."""
        return self.page_fault_count != earlier.page_fault_count or bool(
            self.running_pids - earlier.running_pids
        )


def read_child_usage() -> ChildUsage:
    """Returns the descendants' usage so far. Outside Linux, it has only reaped children's CPU time."""
    times = os.times()
    cpu_seconds = times.children_user + times.children_system
    if sys.platform != "linux":
        return ChildUsage(cpu_seconds)
    import resource

    reaped = resource.getrusage(resource.RUSAGE_CHILDREN)
    page_fault_count, running_pids = reaped.ru_minflt + reaped.ru_majflt, set()
    # multiprocessing's resource tracker is excluded: creating a lock starts it, and tqdm creates one.
    tracker = getattr(sys.modules.get("multiprocessing.resource_tracker"), "_resource_tracker", None)
    for process in _list_descendants():
        if process.pid == getattr(tracker, "_pid", None):
            continue
        with suppress(OSError):  # the process was reaped after the listing
            fields = Path(f"/proc/{process.pid}/stat").read_bytes().rpartition(b")")[2].split()
            page_fault_count += sum(map(int, fields[_PAGE_FAULT_FIELDS]))
            cpu_seconds += sum(map(int, fields[_CPU_TICK_FIELDS])) / os.sysconf("SC_CLK_TCK")
            if fields[0] != b"Z":  # not a zombie
                running_pids.add(process.pid)
    return ChildUsage(cpu_seconds, page_fault_count, frozenset(running_pids))
