"""Checks that `import-results` and `score` take time linear in the cells, and hold few estimates at once.

    python perf/exchange.py

It imports 10 methods on 25 and on 100 tiny clips, and exits with status 1 if a check fails.
"""

import sys
import tempfile
import time
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import bench
from bench.commands import score
from bench.commands.exchange import import_results

METHOD_COUNT, CLIP_COUNTS, SHAPE = 10, (25, 100), (2, 1, 12, 16)
MAX_SLOWDOWN = 1.5
"""The limit on the growth of the time per cell. A quadratic cost would give 4."""
MAX_LIVE_ARRAYS = 4


class LiveArrayCounter:
    """Wraps a function that loads an array, and records the most results that exist at the same time."""

    def __init__(self, load: Callable[..., Any]) -> None:
        self._load, self._references, self.peak = load, [], 0

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        result = self._load(*arguments, **keywords)
        array = result.frames if isinstance(result, bench.Result) else result
        self._references = [item for item in self._references if item() is not None] + [weakref.ref(array)]
        self.peak = max(self.peak, len(self._references))
        return result


def measure_commands(directory: Path, clip_count: int) -> dict[str, tuple[float, int]]:
    """Returns the CPU milliseconds per cell and the peak number of loaded arrays, by command."""
    for name in ("clips", "estimates"):
        (directory / name).mkdir()
    for index in range(clip_count):
        truth = np.random.default_rng(index).random(SHAPE, np.float32)
        np.save(directory / f"clips/v{index}.npy", truth)
        np.save(directory / f"estimates/v{index}.npy", 0.95 * truth)
    options = {"tasks": "inpaint", "size": "native", "frames": "all", "out": directory / "out"}
    options["videos"] = sorted((directory / "clips").iterdir())

    def import_methods() -> None:
        for index in range(METHOD_COUNT):
            bench.import_results(f"m{index}", directory / "estimates/{video}.npy", **options)

    def score_cells() -> None:
        rows = bench.score_results(directory / "out", quiet=True)
        assert rows.temporal_error.count() == METHOD_COUNT * clip_count

    measurements = {}
    for name, run_command, module, loader_name in (
        ("import-results", import_methods, import_results, "read_estimate"),
        ("score", score_cells, score, "load_array"),
    ):
        with mock.patch.object(
            module, loader_name, LiveArrayCounter(getattr(module, loader_name))
        ) as counter:
            start = time.process_time()
            run_command()
            measurements[name] = (
                1000 * (time.process_time() - start) / METHOD_COUNT / clip_count,
                counter.peak,
            )
    return measurements


def main() -> None:
    results = []
    for clip_count in (1, *CLIP_COUNTS):  # the first pass only imports the libraries
        with tempfile.TemporaryDirectory() as directory:
            results.append(measure_commands(Path(directory), clip_count))
    has_failed = False
    for name, (large_ms, peak) in results[2].items():
        small_ms = results[1][name][0]
        print(
            f"{name:14}  {small_ms:.1f} ms per cell on {CLIP_COUNTS[0]} clips, {large_ms:.1f} ms on "
            f"{CLIP_COUNTS[1]}; at most {peak} arrays loaded at once"
        )
        has_failed |= large_ms > MAX_SLOWDOWN * small_ms or peak > MAX_LIVE_ARRAYS
    sys.exit(int(has_failed))


if __name__ == "__main__":
    main()
