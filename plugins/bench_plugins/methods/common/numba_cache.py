"""Numba's on-disk cache, in bench's cache directory instead of site-packages, which may be read-only."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba

import bench


def compile_with_cache(function: Callable[..., Any], **options: Any) -> Any:
    """`numba.njit(**options)`, cached in `NUMBA_CACHE_DIR` if set, else in `bench.get_cache_directory`.

    If no directory is writable, each process compiles `function` again.
    """
    user_directory = numba.config.CACHE_DIR
    if user_directory:
        with suppress(RuntimeError):  # Numba found no writable directory
            return numba.njit(cache=True, **options)(function)
    try:
        # Numba reads CACHE_DIR at decoration, so restoring it leaves other packages' caches unchanged.
        numba.config.CACHE_DIR = str(bench.get_cache_directory("numba"))
        return numba.njit(cache=True, **options)(function)
    except (OSError, RuntimeError):
        return numba.njit(**options)(function)
    finally:
        numba.config.CACHE_DIR = user_directory
