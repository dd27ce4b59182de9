"""Reconstructing a clip in independent segments of consecutive frames."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

import bench
from bench_plugins.methods.common.cuda_graph import verify_cuda_graph
from bench_plugins.methods.common.output_ema import DISCREPANCY_CHECK_INTERVAL
from bench_plugins.methods.common.warm_up import warm_up_method

_EXTRA_REDUCERS: dict[str, Callable[[Any], Any]] = {"steps": max, "parameters": sum, "codes": torch.cat}


@dataclass(frozen=True)
class PreparedFit:
    """The result of `prepare` for a method that fits a network."""

    use_cuda_graph: bool = False
    """Whether a CUDA graph was requested and has passed its self-check."""
    network: Any = None
    """The pretrained network, if the method has one."""


def split_frames(operator: bench.Operator, length: int | None) -> list[tuple[int, int]]:
    """Returns the (start, stop) of each segment of `length` frames, or one segment if `length` is None.

    `operator.span` is the number of consecutive frames that one measurement couples. `length` is rounded down
    to a multiple of it (at least one `span`), so that no measurement depends on two segments.
    """
    frame_count = operator.shape[0]
    span = operator.span or frame_count
    size = max(1, length // span) * span if length else frame_count
    return [(start, min(start + size, frame_count)) for start in range(0, frame_count, size)]


def prepare_fit(method: Any, setup: bench.Setup, length: int | None, network: Any = None) -> PreparedFit:
    """Verifies the CUDA graph of `method` and warms it up, both on the first segment of `length` frames.

    A GPU loads each kernel on first use. The warm-up on a GPU is therefore long enough to include a CUDA
    graph replay and an early-stopping check. On a CPU it is one step.
    """
    setup = replace(setup, operator=setup.operator.frames(*split_frames(setup.operator, length)[0]))
    make_prepared = partial(PreparedFit, network=network)
    prepared = make_prepared(verify_cuda_graph(method, setup, make_prepared))
    step_count = DISCREPANCY_CHECK_INTERVAL if setup.device.type == "cuda" else 1
    warm_up_method(replace(method, steps=step_count), setup, prepared)
    return prepared


def uses_cuda_graph(problem: bench.Problem) -> bool:
    """Returns whether `prepare_fit` has selected a CUDA graph. False if `prepare` was not called."""
    return isinstance(problem.prepared, PreparedFit) and problem.prepared.use_cuda_graph


def fit_in_segments(
    problem: bench.Problem, length: int | None, fit_segment: Callable[[bench.Problem], bench.Result]
) -> bench.Result:
    """Calls `fit_segment` on each segment of `length` frames, and concatenates the estimates.

    The segments' `Result.extras` are merged: the maximum of `steps` (iterations run), the sum of `parameters`
    (network weight counts), and the concatenation of `codes` (latent codes, one per frame).
    """
    segments = split_frames(problem.operator, length)
    if len(segments) == 1:
        return fit_segment(problem)
    estimate = torch.zeros(problem.operator.shape, device=problem.device)

    def insert_segment(start: int, frames: torch.Tensor) -> torch.Tensor:
        estimate[start : start + len(frames)] = frames
        return estimate

    def submit_segment(start: int, frames: Any) -> None:
        # `submit` takes an intermediate estimate or, as here, a function that it calls only if it stores one.
        problem.submit(partial(insert_segment, start, frames))

    extras = []
    for start, stop in segments:
        result = fit_segment(replace(problem.frames(start, stop), submit=partial(submit_segment, start)))
        insert_segment(start, result.frames)
        extras.append(result.extras)
    return bench.Result(
        estimate, {name: _EXTRA_REDUCERS[name]([segment[name] for segment in extras]) for name in extras[0]}
    )
