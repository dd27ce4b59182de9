"""Running an optimization step as one CUDA graph, which avoids the overhead of launching each kernel."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import torch
from torch import Tensor

import bench

EAGER_STEPS = 3
"""The number of steps before graph capture, while Adam allocates its state and cuDNN selects kernels."""
CHECKED_REPLAYS = 3
CHECK_TOLERANCE = 0.05
"""The maximum relative error of what `CHECKED_REPLAYS` replays add to the estimate. With deterministic
algorithms the error is 0. The margin is for an operator whose rounding varies, which Adam amplifies."""


def supports_cuda_graphs(device: torch.device) -> bool:
    return device.type == "cuda"


def verify_cuda_graph(method: Any, setup: bench.Setup, make_prepared: Callable[[bool], Any]) -> bool:
    """Returns whether graph replays give the results of eager steps for `method` on `setup.operator`.

    `method` is a dataclass with the fields `steps`, `early_stop` and `cuda_graph`, which submits an estimate
    after each step. `make_prepared(use_graph)` returns the `problem.prepared` that selects either path.
    """
    if not (method.cuda_graph and supports_cuda_graphs(setup.device)):
        return False
    method = replace(method, steps=EAGER_STEPS + CHECKED_REPLAYS, early_stop=False)

    def compute_updates(use_graph: bool) -> list[Tensor]:
        estimates: list[Tensor] = []
        method.reconstruct(
            bench.Problem(
                operator=setup.operator,
                y=setup.operator.forward(torch.rand(setup.operator.shape, device=setup.device)),
                precision=setup.precision,
                prepared=make_prepared(use_graph),
                submit=lambda x: estimates.append((x() if callable(x) else x).to("cpu", copy=True)),
            )
        )
        # The first steps barely change the estimate, so only differences reveal a replay that is wrong.
        return [estimate - estimates[EAGER_STEPS - 1] for estimate in estimates[EAGER_STEPS:]]

    return bench.verify_backend("cuda-graph", setup, compute_updates, key=method, tolerance=CHECK_TOLERANCE)


def make_step_function(
    step: Callable[[], Tensor], optimizer: torch.optim.Optimizer, cuda_graph: bool
) -> Callable[[float], Tensor]:
    """Returns a function that takes a learning rate, sets it in `optimizer` and returns `step()`.

    With `cuda_graph` on a GPU, `step` is captured once and then replayed. Every value that changes between
    steps must then be in a tensor that is updated in place, and each step overwrites the previous result.
    If `step` synchronizes with the host, as a plugin's operator may, RuntimeError is raised instead.
    """
    param_group = optimizer.param_groups[0]
    device = param_group["params"][0].device
    bench.record_backend("torch")
    if supports_cuda_graphs(device):  # Eager steps use a tensor too, so that both paths round alike.
        param_group["lr"] = torch.zeros((), device=device)
        step = _GraphedStep(step, param_group) if cuda_graph else step

    def run_step(learning_rate: float) -> Tensor:
        if isinstance(param_group["lr"], Tensor):
            param_group["lr"].fill_(learning_rate)
        else:
            param_group["lr"] = learning_rate
        return step()

    return run_step


@cache
def _get_capture_stream(device: torch.device) -> torch.cuda.Stream:
    """Returns one stream per device, because cuBLAS allocates a new workspace for every stream."""
    return torch.cuda.Stream(device)


def _run_unless_synchronizing(step: Callable[[], Tensor]) -> Tensor:
    """Returns `step()`. Raises RuntimeError if it synchronized, which would make a capture fail midway."""
    previous_mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            result = step()
        finally:
            torch.cuda.set_sync_debug_mode(previous_mode)
    if any("called a synchronizing" in str(warning.message) for warning in caught):
        raise RuntimeError("A step synchronizes the host with the GPU, probably in the operator")
    return result


class _GraphedStep:
    """Runs `step` eagerly `EAGER_STEPS` times, then captures it as a CUDA graph and replays the graph."""

    def __init__(self, step: Callable[[], Tensor], param_group: dict[str, Any]) -> None:
        self.step, self.param_group, self.call_count = step, param_group, 0
        self.graph, self.stream = torch.cuda.CUDAGraph(), _get_capture_stream(param_group["lr"].device)

    def __call__(self) -> Tensor:
        self.call_count += 1
        if self.call_count <= EAGER_STEPS:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                is_last = self.call_count == EAGER_STEPS
                self.result = _run_unless_synchronizing(self.step) if is_last else self.step()
            torch.cuda.current_stream().wait_stream(self.stream)
            return self.result
        if self.call_count == EAGER_STEPS + 1:
            self.param_group["capturable"] = True
            # If the capture fails, `torch.cuda.graph` does not restore the current stream.
            with torch.cuda.stream(self.stream), torch.cuda.graph(self.graph, stream=self.stream):
                self.result = self.step()
            bench.record_backend("cuda-graph")
        self.graph.replay()
        return self.result
