"""Block matching and low-rank shrinkage for the CPU, in Numba.

`hybrid/block_matching.py` and `hybrid/shrinkage.py` document the algorithms. A clip is a flat (C, T, H, W)
array, and a patch is identified by the offset of its first pixel. `row_offsets` holds the offset of each row
of a patch, relative to that pixel.
"""
