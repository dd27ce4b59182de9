"""Timers, metrics and table output for the benchmarks of speed.py."""

import itertools
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from tabulate import tabulate

STEPS_PER_SAMPLE = 5
"""The number of steps that are timed together, so that each sample includes one early-stopping check."""


@dataclass(frozen=True)
class Clock:
    """Measures wall time on `device`, or with `use_cpu_time` the CPU time of the process and its children."""

    device: str = "cpu"
    use_cpu_time: bool = False

    def read_seconds(self) -> float:
        """Returns the current time, after waiting for the device's queued work."""
        if self.device != "cpu":
            torch.cuda.synchronize(self.device)
        if self.use_cpu_time:
            return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        return time.perf_counter()

    def time_command(self, *arguments: Any, repeats: int = 1, module: str = "bench", **options: Any) -> float:
        """Returns the minimum seconds of `python -m module arguments`. `options` go to `subprocess.run`."""
        command, durations = [sys.executable, "-m", module, *map(str, arguments)], []
        for _ in range(repeats):
            start_time = self.read_seconds()
            process = subprocess.run(command, capture_output=True, text=True, **options)
            durations.append(self.read_seconds() - start_time)
            if process.returncode:
                sys.exit(f"{' '.join(command)} failed:\n{process.stdout}{process.stderr}")
        return min(durations)


class StepTimer:
    """A callback for each step. It reads the clock only once per sample, because that synchronizes a GPU."""

    def __init__(self, clock: Clock) -> None:
        self.clock, self.step_count, self.timestamps = clock, 0, []

    def __call__(self, estimate: object) -> None:
        self.step_count += 1
        if self.step_count % STEPS_PER_SAMPLE == 0:
            self.timestamps.append(self.clock.read_seconds())

    @property
    def seconds_per_step(self) -> float:
        """The median over all samples except the first, which is a warm-up."""
        return (
            statistics.median(stop - start for start, stop in itertools.pairwise(self.timestamps))
            / STEPS_PER_SAMPLE
        )


def compute_psnr(truth: torch.Tensor, estimate: torch.Tensor) -> float:
    """Returns the PSNR in dB, with the range of `truth` as the peak."""
    mse = (estimate.cpu().clamp(0, 1) - truth).square().mean()
    return float(10 * ((truth.max() - truth.min()) ** 2 / mse).log10())


def format_speedup(speedup: float, target: float) -> list[str]:
    """Returns the cells of the columns Speedup and Target."""
    return [f"{speedup:.1f}x", f"{target:g}x" if speedup >= target else f"{target:g}x, missed"]


def print_table(headers: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Prints a Markdown table."""

    def format_cell(value: Any) -> str:
        if not isinstance(value, float):
            return str(value)
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"

    print(
        tabulate([map(format_cell, row) for row in rows], headers, "github", disable_numparse=True),
        end="\n\n",
        flush=True,
    )
