"""The conformance checks of a task and its operator A."""

import copy
import itertools
import pickle
from collections.abc import Iterator
from contextlib import contextmanager

import cloudpickle
import torch
from torch import Tensor

from bench.commands.conformance.device_check import META_DEVICE, check_placement
from bench.commands.conformance.report import Check
from bench.commands.conformance.sample_problems import SHAPES, make_sample_clip
from bench.core.measurement import draw_operator
from bench.core.operator import Shape
from bench.core.validation import apply_linear_operator
from bench.planning.plugin_config import PluginConfig
from bench.utils.errors import Skip, UsageError, format_exception


class ConformanceError(Exception):
    """A violation of the plugin interface, which the message describes."""


def check_task(task: PluginConfig) -> list[Check]:
    """Returns one result per shape in `SHAPES` (creating its operator), then one per `check_` method."""
    checks: list[Check] = []

    @contextmanager
    def record_check(name: str) -> Iterator[None]:
        status, message = "ok", ""
        try:
            yield
        except (Skip, UsageError) as reason:
            status, message = "skipped", str(reason)
        except Exception as error:
            status = "failed"
            message = str(error) if isinstance(error, ConformanceError) else format_exception(error)
        checks.append(Check(task.label, name, status, message))

    checkers = []
    for name, shape in SHAPES.items():
        with record_check(name):
            checkers.append(_OperatorChecker(task, shape))
    for name, check in vars(_OperatorChecker).items():
        if checkers and name.startswith("check_"):
            with record_check(name.removeprefix("check_").replace("_", " ")):
                for checker in checkers:
                    check(checker)
    return checks


class _OperatorChecker:
    """Tests the operator of `task` for clips of `shape`. The `check_` methods run in the order below."""

    def __init__(self, task: PluginConfig, shape: Shape) -> None:
        self.clip, generator = make_sample_clip(shape), torch.Generator().manual_seed(0)
        self.draw_operator = lambda seed: draw_operator(
            task.instance, task.entry.name, task.params, self.clip, seed
        )
        self.A = self.draw_operator(0)
        self.x, self.second_x = torch.randn(2, *shape, generator=generator)
        self.y = torch.randn(self.A.forward(self.x.clone()).shape, generator=generator)

    def check_linearity(self) -> None:
        _assert_close(
            self.A.forward(2 * self.x - 3 * self.second_x),
            2 * self.A.forward(self.x) - 3 * self.A.forward(self.second_x),
            "A(2a - 3b) is not 2Aa - 3Ab",
        )
        apply_linear_operator(self.A, self.clip.frames)  # the validation that `bench run` applies

    def check_adjoint(self) -> None:
        backprojection = self.A.adjoint(self.y)
        if backprojection.dtype != torch.float32 or self.A.pinv(self.y).dtype != torch.float32:
            raise ConformanceError("expected adjoint and pinv to return float32")
        if backprojection.shape != self.x.shape:
            raise ConformanceError(
                f"expected adjoint to return shape {tuple(self.x.shape)}, got {tuple(backprojection.shape)}"
            )
        for x, y in ((self.x, self.y), (backprojection, self.y), (self.x, self.A.forward(self.x))):
            Ax = self.A.forward(x)
            left, right = float((Ax * y).sum()), float((x * self.A.adjoint(y)).sum())
            if not abs(left - right) <= 1e-4 * float(Ax.norm() * y.norm()):
                raise ConformanceError(f"<Ax, y> is {left:.5g}, but <x, Aᵀy> is {right:.5g}")

    @torch.enable_grad()
    def check_gradient(self) -> None:
        for name, transpose_name, argument, output_gradient in (
            ("forward", "adjoint", self.x, self.y),
            ("adjoint", "forward", self.y, self.x),
        ):
            leaf = argument.clone().requires_grad_()
            output = getattr(self.A, name)(leaf)
            if not output.requires_grad:
                raise ConformanceError(f"{name} is not differentiable; implement it with torch operations")
            (gradient,) = torch.autograd.grad((output * output_gradient).sum(), leaf)
            expected = getattr(self.A, transpose_name)(output_gradient)
            _assert_close(gradient, expected, f"the gradient of {name} is not {transpose_name}")

    def check_seeding(self) -> None:
        Ax = self.A.forward(self.x)
        message = "one seed gave two different operators; sample only from the task's generator argument"
        _assert_close(self.draw_operator(0).forward(self.x), Ax, message, tolerance=0)
        _assert_close(self.A.forward(self.x), Ax, "forward is not deterministic", tolerance=0)
        if torch.equal(self.draw_operator(1).forward(self.x), Ax):
            raise Skip("seeds 0 and 1 give the same operator, which is correct only for a deterministic task")

    def check_input_unchanged(self) -> None:
        for name, original in (("forward", self.x), ("adjoint", self.y), ("pinv", self.y)):
            argument = original.clone()
            getattr(self.A, name)(argument)
            _assert_close(argument, original, f"{name} modifies its input", tolerance=0)

    def check_pseudo_inverse(self) -> None:
        if self.A.has_closed_pinv:
            A, backprojection = self.A, self.A.adjoint(self.y)
            _assert_close(A.adjoint(A.forward(A.pinv(self.y))), backprojection, "AᵀA A⁺y is not Aᵀy")
            _assert_close(
                A.pinv(A.forward(backprojection)), backprojection, "A⁺y is not the minimum-norm solution"
            )

    def check_frames(self) -> None:
        """Checks that A can be split into groups of `A.span` frames, the number that each y[i] couples."""
        frame_count = self.A.shape[0]
        span = self.A.span or frame_count
        for start, length in itertools.product(range(0, frame_count, span), (span, 2 * span)):
            stop = min(start + length, frame_count)
            _assert_close(
                self.A.frames(start, stop).forward(self.x[start:stop]),
                self.A.forward(self.x)[self.A.rows(start, stop)],
                f"with span {span}, A.frames({start}, {stop}) does not give the matching rows of y",
            )

    def check_pickling(self) -> None:
        unpickled = pickle.loads(cloudpickle.dumps(self.A))
        _assert_close(
            unpickled.forward(self.x), self.A.forward(self.x), "a pickled copy differs", tolerance=0
        )

    def check_device(self) -> None:
        A, x = copy.deepcopy(self.A).to(META_DEVICE), self.x.to(META_DEVICE)
        status, message = check_placement(lambda: A.adjoint(A.forward(x)))
        if status != "ok":
            raise ConformanceError(message) if status == "failed" else Skip(message)


def _assert_close(actual: Tensor, expected: Tensor, message: str, tolerance: float = 1e-3) -> None:
    """Raises ConformanceError unless `actual` is float32, with a relative error of at most `tolerance`."""
    if actual.shape != expected.shape:
        raise ConformanceError(
            f"{message}: expected shape {tuple(expected.shape)}, got {tuple(actual.shape)}"
        )
    if actual.dtype != torch.float32:
        raise ConformanceError(f"{message}: expected float32, got {actual.dtype}")
    error = float((actual - expected).norm() / expected.norm().clamp_min(1e-20))
    if not error <= tolerance:  # also true for NaN
        raise ConformanceError(f"{message}: the relative error is {error:.2g}")
