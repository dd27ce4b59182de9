"""Block matching and low-rank shrinkage for the GPU, in Triton.

`hybrid/block_matching.py` and `hybrid/shrinkage.py` document the algorithms. Each program processes one patch
group. Sizes are run-time arguments, so one compiled kernel serves all clips and patch shapes. With
`TRITON_INTERPRET=1`, the kernels run on CPU tensors.
"""
