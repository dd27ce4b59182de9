"""Tunes glibc's allocator and reads this process's resident set size. Both work only on Linux."""

import ctypes
import gc
import re
import sys
from contextlib import suppress
from pathlib import Path

MMAP_THRESHOLDS = (2**30, 2**25)
"""Values of M_MMAP_THRESHOLD to try, in order. glibc up to 2.34 rejects any above 32 MiB."""
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_MADV_POPULATE_READ = 22
_LIBC = ctypes.CDLL(None) if sys.platform == "linux" else None


def keep_freed_memory() -> None:
    """Stops glibc from returning large blocks to the kernel, which costs page faults in every iteration."""
    mallopt = getattr(_LIBC, "mallopt", None)
    # Setting M_TRIM_THRESHOLD alone would freeze the dynamic mmap threshold at its initial 128 KiB.
    if mallopt and any(mallopt(_M_MMAP_THRESHOLD, threshold) for threshold in MMAP_THRESHOLDS):
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def release_freed_memory() -> None:
    """Returns freed pages to the kernel, so that a method that reuses them raises the resident set size."""
    gc.collect()
    if _LIBC is not None and hasattr(_LIBC, "malloc_trim"):
        _LIBC.malloc_trim(0)


def load_torch_pages() -> None:
    """Makes all of torch's code resident, so that it does not count as a method's memory on first use."""
    if _LIBC is not None:
        mappings = Path("/proc/self/maps").read_text()
        for start, end in re.findall(r"(?m)^(\w+)-(\w+) r-.p .*/libtorch_cpu\.so$", mappings):
            address, size = int(start, 16), int(end, 16) - int(start, 16)
            # Older Linux kernels reject this advice, which is harmless.
            _LIBC.madvise(ctypes.c_void_p(address), ctypes.c_size_t(size), _MADV_POPULATE_READ)


def read_resident_mb(*, peak: bool = False) -> float:
    """Returns the current or the peak resident size in MB, or 0 if the system does not report it."""
    field = "VmHWM" if peak else "VmRSS"
    with suppress(OSError):
        if match := re.search(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text()):
            return int(match[1]) / 1024
    return 0


def reset_peak_resident_size() -> bool:
    """Sets the peak resident size to the current size, and returns whether the system supports that."""
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")
        return True
    return False
