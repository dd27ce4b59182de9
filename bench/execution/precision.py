"""Resets and monitors torch's global settings that make float32 operations compute in TF32 or bf16."""

import functools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

_SETTER_NAMES = (
    "_set_fp32_precision_setter",
    "_set_float32_matmul_precision",
    "_set_cublas_allow_tf32",
    "_set_cudnn_allow_tf32",
)


def _get_operation_settings(device_type: str) -> list[Any]:
    backends: Any = torch.backends
    if device_type == "cuda":
        return [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
    return [backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]


def reset_fp32_precision() -> None:
    """Makes every float32 operation compute in IEEE fp32."""
    backends: Any = torch.backends
    # The legacy flags are reset too: their getters raise if they disagree with `fp32_precision`.
    torch.set_float32_matmul_precision("highest")
    backends.cudnn.allow_tf32 = False
    # "none" inherits from the parent setting. At the root, `torch.backends`, it means IEEE fp32.
    for setting in (
        backends,
        backends.cudnn,
        *_get_operation_settings("cpu"),
        *_get_operation_settings("cuda"),
    ):
        setting.fp32_precision = "none"
    torch._C._set_fp32_precision_setter("mkldnn", "all", "none")  # the public property sets the root instead


def _supports_format(device: torch.device, name: str) -> bool:
    """Returns whether `device` implements the format `name`. If not, torch ignores the setting."""
    if device.type == "cuda":
        return name == "tf32" and torch.cuda.get_device_capability(device)[0] >= 8
    if name == "tf32":
        return bool(torch.cpu._is_amx_fp16_supported())
    return torch.backends.mkldnn.is_available() and bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


class PrecisionMonitor:
    """Collects the `fp32_precision` values that are enabled at any time, without hooking any operation."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._enabled_formats: set[str] = set()

    def get_reduced_precision(self) -> str | None:
        """Returns the least precise format that was enabled and that the device supports, if any."""
        enabled = (name for name in ("bf16", "tf32") if name in self._enabled_formats)
        return next((name for name in enabled if _supports_format(self._device, name)), None)

    @contextmanager
    def watch_settings(self) -> Iterator[None]:
        """Samples the settings after each change, since a method may restore them before it returns."""
        cudnn_property = vars(type(torch.backends.cudnn)).get("allow_tf32")  # binds its setter at import
        with ExitStack() as stack:
            for owner, name in (*((torch._C, name) for name in _SETTER_NAMES), (cudnn_property, "setter")):
                if setter := getattr(owner, name, None):
                    stack.callback(setattr, owner, name, setter)
                    setattr(owner, name, functools.partial(self._call_and_sample, setter))
            yield
        self._sample_settings()

    def _call_and_sample(self, setter: Any, *args: Any, **kwargs: Any) -> None:
        setter(*args, **kwargs)
        self._sample_settings()

    def _sample_settings(self) -> None:
        self._enabled_formats.update(
            setting.fp32_precision for setting in _get_operation_settings(self._device.type)
        )
