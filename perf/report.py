"""Measures how `bench export` and `bench report` scale, on synthetic results.

    python perf/report.py            2,500 and 10,000 cells without arrays
    python perf/report.py 25 100     that many clips with 10 methods and stored estimates

Without arguments, the grid grows along each axis in turn, since the run time could be quadratic in any one of
them. With clip counts, each command runs in its own process, so that its peak memory can be measured.
"""

import math
import os
import random
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import bench

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from synthetic import make_grid, write_results

COMMANDS = {"export": bench.export, "table": bench.report, "html": partial(bench.report, format="html")}
CLIP_SHAPE = 20, 1, 128, 128
METHODS = [f"method-{index}" for index in range(10)]
OUTPUT_FLAGS = {
    "table": [],
    "markdown": ["--format", "markdown"],
    "latex": ["--format", "latex", "--cell", "psnr_frames,ssim"],
    "html": ["--format", "html"],
    "video": ["--video", "video.mp4"],
    "figures": ["--figures", "figures"],
}


def sample_fields(*key: object) -> dict[str, float]:
    return {"psnr": random.gauss(25, 2), "seconds": random.uniform(1, 50)}


def measure_clips(clip_count: int) -> None:
    """Prints the CPU time and the peak resident memory of each output of `bench report`."""
    videos = [f"clip-{index}" for index in range(clip_count)]
    cells = make_grid(sample_fields, METHODS, videos=videos, seeds=[0])
    print(f"{clip_count} clips, {len(cells) * 4 * math.prod(CLIP_SHAPE) / 1e6:.0f} MB of estimates")
    with tempfile.TemporaryDirectory() as directory:
        write_results(directory, cells, CLIP_SHAPE, store_arrays=True)
        for name, flags in OUTPUT_FLAGS.items():
            command = [sys.executable, "-m", "bench", "report", ".", "--output", "report", *flags]
            _, status, usage = os.wait4(subprocess.Popen(command, cwd=directory).pid, 0)
            if status:
                sys.exit(f"{' '.join(command)} failed.")
            seconds, peak_mb = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024  # KiB on Linux
            print(f"  {name:8} {seconds:6.1f} s {peak_mb:5.0f} MB", flush=True)


def measure_cells() -> None:
    for axis in ("methods", "tasks", "videos"):
        for cell_count in (2_500, 10_000):
            labels = {"methods": "ab", "tasks": "st", "videos": "vw"}
            with tempfile.TemporaryDirectory() as directory:
                write_results(
                    directory,
                    make_grid(
                        sample_fields, **labels | {axis: [f"x[n={n}]" for n in range(cell_count // 8)]}
                    ),
                )
                print(f"{cell_count:6,} cells, many {axis:8}", end="")
                for name, command in COMMANDS.items():
                    start = time.process_time()
                    command(directory)
                    print(f"  {name} {time.process_time() - start:5.2f} s", end="", flush=True)
                print()


if __name__ == "__main__":
    random.seed(0)
    for argument in sys.argv[1:]:
        measure_clips(int(argument))
    if not sys.argv[1:]:
        measure_cells()
