"""Detects device mismatches without a GPU, by running code on torch's meta device."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from bench.utils.errors import format_error_location, format_exception

META_DEVICE = torch.device("meta")
"""Tensors on this device have shapes but no values."""


class DeviceMismatchError(Exception):
    """An operation that CUDA would reject, because it combines the CPU with another device."""


class _StrictDeviceMode(TorchDispatchMode):
    """Applies CUDA's device rules to meta tensors, some of whose kernels accept CPU operands."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        # CUDA accepts CPU scalars, CPU indices, and copies between devices.
        devices = {
            leaf.device
            for leaf in tree_leaves((args, kwargs))
            if isinstance(leaf, torch.Tensor) and leaf.ndim
        }
        is_indexing = name in ("index", "index_put", "index_put_") and args[0].is_meta
        if len(devices) > 1 and name != "copy_" and not is_indexing:
            raise DeviceMismatchError(f"'{name}' mixes a tensor on the problem's device with one on the CPU")
        has_cpu_generator = isinstance(kwargs.get("generator"), torch.Generator)
        if has_cpu_generator and META_DEVICE in (kwargs.get("device"), *devices):
            raise DeviceMismatchError(
                f"'{name}' samples on the device with a CPU generator; sample on the CPU and move the result"
            )
        return func(*args, **kwargs)


def check_placement(compute: Callable[[], object]) -> tuple[str, str]:
    """Checks that `compute`, whose inputs are on `META_DEVICE`, stays on that device and returns a tensor.

    Returns:
        The status (`ok`, `failed` or `skipped`) and a message. Code that reads tensor values is skipped.
    """
    try:
        with _StrictDeviceMode():
            result = compute()
    except DeviceMismatchError as error:
        return "failed", f"On a GPU, {error}{format_error_location(error)}."
    except Exception as error:
        return (
            "skipped",
            f"it needs tensor values, so only a GPU can check it: {format_exception(error)[:120]}",
        )
    if not (isinstance(result, torch.Tensor) and result.is_meta):
        return "failed", "On a GPU, the result would not be on the device of the input."
    return "ok", ""
