"""The built-in columns of a results table, which docs/usage.md describes."""

SCORE_COLUMNS = ("psnr", "psnr_frames", "ssim")
MOSAIC_SCORE_COLUMNS = ("psnr_mosaic", "ssim_mosaic")
"""The scores that only a cell measured through a color filter array has."""
# A reading is a measurement of a cell's time or memory, or of the conditions under which it ran.
READING_COLUMNS = (
    "seconds",
    "setup_seconds",
    "cpu_seconds",
    "peak_memory_mb",
    "host_memory_mb",
    "gpu_memory_mb",
    "setup_memory_mb",
    "setup_peak_memory_mb",
    "segment_count",  # the number of frame ranges that were reconstructed in separate processes
    "shared",  # whether other cells ran on the same device
    "busy",  # whether other programs loaded the CPU or used the GPU
)
COLUMNS = (
    *("method", "task", "video", "seed", "params", "status"),
    *SCORE_COLUMNS,
    *READING_COLUMNS,
    *("steps", "parameters", "device", "precision", "threads", "hardware"),
    *("task_params", "shape", "training_frames", "commit", "message"),
    *("dataset", "tuning_budget", "imported"),
    "backend",  # the kernels that ran, such as torch, numba, triton or cuda-graph
    "backend_fallback",  # why an accelerated backend was rejected
    "deterministic",  # on a GPU, whether torch's deterministic algorithms were enabled
    "nondeterministic_operations",  # the operations for which torch has no deterministic algorithm
)
