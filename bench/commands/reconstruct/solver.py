"""Runs a method on the tiles of a recording, in one isolated process for each concurrent job.

A tile is a block of frames, rows and columns of the video to reconstruct from real measurements.
"""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from bench.commands.reconstruct.checkpoints import CheckpointStore
from bench.commands.reconstruct.prepare_cache import PrepareCache
from bench.commands.reconstruct.tiling import Tile
from bench.core.problem import Problem
from bench.discovery.registry import Registry
from bench.execution.devices import Hardware
from bench.execution.dispatch import Executor, InProcessExecutor
from bench.execution.session import SessionExecutor
from bench.planning.overrides import Overrides, apply_overrides
from bench.planning.plugin_config import PluginConfig
from bench.planning.problem_factory import get_single_config, resolve_plugin
from bench.runner.jobs import make_job
from bench.utils.errors import UsageError
from bench.utils.log import log
from bench.utils.progress import WorkItem, show_progress

MAX_PENDING_TILES_PER_JOB = 2
"""Limits the tiles in memory. Above 1, a process that finishes early need not wait for an earlier tile."""


class MethodError(RuntimeError):
    """The method raised an exception, crashed, timed out or returned an invalid estimate."""


def resolve_method(method: Any, overrides: Overrides, registry: Registry) -> PluginConfig:
    """Returns `method` (a name, label, class or instance) with the parameter values in `overrides`.

    None selects the first registered method whose class has `is_default = True`.
    """
    if method is None:
        entries = registry.entries["method"]
        method = next(
            (name for name, entry in entries.items() if getattr(entry.target, "is_default", False)), None
        )
        if method is None:
            raise UsageError(f"No method is the default. Select one with --method: {', '.join(entries)}.")
    sweep = resolve_plugin("method", method, registry)
    apply_overrides(overrides, [sweep])
    if sweep.point_count > 1:
        raise UsageError(
            "bench reconstruct does not run sweeps, so --set takes one value for each parameter."
        )
    return get_single_config(sweep)


@dataclass(kw_only=True)
class TileSolver:
    """Reconstructs tiles with one method.

    Attributes:
        method: The method with its parameter values.
        hardware: The device of each concurrent job, and the compute settings.
        sigma: The standard deviation of the measurement noise.
        seed: The seed of the method's random generators, which is the same for every tile.
        fill_value: The intensity of a tile that has no measured pixels.
        timeout: The time limit of a tile in seconds, or None.
        debug: Whether to run the method in this thread. Checkpoints are then read, but not written, because
            the method's imports are not tracked.
        quiet: Whether to suppress the progress display.
    """

    method: PluginConfig
    hardware: Hardware
    sigma: float
    seed: int
    fill_value: float
    timeout: float | None
    debug: bool
    quiet: bool

    def __post_init__(self) -> None:
        self._placement = self.hardware.get_placement(self.method.instance)
        self._checkpoints: CheckpointStore | None = None
        self._warn_once = cache(log.warning)

    def enable_checkpoints(self, directory: Path, reserved_bytes: int) -> None:
        """Reads and writes checkpoints in `directory`, leaving `reserved_bytes` of its disk free."""
        settings = {
            "--sigma": self.sigma,
            "--seed": self.seed,
            "--device": self._placement.device_type,
            "--precision": self._placement.precision,
            "--threads": self._placement.thread_count,
            "version of torch": self._placement.torch_version,
        }
        self._checkpoints = CheckpointStore(directory, self.method, settings, reserved_bytes)

    def solve_tiles(self, tiles: Iterator[Tile], tile_count: int) -> Generator[Tensor]:
        """Yields the estimate (T, C, H, W) of each tile, in order. Closing it stops the running jobs."""
        start_time = time.monotonic()
        with ExitStack() as stack:
            pool = ThreadPoolExecutor(len(self.hardware.slots))
            stack.callback(pool.shutdown, cancel_futures=True)  # runs after the executor has killed its jobs
            executor = stack.enter_context(closing(self._make_executor()))
            report_item = stack.enter_context(
                show_progress([WorkItem()] * tile_count, executor.slot_count, self.quiet, not self.debug)
            )

            def load_or_solve_tile(tile: Tile) -> Tensor:
                if self._checkpoints and (estimate := self._checkpoints.load_estimate(tile)) is not None:
                    report_item(WorkItem(), None, "from a checkpoint", ())
                    return estimate
                tile_start_time = time.monotonic()
                estimate = self._solve_tile(tile, executor)
                total_time = timedelta(seconds=round(time.monotonic() - start_time))
                report_item(WorkItem(), time.monotonic() - tile_start_time, str(total_time), ())
                return estimate

            if self.debug:
                yield from map(load_or_solve_tile, tiles)
            else:
                yield from _map_in_order(
                    pool, load_or_solve_tile, tiles, MAX_PENDING_TILES_PER_JOB * executor.slot_count
                )

    def _make_executor(self) -> Executor:
        if self.debug:
            return InProcessExecutor(self.hardware, PrepareCache())
        keep_processes = getattr(self.method.instance, "reuses_prepare", None) is not False
        return SessionExecutor(self.hardware, self.timeout, PrepareCache(), keep_processes)

    def _solve_tile(self, tile: Tile, executor: Executor) -> Tensor:
        if not tile.operator.mask.any():
            log.warning(
                "A tile has no measured pixels, and is filled with gray. "
                "Give a larger tile size with --piece."
            )
            return torch.full(tile.operator.shape, self.fill_value)
        problem = Problem(operator=tile.operator, y=tile.y, sigma=self.sigma)
        with executor.run(make_job(self.method, problem, self.seed, self._placement)) as outcome:
            if outcome.status == "skipped":
                raise UsageError(f"{self.method.label} cannot be used here: {outcome.message}")
            if outcome.estimate is None:
                raise MethodError(f"{self.method.label} failed on tile {tile.index + 1}: {outcome.message}")
            if fallback_reason := outcome.readings.get("backend_fallback"):
                self._warn_once(fallback_reason)
            estimate = torch.from_numpy(outcome.estimate)
            if self._checkpoints and not self.debug:
                self._checkpoints.save_estimate(tile, estimate, outcome.imports)
            return estimate


def _map_in_order(
    pool: ThreadPoolExecutor, solve: Callable[[Tile], Tensor], tiles: Iterator[Tile], max_pending: int
) -> Iterator[Tensor]:
    """Like `pool.map`, but reads at most `max_pending` tiles ahead, and starts no tile after a failure."""
    errors: list[BaseException] = []

    def solve_unless_failed(tile: Tile) -> Tensor:
        if errors:
            raise errors[0]
        try:
            return solve(tile)
        except BaseException as error:
            errors.append(error)
            raise

    pending: deque[Future[Tensor]] = deque()
    for tile in tiles:
        pending.append(pool.submit(solve_unless_failed, tile))
        if len(pending) == max_pending:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
