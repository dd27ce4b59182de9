"""Progress on stderr: a line for each finished item and, on a terminal, a progress bar."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from statistics import fmean
from typing import NamedTuple

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from bench.utils.grouping import group_pairs
from bench.utils.text import strip_control_characters


class WorkItem(NamedTuple):
    """A unit of work. Items of one `group` are assumed to take time in proportion to their `size`."""

    group: str = ""
    size: int = 1


class EtaEstimator:
    """Estimates the remaining time from a separate speed for each group. `str()` formats the estimate."""

    def __init__(self, items: Sequence[WorkItem], concurrency: int) -> None:
        self._concurrency, self._update_time = concurrency, time.perf_counter()
        self._total_sizes = {group: sum(sizes) for group, sizes in group_pairs(items).items()}
        self._finished: dict[str, tuple[float, int]] = {}  # the seconds and the size so far, by group

    def add_finished_item(self, item: WorkItem, seconds: float) -> None:
        group_seconds, group_size = self._finished.get(item.group, (0, 0))
        self._finished[item.group] = (group_seconds + seconds, group_size + item.size)
        self._update_time = time.perf_counter()

    def remove_item(self, item: WorkItem) -> None:
        """Excludes an item that needed no work from the estimate."""
        self._total_sizes[item.group] -= item.size

    def __str__(self) -> str:
        finished = self._finished.copy()  # the progress bar calls `__str__` from another thread
        if not finished:
            return "time remaining not yet known"
        seconds_per_unit = {group: seconds / size for group, (seconds, size) in finished.items()}
        mean_seconds_per_unit = fmean(seconds_per_unit.values())
        work_seconds = sum(
            seconds_per_unit.get(group, mean_seconds_per_unit) * size
            for group, size in self._total_sizes.items()
        ) - sum(seconds for seconds, _ in finished.values())
        remaining_seconds = work_seconds / self._concurrency - (time.perf_counter() - self._update_time)
        return f"about {timedelta(seconds=round(max(0, remaining_seconds)))} remaining"


@contextmanager
def show_progress(
    items: Sequence[WorkItem], concurrency: int, quiet: bool, show_bar: bool
) -> Iterator[Callable[[WorkItem, float | None, str, Sequence[str]], None]]:
    """Yields a function `report_item(item, seconds, message, detail_lines)` to call for each finished item.

    `seconds` is None for an item that needed no work. Any thread may call the function.

    Args:
        items: All the work, for the count and the estimate of the remaining time.
        concurrency: The number of items that run at the same time.
        quiet: Whether to print nothing.
        show_bar: Whether to animate a bar if stderr is a terminal. A bar would interfere with a debugger.
    """
    console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False, soft_wrap=True)
    eta = EtaEstimator(items, concurrency)
    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), "{task.fields[eta]}")
    bar = Progress(*columns, console=console, transient=True, refresh_per_second=1)
    task_id = bar.add_task("", total=len(items), eta=eta)
    lock = threading.Lock()

    def report_item(item: WorkItem, seconds: float | None, message: str, detail_lines: Sequence[str]) -> None:
        with lock:
            if seconds is None:
                eta.remove_item(item)
            else:
                eta.add_finished_item(item, seconds)
            bar.advance(task_id)
            finished_count = int(bar.tasks[0].completed)
            suffix = f" ({eta})" if seconds is not None and finished_count < len(items) else ""
            console.print(strip_control_characters(f"[{finished_count}/{len(items)}] {message}{suffix}"))
            for line in detail_lines:
                console.print("    " + strip_control_characters(line), style="dim")

    with bar if show_bar and console.is_terminal and not quiet else nullcontext():
        yield report_item
