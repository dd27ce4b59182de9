"""Benchmarks of the harness's overhead, and of the first command that a new user runs."""

import os
import tempfile
from pathlib import Path

from timing import Clock, print_table

TRIVIAL_RUN = "run --methods backprojection --tasks inpaint --videos cockatoo --gray --device cpu"
BENCHOPT_FILES = {
    "objective.py": """
from benchopt import BaseObjective
class Objective(BaseObjective):
    name = "trivial"
    def set_data(self, value): self.value = value
    def get_objective(self): return {"value": self.value}
    def evaluate_result(self, x): return {"value": x}
    def get_one_result(self): return {"x": 0.0}
""",
    "datasets/numbers.py": """
from benchopt import BaseDataset
class Dataset(BaseDataset):
    name = "numbers"
    parameters = {"value": list(range(100))}
    def get_data(self): return {"value": self.value}
""",
    "solvers/echo.py": """
from benchopt import BaseSolver
class Solver(BaseSolver):
    name = "echo"
    sampling_strategy = "run_once"
    def set_objective(self, value): self.value = value
    def run(self, _): pass
    def get_result(self): return {"x": float(self.value)}
""",
}
"""A benchopt benchmark with 100 runs that compute nothing."""


def time_cached_benchopt_run(clock: Clock) -> float:
    """Returns the seconds that benchopt takes to rerun `BENCHOPT_FILES` from its cache."""
    with tempfile.TemporaryDirectory() as directory:
        for filename, source in BENCHOPT_FILES.items():
            Path(directory, filename).parent.mkdir(exist_ok=True)
            Path(directory, filename).write_text(source)
        return clock.time_command(
            "run", directory, "--no-plot", "--no-html", "-r", 1, module="benchopt", repeats=4
        )


def print_durations(rows: list[tuple[str, float, float]]) -> None:
    """Prints rows of (description, seconds, limit in seconds)."""
    print_table(
        ["Command", "Seconds", "Limit"],
        (
            [description, seconds, f"{limit:.3g}, missed" if seconds > limit else f"{limit:.3g}"]
            for description, seconds, limit in rows
        ),
    )


def benchmark_overhead(clock: Clock) -> None:
    """The overhead per cell, the startup time, and a fully cached run against benchopt's."""
    with tempfile.TemporaryDirectory() as out:
        command, all_seeds = [*TRIVIAL_RUN.split(), "--out", out, "--seeds"], ",".join(map(str, range(100)))
        one_cell_seconds, all_cells_seconds = (
            clock.time_command(*command, seeds, "--force", repeats=2) for seeds in ("0", all_seeds)
        )
        cached_seconds = clock.time_command(*command, all_seeds, repeats=3)
        print_durations(
            [
                (
                    "One more cell: `backprojection`, 32 frames of 64x64",
                    (all_cells_seconds - one_cell_seconds) / 99,
                    0.08,
                ),
                ("`bench --help`", clock.time_command("--help", repeats=3), 1),
                ("`bench export`, 100 cells", clock.time_command("export", out, repeats=3), 1),
                ("`bench report`, 100 cells", clock.time_command("report", out, repeats=3), 1),
                (
                    "100 cached cells; the limit is benchopt's time",
                    cached_seconds,
                    time_cached_benchopt_run(clock),
                ),
            ]
        )


def benchmark_quick_suite(clock: Clock) -> None:
    """A run of every method with the default suite, with cold and with warm caches."""
    command, rows = "run --methods all --tasks inpaint,cs", []
    with tempfile.TemporaryDirectory() as directory:
        environment = os.environ | {
            "BENCH_CACHE": f"{directory}/files",
            "NUMBA_CACHE_DIR": f"{directory}/kernels",
        }
        for cache_state, limit in (("cold", 420), ("warm", 300)):
            arguments = [*command.split(), "--device", clock.device, "--out", f"{directory}/{cache_state}"]
            rows.append(
                (f"`bench {command}`, {cache_state}", clock.time_command(*arguments, env=environment), limit)
            )
    print_durations(rows)
