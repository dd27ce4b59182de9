"""A wrapper that checks a method's behavior from inside the cell's process.

`bench check` runs it in place of the method. `operator.probe` returns A x for a fixed random x, so a change
in its result reveals a modified operator.
"""

import copy
import os
import tempfile
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bench.commands.conformance.device_check import META_DEVICE, check_placement
from bench.core.problem import Problem, Result, Setup
from bench.execution.method_output import convert_extra


@dataclass
class MethodInspector:
    """Wraps `method`, checks its output, and returns the findings in `Result.extras`.

    Each finding maps the name of a check to "STATUS MESSAGE". With `simulate_gpu`, a copy of `method` also
    runs on torch's meta device, to detect tensors that would be left on the CPU.
    """

    method: Any
    simulate_gpu: bool = False

    @property
    def deterministic(self) -> bool:
        return bool(getattr(self.method, "deterministic", True))

    def prepare(self, setup: Setup) -> Any:
        self._setup, self._unprepared_method = setup, copy.deepcopy(self.method)
        return self.method.prepare(setup) if hasattr(self.method, "prepare") else None

    def reconstruct(self, problem: Problem) -> Result:
        y, original_probe = problem.y.clone(), problem.operator.probe(problem.device)
        original_problem = replace(problem, y=y.clone(), operator=copy.deepcopy(problem.operator))
        result = _wrap_result(self.method.reconstruct(problem))
        for name, value in result.extras.items():
            convert_extra(name, value)  # raises if the value cannot be stored
        findings: dict[str, str] = {}

        def record_check(name: str, is_passed: bool, message: str) -> None:
            findings[name] = "ok" if is_passed else f"failed {message}"

        if torch.equal(problem.y, y):
            is_unchanged = torch.equal(problem.operator.probe(problem.device), original_probe)
            record_check("input unchanged", is_unchanged, "The method modifies the operator's arrays.")
        else:
            record_check("input unchanged", False, "The method modifies problem.y in place. Use a copy.")
        frames, shape = result.frames, tuple(problem.operator.shape)
        if not isinstance(frames, Tensor | np.ndarray):
            record_check("dtype", False, f"Expected a float32 tensor, got {type(frames).__name__}.")
            return Result(torch.zeros(shape), findings)
        tensor = frames if isinstance(frames, Tensor) else torch.tensor(frames.copy())
        record_check("dtype", tensor.dtype == torch.float32, f"Expected float32, got {tensor.dtype}.")
        record_check("shape", tensor.shape == shape, f"Expected {shape}, got {tuple(tensor.shape)}.")
        record_check(
            "finite values", bool(tensor.isfinite().all()), "The estimate has NaN or infinite values."
        )
        record_check(
            "device", tensor.device == y.device, f"Expected a tensor on {y.device}, got {tensor.device}."
        )
        # An invalid estimate would fail the cell and discard the findings, so a valid one is substituted.
        estimate = tensor.detach().float().nan_to_num() if tensor.shape == shape else torch.zeros(shape)
        if self.simulate_gpu and findings["device"] == "ok":
            findings["device"] = " ".join(check_placement(lambda: self._run_on_meta_device(original_problem)))
        return Result(estimate, findings)

    def _run_on_meta_device(self, problem: Problem) -> Any:
        problem = replace(problem.to(META_DEVICE), submit=lambda estimate: None)
        training_frames = self._setup.training_frames
        setup = replace(
            self._setup,
            operator=problem.operator,
            device=META_DEVICE,
            training_frames=None if training_frames is None else training_frames.to(META_DEVICE),
        )
        with tempfile.TemporaryDirectory() as directory:
            os.environ["BENCH_CACHE"] = directory  # files computed from meta tensors must never be reused
            self.method = self._unprepared_method
            return _wrap_result(
                self.method.reconstruct(replace(problem, prepared=self.prepare(setup)))
            ).frames


def _wrap_result(output: Any) -> Result:
    return output if isinstance(output, Result) else Result(output)
