"""Verifies accelerated code paths against plain PyTorch, and records which of them a method runs.

A *backend* is an implementation of a method's computation: `torch` (plain PyTorch), or an accelerated one
such as `cuda-graph`, `triton` or `numba`. A *verdict* is the result of comparing the two.
"""

import gc
import random
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from bench.core.operator import Operator
from bench.core.problem import Setup
from bench.core.seeding import seed_globals
from bench.discovery.source_hashing.digests import hash_harness, hash_source
from bench.execution import nvml
from bench.execution.file_cache import get_cache_directory, get_compute_environment
from bench.store.provenance import redact_paths
from bench.utils.atomic_write import atomic_write
from bench.utils.errors import UsageError, format_exception, is_out_of_memory
from bench.utils.log import log

FAILED_VERDICT_SECONDS = 3600
"""How long a failed verdict is cached. Its cause, such as a missing compiler, may not be in the cache key."""
MAX_REASON_LENGTH = 300

Computation = Callable[[bool], Tensor | Sequence[Tensor]]


@dataclass
class BackendUsage:
    """The calls of `record_backend` and `verify_backend` during one call of a method."""

    names: set[str] = field(default_factory=set)
    fallback_reasons: dict[str, str] = field(default_factory=dict)
    """Why each rejected backend is not used, by name."""
    has_run_check: bool = False
    """Whether a verdict was computed, because it was not in the cache."""

    def reset(self) -> None:
        vars(self).update(vars(BackendUsage()))

    def get_readings(self) -> dict[str, str]:
        """Returns those of the columns `backend` and `backend_fallback` that have a value."""
        default_name = "torch" if self.names or self.fallback_reasons else ""
        readings = {
            "backend": "+".join(sorted(self.names - {"torch"})) or default_name,
            "backend_fallback": " ".join(self.fallback_reasons.values()),
        }
        return {column: text for column, text in readings.items() if text}


usage = BackendUsage()


def record_backend(name: str) -> None:
    """Adds `name`, such as `triton`, to the column `backend`. Call it in `reconstruct`, where that code runs.

    Several names are joined by `+`. The name `torch` appears only if no other name is recorded.
    """
    usage.names.add(name)


def verify_backend(name: str, setup: Setup, compute: Computation, *, key: Any, tolerance: float) -> bool:
    """Returns whether an accelerated backend gives the result of plain PyTorch. Call it in `prepare`.

    If the backend raises an exception or its result differs, the reason is logged and stored in the column
    `backend_fallback`, and the method should use plain PyTorch. The verdict is cached on disk, so `compute`
    may not be called at all: warm up the selected backend afterward.

    Args:
        name: The name of the backend, such as `triton`.
        setup: The argument of `prepare`.
        compute: `compute(False)` returns the tensors that plain PyTorch computes, and `compute(True)` those
            of the backend. Both calls start from the same state of the global random generators, which is
            restored afterward. It must not draw from `setup.generator`.
        key: The method, or other values whose source and state determine `compute`. The cache key also has
            the device, the driver, the library versions, the precision, and the operator's source and shapes.
        tolerance: The maximum relative error ‖actual - expected‖ / ‖expected‖ of each tensor.
    """
    path = _get_verdict_path(name, setup, (key, tolerance))
    reason = _read_verdict(path) if path else None
    if reason is None:
        usage.has_run_check = True
        expected = _run_with_fixed_seed(compute, False, setup.device)
        try:
            reason = _describe_difference(
                _run_with_fixed_seed(compute, True, setup.device), expected, tolerance
            )
        except Exception as error:
            # An error in a graph capture causes a second one when the capture ends.
            reason = format_exception(error.__context__ or error)
            path = None if is_out_of_memory(error) else path
        reason = " ".join(redact_paths(reason).split())[:MAX_REASON_LENGTH]
        if path:
            with suppress(OSError, UsageError), atomic_write(path) as stream:
                stream.write(reason.encode(errors="replace"))
        gc.collect()  # so that a graph of the check does not outlive it
    if reason:
        usage.fallback_reasons[name] = f"Using plain PyTorch instead of {name}: {reason.rstrip('.')}."
        log.warning(usage.fallback_reasons[name])
    return not reason


def _run_with_fixed_seed(compute: Computation, is_accelerated: bool, device: torch.device) -> list[Tensor]:
    python_state, numpy_state = random.getstate(), np.random.get_state()
    gpus = [device] if device.type == "cuda" else []
    try:
        with torch.random.fork_rng(gpus):
            seed_globals(0)
            if gpus:
                torch.cuda.manual_seed(0)
            return [tensor.detach().to("cpu", copy=True) for tensor in tree_leaves(compute(is_accelerated))]
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _describe_difference(actual: list[Tensor], expected: list[Tensor], tolerance: float) -> str:
    """Returns how `actual` differs from `expected`, or "" if they are equal within `tolerance`."""
    shapes = [[tuple(tensor.shape) for tensor in tensors] for tensors in (actual, expected)]
    if shapes[0] != shapes[1]:
        return f"its results have the shapes {shapes[0]} instead of {shapes[1]}"
    for index, (result, reference) in enumerate(zip(actual, expected, strict=True)):
        dtype = torch.promote_types(reference.dtype, torch.float64)
        error, norm = (result.to(dtype) - reference.to(dtype)).norm(), reference.to(dtype).norm()
        if not error <= tolerance * norm:  # also true for NaN
            return f"its result {index} has a relative error of {error / norm:.2g}, over {tolerance:g}"
    return ""


def _describe_structure(value: Any) -> Any:
    """Returns `value` without the content of its tensors, so that all seeds of a task share a verdict."""
    if isinstance(value, Operator):
        return type(value), [_describe_structure(leaf) for leaf in tree_leaves(vars(value))]
    if isinstance(value, Tensor | np.ndarray):
        return tuple(value.shape), str(value.dtype)
    return value


def _get_verdict_path(name: str, setup: Setup, key: Any) -> Path | None:
    """Returns the cache file of a verdict, or None if the key is unhashable or no directory is writable."""
    environment = get_compute_environment(setup.device) | {
        "driver": nvml.get_driver_version() if setup.device.type == "cuda" else None,
        "deterministic": torch.are_deterministic_algorithms_enabled(),
        "bench": hash_harness(),
    }
    for library in ("triton", "pytorch-triton", "numba", "numpy"):
        with suppress(metadata.PackageNotFoundError):
            environment[library] = metadata.version(library)
    with suppress(OSError, UsageError):
        full_key = (name, key, _describe_structure(setup.operator), setup.precision, environment)
        return get_cache_directory("backends") / hash_source(full_key).digest
    return None


def _read_verdict(path: Path) -> str | None:
    """Returns the cached reason for a failure, "" for a success, or None if there is no valid verdict."""
    with suppress(OSError):
        reason = path.read_text("utf-8", errors="replace")
        if not reason or time.time() - path.stat().st_mtime < FAILED_VERDICT_SECONDS:
            return reason
    return None
