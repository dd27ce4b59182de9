"""`bench check` passes conforming plugins, and names each violation of the plugin interface."""

import numpy as np
import pytest
import torch

import bench
from helpers import METHODS, TASKS, Blur, Mixing


def test_every_builtin_passes():
    report = bench.check("all")
    assert report, report
    assert {check.plugin for check in report.results} >= {*METHODS, *TASKS}
    assert {(check.plugin, check.name) for check in report.results if check.status == "skipped"} <= {
        *((name, "device") for name in ("latent", "hybrid")),  # the tests of these methods check the device
        *((name, "seeding") for name in ("denoise", "approx", "superres", "sci")),
    }


def test_task_receives_sample_masks_and_skips_are_counted():
    class InvalidTask:
        def operator(self, shape, extras, generator):
            if "mask" not in extras:
                raise bench.Skip("no masks")
            return Untransposed(shape, generator)

    class SkippingTask:
        def operator(self, shape, extras, generator):
            raise bench.Skip("no depth map")

    assert bench.check(InvalidTask).failures[0].name == "adjoint"
    assert str(bench.check(SkippingTask)).endswith("Passed, with 3 of 3 checks skipped.")


# The body of each method, and the checks that it must fail.
METHOD_CASES = {
    "wrong_shape": ("x = x[:, :, 1:]", {"shape"}),
    "double": ("x = x.double()", {"dtype"}),
    "on_cpu": ("x = x + torch.zeros(x.shape)", {"device"}),
    "stays_on_cpu": ("x = torch.zeros(x.shape)", {"device"}),
    "infinite": ("x = x / 0", {"finite values"}),
    "unseeded": ("x = x + time.time_ns() % 10**6 * 1e-6", {"repeatability"}),
    "modifies_y": ("problem.y.mul_(2)", {"input unchanged"}),
    "modifies_operator": ("getattr(problem.operator, 'mask', x).fill_(1)", {"input unchanged"}),
    "gray_only": ("x = x.view(len(x), 1, *x.shape[2:])", {"color", "odd sizes"}),
    "even_only": ("assert x.shape[2] % 2 == 0", {"odd sizes"}),
    "crashes": ("os.abort()", {"gray", "color", "odd sizes", "another operator"}),
    "needs_a_mask": ("x = problem.y", {"shape"}),
    "flaky_in_color": ("x = x + (x.shape[1] == 3) * time.time_ns() % 10**6 * 1e-6", {"repeatability"}),
    "skips": ("raise bench.Skip('unsupported')", set()),
    "valid": ("x = x + torch.rand(x.shape, generator=problem.generator).to(x.device)", set()),
}


def test_each_method_violation_fails_its_check(plugin):
    report = bench.check(
        *METHOD_CASES, plugins=[plugin(**{name: body for name, (body, _) in METHOD_CASES.items()})]
    )
    failed_checks = {
        name: {check.name for check in report.failures if check.plugin == name} for name in METHOD_CASES
    }
    assert failed_checks == {name: expected for name, (_, expected) in METHOD_CASES.items()}
    assert "mine.py:" in next(check.message for check in report.failures if check.plugin == "on_cpu")


class Affine(Blur):
    def forward(self, x):
        return super().forward(x) + 1


class Untransposed(Blur):
    def adjoint(self, y):
        return (self.mix @ y.view(self.shape[0], -1)).view(self.shape)


class Detached(Blur):
    def forward(self, x):
        return super().forward(x.detach())


class Unseeded(Blur):
    def __init__(self, shape, generator):
        super().__init__(shape, torch.Generator().manual_seed(int(np.random.default_rng().integers(2**31))))


class WrongInverse(Blur):
    def pinv(self, y):
        return self.adjoint(y)


class WrongSpan(Blur):
    span = 1


class CpuConstant(Blur):
    def forward(self, x):
        return super().forward(x * torch.ones(x.shape))


@pytest.mark.parametrize(
    ("operator", "check"),
    [
        (Affine, "linearity"),
        (Untransposed, "adjoint"),
        (Detached, "gradient"),
        (Unseeded, "seeding"),
        (WrongInverse, "pseudo inverse"),
        (WrongSpan, "frames"),
        (CpuConstant, "device"),
    ],
)
def test_each_task_violation_fails_its_check(operator, check):
    class InvalidTask:
        def operator(self, shape, extras, generator):
            return operator(shape, generator)

    assert bench.check(Mixing)
    assert bench.check(InvalidTask).failures[0].name == check


def test_exit_status_is_1_if_a_check_fails(cli, plugin):
    assert cli("check", "cs").returncode == 0
    process = cli("check", "slow", "--plugin", plugin(slow="time.sleep(600)"), "--timeout", 1)
    assert process.returncode == 1
    assert "failed   gray: Timed out after 1 s" in process.stdout
