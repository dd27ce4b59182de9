"""Benchmarks of the networks against baseline.py: one step, a whole fit, and the PSNR cost of bf16."""

import itertools
import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import bench
from baseline import iterate_deep_decoder, iterate_joint
from bench.execution.devices import has_native_bf16
from bench.execution.host_memory import keep_freed_memory
from bench.execution.torch_setup import configure_torch
from bench_plugins.methods.deep_decoder.method import OverParameterized, UnderParameterized
from bench_plugins.methods.generative.joint import Joint, JointLowRank, VideoDip
from timing import STEPS_PER_SAMPLE, Clock, StepTimer, compute_psnr, format_speedup, print_table


@dataclass(frozen=True)
class StepBenchmark:
    """One method and its baseline, on inpainting 32 frames of `size` x `size`."""

    name: str
    size: int
    method: Any
    iterate_baseline: Callable[[bench.Problem], Iterator[Tensor]]
    target_speedup: float
    sample_count: int

    @property
    def is_decoder(self) -> bool:
        return isinstance(self.method, UnderParameterized)

    def make_problem(self, device: str) -> bench.Problem:
        clip = bench.load_clip("cockatoo", size=self.size, frames=32, color=self.size > 64)
        return bench.make_problem("inpaint", clip).to(device)


def list_step_benchmarks(is_gpu: bool) -> Iterator[StepBenchmark]:
    for size, target, sample_count in ((64, 2.2, 3), (256, 3, 1)):
        for name, method, baseline in (
            ("joint", Joint(), iterate_joint),
            ("joint-lowrank", JointLowRank(), partial(iterate_joint, rank=4)),
            ("video-dip", VideoDip(), partial(iterate_joint, fit_codes=False)),
        ):
            yield StepBenchmark(
                name, size, method, baseline, 3 if is_gpu else target, 20 if is_gpu else sample_count
            )
    for name, method, target, sample_count in (
        ("deep-decoder-up", UnderParameterized(), 8, 30),
        ("deep-decoder-op", OverParameterized(), 5, 12),
    ):
        yield StepBenchmark(
            name,
            64,
            method,
            partial(iterate_deep_decoder, widths=method.widths),
            10 if is_gpu else target,
            sample_count,
        )


def measure_peak_flops(clock: Clock, precision: str) -> float:
    """Returns the floating-point operations per second of PyTorch's fastest large matrix product."""
    side, dtype = (
        1536 if clock.device == "cpu" else 8192,
        torch.float32 if precision == "fp32" else torch.bfloat16,
    )
    left, right, product = torch.randn(3, side, side, device=clock.device).to(dtype)
    timestamps = []
    for _ in range(12):
        torch.mm(left, right, out=product)
        timestamps.append(clock.read_seconds())
    return 2 * side**3 / min(stop - start for start, stop in itertools.pairwise(timestamps))


