"""Short runs of every method, to measure memory, scaling with the clip length, and unusual frame sizes."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

import bench
from bench.discovery.registry import Registry
from timing import Clock, print_table

SHORT_RUN_PARAMETERS = {
    "steps": 3,
    "early_stop": "false",
    "train_steps": 2,
    "train_images": 16,
    "train_on": "photographs",
}
TASKS = ["denoise", "inpaint", "cs", "flutter", "approx", "superres"]


def write_clip(directory: str, frame_count: int, size: tuple[int, int], color: bool) -> Path:
    """Writes a bundled clip, looped forward and backward to `frame_count` frames, and returns its path."""
    frames = bench.load_clip("cockatoo", size=size, frames="all", color=color).frames
    loop = torch.cat([frames, frames.flip(0)])
    path = Path(directory, f"{frame_count}x{size[0]}x{size[1]}.npy")
    np.save(path, loop[torch.arange(frame_count) % len(loop)].permute(0, 2, 3, 1).numpy())
    return path


def run_all_methods(clock: Clock, tasks: list[str], *clip_arguments: Any, use_cli: bool = False) -> Any:
    """Returns the result rows by method, with a column `time`. `clip_arguments` go to `write_clip`."""
    overrides = [
        f"{method}.{parameter}={value}"
        for method, entry in Registry().entries["method"].items()
        for parameter, value in SHORT_RUN_PARAMETERS.items()
        if parameter in entry.parameters
    ]
    with tempfile.TemporaryDirectory() as directory:
        options = {
            "methods": "all",
            "tasks": ",".join(tasks),
            "videos": write_clip(directory, *clip_arguments),
            "size": "native",
            "frames": "all",
            "device": clock.device,
            "out": f"{directory}/out",
        }
        if use_cli:
            flags = [f"--{name}={value}" for name, value in options.items()]
            clock.time_command("run", *flags, *(f"--set={override}" for override in overrides))
        else:
            bench.run(**options, set=overrides, quiet=True)
        rows = bench.load(options["out"]).rows
    for row in rows[rows.status != "ok"].itertuples():
        print(f"{row.method} on {row.task}: {row.status}. {row.message}\n")
    return rows.assign(time=rows.cpu_seconds if clock.use_cpu_time else rows.seconds).set_index("method")


def benchmark_memory(clock: Clock) -> None:
    """Memory for 32 color frames of 256x256, and time and memory for 32 and 320 gray frames of 64x64."""
    large = run_all_methods(clock, ["inpaint"], 32, (256, 256), True)
    short, long = (run_all_methods(clock, ["inpaint"], count, (64, 64), False) for count in (32, 320))
    columns = {
        "256x256 color, with setup (MB)": large.peak_memory_mb + large.setup_memory_mb,
        "64x64 gray, 32 frames (s)": short.time,
        "320 frames (s)": long.time,
        "32 frames (MB)": short.peak_memory_mb,
        "320 frames (MB)": long.peak_memory_mb,
    }
    print_table(
        ["Method", *columns],
        ([f"`{method}`", *(float(column[method]) for column in columns.values())] for method in large.index),
    )


def benchmark_other_sizes(clock: Clock) -> None:
    """Every method on every task at sizes it was not tuned for, from the command line and from Python."""
    for title, clip_arguments, use_cli in (
        ("7 color frames of 96x128, command line", (7, (96, 128), True), True),
        ("7 color frames of 96x128, Python", (7, (96, 128), True), False),
        ("320 gray frames of 40x56, Python", (320, (40, 56), False), False),
    ):
        seconds = run_all_methods(clock, TASKS, *clip_arguments, use_cli=use_cli).pivot(
            columns="task", values="time"
        )[TASKS]
        print_table(
            [f"{title} (s)", *TASKS],
            ([f"`{method}`", *map(float, row)] for method, row in seconds.iterrows()),
        )
