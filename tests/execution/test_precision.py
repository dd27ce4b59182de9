"""The precision that a method is given, and the precision that is recorded."""

from typing import ClassVar

import pytest
import torch

import bench
from bench.execution import precision


def test_only_methods_that_support_bf16_receive_it(run):
    class Plain:
        def reconstruct(self, problem):
            return bench.Result(problem.y, {"is_bf16": float(problem.dtype == torch.bfloat16)})

    class Reduced(Plain):
        supports_bf16: ClassVar[bool] = True

    rows = run(methods=[Plain, Reduced], precision="bf16")
    assert rows.precision.tolist() == ["fp32", "bf16"]
    assert [bench.load("out").extras(name)["is_bf16"] for name in ("plain", "reduced")] == [0, 1]


def test_precision_enabled_at_import_is_reset(run, plugin):
    header = """
        torch.set_float32_matmul_precision("medium")
        torch.backends.fp32_precision = "tf32"
        torch.backends.mkldnn.conv.fp32_precision = "bf16"
    """
    body = """
        backends = torch.backends
        mkldnn = backends.mkldnn
        for setting in (backends.cuda.matmul, backends.cudnn.conv, mkldnn.matmul, mkldnn.conv):
            assert setting.fp32_precision in ("none", "ieee")
        assert torch.get_float32_matmul_precision() == "highest"
        assert not backends.cudnn.allow_tf32 and not backends.cuda.matmul.allow_tf32
    """
    row = run(methods="mine", plugins=[plugin(header=header, mine=body)]).iloc[0]
    assert (row.status, row.message, row.precision) == ("ok", "", "fp32")


@pytest.mark.parametrize(("is_supported", "expected"), [(True, "bf16"), (False, "fp32")])
def test_precision_enabled_later_is_recorded_if_the_hardware_supports_it(run, is_supported, expected):
    class InPrepare:
        def prepare(self, setup):
            precision._supports_format = lambda device, name: is_supported  # in the cell's process
            torch.set_float32_matmul_precision("medium")

        def reconstruct(self, problem):
            return problem.y

    assert run(methods=InPrepare).precision.tolist() == [expected]


@pytest.mark.parametrize(
    ("device", "statement", "expected"),
    [
        ("cpu", "torch.set_float32_matmul_precision('medium')", "bf16"),
        ("cpu", "torch.backends.mkldnn.conv.fp32_precision = 'bf16'", "bf16"),
        ("cpu", "torch.backends.cuda.matmul.allow_tf32 = True", None),
        ("cuda", "torch.set_float32_matmul_precision('medium')", "tf32"),
        ("cuda", "torch.backends.cuda.matmul.allow_tf32 = True", "tf32"),
        ("cuda", "torch.backends.cudnn.allow_tf32 = True", "tf32"),
        ("cuda", "torch.backends.fp32_precision = 'tf32'", "tf32"),
        ("cuda", "torch.backends.cuda.matmul.allow_tf32 = False", None),
    ],
)
def test_precision_that_is_enabled_and_restored_is_detected(monkeypatch, device, statement, expected):
    monkeypatch.setattr(precision, "_supports_format", lambda device, name: True)
    monitor = precision.PrecisionMonitor(torch.device(device))
    precision.reset_fp32_precision()
    with monitor.watch_settings():
        exec(statement)
        precision.reset_fp32_precision()
    assert monitor.get_reduced_precision() == expected


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_recorded_precision_matches_the_matmul_error(run, plugin, device):
    body = """
        torch.set_float32_matmul_precision("medium")
        a = torch.randn(512, 512, device=problem.device)
        x = bench.Result(x, {"error": (a @ a - a.double() @ a.double()).abs().max()})
    """
    row = run(methods="mine", plugins=[plugin(mine=body)], device=device).iloc[0]
    assert (row.precision == "fp32") == (bench.load("out").extras()["error"] < 1e-3)
