"""The optimizer that fits every network."""

import torch


def make_adam(parameters: list[torch.Tensor], learning_rate: float) -> torch.optim.Adam:
    """Returns Adam with a smaller `beta2` and `eps` than PyTorch's defaults, which stall these fits.

    With `beta2=0.999`, the second-moment estimate retains the large initial gradients, which shrinks the
    later steps. For 256x256 frames, the gradients of the first layers are below the default `eps=1e-8`.
    """
    fused = parameters[0].device.type in ("cpu", "cuda")
    return torch.optim.Adam(parameters, learning_rate, betas=(0.9, 0.95), eps=1e-14, fused=fused)
