"""Decorators that compile Numba kernels, cache them on disk and adapt them to tensor arguments.

A *kernel* is a parallel function that Python calls, and a *helper* is a function that only kernels call.
"""

import hashlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray

import bench
from bench_plugins.methods.common.numba_cache import compile_with_cache

FloatArray = NDArray[np.float32]
IndexArray = NDArray[np.int64]
_OPTIONS = {"error_model": "numpy", "nogil": True, "no_cfunc_wrapper": True}

compile_helper = partial(numba.njit, no_cpython_wrapper=True, **_OPTIONS)
"""Compiles a function that only kernels call."""
compile_inline = numba.njit(no_cpython_wrapper=True, forceinline=True, _nrt=False, **_OPTIONS)
"""Compiles a helper that is inlined into inner loops. It has no reference counting, so it cannot allocate."""


def compile_kernel(function: Callable[..., None], keep_frame_axis: bool = False) -> Callable[..., None]:
    """Compiles `function`, a `prange` loop, and returns a wrapper that runs it on PyTorch's thread count.

    The wrapper passes each contiguous tensor as a flat array, or as a (T, -1) array with `keep_frame_axis`.
    `function` may call helpers only from its own directory and from `common/kernels`.
    """
    # Numba invalidates a cache entry only when the kernel's own file changes. The function name is part of
    # the cache key, so appending a hash of the helpers' files makes an edit to them invalidate the entry too.
    directories = (Path(__file__).parent, Path(function.__code__.co_filename).parent)
    sources = (path.read_bytes() for directory in directories for path in sorted(directory.glob("*.py")))
    function.__qualname__ += "_" + hashlib.sha256(b"".join(sources)).hexdigest()[:8]
    compiled = compile_with_cache(function, parallel=True, **_OPTIONS)

    def flatten_tensor(tensor: torch.Tensor) -> FloatArray:
        assert tensor.is_contiguous()
        array = tensor.detach().numpy()
        return array.reshape(len(array), -1) if keep_frame_axis else array.reshape(-1)

    def launch_kernel(*arguments: Any) -> None:
        bench.record_backend("numba")
        thread_count = torch.get_num_threads()
        numba.set_num_threads(min(thread_count, numba.config.NUMBA_NUM_THREADS))
        compiled(*(flatten_tensor(value) if torch.is_tensor(value) else value for value in arguments))
        # Starting Numba's thread pool resets the OpenMP thread count, which PyTorch shares.
        if torch.get_num_threads() != thread_count:
            torch.set_num_threads(thread_count)

    return launch_kernel


compile_frame_kernel = partial(compile_kernel, keep_frame_axis=True)
