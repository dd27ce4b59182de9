"""The deep decoder's float32 layers for the CPU, in Numba.

`block` has the autograd function, which calls `upsampling_block` for the five hidden blocks and
`output_block` for the last block. Each frame is computed by one thread, so the results do not depend on the
number of threads.

In these modules, `x` is a block's input, U is bilinear upsampling, h = ReLU(U x) and `y` is the block's
output. A *quad* is a 4-tuple with one offset, scalar or SIMD vector for each of four pixels.
"""

NORMALIZATION_EPSILON = 1e-5
"""The constant that the channel normalization adds to the variance."""
