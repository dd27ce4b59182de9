"""Detects whether other programs competed for the CPU while a method was timed."""

import os
from contextlib import suppress
from pathlib import Path

import psutil


def list_allowed_processors() -> list[int]:
    """Returns the indices of the logical processors that this process may run on."""
    return sorted(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))


def read_load_seconds() -> float:
    """Returns the CPU time that all programs have used so far on the allowed processors."""
    times = psutil.cpu_times(percpu=True)
    return sum(
        getattr(times[index], field, 0)
        for index in list_allowed_processors()
        if index < len(times)
        for field in ("user", "nice", "system", "steal")
    )


def read_wait_seconds() -> float:
    """Returns how long this process's threads have waited in the run queue so far. 0 except on Linux."""
    with suppress(OSError, IndexError):
        paths = Path("/proc/self/task").glob("*/schedstat")
        return sum(int(path.read_text().split()[1]) for path in paths) / 1e9
    return 0


def was_busy(
    wall_seconds: float, other_seconds: float, wait_seconds: float, processor_count: int, thread_count: int
) -> bool:
    """Returns whether other programs may have inflated the wall time of a method.

    Args:
        wall_seconds: The wall time of the method.
        other_seconds: The CPU time that other programs used meanwhile on the allowed processors.
        wait_seconds: The time that the method's threads waited in the run queue.
        processor_count: The number of allowed logical processors.
        thread_count: The number of threads that the method was given.
    """
    # The kernel counts CPU time in ticks of 10 ms, so two ticks per processor are discounted as error.
    other_seconds -= 0.02 * processor_count
    # A cell under 0.25 s is too short for that resolution, so it is judged by its wait time alone.
    is_short_and_delayed = wall_seconds < 0.25 and wait_seconds > 0.25 * wall_seconds + 0.002
    # The method's threads can also wait for each other, so wait time counts only together with other load.
    is_preempted = min(other_seconds, wait_seconds) > 0.1 * wall_seconds
    # Half of the processors may be hyperthreads. Load on a sibling hyperthread slows the method without
    # causing wait time, so other load is limited to the physical cores that the method leaves idle.
    max_other_load = max(0.25, 0.1 * processor_count, processor_count / 2 - thread_count)
    return is_short_and_delayed or is_preempted or other_seconds > wall_seconds * max_other_load
