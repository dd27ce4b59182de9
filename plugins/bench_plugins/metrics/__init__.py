"""The built-in metrics that are computed only on request.

`score` receives the ground truth and the clipped estimate as float64 tensors (T, C, H, W) in [0, 1].
"""
