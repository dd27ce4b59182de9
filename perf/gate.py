"""Tests `bench compare` on real runs of the suite `ci`: python perf/gate.py [RUN_COUNT]

Unchanged code must pass at any thread count, precision and machine load. Injected regressions of 0.5 dB,
twice the time and twice the memory must each be detected. Run it on an idle machine.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

import bench
from bench.gate.comparison import Comparison
from bench_plugins.methods.generative.joint import Joint

RUN_CONDITIONS: list[dict[str, Any]] = [{}] * 7 + [{}, {"threads": 1}, {}, {"busy": True}] * 2
RUN_CONDITIONS += [{}, {"threads": 1}, {}, {}, {"precision": "other"}]
"""The options of each run of unchanged code. `other` is the precision that the baseline did not use."""


@dataclass(frozen=True)
class DegradedJoint(Joint):
    """`joint` with added error, time or memory."""

    noise_std: float = 0
    time_factor: float = 1
    extra_memory_mb: float = 0

    def reconstruct(self, problem: bench.Problem) -> bench.Result:
        start_time = time.perf_counter()
        allocation = torch.ones(round(self.extra_memory_mb * 2**18) if self.steps > 1 else 0)
        result = super().reconstruct(problem)
        time.sleep((self.time_factor - 1) * (time.perf_counter() - start_time))
        del allocation
        return bench.Result(result.frames + self.noise_std * torch.randn(result.frames.shape))


def run_suite(output_directory: Path, busy: bool = False, **options: Any) -> float:
    """Runs the suite and returns its duration in seconds. With `busy`, another process loads one core."""
    with ExitStack() as stack:
        if busy:
            load_process = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(load_process.kill)
        start_time = time.perf_counter()
        bench.run(suite="ci", device="cpu", out=output_directory, quiet=True, **options)
        return time.perf_counter() - start_time


def format_worst_changes(comparison: Comparison) -> str:
    """Returns the largest decrease in PSNR, and the largest factors of time and memory."""
    findings = [finding for finding in comparison.findings if finding.baseline and finding.new]
    parts = [f"{max(f.baseline - f.new for f in findings if f.metric == 'psnr'):.3f} dB"]
    for metric, min_baseline in (("time", 0.04), ("memory", 8)):
        ratios = [f.new / f.baseline for f in findings if f.metric == metric and f.baseline > min_baseline]
        parts.append(f"{metric} x{max(ratios):.2f}" if ratios else f"{metric} excluded")
    return ", ".join(parts)


def check_unchanged_runs(baseline: Path, run_count: int) -> bool:
    """Returns whether the gate reports no false positive."""
    other_precision = "fp32" if "bf16" in set(bench.load(baseline).rows.precision) else "bf16"
    all_passed = True
    for number, condition in enumerate(RUN_CONDITIONS[:run_count], 1):
        options = {key: other_precision if value == "other" else value for key, value in condition.items()}
        directory = baseline.with_name(str(number))
        seconds = run_suite(directory, **options)
        comparison = bench.compare(baseline, directory)
        verdict = "passed" if comparison else f"FALSE POSITIVE {comparison.regressions}"
        worst = format_worst_changes(comparison)
        print(f"{number:2} {options or 'same'}: {verdict} in {seconds:.0f} s; worst {worst}", flush=True)
        all_passed &= comparison.passed
    return all_passed


def check_injected_regressions(baseline: Path) -> bool:
    """Returns whether the gate reports each injected regression, and no other."""
    results = bench.load(baseline)
    record = results.record("joint", "inpaint", seed=0)
    mse = sum(record["frame_mse"]) / len(record["frame_mse"])
    memory_mb = results.rows.query("method == 'joint' and task == 'inpaint'").peak_memory_mb.mean()
    degradations = {
        "psnr": {"noise_std": (mse * (10**0.05 - 1)) ** 0.5},
        "time": {"time_factor": 2},
        "memory": {"extra_memory_mb": memory_mb},
    }
    all_detected = True
    for metric, params in degradations.items():
        directory = baseline.with_name(metric)
        method = DegradedJoint(steps=record["params"]["steps"], **params)
        run_suite(directory, methods={"joint": method}, tasks="inpaint")
        regressions = bench.compare(baseline, directory, subset=True).regressions
        details = ", ".join(f"{finding.metric} {finding.detail}" for finding in regressions)
        print(f"injected {metric}: {details or 'NOT DETECTED'}", flush=True)
        all_detected &= [finding.metric for finding in regressions] == [metric]
    return all_detected


def main() -> None:
    run_count = int(sys.argv[1]) if len(sys.argv) > 1 else len(RUN_CONDITIONS)
    with tempfile.TemporaryDirectory() as directory:
        baseline = Path(directory, "baseline")
        print(f"baseline: {run_suite(baseline):.0f} s", flush=True)
        outcomes = [check_unchanged_runs(baseline, run_count), check_injected_regressions(baseline)]
    sys.exit(0 if all(outcomes) else 1)


if __name__ == "__main__":
    main()
