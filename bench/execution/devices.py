"""Resolves `--device`, `--precision`, `--jobs` and `--threads` for this machine.

A job is one call of a method on one problem. A slot runs one job at a time on a device.
"""

import os
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import joblib
import torch

from bench.core.problem import Precision
from bench.utils.errors import UsageError
from bench.utils.labels import split_list
from bench.utils.log import log
from bench.utils.names import resolve_name

MAX_JOBS = 256
MAX_THREADS = 1024
UNSUPPORTED_DEVICE_TYPES = ("mps", "xpu", "xla")


@dataclass(frozen=True)
class Placement:
    """The compute settings of a cell. Changing them reruns the cell, as changing its code or data does.

    Attributes:
        device_type: The device type, `cpu` or `cuda`.
        precision: `fp32` or `bf16`.
        thread_count: The number of CPU threads.
        torch_version: The version of torch.
    """

    device_type: str
    precision: Precision
    thread_count: int
    torch_version: str


@dataclass(frozen=True)
class Hardware:
    """The devices and compute settings of a run."""

    slots: tuple[str, ...]
    """The device of each concurrent job. A device is repeated if several jobs share it."""
    default_placement: Placement
    """The settings for a method that supports every device and precision."""

    def get_placement(self, method: Any) -> Placement:
        """Returns `default_placement`, restricted by the attributes of `method`.

        These are `cpu_only`, `supports_bf16` and `bf16_devices`.
        """
        device_type = "cpu" if getattr(method, "cpu_only", False) else self.default_placement.device_type
        bf16_devices = getattr(method, "bf16_devices", [device_type])
        uses_bf16 = getattr(method, "supports_bf16", False) and device_type in bf16_devices
        return replace(
            self.default_placement,
            device_type=device_type,
            precision=self.default_placement.precision if uses_bf16 else "fp32",
        )


def has_native_bf16(device: str) -> bool:
    """Returns whether `device` implements bf16 in hardware. Emulated bf16 is slower than fp32."""
    if device != "cpu":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return bool(torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


def prefers_bf16(device: str) -> bool:
    """Returns whether `--precision auto` selects bf16 on `device`.

    That excludes CPUs: where they have native bf16, it is about as fast as the built-in fp32 kernels.
    """
    return device != "cpu" and has_native_bf16(device)


def _has_kernels(architecture: str, capability: tuple[int, int]) -> bool:
    """Returns whether code built for `architecture`, such as `sm_80`, runs on a GPU of `capability`."""
    match = re.fullmatch(r"(sm|compute)_(\d+)(\d)([af]?)", architecture)
    if match is None:  # ROCm's architectures have no such ordering
        return True
    target = int(match[2]), int(match[3])
    if match[4] == "a":
        return capability == target
    is_portable_ptx = match[1] == "compute" and not match[4]
    return capability >= target and (is_portable_ptx or capability[0] == target[0])


def diagnose_gpu(device: str) -> str | None:
    """Returns why torch cannot use `device`, or None. No CUDA context is created, to save GPU memory."""
    try:
        with warnings.catch_warnings(action="ignore"):  # torch's own warnings repeat the diagnosis
            major, minor = torch.cuda.get_device_capability(device)
            architectures = torch.cuda.get_arch_list()
    except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
        return f"torch {torch.__version__} cannot initialize CUDA: {' '.join(str(error).split()).rstrip('.')}"
    if architectures and not any(_has_kernels(name, (major, minor)) for name in architectures):
        return (
            f"torch {torch.__version__} has no kernels for its compute capability {major}.{minor}, only for "
            f"{', '.join(architectures)}. Install a build of torch that supports it"
        )
    return None


def _select_usable_gpus(requested: str, gpus: list[str], warn: Callable[[str], None]) -> list[str]:
    """Returns the usable `gpus`. Raises UsageError if there are none, unless `requested` is `auto`."""
    errors = {gpu: reason for gpu in gpus if (reason := diagnose_gpu(gpu))}
    messages = [f"Cannot use the GPU {gpu}: {reason}." for gpu, reason in errors.items()]
    usable = [gpu for gpu in gpus if gpu not in errors]
    if not usable and requested != "auto":
        raise UsageError(" ".join([*messages, "Use --device cpu to run without a GPU."]))
    for message in messages:
        warn(f"{message} Using {', '.join(usable) or 'the CPU'}.")
    return usable


def find_devices(device: str, warn: Callable[[str], None] = log.warning) -> list[str]:
    """Returns the devices that `--device` selects. `warn` is called with the reason for each unusable GPU."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    devices: list[str] = []
    for name in split_list(device) or [device]:
        if name.partition(":")[0] in UNSUPPORTED_DEVICE_TYPES:
            raise UsageError(
                f"--device {name} is not supported: bench runs on CPUs and on NVIDIA GPUs (cuda, cuda:N), "
                "whose time and memory it can measure. Use --device cpu."
            )
        name = resolve_name("device", name, ["auto", "cpu", *(["cuda", *gpus] if gpus else [])])
        if name == "cpu":
            devices.append(name)
        else:
            devices += _select_usable_gpus(name, [name] if name in gpus else gpus, warn) or ["cpu"]
    if "cpu" in devices and len(set(devices)) > 1:
        raise UsageError("--device cannot mix the CPU and GPUs, whose timings are not comparable.")
    return list(dict.fromkeys(devices))


def check_parallelism(jobs: int | None, threads: int | None) -> None:
    """Raises UsageError unless `jobs` and `threads` are each None or an integer within its limit."""
    for name, value, maximum in (("jobs", jobs, MAX_JOBS), ("threads", threads, MAX_THREADS)):
        if value is not None and not (isinstance(value, int) and 1 <= value <= maximum):
            raise UsageError(f"{name} must be an integer from 1 to {maximum}, not {value!r}.")


def count_physical_cores() -> int:
    return joblib.cpu_count(only_physical_cores=True)


def resolve_precision(precision: str, is_bf16_preferred: bool) -> Precision:
    """Validates the value of `--precision`, and resolves `auto` to bf16 if `is_bf16_preferred`."""
    precision = resolve_name("precision", precision, ["auto", "fp32", "bf16"])
    return "bf16" if precision == "bf16" or (precision == "auto" and is_bf16_preferred) else "fp32"


def find_hardware(device: str, precision: str, jobs: int | None, threads: int | None) -> Hardware:
    """Returns this machine's slots and compute settings. Raises UsageError for an invalid argument.

    Args:
        device: `auto`, `cpu`, `cuda`, `cuda:N`, or several GPUs separated by commas.
        precision: `auto`, `fp32` or `bf16`.
        jobs: The number of concurrent jobs, or None for one per device.
        threads: The number of threads per job, or None for `OMP_NUM_THREADS` or else cores / jobs.
    """
    devices = find_devices(device)
    check_parallelism(jobs, threads)
    slots = tuple(devices[index % len(devices)] for index in range(jobs or len(devices)))
    omp_threads = re.match(r"[1-9][0-9]*", os.environ.get("OMP_NUM_THREADS", ""))
    default_threads = int(omp_threads[0]) if omp_threads else max(1, count_physical_cores() // len(slots))
    placement = Placement(
        device_type=devices[0].partition(":")[0],
        precision=resolve_precision(precision, all(map(prefers_bf16, devices))),
        thread_count=threads or default_threads,
        torch_version=str(torch.__version__),
    )
    return Hardware(slots, placement)
