"""Queries NVIDIA's management library (NVML), which works without a CUDA context."""

from contextlib import suppress

import torch


def get_driver_version() -> str | None:
    """Returns the version of the NVIDIA driver, or None if NVML is unavailable."""
    with suppress(ImportError):
        import pynvml

        with suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            return str(pynvml.nvmlSystemGetDriverVersion())
    return None


def has_other_processes(device: torch.device) -> bool:
    """Returns whether a second compute process uses the GPU `device`. False if NVML cannot list processes.

    This process must have a CUDA context on `device`. Processes are counted instead of being identified,
    because NVML reports the host's process IDs, which differ from those in a container.
    """
    with suppress(ImportError):
        import pynvml

        with suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            # NVML's device indices ignore CUDA_VISIBLE_DEVICES, so the UUID identifies the device.
            handle = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{torch.cuda.get_device_properties(device).uuid}")
            return len(pynvml.nvmlDeviceGetComputeRunningProcesses(handle)) > 1
    return False
