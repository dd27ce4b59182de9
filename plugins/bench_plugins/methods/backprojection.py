"""The pseudo-inverse baseline, which every other method should outperform."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

import bench


@dataclass(frozen=True)
class Backprojection:
    """The minimum-norm least-squares solution A⁺y, which uses no prior.

    Objective: minimize ‖x‖² among the minimizers of ‖A x - y‖².
    """

    reuses_prepare: ClassVar[bool] = True

    def prepare(self, setup: bench.Setup) -> None:
        # Warm up a closed-form A⁺ on measurements of white noise, so that loading kernels is not timed.
        if setup.operator.has_closed_pinv:
            setup.operator.pinv(setup.operator.probe(setup.device))

    def reconstruct(self, problem: bench.Problem) -> Tensor:
        bench.record_backend("torch")
        return problem.operator.pinv(problem.y)
