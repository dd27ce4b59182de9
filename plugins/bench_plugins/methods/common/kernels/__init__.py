"""Building blocks of the float32 Numba kernels. On a GPU, the methods use PyTorch operations instead.

Kernels receive flat arrays and do not check bounds, so each must be called only by the wrapper that
allocates its arrays. In their docstrings, a shape is the row-major layout of a flat array, an offset is an
index into that array, and a stride is the difference between two offsets.
"""

from torch import Tensor, float32


def supports_cpu_kernels(tensor: Tensor) -> bool:
    """Returns whether `tensor` has the device and dtype that the Numba kernels require."""
    return tensor.is_cpu and tensor.dtype == float32
