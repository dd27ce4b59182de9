"""Device selection, with torch's CUDA queries mocked."""

from types import SimpleNamespace

import pytest

import bench
from bench.execution.devices import Hardware, Placement, diagnose_gpu, find_devices, find_hardware


@pytest.fixture
def mock_gpus(monkeypatch):
    def install(*capabilities, architectures=("sm_75", "sm_80", "sm_90")):
        def get_capability(device):
            capability = capabilities[int(device.removeprefix("cuda:"))]
            if isinstance(capability, Exception):
                raise capability
            return capability

        monkeypatch.setattr("torch.cuda.device_count", lambda: len(capabilities))
        monkeypatch.setattr("torch.cuda.get_device_capability", get_capability)
        monkeypatch.setattr("torch.cuda.get_arch_list", lambda: list(architectures))

    return install


@pytest.mark.parametrize(
    ("capability", "reason"),
    [
        (RuntimeError("The NVIDIA driver on your system is too old (found version 11040)."), "too old"),
        ((6, 1), "no kernels for its compute capability 6.1"),
    ],
)
def test_auto_falls_back_to_the_cpu_and_an_explicit_gpu_is_an_error(
    mock_gpus, caplog, run, capability, reason
):
    mock_gpus(capability)
    assert find_devices("cpu") == ["cpu"]
    assert not caplog.text
    assert run(device="auto")[["status", "device"]].values.tolist() == [["ok", "cpu"]]
    assert reason in caplog.text
    for device in ("cuda", "cuda:0"):
        with pytest.raises(bench.UsageError, match=f"cuda:0.*{reason}.*--device cpu"):
            find_devices(device)


def test_only_the_unusable_gpu_is_excluded(mock_gpus, caplog):
    mock_gpus((6, 1), (8, 6))
    hardware = find_hardware("auto", "auto", None, None)
    assert (hardware.slots, hardware.default_placement.precision) == (("cuda:1",), "bf16")
    assert "Cannot use the GPU cuda:0" in caplog.text
    assert find_devices("cuda") == ["cuda:1"]
    with pytest.raises(bench.UsageError, match="cuda:0"):
        find_devices("cuda:0,cuda:1")


@pytest.mark.parametrize(
    ("architecture", "capability", "expected"),
    [
        ("sm_80", (8, 9), True),
        ("sm_86", (8, 0), False),
        ("sm_90", (12, 0), False),
        ("compute_90", (12, 0), True),
        ("compute_120", (9, 0), False),
        ("sm_100a", (10, 3), False),
        ("sm_100f", (10, 3), True),
        ("gfx90a", (9, 0), True),
    ],
)
def test_kernels_are_matched_to_the_compute_capability(mock_gpus, architecture, capability, expected):
    mock_gpus(capability, architectures=[architecture])
    assert (diagnose_gpu("cuda:0") is None) == expected


@pytest.mark.parametrize(("kind", "expected"), [("cpu", "fp32"), ("cuda", "bf16")])
def test_bf16_devices_restricts_bf16(kind, expected):
    hardware = Hardware((kind,), Placement(kind, "bf16", 1, "2"))
    assert (
        hardware.get_placement(SimpleNamespace(supports_bf16=True, bf16_devices=("cuda",))).precision
        == expected
    )
    assert hardware.get_placement(SimpleNamespace(supports_bf16=True)).precision == "bf16"


def test_auto_precision_is_fp32_on_a_cpu_with_native_bf16(monkeypatch):
    monkeypatch.setattr("torch.cpu._is_avx512_bf16_supported", lambda: True)
    precisions = [
        find_hardware("cpu", name, None, None).default_placement.precision for name in ("auto", "bf16")
    ]
    assert precisions == ["fp32", "bf16"]


def test_mps_error_names_the_supported_devices():
    with pytest.raises(bench.UsageError, match=r"mps is not supported.*NVIDIA GPUs.*--device cpu"):
        find_devices("mps")
