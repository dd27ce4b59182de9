"""Counts the generator's dead output pixels over many seeds. Exits with status 1 if there are any.

    python perf/dead_pixels.py                                        # 20 shortened runs at 256x256
    python perf/dead_pixels.py --seeds 1 41 --frames 32 --steps 2000  # full runs

A pixel is dead if each of its channels is exactly 0.5, and the ground truth is not within `MIN_ERROR` of
that, in each of the last `WINDOW_STEPS` steps.
"""

import argparse
import sys
import time
from collections import deque
from typing import Any

import torch
from torch import Tensor, nn

import bench
from bench.execution.host_memory import keep_freed_memory
from bench_plugins.methods.generative.generator import Generator
from bench_plugins.methods.generative.joint import Joint, JointLowRank, VideoDip
from timing import compute_psnr

METHODS = {"joint": Joint, "joint-lowrank": JointLowRank, "video-dip": VideoDip}
WINDOW_STEPS = 20
MIN_ERROR = 0.05


def fit_and_count_dead_pixels(method: Any, problem: bench.Problem, truth: Tensor) -> tuple[bench.Result, int]:
    gray_masks: deque[Tensor] = deque(maxlen=WINDOW_STEPS)

    def record_gray_mask(module: nn.Module, inputs: Any, output: Tensor) -> None:
        if isinstance(module, Generator):
            gray_masks.append((output == 0.5).all(1))

    with nn.modules.module.register_module_forward_hook(record_gray_mask):
        result = method.reconstruct(problem)
    is_dead = torch.stack(list(gray_masks)).all(0).cpu() & ((truth - 0.5).abs().amax(1) > MIN_ERROR)
    return result, int(is_dead.sum())


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--method", choices=METHODS, default="joint")
    parser.add_argument("--task", default="inpaint")
    parser.add_argument("--video", default="apply-eye-makeup")
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--frames", type=int, default=2)
    parser.add_argument("--steps", type=int, default=120)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(20))
    parser.add_argument("--device", default="cpu")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    keep_freed_memory()
    clip = bench.load_clip(arguments.video, size=arguments.size, frames=arguments.frames)
    method = METHODS[arguments.method](steps=arguments.steps)
    total_dead_count = 0
    print("seed  steps   psnr  dead_pixels  cpu_seconds")
    for seed in arguments.seeds:
        start_time = time.process_time()
        problem = bench.make_problem(arguments.task, clip, seed).to(arguments.device)
        result, dead_count = fit_and_count_dead_pixels(method, problem, clip.frames)
        total_dead_count += dead_count
        print(
            f"{seed:4}  {result.extras['steps']:5}  {compute_psnr(clip.frames, result.frames):5.2f}  "
            f"{dead_count:11}  {time.process_time() - start_time:11.1f}",
            flush=True,
        )
    return int(total_dead_count > 0)


if __name__ == "__main__":
    sys.exit(main())