def count_step_operations(steps: Iterator[Tensor]) -> tuple[float, float]:
    """Returns the floating-point operations of the next step, for the baseline and for the CPU kernels."""
    baseline_count, kernel_count, kernel_fraction = 0.0, 0.0, 1.0

    def count_layer(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        nonlocal baseline_count, kernel_count, kernel_fraction
        x = inputs[0] if inputs else output
        if isinstance(layer, nn.Upsample) and x.shape[1] > 32:
            # The next convolution is sparse: count the entries of ReLU(x) and of the correction.
            is_positive = (x > 0).float()
            relu_entries = F.max_pool1d(is_positive.flatten(2), 4, ceil_mode=True).sum()
            correction_entries = (
                F.max_pool2d(is_positive, 2, 1, 1) + F.max_pool2d(-is_positive, 2, 1, 1)
            ).sum()
            kernel_fraction = 4 * float(relu_entries + correction_entries) / output.numel()
        elif isinstance(layer, nn.Linear | nn.Conv2d | nn.ConvTranspose2d):
            if isinstance(layer, nn.ConvTranspose2d) and layer.out_channels >= 16:
                kernel_fraction = 25 / 64  # Winograd
            # A multiplication and an addition for the output and for each of the two gradients.
            count = 6 * layer.weight.numel() * x.numel() / x.shape[1]
            baseline_count, kernel_count, kernel_fraction = (
                baseline_count + count,
                kernel_count + kernel_fraction * count,
                1.0,
            )

    with nn.modules.module.register_module_forward_hook(count_layer):
        next(steps)
    return baseline_count, kernel_count


def measure_baseline_step(benchmark: StepBenchmark, clock: Clock) -> list[float]:
    """Returns the seconds of one baseline step on 32 frames, and the counts of `count_step_operations`."""
    steps, timer = benchmark.iterate_baseline(benchmark.make_problem(clock.device)), StepTimer(clock)
    for frames in itertools.islice(steps, STEPS_PER_SAMPLE * (benchmark.sample_count + 1)):
        timer(frames)
    fit_count = 32 if benchmark.is_decoder else 1
    return [fit_count * value for value in (timer.seconds_per_step, *count_step_operations(steps))]


def time_method_step(
    benchmark: StepBenchmark, clock: Clock, precision: str, cuda_graph: bool = True
) -> float:
    """Returns the seconds of one step on 32 frames, with the moving average and early-stopping checks."""
    problem, timer = benchmark.make_problem(clock.device), StepTimer(clock)
    batch_size = (
        benchmark.method.get_batch_size(problem.operator.shape, problem.device)
        if benchmark.is_decoder
        else 32
    )
    method = replace(
        benchmark.method, steps=STEPS_PER_SAMPLE * (2 * benchmark.sample_count + 1), cuda_graph=cuda_graph
    )
    problem = replace(problem.frames(0, batch_size), submit=timer, precision=precision)
    setup = bench.Setup(operator=problem.operator, device=problem.device, precision=precision)
    method.reconstruct(replace(problem, prepared=method.prepare(setup)))
    return timer.seconds_per_step * 32 / batch_size


def benchmark_steps(clock: Clock) -> None:
    """One step of each network on 32 frames, and the device's peak throughput."""
    is_gpu = clock.device != "cpu"
    precisions = ["fp32", "bf16"] if has_native_bf16(clock.device) else ["fp32"]
    peak_flops = {precision: measure_peak_flops(clock, precision) for precision in precisions}
    print_table(
        ["Peak throughput", "GFLOPS"], ((precision, flops / 1e9) for precision, flops in peak_flops.items())
    )
    baselines = [
        (benchmark, *measure_baseline_step(benchmark, clock)) for benchmark in list_step_benchmarks(is_gpu)
    ]
    # `bench run` applies these settings too. The baselines have run first, with PyTorch's defaults.
    keep_freed_memory()
    configure_torch(torch.device(clock.device), torch.get_num_threads())
    rows = []
    for benchmark, baseline_seconds, baseline_operations, kernel_operations in baselines:
        tuned_baseline_seconds = measure_baseline_step(benchmark, clock)[0]
        for precision, cuda_graph in itertools.product(precisions, (False, True) if is_gpu else (False,)):
            if precision == "bf16" and not getattr(benchmark.method, "supports_bf16", False):
                continue
            seconds = time_method_step(benchmark, clock, precision, cuda_graph)
            uses_kernels = not is_gpu and (precision == "fp32" or benchmark.is_decoder)
            operations, flops = (
                (kernel_operations, peak_flops["fp32"])
                if uses_kernels
                else (baseline_operations, peak_flops[precision])
            )
            label = f"`{benchmark.name}`, {'64x64 gray' if benchmark.size == 64 else '256x256 color'}"
            label += (f", {precision}" if len(precisions) > 1 else "") + (", graph" if cuda_graph else "")
            milliseconds = (1e3 * baseline_seconds, 1e3 * tuned_baseline_seconds, 1e3 * seconds)
            throughput = (baseline_operations / 1e9, operations / 1e9, f"{operations / flops / seconds:.0%}")
            rows.append(
                [
                    label,
                    *milliseconds,
                    *format_speedup(baseline_seconds / seconds, benchmark.target_speedup),
                    *throughput,
                ]
            )
    headers = ["Step", "Baseline (ms)", "With bench's settings (ms)", "bench (ms)", "Speedup", "Target"]
    print_table([*headers, "Baseline (GFLOP)", "bench (GFLOP)", "Share of peak"], rows)


def benchmark_early_stopping(clock: Clock) -> None:
    """`joint` with early stopping, against 2,000 steps of the baseline."""
    clip_options = {"size": 64, "frames": 32, "color": False}
    clip, start_time = bench.load_clip("rotating-mnist", **clip_options), clock.read_seconds()
    frames = next(
        itertools.islice(iterate_joint(bench.make_problem("inpaint", clip).to(clock.device)), 1999, None)
    )
    baseline_seconds = clock.read_seconds() - start_time
    with tempfile.TemporaryDirectory() as out:
        row = bench.run(
            methods="joint",
            tasks="inpaint",
            videos="rotating-mnist",
            seeds=0,
            device=clock.device,
            out=out,
            **clip_options,
        ).iloc[0]
    seconds = float(row.cpu_seconds if clock.use_cpu_time else row.seconds)
    print_table(
        ["Inpainting `rotating-mnist`", "Steps", "PSNR (dB)", "Seconds", "Speedup", "Target"],
        [
            ["Baseline", 2000, compute_psnr(clip.frames, (frames + 1) / 2), baseline_seconds, "", ""],
            [
                "`joint`",
                int(row.steps),
                float(row.psnr),
                seconds,
                *format_speedup(baseline_seconds / seconds, 6),
            ],
        ],
    )


def benchmark_bf16_quality(clock: Clock) -> None:
    """The PSNR loss of bf16, on the clips in $BENCH_DATA if any, and otherwise on the bundled clips."""
    if not has_native_bf16(clock.device):
        print("Not measured: this device has no native bf16.\n")
        return
    videos: list[Any] = ["rotating-mnist", "cockatoo", "bunny"]
    if data_directory := os.environ.get("BENCH_DATA"):
        videos = (
            sorted({*Path(data_directory).rglob("*.avi"), *Path(data_directory).glob("authors/*")}) or videos
        )
    methods = ["joint", "joint-lowrank", "video-dip"]
    if clock.device != "cpu":  # `deep-decoder-op` supports bf16 only on a GPU.
        methods.append("deep-decoder-op")
    mean_psnr = {}
    for precision in ("fp32", "bf16"):
        with tempfile.TemporaryDirectory() as out:
            rows = bench.run(
                methods=methods,
                tasks="inpaint,cs",
                videos=videos,
                color=False,
                precision=precision,
                device=clock.device,
                out=out,
            )
        mean_psnr[precision] = rows.groupby("method").psnr.mean(skipna=False)
    columns = (mean_psnr["fp32"], mean_psnr["bf16"], mean_psnr["fp32"] - mean_psnr["bf16"])
    print_table(
        [f"Mean PSNR (dB), {len(videos)} clips", "fp32", "bf16", "Loss (limit 0.2)"],
        ([f"`{method}`", *(f"{column[method]:.2f}" for column in columns)] for method in columns[0].index),
    )
