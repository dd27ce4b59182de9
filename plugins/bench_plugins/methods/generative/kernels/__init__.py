"""The generator's float32 layers for the CPU, in Numba.

`winograd` implements the hidden layers and `output_layer` the last one. Their results do not depend on the
number of threads.
"""
