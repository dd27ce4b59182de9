"""Reads the GPU memory that CUDA graphs hold, which `torch.cuda.memory_allocated` omits."""

import gc

import torch

_DEFAULT_POOL_ID = (0, 0)


def read_graph_pool_bytes(device: torch.device) -> int:
    """Returns the unallocated bytes in the private pools of the live CUDA graphs on `device`.

    A replay stores its activations there, but torch's allocator has counted them as free since the capture.
    This function empties the allocator's cache first, which releases the pools of deleted graphs.
    """
    if torch.cuda.get_allocator_backend() != "native":  # `cudaMallocAsync` has no snapshots
        return 0
    gc.collect()
    torch.cuda.empty_cache()
    index = torch.cuda.current_device() if device.index is None else device.index
    return sum(
        segment["total_size"] - segment["allocated_size"]
        for segment in torch.cuda.memory_snapshot()
        if segment["device"] == index and tuple(segment["segment_pool_id"]) != _DEFAULT_POOL_ID
    )
